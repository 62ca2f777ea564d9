"""A memory log that another tool wrote, as one series of times and bytes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kit.core.errors import InputError, unknown
from kit.core.units import MiB, counted, printable
from kit.core.wording import option
from kit.running.tables.text import read_text

from . import columns, loops, mprof, pidstat, printouts, prometheus, table
from .choice import choose
from .dates import ORDERS
from .headings import SECONDS_IN, STEP, TIME_UNITS, cannot_show_a_leak, names_gpu
from .sizes import read_sizes
from .source import Series, Source

# The whole log is held in memory, several times over.
LARGEST_FILE = 256 * MiB
MOST_ROWS = 5_000_000

TIME_DECIMALS = 6  # a float holds the seconds since 1970 to a microsecond, and the rest is noise


@dataclass(frozen=True)
class Log:
    format: str  # for people, such as "mprof" or "a table"
    column: str  # the series that was read, as --column would name it
    measure: str  # the same without the names of hosts, pods or processes, for the recording
    seconds: np.ndarray  # from 0, strictly increasing
    bytes: np.ndarray  # finite, and not negative
    resolution: np.ndarray  # the bytes that each one's last digit stands for
    is_gpu: bool
    counts_steps: bool  # then `seconds` holds those, for it has no clock
    restarts: list[int]  # the indices at which the log itself shows a new process
    shows_restarts: bool  # whether its tool would have shown each one
    notes: list[str]  # whole sentences for the reader


def read(
    path: Path,
    column: str | None = None,
    unit: str | None = None,
    dates: str | None = None,
    time_unit: str | None = None,
) -> Log:
    """One series of a log. What the file leaves unclear raises an InputError that names the argument to give."""
    if dates is not None and dates not in ORDERS:
        raise unknown("order of dates", dates, ORDERS)
    if time_unit is not None and time_unit not in (*SECONDS_IN, STEP):
        raise unknown("unit of time", time_unit, TIME_UNITS)
    text = read_text(path, "log", LARGEST_FILE, MOST_ROWS)
    try:
        source = _source(text, dates, time_unit)
        return _log(source, choose(source.series, column), unit)
    except InputError as error:
        raise InputError(printable(f"{path.name}: {error.args[0]}"), option=error.option) from None


def _source(text: str, dates: str | None, time_unit: str | None) -> Source:
    if "\0" in text:
        raise InputError("It is not text, or it is damaged: it holds zero bytes. Save the log as text or CSV.")
    if prometheus.recognises(text):
        return prometheus.read(text)
    if mprof.recognises(text):
        return mprof.read(text)
    if pidstat.recognises(text):
        return columns.source_of(pidstat.read(text), dates, time_unit)
    if printout := printouts.kind_of(text):
        return columns.source_of(printouts.read(text, printout), dates, time_unit)
    if loops.recognises(text):
        return columns.source_of(loops.read(text), dates, time_unit)
    return columns.source_of(table.read(text), dates, time_unit)


def _log(source: Source, series: Series, unit: str | None) -> Log:
    if cannot_show_a_leak(series.heading):
        raise InputError(
            f"{series.name} is not memory in use, so no leak would make it rise. "
            "Log the memory in use, such as RSS, or the total less what is free."
        )
    sizes = read_sizes(series, source.dialect, unit)
    notes = [*source.notes, *sizes.notes]
    if len(source.series) > 1:
        number = next(k for k, each in enumerate(source.series, 1) if each is series)
        notes.append(
            f"The log holds {len(source.series):,} series. This is number {number}; {option('column')} picks another."
        )

    seconds = series.seconds[series.rows]
    complete = np.flatnonzero(np.isfinite(seconds) & np.isfinite(sizes.bytes))
    if not len(complete):
        raise InputError(f"No row has both a time and a value for {series.name}. Check what was logged.")
    if len(complete) < len(seconds):
        notes.append(f"The reader left out {counted(len(seconds) - len(complete), 'row')} with no time or no value.")

    seconds = np.round(seconds - seconds[complete].min(), TIME_DECIMALS)
    kept, order_notes = _in_order(seconds[complete])
    kept = complete[kept]
    return Log(
        format=source.dialect.format,
        column=series.name,
        measure=series.measure,
        seconds=seconds[kept],
        bytes=sizes.bytes[kept],
        resolution=sizes.resolution[kept],
        is_gpu=source.dialect.is_gpu or names_gpu(series.heading),
        counts_steps=source.counts_steps,
        restarts=_restarts(series, kept),
        shows_restarts=source.dialect.follows_a_process,
        notes=[printable(note) for note in notes + order_notes],
    )


def _in_order(seconds: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The indices that sort the times, with only the last of those that are equal."""
    notes = []
    steps = np.diff(seconds)
    if (steps < 0).any() and (steps > 0).any():
        notes.append(
            f"The time goes back in {counted(int((steps < 0).sum()), 'place')}, so the rows were sorted. "
            "If the clock was set back, as it is when summer time ends, two stretches are now mixed."
        )
    order = np.argsort(seconds, kind="stable")
    is_last = np.append(np.diff(seconds[order]) > 0, True)
    if not is_last.all():
        notes.append(f"The reader left out {counted(int((~is_last).sum()), 'row')} with the same time as a later one.")
    return order[is_last], notes


def _restarts(series: Series, kept: np.ndarray) -> list[int]:
    if series.processes is None:
        return []
    processes = series.processes[series.rows][kept]
    return [int(index) + 1 for index in np.flatnonzero(np.diff(processes))]
