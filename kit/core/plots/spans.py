"""What the wide panels run along: the steps of an experiment, or the clock of a watch or a log."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod

import numpy as np
from matplotlib.axes import Axes

from kit.core.record.entries import Reading
from kit.core.record.gauges import Gauge
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase
from kit.core.units import counted, duration, size, time_unit
from kit.core.verdict.verdict import Verdict

from .drawing import GREY, SMALL_FONT, gpu_gauges, levels

AROUND_LOADS = (Mark.IMPORT, Mark.LOAD, Mark.LOADED, Mark.TEARDOWN)
NARROWEST_PHASE = 0.17  # its name still fits; a phase that is the whole run has a width of 1
SHADE = 0.055  # the opacity of every second phase
ROOM_FOR_NAMES, ROOM_FOR_NAMES_LOG = 0.14, 0.18  # above the curves, as a share of their height

Curves = dict[Gauge, np.ndarray]


class Span(ABC):
    process: Process
    x: np.ndarray
    label: str
    start: str  # what a rise is counted from

    @abstractmethod
    def values(self, gauge: Gauge) -> np.ndarray: ...

    @abstractmethod
    def shade(self, axes: Axes) -> None: ...

    @abstractmethod
    def at_work(self) -> np.ndarray:
        """Which points lie between the first step and the teardown. The model's own size is in none of that."""

    def story(self, gauge: Gauge, name: str) -> str:
        """What a gauge did, for a title."""
        return f"{name} reached {size(np.nanmax(self.values(gauge)))}"

    def measured(self, *wanted: Gauge) -> Curves:
        """The values of those gauges that have any."""
        curves = {gauge: self.values(gauge) for gauge in wanted}
        return {gauge: values for gauge, values in curves.items() if not np.isnan(values).all()}


class Clock(Span):
    start = "the first reading"

    def __init__(self, process: Process, verdict: Verdict | None) -> None:
        """Without a verdict, it is still going."""
        self.process, self._verdict = process, verdict
        times = np.array([reading.time for reading in process.readings])
        self.label, self.seconds = ("steps", 1) if process.has_no_clock else time_unit(times.max(initial=0))
        self.x = times / self.seconds

    def values(self, gauge: Gauge) -> np.ndarray:
        return levels(self.process.readings, gauge)

    def at_work(self) -> np.ndarray:
        readings = self.process.readings
        if self.process.first(Mark.FIRST_STEP) is None:
            return np.ones(len(readings), bool)
        return np.array([each.step > 0 and not each.loads and each.after != Mark.TEARDOWN for each in readings])

    def shade(self, axes: Axes) -> None:
        pairs = list(itertools.pairwise(self.process.readings))
        restarts = [later.time for _, later in pairs if later.after == Mark.START]
        phases = [earlier.time for earlier, later in pairs if later.phase != earlier.phase]
        for label, times in (("restart", restarts), ("next phase", phases)):
            if times:
                x, along = np.array(times) / self.seconds, axes.get_xaxis_transform()
                axes.vlines(x, 0, 1, transform=along, colors=GREY, linestyles=":", linewidth=1, label=label)

    def story(self, gauge: Gauge, name: str) -> str:
        known = np.flatnonzero(~np.isnan(values := self.values(gauge)))[[0, -1]]
        length = np.ptp(self.x[known]) * self.seconds
        span = counted(length, "step") if self.process.has_no_clock else duration(length)
        return f"{name} went from {size(values[known[0]])} to {size(values[known[1]])} in {span}{self._end(gauge)}"

    def _end(self, gauge: Gauge) -> str:
        resources = {"gpu"} if gauge in gpu_gauges() else {"heap", "resident"}
        if self._verdict is None:
            return ""
        if any(
            each.kind == "inconclusive" and each.per and each.resource in resources for each in self._verdict.findings
        ):
            return ", and was still rising"
        if self._verdict.kind != "leak" and self._verdict.limits.keys() & resources:
            return ", and ended level"
        return ""


