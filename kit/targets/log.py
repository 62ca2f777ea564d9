"""A log of memory that another tool wrote."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..inputs import files
from ..measure.budget import Budget
from ..measure.progress import Progress
from ..record.entries import PhaseEnd, ProcessStart, Reading
from ..record.file import Writer
from ..record.gauges import GPU, PEAK, RSS, Gauge
from ..record.words import Ending, Mark, Phase
from ..request import Request
from ..units import counted
from .base import ObservedTarget

MOST_READINGS = 4000  # a longer log is recorded as the middle value of each of so many stretches
# A restart is a fall, from one row to the next, to less than this share. It must hold for so many rows on each side.
RESTART_FALL, RESTART_ROWS = 0.6, 3


class LogFile(ObservedTarget):
    path: Path

    @classmethod
    def takes(cls, request: Request) -> bool:
        return request.mode == "read"

    def locate(self) -> Path:
        return files.existing(self.request.target, "Give the path of a log.")

    def prepare(self) -> list[str]:
        from .. import logs  # only now, so that other runs do not wait for pandas

        request = self.request
        self._log = log = logs.read(self.path, request.column, request.unit, request.dates)
        return [f"It was read as {log.format}: {counted(len(log.seconds), 'row')} of {log.column}.", *log.notes]

    def observe(self, writer: Writer, budget: Budget, report: Callable[[Progress], None]) -> str:
        log = self._log
        writer.add(ProcessStart(abilities=()))
        starts = sorted({0, *log.restarts, *_falls(log.bytes)})
        rows_in_a_reading = -(-len(log.bytes) // MOST_READINGS)
        edges = sorted({*starts, *range(0, len(log.bytes), rows_in_a_reading), len(log.bytes)})
        if len(edges) > 2 * MOST_READINGS:  # so many falls are a sawtooth
            starts, edges = [0], [*range(0, len(log.bytes), rows_in_a_reading), len(log.bytes)]
        is_start = set(starts)
        for start, end in itertools.pairwise(edges):
            values = log.bytes[start:end]
            figures: dict[Gauge, float] = {GPU if log.is_gpu else RSS: round(np.median(values))}
            if rows_in_a_reading > 1 and not log.is_gpu:
                figures[PEAK] = round(values.max())
            mark = Mark.START if start in is_start else Mark.WAIT
            writer.add(Reading(Phase.LOG, mark, float(np.median(log.seconds[start:end])), figures))
        writer.add(PhaseEnd(Phase.LOG, Ending.DONE))
        return ""


def _falls(values: np.ndarray) -> list[int]:
    """The rows at which a new process seems to begin."""
    falls = np.flatnonzero(values[1:] < RESTART_FALL * values[:-1]) + 1
    falls = falls[(falls >= RESTART_ROWS) & (falls <= len(values) - RESTART_ROWS)]
    around = np.arange(RESTART_ROWS)
    before, after = values[falls[:, None] - 1 - around], values[falls[:, None] + around]
    return list(falls[np.median(after, axis=1) < RESTART_FALL * before.min(axis=1)].tolist())
