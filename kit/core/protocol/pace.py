"""How many steps to make between two readings."""

from __future__ import annotations

import math
import random

import numpy as np

from kit.core.record.gauges import DESCRIPTORS
from kit.core.record.words import Mark

from .driver import Driver
from .inputs import LAP

RECENT_STEPS = 64  # two laps, so that every input of a lap counts
# Making a step's input and reporting on it take a little more: a share of the step, and a fixed time.
OVERHEAD, REPORTING_SECONDS = 1.1, 1e-5

STEPS_OVER_READING = 6  # a batch should take so many times as long as the reading after it
# A batch is between these shares of the steps so far. So readings come closer at the start, where caches fill, and
# the last eighth of a phase, which can show that growth ended, always has a few.
LEAST_OF_DONE, MOST_OF_DONE = 1 / 32, 1 / 12
FIRST_BATCH = 32  # but quick steps may start with this many, or the readings would take all of the time
LONGEST_BATCH = 1 / 240  # of the budget, so that even a short phase gets a dozen readings
LARGEST_BATCH = 20_000  # steps; the list of their inputs must not weigh in the worker's memory
OF_THE_DESCRIPTORS = 1 / 8  # that are left may go to one batch, so that several readings come before the last is gone
LONGEST_LEAD_IN = 1 / 16  # of a wide lap; enough to break a beat, and little enough not to skew a rate
SHORTEST_JITTER = 0.7  # a batch is cut to a random share above this, as a fixed period could beat against a sawtooth


class Pace:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._jitter = random.Random(0)

    def step_seconds(self) -> float:
        recent = self._driver.process.nanoseconds[-RECENT_STEPS:]
        return max(OVERHEAD * float(recent.mean()) / 1e9 + REPORTING_SECONDS, self._driver.quick_step_seconds)

    def steps_in(self, seconds: float) -> float:
        return seconds / self.step_seconds()

    def worth_a_reading(self) -> float:
        return self.steps_in(STEPS_OVER_READING * self._driver.reading_seconds)

    def batch(self, done: int) -> float:
        """The steps to make next, in a phase that has made so many."""
        wanted = float(np.clip(self.worth_a_reading(), LEAST_OF_DONE * done, max(FIRST_BATCH, MOST_OF_DONE * done)))
        longest = self.steps_in(LONGEST_BATCH * self._driver.budget.seconds)
        jitter = self._jitter.uniform(SHORTEST_JITTER, 1)
        return min(wanted, longest, self._fit_the_descriptors(), LARGEST_BATCH) * jitter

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
        return OF_THE_DESCRIPTORS * (self._driver.usable_descriptors - last[DESCRIPTORS]) * steps_for_one
