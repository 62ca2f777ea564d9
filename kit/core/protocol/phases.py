"""The experiment. One curve cannot tell a leak from a cache, so each phase asks one question.

    schedule     What does the user's traffic do?
    warm         None. Runtimes allocate on a shape's second sighting too, so that must be over first.
    left alone   With no trim and no collection: what does RSS do, as the user saw it?
    replay       Does the same work, done again, keep adding?
    idle         If so: even with no work at all?
    one input    If not: even when the shape never changes?
    new inputs   Does new work keep adding?
    recheck      If so, however slightly: does that same work add again?
    teardown     What does a trim give back, and what outlives the model?
    reload       Does each load leave more behind?

This file gives each its turn, its time and its room, which is the memory that is left below the cap. stopping.py says
when one may end early. A lap is one pass over the inputs that are replayed. The control is a second process, with the
runtime's caches off. Another, with Python's own allocator, is left alone if malloc's free space piles up.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kit.core.evidence import series
from kit.core.evidence.corrections import trends_of
from kit.core.evidence.growth import Growth
from kit.core.evidence.lost import FEWEST_BLOCKS
from kit.core.evidence.series import INPUTS, SECONDS, STEPS, Drift, Series, Trends
from kit.core.record.entries import Note, Reading
from kit.core.record.gauges import ANONYMOUS, DESCRIPTORS, GPU_LIVE, LIVE
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Mark, Phase, Role
from kit.core.request import Request
from kit.core.units import MiB
from kit.core.verdict.caches import LEAST_PER_SHAPE
from kit.core.verdict.evidence import FEWEST_LOADS
from kit.core.verdict.findings import rate

from . import laps, largest_shape
from .driver import MOST_OF_THE_ROOM, Driver
from .idle import idle
from .inputs import LAP
from .inspection import Inspector
from .left_alone import MOST_STEPS, leave_alone
from .pace import LARGEST_BATCH, Pace
from .peers import unmeasured_peers
from .reloads import Reloads
from .stopping import LEAST, Answer, fine_steps


@dataclass(frozen=True)
class Allowance:
    time: float  # a share of the budget
    room: float  # a share of the room


JUDGE_EVERY = 1 / 120  # of the budget, as working out the trends takes the parent some milliseconds
JUDGE_AFTER = 128 * MiB  # or after this much growth, so that a fast leak is seen long before the cap

# --- The schedule. A fast leak must leave room to be replayed, or it could not be told from a cache.

FOR_SHAPES = Allowance(1 / 5, 1 / 4)  # the traffic is what fills a model's caches
FOR_NUMBERS = Allowance(1 / 10, 1 / 8)  # here it is just the first lap, and the same again must fit several times
FOR_SCHEDULE_ONLY = Allowance(1, 0.95)  # nothing follows
FOR_GIVEN_STEPS = 1 / 2  # of the budget: the user asked for these steps, and the experiment needs the other half
SPARE_FOR_THE_SCHEDULE = 20  # seconds; a slower lap than this would not fit in the replay's share
BATCH_FOR_EACH_CALLER, BATCH_OF_DONE = 8, 1 / 8  # a batch keeps every caller busy, and grows with the steps so far

# --- The lap

LAP_TIME = 1 / 60  # of the budget, so that the replay gets some dozens of laps
LAP_ROOM = 1 / 16  # likewise, if every lap adds as much as the first
SLOW = 1 / 2  # if a fine limit would take this share of the budget, the lap has mostly small shapes, so that more fit

# --- Warming up

SIGHTINGS = 2  # of a shape, on which a runtime may allocate
WARM_LAPS = 3  # the second sighting, one lap without any, and one to compare with it
DOUBLED_LAP = 2  # makes each call twice, to time an immediate repeat; the first lap still allocates
MOST_WARM_LAPS = 300  # if outputs are still new by then, they always will be
SETTLED = 1 / 4  # a lap with fewer new outputs than this share leaves stretches that can be judged
WARM_LAP = Allowance(1 / 5, 1 / 4)  # for any one lap, which should be finished even if it is costly
WARMING = Allowance(1 / 20, 1 / 32)  # for all of them: a leak needs no warming, and its replay needs the rest

# --- The replay. Shares are of the time that is left before the reloads.

REPLAY_SHARE = 1 / 2  # the new inputs and their recheck need the other half
REPLAY_BEFORE_CONTROL = 0.4  # a little less, if a control may follow
RISING_REPLAY_SHARE = 0.75  # if something rises, nothing matters more than whether it stops
FEWEST_LAPS = 4.2  # whatever the share: four laps can show growth, and a little is added for the readings
BATCH_OVERRUN = 1 / 100  # of the budget: a batch is begun if it should end no later than this after the phase
LAP_OVERRUN = 1 / 20  # and is only cut this much later, since half a lap cannot be compared with whole ones
RECENT_READINGS = 8  # over which the frequency of new outputs is taken
NEW_OUTPUTS_IN_A_BATCH = 0.2  # on average; a batch that has one cannot be judged, so most must have none
IDLE_TIME = 1 / 7  # of the budget, at most; it ends much sooner unless a slow timer is at work

# --- After a leak. The verdict is settled, so the rest only adds detail.

ONE_INPUT_TIME = 1 / 20  # of the budget
ONE_INPUT_PATIENCE = 1 / 10  # of the usual evidence, since the leak's rate is known already
AFTER_A_LEAK = 1 / 2  # of the time and the room that are left, for new inputs; the reloads need some too
AFTER_A_PROOF = 1 / 80  # of the budget, for each later question, if lost blocks gave an early answer
QUICK_LOADS = 1  # second; reloads that take no longer in all are made even then, whatever the budget

# --- New inputs, and their recheck

NEW_INPUTS_SHARE = 0.45  # of the time left: under half, so that the same inputs fit again
NEW_INPUTS_BEFORE_CONTROL, RECHECK_BEFORE_CONTROL = 0.3, 0.4  # which leave the control about two fifths
LEAST_TIME = 1 / 25  # of the budget, for each of the two, even if earlier phases overran: no verdict can do without
FEWEST_NEW, FOR_THE_FEWEST = 16, 1 / 8  # slow steps get the time for so many new inputs, up to this share of the budget
NEW_INPUTS_ROOM = 0.7  # the rest is for the recheck, if what they added comes again
RECHECK_LAPS = 10  # must fit: a second sighting, four that can show growth, and as much again for the censuses
LAPS_BEFORE_A_CENSUS = 4  # if the first rose and lost nothing; on a busy machine, censuses could take all their time
CREEP = 1 / 16  # of what RSS added the first time; less is malloc's fragments, and the verdict's limit allows for it
RECHECK_PATIENCE = 1 / 4  # of the usual evidence: what started late has been waited for already
QUICK_OUTPUTS = 5000  # steps that must fit, for a recheck of outputs that vary to get past their new shapes

# --- Reloads and the control

RESERVED_LOADS, RESERVED_BESIDES = 5, 1 / 20  # the time of so many first loads, and this share of the budget,
MOST_RESERVED = 0.35  # up to this share, is kept back, so that the last phase is not crowded out
STEPS_IN_A_LOAD = 1 / 200  # of the budget, or as long as the load itself took if that is more
RELOADS_BEFORE_CONTROL = 1 / 2  # of the time left
CONTROL_LAP = 8  # without caches every change of shape is slow and does a first sight's work, so a few are enough


class Experiment:
    def __init__(self, driver: Driver, request: Request, trusts_census: bool = True) -> None:
        """Unless it `trusts_census`, no phase ends early on the strength of lost blocks."""
        self.driver, self.request, self.trusts_census = driver, request, trusts_census
        self.inputs, self.now, self.budget = driver.inputs, driver.budget.spent, driver.budget.seconds
        self.pace, self.inspector = Pace(driver), Inspector(driver, request.census)
        self.lap: list[int] = []
        self.was_misled = False  # a phase ended early on losses that did not last, so the run must be made again
        self._drifts: list[Drift] = []
        self.leaks = False
        self._ended_by_census: Phase | None = None
        self.trims = False  # trimming changes RSS, so it starts only when RSS itself is in question
        self._second_sighting_adds = self._outputs_vary = self._new_inputs_add = False

    def begin(self) -> None:
        self.load(from_the_smallest=self.inputs.are_guessed and not (self.request.schedule or self.request.steps))
        with self.driver.budget.aside(SPARE_FOR_THE_SCHEDULE):
            self.schedule(self._schedule_allowance(), self.inputs.has_shapes, self.inputs.length, self.inputs.scheduled)

    def run(self, control_may_follow: bool) -> None:
        self.begin()
        loaded_until = self.budget - self._reserved_for_reloads()
        if self.driver.can(Ability.REPLAY):
            self.lap = self.choose_lap()
            self.ask_of_repeats(loaded_until, REPLAY_BEFORE_CONTROL if control_may_follow else REPLAY_SHARE)
            self._ask_of_one_input(loaded_until)
        if self.driver.can(Ability.NEW_INPUTS):
            self._ask_of_new_inputs(loaded_until, control_may_follow)
        self.teardown()
        if self.driver.can(Ability.RELOAD) and not self.was_misled:
            self._ask_of_loads(control_may_follow and self._new_inputs_add)

    def schedule_only(self, again: Sequence[int] = ()) -> None:
        """Just the user's traffic, or an earlier run's `again`: enough for memory and latency, but no verdict."""
        traffic = again or self.inputs.traffic()
        self.load(first=traffic[0])
        self.schedule(FOR_SCHEDULE_ONLY, False, len(traffic), traffic.__getitem__)
        # The same input twice shows whether the model is random, and another that its outputs are not constant.
        self.driver.fingerprint([0, 0, min(1, self._scheduled - 1)])

    def control(self, lap: list[int]) -> None:
        """The questions that a cache can blur, asked again with the caches off."""
        self.load(first=lap[0])
        self.driver.finish(Ending.DONE)
        self.lap = lap[:: math.ceil(len(lap) / CONTROL_LAP)]
        self.ask_of_repeats(self.budget, RISING_REPLAY_SHARE)
        if not self.leaks:
            self.new_inputs(self.budget)
        elif self.inspector.has_losses:
            self.teardown()  # which tests them

    def as_deployed(self, worker: Process, phase: Phase) -> None:
        """The first steps of a phase of the worker's, left alone."""
        self.lap = worker.lap(Phase.REPLAY) or [0]
        self.load(first=self.lap[0])
        self.driver.finish(Ending.DONE)
        self.warm()
        inputs = worker.inputs[worker.during(phase)][:MOST_STEPS].astype(int).tolist()
        leave_alone(self.driver, inputs, self.pace, once=True)
        self.driver.phase = Phase.TEARDOWN
        self.driver.read(Mark.LOADED, trim=True)

    # --- The order of the questions

    def ask_of_repeats(self, until: float, share: float) -> None:
        self.warm()
        # A ring of disguised pointers is best told from a leak if it fills after the first census.
        self.inspector.census_unless_current()
        if self.driver.process.start.role != Role.CONTROL:
            leave_alone(self.driver, self.lap, self.pace)
        after_fewest_laps = min(self.now() + FEWEST_LAPS * len(self.lap) * self.pace.step_seconds(), until)
        usual, rising = (max(self._after(part, until), after_fewest_laps) for part in (share, RISING_REPLAY_SHARE))
        self.replay(Phase.REPLAY, self.lap, usual, rising)
        self._ask_of_the_clock()
        growth = Growth(self.driver.process, provisional=True)
        self._drifts, self.driver.so_far = growth.drifts, ""
        self.leaks = bool(growth.leaks or growth.by_clock or self._ended_by_census)

    def _ask_of_the_clock(self) -> None:
        process = self.driver.process
        readings = process.select(Phase.REPLAY, Mark.LAP)
        suspects = {gauge for gauge, trend in trends_of(Series(process, readings, STEPS)).items() if trend.rising}
        suspects |= set(series.growing(trends_of(Series(process, readings, SECONDS))))
        if self._ended_by_census:
            suspects.add(LIVE)
        if suspects and len(readings) > 1 and not self.driver.crowded():
            idle(self.driver, list(suspects), IDLE_TIME * self.budget, self.trims)

    def _ask_of_one_input(self, until: float) -> None:
        if len(self.lap) <= 1 or self.driver.crowded() or not Growth(self.driver.process, provisional=True).leaks:
            return
        share = AFTER_A_PROOF if self._ended_by_census else ONE_INPUT_TIME
        until = min(self.now() + share * self.budget, until)
        lap = laps.greediest(self.driver.process, Phase.REPLAY, 1) or self.lap[:1]
        self.replay(Phase.ONE_INPUT, lap, until, until, ONE_INPUT_PATIENCE)

    def _ask_of_new_inputs(self, until: float, control_may_follow: bool) -> None:
        if self._ended_by_census:
            self.new_inputs(min(self.now() + AFTER_A_PROOF * self.budget, until))
        elif self.leaks:
            self.new_inputs(self._after(AFTER_A_LEAK, until))
        elif control_may_follow:
            self._try_and_recheck(NEW_INPUTS_BEFORE_CONTROL, RECHECK_BEFORE_CONTROL, until)
        else:
            self._try_and_recheck(NEW_INPUTS_SHARE, 1, until)

    def _try_and_recheck(self, new_share: float, recheck_share: float, until: float) -> None:
        least = LEAST_TIME * self.budget
        for_the_fewest = min(FEWEST_NEW * self.pace.step_seconds(), FOR_THE_FEWEST * self.budget)
        usual = max(self._after(new_share, until), self.now() + max(least, for_the_fewest))
        self.new_inputs(usual, until_if_losing=until)
        until = max(until, self.now() + least)
        # If it rises again, the reloads can go without: they are needed only to clear a run.
        self.recheck(max(self._after(recheck_share, until), self.now() + least), max(until, self.budget))

    def _ask_of_loads(self, before_control: bool) -> None:
        if self._ended_by_census and FEWEST_LOADS * self._load_seconds > max(AFTER_A_PROOF * self.budget, QUICK_LOADS):
            text = "The model was not loaded again, as the leak was proved already. A leak on loading would not show."
            return self.driver.record(Note(text))
        fits = self.pace.steps_in(max(self._load_seconds, STEPS_IN_A_LOAD * self.budget))
        lap = self.lap[: max(1, int(fits))]
        if self._outputs_vary:
            lap = []  # they would fill the process's caches a little further on each load
        until = self._after(RELOADS_BEFORE_CONTROL, self.budget) if before_control else self.budget
        Reloads(self.driver, self.inspector, self._drifts).run(self._first_input, lap, self._load_seconds, until)

    def answer(self, patience: float = 1) -> Answer:
        return Answer(self.driver, self.trusts_census, patience)

    def _after(self, share: float, end: float) -> float:
        """The time at which this share of what is left until `end` has passed."""
        return self.now() + share * (end - self.now())

    def _room_below(self, ceiling: float) -> float:
        return (ceiling - self.driver.in_use()) / self.driver.room()

    def _reserved_for_reloads(self) -> float:
        if not self.driver.can(Ability.RELOAD):
            return 0
        return min(MOST_RESERVED * self.budget, RESERVED_LOADS * self._load_seconds + RESERVED_BESIDES * self.budget)

    def _schedule_allowance(self) -> Allowance:
        usual = FOR_SHAPES if self.inputs.has_shapes else FOR_NUMBERS
        if self.request.steps:
            return Allowance(FOR_GIVEN_STEPS, usual.room)
        return usual

    # --- The phases

    def load(self, first: int = 0, from_the_smallest: bool = False) -> None:
        """With the first step, since runtimes put off much of their loading until then."""
        driver, started = self.driver, self.driver.budget.now()
        self._first_input = self.inputs.smallest() if from_the_smallest else first
        with driver.budget.aside():
            driver.phase = Phase.LOAD
            driver.load()
            driver.phase = Phase.SCHEDULE
            driver.run([self._first_input], laps=1, until=self.budget, room=1)
            driver.read(Mark.FIRST_STEP)
        self._load_seconds = driver.budget.now() - started
        self.start_seconds = driver.budget.now()  # with the imports
        self._loaded_level = driver.in_use()
        self._scheduled = 1  # positions of the schedule that have been run
        if from_the_smallest:
            self._scheduled = 0
            largest_shape.climb(driver, self.budget)

    def schedule(self, allowance: Allowance, takes_census: bool, length: int, input_at: Callable[[int], int]) -> None:
        driver = self.driver
        ceiling = driver.in_use() + allowance.room * driver.room()
        until = min(self.budget, self.now() + allowance.time * self.budget)
        if takes_census:
            self.inspector.begin()
        cut = None
        while self._scheduled < length and not (cut := cut or driver.crowded()):
            wanted = BATCH_FOR_EACH_CALLER * self.request.callers + int(BATCH_OF_DONE * self._scheduled)
            positions = range(self._scheduled, length)[: min(wanted, LARGEST_BATCH)]
            before = driver.last.step
            cut = driver.run(list(map(input_at, positions)), 1, until, self._room_below(ceiling))
            self._scheduled += driver.read(Mark.INPUTS).step - before
            if takes_census:
                self.inspector.after_batch()
        if takes_census and self.inspector.is_suspicious:
            self.inspector.end()
        driver.finish(cut if cut and self._scheduled < length else Ending.DONE)

    def choose_lap(self) -> list[int]:
        if not self.inputs.has_shapes:
            return list(range(min(self._scheduled, LAP, self.inputs.count or LAP)))
        fits = self.pace.steps_in(LAP_TIME * self.budget)
        added_by_a_step = (self.driver.in_use() - self._loaded_level) / self.driver.last.step
        if added_by_a_step > 0:
            fits = min(fits, LAP_ROOM * (self.driver.budget.cap - self._loaded_level) / added_by_a_step)
        is_slow = self.pace.steps_in(SLOW * self.budget) < fine_steps(self.inputs)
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
            # The outputs are new on most calls. Those of a few inputs repeat soonest, and small ones' most of all.
            self.lap = self.inputs.smallest_pair()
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
        return first - settled > LEAST_PER_SHAPE * len(self.lap)

    def replay(self, phase: Phase, lap: list[int], until: float, until_if_rising: float, patience: float = 1) -> None:
        driver = self.driver
        if driver.phase != phase:
            driver.phase = phase
            driver.read(Mark.LAP, self.trims)
            self.inspector.begin(with_census=phase != Phase.ONE_INPUT)
        first, answer = driver.last, self.answer(patience)
        drifts = [] if phase == Phase.ONE_INPUT else self._drifts
        is_open = False  # something moves, or nothing can be judged yet

        def batch() -> Ending | None:
            may_go_on = is_open or self.inspector.is_suspicious
            if may_go_on and answer.is_near_a_long_look(self.pace.step_seconds()):
                return self._replay_batch(lap, first, max(until_if_rising, self.budget))
            return self._replay_batch(lap, first, until_if_rising if may_go_on else until)

        def is_answered() -> bool:
            nonlocal is_open
            trends = self._noticed(Series(driver.process, driver.process.select(phase, Mark.LAP), STEPS, drifts))
            is_open = any(trend.rising or trend.falling or trend.creeping for trend in trends.values())
            if phase == Phase.REPLAY and not answer.still_needed():
                driver.so_far = _leak_so_far(trends)
            is_open |= self._outputs_vary and not any(trend.span for trend in trends.values())
            return answer.of_repeats(trends, self.inspector.is_suspicious, self.pace.step_seconds())

        ended = self._until_answered(answer, batch, is_answered)
        self._end_phase(answer, ended, lap)

    def _replay_batch(self, lap: list[int], first: Reading, until: float) -> Ending | None:
        driver = self.driver
        steps = self.pace.batch(driver.last.step - first.step)
        recent = driver.process.readings[-RECENT_READINGS:][0]
        new_outputs = driver.last.unsettled - recent.unsettled
        if self._outputs_vary and new_outputs:
            between_new_outputs = (driver.last.step - recent.step) / new_outputs
            # Quick steps do better to get their new outputs over with, for the first half of the time.
            is_early = driver.last.time - first.time < until - self.now()
            least = self.pace.worth_a_reading() if is_early else 0
            steps = min(steps, max(NEW_OUTPUTS_IN_A_BATCH * between_new_outputs, least))
        count = max(1, int(steps / len(lap)))
        fits = self.pace.steps_in(until + BATCH_OVERRUN * self.budget - self.now())
        if self.now() > until or count * len(lap) > fits:
            return Ending.TIME
        return self._run_laps(lap, count, until + LAP_OVERRUN * self.budget)

    def _run_laps(self, lap: list[int], count: int, until: float) -> Ending | None:
        cut = self.driver.run(self.pace.with_lead_in(lap), count, until, MOST_OF_THE_ROOM)
        self.driver.read(Mark.CUT if cut else Mark.LAP, self.trims)
        return cut

    def _until_answered(
        self, answer: Answer, batch: Callable[[], Ending | None], is_answered: Callable[[], bool]
    ) -> Ending:
        driver, budget = self.driver, self.driver.budget
        driver.seconds_left = lambda: self._seconds_left(answer)
        judged_at, judged_level = budget.now(), driver.in_use()
        while True:
            with budget.aside(0 if self.leaks else answer.seconds_to_spare()):
                if ended := driver.crowded() or batch():
                    return ended
            is_due = self.inspector.after_batch() or budget.now() - judged_at > JUDGE_EVERY * self.budget
            if is_due or driver.in_use() - judged_level > JUDGE_AFTER:
                if is_answered():
                    return Ending.ANSWERED
                judged_at, judged_level = budget.now(), driver.in_use()

    def _seconds_left(self, answer: Answer) -> float | None:
        """For the least evidence, and for the long look if one is under way."""
        steps = 0 if self.leaks else answer.still_needed()
        if self.driver.phase == Phase.REPLAY and self.driver.can(Ability.NEW_INPUTS):
            steps += LEAST[Phase.NEW_INPUTS].number
        if self.driver.so_far:
            return max(0, self.budget - self.now())
        return min(steps * self.pace.step_seconds(), self.driver.budget.spare) or None

    def _noticed(self, so_far: Series) -> Trends:
        """Its trends, having started the closer look that a rise in them calls for."""
        trends = trends_of(so_far)
        if ANONYMOUS in trends and trends[ANONYMOUS].rising:
            self.trims = True
        for live in (trends.get(LIVE), trends.get(GPU_LIVE)):
            if live and live.rising and not self.leaks:
                self.inspector.heap_is_rising(live)
        return trends

    def _end_phase(self, answer: Answer, ended: Ending, lap: list[int]) -> None:
        self.inspector.end(may_name=not answer.rests_on_census)
        if self._ended_by_census and ended == Ending.TIME:
            ended = Ending.ANSWERED  # it was kept short by choice, and not by the budget
        if answer.rests_on_census:
            self._ended_by_census = self.driver.phase
        self.driver.finish(ended, lap)

    def new_inputs(self, until: float, until_if_losing: float = 0) -> None:
        driver = self.driver
        driver.phase = Phase.NEW_INPUTS
        first = driver.read(Mark.INPUTS, self.trims)
        self.inspector.begin(with_census=not self.leaks)
        if not self.leaks and Growth(driver.process).filling(Phase.REPLAY):
            self.inspector.count_containers()  # beside a buffer, the curve may not show a small cache
        answer = self.answer()
        source = self.inputs.new(set(driver.process.inputs.astype(int).tolist()))
        times = SIGHTINGS if self._second_sighting_adds else 1
        share_of_room = AFTER_A_LEAK if self.leaks else NEW_INPUTS_ROOM
        ceiling = driver.in_use() + share_of_room * driver.room()

        def batch() -> Ending | None:
            count = max(1, int(self.pace.batch(driver.last.step - first.step) / times))
            taken = list(itertools.islice(source, count))
            if not taken:
                return Ending.EXHAUSTED
            end = max(until, until_if_losing) if self.inspector.wants_more_intervals else until
            return self._run_new(taken, times, end, self._room_below(ceiling))

        def so_far() -> Series:
            return Series(driver.process, series.new_input_readings(driver.process), INPUTS, self._drifts)

        def is_answered() -> bool:
            return answer.of_new_inputs(self._noticed(so_far()), self.inspector.is_suspicious, self.leaks)

        ended = Ending.TIME
        if first.inputs == self.inputs.count:
            ended = Ending.EXHAUSTED
        elif self.now() < until:
            ended = self._until_answered(answer, batch, is_answered)
        self._end_phase(answer, ended, [])
        self._new_inputs_add = any(trend.rising for trend in trends_of(so_far()).values())
        if self.leaks and not self._ended_by_census and LIVE in series.growing(trends_of(so_far())):
            self.inspector.census(names=True)  # a cache grows beside the leak, and has a holder of its own

    def _run_new(self, taken: list[int | None], times: int, until: float, room: float) -> Ending | None:
        inputs = [i for i in taken if i is not None]
        cut = None
        if inputs:
            cut = self.driver.run(_each(inputs, times), 1, until, room)
        shapes_ran_out = None in taken and not cut
        self.driver.read(Mark.LAST_SHAPE if shapes_ran_out else Mark.INPUTS, self.trims)
        if room <= 0:
            return cut or Ending.MEMORY
        return cut

    def recheck(self, until: float, until_if_rising: float) -> None:
        """A cache adds nothing the second time. A leak that the lap did not set off adds as much again."""
        driver = self.driver
        if driver.crowded() or not driver.can(Ability.REPLAY):
            return
        lap = self._lap_to_recheck(until)
        if not lap:
            return
        driver.phase = Phase.RECHECK
        before = driver.read(Mark.INPUTS, self.trims)
        self.inspector.begin()
        cut = self._run_laps(lap, 1, until_if_rising)
        rose = self._rose_since(before)
        self.inspector.after_batch()
        if rose and not self.inspector.is_suspicious:
            self.inspector.count_containers(series.change(LIVE, before, driver.last) or 0)
            second_sighting = driver.last
            for number in range(LAPS_BEFORE_A_CENSUS):
                cut = cut or driver.crowded() or self._run_laps(lap, 1, until_if_rising)
                if number == 0 and driver.budget.spare and not (rose := self._rose_since(second_sighting)):
                    break
        is_quiet = not rose and not self.inspector.is_suspicious
        enough = LEAST[Phase.NEW_INPUTS].number if driver.budget.spare else fine_steps(self.inputs)
        if cut or (is_quiet and len(lap) >= enough):
            self.inspector.end(may_name=not is_quiet)
            return driver.finish(cut or Ending.ANSWERED, lap)
        self.replay(Phase.RECHECK, lap, until, until_if_rising, RECHECK_PATIENCE)

    def _rose_since(self, before: Reading) -> bool:
        process = self.driver.process
        rose, new = series.risen(process, before, self.driver.last, self._drifts), process.select(Phase.NEW_INPUTS)
        if rose.get(ANONYMOUS, 0) < CREEP * (series.change(ANONYMOUS, new[0], new[-1]) or 0):
            rose.pop(ANONYMOUS, None)
        return bool(rose)

    def _lap_to_recheck(self, until: float) -> list[int]:
        process = self.driver.process
        stretch = laps.stretch_that_rose(process, self.lap, self._drifts)
        steps = self.pace.steps_in(until - self.now())
        if self._outputs_vary:
            return laps.greediest(process, Phase.NEW_INPUTS, laps.SHORTEST_LAP) if steps >= QUICK_OUTPUTS else []
        new = process.select(Phase.NEW_INPUTS)
        added = (series.change(LIVE, new[0], new[-1]) or 0) / max(1, new[-1].inputs - new[0].inputs)
        if added > 0:
            steps = min(steps, self.driver.room() / added)
        return laps.widest(process, stretch, int(steps / RECHECK_LAPS))

    def teardown(self) -> None:
        driver = self.driver
        driver.phase = Phase.TEARDOWN
        if note := unmeasured_peers(driver.subject):
            driver.record(Note(note))
        driver.read(Mark.LOADED, trim=True)
        if self.inspector.has_losses:
            are_many = driver.process.censuses[-1].census.own.young >= FEWEST_BLOCKS
            self.inspector.census(names=are_many)  # the second look that the latest losses need
        if driver.can(Ability.RELOAD):
            driver.teardown()
            if self.inspector.has_losses:
                self.inspector.census()  # what teardown freed was never lost
        self.inspector.finish()
        if self._ended_by_census:
            growth = Growth(driver.process)
            families = (growth.lost, growth.lost_in_children)
            self.was_misled = not any(family.piling(STEPS, self._ended_by_census) for family in families)


def _leak_so_far(trends: Trends) -> str:
    for gauge, trend in sorted(series.growing(trends).items(), key=lambda each: (not each[0].is_count, -each[1].rate)):
        return f"so far a leak of {rate(trend.rate, gauge.resource, 'step')}, unless a buffer is filling"
    return ""


def _each(inputs: list[int], times: int) -> list[int]:
    return [i for i in inputs for _ in range(times)]
