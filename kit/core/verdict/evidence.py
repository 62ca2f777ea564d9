"""The trends and levels of a recording that every finding draws on, each worked out once."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property

import numpy as np

from kit.core.evidence import series
from kit.core.evidence.corrections import FEWEST_TRIMMED, over_loads, trends_of
from kit.core.evidence.growth import Growth
from kit.core.evidence.lost import Piling
from kit.core.evidence.series import EXPLAINS, INPUTS, SHAPES, Series, Trends, change
from kit.core.evidence.trend import FEWEST_TO_GROW, Trend
from kit.core.record.entries import ProcessStart, Reading
from kit.core.record.gauges import ALLOCATED, ANONYMOUS, LIVE, MAPPED, Judged
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Ending, Mark, Phase, Role
from kit.core.units import KiB, MiB

# Loads are judged from the teardown of the first and two more.
FEWEST_LOADS = 3
# New inputs or shapes, for any claim about what they add. The first few of any program start things that are lazy.
FEWEST_NEW = 12
# An input's steps are uneven if their middle half spans this share of the larger, and more than a few small objects do.
UNEVEN_BETWEEN, UNEVEN_SHARE, UNEVEN_BYTES = (25, 75), 1 / 4, KiB
UNEVEN_INPUTS = 1 / 2  # the work is uneven if more than this share of the inputs are
UNEVEN_SAMPLE = 2048  # steps, which give each input of a lap 64
LARGE_POOL = 64 * MiB  # generated code and thread stacks seldom take more


class Source(StrEnum):
    """Where repeated work was done. A finding gives this as its `phase`."""

    REPLAY = Phase.REPLAY.value
    RECHECK = Phase.RECHECK.value
    CONTROL = Role.CONTROL.value  # the control's replay

    @property
    def phase(self) -> Phase:
        return Phase.RECHECK if self is Source.RECHECK else Phase.REPLAY


class Evidence:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.main = recording, recording.main
        self.imported = self.main.first(Mark.IMPORT)
        self.first_step = self.main.first(Mark.FIRST_STEP)
        self.loaded = self.main.first(Mark.LOADED)
        self.torn_down = self.main.first(Mark.TEARDOWN)
        self.teardowns = self.main.select(after=Mark.TEARDOWN)
        self.growth = Growth(self.main)
        self._control = Growth(recording.control or Process(ProcessStart()))

    def growth_in(self, source: Source) -> Growth:
        if source is Source.CONTROL:
            return self._control
        return self.growth

    @cached_property
    def repeats(self) -> dict[Source, Trends]:
        """Trends on repeated work. They are empty where none was done."""
        return {source: self.growth_in(source).on_repeats(source.phase) for source in Source}

    @property
    def replay(self) -> Trends:
        return self.repeats[Source.REPLAY]

    @property
    def leaks(self) -> Trends:
        return self.growth.leaks

    @cached_property
    def schedule_stands_in(self) -> bool:
        """There was no room for more new work than the schedule's own."""
        is_short = len(series.new_input_readings(self.main)) < FEWEST_TO_GROW
        is_short |= self.main.has_shapes and self.new_inputs_tried < FEWEST_NEW
        return is_short and not self.out_of_shapes

    @cached_property
    def new_inputs_tried(self) -> int:
        readings = self.main.select(Phase.NEW_INPUTS)
        return readings[-1].inputs - readings[0].inputs if readings else 0

    @property
    def has_enough_new_work(self) -> bool:
        """A model's schedule is the user's own traffic, so its shapes count too."""
        if self.schedule_stands_in and self.main.has_shapes:
            return self.input_shapes >= FEWEST_NEW
        return self.new_inputs_tried >= FEWEST_NEW

    def subject(self, gauge: Judged) -> str:
        """In a sentence. Only live bytes can tell that resident memory lies outside them."""
        if gauge is ANONYMOUS and self.main.start.heap:
            return f"{gauge.subject} outside malloc's live blocks"
        return gauge.subject

    @cached_property
    def new_inputs(self) -> Trends:
        if not self.schedule_stands_in:
            return trends_of(Series(self.main, series.new_input_readings(self.main), INPUTS, self.growth.drifts))
        # Only its steps on a new shape count as new, and only what stopped growing once they had all come.
        trends = trends_of(Series(self.main, self.main.select(Phase.SCHEDULE), SHAPES, self.growth.drifts))
        return {gauge: trend for gauge, trend in trends.items() if not self._went_on_while_warming(gauge, trend)}

    def _went_on_while_warming(self, gauge: Judged, trend: Trend) -> bool:
        warm = self.main.select(Phase.WARM)
        if self.main.has_shapes or len(warm) <= 1 or not trend.rising:
            return False
        return (change(gauge, warm[-2], warm[-1]) or 0) > EXPLAINS * trend.rate * (warm[-1].step - warm[-2].step)

    @cached_property
    def untrimmed_creep(self) -> Trend | None:
        """A slight, even rise of RSS on new inputs, which ended before trims could tell it from malloc's free pages."""
        trend = self.new_inputs.get(ANONYMOUS)
        if trend is None or not trend.too_short or not (self.loaded and self.loaded.trimmed and LIVE in self.loaded):
            return None
        trims = sum(bool(reading.trimmed) for reading in self.main.select(Phase.NEW_INPUTS))
        return trend if trims < FEWEST_TRIMMED else None

    @property
    def no_room_for_new_inputs(self) -> bool:
        readings = self.main.select(Phase.NEW_INPUTS)
        was_cut = self.ending(Phase.NEW_INPUTS) not in (None, Ending.EXHAUSTED)
        return was_cut and bool(readings) and readings[0].inputs == readings[-1].inputs

    @cached_property
    def lost_on_new_inputs(self) -> Piling | None:
        if Phase.NEW_INPUTS not in self.main.phases:
            return None
        lost = self.growth.lost
        on_inputs = lost.piling(INPUTS, Phase.NEW_INPUTS)
        if on_inputs or not self.main.has_shapes:
            return on_inputs
        return lost.piling(SHAPES, Phase.SCHEDULE, Phase.NEW_INPUTS) or lost.piling(SHAPES, Phase.SCHEDULE)

    @cached_property
    def loads(self) -> Trends:
        return over_loads(self.main, self.growth.drifts)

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
    def out_of_shapes(self) -> bool:
        """Every input shape that the run may use has been seen."""
        if self.main.first(Mark.LAST_SHAPE):
            return True
        model = self.recording.plan.model
        return model is not None and self.input_shapes >= model.pool

    @cached_property
    def input_shapes(self) -> int:
        return len(set(self.main.shapes) - {""})

    @cached_property
    def while_loaded(self) -> list[Reading]:
        """The readings of the first load, from its first step on."""
        if self.first_step is None:
            return []
        later = [reading for reading in self.main.readings if reading.time >= self.first_step.time]
        return [reading for reading in later if reading.phase != Phase.RELOAD and reading.after != Mark.TEARDOWN]

    def ending(self, phase: Phase) -> Ending | None:
        if phase not in self.main.phases:
            return None
        return self.main.phases[phase].ended

    def finished(self, source: Source) -> bool:
        return source.phase in self.growth_in(source).process.phases

    def leaked(self, gauge: Judged, reading: Reading | None) -> float:
        """How much of the growth up to a reading is a leak's."""
        if reading is None or self.first_step is None:
            return 0
        per_step, per_second = self.leaks.get(gauge), self.growth.by_clock.get(gauge)
        if per_step is None and per_second is None:
            return self._leaked_on_later_inputs(gauge, reading)
        grown = max(0, change(gauge, self.first_step, reading) or 0)
        expected = 0.0
        if per_step and per_step.stairs:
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
        if leak := series.growing(self.repeats[Source.RECHECK]).get(gauge):
            expected = leak.rate * (reading.step - new[0].step)
        if gauge is LIVE and self.lost_on_new_inputs:
            expected = max(expected, self.lost_on_new_inputs.rate * (reading.inputs - new[0].inputs))
        return min(grown, expected)

    def outside_malloc(self, start: Reading | None, end: Reading | None) -> float:
        """Growth in anonymous resident memory, after a trim, that live blocks do not explain and new mappings do."""
        resident = change(ANONYMOUS, start, end) or 0
        unexplained = resident - max(0, change(LIVE, start, end) or 0)
        mapped = change(MAPPED, start, end)
        if mapped is not None:
            unexplained = min(unexplained, mapped)
        return max(0, unexplained)

    def cleared_by_control(self, gauge: Judged) -> bool:
        """Only a control that would have shown the replay's rise can say that the caches made it."""
        control, replay = self.repeats[Source.CONTROL].get(gauge), self.replay.get(gauge)
        if control is None or not control.flat:
            return False
        return replay is None or not replay.rising or control.limit <= replay.rate
