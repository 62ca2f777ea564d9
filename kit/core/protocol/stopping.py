"""When a phase has its answer. Evidence is counted in steps and inputs.

The waits come on top of that, for what goes by the clock. They are shares of the budget, so a larger one looks further.
"""

from __future__ import annotations

from typing import NamedTuple

from kit.core.evidence import series
from kit.core.evidence.growth import Growth
from kit.core.evidence.series import STEPS, Trends
from kit.core.record.gauges import ANONYMOUS, LIVE, PYTHON_THREADS
from kit.core.record.words import Mark, Per, Phase
from kit.core.units import GiB
from kit.core.verdict.leaks import ENOUGH_REPEATS, PLENTY_OF_STEPS

from .driver import Driver
from .inputs import Inputs

# --- The least evidence. Without --seconds, a phase goes on until it has this, for up to so many seconds.


class Least(NamedTuple):
    number: int  # of steps, or of new inputs
    seconds: float


LEAST = {Phase.REPLAY: Least(ENOUGH_REPEATS, 300), Phase.NEW_INPUTS: Least(256, 150)}

# --- Growth

# Lost blocks are proof in themselves. The wait is for a ring of disguised pointers, which look lost as it fills.
LOST_WAIT, LONGEST_LOST_WAIT = 1 / 6, 1.5  # a share of the budget, but no more than these seconds
# Few hand-made buffers hold more entries. Growth on quick steps gets this far, if that takes these seconds at most.
LONG_LOOK, LONG_LOOK_SECONDS = 10_000, 4
# Reachable growth on the heap may be a buffer, so it gets all of its phase, unless it takes this much memory first.
PLENTY_OF_GROWTH, PLENTY_OF_THE_CAP = GiB, 1 / 2
GROWTH_WAIT = 1 / 6  # other growth is believed after this long, in which caches that expire by the clock would show

# --- Quiet

QUIET_WAIT = 1 / 15  # before a flat replay is believed: some leaks start late
MODEL_WAIT = 1 / 30  # in its place for a model, where only the runtime's own code runs
TIMER_WAIT = 1 / 4  # or if the workload has threads of its own, which may only wake now and then
NEW_INPUTS_WAIT = 1 / 24  # likewise, for flat new inputs
NEW_VALUES_WAIT = 1 / 120  # once the shapes have run out. Only a cache of values is left, and it would show at once
NEW_VALUES_TIME = 1 / 4  # at most, for the same reason; ever rarer output shapes would never let it end
MOSTLY = 0.6  # a quiet series is flat for this share of its phase; a shorter rest may lie between two stairs
# A limit is fine once it is at the floor's rate, or spreads the floor's total over this many steps. That is 256 B
# a step of resident memory, or one descriptor in 1,024 steps.
FINE_STEPS = 4096
# A model's inputs are the kit's own, and hold no rare case. So many steps bring the heap's limit down to its floor.
FINE_STEPS_OF_A_MODEL = 1024

# --- Neither

MANY_STEPS_A_MINUTE = 200_000  # of budget; by then even a noisy series has a fine limit
MOST_REPEATS, MOST_NEW = 5, 2  # times that many end a phase, or the recording would grow too large


def fine_steps(inputs: Inputs) -> int:
    return FINE_STEPS_OF_A_MODEL if inputs.has_shapes else FINE_STEPS


