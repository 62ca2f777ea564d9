"""The reload phase: does each load leave more behind? Times are shares of the budget."""

from __future__ import annotations

import itertools

from kit.core.evidence import series
from kit.core.evidence.corrections import over_loads
from kit.core.evidence.series import Drift, Trends
from kit.core.record.gauges import LIVE
from kit.core.record.words import Ending, Mark, Phase
from kit.core.units import GiB
from kit.core.verdict.evidence import FEWEST_LOADS

from .driver import MOST_OF_THE_ROOM, Driver
from .inspection import Inspector

# It takes two reloads to say anything of loading, which is worth going over the budget for. More, if none was given.
NEEDED_OVERRUN, SPARE_SECONDS = 1 / 8, 30
QUICK_LOAD = 1 / 4  # second; one that takes no longer is worth that however late it is
# One jump, such as a thread's stack at the first reload, leaves a doubt that another load or two will settle.
LOADS_TO_SETTLE, SETTLING_OVERRUN = 2, 1 / 4
OTHER_OVERRUN = 1 / 50  # a further one may end just a little late
SLOW_LOAD = 1 / 30  # quicker loads can afford one more than the fewest
QUIET_LOADS, QUIET_WAIT = 32, 1 / 50  # flat loads are believed after so many, or after this long
FLAT_FOR = 1 / 2  # of the reloads, at least
JUDGE_EVERY = 8  # loads, from then on, since each look takes longer than a quick load
# A pool of the latest few models grows just like a leak, until it is full. No pool holds this many, or this much.
POOLED_LOADS, POOLED_BYTES = 64, GiB
POOL_WAIT = 1 / 10  # so that quick loads go well beyond that at no cost
MOST_LOADS = 400  # more would show nothing new, and each adds readings to the recording


class Reloads:
    def __init__(self, driver: Driver, inspector: Inspector, drifts: list[Drift]) -> None:
        self._driver, self._inspector, self._drifts = driver, inspector, drifts
        self._now, self._budget = driver.budget.spent, driver.budget.seconds

    def run(self, first: int, lap: list[int], load_seconds: float, until: float) -> None:
        """Each load makes the steps of `lap`. `first` is the input that the very first step had."""
        self._driver.phase = Phase.RELOAD
        ended = self._load_again_and_again(first, lap, load_seconds, until)
        if LIVE in series.growing(self._trends()) and self._driver.last.after == Mark.TEARDOWN:
            self._inspector.census(names=True)
        self._driver.finish(ended)

    def _load_again_and_again(self, first: int, lap: list[int], seconds: float, until: float) -> Ending:
        driver, started = self._driver, self._now()
        for loads in itertools.count(2):  # the first was before this phase
            if ended := self._why_not_load(loads, seconds, until):
                return ended
            began = self._now()
            driver.load()
            if driver.last.loads == 1:  # the first reload, whose level is compared with the first load's
                driver.run([first], 1, self._budget, MOST_OF_THE_ROOM)
                driver.read(Mark.FIRST_STEP)
            if lap and (cut := driver.run(lap, 1, self._now() + SETTLING_OVERRUN * self._budget, MOST_OF_THE_ROOM)):
                return cut if cut == Ending.GPU_MEMORY else Ending.CUT
            driver.teardown()
            seconds = self._now() - began
            if loads == FEWEST_LOADS and (heap := self._trends().get(LIVE)) and heap.rising:
                self._inspector.census(names=True)  # for the last one to be compared with
            if self._is_answered(loads, seconds, self._now() - started):
                break
        return Ending.ANSWERED

    def _why_not_load(self, loads: int, seconds: float, until: float) -> Ending | None:
        deadline = until + OTHER_OVERRUN * self._budget
        if loads <= FEWEST_LOADS:
            deadline = (1 + NEEDED_OVERRUN) * self._budget + min(SPARE_SECONDS, self._driver.budget.spare)
            deadline = max(deadline, self._now() + QUICK_LOAD)
        elif loads <= FEWEST_LOADS + LOADS_TO_SETTLE and self._is_in_doubt():
            deadline = (1 + SETTLING_OVERRUN) * self._budget
        if self._now() + seconds > deadline:
            return Ending.TIME
        if crowded := self._driver.crowded():
            return crowded
        first, imported = self._driver.process.first(Mark.FIRST_STEP), self._driver.process.first(Mark.IMPORT)
        assert first and imported
        if first.rss - imported.rss > self._driver.room():
            return Ending.MEMORY
        return None

    def _is_in_doubt(self) -> bool:
        return any(trend.rising and not trend.growing for trend in self._trends().values())

    def _trends(self) -> Trends:
        return over_loads(self._driver.process, self._drifts)

    def _is_answered(self, loads: int, seconds: float, waited: float) -> bool:
        """`seconds` are those of the latest load."""
        fewest = FEWEST_LOADS if seconds > SLOW_LOAD * self._budget else FEWEST_LOADS + 1
        reloads = loads - 1
        if loads < fewest or (reloads > QUIET_LOADS and reloads % JUDGE_EVERY):
            return False
        trends = self._trends().values()
        if all(trend.flat and trend.span >= FLAT_FOR * reloads for trend in trends):
            return reloads >= QUIET_LOADS or waited >= QUIET_WAIT * self._budget
        if any(trend.growing and trend.rise >= POOLED_BYTES for trend in trends):
            return True
        return reloads >= MOST_LOADS or (reloads >= POOLED_LOADS and waited >= POOL_WAIT * self._budget)
