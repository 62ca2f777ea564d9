"""Gives a subject its commands within the budget, and writes what comes of them to the recording."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kit.core.evidence.series import change
from kit.core.evidence.table import Table
from kit.core.record import gauges
from kit.core.record.entries import Entry, Item, Items, Note, PhaseEnd, Reading, Steps
from kit.core.record.file import Writer
from kit.core.record.gauges import Figures, Gauge
from kit.core.record.recording import Process, held_elsewhere
from kit.core.record.words import Ability, Ending, Mark, Outcome, Phase, Role
from kit.core.samplers import outside

from .batch import Limits
from .budget import CHECK_EVERY, Budget, Ended
from .inputs import Inputs
from .progress import Progress
from .subject import Subject

MOST_OF_THE_ROOM = 0.9  # what one batch may take at most; the rest lets its phase end in good order
WRITE_EVERY = 0.25  # seconds; a killed parent loses no more than this
LARGE_BATCH = 128  # steps; only quick ones come so many at once, and their own time is less than what they cost
MOST_ITEMS = 500  # of a model's inputs are recorded: enough to write a reproducer from the recording alone

# A leak has nearly used a resource up at these levels, and the rest of the run needs some too.
NEARLY_FULL = 0.95  # of the memory cap, and of the usable descriptors
USABLE_DESCRIPTORS = 0.8  # of the process's limit; loading opens files as well
SPARE_DESCRIPTORS = 8  # a batch may always open this many, so that it makes some progress
MOST_DESCRIPTORS = 8192  # listing more makes each reading slow
MOST_THREADS = 2000  # containers often allow about 4,000
MOST_REGIONS = 30_000  # the kernel allows 65,530 by default


class Driver:
    def __init__(
        self, subject: Subject, inputs: Inputs, budget: Budget, writer: Writer, report: Callable[[Progress], None]
    ) -> None:
        self.subject, self.inputs, self.budget = subject, inputs, budget
        self.phase = Phase.IMPORT
        self.steps = 0
        self.trims = False  # before each reading. That changes RSS, so it starts only when RSS itself is in question.
        self.callers, self.max_growth = writer.recording.request.callers, writer.recording.request.max_growth
        self.quick_step_seconds = 0.0  # by the wall clock, over the latest batch that was large
        self.usable_descriptors = math.inf
        self.seconds_left: Callable[[], float | None] = lambda: None
        self.so_far = ""
        self._writer, self._report = writer, report
        self._written = -math.inf
        self._scratch = 0.0
        self._sizes: dict[int, float] = {}
        self._peak, self._peak_was_reset = 0.0, False
        self._after_repeats: Table | None = None

    @property
    def process(self) -> Process:
        return self._writer.recording.processes[-1]

    @property
    def last(self) -> Reading:
        return self.process.readings[-1]

    def table(self) -> Table:
        """Of the evidence so far."""
        table = Table(self.process, is_provisional=True)
        if self._after_repeats:
            table.replay, table.idle = self._after_repeats.replay, self._after_repeats.idle
        return table

    def close_the_repeats(self) -> Table:
        """Every later row builds on the replay's and the idle phase's, which need not be judged again for each."""
        self._after_repeats = self.table()
        return self._after_repeats

    def can(self, ability: Ability) -> bool:
        return ability in self.subject.abilities

    def start(self, role: Role, cache_share: float = 0) -> None:
        """Both readings are trimmed, so that what the imports freed is never counted later."""
        self.budget.meanwhile = lambda: None
        before = None
        try:
            before = self._take_reading(Mark.START, trim=True)
            warnings = self.subject.start()
        finally:
            self._writer.add(replace(self.subject.describe(role), cache_share=cache_share))
            if before:
                self._writer.add(before)
        self.budget.meanwhile = self._keep_up
        if role == Role.MAIN:
            for warning in warnings:
                self._writer.add(Note(warning))
        self.usable_descriptors = USABLE_DESCRIPTORS * self.subject.descriptor_limit()
        self.read(Mark.IMPORT, trim=True)

    def load(self) -> None:
        began = self.budget.now()
        self.subject.load()
        self.budget.note_call(self.budget.now() - began)
        self.read(Mark.LOAD)

    def teardown(self) -> None:
        self.subject.teardown()
        self.read(Mark.TEARDOWN, trim=True)

    def run(self, inputs: Sequence[int], laps: int, until: float, room: float) -> Ending | None:
        """Run until that time, in a share of the memory and descriptors that are left. Says what cut it."""
        used, descriptors = self.in_use(), self.last[gauges.DESCRIPTORS]
        limits = Limits(
            seconds=until - self.budget.now(),
            memory=used + room * (self.budget.cap - used - self._held_elsewhere()),
            descriptors=descriptors + SPARE_DESCRIPTORS + room * (self.usable_descriptors - descriptors),
            more_on_the_gpu=self._gpu_allowance(room),
        )
        self._record_items(inputs)
        self.sizes_of(inputs)
        began, before = self.budget.now(), self.steps
        try:
            return self.subject.run(inputs, laps, limits)
        finally:
            self._write_pending()
            made = self.steps - before
            if made >= LARGE_BATCH:
                self.quick_step_seconds = (self.budget.now() - began) / made

    def sizes_of(self, inputs: Sequence[int]) -> dict[int, float]:
        """Of those whose size is known."""
        unknown = [i for i in dict.fromkeys(inputs) if i not in self._sizes]
        found = map(self.inputs.size, unknown) if self.inputs.has_sizes else self.subject.sizes(unknown)
        self._sizes.update(zip(unknown, found, strict=False))
        return {i: self._sizes[i] for i in inputs if i in self._sizes}

    def reset_peak(self) -> None:
        """The next reading then also has the peak since now."""
        self._peak_was_reset = self.subject.reset_peak()

    def _gpu_allowance(self, share: float) -> float:
        room = self.budget.gpu.room(self.subject.tree)
        return room if math.isinf(room) else share * room

    def _record_items(self, inputs: Sequence[int]) -> None:
        will_be_replayed = self.phase in (Phase.WARM, Phase.RECHECK)
        if not self.inputs.has_shapes or (len(self.process.items) >= MOST_ITEMS and not will_be_replayed):
            return
        unknown = [i for i in dict.fromkeys(inputs) if i not in self.process.items]
        if unknown:
            self._writer.add(Items([Item(*self.inputs.item(i)) for i in unknown[:MOST_ITEMS]]))

    def wait(self, seconds: float) -> None:
        until = self.budget.now() + seconds
        while self.budget.now() < until:
            self.budget.clock.sleep(min(CHECK_EVERY, seconds))
            self.budget.check(self.subject.tree, silent_for=0)

    @contextlib.contextmanager
    def as_scratch(self) -> Iterator[None]:
        """What the kit's own work inside the subject leaves resident is noted, so that the subject is not blamed."""
        before = self._resident()
        yield
        self._scratch += max(0, self._resident() - before)

    def _resident(self) -> float:
        with contextlib.suppress(*outside.UNREADABLE):  # the next reading says what became of it
            return self.subject.resident()[gauges.RSS]
        return 0

    def record(self, entry: Entry) -> None:
        self._writer.add(entry)

    def fingerprint(self, inputs: list[int]) -> None:
        if fingerprint := self.subject.fingerprint(inputs):
            self._writer.add(fingerprint)

    def read(self, after: Mark, trim: bool = False) -> Reading:
        self._writer.add(self._take_reading(after, trim))
        self._write_pending()
        self._keep_up()
        return self.last

    def finish(self, ended: Ending, lap: Sequence[int] = ()) -> None:
        self._writer.add(PhaseEnd(self.phase, ended, list(lap)))

    def in_use(self) -> float:
        """The larger of resident and live bytes, at the latest reading."""
        resident = self.last.trimmed.get(gauges.RSS, self.last.rss)
        return max(resident, self.last.figures.get(gauges.LIVE, 0))

    def room(self) -> float:
        return self.budget.cap - self.in_use()

    def ceiling(self, share: float) -> float:
        """The level at which this share of the room will have been used."""
        return self.in_use() + share * self.room()

    def share_below(self, ceiling: float) -> float:
        return (ceiling - self.in_use()) / self.room()

    def crowded(self) -> Ending | None:
        """A resource that a leak has nearly used up."""
        if self.budget.is_above(self.in_use() + self._held_elsewhere(), NEARLY_FULL):
            return Ending.MEMORY
        if self.budget.gpu.above(self.subject.tree, NEARLY_FULL):
            return Ending.GPU_MEMORY
        descriptors = max(self.last[gauges.DESCRIPTORS], self.last[gauges.CHILD_DESCRIPTORS])
        if descriptors > min(NEARLY_FULL * self.usable_descriptors, MOST_DESCRIPTORS):
            return Ending.DESCRIPTORS
        if self.last[gauges.THREADS] + self.last[gauges.CHILD_THREADS] > MOST_THREADS:
            return Ending.THREADS
        if self.last.figures.get(gauges.REGIONS, 0) > MOST_REGIONS:
            return Ending.MAPPINGS
        return None

    def _held_elsewhere(self) -> float:
        """Memory that counts against the cap, and is not in the subject's RSS."""
        left_on_tmpfs = max(0, change(gauges.TMPFS, self.process.first(Mark.IMPORT), self.last) or 0)
        return held_elsewhere(self.last) + left_on_tmpfs

    def _take_reading(self, after: Mark, trim: bool) -> Reading:
        tree = self.subject.tree
        tree.find_children(at_once=after not in (Mark.LAP, Mark.INPUTS, Mark.WAIT))
        figures: dict[Gauge, float] = {}
        trimmed: Figures = {}
        try:
            for probe in self.subject.probes:
                figures |= probe(tree, figures)
            if trim and self.can(Ability.TRIM):
                trimmed = self._trimmed()
        except outside.UNREADABLE as error:
            with contextlib.suppress(*outside.UNREADABLE):
                self.subject.probes[0](tree, {})  # if the subject has died, a probe on its inside says how
            raise Ended(Outcome.UNREADABLE, f"The process's figures could not be read ({error}).") from None
        if gauges.PEAK in figures:
            figures |= self._peaks(figures[gauges.PEAK])
        if self._scratch:
            figures[gauges.SCRATCH] = self._scratch
        if trimmed:
            self._scratch = 0
        return Reading(self.phase, after, round(self.budget.now(), 4), figures, trimmed)

    def _peaks(self, by_the_kernel: float) -> Figures:
        """A reset must not make the peak of the whole run fall."""
        self._peak = max(self._peak, by_the_kernel)
        recent = {gauges.RECENT_PEAK: by_the_kernel} if self._peak_was_reset else {}
        self._peak_was_reset = False
        return {gauges.PEAK: self._peak, **recent}

    def _trimmed(self) -> Figures:
        inside = self.subject.trim()
        if inside is None:
            return {}
        figures = {**inside, **self.subject.resident(), **self.subject.huge_pages()}
        figures.pop(gauges.PEAK, None)  # no trim lowers that
        return figures

    def _keep_up(self) -> None:
        """Write and report as a long batch goes on."""
        if self.budget.now() - self._written > WRITE_EVERY:
            self._written = self.budget.now()
            self._write_pending()
            recording = self._writer.recording
            self._report(
                Progress(self.phase.value, self._written, self.steps, recording, self.seconds_left(), self.so_far)
            )

    def _write_pending(self) -> None:
        for entry in self.subject.take_entries(self.phase):
            if isinstance(entry, Steps):
                self.steps += len(entry.inputs)
                self.budget.note_call(max(entry.nanoseconds) / 1e9)
                if self._sizes:
                    sizes = list(map(self._sizes.get, entry.inputs))
                    entry = replace(entry, figures={**entry.figures, gauges.SIZE: sizes})
            self._writer.add(entry)