class Answer:
    """Judges one phase, from its first reading on. `patience` scales how much evidence it takes."""

    def __init__(self, driver: Driver, trusts_census: bool, patience: float = 1) -> None:
        self.driver, self._trusts_census, self._patience = driver, trusts_census, patience
        self._first, self._started = driver.last, driver.budget.now()
        self._many_steps = MANY_STEPS_A_MINUTE * max(1, driver.budget.seconds / 60) * patience
        self.rests_on_census = False  # whether lost blocks were what ended the phase

    def still_needed(self) -> int:
        """Steps or new inputs, for the least evidence."""
        phase, last = self.driver.phase, self.driver.last
        if phase not in LEAST:
            return 0
        done = last.inputs - self._first.inputs if phase == Phase.NEW_INPUTS else last.step - self._first.step
        return max(0, LEAST[phase].number - done)

    def seconds_to_spare(self) -> float:
        """For which the phase may still go on without using the budget up."""
        if not self.still_needed():
            return 0
        return LEAST[self.driver.phase].seconds - (self.driver.budget.now() - self._started)

    def _waited(self, share: float) -> bool:
        return self.driver.budget.now() - self._started >= share * self._patience * self.driver.budget.seconds

    def of_repeats(self, trends: Trends, is_suspicious: bool, step_seconds: float) -> bool:
        steps = self.driver.last.step - self._first.step
        heap_gets_budget = self.driver.phase != Phase.ONE_INPUT
        if self._is_plenty(trends, heap_gets_budget):
            return True
        if not self.is_near_a_long_look(step_seconds) and self._losses_pile_up(trends):
            return True
        is_creeping = any(trend.creeping for trend in trends.values())
        if steps >= MOST_REPEATS * self._many_steps and not is_creeping:
            return True
        wait = MODEL_WAIT if self.driver.inputs.has_shapes else QUIET_WAIT
        has_waited = self._waited(wait) or steps >= self._many_steps
        if self.driver.phase == Phase.REPLAY and self.driver.last.figures.get(PYTHON_THREADS):
            has_waited = self._waited(TIMER_WAIT)
        return has_waited and not is_suspicious and not is_creeping and self._is_quiet(trends, steps, "step")

    def of_new_inputs(self, trends: Trends, is_suspicious: bool, after_a_leak: bool) -> bool:
        process = self.driver.process
        readings = series.new_input_readings(process)
        inputs = readings[-1].inputs - readings[0].inputs
        if any(trend.span >= PLENTY_OF_STEPS for trend in series.growing(trends).values()):
            return self._waited(GROWTH_WAIT) or inputs >= self._many_steps

        wait = NEW_INPUTS_WAIT
        if process.first(Mark.LAST_SHAPE):
            if self._waited(NEW_VALUES_TIME):
                return True
            wait = NEW_VALUES_WAIT
        has_waited = self._waited(wait) or inputs >= PLENTY_OF_STEPS
        if after_a_leak:
            return has_waited and all(trend.flat for trend in trends.values())
        if inputs >= MOST_NEW * self._many_steps:
            return True
        return has_waited and not is_suspicious and self._is_quiet(trends, inputs, "input")

    def is_near_a_long_look(self, step_seconds: float) -> bool:
        left = LONG_LOOK - (self.driver.last.step - self._first.step)
        return self.driver.phase == Phase.REPLAY and 0 < left * step_seconds <= LONG_LOOK_SECONDS

    def _losses_pile_up(self, trends: Trends) -> bool:
        wait = min(LOST_WAIT, LONGEST_LOST_WAIT / self.driver.budget.seconds)
        censuses = self.driver.process.censuses
        is_current = bool(censuses) and censuses[-1].reading is self.driver.last
        if not (self._trusts_census and is_current and self._waited(wait)):
            return False
        growth = Growth(self.driver.process, provisional=True)
        # A buffer that is filling beside the losses would be taken for a leak too, if it were cut short.
        heap = trends.get(LIVE)
        if heap and heap.rising and not growth.is_lost(self.driver.phase, heap):
            return False
        if series.growing(trends).keys() - {LIVE} and not self._waited(GROWTH_WAIT):
            return False
        families = (growth.lost, growth.lost_in_children)
        self.rests_on_census = any(family.piling(STEPS, self.driver.phase) for family in families)
        return self.rests_on_census

    def _is_plenty(self, trends: Trends, heap_gets_budget: bool) -> bool:
        plenty = max(PLENTY_OF_GROWTH, PLENTY_OF_THE_CAP * self.driver.budget.cap) * self._patience
        growing = series.growing(trends)
        if any(trend.rise >= plenty for trend in growing.values()):
            return True
        if heap_gets_budget:
            growing.pop(LIVE, None)
        is_long = any(trend.span >= PLENTY_OF_STEPS * self._patience for trend in growing.values())
        return is_long and self._waited(GROWTH_WAIT)

    def _is_quiet(self, trends: Trends, length: float, per: Per) -> bool:
        """Flat for most of the way, and finely enough that looking longer would show little more."""
        steps = fine_steps(self.driver.inputs)
        if self.still_needed():
            return False
        has_enough = bool(self.driver.budget.spare)  # a finer limit than that gives is for those who give the seconds
        for gauge, trend in trends.items():
            floor = series.floor_of(self.driver.process, gauge, per)
            is_fine = trend.limit <= max(floor.rate, floor.total / steps) or length >= self._many_steps
            is_long = trend.span >= MOSTLY * length or gauge is ANONYMOUS  # RSS creeps, so it is seldom flat for long
            if not (trend.flat and (is_fine or has_enough) and is_long):
                return False
        return True
