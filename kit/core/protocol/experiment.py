"""The order of the experiment. One curve cannot tell a leak from a cache, so each phase asks one question.

    schedule     What does the user's traffic do?
    warm         None. It gets the second sightings over with.
    left alone   With no trim and no collection: what does RSS do, as the user saw it?
    replay       Does the same work, done again, keep adding?
    idle         If so: even with no work at all?
    one input    If not: even when the shape never changes?
    new inputs   Does new work keep adding?
    recheck      If so, however slightly: does that same work add again?
    largest      How high is the peak, with every caller on the largest input?
    teardown     What does a trim give back, and what outlives the model?
    reload       Does each load leave more behind?

A lap is one pass over the inputs that are replayed. The control is a second process, in which the runtime's caches are
so small that they soon fill. Another, with Python's own allocator, is left alone if malloc's free space piles up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kit.core.evidence.lost import FEWEST_BLOCKS
from kit.core.evidence.rows import Gap
from kit.core.evidence.table import FEWEST_LOADS, Table
from kit.core.record.entries import Note
from kit.core.record.gauges import LIVE, PYTHON_THREADS, SIZE
from kit.core.record.recording import Process
from kit.core.record.words import LAP, Ability, Ending, Mark, Phase, Role
from kit.core.request import Request
from kit.core.verdict.growth_limit import Side, side_in

from . import guessed_shapes, laps, largest_inputs, traffic
from .driver import Driver
from .idle import idle
from .inspection import Inspector
from .left_alone import MOST_STEPS, leave_alone
from .pace import Pace
from .peers import unmeasured_peers
from .plan import GLANCE, Plan, Question
from .rounds import Outlook, Rounds
from .work import Laps, Loads, NewInputs, Work

# Shares of the memory that is left. A fast leak must leave room to be replayed, or it could not be told from a cache.
ROOM_FOR_SHAPES, ROOM_FOR_NUMBERS, ROOM_FOR_ONLY_THE_SCHEDULE = 1 / 4, 1 / 8, 0.95
ROOM_FOR_NEW_INPUTS, ROOM_AFTER_A_LEAK = 0.7, 1 / 2
SIGHTINGS = 2  # of a shape, on which a runtime may allocate
LEAST_IN_A_LOAD = GLANCE / 16  # seconds of steps, or as long as the load itself took if that is more


class Experiment:
    def __init__(
        self, driver: Driver, request: Request, until: float, trusts_census: bool = True, can_scale: bool = False
    ) -> None:
        """Its steps should be over at the time `until`. Unless it `trusts_census`, lost blocks end no phase early.

        If it `can_scale`, a control will tell where the runtime's caches stop, so they need not be followed there.
        """
        self._driver, self._request, self._inputs = driver, request, driver.inputs
        self._trusts_census = trusts_census
        self._plan = Plan(driver.budget, until, driver.inputs.has_shapes, can_scale)
        self._pace, self._inspector = Pace(driver), Inspector(driver, request.census)
        self._leaks = self._is_proved = False
        self.lap: list[int] = []
        self.warmth = traffic.Warmth(second_sighting_adds=False, outputs_vary=False, is_settled=True)
        self.was_misled = False  # the replay ended early on losses that did not last, so the run must be made again

    def run(self) -> None:
        driver = self._driver
        self._load_and_run_the_schedule()
        if driver.can(Ability.REPLAY):
            self._ask_of_repeats()
            self._ask_of_one_input()
        if driver.can(Ability.NEW_INPUTS):
            self._ask_of_new_inputs()
        self._tear_down()
        if driver.can(Ability.RELOAD) and not self.was_misled:
            self._ask_of_loads()

    def schedule_only(self) -> None:
        """Just the user's traffic: enough for memory and latency, but no verdict."""
        driver, inputs = self._driver, self._inputs.traffic()
        self._load(inputs[0])
        seconds, room = self._plan.left, ROOM_FOR_ONLY_THE_SCHEDULE
        made = traffic.run_schedule(driver, self._inspector, range(1, len(inputs)), inputs.__getitem__, seconds, room)
        # The same input twice shows whether the model is random, and another that its outputs are not constant.
        driver.fingerprint([0, 0, min(1, made - 1)])

    def control(self, main: Process, warmth: traffic.Warmth, looks_for_a_leak: bool) -> None:
        """Fill the small caches, which shows where the real ones stop. A lap that they cannot hold then makes the
        runtime build its kernels again and again, so a leak that a cache would hide comes out."""
        driver = self._driver
        self.warmth, self._pace = warmth, Pace(driver, first_batches=1)
        largest = main.inputs[np.nan_to_num(main.column(SIZE)).argmax()]
        self._load(int(largest))  # or buffers that follow the size would be taken for the caches
        traffic.warm(driver, [self._first_input], self._plan.left)
        self._new_inputs(self._plan.of_small_caches(), ROOM_FOR_NEW_INPUTS, looks_inside=False)
        if not looks_for_a_leak:
            return
        self.lap, self._pace = laps.of_a_control(driver, self._pace), Pace(driver)
        self._ask_of_repeats()
        if self._inspector.has_losses:
            self._tear_down()  # which tests them

    def as_deployed(self, worker: Process, phase: Phase) -> None:
        """The first steps of a phase of the worker's, left alone."""
        driver, self.lap = self._driver, worker.lap(Phase.REPLAY) or [0]
        self._load(self.lap[0])
        driver.finish(Ending.DONE)
        traffic.warm(driver, self.lap, self._plan.left)
        inputs = worker.inputs[worker.during(phase)][:MOST_STEPS].astype(int).tolist()
        leave_alone(driver, inputs, self._pace, once=True)
        driver.phase = Phase.TEARDOWN
        driver.read(Mark.LOADED, trim=True)

    # --- Before the questions

    def _load(self, first_input: int) -> None:
        self._first_input = first_input
        self._load_seconds = traffic.first_load(self._driver, first_input)
        self.start_seconds = self._driver.budget.now()  # with the imports

    def _load_and_run_the_schedule(self) -> None:
        driver, inputs, request = self._driver, self._inputs, self._request
        from_the_smallest = inputs.are_guessed and not (request.schedule or request.steps)
        self._load(inputs.smallest() if from_the_smallest else 0)
        loaded_level = driver.in_use()
        if driver.can(Ability.RELOAD):
            self._plan.keep_time_for_loads(self._load_seconds)
        if from_the_smallest:
            guessed_shapes.climb(driver)
        self._inspector.begin(is_active=inputs.has_shapes)  # a model's schedule is new work, so it may lose blocks
        positions = range(0 if from_the_smallest else 1, inputs.length)
        seconds = self._plan.seconds_for_the_schedule(steps_were_given=bool(request.steps))
        room = ROOM_FOR_SHAPES if inputs.has_shapes else ROOM_FOR_NUMBERS
        made = traffic.run_schedule(driver, self._inspector, positions, inputs.scheduled, seconds, room)
        self.lap = list(range(min(made, LAP, inputs.count or LAP)))
        if inputs.has_shapes:
            self.lap = laps.of_a_model(driver, self._pace, loaded_level)

    # --- The questions

    def _ask(self, question: Question, work: Work, lap: Sequence[int] = ()) -> Outlook:
        rounds = Rounds(self._driver, self._inspector, question, work)
        ended = rounds.ask()
        self._driver.so_far = ""
        self._inspector.end(may_name=rounds.outlook is not Outlook.PROVED)
        self._driver.finish(ended, lap)
        return rounds.outlook

    def _begin(self, phase: Phase, mark: Mark, looks_inside: bool) -> None:
        self._driver.phase = phase
        self._driver.read(mark, self._driver.trims)
        self._inspector.begin(is_active=looks_inside)

    def _for_this_run(self, question: Question) -> Question:
        if not self._driver.max_growth:
            return question if self._trusts_census else replace(question, proved=None)
        self._driver.trims = True  # which gives resident memory a finer limit
        self._inspector.count_containers()  # now, since a gate may end as soon as a rise is noticed
        return self._plan.of_a_gate(question)

    def _ask_of_repeats(self) -> None:
        driver = self._driver
        self.warmth = traffic.warm(driver, self.lap, self._plan.left / 2)
        if self.warmth.outputs_vary and not self.warmth.is_settled:
            # The outputs are new on most calls. Those of a few inputs repeat soonest, and small ones' most of all.
            self.lap = self._inputs.smallest_pair()
        # A ring of disguised pointers is best told from a leak if it fills after the first census.
        self._inspector.census_unless_current()
        is_a_control = driver.process.start.role == Role.CONTROL
        if not is_a_control:
            leave_alone(driver, self.lap, self._pace)
        self._begin(Phase.REPLAY, Mark.LAP, looks_inside=True)
        has_own_threads = bool(driver.last.figures.get(PYTHON_THREADS))
        question = self._for_this_run(self._plan.replay(len(self.lap), self._pace.step_seconds(), has_own_threads))
        if is_a_control:
            question = self._plan.of_a_control(question, len(self.lap))
        self._is_proved = self._ask(question, Laps(driver, self._pace, self.lap), self.lap) is Outlook.PROVED
        idle(driver, Phase.REPLAY, heap_is_suspect=self._is_proved)
        table = driver.close_the_repeats()
        self._leaks = bool(table.replay.growing or table.idle.growing or self._is_proved)

    def _ask_of_one_input(self) -> None:
        driver = self._driver
        if len(self.lap) <= 1 or driver.max_growth or driver.crowded() or not driver.table().replay.growing:
            return
        lap = laps.greediest(driver.process, Phase.REPLAY, 1) or self.lap[:1]
        self._begin(Phase.ONE_INPUT, Mark.LAP, looks_inside=False)
        self._ask(self._plan.after_a_leak(Phase.ONE_INPUT, self._is_proved), Laps(driver, self._pace, lap), lap)

    def _ask_of_new_inputs(self) -> None:
        driver = self._driver
        if not self._inputs.has_sizes:  # then they come in turn, and if they get ever larger, a buffer follows them
            largest_inputs.climb(driver, self._request.calls)
        if driver.max_growth:  # a leak that is small enough does not settle a gate
            if side_in(driver.table().replay, driver.max_growth) is not Side.ABOVE:
                self._new_inputs(self._plan.new_inputs(), ROOM_FOR_NEW_INPUTS)
        elif self._leaks:
            question = self._plan.after_a_leak(Phase.NEW_INPUTS, self._is_proved)
            self._new_inputs(question, ROOM_AFTER_A_LEAK, looks_inside=False)
            if not self._is_proved and LIVE in driver.table().new_inputs.growing:
                self._inspector.census(names=True)  # a cache grows beside the leak, and has a holder of its own
        else:
            self._new_inputs(self._plan.new_inputs(), ROOM_FOR_NEW_INPUTS)
            self._recheck()

    def _new_inputs(self, question: Question, room: float, looks_inside: bool = True) -> None:
        driver = self._driver
        self._begin(Phase.NEW_INPUTS, Mark.INPUTS, looks_inside)
        if driver.last.inputs == self._inputs.count:
            return driver.finish(Ending.EXHAUSTED)
        if looks_inside and driver.table().replay.filling and not driver.max_growth:
            self._inspector.count_containers()  # beside a buffer, the curve may not show a small cache
        times = SIGHTINGS if self.warmth.second_sighting_adds else 1
        self._ask(self._for_this_run(question), NewInputs(driver, self._pace, times, room))

    def _recheck(self) -> None:
        """A cache adds nothing the second time. A leak that the lap did not set off adds as much again."""
        driver = self._driver
        if driver.crowded() or not driver.can(Ability.REPLAY):
            return
        new_inputs_rise = any(trend.rising for trend in driver.table().new_inputs.trends.values())
        widest = self._plan.widest_recheck(self._pace.step_seconds(), new_inputs_rise)
        if lap := laps.to_recheck(driver, self.lap, widest, self.warmth.outputs_vary):
            self._begin(Phase.RECHECK, Mark.INPUTS, looks_inside=True)
            self._ask(self._plan.recheck(len(lap)), Laps(driver, self._pace, lap), lap)
        if driver.table().recheck.growing and not driver.process.select(Phase.IDLE):
            idle(driver, Phase.RECHECK)  # a replay of quick steps can be over before a timer's leak shows

    def _tear_down(self) -> None:
        driver, inspector = self._driver, self._inspector
        driver.phase = Phase.TEARDOWN
        if note := unmeasured_peers(driver.subject):
            driver.record(Note(note))
        driver.read(Mark.LOADED, trim=True)
        if inspector.has_losses:
            are_many = driver.process.censuses[-1].census.own.young >= FEWEST_BLOCKS
            inspector.census(names=are_many)  # the second look that the latest losses need
        if driver.process.start.role != Role.CONTROL:
            largest_inputs.climb(driver, self._request.calls)
            driver.phase = Phase.TEARDOWN
        if driver.can(Ability.RELOAD):
            driver.teardown()
            if inspector.has_losses:
                inspector.census()  # what teardown freed was never lost
        inspector.finish()
        replay = Table(driver.process).replay
        self.was_misled = self._is_proved and not (replay.lost or replay.lost_in_children)

    def _ask_of_loads(self) -> None:
        driver = self._driver
        if driver.max_growth and (self._leaks or driver.table().loads.has_enough):
            return
        fits = self._pace.steps_in(max(self._load_seconds, LEAST_IN_A_LOAD))
        # Outputs that vary would fill the process's caches a little further on each load.
        lap = [] if self.warmth.outputs_vary else self.lap[: max(1, int(fits))]
        driver.phase = Phase.RELOAD
        is_decided = self._is_proved or driver.table().replay.gap is Gap.TOO_LITTLE  # no load could clear it
        question = self._plan.quick_loads(self._load_seconds) if is_decided else self._plan.loads()
        work = Loads(driver, self._pace, self._first_input, lap, self._load_seconds, self._name_what_loads_leave)
        self._ask(question, work)
        if LIVE in driver.table().loads.growing and driver.last.after == Mark.TEARDOWN:
            self._inspector.census(names=True)

    def _name_what_loads_leave(self) -> None:
        """The census after the last load needs an earlier one to be compared with."""
        row = self._driver.table().loads
        if len(row.readings) == FEWEST_LOADS and (heap := row.trends.get(LIVE)) and heap.rising:
            self._inspector.census(names=True)
