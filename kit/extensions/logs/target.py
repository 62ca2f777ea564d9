"""A log of memory that another tool wrote."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kit.core.protocol.budget import Budget
from kit.core.protocol.progress import Progress
from kit.core.record.entries import PhaseEnd, ProcessStart, Reading
from kit.core.record.file import Writer
from kit.core.record.gauges import GPU, LINES, PEAK, RESOLUTION, RSS, Gauge
from kit.core.record.words import Ending, Mark, Phase
from kit.core.units import counted
from kit.running.inputs import files
from kit.running.targets.base import ObservedTarget

MOST_READINGS = 4000  # a longer log is recorded as the middle value of each of so many stretches
# A restart is a fall, from one row to the next, to less than this share. It must hold for so many rows on each side.
RESTART_FALL, RESTART_ROWS = 0.6, 3
# A smaller fall is one too, if it is so many times the usual move from row to row, and this share of the level.
OVER_THE_USUAL_MOVE, LEAST_FALL = 8, 1 / 200
# A garbage collector makes such falls as well, and many of them. A service that is killed again and again draws the
# same curve, so they are a collector's only if they are less than these seconds apart, or if restarts would show.
MANY_FALLS, COLLECTED_EVERY = 8, 60
MAY_BE_COLLECTED = (
    "Its falls may be restarts or a garbage collector's, and the log does not say which. One from `pidstat -r` would."
)


class LogFile(ObservedTarget):
    path: Path

    def locate(self) -> Path:
        return files.existing(self.request.target, "Give the path of a log.")

    def prepare(self) -> list[str]:
        from kit.extensions import logs  # only now, so that other runs do not wait for pandas

        request = self.request
        self._log = log = logs.read(self.path, request.column, request.unit, request.dates, request.time_unit)
        notes = [f"It was read as {log.format}: {counted(len(log.seconds), 'row')} of {log.measure}.", *log.notes]
        clock = np.zeros_like(log.seconds) if log.counts_steps else log.seconds
        small = _small_restarts(clock, log.bytes, log.shows_restarts)
        if len(small) >= MANY_FALLS and not log.restarts:
            notes.append(MAY_BE_COLLECTED)
        self._starts = sorted({0, *log.restarts, *_falls(log.bytes, RESTART_FALL * log.bytes), *small})
        if len(self._starts) > MOST_READINGS and _are_collections(clock[self._starts], log.shows_restarts):
            self._starts = [0]
        elif len(self._starts) > MOST_READINGS:
            self._starts = self._starts[-MANY_FALLS:]
            notes.append(f"It has over {MOST_READINGS:,} falls, so only the rows after the last few were kept.")
        return notes

    def observe(self, writer: Writer, budget: Budget, report: Callable[[Progress], None]) -> str:
        log, starts = self._log, self._starts
        writer.add(ProcessStart(abilities=()))
        rows_in_a_reading = -(-(len(log.bytes) - starts[0]) // MOST_READINGS)
        edges = sorted({*starts, *range(starts[0], len(log.bytes), rows_in_a_reading), len(log.bytes)})
        is_start = set(starts)
        for start, end in itertools.pairwise(edges):
            values = log.bytes[start:end]
            figures: dict[Gauge, float] = {GPU if log.is_gpu else RSS: round(np.median(values))}
            figures[RESOLUTION] = math.ceil(log.resolution[start:end].max())
            if rows_in_a_reading > 1 and not log.is_gpu:
                figures[PEAK] = round(values.max())
            time = float(np.median(log.seconds[start:end]))
            if log.counts_steps:
                figures[LINES] = time
            mark = Mark.START if start in is_start else Mark.WAIT
            writer.add(Reading(Phase.LOG, mark, time, figures))
        writer.add(PhaseEnd(Phase.LOG, Ending.DONE))
        return ""


def _falls(values: np.ndarray, below: np.ndarray) -> list[int]:
    """The rows at which a new process seems to begin. `below` is how low the row after each must be for that."""
    falls = np.flatnonzero(values[1:] < below[:-1]) + 1
    falls = falls[(falls >= RESTART_ROWS) & (falls <= len(values) - RESTART_ROWS)]
    around = np.arange(RESTART_ROWS)
    before, after = below[falls[:, None] - 1 - around], values[falls[:, None] + around]
    return list(falls[np.median(after, axis=1) < before.min(axis=1)].tolist())


def _small_restarts(seconds: np.ndarray, values: np.ndarray, shows_restarts: bool) -> list[int]:
    """A service whose model is most of its memory falls only a little as it restarts."""
    if len(values) <= RESTART_ROWS:
        return []
    least = np.maximum(OVER_THE_USUAL_MOVE * np.median(np.abs(np.diff(values))), LEAST_FALL * values)
    falls = _falls(values, values - least)
    return [] if _are_collections(seconds[falls], shows_restarts) else falls


def _are_collections(times: np.ndarray, shows_restarts: bool) -> bool:
    return len(times) >= MANY_FALLS and (shows_restarts or bool(np.median(np.diff(times)) < COLLECTED_EVERY))
