"""A recording's evidence tables, and how high memory stood at the turning points of its run."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from kit.core.record.entries import ProcessStart, Reading
from kit.core.record.gauges import ALLOCATED, ANONYMOUS, LIVE, MAPPED, Judged
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Mark, Phase
from kit.core.units import KiB, MiB

from .corrections import FEWEST_TRIMMED
from .observed import Observed
from .series import EXPLAINS, INPUTS, SHAPES, change
from .table import Repeats, Table
from .trend import FEWEST_TO_GROW, Trend

# An input's steps are uneven if their middle half spans this share of the larger, and more than a few small objects do.
UNEVEN_BETWEEN, UNEVEN_SHARE, UNEVEN_BYTES = (25, 75), 1 / 4, KiB
UNEVEN_INPUTS = 1 / 2  # the work is uneven if more than this share of the inputs are
UNEVEN_SAMPLE = 2048  # steps, which give each input of a lap 64
LARGE_POOL = 64 * MiB  # generated code and thread stacks seldom take more


class Evidence:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.main = recording, recording.main
        model = recording.plan.model
        self.table = Table(self.main, model.pool if model else math.inf)
        self.control = Table(recording.control or Process(ProcessStart()))  # with the runtime's caches small, or off
        self.observed = Observed(self.main, Phase.LOG if recording.request.mode == "read" else Phase.WATCH)
        self.new_work = SHAPES if self.main.has_shapes else INPUTS  # what fills a cache
        self.imported = self.main.first(Mark.IMPORT)
        self.first_step = self.main.first(Mark.FIRST_STEP)
        self.loaded = self.main.first(Mark.LOADED)
        self.torn_down = self.main.first(Mark.TEARDOWN)

    @property
    def is_observed(self) -> bool:
        """It is of a watch or a log, and `observed` is its only row."""
        return self.recording.request.mode != "run"

    @property
    def repeats(self) -> tuple[Repeats, Repeats, Repeats]:
        """The rows in which growth is a leak."""
        return self.table.replay, self.table.recheck, self.control.replay

    def cleared_by_control(self, gauge: Judged) -> bool:
        """Only a control that would have shown the replay's rise can say that the caches made it."""
        control, replay = self.control.replay.trends.get(gauge), self.table.replay.trends.get(gauge)
        if control is None or not control.flat:
            return False
        return replay is None or not replay.rising or control.limit <= replay.rate

    @cached_property
    def while_loaded(self) -> list[Reading]:
        """The readings of the first load, from its first step on, without those of the largest inputs."""
        if self.first_step is None:
            return []
        later = [reading for reading in self.main.readings if reading.time >= self.first_step.time]
        others = (Phase.RELOAD, Phase.LARGEST)
        return [reading for reading in later if reading.phase not in others and reading.after != Mark.TEARDOWN]

    def leaked(self, gauge: Judged, reading: Reading | None) -> float:
        """How much of the growth up to a reading is a leak's."""
        if reading is None or self.first_step is None:
            return 0
        per_step, per_second = self.table.replay.growing.get(gauge), self.table.idle.growing.get(gauge)
        if per_step is None and per_second is None:
            return self._leaked_on_later_inputs(gauge, reading)
        grown = max(0, change(gauge, self.first_step, reading) or 0)
        expected = 0.0
        if per_step and (per_step.stairs or (gauge is LIVE and self.table.replay.true_rate)):
            return grown
        if per_step:
            expected += per_step.rate * reading.step
            alone = [each for each in self.main.select(Phase.ONE_INPUT) if each.step <= reading.step]
            if alone:  # that was the input which leaks most
                usual = per_step.rate * (alone[-1].step - alone[0].step)
                expected += max(0, (change(gauge, alone[0], alone[-1]) or 0) - usual)
        if per_second:
            expected += per_second.rate * (reading.time - self.first_step.time)
        return min(grown, expected)

    def _leaked_on_later_inputs(self, gauge: Judged, reading: Reading) -> float:
        new = self.main.select(Phase.NEW_INPUTS)
        if not new or reading.step <= new[0].step:
            return 0
        grown = max(0, change(gauge, new[0], reading) or 0)
        expected = 0.0
        if leak := self.table.recheck.growing.get(gauge):
            expected = leak.rate * (reading.step - new[0].step)
        if gauge is LIVE and (lost := self.table.new_inputs.lost):
            inputs = min(reading.inputs - new[0].inputs, lost.span if lost.has_stopped else math.inf)
            expected = max(expected, lost.rate * inputs)
        return min(grown, expected)

    def outside_malloc(self, start: Reading | None, end: Reading | None) -> float:
        """Growth in anonymous resident memory, after a trim, that live blocks do not explain and new mappings do."""
        resident = change(ANONYMOUS, start, end) or 0
        unexplained = resident - max(0, change(LIVE, start, end) or 0)
        mapped = change(MAPPED, start, end)
        if mapped is not None:
            unexplained = min(unexplained, mapped)
        return max(0, unexplained)

    def kept_by_process(self, gauge: Judged) -> float | None:
        """How much of the growth after the first step outlived the model. A second load starts that much higher."""
        again = self.main.select(Phase.RELOAD, Mark.FIRST_STEP)
        if not again or (kept := change(gauge, self.first_step, again[0])) is None:
            return None
        left = change(gauge, self.imported, self.torn_down)
        if left is not None:
            kept = min(kept, left)
        return max(0, kept)

    @cached_property
    def in_private_pool(self) -> float:
        """Resident growth outside malloc, if it is much and is most of the growth; otherwise 0."""
        if not self.while_loaded or LIVE not in self.while_loaded[0]:
            return 0
        most = max(self.while_loaded, key=lambda reading: reading.rss)
        outside = self.outside_malloc(self.imported, most)
        if outside >= max(LARGE_POOL, EXPLAINS * (change(ANONYMOUS, self.imported, most) or 0)):
            return outside
        return 0

    @cached_property
    def untrimmed_creep(self) -> Trend | None:
        """A slight, even rise of RSS on new inputs, which ended before trims could tell it from malloc's free pages."""
        trend = self.table.new_inputs.trends.get(ANONYMOUS)
        if trend is None or not trend.too_short or not (self.loaded and self.loaded.trimmed and LIVE in self.loaded):
            return None
        trims = sum(bool(reading.trimmed) for reading in self.main.select(Phase.NEW_INPUTS))
        return trend if trims < FEWEST_TRIMMED else None

    @cached_property
    def work_is_uneven(self) -> bool:
        """Whether one input allocated very different amounts from lap to lap. Only a workload's can."""
        steps = np.flatnonzero(self.main.during(Phase.REPLAY))[-UNEVEN_SAMPLE:]
        if self.main.has_shapes or self.recording.request.callers > 1 or not len(steps):
            return False
        allocated = self.main.column(ALLOCATED)
        amounts, inputs = allocated[steps] - allocated[steps - 1], self.main.inputs[steps]
        uneven = []
        for i in np.unique(inputs):
            low, high = np.percentile(amounts[inputs == i], UNEVEN_BETWEEN)
            uneven.append(high - low > max(UNEVEN_BYTES, UNEVEN_SHARE * high))
        return bool(np.mean(uneven) > UNEVEN_INPUTS) and len(steps) >= FEWEST_TO_GROW * len(uneven)
