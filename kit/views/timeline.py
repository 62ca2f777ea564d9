"""The wide panels, which follow a run from its imports to its last load, with the phases shaded."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ..record import gauges
from ..record.entries import Reading
from ..record.gauges import ALLOCATED, FREED, LIVE, PEAK, RSS, RUNTIME, Gauge, Judged
from ..record.recording import Process
from ..record.words import Mark, Phase
from ..units import KiB, size
from ..verdict.findings import Verdict
from ..verdict.series import change
from .drawing import (
    NOT_MEASURED,
    POINTS,
    SMALL_FONT,
    absent,
    colour_of,
    legend_beside,
    levels,
    style,
    thin,
    unit_for,
)

STEP_AXIS = "step (short phases are stretched)"
NO_LEDGER = "Not measured: this run had no ledger."
AROUND_LOADS = (Mark.IMPORT, Mark.LOAD, Mark.LOADED, Mark.TEARDOWN)
NARROWEST_PHASE = 0.17  # its name still fits; a phase that is the whole run has a width of 1
SHADE = 0.055  # the opacity of every second phase
ROOM_FOR_NAMES, ROOM_FOR_NAMES_LOG = 0.14, 0.18  # above the curves, as a share of their height
LARGEST_STEPS = 20  # so many are always drawn, since an even sample would miss a rare spike
FEWEST_DECADES = 2  # a shorter logarithmic axis may have a single power of ten to label

Curves = dict[Gauge, np.ndarray]


class Timeline:
    """Steps and the readings around loads on one axis. Short phases are stretched, or a long replay would hide them."""

    def __init__(self, process: Process, verdict: Verdict) -> None:
        self.process, self.verdict = process, verdict
        self._readings = [reading for reading in process.readings if reading.after in AROUND_LOADS]
        self._reading_steps = [reading.step for reading in self._readings]

        phases = self._merge(process.phase_names, [_phase_name(reading) for reading in self._readings])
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
        if gauge in gpu_gauges() and np.isnan(of_steps).all():  # it was read from outside
            of_steps = self._between_laps(gauge)
        return self._merge(of_steps, levels(self._readings, gauge))

    def _between_laps(self, gauge: Gauge) -> np.ndarray:
        """Each reading's figure, at the step before that reading."""
        found = np.full(self.process.count, np.nan)
        for reading in self.process.readings:
            if reading.step and gauge in reading and reading.after not in AROUND_LOADS:
                found[reading.step - 1] = reading[gauge]
        return found

    def measured(self, *wanted: Gauge) -> Curves:
        """The values of those gauges that have any."""
        curves = {gauge: self.values(gauge) for gauge in wanted}
        return {gauge: values for gauge, values in curves.items() if not np.isnan(values).all()}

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
                ha="center", va="top", fontsize=SMALL_FONT, color="#555555", in_layout=False,
            )  # fmt: skip
        axes.set_xticks(self._edges, [f"{step:,}" for step in self._edge_steps])
        axes.set_xlim(0, self._edges[-1] or 1)
        low, high = axes.get_ylim()
        if axes.get_yscale() == "log":
            axes.set_ylim(low, high * (high / low) ** ROOM_FOR_NAMES_LOG)
        else:
            axes.set_ylim(low, high + ROOM_FOR_NAMES * (high - low))


def _phase_name(reading: Reading) -> str:
    if reading.phase == Phase.IMPORT:
        return Phase.LOAD.value  # the end of the imports is where the load starts
    return reading.phase.value


def cumulative(axes: Axes, timeline: Timeline) -> None:
    if ALLOCATED not in timeline.process.step_gauges:
        absent(axes, "Allocated and freed", NO_LEDGER)
        return
    allocated = _from_zero(timeline.values(ALLOCATED))
    freed = _from_zero(timeline.values(FREED))
    title = (
        f"After the imports, {size(allocated[-1])} was allocated and {size(freed[-1])} freed: "
        f"they end {size(allocated[-1] - freed[-1])} apart"
    )
    _draw_curves(axes, timeline, {ALLOCATED: allocated, FREED: freed}, title, "cumulative")


def gap(axes: Axes, timeline: Timeline) -> None:
    if not timeline.measured(LIVE):
        absent(axes, "Live bytes", NOT_MEASURED)
        return
    rise = _from_zero(timeline.values(LIVE))
    title = f"The gap between allocated and freed, on its own scale: {size(np.nanmax(rise))} at its widest"
    _draw_curves(axes, timeline, {LIVE: rise}, title, "since the imports")
    x, y = thin(timeline.x, rise / unit_for(rise).bytes)
    axes.fill_between(x, y, color=colour_of(LIVE), alpha=0.15, linewidth=0)


