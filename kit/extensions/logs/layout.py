"""Where a table starts, and what separates its cells."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from kit.core.errors import InputError
from kit.running.tables.cells import DELIMITERS, split_line
from kit.running.tables.numbers import is_number

from .dates import is_stamp
from .headings import names_time

SAMPLED_LINES = 150  # a title and comments may come first, and the rows must outnumber them
LONGEST_LINE = 1_000_000  # characters; perfmon's header for every process of a machine fits
CELLS_TRIED = 30  # a row has a number or a date among its first cells
ROWS_AFTER_HEADER = 3  # a heading in a preamble is followed by fewer

COMMENT = re.compile(r"[ \t]*\"?(#(?!N/A|[0-9])|//)")
COMMENT_SIGN = re.compile(r"^\s*(#|//)+\s*")
WIDE_SPACE = re.compile(r"\s{2,}")
SPACE_BEFORE_UNIT = re.compile(r" (?=[(\[])")
SPACE_IN_CELL = re.compile(r"(?<=\d) (?=\d\d?:\d\d|[AP]M\b|[kKMGT]?i?B\b|[-+]\d\d:?\d\d\b|UTC\b)")
KEPT_SPACE = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    headings: list[str]  # empty if there is no header
    first_line: int  # the index of the header, or else of the first row
    rows: list[list[str]]  # the first few
    has_spaced_cells: bool = False  # spaces separate the cells, and also stand in some, such as "12 MiB"


def find_layout(lines: list[str]) -> Layout:
    ways = [(delimiter, False) for delimiter in DELIMITERS] + [(" ", True)]
    found = [_layout(lines, delimiter, has_spaced_cells) for delimiter, has_spaced_cells in ways]
    layouts = [layout for layout in found if layout]
    if not layouts:
        raise InputError(
            "It is not a known kind of log, or it has no rows. A log comes from mprof, psrecord, pidstat -r, "
            "top -b, docker stats, kubectl top, tegrastats, nvidia-smi, perfmon, Grafana or Prometheus, or is a table "
            "with a column of times and one of sizes."
        )
    # A title can split well at the wrong delimiter, but the rows under it do not.
    most_rows = max(len(layout.rows) for layout in layouts)
    layouts = [layout for layout in layouts if len(layout.rows) >= most_rows / 2]
    with_header = [layout for layout in layouts if layout.headings]
    if with_header:
        return with_header[0]
    if layouts[0].delimiter == " ":
        return layouts[-1]
    return layouts[0]


def keep_cells_whole(text: str) -> str:
    return SPACE_IN_CELL.sub(KEPT_SPACE, text)


def _layout(lines: list[str], delimiter: str, has_spaced_cells: bool) -> Layout | None:
    rows = {}
    for index, line in enumerate(lines):
        if has_spaced_cells:
            line = keep_cells_whole(line)
        cells = split_line(line, delimiter)
        if not COMMENT.match(line) and _is_row(cells):
            rows[index] = cells
    if not rows:
        return None
    width = Counter(_filled_width(cells) for cells in rows.values()).most_common(1)[0][0]

    header = _header(lines, rows, delimiter, width)
    if header is None:
        return Layout(delimiter, [], min(rows), list(rows.values()), has_spaced_cells)
    below = [cells for index, cells in rows.items() if index > header]
    return Layout(delimiter, _headings(lines[header], delimiter, width), header, below, has_spaced_cells)


def _is_row(cells: list[str]) -> bool:
    if len(cells) < 2 or names_time(cells[0]):  # a series may have a number for its name
        return False
    return any(is_number(cell) or is_stamp(cell) for cell in cells[:CELLS_TRIED])


def _filled_width(cells: list[str]) -> int:
    return max(index + 1 for index, cell in enumerate(cells) if cell)


def _header(lines: list[str], rows: dict[int, list[str]], delimiter: str, width: int) -> int | None:
    """The line of names above the first run of rows. It is a comment only if no other line will do."""
    plain: list[int] = []
    comments: list[int] = []
    run = 0
    for index, line in enumerate(lines):
        if index in rows:
            run += 1
            has_header = bool(plain or comments)
            if run >= ROWS_AFTER_HEADER and (has_header or run > len(rows) / 2):
                break
            continue
        headings = _headings(line, delimiter, width)
        if not _fits(headings, delimiter, width):
            continue
        if COMMENT.match(line):
            comments.append(index)
        else:
            plain.append(index)
            run = 0
    candidates = [index for index in comments + plain if index < max(rows)]
    timed = [index for index in candidates if any(map(names_time, _headings(lines[index], delimiter, width)))]
    best = timed or candidates
    if not best:
        return None
    # Joined files repeat the header, and the rows start under the first.
    return lines.index(lines[best[-1]])


def _fits(headings: list[str], delimiter: str, width: int) -> bool:
    if delimiter == " ":
        return len(headings) == width
    return len(headings) >= width and sum(map(bool, headings)) >= min(2, width - 1) and any(headings[1:])


def _headings(line: str, delimiter: str, width: int) -> list[str]:
    line = COMMENT_SIGN.sub("", line)
    if delimiter != " ":
        return split_line(line, delimiter)
    aligned = WIDE_SPACE.split(line.strip())
    if len(aligned) == width:
        return aligned
    cells = split_line(SPACE_BEFORE_UNIT.sub(KEPT_SPACE, line), delimiter)
    return [cell.replace(KEPT_SPACE, " ") for cell in cells]
