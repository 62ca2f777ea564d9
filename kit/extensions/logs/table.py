"""A table of text: psrecord's, nvidia-smi's, perfmon's, Grafana's or anyone's."""

from __future__ import annotations

import csv
import re
from dataclasses import replace

from kit.core.errors import InputError
from kit.core.units import counted
from kit.running.tables.cells import ragged, read_cells, split_line
from kit.running.tables.numbers import decimal_mark, is_number

from .dates import MONTH_FIRST, is_stamp
from .headings import names_time
from .layout import COMMENT, LONGEST_LINE, SAMPLED_LINES, Layout, find_layout, keep_cells_whole
from .source import CUT_OFF, Dialect, Table

PSRECORD = Dialect("psrecord", usual="real|mem_real", unit="MiB", time_unit="s", base=1024, follows_a_process=True)
NVIDIA_SMI = Dialect("nvidia-smi", usual=r"memory\.used|used_(gpu_)?memory", base=1024, is_gpu=True)
PERFMON = Dialect("perfmon", base=1024, dates=MONTH_FIRST)
GRAFANA = Dialect("Grafana")
ANY_TABLE = Dialect("a table")

PSRECORD_HEADINGS = ({"elapsed time", "real (mb)", "virtual (mb)"}, {"elapsed_time", "mem_real", "mem_virtual"})
NVIDIA_SMI_HEADING = re.compile(r"(memory\.(used|free|total|reserved)|used_(gpu_)?memory) \[mib\]")
PERFMON_HEADING = re.compile(r"\(pdh-[ct]sv |\\\\[^\\]+\\.+\\")
GRAFANA_START = re.compile(r'(sep=.\n)?("Time"[,;\t]"|"?Series"?;"?Time"?;"?Value)')
COMMENT_LINE = re.compile(rf"\n{COMMENT.pattern}.*")
LINES_COMPARED = 5  # with a last line that may be cut off
TAIL = 100_000  # characters in which those are sought


def read(text: str) -> Table:
    lines = _first_lines(text)
    try:
        layout = find_layout(lines)
        if _has_short_header(lines, layout):
            raise ragged(layout.delimiter)
        body, notes = _body(text, lines, layout)
    except csv.Error as error:
        raise InputError(f"It is not a table ({error}). Save it as CSV again.") from None
    dialect = replace(_dialect(text, layout.headings), decimal=_decimal_mark(layout))
    width = max(len(cells) for cells in [layout.headings, *layout.rows])
    frame = read_cells(body, layout.first_line + bool(layout.headings), layout.delimiter, width, dialect.decimal)
    if layout.delimiter == " ":
        # Spaces do not show which cell is missing, and those after it stand under the wrong headings.
        frame = frame.mask(frame[width - 1].isna(), axis=0)

    headings = []
    columns = []
    for column in frame.columns:
        heading = ""
        if column < len(layout.headings):
            heading = layout.headings[column]
        elif layout.headings and frame[column].notna().any():
            raise ragged(layout.delimiter)
        headings.append(heading or f"column {column + 1}")
        columns.append(frame[column])
    return Table(dialect, headings, columns, notes)


def _first_lines(text: str) -> list[str]:
    lines: list[str] = []
    start = 0
    while len(lines) < SAMPLED_LINES and start < len(text):
        end = text.find("\n", start)
        if end < 0:
            end = len(text)
        if end - start > LONGEST_LINE:
            raise InputError(f"It has a line of over {LONGEST_LINE:,} characters. Export fewer columns.")
        lines.append(text[start:end])
        start = end + 1
    return lines


def _has_short_header(lines: list[str], layout: Layout) -> bool:
    """Unquoted decimal commas make each row wider than the header, which then looks like a title."""
    if layout.headings or layout.first_line == 0:
        return False
    above = split_line(lines[layout.first_line - 1], layout.delimiter)
    return len(above) > 1 and any(names_time(cell) for cell in above)


def _dialect(text: str, headings: list[str]) -> Dialect:
    names = {" ".join(heading.lower().split()) for heading in headings}
    if any(known <= names for known in PSRECORD_HEADINGS):
        return PSRECORD
    if any(NVIDIA_SMI_HEADING.fullmatch(name) for name in names):
        return NVIDIA_SMI
    if any(PERFMON_HEADING.match(name) for name in names):
        return PERFMON
    if GRAFANA_START.match(text):
        return GRAFANA
    return ANY_TABLE


def _decimal_mark(layout: Layout) -> str | None:
    numbers = [cell for row in layout.rows for cell in row if is_number(cell) and not is_stamp(cell)]
    proven = decimal_mark(numbers)
    if proven:
        return proven
    # Where a comma marks decimals, it separates cells only if those are quoted.
    if layout.delimiter == "," and not any("," in cell for cell in numbers):
        return "."
    return None


def _body(text: str, lines: list[str], layout: Layout) -> tuple[str, list[str]]:
    """With the lines among its rows left blank that are no rows."""
    notes = []
    above = [line for line in lines[: layout.first_line] if line.strip() and not line.startswith(("#", "sep="))]
    if above:
        notes.append(f"The reader left out {counted(len(above), 'line')} above the table.")
    body = text
    if layout.headings:
        body = body.replace(f"\n{lines[layout.first_line]}\n", "\n\n")  # joined files repeat it
    if "#" in body or "//" in body:
        body = COMMENT_LINE.sub("\n", body)
    if layout.has_spaced_cells:
        body = keep_cells_whole(body)
    if body.count("\n") > layout.first_line + bool(layout.headings) and _is_cut_off(body, layout):
        body = body[: body.rindex("\n")]
        notes.append(CUT_OFF)
    return body, notes


def _is_cut_off(body: str, layout: Layout) -> bool:
    """Many whole files lack the last newline too. A cut line also ends sooner than all those before it."""
    *before, last = body[-TAIL:].split("\n")
    if not last.strip():
        return False
    if last.count('"') % 2:
        return True
    rows = [split_line(line, layout.delimiter) for line in before[-LINES_COMPARED:]]
    rows = [row for row in rows if any(map(is_number, row))]
    if not rows:
        return False
    cells = split_line(last, layout.delimiter)
    if len(cells) != len(rows[-1]):
        return len(cells) < len(rows[-1])
    # Against the row before, only the digits ahead of a decimal mark count: 12.5 may well follow 12.25.
    has_lost_digits = len(re.split("[.,]", cells[-1])[0]) < len(re.split("[.,]", rows[-1][-1])[0])
    has_lost_unit = rows[-1][-1][-1:].isalpha() and cells[-1][-1:] != rows[-1][-1][-1:]
    return has_lost_digits or has_lost_unit or all(len(cells[-1]) < len(row[-1]) for row in rows)
