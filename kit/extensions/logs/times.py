"""Which column of a table holds the time, and its seconds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.core.errors import InputError
from kit.core.wording import option
from kit.running.tables.numbers import is_number, read_numbers
from kit.running.tables.spellings import texts_of

from .choice import listed
from .dates import form_of, is_stamp, read_dates
from .headings import SECONDS_IN, STEP, TIME_UNITS, names_a_count, names_processor_time, names_time, time_unit
from .source import Table

SAMPLED_CELLS = 20  # enough to outvote a stray line
# The years 2001 to 2096. They span less than a factor of 1,000, so the size of a number tells its unit.
EARLIEST_EPOCH = 1e9
LATEST_EPOCH = 4e9
EPOCH_UNITS = ("s", "ms", "us", "ns")
LARGEST_SECONDS = 1e12  # over 30,000 years
UNNAMED = "column 1"  # the first of a table with no header


@dataclass(frozen=True)
class Times:
    columns: list[int]
    seconds: np.ndarray
    is_elapsed: bool = False
    counts_steps: bool = False  # in place of the seconds


def sample(cells: pd.Series) -> list[str]:
    """The first few cells that are not missing."""
    first = cells.head(SAMPLED_CELLS).dropna()
    if len(first) < SAMPLED_CELLS:
        first = cells.dropna().head(SAMPLED_CELLS)
    return list(texts_of(first))


def read_times(table: Table, order: str | None, unit: str | None) -> Times:
    """`unit` is the user's, for bare numbers."""
    dated, clocks = _stamped_columns(table)
    if dated:
        column = _the_one(dated, table)
        texts = texts_of(table.columns[column])
        used = [column]
        if _is_too_coarse(texts):
            if clocks:
                used.append(_the_one(clocks, table))
                clock = texts_of(table.columns[used[1]]).str.strip()
                texts = (texts.str.strip() + " " + clock).where((texts != "") & (clock != ""), "")
            elif _numeric_columns(table):
                return _numeric_times(table, unit)
        return Times(used, read_dates(texts, table.headings[column], order, table.dialect.dates))
    is_named = any(names_time(table.headings[column]) for column in clocks)
    if clocks and (is_named or not _numeric_columns(table)):
        column = _the_one(clocks, table)
        return Times([column], read_dates(texts_of(table.columns[column]), table.headings[column], None, None))
    return _numeric_times(table, unit)


def _is_too_coarse(texts: pd.Series) -> bool:
    """Dates with no time of day, or one that never changes, such as the start of the run, need another column."""
    if len(texts) > 1 and (texts == texts.iloc[0]).all():
        return True
    forms = [form_of(text) for text in texts.head(SAMPLED_CELLS)]
    return not any(form and form.has_clock for form in forms)


def _stamped_columns(table: Table) -> tuple[list[int], list[int]]:
    """The columns that hold dates, and those that hold only clock times."""
    dated = []
    clocks = []
    for column, cells in enumerate(table.columns):
        if cells.dtype.kind in "iuf":
            continue
        first = sample(cells)
        stamps = [cell for cell in first if is_stamp(cell)]
        if not stamps or len(stamps) < len(first) / 2:
            continue
        form = form_of(stamps[0])
        if form and form.has_date:
            dated.append(column)
        elif not names_processor_time(table.headings[column], table.headings):
            clocks.append(column)
    return dated, clocks


def _the_one(columns: list[int], table: Table) -> int:
    if len(columns) == 1:
        return columns[0]
    changing = [column for column in columns if table.columns[column].nunique() > 1] or columns
    named = [column for column in changing if names_time(table.headings[column])]
    if named:
        return named[0]
    if len(changing) == 1:
        return changing[0]
    choices = listed([table.headings[column] for column in changing])
    raise InputError(f'The time could be in any of: {choices}. Name the right one "time" in the header.')


def _numeric_columns(table: Table) -> list[int]:
    named = [column for column, heading in enumerate(table.headings) if names_time(heading) or heading == UNNAMED]
    named = [column for column in named if not _is_of_the_processor(table, column)]
    return [column for column in named if any(is_number(cell) for cell in sample(table.columns[column]))]


def _is_of_the_processor(table: Table, column: int) -> bool:
    """Seconds since 1970 are a clock's, whatever their heading."""
    first = pd.to_numeric(table.columns[column].head(SAMPLED_CELLS), errors="coerce")
    return names_processor_time(table.headings[column], table.headings) and not (first >= EARLIEST_EPOCH).any()


def _numeric_times(table: Table, unit: str | None) -> Times:
    """The first column of times whose unit is clear. Beside it may be an `epoch` that counts rounds of training."""
    columns = _numeric_columns(table)
    counts = [column for column, heading in enumerate(table.headings) if names_a_count(heading)]
    if counts and not columns:
        columns, unit = counts[:1], unit or STEP
    of_the_processor = [heading for heading in table.headings if names_processor_time(heading, table.headings)]
    if not columns and any("time" in heading.lower() for heading in of_the_processor):
        raise InputError(
            f"{listed(of_the_processor)} is the processor's time, as `ps` gives it, and no clock. Log the date too, as "
            '`pidstat -r -p PID 5` does. If it is a clock, name it "clock".'
        )
    if not columns:
        raise InputError(
            f"No time was found in its columns: {listed(table.headings)}. "
            'A log needs dates such as 2025-03-31 14:00:00, or numbers under a heading such as "time (s)".'
        )
    for column in columns:
        seconds = _seconds(table, column, unit)
        if seconds is None:
            continue
        if (abs(seconds) > LARGEST_SECONDS).any():
            raise InputError(f"{table.headings[column]} holds a number too large for a time. Check its unit.")
        return Times([column], seconds, not (seconds > EARLIEST_EPOCH).any(), counts_steps=unit == STEP)
    raise InputError(
        f"{table.headings[columns[0]]} does not state its unit of time. "
        f"Give it with {option('time_unit', placeholder='UNIT')}, one of {', '.join(TIME_UNITS)}.",
        option="time_unit",
    )


def _seconds(table: Table, column: int, given: str | None) -> np.ndarray | None:
    heading = table.headings[column]
    cells = table.columns[column]
    if cells.dtype.kind not in "iuf":
        cells = cells.where(cells.astype(str).str.contains("[0-9]", na=False))  # such as "Average" in a last row
    parts = read_numbers(cells, heading, table.dialect.decimal)
    seconds = np.full(len(cells), np.nan)
    for part in parts:
        seconds[part.rows] = part.values
    if given == STEP:
        return seconds
    default = given or time_unit(heading) or _epoch_unit(seconds) or table.dialect.time_unit
    for part in parts:
        unit = part.unit.lower() or default
        if unit not in SECONDS_IN:
            return None
        with np.errstate(over="ignore"):  # refused by the caller
            seconds[part.rows] *= SECONDS_IN[unit]
    return seconds


def _epoch_unit(numbers: np.ndarray) -> str:
    known = numbers[np.isfinite(numbers)]
    for unit in EPOCH_UNITS:
        seconds = known * SECONDS_IN[unit]
        if ((seconds >= EARLIEST_EPOCH) & (seconds <= LATEST_EPOCH)).all():
            return unit
    return ""
