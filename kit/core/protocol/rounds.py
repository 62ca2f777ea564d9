"""The one loop that asks a question: do some work, take a reading, perhaps a census, and look at the table's row."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto

from kit.core.evidence import series
from kit.core.evidence.rows import Row
from kit.core.evidence.trend import FEWEST_POINTS
from kit.core.record.gauges import ANONYMOUS, CHILD_LIVE, GPU_LIVE, LIVE
from kit.core.record.words import Ending, Phase
from kit.core.units import GiB, MiB
from kit.core.verdict.amounts import rate
from kit.core.verdict.growth_limit import Side, side_in

from .driver import Driver
from .inspection import Inspector
from .plan import Look, Question
from .work import Work

# Judging a row takes some milliseconds. So it is done when the work has grown by this factor, or after so many
# seconds, or after so much growth, which lets a fast leak be seen long before the cap.
ROUND, JUDGE_EVERY, JUDGE_AFTER = 1.5, 0.1, 128 * MiB
MOSTLY = 0.6  # of a quiet row is flat; a shorter rest may lie between two stairs
PLENTY_OF_GROWTH, PLENTY_OF_THE_CAP = GiB, 1 / 2  # more than the larger of these is no buffer


class Outlook(Enum):
    QUIET = auto()  # everything is flat
    OPEN = auto()  # something moves, or nothing can be judged yet
    LOSING = auto()  # blocks were lost, but not yet often enough for a proof
    PROVED = auto()  # lost blocks pile up
    PLENTY = auto()  # it has grown by too much to be worth following


class Rounds:
    """One question, from its first reading on."""

    def __init__(self, driver: Driver, inspector: Inspector, question: Question, work: Work) -> None:
        self._driver, self._inspector, self._question, self._work = driver, inspector, question, work
        self._now: Callable[[], float] = driver.budget.now
        self._first, self._began = driver.last, self._now()
        self._judged_count = 0.0
        self._judged_time, self._judged_level = self._began, driver.in_use()
        self.outlook = Outlook.OPEN

    def ask(self) -> Ending:
        driver = self._driver
        driver.seconds_left = self._seconds_left
        while not self._is_over():
            until = self._began + self._question.longest
            if ended := driver.crowded() or self._work.do(self._done, until):
                return ended
            took_census = self._inspector.after_batch()
            if took_census or self._is_due() or self._is_over():
                self._judge()
            if self._is_over() and self._inspector.census_at_the_end(may_name=self.outlook is not Outlook.PROVED):
                self._judge()  # it may have found losses, which then get the intervals that a proof takes
        return Ending.ANSWERED if all(map(self._has_its_count, self._owed())) else Ending.TIME

    # --- When it is over

    @property
    def _done(self) -> float:
        return self._work.count(self._first, self._driver.last)

    def _looks(self) -> tuple[Look, ...]:
        question = self._question
        if self.outlook is Outlook.PLENTY:
            return ()
        if self.outlook is Outlook.PROVED and question.proved:
            return (question.proved,)
        if self.outlook is Outlook.LOSING:
            return (*question.least, question.open._replace(work=math.inf))
        further = question.quiet if self.outlook is Outlook.QUIET else question.open
        return (*question.least, further, Look(math.inf, question.shortest))

    def _owed(self) -> tuple[Look, ...]:
        """The looks without which the question has no whole answer. Time may cut any other short."""
        if self.outlook in (Outlook.PLENTY, Outlook.PROVED) or not self._question.least:
            return ()
        return self._question.least if self.outlook is Outlook.QUIET else (self._question.open,)

    def _has_its_count(self, look: Look) -> bool:
        if look in self._question.least:
            return self._done >= look.work
        return self._done - self._work.not_yet_repeats(self._first, self._driver.last) >= look.work

    def _is_over(self) -> bool:
        after_more_work = self._now() - self._began + self._work.least_seconds()
        return all(self._has_its_count(look) or after_more_work > look.seconds for look in self._looks())

    def _seconds_left(self) -> float:
        waited, for_one = self._now() - self._began, self._work.seconds_for_one()
        lefts = [min(look.seconds - waited, (look.work - self._done) * for_one) for look in self._looks()]
        return max([0, *lefts])

    # --- What the row shows so far

    def _is_due(self) -> bool:
        has_grown = self._driver.in_use() - self._judged_level > JUDGE_AFTER
        return has_grown or self._done >= ROUND * self._judged_count or self._now() - self._judged_time > JUDGE_EVERY

    def _judge(self) -> None:
        driver = self._driver
        row = driver.table()[self._question.phase]
        self.outlook = self._outlook_of(row)
        self._look_closer(row)
        if row.phase == Phase.REPLAY and all(map(self._has_its_count, self._question.least)):
            driver.so_far = _leak_so_far(row)
        self._judged_count, self._judged_time, self._judged_level = self._done, self._now(), driver.in_use()

    def _outlook_of(self, row: Row) -> Outlook:
        driver = self._driver
        if driver.max_growth and row.phase != Phase.RELOAD:
            return Outlook.OPEN if side_in(row, driver.max_growth) is Side.UNKNOWN else Outlook.QUIET
        plenty = max(PLENTY_OF_GROWTH, PLENTY_OF_THE_CAP * driver.budget.cap)
        if any(trend.rise >= plenty for trend in row.growing.values()):
            return Outlook.PLENTY
        if self._question.proved and _is_proved(row):
            return Outlook.PROVED
        if self._inspector.wants_more_intervals and not (row.phase != Phase.NEW_INPUTS and LIVE in row.growing):
            return Outlook.LOSING
        return Outlook.QUIET if self._is_quiet(row) and not self._inspector.is_suspicious else Outlook.OPEN

    def _is_quiet(self, row: Row) -> bool:
        if len(row.readings) < FEWEST_POINTS:  # too few for a trend, as after one wide lap
            latest = row.process.select(row.phase)[-2:]
            return not series.risen(row.process, latest[0], latest[-1], self._driver.table().drifts)
        length = row.axis.position(row.readings[-1]) - row.axis.position(row.readings[0])
        for gauge, trend in row.trends.items():
            is_long = trend.span >= MOSTLY * length or gauge is ANONYMOUS  # RSS creeps, so it is seldom flat for long
            if not (trend.flat and is_long) or trend.creeping:
                return False
        return True

    def _look_closer(self, row: Row) -> None:
        """A rise of RSS calls for trims, and one of live bytes for a count of the containers."""
        if ANONYMOUS in row.trends and row.trends[ANONYMOUS].rising:
            self._driver.trims = True
        for live in (row.trends.get(LIVE), row.trends.get(GPU_LIVE)):
            if live and live.rising:
                self._inspector.heap_is_rising(row, live)
        if CHILD_LIVE in row.trends and row.trends[CHILD_LIVE].rising:
            self._inspector.begin_naming()


def _is_proved(row: Row) -> bool:
    """Anything else that grows may be a buffer, which would be taken for a leak too if it were cut short."""
    heap = row.trends.get(LIVE)
    if (heap and heap.rising and not row.is_lost(heap)) or any(gauge.resource != "heap" for gauge in row.growing):
        return False
    return bool(row.lost or row.lost_in_children)


def _leak_so_far(row: Row) -> str:
    for gauge, trend in sorted(row.growing.items(), key=lambda each: (not each[0].is_count, -each[1].rate)):
        return f"so far a leak of {rate(trend.rate, gauge.resource, 'step')}, unless a buffer is filling"
    return ""
