"""How many steps to make between two readings."""

from __future__ import annotations

import math
import random

from kit.core.evidence.series import change
from kit.core.record.gauges import DESCRIPTORS, LIVE, RSS
from kit.core.record.words import LAP, Mark

from .driver import Driver

RECENT_STEPS = 64  # two laps, so that every input of a lap counts
# Making a step's input and reporting on it take a little more: a share of the step, and a fixed time.
OVERHEAD, REPORTING_SECONDS = 1.1, 1e-5

# A batch is this share of the steps so far. So readings come closer at the start, where caches fill, and the last
# eighth of a question, which can show that growth ended, always has a few.
OF_THE_DONE = 1 / 14
FIRST_BATCHES = 16  # steps; they double up to this, since one step may be slow or large
OF_THE_TIME = 1 / 24  # that is left, at most, so that even a question which time cuts short gets its readings
LARGEST_BATCH = 20_000  # steps; the list of their inputs must not weigh in the worker's memory
OF_THE_ROOM = 1 / 8  # of the memory or the descriptors that are left, so that several readings come before the end
LONGEST_LEAD_IN = 1 / 16  # of a wide lap; enough to break a beat, and little enough not to skew a rate
SHORTEST_JITTER = 0.7  # a batch is cut to a random share above this, as a fixed period could beat against a sawtooth


class Pace:
    def __init__(self, driver: Driver, first_batches: int = FIRST_BATCHES) -> None:
        self._driver, self._first_batches = driver, first_batches
        self._jitter = random.Random(0)

    def step_seconds(self) -> float:
        recent = self._driver.process.nanoseconds[-RECENT_STEPS:]
        return max(OVERHEAD * float(recent.mean()) / 1e9 + REPORTING_SECONDS, self._driver.quick_step_seconds)

    def steps_in(self, seconds: float) -> float:
        return seconds / self.step_seconds()

    def batch(self, done: float, until: float) -> float:
        """The steps to make next, for a question that has made so many and must end by that time."""
        wanted = max(OF_THE_DONE * done, min(done, self._first_batches))
        in_time = self.steps_in(OF_THE_TIME * (until - self._driver.budget.now()))
        fits = min(in_time, self._fit_the_descriptors(), self._fit_the_memory(), LARGEST_BATCH)
        return min(wanted, fits) * self._jitter.uniform(SHORTEST_JITTER, 1)

    def with_lead_in(self, lap: list[int]) -> list[int]:
        """A wide lap, after a random number of its last inputs.

        Such a lap is a batch by itself. Were it always as long, a sawtooth could look like an even rise or fall.
        """
        if len(lap) <= LAP:
            return lap
        extra = self._jitter.randint(0, max(LAP // 2, int(LONGEST_LEAD_IN * len(lap))))
        return lap[len(lap) - extra :] + lap

    def _fit_the_descriptors(self) -> float:
        """The steps that may be made, if they go on opening descriptors as they have since the first."""
        first, last = self._driver.process.first(Mark.FIRST_STEP), self._driver.last
        if first is None or last[DESCRIPTORS] <= first[DESCRIPTORS]:
            return math.inf
        steps_for_one = (last.step - first.step) / (last[DESCRIPTORS] - first[DESCRIPTORS])
        return OF_THE_ROOM * (self._driver.usable_descriptors - last[DESCRIPTORS]) * steps_for_one

    def _fit_the_memory(self) -> float:
        """Likewise, if they go on adding what those of the latest batch did."""
        before, last = self._driver.process.readings[-2:]
        added = max(change(gauge, before, last) or 0 for gauge in (LIVE, RSS))
        if added <= 0 or last.step == before.step:
            return math.inf
        return OF_THE_ROOM * self._driver.room() / added * (last.step - before.step)
