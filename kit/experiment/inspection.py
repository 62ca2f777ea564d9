"""When to look inside the heap: a census for lost blocks, and a count of Python's containers for reachable ones.

Both take time from the steps, so a healthy phase gets a few, ever further apart, and a suspect one gets them closely.
"""

from __future__ import annotations

from ..heap.pause import NoCensus
from ..record.entries import Containers, Note, Reading
from ..record.gauges import LIVE
from ..record.recording import Process
from ..record.words import Phase
from ..units import KiB
from ..verdict import lost
from ..verdict.growth import Growth
from ..verdict.series import change
from ..verdict.trend import Trend
from .driver import Driver

FIRST_LOOK = 16  # steps into a phase: a loss on every step is plain by then, even if stale pointers hide some
CHEAP = 1 / 50  # of the budget; a census that costs more must wait for the steps to have had their share
# The next census comes after so many times the phase's length so far. While it is losing, that keeps the last interval
# short enough to show whether the losses have stopped.
WHILE_HEALTHY, WHILE_LOSING = 3, 1 / 4
TIMES_THE_COST = 8  # of a census, at least, go to the steps of a healthy phase
LEAST_OF_THE_COST = 1 / 3  # and this much to those of a suspect one, so that quick steps lose enough blocks to count
ONCE_PROVED = 3  # times the cost, once there have been enough for a proof, and only a longer look could undo it
WORTH_A_COUNT = 16 * KiB  # of growth; a count leaves about 1 KiB itself, which would make a slighter rise look uneven
MOST_FAILURES = 2  # in a row, each after several attempts; then it will not work in this process


class Inspector:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._now = driver, driver.budget.now
        self._taker = driver.subject.census_taker()
        self._failures = 0
        self._cost = 0.0
        self._counted: tuple[Reading, dict[int, int]] | None = None  # when the containers were, and their lengths

    def begin(self, with_census: bool = True) -> None:
        """At the first reading of a phase."""
        self._takes_censuses = with_census
        self._began = self._due_at = self._now()
        self._due_at_step = self._driver.last.step + FIRST_LOOK
        self._counted = None
        if self._takes_censuses and self._driver.phase != Phase.REPLAY:  # that one's was made after warming up
            self.census_unless_current()
        if self._cost > CHEAP * self._driver.budget.seconds and not self.has_losses:
            self._due_at = self._now() + WHILE_HEALTHY * self._cost

    def after_batch(self) -> bool:
        """Whether it made a census."""
        process = self._driver.process
        is_due = self._driver.last.step >= self._due_at_step and self._now() >= self._due_at
        if not (self._takes_censuses and is_due and self.census()):
            return False
        streak = lost.streak(process, self._driver.phase)
        so_far = self._now() - self._began
        if streak == 0:
            self._due_at = self._now() + max(WHILE_HEALTHY * so_far, TIMES_THE_COST * self._cost)
        elif streak < lost.INTERVALS:  # see whether as many steps lose as much again
            earlier, latest = process.censuses[-2:]
            self._due_at_step = 2 * latest.reading.step - earlier.reading.step
            self._due_at = self._now() + LEAST_OF_THE_COST * self._cost
        else:
            self._due_at = self._now() + max(WHILE_LOSING * so_far, ONCE_PROVED * self._cost)
        return True

    @property
    def is_suspicious(self) -> bool:
        return lost.streak(self._driver.process, self._driver.phase) > 0

    @property
    def wants_more_intervals(self) -> bool:
        """Whether this phase has lost blocks, but not yet often enough for a proof."""
        return 0 < lost.streak(self._driver.process, self._driver.phase) <= lost.INTERVALS

    @property
    def has_losses(self) -> bool:
        """Whether the latest census found blocks that look lost, of those allocated since the first."""
        censuses = self._driver.process.censuses
        return bool(censuses) and (censuses[-1].census.own.young > 0 or censuses[-1].census.children.young > 0)

    def heap_is_rising(self, trend: Trend) -> None:
        """Count the containers now, so that the end of the phase can tell which of them grew.

        Not if the growth is lost: no container holds that, and the count leaves stale pointers that would hide some.
        """
        if self._counted is not None:
            return
        if not Growth(self._driver.process, provisional=True).is_lost(self._driver.phase, trend):
            self.count_containers(trend.rise)

    def count_containers(self, rise: float) -> None:
        if rise >= WORTH_A_COUNT:
            with self._driver.as_scratch():
                self._counted = self._driver.last, self._driver.subject.count_containers()

    def end(self) -> None:
        """At the last reading of a phase."""
        if self._takes_censuses:
            self.census_unless_current()
        if self._counted is None:
            return
        start, lengths = self._counted
        end = self._driver.last
        if lengths and end.step > start.step:
            with self._driver.as_scratch():
                grown = self._driver.subject.grown_containers(lengths)
            added = change(LIVE, start, end) or 0
            self._driver.record(Containers(self._driver.phase, end.step - start.step, added, grown))

    def census_unless_current(self) -> None:
        censuses = self._driver.process.censuses
        if not censuses or censuses[-1].reading.step < self._driver.last.step:
            self.census()

    def census(self) -> bool:
        """Whether one could be made."""
        if self._failures >= MOST_FAILURES:
            return False
        began = self._now()
        try:
            if self._driver.subject.why_no_census:
                raise NoCensus(self._driver.subject.why_no_census)
            with self._driver.budget.aside():
                self._driver.record(self._taker.take(self._driver.phase))
        except NoCensus as why:
            self._failures += 1
            if self._failures == MOST_FAILURES:
                self._driver.record(no_census_note(self._driver.process, why))
            return False
        self._failures = 0
        self._cost = self._now() - began
        return True


def no_census_note(process: Process, why: NoCensus) -> Note:
    which = "No further census" if process.censuses else "No census"
    return Note(f"{which} was made, so lost blocks were not told from reachable ones: {why}.")
