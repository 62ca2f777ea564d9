"""The series in a table: each column of numbers, for each group of rows."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from kit.core.errors import InputError
from kit.running.tables.numbers import NUMBER, is_number
from kit.running.tables.spellings import AS_SPELT

from .groups import group_rows
from .headings import names_memory, names_something_else, names_time
from .sizes import unit_named, unit_of_heading
from .source import Series, Source, Table
from .times import read_times, sample

NAMELESS = re.compile(r"column \d+|value|size|usage|used", re.IGNORECASE)
MOST_OTHER_COLUMNS = 2  # beside the only figure: a date and a clock, or a time and the name of a series
FIRST_ROWS = 3  # a time that falls back past this many rows, to the very start, is not a pair of swapped rows


def source_of(table: Table, dates: str | None, time_unit: str | None) -> Source:
    times = read_times(table, dates, time_unit)
    if not np.isfinite(times.seconds).any():
        raise InputError("No row has a time. Check what was logged.")
    rest = [column for column in range(len(table.columns)) if column not in times.columns]
    numeric = [column for column in rest if _is_numeric(table, column)]
    memory = [column for column in numeric if _is_memory(table, column)]
    grouping = group_rows(table, times.seconds, [column for column in rest if column not in memory])
    offered = [column for column in numeric if column not in grouping.columns]
    usual = _usual(table, offered, memory)
    if times.is_elapsed and grouping.processes is None:
        for group in grouping.groups:
            _require_one_run(times.seconds[group.rows])

    series = []
    seen: Counter[str] = Counter()
    for column in offered:
        heading = table.headings[column]
        for group in grouping.groups:
            name = heading
            if len(grouping.groups) > 1:
                name = f"{heading} of {group.label}"
            seen[name] += 1
            if seen[name] > 1:
                name = f"{name} #{seen[name]}"
            cells = table.columns[column]
            series.append(Series(name, heading, times.seconds, cells, group.rows, column in usual, grouping.processes))
    return Source(table.dialect, series, table.notes, times.counts_steps)


def _is_numeric(table: Table, column: int) -> bool:
    """A column that is named as memory counts even if it is empty, so that no other is read in its place."""
    if names_memory(table.headings[column]):
        return True
    return any(is_number(cell) for cell in sample(table.columns[column]))


def _is_memory(table: Table, column: int) -> bool:
    heading = table.headings[column]
    if names_memory(heading) or unit_of_heading(heading):
        return True
    numbers = (NUMBER.fullmatch(cell.translate(AS_SPELT)) for cell in sample(table.columns[column]))
    return any(number and unit_named(number["unit"]) for number in numbers)


def _usual(table: Table, offered: list[int], memory: list[int]) -> list[int]:
    """The columns that may be read without being named."""
    if table.dialect.usual:
        return [column for column in offered if re.match(table.dialect.usual, table.headings[column], re.IGNORECASE)]
    if memory or len(offered) > 1:
        return [column for column in memory if column in offered and _may_be_in_use(table.headings[column])]
    # The only figure of a table is no guess, unless its name says that it is something else.
    is_alone = len(table.columns) - len(offered) <= MOST_OTHER_COLUMNS
    return [column for column in offered if is_alone and _is_nameless(table, column)]


def _may_be_in_use(heading: str) -> bool:
    return not names_something_else(heading) and not names_time(heading)


def _is_nameless(table: Table, column: int) -> bool:
    """Grafana names a series after its pod or its host."""
    heading = table.headings[column]
    return bool(NAMELESS.fullmatch(heading)) or (table.dialect.format == "Grafana" and _may_be_in_use(heading))


def _require_one_run(seconds: np.ndarray) -> None:
    """Sorting would shuffle two runs together, if each counts its time from its own start."""
    steps = np.diff(seconds)
    is_back = steps < 0
    if len(seconds) <= FIRST_ROWS or is_back.sum() >= (steps > 0).sum() / 2:  # not in order at all
        return
    from_later = seconds[:-1] >= seconds[FIRST_ROWS - 1]
    to_start = seconds[1:] < seconds[1]
    if (is_back & from_later & to_start).any():
        raise InputError("Its elapsed time starts again, so it holds several runs. Put each in a file of its own.")
