"""How many steps to make between two readings."""

from __future__ import annotations

import random

import numpy as np

from .driver import Driver

RECENT_STEPS = 64  # two laps, so that every input of a lap counts
# Making a step's input and reporting on it take a little more: a share of the step, and a fixed time.
OVERHEAD, REPORTING_SECONDS = 1.1, 1e-5

STEPS_OVER_READING = 2  # a batch should take at least twice as long as the reading after it
# A batch is between these shares of the steps so far. So readings come closer at the start, where caches fill, and
# the last eighth of a phase, which can show that growth ended, always has a few.
LEAST_OF_DONE, MOST_OF_DONE = 1 / 32, 1 / 12
LONGEST_BATCH = 1 / 240  # of the budget, so that even a short phase gets a dozen readings
LARGEST_BATCH = 20_000  # steps; the list of their inputs must not weigh in the worker's memory
SHORTEST_JITTER = 0.7  # a batch is cut to a random share above this, as a fixed period could beat against a sawtooth


class Pace:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._jitter = random.Random(0)

    def step_seconds(self) -> float:
        recent = self._driver.process.nanoseconds[-RECENT_STEPS:]
        return OVERHEAD * float(recent.mean()) / 1e9 + REPORTING_SECONDS

    def steps_in(self, seconds: float) -> float:
        return seconds / self.step_seconds()

    def batch(self, done: int) -> float:
        """The steps to make next, in a phase that has made so many."""
        worth_a_reading = self.steps_in(STEPS_OVER_READING * self._driver.reading_seconds)
        wanted = float(np.clip(worth_a_reading, LEAST_OF_DONE * done, MOST_OF_DONE * done))
        longest = self.steps_in(LONGEST_BATCH * self._driver.budget.seconds)
        return min(wanted, longest, LARGEST_BATCH) * self._jitter.uniform(SHORTEST_JITTER, 1)
