"""The real experiment on a simulated subject, with a clock, a process tree and a census that are only numbers.

A `Program` says what a step does to memory. It has the behaviours of benchmarks/generator.py that need no real heap.
"""

import copy
import itertools
import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from kit.core.evidence.levels import Evidence
from kit.core.protocol.budget import Budget, Ended
from kit.core.protocol.driver import Driver
from kit.core.protocol.experiment import Experiment
from kit.core.protocol.inputs import Inputs, Listed
from kit.core.protocol.limits import limits_met
from kit.core.protocol.subject import Subject
from kit.core.record import gauges
from kit.core.record.container import Container
from kit.core.record.entries import USUAL_ABILITIES, Census, Cohort, End, Losses, ProcessStart, Steps
from kit.core.record.header import Header, Machine, ModelFacts, PlanFacts
from kit.core.record.recording import Recording
from kit.core.record.words import Ending, HeapSampler, Outcome, Role
from kit.core.request import Request
from kit.core.run import Run
from kit.core.verdict.pinning import free_space_piles_up

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
AT_THE_START = 20 * MiB
SCHEDULE_OF_A_MODEL = 100  # steps
# Each cost as a number of steps, so that a slower machine is slower at everything.
COSTS = SimpleNamespace(start=200, load=100, reading=1, census=40)


class Clock:
    def __init__(self):
        self.time = 0.0

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


class Program:
    """`model` is what teardown frees, and `process` what it does not. Both hold sizes in bytes, under any key."""

    def __init__(self, step=None, load=None, each_second=0, noise=0, figures=None, entries=(), size=None, own_peak=0):
        """`noise` is the most that a step leaves live until the next.

        `figures` gives any other gauges at a reading, from the program and the time. `entries` go into the recording.
        `size` gives that of an input, and a step takes `own_peak` bytes for each unit of it while it lasts.
        """
        self.figures, self.entries = figures or (lambda p, now: {}), list(entries)
        self.step, self.load, self.each_second, self.noise = step, load, each_second, noise
        self.size, self.own_peak = size, own_peak
        self.model, self.process, self.containers = {}, {}, {}
        self.output = ""  # the shape of the latest step's
        self.kept = self.lost = self.lost_blocks = self.descriptors = self.calls = 0
        self.free_resident = self.pinned = self.garbage = self.passing = 0
        self.in_disguise = False  # whether teardown frees what looks lost
        self.dice = random.Random(0)

    def lose(self, size):
        self.lost += size
        self.lost_blocks += 1

    def keep(self, size):
        self.kept += size

    def cache(self, key, size):
        if key not in self.model:
            self.model[key] = size
            self.keep(size)

    def cache_at_most(self, capacity, key, size):
        """The oldest entry makes room."""
        self.cache(key, size)
        if len(self.model) > capacity:
            self.keep(-self.model.pop(next(iter(self.model))))

    def append(self, name, size, bound=None, is_opaque=False):
        """To a container that a count can see."""
        container = self.containers.setdefault(name, Container(name, 0, 0, size, bound, is_opaque))
        if container.entries != bound:
            container.entries += 1
            self.keep(size)


class Shapes(Inputs):
    """A model's inputs. Each has a shape of its own, until the pool runs out and only the values are new."""

    has_shapes = has_sizes = True

    def __init__(self, steps, pool):
        super().__init__(steps or SCHEDULE_OF_A_MODEL)
        self.pool = pool

    def scheduled(self, position):
        return position

    def new(self, used):
        shapes = (i for i in range(self.pool) if i not in used)
        return itertools.chain(shapes, [None], itertools.count(max(max(used) + 1, self.pool)))

    def may_be_largest(self, calls):
        return [self.pool - 1, *range(min(self.pool, 1000))]

    def size(self, i):
        return 1 + i % self.pool

    def item(self, i):
        return i, [[self.size(i)]], i


