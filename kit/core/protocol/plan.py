"""How much work each question gets. Evidence is counted in steps, inputs and loads, and time is only a cap.

A question first gets its least evidence, so a slow machine gives the same answer later. It then looks further for as
long as that is cheap, and further still while something moves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kit.core.evidence.table import FEWEST_LOADS, FEWEST_NEW
from kit.core.record.words import Phase
from kit.core.request import USUAL_SECONDS
from kit.core.verdict.leaks import ENOUGH_REPEATS

from .budget import Budget

# --- Counts. The further looks grow with the seconds that a run is given.

FEWEST_LAPS = 4  # which can show growth
LEAST_REPEATS, LEAST_NEW = ENOUGH_REPEATS, 256
REPEATS_OF_A_GATE = 512
QUIET_REPEATS = 2**17  # some leaks start late, or come once in a thousand steps
OPEN_TIMES_QUIET = 2  # growth may be a buffer that is filling, so it is followed this much further
FURTHEST_OF_A_GATE = 2**20
LONG_LOOK = 2**14  # steps after a proof. A ring of disguised pointers looks lost as it fills, and few hold more.
AFTER_A_LEAK = 2**11  # steps or inputs; the verdict is settled, so later questions only add detail
RECHECK_LAPS = 10  # must fit: a second sighting, four that can show growth, and as much again for the censuses
NEW_BEFORE_A_CONTROL = 1024  # by then, the kernels that many shapes share have all been built
TO_FILL_SMALL_CACHES = 192  # inputs, which is more than twice as many as the largest of them has entries
QUIET_LOADS, OPEN_LOADS = 32, 128  # a pool of the latest models grows like a leak, and none holds so many

# --- Caps, in seconds

QUIET_SECONDS, QUIET_SECONDS_OF_A_MODEL = 4, 2  # in a model only the runtime's code runs, and nothing starts late
GLANCE = 1
LONG_LOOK_SECONDS, SHORT_LOOK_SECONDS = 4, 1.5  # the second, if the long look would not fit in the first
SCHEDULE_SECONDS = 30

# --- Caps, as shares. Those of a question are of the time that is left.

FOR_THE_SCHEDULE, FOR_GIVEN_STEPS = 1 / 8, 1 / 2
FOR_THE_LEAST = 2 / 3  # the new inputs are a quarter as many, and come twice
FOR_A_QUIET_LOOK = 1 / 3
FOR_RISING_REPEATS = 3 / 4  # nothing matters more than whether they stop
FOR_NEW_INPUTS = 0.45  # under half, so that the same inputs fit again
FOR_TIMERS = 1 / 4  # a workload's own threads may wake only now and then, which no count of steps can hurry
ALWAYS_LEFT = 1 / 12  # of the whole, even if the imports took all of that: no question can be done without
OVERTIME = 1 / 4  # of the whole, which the fewest new inputs may take however late it is
MOST_FOR_LOADS = 1 / 3  # of the whole is kept back for them


class Look(NamedTuple):
    """It is over after so many steps, inputs or loads, or when no more fit in these seconds."""

    work: float
    seconds: float


@dataclass(frozen=True)
class Question:
    """It goes on until each of its `least` looks is over, and also the one for what it has seen."""

    phase: Phase
    least: tuple[Look, ...]
    quiet: Look  # while everything is flat
    open: Look  # while something moves
    proved: Look | None = None  # once lost blocks pile up, if that may end it. It then needs no least.
    shortest: float = 0  # seconds

    @property
    def longest(self) -> float:
        return max(look.seconds for look in (*self.least, self.open))


class Plan:
    def __init__(self, budget: Budget, until: float, is_of_a_model: bool, can_scale: bool) -> None:
        """The steps should be over at the time `until`."""
        self._budget, self._until = budget, until
        reach = budget.look / USUAL_SECONDS
        self._quiet_repeats = reach * QUIET_REPEATS
        self._quiet_seconds = max(1, reach) * (QUIET_SECONDS_OF_A_MODEL if is_of_a_model else QUIET_SECONDS)
        self._most_new = max(1, reach) * NEW_BEFORE_A_CONTROL if can_scale else math.inf
        self._for_loads = 0.0

    def keep_time_for_loads(self, load_seconds: float) -> None:
        self._for_loads = min(MOST_FOR_LOADS * self._budget.seconds, FEWEST_LOADS * load_seconds)

    @property
    def left(self) -> float:
        return max(self._until - self._for_loads - self._budget.now(), ALWAYS_LEFT * self._budget.seconds)

    @property
    def _left_to_look(self) -> float:
        return min(self.left, self._budget.look)

    def _quiet(self, count: float, seconds: float) -> Look:
        return Look(count, min(seconds, FOR_A_QUIET_LOOK * self.left))

    def seconds_for_the_schedule(self, steps_were_given: bool) -> float:
        if steps_were_given:
            return FOR_GIVEN_STEPS * self.left
        return min(
            SCHEDULE_SECONDS * max(1, self._budget.look / USUAL_SECONDS), FOR_THE_SCHEDULE * self._budget.seconds
        )

    def replay(self, lap: int, step_seconds: float, has_own_threads: bool) -> Question:
        least = Look(FEWEST_LAPS * lap, self.left), Look(LEAST_REPEATS, FOR_THE_LEAST * self.left)
        quiet = self._quiet(self._quiet_repeats, self._quiet_seconds)
        rising = Look(OPEN_TIMES_QUIET * quiet.work, FOR_RISING_REPEATS * self._left_to_look)
        after_a_proof = LONG_LOOK_SECONDS if LONG_LOOK * step_seconds < LONG_LOOK_SECONDS else SHORT_LOOK_SECONDS
        proved = Look(LONG_LOOK, min(after_a_proof, rising.seconds))
        for_timers = FOR_TIMERS * self._left_to_look if has_own_threads else 0
        return Question(Phase.REPLAY, least, quiet, rising, proved, for_timers)

    def new_inputs(self) -> Question:
        fewest = Look(FEWEST_NEW + FEWEST_LAPS, max(self.left, OVERTIME * self._budget.seconds))
        least = fewest, Look(LEAST_NEW, FOR_NEW_INPUTS * self.left)
        quiet = self._quiet(self._quiet_repeats / 2, self._quiet_seconds / 2)
        rising = Look(min(self._most_new, OPEN_TIMES_QUIET * quiet.work), FOR_NEW_INPUTS * self._left_to_look)
        return Question(Phase.NEW_INPUTS, least, quiet, rising)

    def of_small_caches(self) -> Question:
        least = Look(TO_FILL_SMALL_CACHES, FOR_NEW_INPUTS * self.left)
        rising = Look(NEW_BEFORE_A_CONTROL, FOR_NEW_INPUTS * self._left_to_look)
        return Question(Phase.NEW_INPUTS, (least,), Look(0, 0), rising)

    def of_a_control(self, replay: Question, lap: int) -> Question:
        """Its every step does a first sight's work, and what starts late was the first process's to find."""
        fewest, least = replay.least
        return replace(replay, least=(fewest, least._replace(work=max(FEWEST_LAPS * lap, LEAST_NEW))), quiet=Look(0, 0))

    def widest_recheck(self, step_seconds: float, new_inputs_rise: bool) -> float:
        """In inputs. Where the new ones came out flat, only a few of them are in question."""
        fits = min(self._quiet_repeats / FEWEST_LAPS, self._left_to_look / 2 / step_seconds / RECHECK_LAPS)
        return fits if new_inputs_rise else min(fits, max(LEAST_NEW / FEWEST_LAPS, GLANCE / step_seconds))

    def recheck(self, lap: int) -> Question:
        rising = Look(max(RECHECK_LAPS * lap, OPEN_TIMES_QUIET * self._quiet_repeats), self._left_to_look)
        return Question(Phase.RECHECK, (Look(lap, self.left),), self._quiet(self._quiet_repeats, GLANCE), rising)

    def loads(self) -> Question:
        """The least are made however late it is, since no all-clear can do without them."""
        self._for_loads = 0
        least = Look(FEWEST_LOADS - 1, math.inf), Look(FEWEST_LOADS, GLANCE)
        rising = Look(OPEN_LOADS, max(self._left_to_look, FOR_A_QUIET_LOOK * self._budget.look))
        return Question(Phase.RELOAD, least, self._quiet(QUIET_LOADS, GLANCE), rising)

    def after_a_leak(self, phase: Phase, is_proved: bool) -> Question:
        glance = self._quiet(AFTER_A_LEAK, GLANCE / 2 if is_proved else GLANCE)
        return Question(phase, (), glance, glance)

    def quick_loads(self, load_seconds: float) -> Question:
        """For a run that no load could clear. Unless the fewest fit in a glance, none is begun."""
        seconds = GLANCE if (FEWEST_LOADS - 1) * load_seconds < GLANCE else 0
        return Question(Phase.RELOAD, (Look(FEWEST_LOADS, seconds),), Look(0, 0), Look(OPEN_LOADS, seconds))

    def of_a_gate(self, question: Question) -> Question:
        """It ends as soon as it has its answer, and nothing in it goes by the clock."""
        fewest, least = question.least
        least = least._replace(work=min(least.work, REPEATS_OF_A_GATE))
        unknown = Look(FURTHEST_OF_A_GATE, least.seconds)
        return replace(question, least=(fewest, least), quiet=Look(0, 0), open=unknown, proved=None, shortest=0)
