"""The experiment of a quick gate. It asks only whether a call adds more than a limit, and ends once that is known."""

from __future__ import annotations

from kit.core.evidence.series import Trends
from kit.core.record.words import Ability, Phase
from kit.core.verdict.growth_limit import Side, side_in

from .driver import Driver
from .phases import REPLAY_SHARE, Experiment
from .stopping import LEAST, Answer

FEWEST_REPEATS = 512  # which is 16 laps


class Gate(Experiment):
    def run(self, control_may_follow: bool) -> None:
        self.begin()
        self.lap = self.choose_lap()
        self.ask_of_repeats(self.budget, REPLAY_SHARE)
        is_open = side_in(self.driver.process, Phase.REPLAY, self._most) is not Side.ABOVE
        if is_open and self.driver.can(Ability.NEW_INPUTS):
            self.leaks = False  # a leak that is small enough does not settle it
            self.new_inputs(self.budget)
        self.teardown()

    @property
    def _most(self) -> int:
        return self.request.max_growth or 0

    def answer(self, patience: float = 1) -> Answer:
        self.trims = True  # which gives resident memory a finer limit
        self.inspector.count_containers()  # now, since the phase may end as soon as a rise is noticed
        return _KnownSide(self.driver, self._most)


class _KnownSide(Answer):
    """Nothing in it goes by the clock, so a busy machine gets the same result."""

    def __init__(self, driver: Driver, most: int) -> None:
        super().__init__(driver, trusts_census=False)
        self._most = most

    def still_needed(self) -> int:
        """One more at least, so that the phase may use its spare time for as long as the side is unknown."""
        return max(1, self._short_of_the_least())

    def _short_of_the_least(self) -> int:
        spared = LEAST[Phase.REPLAY].number - FEWEST_REPEATS if self.driver.phase == Phase.REPLAY else 0
        return super().still_needed() - spared

    def _is_known(self) -> bool:
        driver = self.driver
        return self._short_of_the_least() <= 0 and side_in(driver.process, driver.phase, self._most) is not Side.UNKNOWN

    def of_repeats(self, trends: Trends, is_suspicious: bool, step_seconds: float) -> bool:
        return self._is_known()

    def of_new_inputs(self, trends: Trends, is_suspicious: bool, after_a_leak: bool) -> bool:
        return self._is_known()
