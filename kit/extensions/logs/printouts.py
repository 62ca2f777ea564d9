"""What tools print for people, again and again. Each kind is a row of PRINTOUTS, and becomes a table."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pandas as pd

from .dates import MONTH_FIRST, is_stamp
from .source import Dialect, Table, whole_lines

SNIFFED = 100_000  # characters
SIZE = r"\d[\d.,]* ?(?:[kKMGT]i?B?|B)"


@dataclass(frozen=True)
class Printout:
    dialect: Dialect
    sign: str  # a pattern by which it is known
    row: str  # one for a line with a `size`, and perhaps a `name`, a `pid` or a `time`
    opening: str = "(?!)"  # one for the line that starts each round, perhaps with its `time`


PRINTOUTS = [
    Printout(
        Dialect("docker stats", base=1000),
        sign=r"MEM USAGE / LIMIT",
        row=rf"(?:[0-9a-f]{{12}} +)?(?P<name>\S+) +(?:[\d.]+% +)?(?P<size>{SIZE}) / ",
        opening=r".*MEM USAGE / LIMIT",
    ),
    Printout(
        Dialect("kubectl top"),
        sign=r"MEMORY\(bytes\)",
        row=r"(?P<name>.*?\S) +\d+m +(?:\d+% +)?(?P<size>\d+[KMGT]i)\b",
        opening=r".*MEMORY\(bytes\)",
    ),
    Printout(
        Dialect("top", unit="KiB", base=1024, follows_a_process=True),
        sign=r"(?m)^ *PID USER +PR +NI +VIRT +RES +SHR S +%CPU +%MEM +TIME\+ COMMAND",
        row=r" *(?P<pid>\d+) (?: *\S+ +){4}(?P<size>[\d.,]+[kmgt]?) +(?:\S+ +){5}(?P<name>.*\S)",
        opening=r"top - (?P<time>\d\d:\d\d:\d\d)",
    ),
    Printout(
        Dialect("tegrastats", unit="MiB", dates=MONTH_FIRST),
        sign=r"RAM \d+/\d+MB \(lfb",
        row=r"(?:(?P<time>[\d-]+ [\d:]+) )?RAM (?P<size>\d+)/",
    ),
]
HEADINGS = {"time": "time", "step": "step", "name": "series", "pid": "PID", "size": "memory"}


def kind_of(text: str) -> Printout | None:
    return next((printout for printout in PRINTOUTS if re.search(printout.sign, text[:SNIFFED])), None)


def read(text: str, printout: Printout) -> Table:
    """A line that is a date alone, as `date` prints one, gives the time of the rows below it.

    With no time at all, each round counts as a step.
    """
    lines, notes = whole_lines(text)
    row, opening = re.compile(printout.row), re.compile(printout.opening)
    rows: dict[int, dict[str, object]] = {}
    names: set[object] = set()  # of this round
    time: str | None = None
    rounds = 0
    for number, line in enumerate(lines, 1):
        if opened := opening.match(line):
            time = opened.groupdict().get("time", time)
            names.clear()
            rounds += 1
        elif found := row.match(line):
            cells = {key: value for key, value in found.groupdict().items() if value is not None}
            which = cells.get("name"), cells.get("pid")
            if which in names:  # a new round, with no line of its own
                names.clear()
                rounds += 1
            names.add(which)
            rows[number] = {"time": time, "step": str(rounds), **cells}
        elif is_stamp(line.strip()):
            time = line.strip()
    frame = pd.DataFrame(list(rows.values()), list(rows), columns=list(HEADINGS), dtype=object).dropna(
        axis=1, how="all"
    )
    if "time" in frame:
        del frame["step"]
    return Table(printout.dialect, [HEADINGS[key] for key in frame], [frame[key] for key in frame], notes)
