"""Looks inside the heap during a phase: censuses for lost blocks, and counts of Python's containers."""

from __future__ import annotations

from kit.core.evidence import lost
from kit.core.evidence.growth import Growth
from kit.core.evidence.series import change
from kit.core.evidence.trend import Trend
from kit.core.record.entries import Containers, Reading
from kit.core.record.gauges import ANONYMOUS, GPU_LIVE, LIVE
from kit.core.record.words import Mark, Phase
from kit.core.units import KiB

from .censuses import WORTH_A_NAME, Censuses, Spacing
from .driver import Driver

FIRST_LOOK = 16  # steps into a phase: a loss on every step is plain by then, even if stale pointers hide some
CHEAP = 1 / 50  # of the budget; a census that costs more must wait for the steps to have had their share
SPACING = Spacing(while_healthy=3, while_losing=1 / 4, times_the_cost=16)
# Of a census goes to the steps of a suspect phase, so that quick steps lose enough blocks to count.
LEAST_OF_THE_COST = 1 / 3
ONCE_PROVED = 3  # times the cost, once there have been enough for a proof, and only a longer look could undo it
NEARLY_ALL = 0.85  # of a rise; more beside the losses would make them seem too large
WORTH_A_COUNT = 16 * KiB  # of growth; a count leaves about 1 KiB itself, which would make a slighter rise look uneven


class Inspector:
    def __init__(self, driver: Driver, consent: bool | None) -> None:
        self._driver, self._now = driver, driver.budget.now
        self._censuses = Censuses(driver.subject.census_taker(consent), SPACING, self._now, driver.record)
        self._named: Reading | None = None  # at the latest census that looked for holders
        self._counted: tuple[Reading, dict[int, int]] | None = None  # when the containers were, and their lengths

    def begin(self, with_census: bool = True) -> None:
        """At the first reading of a phase."""
        self._takes_censuses = with_census
        self._began = self._due_at = self._now()
        self._due_at_step = self._driver.last.step + FIRST_LOOK
        self._counted = None
        if self._takes_censuses and self._driver.phase != Phase.REPLAY:  # that one's was made after warming up
            self.census_unless_current()
        if self._censuses.cost > CHEAP * self._driver.budget.seconds and not self.has_losses:
            self._due_at = self._now() + SPACING.while_healthy * self._censuses.cost

    def after_batch(self) -> bool:
        """Whether it made a census."""
        process = self._driver.process
        is_due = self._driver.last.step >= self._due_at_step and self._now() >= self._due_at
        if not (self._takes_censuses and is_due):
            return False
        if not self.census():
            self._due_at = self._now() + self._censuses.rest(0, is_losing=False)
            return False
        streak = lost.streak(process, self._driver.phase)
        rest = self._censuses.rest(self._now() - self._began, is_losing=streak > 0)
        if streak >= lost.INTERVALS:
            rest = max(rest, ONCE_PROVED * self._censuses.cost)
        elif streak:  # see whether as many steps lose as much again
            earlier, latest = process.censuses[-2:]
            self._due_at_step = 2 * latest.reading.step - earlier.reading.step
            rest = LEAST_OF_THE_COST * self._censuses.cost
        self._due_at = self._now() + rest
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

        Not if nearly all is lost: no container holds that, and the count leaves stale pointers that would hide some.
        """
        growth = Growth(self._driver.process, provisional=True)
        if self._counted is None and not growth.is_lost(self._driver.phase, trend, NEARLY_ALL):
            self.count_containers(trend.rise)

    def count_containers(self, rise: float = WORTH_A_COUNT) -> None:
        if rise >= WORTH_A_COUNT:
            if self._named is None:
                self.census(names=True)
            with self._driver.as_scratch():
                self._counted = self._driver.last, self._driver.subject.count_containers()

    def end(self, may_name: bool = True) -> None:
        """At the last reading of a phase. Lost blocks have no holder to name, and nor has a phase that was quiet."""
        if self._takes_censuses:
            self.census_unless_current(may_name)
        if self._counted is None:
            return
        start, lengths = self._counted
        end = self._driver.last
        if lengths and end.step > start.step:
            with self._driver.as_scratch():
                grown = self._driver.subject.grown_containers(lengths)
            added = change(LIVE, start, end) or 0
            self._driver.record(Containers(self._driver.phase, end.step - start.step, added, grown))

    def census_unless_current(self, may_name: bool = True) -> None:
        """Between two phases. If memory has risen, it looks for holders too, so each phase gets its own."""
        censuses, names = self._driver.process.censuses, may_name and self._has_risen()
        if names or not censuses or censuses[-1].reading.step < self._driver.last.step:
            self.census(names)

    def _has_risen(self) -> bool:
        if self._named is None and self._driver.inputs.has_shapes:
            return True  # a runtime's caches fill from the first steps on
        last = self._driver.last
        since = self._named or self._driver.process.first(Mark.FIRST_STEP)
        gauges = (LIVE if LIVE in last else ANONYMOUS, GPU_LIVE)
        return any((change(gauge, since, last) or 0) >= WORTH_A_NAME for gauge in gauges)

    def census(self, names: bool = False) -> bool:
        """Whether one could be made."""
        if names:
            self._named = self._driver.last
        with self._driver.budget.aside():
            return self._censuses.take(self._driver.phase, names)

    def finish(self) -> None:
        self._censuses.note_what_is_missing(self._driver.process)
