"""Looks inside the heap during a phase: censuses for lost blocks, and counts of Python's containers."""

from __future__ import annotations

from kit.core.evidence import lost
from kit.core.evidence.rows import Row
from kit.core.evidence.series import change
from kit.core.evidence.trend import Trend
from kit.core.record.entries import Containers, Reading
from kit.core.record.gauges import ANONYMOUS, CHILD_LIVE, GPU_LIVE, LIVE
from kit.core.record.words import Mark, Phase
from kit.core.units import KiB

from .censuses import WORTH_A_NAME, Censuses
from .driver import Driver

FIRST_LOOK = 16  # steps into a phase: a loss on every step is plain by then, even if stale pointers hide some
WHILE_HEALTHY, ONCE_PROVED = 4, 2  # the next census comes when the steps have grown by this factor
TIMES_THE_COST = 16  # of a census goes by before a healthy process gets another in the middle of a phase
NEARLY_ALL = 0.85  # of a rise; more beside the losses would make them seem too large
WORTH_A_COUNT = 16 * KiB  # of growth; a count leaves about 1 KiB itself, which would make a slighter rise look uneven


class Inspector:
    def __init__(self, driver: Driver, consent: bool | None) -> None:
        self._driver = driver
        self._censuses = Censuses(driver.subject.census_taker(consent), driver.budget.now, driver.record)
        self._named: Reading | None = None  # at the latest census that looked for holders
        self._counted: tuple[Reading, dict[int, int]] | None = None  # when the containers were, and their lengths
        self._is_active = self._has_seen_a_rise = False

    def begin(self, is_active: bool = True) -> None:
        """At the first reading of a phase. Unless it `is_active`, it does nothing in that phase."""
        self._is_active, self._first, self._counted = is_active, self._driver.last, None
        self._due_at_step, self._has_seen_a_rise = self._first.step + FIRST_LOOK, False
        if is_active and self._driver.phase != Phase.REPLAY:  # that one's was made after warming up
            self.census_unless_current()

    # --- Censuses

    @property
    def _is_wanted(self) -> bool:
        """The recheck repeats inputs that a census has just cleared. It needs another only if the heap rises again."""
        is_cleared = self._driver.phase == Phase.RECHECK and not self.has_losses and not self._has_seen_a_rise
        return self._is_active and not is_cleared

    def after_batch(self) -> bool:
        """Whether it made a census."""
        step = self._driver.last.step
        if not self._is_wanted or step < self._due_at_step:
            return False
        is_wanted = self.is_suspicious or self._is_worth_a_look()
        self._due_at_step = self._first.step + WHILE_HEALTHY * (step - self._first.step)
        return is_wanted and self.census()

    def _is_worth_a_look(self) -> bool:
        """The first of a phase is, if the heap rose. Any other must be cheap beside the steps since the one before."""
        censuses, last = self._driver.process.censuses, self._driver.last
        since = censuses[-1].reading if censuses else self._first
        rise = max(change(gauge, self._first, last) or 0 for gauge in (LIVE, CHILD_LIVE))
        if self._due_at_step == self._first.step + FIRST_LOOK and rise >= LIVE.floors["step"].rate * FIRST_LOOK:
            return True
        return last.time - since.time >= (1 + TIMES_THE_COST) * self._censuses.cost

    def census_at_the_end(self, may_name: bool) -> bool:
        """Whether it made one. Lost blocks have no holder to name."""
        return self._is_wanted and self.census_unless_current(may_name)

    def census_unless_current(self, may_name: bool = True) -> bool:
        """Between two phases. If memory has risen, it looks for holders too, so each phase gets its own."""
        censuses, names = self._driver.process.censuses, may_name and self._has_risen()
        is_current = bool(censuses) and censuses[-1].reading.step == self._driver.last.step
        return (names or not is_current) and self.census(names)

    def _has_risen(self) -> bool:
        if self._named is None and self._driver.inputs.has_shapes:
            return True  # a runtime's caches fill from the first steps on
        last = self._driver.last
        since = self._named or self._driver.process.first(Mark.FIRST_STEP)
        gauges = (LIVE if LIVE in last else ANONYMOUS, GPU_LIVE, CHILD_LIVE)
        return any((change(gauge, since, last) or 0) >= WORTH_A_NAME for gauge in gauges)

    def census(self, names: bool = False) -> bool:
        """Whether one could be made. If it finds losses, the next comes sooner."""
        driver = self._driver
        if names:
            self._named = driver.last
        if not self._censuses.take(driver.phase, names):
            return False
        if self._is_active and (streak := self._streak()):
            step = driver.last.step
            earlier = max(
                (each.reading.step for each in driver.process.censuses if each.reading.step < step), default=0
            )
            self._due_at_step = step + (step - earlier)  # to see whether as many steps lose as much again
            if streak >= lost.INTERVALS:
                self._due_at_step = self._first.step + ONCE_PROVED * (step - self._first.step)
        return True

    def _streak(self) -> int:
        return lost.streak(self._driver.process, self._driver.phase)

    @property
    def is_suspicious(self) -> bool:
        return self._streak() > 0

    @property
    def wants_more_intervals(self) -> bool:
        """Whether this phase has lost blocks, but not yet often enough for a proof."""
        return self._is_active and 0 < self._streak() < lost.INTERVALS

    @property
    def has_losses(self) -> bool:
        """Whether the latest census found blocks that look lost, of those allocated since the first."""
        censuses = self._driver.process.censuses
        return bool(censuses) and (censuses[-1].census.own.young > 0 or censuses[-1].census.children.young > 0)

    # --- Containers

    def heap_is_rising(self, row: Row, trend: Trend) -> None:
        """Count the containers now, so that the end of the phase can tell which of them grew.

        Not if nearly all is lost: no container holds that, and the count leaves stale pointers that would hide some.
        """
        self._has_seen_a_rise = True
        is_wanted = self._is_active and self._counted is None and trend.rise >= WORTH_A_COUNT
        if is_wanted and not row.is_lost(trend, NEARLY_ALL):
            self.count_containers()

    def begin_naming(self) -> None:
        """A holder is found by comparing two censuses."""
        if self._named is None and self._is_active:
            self.census(names=True)

    def count_containers(self) -> None:
        if self._named is None:
            self.census(names=True)
        with self._driver.as_scratch():
            self._counted = self._driver.last, self._driver.subject.count_containers()

    def end(self, may_name: bool = True) -> None:
        """At the last reading of a phase."""
        self.census_at_the_end(may_name)
        self._is_active = False
        if self._counted is None:
            return
        (start, lengths), end = self._counted, self._driver.last
        if lengths and end.step > start.step:
            with self._driver.as_scratch():
                found = self._driver.subject.grown_containers(lengths)
            grown, full = [each for each in found if each.added], [each for each in found if not each.added]
            added = change(LIVE, start, end) or 0
            self._driver.record(Containers(self._driver.phase, end.step - start.step, added, grown, full))

    def finish(self) -> None:
        self._censuses.note_what_is_missing(self._driver.process)
