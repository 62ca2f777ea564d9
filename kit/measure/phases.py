"""The experiment. One curve cannot tell a leak from a cache, so each phase asks one question.

    schedule     What does the user's traffic do?
    warm         None. Runtimes allocate on a shape's second sighting too, so that must be over first.
    replay       Does the same work, done again, keep adding?
    one input    If so: even when the shape never changes?
    new inputs   Does new work keep adding?
    recheck      If so: do the inputs that added most add again?
    teardown     What does a trim give back, and what outlives the model?
    reload       Does each load leave more behind?

A lap is one pass over the inputs that are replayed. The room is the memory that is left below the cap. The control is
a second process, with the runtime's caches off. Times are shares, so a larger budget looks further in every phase.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ..inputs.base import LAP
from ..record.entries import Reading
from ..record.gauges import ANONYMOUS, DESCRIPTORS, LEAST_PER_INPUT, LIVE
from ..record.words import Ability, Ending, Mark, Per, Phase
from ..request import Request
from ..units import GiB, KiB
from ..verdict import series
from ..verdict.evidence import FEWEST_LOADS
from ..verdict.leaks import PLENTY_OF_STEPS
from ..verdict.series import INPUTS, Series, Trends
from . import laps
from .driver import Driver
from .pace import LARGEST_BATCH, Pace

# --- When a question has its answer

PLENTY_OF_GROWTH = GiB  # more than the ring buffers and pools that programs keep
GROWTH_WAIT = 1 / 6  # of the budget, before growth is believed: caches that expire by the clock get time to show
MANY_STEPS_A_MINUTE = 200_000  # of budget; by then even a noisy series has a fine limit
MOST_REPEATS, MOST_NEW = (
    5,
    2,
)  # times that many end a phase that is still unclear, or the recording would grow too large
MOSTLY = 0.6  # a quiet series is flat for this share of its phase; a shorter rest may lie between two stairs
COARSE_LIMIT = KiB  # a step; NVML moves by megabytes, so a quiet run goes on until it could have seen this much
JUDGE_EVERY = 1 / 120  # of the budget, as working out the trends takes the parent some milliseconds
JUDGE_AFTER = PLENTY_OF_GROWTH / 8  # or after this much growth, which a fast leak reaches sooner
MOST_OF_THE_ROOM = 0.9  # what one batch may take; the rest lets the phase end in good order

# --- The schedule


@dataclass(frozen=True)
class Allowance:
    time: float  # of the budget
    room: float  # a fast leak must leave room to be replayed, or it could not be told from a cache


FOR_SHAPES = Allowance(1 / 5, 1 / 4)  # the traffic is what fills a model's caches
FOR_NUMBERS = Allowance(1 / 10, 1 / 8)  # here it is just the first lap, and the same again must fit several times
FOR_SCHEDULE_ONLY = Allowance(1, 0.95)  # nothing follows
FOR_GIVEN_STEPS = 1 / 2  # of the budget: the user asked for these steps, and the experiment needs the other half
BATCH_FOR_EACH_CALLER, BATCH_OF_DONE = 8, 1 / 8  # a batch keeps every caller busy, and grows with the steps so far

# --- The lap

LAP_TIME = 1 / 60  # of the budget, so that the replay gets some dozens of laps
LAP_ROOM = 1 / 16  # likewise, if every lap adds as much as the first
FINE_REPEATS = 1000  # about what it takes to rule out the smallest leak
SLOW = 1 / 8  # if those would take this share of the budget, the lap has mostly small shapes, so that more fit

# --- Warming up

WARM_LAPS = 3  # the second sighting, one lap without any, and one to compare with it
DOUBLED_LAP = 2  # makes each call twice, to time an immediate repeat; the first lap still allocates
MOST_WARM_LAPS = 300  # if outputs are still new by then, they always will be
SETTLED = 1 / 4  # a lap with fewer new outputs than this share leaves stretches that can be judged
WARM_LAP = Allowance(1 / 5, 1 / 4)  # for any one lap, which should be finished even if it is costly
WARMING = Allowance(1 / 20, 1 / 32)  # for all of them: a leak needs no warming, and its replay needs the rest

# --- The replay. Shares are of the time that is left before the reloads.

REPLAY_SHARE = 0.7  # it asks the main question
SHARE_BEFORE_CONTROL = 1 / 2  # of the replay, the new inputs and the reloads, if a control may follow
FEWEST_LAPS = 4.2  # whatever the share: four laps can show growth, and a little is added for the readings
QUIET_WAIT = 1 / 15  # of the budget, before a flat replay is believed: some leaks start late
BATCH_OVERRUN = 1 / 100  # of the budget: a batch is begun if it should end no later than this after the phase
LAP_OVERRUN = 1 / 20  # and is only cut this much later, since half a lap cannot be compared with whole ones
RECENT_READINGS = 8  # over which the frequency of new outputs is taken
NEW_OUTPUTS_IN_A_BATCH = 0.2  # on average; a batch that has one cannot be judged, so most must have none
ONE_INPUT_TIME = 1 / 20  # of the budget, and a tenth of the usual patience: the leak's rate is known already
ONE_INPUT_PATIENCE = 1 / 10

# --- New inputs

NEW_INPUTS_SHARE = 0.85  # of the time left; the rest is for the recheck
NEW_INPUTS_ROOM = 0.85  # likewise
AFTER_A_LEAK = 1 / 2  # of both: the verdict is settled, and the reloads need some too
NEW_INPUTS_WAIT = 1 / 24  # of the budget, before flat new inputs are believed
NEW_VALUES_WAIT = 1 / 120  # once the shapes have run out. Only a cache of values is left, and it would show at once
NEW_VALUES_TIME = 1 / 4  # at most, for the same reason; ever rarer output shapes would never let it end

# --- The recheck

RECHECK_BEFORE_CONTROL = 0.2  # of the time left; the control is the more likely to find something
RECHECK_LAPS = 40  # its lap is short enough for this many
WIDE_LAP = 4 * LAP  # the usual length of a schedule, for when no new input came back to its shapes
SIGHTINGS = 2  # laps before it is judged, as in warming up
SIGHTINGS_ROOM = 1 / 2  # which leaves as much for the laps that are judged
RECHECK_PATIENCE = 1 / 4  # these inputs added much, so they would show a leak soon

# --- Reloads

RESERVED_LOADS, RESERVED_BESIDES = 5, 1 / 20  # the time of so many first loads, and this share of the budget,
MOST_RESERVED = 0.35  # up to this share, is kept back, so that the last phase is not crowded out
STEPS_IN_A_LOAD = 1 / 200  # of the budget, or as long as the load itself took if that is more
NEEDED_OVERRUN = 1 / 8  # of the budget: without two reloads there is no verdict, which is worth going over for
OTHER_OVERRUN = 1 / 50  # a further one may end just a little late
SLOW_LOAD = 1 / 30  # of the budget; quicker loads can afford one more than the fewest
QUIET_LOADS, QUIET_LOADS_WAIT = 32, 1 / 50  # flat loads are believed after so many, or this share of the budget
JUDGE_LOADS_EVERY = 8  # from then on, since each look takes longer than a quick load
# A pool of the latest few models grows just like a leak, until it is full. No pool holds this many.
POOLED_LOADS = 64
POOL_WAIT = 1 / 10  # of the budget, so that quick loads go well beyond that at no cost
MOST_LOADS = 400  # more would show nothing new, and each adds readings to the recording

# --- The control

CONTROL_LAP = 8  # without caches every change of shape is slow and does a first sight's work, so a few are enough


class Experiment:
    def __init__(self, driver: Driver, request: Request) -> None:
        self.driver, self.request = driver, request
        self.inputs, self.pace, self.now = driver.inputs, Pace(driver), driver.budget.now
        self.budget = request.seconds
        self.many_steps = MANY_STEPS_A_MINUTE * max(1, self.budget / 60)
        self.lap: list[int] = []
        self.leaks: Trends = {}
        self._trim = False  # trimming changes RSS, so it starts only when RSS itself is in question
        self._second_sighting_adds = self._outputs_vary = self._new_inputs_add = False

    def run(self, control_may_follow: bool) -> None:
        self.load()
        self.schedule(self._schedule_allowance())
        loaded_until = self.budget - self._reserved_for_reloads()
        if self.driver.can(Ability.REPLAY):
            self._ask_of_repeats(loaded_until, control_may_follow)
        if self.driver.can(Ability.NEW_INPUTS):
            self._ask_of_new_inputs(loaded_until, control_may_follow)
        self.teardown()
        if not self.driver.can(Ability.RELOAD):
            return
        if control_may_follow and self._new_inputs_add:
            self.reload(self._after(SHARE_BEFORE_CONTROL, self.budget))
        else:
            self.reload(self.budget)

    def schedule_only(self) -> None:
        """Just the user's traffic: enough for memory and latency, and not for a verdict."""
        self.load()
        self.schedule(FOR_SCHEDULE_ONLY)
        # The same input twice shows whether the model is random, and another that its outputs are not constant.
        self.driver.fingerprint([0, 0, min(1, self._scheduled - 1)])

    def control(self, lap: list[int]) -> None:
        """The questions that a cache can blur, asked again with the caches off."""
        self.load()
        self.driver.finish(Ending.DONE)
        self.lap = lap[:: math.ceil(len(lap) / CONTROL_LAP)]
        self.warm()
        self.replay(Phase.REPLAY, self.lap, self._after(REPLAY_SHARE, self.budget))
        if not self.leaks:
            self.new_inputs(self.budget)

    def _ask_of_repeats(self, until: float, control_may_follow: bool) -> None:
        self.lap = self._choose_lap()
        self.warm()
        share = SHARE_BEFORE_CONTROL if control_may_follow else REPLAY_SHARE
        after_fewest_laps = self.now() + FEWEST_LAPS * len(self.lap) * self.pace.step_seconds()
        self.replay(Phase.REPLAY, self.lap, max(self._after(share, until), min(after_fewest_laps, until)))
        if self.leaks:
            self.one_input(min(self.now() + ONE_INPUT_TIME * self.budget, until))

    def _ask_of_new_inputs(self, until: float, control_may_follow: bool) -> None:
        if self.leaks:
            self.new_inputs(self._after(AFTER_A_LEAK, until))
        elif control_may_follow:
            self.new_inputs(self._after(SHARE_BEFORE_CONTROL, until))
            self.recheck(self._after(RECHECK_BEFORE_CONTROL, until))
        else:
            self.new_inputs(self._after(NEW_INPUTS_SHARE, until))
            self.recheck(until)

    def _after(self, share: float, end: float) -> float:
        """The time at which this share of what is left until `end` has passed."""
        return self.now() + share * (end - self.now())

    def _reserved_for_reloads(self) -> float:
        if not self.driver.can(Ability.RELOAD):
            return 0
        return min(MOST_RESERVED * self.budget, RESERVED_LOADS * self._load_seconds + RESERVED_BESIDES * self.budget)

    def _schedule_allowance(self) -> Allowance:
        usual = FOR_SHAPES if self.inputs.has_shapes else FOR_NUMBERS
        if self.request.steps:
            return Allowance(FOR_GIVEN_STEPS, usual.room)
        return usual

    def load(self) -> None:
        """With the first step, since runtimes put off much of their loading until then."""
        driver, started = self.driver, self.now()
        driver.phase = Phase.LOAD
        driver.load()
        driver.phase = Phase.SCHEDULE
        driver.run([0], laps=1, until=self.budget, room=1)
        driver.read(Mark.FIRST_STEP)
        self._load_seconds = self.now() - started
        self._loaded_level = driver.in_use()
        self._scheduled = 1

    def schedule(self, allowance: Allowance) -> None:
        driver, length = self.driver, self.inputs.length
        ceiling = driver.in_use() + allowance.room * driver.room()
        until = min(self.budget, self.now() + allowance.time * self.budget)
        cut = None
        while self._scheduled < length:
            cut = cut or driver.crowded()
            if cut:
                return driver.finish(cut)
            wanted = BATCH_FOR_EACH_CALLER * self.request.callers + int(BATCH_OF_DONE * self._scheduled)
            positions = range(self._scheduled, length)[: min(wanted, LARGEST_BATCH)]
            cut = driver.run([self.inputs.scheduled(k) for k in positions], 1, until, self._room_below(ceiling))
            self._scheduled = driver.read(Mark.INPUTS).step
        driver.finish(Ending.DONE)

    def _room_below(self, ceiling: float) -> float:
        return (ceiling - self.driver.in_use()) / self.driver.room()

    def _choose_lap(self) -> list[int]:
        if not self.inputs.has_shapes:
            return list(range(min(self._scheduled, LAP)))
        fits = self.pace.steps_in(LAP_TIME * self.budget)
        added_by_a_step = (self.driver.in_use() - self._loaded_level) / self._scheduled
        if added_by_a_step > 0:
            fits = min(fits, LAP_ROOM * (self.driver.budget.cap - self._loaded_level) / added_by_a_step)
        is_slow = self.pace.steps_in(SLOW * self.budget) < FINE_REPEATS
        return laps.spread_over_shapes(self.driver.process, self.inputs, fits, mostly_small=is_slow)

    def warm(self) -> None:
        driver = self.driver
        driver.phase = Phase.WARM
        readings = [driver.last]
        is_costly = self._warming_is_costly()
        for number in range(1, MOST_WARM_LAPS + 1):
            inputs = self.lap
            if number == DOUBLED_LAP and self.inputs.has_shapes:
                inputs = _each(self.lap, times=2)
            cut = driver.crowded() or driver.run(inputs, 1, self.now() + WARM_LAP.time * self.budget, WARM_LAP.room)
            readings.append(driver.read(Mark.LAP))
            is_settled = readings[-1].unsettled - readings[-2].unsettled < SETTLED * len(inputs)
            if cut or is_costly() or (is_settled and number >= WARM_LAPS):
                break

        self._second_sighting_adds = self._first_lap_added_more(readings)
        works = set(zip(driver.process.inputs, driver.process.outputs, strict=True))
        self._outputs_vary = len(works) > driver.last.inputs
        if self._outputs_vary and not is_settled:
            # The outputs are new on most calls. Those of one input repeat soonest, and a small one's most of all.
            self.lap = [self.inputs.smallest()]
        driver.finish(cut or Ending.DONE)

    def _warming_is_costly(self) -> Callable[[], bool]:
        driver = self.driver
        until = self.now() + WARMING.time * self.budget
        ceiling = driver.in_use() + WARMING.room * driver.room()
        most_descriptors = driver.last[DESCRIPTORS] + WARMING.room * driver.usable_descriptors
        return lambda: self.now() > until or driver.in_use() > ceiling or driver.last[DESCRIPTORS] > most_descriptors

    def _first_lap_added_more(self, readings: list[Reading]) -> bool:
        if len(readings) <= WARM_LAPS:
            return False
        first = series.change(LIVE, readings[0], readings[1]) or 0
        settled = series.change(LIVE, readings[WARM_LAPS - 1], readings[WARM_LAPS]) or 0
        return first - settled > LEAST_PER_INPUT * len(self.lap)

    def replay(self, phase: Phase, lap: list[int], until: float, patience: float = 1) -> None:
        """`patience` scales how much evidence an answer takes."""
        driver, started = self.driver, self.now()
        driver.phase = phase
        first = driver.read(Mark.LAP, self._trim)

        def trends() -> Trends:
            return series.on_repeats(driver.process, phase)

        def is_answered(found: Trends) -> bool:
            steps = driver.last.step - first.step
            share_of_budget = (self.now() - started) / self.budget / patience
            for trend in series.growing(found).values():
                if trend.rise >= PLENTY_OF_GROWTH * patience:
                    return True
                if trend.span >= PLENTY_OF_STEPS * patience and share_of_budget >= GROWTH_WAIT:
                    return True
            if steps >= MOST_REPEATS * self.many_steps * patience:
                return True
            has_waited = share_of_budget >= QUIET_WAIT or steps >= self.many_steps * patience
            return has_waited and self._is_quiet(found, steps, "step")

        ended = self._until_answered(lambda: self._replay_batch(lap, first, until), trends, is_answered)
        self.leaks = self.leaks or series.growing(trends())
        driver.finish(ended, lap)

    def _replay_batch(self, lap: list[int], first: Reading, until: float) -> Ending | None:
        driver = self.driver
        steps = self.pace.batch(driver.last.step - first.step)
        recent = driver.process.readings[-RECENT_READINGS:][0]
        new_outputs = driver.last.unsettled - recent.unsettled
        if self._outputs_vary and new_outputs:
            steps = min(steps, NEW_OUTPUTS_IN_A_BATCH * (driver.last.step - recent.step) / new_outputs)
        count = max(1, int(steps / len(lap)))
        if count * len(lap) > self.pace.steps_in(until + BATCH_OVERRUN * self.budget - self.now()):
            return Ending.TIME
        cut = driver.run(lap, count, until + LAP_OVERRUN * self.budget, MOST_OF_THE_ROOM)
        driver.read(Mark.CUT if cut else Mark.LAP, self._trim)
        return cut

    def _is_quiet(self, trends: Trends, length: float, per: Per) -> bool:
        """Flat for most of the way, and finely enough that looking longer would show nothing smaller."""
        for gauge, trend in trends.items():
            if not trend.flat:
                return False
            if trend.span < MOSTLY * length and gauge is not ANONYMOUS:  # RSS creeps, so it is seldom flat for long
                return False
            if gauge.coarse and per == "step" and trend.limit > COARSE_LIMIT:
                return False
        if LIVE not in trends or length >= self.many_steps:
            return True
        return trends[LIVE].limit <= series.floor_of(self.driver.process, LIVE, per).rate

    def _until_answered(
        self, batch: Callable[[], Ending | None], trends: Callable[[], Trends], is_answered: Callable[[Trends], bool]
    ) -> Ending:
        judged_at, judged_level = self.now(), self.driver.in_use()
        while True:
            ended = self.driver.crowded() or batch()
            if ended:
                return ended
            is_due = self.now() - judged_at > JUDGE_EVERY * self.budget
            if not is_due and self.driver.in_use() - judged_level <= JUDGE_AFTER:
                continue
            found = trends()
            judged_at, judged_level = self.now(), self.driver.in_use()
            if ANONYMOUS in found and found[ANONYMOUS].rising:
                self._trim = True
            if is_answered(found):
                return Ending.ANSWERED

    def one_input(self, until: float) -> None:
        if len(self.lap) > 1 and not self.driver.crowded():
            lap = laps.greediest(self.driver.process, Phase.REPLAY, 1) or self.lap[:1]
            self.replay(Phase.ONE_INPUT, lap, until, ONE_INPUT_PATIENCE)

    def new_inputs(self, until: float) -> None:
        driver, started = self.driver, self.now()
        driver.phase = Phase.NEW_INPUTS
        first = driver.read(Mark.INPUTS, self._trim)
        source = self.inputs.new(self._scheduled)
        times = SIGHTINGS if self._second_sighting_adds else 1
        share_of_room = AFTER_A_LEAK if self.leaks else NEW_INPUTS_ROOM
        ceiling = driver.in_use() + share_of_room * driver.room()

        def batch() -> Ending | None:
            count = max(1, int(self.pace.batch(driver.last.step - first.step) / times))
            taken = list(itertools.islice(source, count))
            if not taken:
                return Ending.EXHAUSTED
            return self._run_new(taken, times, until, self._room_below(ceiling))

        def trends() -> Trends:
            return Series(driver.process, series.new_input_readings(driver.process), INPUTS, self.leaks).trends()

        ended = Ending.TIME
        if self.now() < until:
            ended = self._until_answered(batch, trends, lambda found: self._new_inputs_are_answered(found, started))
        driver.finish(ended)
        self._new_inputs_add = any(trend.rising for trend in trends().values())

    def _run_new(self, taken: list[int | None], times: int, until: float, room: float) -> Ending | None:
        inputs = [i for i in taken if i is not None]
        cut = None
        if inputs:
            cut = self.driver.run(_each(inputs, times), 1, until, room)
        shapes_ran_out = None in taken and not cut
        self.driver.read(Mark.LAST_SHAPE if shapes_ran_out else Mark.INPUTS, self._trim)
        if room <= 0:
            return cut or Ending.MEMORY
        return cut

    def _new_inputs_are_answered(self, found: Trends, started: float) -> bool:
        readings = series.new_input_readings(self.driver.process)
        inputs = readings[-1].inputs - readings[0].inputs
        share_of_budget = (self.now() - started) / self.budget
        if any(trend.span >= PLENTY_OF_STEPS for trend in series.growing(found).values()):
            return share_of_budget >= GROWTH_WAIT or inputs >= self.many_steps

        wait = NEW_INPUTS_WAIT
        if self.driver.process.first(Mark.LAST_SHAPE):
            if share_of_budget >= NEW_VALUES_TIME:
                return True
            wait = NEW_VALUES_WAIT
        has_waited = share_of_budget >= wait or inputs >= PLENTY_OF_STEPS
        if self.leaks:
            return has_waited and all(trend.flat for trend in found.values())
        if inputs >= MOST_NEW * self.many_steps:
            return True
        return has_waited and self._is_quiet(found, inputs, "input")

    def recheck(self, until: float) -> None:
        """A leak that only some inputs set off looks like a growing cache, if the lap has none of them."""
        driver, process = self.driver, self.driver.process
        if self._outputs_vary or driver.crowded() or not driver.can(Ability.REPLAY):
            return
        fits = max(1, int(self.pace.steps_in(until - self.now()) / RECHECK_LAPS))
        if self._new_inputs_add:
            lap = laps.greediest(process, Phase.NEW_INPUTS, min(fits, LAP))
        elif process.phases[Phase.NEW_INPUTS].ended == Ending.EXHAUSTED and driver.last.shapes > len(self.lap):
            lap = laps.greediest(process, Phase.SCHEDULE, min(fits, WIDE_LAP))
        else:
            return
        driver.phase = Phase.RECHECK
        if lap and not driver.run(lap, SIGHTINGS, until, SIGHTINGS_ROOM):
            self.replay(Phase.RECHECK, lap, until, RECHECK_PATIENCE)

    def teardown(self) -> None:
        self.driver.phase = Phase.TEARDOWN
        self.driver.read(Mark.LOADED, trim=True)
        if self.driver.can(Ability.RELOAD):
            self.driver.teardown()

    def reload(self, until: float) -> None:
        driver, started = self.driver, self.now()
        driver.phase = Phase.RELOAD
        fits = self.pace.steps_in(max(self._load_seconds, STEPS_IN_A_LOAD * self.budget))
        lap = self.lap[: max(1, int(fits))]
        if self._outputs_vary:
            lap = []  # they would fill the process's caches a little further on each load
        seconds = self._load_seconds  # of the latest load

        for loads in itertools.count(2):  # the first was before this phase
            if ended := self._why_not_load(loads, seconds, until):
                return driver.finish(ended)
            began = self.now()
            driver.load()
            if driver.last.loads == 1:  # the first reload, whose level is compared with the first load's
                driver.run([0], 1, self.budget, MOST_OF_THE_ROOM)
                driver.read(Mark.FIRST_STEP)
            if lap and driver.run(lap, 1, (1 + NEEDED_OVERRUN) * self.budget, MOST_OF_THE_ROOM):
                return driver.finish(Ending.CUT)
            driver.teardown()
            seconds = self.now() - began
            if self._loads_are_answered(loads, seconds, self.now() - started):
                return driver.finish(Ending.ANSWERED)

    def _why_not_load(self, loads: int, seconds: float, until: float) -> Ending | None:
        deadline = until + OTHER_OVERRUN * self.budget
        if loads <= FEWEST_LOADS:
            deadline = (1 + NEEDED_OVERRUN) * self.budget
        if self.now() + seconds > deadline:
            return Ending.TIME
        if crowded := self.driver.crowded():
            return crowded
        first, imported = self.driver.process.first(Mark.FIRST_STEP), self.driver.process.first(Mark.IMPORT)
        assert first and imported
        if first.rss - imported.rss > self.driver.room():
            return Ending.MEMORY
        return None

    def _loads_are_answered(self, loads: int, seconds: float, waited: float) -> bool:
        is_slow = seconds > SLOW_LOAD * self.budget
        if loads < FEWEST_LOADS or (loads == FEWEST_LOADS and not is_slow):
            return False
        reloads = loads - 1
        if reloads > QUIET_LOADS and reloads % JUDGE_LOADS_EVERY:
            return False
        trends = series.over_loads(self.driver.process, self.leaks).values()
        if all(trend.flat and trend.span >= series.MOST * reloads for trend in trends):
            return reloads >= QUIET_LOADS or waited >= QUIET_LOADS_WAIT * self.budget
        if any(trend.growing and trend.rise >= PLENTY_OF_GROWTH for trend in trends):
            return True
        return reloads >= MOST_LOADS or (reloads >= POOLED_LOADS and waited >= POOL_WAIT * self.budget)


def _each(inputs: list[int], times: int) -> list[int]:
    return [i for i in inputs for _ in range(times)]