def per_step(axes: Axes, timeline: Timeline) -> None:
    if ALLOCATED not in timeline.process.step_gauges:
        absent(axes, "Allocated and freed in each step", NO_LEDGER)
        return
    allocated = timeline.per_step(ALLOCATED)
    freed = timeline.per_step(FREED)
    _draw_dots(axes, timeline, ALLOCATED, allocated, marker="o", marker_size=3.5)
    _draw_dots(axes, timeline, FREED, freed, marker="x", marker_size=2)

    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    decades = np.ptp(np.log10(axes.get_ylim()))
    if decades < FEWEST_DECADES:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.minorticks_off()
    style(axes, _balance_of_a_step(timeline.process, timeline.verdict), "KiB in a step", STEP_AXIS)
    timeline.shade(axes)
    legend_beside(axes, markerscale=2)


def _balance_of_a_step(process: Process, verdict: Verdict) -> str:
    """Of repeated work, since an average over the whole run would mix loading and caches into it."""
    allocated = np.diff(process.column(ALLOCATED), prepend=np.nan)
    replayed = allocated[process.during(Phase.REPLAY)][1:]
    if not len(replayed):
        return "What each step allocates and frees"
    title = f"A step of the replay allocates {size(replayed.mean())} on average"
    on_the_heap = [finding for finding in verdict.findings if finding.resource == "heap"]
    for leak in on_the_heap:
        if (leak.kind, leak.per, leak.phase) == ("leak", "step", Phase.REPLAY) and not leak.in_children:
            return f"{title}, and {size(leak.amount)} of that leaks"
    laps = process.select(Phase.REPLAY, Mark.LAP)
    kept = (change(LIVE, laps[0], laps[-1]) or 0) if laps else math.inf
    if verdict.kind in ("leak", "inconclusive") or kept > LIVE.floors["step"].total:
        return title
    return f"{title}, and frees as much"


def rss(axes: Axes, timeline: Timeline) -> None:
    curves = timeline.measured(RSS, LIVE)
    if RUNTIME in timeline.process.step_gauges:
        curves |= timeline.measured(RUNTIME)
    title = "RSS"
    if RSS in curves:
        title += f" reached {size(np.nanmax(curves[RSS]))} between steps"
    if LIVE in curves:
        title += f", and live bytes {size(np.nanmax(curves[LIVE]))}"
    true_peak = np.nanmax(levels(timeline.process.readings, PEAK), initial=0)
    if true_peak:
        title += f"; the true peak of RSS was {size(true_peak)}"
    _draw_curves(axes, timeline, curves, title)


def gpu_gauges() -> list[Judged]:
    """The coarse ones come first: they are the figures that people know from nvidia-smi."""
    on_gpu = [gauge for gauge in gauges.JUDGED if gauge.resource == "gpu"]
    return sorted(on_gpu, key=lambda gauge: not gauge.coarse)


def gpu(axes: Axes, timeline: Timeline) -> None:
    curves = timeline.measured(*gpu_gauges())
    if not curves:
        absent(axes, "GPU memory", NOT_MEASURED)
        return
    highest = ", ".join(f"{size(np.nanmax(values))} ({gauge.label})" for gauge, values in curves.items())
    _draw_curves(axes, timeline, curves, f"GPU memory reached {highest}")


PANELS: dict[str, Callable[[Axes, Timeline], None]] = {
    "cumulative": cumulative,
    "gap": gap,
    "per-step": per_step,
    "rss": rss,
    "gpu": gpu,
}


def _from_zero(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    if not len(known):
        return values
    return np.asarray(values - known[0])


def _draw_curves(axes: Axes, timeline: Timeline, curves: Curves, title: str, quantity: str = "") -> None:
    unit = unit_for(*curves.values())
    for gauge, values in curves.items():
        x, y = thin(timeline.x, values / unit.bytes)
        [line] = axes.plot(x, y, color=colour_of(gauge), label=gauge.label, linewidth=1.8)
        if gauge is FREED:
            line.set_linestyle("--")  # so that what was allocated still shows beneath it
    y_label = unit.name
    if quantity:
        y_label = f"{quantity} ({unit.name})"
    style(axes, title, y_label, STEP_AXIS)
    bottom, _ = axes.get_ylim()
    axes.set_ylim(bottom=min(0, bottom))
    timeline.shade(axes)
    legend_beside(axes)


def _draw_dots(
    axes: Axes, timeline: Timeline, gauge: Gauge, values: np.ndarray, marker: str, marker_size: float
) -> None:
    even = np.searchsorted(timeline.x, np.linspace(0, timeline.x[-1], 2 * POINTS))
    largest = np.argsort(np.nan_to_num(values))[-LARGEST_STEPS:]
    shown = np.union1d(even, largest)
    y = np.maximum(values[shown], 1) / KiB  # a logarithmic axis has no zero
    axes.plot(timeline.x[shown], y, marker, color=colour_of(gauge), label=gauge.label, markersize=marker_size, mew=0.6)
