"""The trends and levels of a recording that every finding draws on, each worked out once."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property

from ..record.entries import Reading
from ..record.gauges import ANONYMOUS, LIVE, MAPPED, Judged
from ..record.recording import Recording
from ..record.words import Ending, Mark, Phase, Role
from . import series
from .series import INPUTS, Series, Trends, change
from .trend import FEWEST_TO_GROW

# Loads are judged from the teardown of the first and two more.
FEWEST_LOADS = 3


class Source(StrEnum):
    """Where repeated work was done. A finding gives this as its `phase`."""

    REPLAY = Phase.REPLAY.value
    RECHECK = Phase.RECHECK.value
    CONTROL = Role.CONTROL.value  # the control's replay


class Evidence:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.main = recording, recording.main
        self.imported = self.main.first(Mark.IMPORT)
        self.first_step = self.main.first(Mark.FIRST_STEP)
        self.loaded = self.main.first(Mark.LOADED)
        self.torn_down = self.main.first(Mark.TEARDOWN)
        self.teardowns = self.main.select(after=Mark.TEARDOWN)

    @cached_property
    def repeats(self) -> dict[Source, Trends]:
        """Trends on repeated work. They are empty where none was done."""
        found = {
            Source.REPLAY: series.on_repeats(self.main, Phase.REPLAY),
            Source.RECHECK: series.on_repeats(self.main, Phase.RECHECK),
            Source.CONTROL: {},
        }
        if control := self.recording.control:
            found[Source.CONTROL] = series.on_repeats(control, Phase.REPLAY)
        return found

    @property
    def replay(self) -> Trends:
        return self.repeats[Source.REPLAY]

    @cached_property
    def leaks(self) -> Trends:
        """What the main process loses on each step of the replay."""
        return series.growing(self.replay)

    @cached_property
    def new_inputs(self) -> Trends:
        readings = series.new_input_readings(self.main)
        if len(readings) < FEWEST_TO_GROW and not self.out_of_shapes:
            # There was no room for more, but the schedule's inputs were new too.
            readings = [r for r in self.main.select(Phase.SCHEDULE) if r.shapes > 1 or r.inputs == 1]
        return Series(self.main, readings, INPUTS, self.leaks).trends()

    @cached_property
    def loads(self) -> Trends:
        return series.over_loads(self.main, self.leaks)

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
        if source is not Source.CONTROL:
            return Phase(source.value) in self.main.phases
        control = self.recording.control
        return control is not None and Phase.REPLAY in control.phases

    def leaked(self, gauge: Judged, reading: Reading | None) -> float:
        """How much of the growth up to a reading is the leak's."""
        if reading is None:
            return 0
        leak = self.leaks.get(gauge)
        if leak is None:
            return self._leaked_on_later_inputs(gauge, reading)
        grown = max(0, change(gauge, self.first_step, reading) or 0)
        if leak.stairs:
            return grown
        return min(grown, leak.rate * reading.step)

    def _leaked_on_later_inputs(self, gauge: Judged, reading: Reading) -> float:
        new = self.main.select(Phase.NEW_INPUTS)
        if gauge not in series.growing(self.repeats[Source.RECHECK]) or not new or reading.step <= new[0].step:
            return 0
        return max(0, change(gauge, new[0], reading) or 0)

    def outside_malloc(self, start: Reading | None, end: Reading | None) -> float:
        """Growth in anonymous resident memory, after a trim, that live blocks do not explain and new mappings do."""
        resident = change(ANONYMOUS, start, end) or 0
        unexplained = resident - max(0, change(LIVE, start, end) or 0)
        mapped = change(MAPPED, start, end)
        if mapped is not None:
            unexplained = min(unexplained, mapped)
        return max(0, unexplained)

    def cleared_by_control(self, gauge: Judged) -> bool:
        trend = self.repeats[Source.CONTROL].get(gauge)
        return trend is not None and trend.flat