class Simulated(Subject):
    abilities = USUAL_ABILITIES

    def __init__(self, program, inputs, budget, step_seconds, costs):
        self.program, self.budget, self.step_seconds, self.costs = program, budget, step_seconds, costs
        self.inputs = inputs
        self.tree = SimpleNamespace(own=[], children=set(), find_children=lambda at_once=False: None)
        self.probes = [self.read]
        self.rows, self.cohorts, self.counted = [], [], []
        self.peak = 0

    def sizes(self, inputs):
        return list(map(self.program.size, inputs)) if self.program.size else []

    def reset_peak(self):
        self.peak = 0
        return True

    def take(self, steps):
        self.budget.clock.sleep(steps * self.step_seconds)

    def live(self):
        p = self.program
        by_the_clock = int(self.budget.now() * 10) * p.each_second // 10
        return AT_THE_START + p.kept + p.lost + p.garbage + p.passing + by_the_clock + sum(p.process.values())

    def resident(self):
        rss = (self.live() + self.program.free_resident) // 4096 * 4096
        return {gauges.RSS: rss, gauges.ANONYMOUS: rss}

    def huge_pages(self):
        return {}

    def read(self, tree, known):
        self.take(self.costs.reading)
        p = self.program
        garbage, p.garbage = p.garbage, 0
        counts = {gauges.DESCRIPTORS: 5 + p.descriptors, gauges.THREADS: 1, gauges.GARBAGE: garbage}
        counts |= {gauges.CHILD_DESCRIPTORS: 0, gauges.CHILD_THREADS: 0, gauges.MALLOC: self.live() + p.pinned}
        self.peak = counts[gauges.PEAK] = max(self.peak, self.resident()[gauges.RSS])
        counts |= p.figures(p, self.budget.now())
        return {**self.resident(), **counts, gauges.LIVE: self.live(), gauges.ALLOCATED: self.live(), gauges.FREED: 0}

    def describe(self, role):
        return ProcessStart(role, heap=HeapSampler.LEDGER)

    def descriptor_limit(self):
        return 1e6

    def start(self):
        self.take(self.costs.start)
        return []

    def load(self):
        self.take(self.costs.load)
        if self.program.load:
            self.program.load(self.program)

    def teardown(self):
        self.program.model, self.program.containers, self.program.kept = {}, {}, 0
        if self.program.in_disguise:
            self.program.lost = self.program.lost_blocks = 0
            self.cohorts = []

    def trim(self):
        self.program.free_resident = 0
        return {}

    def run(self, inputs, laps, limits):
        until = self.budget.now() + limits.seconds
        for i in list(inputs) * laps:
            self.program.calls += 1
            if self.program.step:
                self.program.step(self.program, i)
            self.program.passing = self.program.dice.randint(0, self.program.noise) if self.program.noise else 0
            self.take(1)
            rss = self.resident()[gauges.RSS]
            self.peak = max(self.peak, rss + (self.program.own_peak and self.program.own_peak * self.program.size(i)))
            self.rows.append((i, self.live(), rss, self.program.output))
            if rss > limits.memory:
                return Ending.MEMORY
            if self.budget.now() > until:
                return Ending.TIME
        self.budget.check_stop()

    def take_entries(self, phase):
        if not self.rows:
            entries, self.program.entries = self.program.entries, []
            return entries
        (inputs, live, rss, outputs), self.rows = zip(*self.rows, strict=True), []
        figures = {gauges.ALLOCATED: live, gauges.FREED: [0] * len(live), gauges.RSS: rss}
        shapes = [str(self.inputs.size(i)) for i in inputs] if self.inputs.has_shapes else None
        return [Steps(phase, inputs, [self.step_seconds * 1e9] * len(inputs), figures, shapes, outputs)]

    def count_containers(self):
        return {name: container.entries for name, container in self.program.containers.items()}

    def grown_containers(self, lengths):
        gains = [replace(each, added=each.entries - lengths[name]) for name, each in self.program.containers.items()]
        return sorted((each for each in gains if each.added), key=lambda each: -each.added * each.entry_bytes)

    def census_taker(self, consent):
        return SimpleNamespace(take=self.census, naming_seconds=0)

    def census(self, phase, names):
        self.take(self.costs.census)
        p = self.program
        if self.counted and p.lost > self.counted[-1][0]:
            lost, blocks = p.lost - self.counted[-1][0], p.lost_blocks - self.counted[-1][1]
            self.cohorts.append(Cohort(len(self.counted), lost, blocks, lost))
        self.counted.append((p.lost, p.lost_blocks))
        own = Losses(p.lost_blocks - self.counted[0][1], list(self.cohorts))
        return Census(phase, self.live(), p.lost, p.free_resident, 0, own, Losses())


def simulate(
    program,
    step_seconds=0.005,
    progress=lambda now: None,
    stop=None,
    costs=None,
    deployed=None,
    count=None,
    pool=None,
    control=None,
    cache_share=0,
    **options,
):
    """`deployed` is the program with Python's own allocator, and `control` with a `cache_share` of its caches.

    A `count` limits its inputs. With a `pool`, it is a model that has so many input shapes.
    """
    request, clock = Request.of("simulated.py", **options), Clock()
    model = ModelFacts("onnxruntime", "random", pool, {}, {}, [], [], []) if pool else None
    recording = Recording(
        Header(None, None, request, PlanFacts(max_memory=request.max_memory or 4 * GiB, model=model), Machine())
    )
    budget = Budget(request.longest_seconds, request.max_memory or 4 * GiB, stop, request.seconds_to_look, clock)
    costs, writer = (
        SimpleNamespace(**vars(COSTS) | (costs or {})),
        SimpleNamespace(recording=recording, add=recording.add),
    )

    def started(program, role):
        inputs = Listed(request.steps, count) if count else Inputs(request.steps)
        inputs = Shapes(request.steps, pool) if pool else inputs
        driver = Driver(Simulated(program, inputs, budget, step_seconds, costs), inputs, budget, writer, progress)
        driver.start(role, cache_share * (role == Role.CONTROL))
        return Experiment(driver, request, budget.seconds, role != Role.RETRY, can_scale=cache_share > 0)

    try:
        afresh, first = copy.deepcopy(program), started(program, Role.MAIN)
        first.run()
        if first.was_misled:
            started(afresh, Role.RETRY).run()
        if control:
            started(control, Role.CONTROL).control(recording.main, first.warmth, looks_for_a_leak=True)
        if deployed and (free := free_space_piles_up(Evidence(recording))):
            started(deployed, Role.DEPLOYED).as_deployed(recording.main, free.phase)
        recording.add(End(Outcome.FINISHED, limits_met(recording.main, budget), budget.now(), complete=True))
    except Ended as ended:
        recording.add(End(ended.how, str(ended), budget.now()))
    return Run(recording, None)


def soak(program, calls):
    """The peak of RSS in a bare run, each of whose calls has a new input."""
    peak = 0
    for i in range(calls):
        program.step(program, i)
        own = program.own_peak and program.own_peak * program.size(i)
        peak = max(peak, AT_THE_START + program.kept + program.lost + own)
    return peak


def steps_by_phase(run):
    return Counter(run.recording.main.phase_names.tolist())
