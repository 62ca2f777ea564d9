"""When a census is due. Each takes time, so a healthy process gets few, ever further apart, and a suspect many."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from kit.core.evidence import lost
from kit.core.record.entries import Entry, Note
from kit.core.record.recording import Process
from kit.core.record.words import Phase
from kit.core.units import KiB
from kit.running.heap.census import CensusTaker
from kit.running.heap.pause import NoCensus, NotNow

MOST_FAILURES = 2  # in a row, each after several attempts; then it will not work in this process
WORTH_A_NAME = 16 * KiB  # of growth; finding what holds it makes a census several times as long, but not its pause


class Spacing(NamedTuple):
    """The rest after a census, as a share of the time so far.

    While blocks are being lost, the last interval must be short enough to show whether that has stopped.
    """

    while_healthy: float
    while_losing: float
    times_the_cost: float  # of a census, at least, go by before the next one of a healthy process


class Censuses:
    def __init__(
        self, taker: CensusTaker, spacing: Spacing, now: Callable[[], float], record: Callable[[Entry], None]
    ) -> None:
        self.taker, self._spacing, self._now, self._record = taker, spacing, now, record
        self.cost = 0.0  # seconds, of the latest try, without its search for holders
        self._failures = 0
        self._why_not: NoCensus | None = None

    def take(self, phase: Phase, names: bool = False) -> bool:
        """Whether one could be made."""
        if self._failures >= MOST_FAILURES:
            return False
        began = self._now()
        try:
            self._record(self.taker.take(phase, names))
        except NoCensus as why:
            self._why_not = why
            self._failures += not isinstance(why, NotNow)
            return False
        finally:
            self.cost = self._now() - began - self.taker.naming_seconds
        self._failures = 0
        return True

    def rest(self, so_far: float, is_losing: bool, longest: float = math.inf) -> float:
        if is_losing:
            return min(self._spacing.while_losing * so_far, longest)
        return max(min(self._spacing.while_healthy * so_far, longest), self._spacing.times_the_cost * self.cost)

    def note_what_is_missing(self, process: Process) -> None:
        """At the end."""
        was_put_off = isinstance(self._why_not, NotNow) and len(process.censuses) <= lost.INTERVALS
        if was_put_off or self._failures >= MOST_FAILURES or (self._why_not and not process.censuses):
            which = "No further census" if process.censuses else "No census"
            self._record(Note(f"{which} was made, so lost blocks were not told from reachable ones: {self._why_not}."))
