"""Takes censuses for a recording, gives up where they keep failing, and says at the end what is missing."""

from __future__ import annotations

from collections.abc import Callable

from kit.core.evidence import lost
from kit.core.record.entries import Entry, Note
from kit.core.record.recording import Process
from kit.core.record.words import Phase
from kit.core.units import KiB

from .census_source import CensusSource, NoCensus, NotNow

MOST_FAILURES = 2  # in a row, each after several attempts; then it will not work in this process
WORTH_A_NAME = 16 * KiB  # of growth; finding what holds it makes a census several times as long, but not its pause


class Censuses:
    def __init__(self, taker: CensusSource, now: Callable[[], float], record: Callable[[Entry], None]) -> None:
        self.taker, self._now, self._record = taker, now, record
        self.cost = 0.0  # seconds, of the latest try, without its search for holders
        self._failures = 0
        self._why_not: NoCensus | None = None

    @property
    def has_given_up(self) -> bool:
        return self._failures >= MOST_FAILURES

    def take(self, phase: Phase, names: bool = False) -> bool:
        """Whether one could be made."""
        if self.has_given_up:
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

    def note_what_is_missing(self, process: Process) -> None:
        """At the end."""
        was_put_off = isinstance(self._why_not, NotNow) and len(process.censuses) <= lost.INTERVALS
        if was_put_off or self.has_given_up or (self._why_not and not process.censuses):
            which = "No further census" if process.censuses else "No census"
            self._record(Note(f"{which} was made, so lost blocks were not told from reachable ones: {self._why_not}."))