class Timeline(Span):
    """Steps and the readings around loads on one axis. Short phases are stretched, or a long replay would hide them."""

    start = "the imports"

    def __init__(self, process: Process, verdict: Verdict) -> None:
        self.process, self.verdict = process, verdict
        self.label = f"{verdict.step_word}s (short phases are stretched)"
        self._readings = [reading for reading in process.readings if reading.after in AROUND_LOADS]
        self._reading_steps = [reading.step for reading in self._readings]

        phases = self._merge(process.phase_names, [_phase_name(reading, process) for reading in self._readings])
        steps = self._merge(np.arange(process.count), self._reading_steps)
        is_start = np.ones(len(phases), bool)
        is_start[1:] = phases[1:] != phases[:-1]
        starts = np.flatnonzero(is_start)
        self._phases = list(phases[starts])
        self._edge_steps = [*steps[starts], process.count]

        bounds = np.append(starts, len(phases))
        shares = np.diff(bounds) / max(1, len(phases))
        widths = np.maximum(np.sqrt(shares), NARROWEST_PHASE)
        self._edges = np.append(0, np.cumsum(widths))
        self.x = np.interp(np.arange(len(phases)) + 0.5, bounds, self._edges)

    def _merge(self, of_steps: np.ndarray, of_readings: np.ndarray | list[str] | list[int]) -> np.ndarray:
        return np.insert(of_steps, self._reading_steps, of_readings)

    def values(self, gauge: Gauge) -> np.ndarray:
        of_steps = self.process.column(gauge)
        if np.isnan(of_steps).all():  # it was read only between laps
            of_steps = self._between_laps(gauge)
        return self._merge(of_steps, levels(self._readings, gauge))

    def at_work(self) -> np.ndarray:
        return self._merge(~self.process.during(Phase.RELOAD), np.zeros(len(self._readings), bool))

    def _between_laps(self, gauge: Gauge) -> np.ndarray:
        """Each reading's figure, at the step before that reading."""
        found = np.full(self.process.count, np.nan)
        for reading in self.process.readings:
            if reading.step and gauge in reading and reading.after not in AROUND_LOADS:
                found[reading.step - 1] = reading[gauge]
        return found

    def per_step(self, gauge: Gauge) -> np.ndarray:
        """What each step added to a cumulative figure."""
        added = np.diff(self.values(gauge), prepend=np.nan)
        is_reading = self._merge(np.zeros(self.process.count, bool), np.ones(len(self._readings), bool))
        added[is_reading] = np.nan
        return added

    def shade(self, axes: Axes) -> None:
        """Shade and name the phases, and label their edges with the step."""
        for k, name in enumerate(self._phases):
            left, right = self._edges[k : k + 2]
            if k % 2:
                axes.axvspan(left, right, color="#000000", alpha=SHADE, linewidth=0)
            axes.text(
                (left + right) / 2, 0.98, name, transform=axes.get_xaxis_transform(), parse_math=False,
                ha="center", va="top", fontsize=SMALL_FONT, color="#555555", in_layout=False, gid="phase",
            )  # fmt: skip
        axes.set_xticks(self._edges, [f"{step:,}" for step in self._edge_steps])
        axes.set_xlim(0, self._edges[-1] or 1)
        low, high = axes.get_ylim()
        if axes.get_yscale() == "log":
            axes.set_ylim(low, high * (high / low) ** ROOM_FOR_NAMES_LOG)
        else:
            axes.set_ylim(low, high + ROOM_FOR_NAMES * (high - low))


def _phase_name(reading: Reading, process: Process) -> str:
    if reading.phase == Phase.IMPORT:
        return Phase.LOAD.value  # the end of the imports is where the load starts
    if reading.after == Mark.LOADED and Phase.LARGEST in process.phases:
        return Phase.LARGEST.value  # which comes between that reading and the teardown itself
    return reading.phase.value
