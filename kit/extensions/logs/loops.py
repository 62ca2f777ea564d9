"""What somebody's own loop prints: lines with a count and some named sizes, such as `iter 100: rss=512.5 MiB`."""

from __future__ import annotations

import functools
import re

import pandas as pd

from .dates import is_stamp
from .headings import cannot_show_a_leak, names_gpu, names_memory
from .printouts import SIZE, SNIFFED
from .source import Dialect, Table, whole_lines

LOOP = Dialect("a loop's printout")
COUNT = re.compile(r"(?i)\b(?:iter\w*|step|epoch|loop|round|request|frame|batch|call|run|i|n)\b[ :=#]*(\d+)")
NAMED_SIZE = re.compile(rf"(?i)\b((?:[a-z_]\w* ){{0,2}}[a-z_]\w*)[ :=]+({SIZE})(?:ytes?)?\b")
QUALIFIERS = {"peak", "max", "cpu", "host", "virtual"}


def recognises(text: str) -> bool:
    return any(COUNT.search(line) and _sizes(line) for line in text[:SNIFFED].split("\n"))


def read(text: str) -> Table:
    """Each name becomes a column. A line that is a date alone gives the time of the rows below it."""
    lines, notes = whole_lines(text.replace("\N{NO-BREAK SPACE}", " "))
    rows: dict[int, dict[str, str | None]] = {}
    row: dict[str, str | None] = {}
    time = None
    for number, line in enumerate(lines, 1):
        if (count := COUNT.search(line)) and (sizes := _sizes(line)):
            if row.get("step") != count[1] or row.keys() & sizes.keys():  # otherwise the step takes several lines
                row = rows[number] = {"time": time, "step": count[1]}
            row.update(sizes)
        elif is_stamp(line.strip()):
            time = line.strip()
    frame = pd.DataFrame(list(rows.values()), list(rows), dtype=object).dropna(axis=1, how="all")
    if "time" in frame:
        del frame["step"]
    return Table(LOOP, list(frame), [frame[name] for name in frame], notes)


def _sizes(line: str) -> dict[str, str]:
    """Those that are named as memory. One name may stand twice, as before and after a call."""
    sizes: dict[str, str] = {}
    for phrase, size in NAMED_SIZE.findall(line):
        if name := _name_in(phrase):
            sizes[f"{name} #{len(sizes) + 1}" if name in sizes else name] = size
    return sizes


@functools.lru_cache
def _name_in(phrase: str) -> str:
    """The words before a size, less those that say something else: `GPU memory`, of `done GPU memory`."""
    words = phrase.split()
    if not names_memory(phrase):
        return ""
    for k, word in enumerate(words):
        if names_memory(word) or names_gpu(word) or cannot_show_a_leak(word) or word.lower() in QUALIFIERS:
            return " ".join(words[k:])
    return phrase
