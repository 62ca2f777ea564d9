"""The wide panels, which follow a run, a watch or a log from its start to its end."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from kit.core.evidence.series import change
from kit.core.record.gauges import ALLOCATED, FREED, GPU_RESERVED, LIVE, PEAK, RSS, RUNTIME, Gauge
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase
from kit.core.units import KiB, size
from kit.core.verdict.verdict import Verdict

from .drawing import (
    NOT_MEASURED,
    absent,
    colour_of,
    gpu_gauges,
    legend_beside,
    levels,
    second_scale,
    style,
    thin,
    unit_for,
)
from .spans import Curves, Span, Timeline

NO_LEDGER = "Not measured: this run had no ledger."
LEAST_KEPT = 256 * KiB  # a shorter axis would magnify what comes and goes into a trend
HEADROOM, RIGHT_AXIS = 1.2, 0.075  # times the highest point; and a share of the panel's width
FEWEST_DECADES = 2  # a shorter logarithmic axis may have a single power of ten to label


def cumulative(axes: Axes, span: Span) -> None:
    """The two totals lie on top of each other, so their difference has a scale of its own."""
    curves = {gauge: _from_zero(np.where(span.at_work(), span.values(gauge), np.nan)) for gauge in (ALLOCATED, FREED)}
    if np.isnan(curves[ALLOCATED]).all():
        absent(axes, "Allocated and freed", NO_LEDGER)
        return
    allocated, freed = map(np.nanmax, curves.values())
    answer = f"{size(allocated - freed)} was not" if allocated > freed else "all was"
    loaded = " after loading" if span.process.first(Mark.FIRST_STEP) else ""
    _draw_curves(axes, span, curves, f"Is it freed again? Of {size(allocated)} allocated{loaded}, {answer}", "in all")

    axes.set_ylim(bottom=0)
    kept = curves[ALLOCATED] - curves[FREED]
    unit = unit_for(kept)
    right = second_scale(axes, f"not freed ({unit.name})", colour_of(LIVE))
    [line] = right.plot(*thin(span.x, kept / unit.bytes), color=colour_of(LIVE), label="not freed", linewidth=1.2)
    right.set_ylim(min(0, np.nanmin(kept) / unit.bytes), HEADROOM * max(np.nanmax(kept), LEAST_KEPT) / unit.bytes)
    legend_beside(axes, handles=[*axes.lines, line], gap=RIGHT_AXIS)


def gap(axes: Axes, span: Span) -> None:
    if not span.measured(LIVE):
        absent(axes, "Live bytes", NOT_MEASURED)
        return
    rise = _from_zero(span.values(LIVE))
    title = f"How much is in use? Live bytes reached {size(np.nanmax(rise))} more than at {span.start}"
    _draw_curves(axes, span, {LIVE: rise}, title, f"since {span.start}")
    x, y = thin(span.x, rise / unit_for(rise).bytes)
    axes.fill_between(x, y, color=colour_of(LIVE), alpha=0.15, linewidth=0)


def per_step(axes: Axes, timeline: Span) -> None:
    if not isinstance(timeline, Timeline) or ALLOCATED not in timeline.process.step_gauges:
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
    style(
        axes,
        _balance_of_a_step(timeline.process, timeline.verdict),
        f"KiB in a {timeline.verdict.step_word}",
        timeline.label,
    )
    timeline.shade(axes)
    legend_beside(axes, markerscale=2)


def _balance_of_a_step(process: Process, verdict: Verdict) -> str:
    """Of repeated work, since an average over the whole run would mix loading and caches into it."""
    allocated = np.diff(process.column(ALLOCATED), prepend=np.nan)
    replayed = allocated[process.during(Phase.REPLAY)][1:]
    if not len(replayed):
        return f"What each {verdict.step_word} allocates and frees"
    title = f"A {verdict.step_word} of the replay allocates {size(replayed.mean())} on average"
    on_the_heap = [finding for finding in verdict.findings if finding.resource == "heap"]
    for leak in on_the_heap:
        if (leak.kind, leak.per, leak.phase) == ("leak", "step", Phase.REPLAY) and not leak.in_children:
            return f"{title}, and {size(leak.amount)} of that leaks"
    laps = process.select(Phase.REPLAY, Mark.LAP)
    kept = (change(LIVE, laps[0], laps[-1]) or 0) if laps else math.inf
    if verdict.kind in ("leak", "inconclusive") or kept > LIVE.floors["step"].total:
        return title
    return f"{title}, and frees as much"


def rss(axes: Axes, span: Span) -> None:
    curves = span.measured(RSS, LIVE, RUNTIME)
    if RSS not in curves:
        absent(axes, "RSS", NOT_MEASURED)
        return
    title = f"What does the system see? {span.story(RSS, 'RSS')}"
    if true_peak := np.nanmax(levels(span.process.readings, PEAK), initial=0):
        title += f"; its true peak was {size(true_peak)}"
    _draw_curves(axes, span, curves, title)


def gpu(axes: Axes, span: Span) -> None:
    curves = span.measured(*gpu_gauges(), GPU_RESERVED)
    if not curves:
        absent(axes, "GPU memory", NOT_MEASURED)
        return
    first = next(iter(curves))
    _draw_curves(axes, span, curves, f"What is taken on the GPU? {span.story(first, 'Its memory')} ({first.label})")


PANELS: dict[str, Callable[[Axes, Span], None]] = {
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


def _draw_curves(axes: Axes, span: Span, curves: Curves, title: str, quantity: str = "") -> None:
    unit = unit_for(*curves.values())
    for gauge, values in curves.items():
        x, y = thin(span.x, values / unit.bytes)
        [line] = axes.plot(x, y, color=colour_of(gauge), label=gauge.label, linewidth=1.8)
        if gauge is FREED:
            line.set_linestyle("--")  # so that what was allocated still shows beneath it
    y_label = unit.name
    if quantity:
        y_label = f"{quantity} ({unit.name})"
    style(axes, title, y_label, span.label)
    bottom, _ = axes.get_ylim()
    axes.set_ylim(bottom=min(0, bottom))
    span.shade(axes)
    legend_beside(axes)


def _draw_dots(
    axes: Axes, timeline: Timeline, gauge: Gauge, values: np.ndarray, marker: str, marker_size: float
) -> None:
    x, y = thin(timeline.x, np.maximum(values, 1) / KiB)  # a logarithmic axis has no zero
    axes.plot(x, y, marker, color=colour_of(gauge), label=gauge.label, markersize=marker_size, mew=0.6)
