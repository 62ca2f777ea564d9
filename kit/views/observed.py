"""The panels of a program that was watched, or of a log. They run along time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from ..record.gauges import ALLOCATED, FREED, GPU, GPU_DEVICE, LIVE, RSS, Gauge
from ..record.recording import Process, Recording
from ..record.words import Mark
from ..units import counted, duration, size, time_unit
from ..verdict.findings import Verdict
from ..verdict.lost import Lost
from .drawing import (
    BLUE,
    GREEN,
    GREY,
    NOT_MEASURED,
    RED,
    Picture,
    absent,
    colour_of,
    legend_beside,
    levels,
    picture,
    style,
    thin,
    unit_for,
)

PANEL_HEIGHT, HEADING_HEIGHT = 2.3, 0.35  # inches


def usual_panels(process: Process) -> list[str]:
    """Those that have something to show."""
    needs = {"rss": RSS, "cumulative": ALLOCATED, "gpu": _gpu_gauge(process)}
    names = [name for name, gauge in needs.items() if _was_read(process, gauge)]
    if process.censuses:
        names.append("census")
    return names or ["rss"]


def _was_read(process: Process, gauge: Gauge) -> bool:
    return any(gauge in reading for reading in process.readings)


def _gpu_gauge(process: Process) -> Gauge:
    """The program's own figure, unless NVML gave only the whole device's."""
    if _was_read(process, GPU_DEVICE) and not _was_read(process, GPU):
        return GPU_DEVICE
    return GPU


def draw(recording: Recording, verdict: Verdict | None, names: list[str], heading: str) -> Picture:
    """Without a verdict, it is still being watched."""
    made = picture(PANEL_HEIGHT * len(names) + HEADING_HEIGHT)
    made.suptitle(heading, fontsize=11, parse_math=False, color="#444444")
    for axes, name in zip(made.subplots(len(names), squeeze=False, sharex=True)[:, 0], names, strict=True):
        PANELS[name](axes, recording.main, verdict)
        axes.label_outer()
    return made


def rss(axes: Axes, process: Process, verdict: Verdict | None) -> None:
    _curves(axes, process, [RSS, LIVE], f"{_ends(process, RSS, 'RSS')}{_answer(verdict, 'heap', 'resident')}")


def gap(axes: Axes, process: Process, verdict: Verdict | None) -> None:
    _curves(axes, process, [LIVE], f"{_ends(process, LIVE, 'Live bytes')}{_answer(verdict, 'heap')}")


def gpu(axes: Axes, process: Process, verdict: Verdict | None) -> None:
    gauge = _gpu_gauge(process)
    name = "GPU memory" if gauge is GPU else "The whole GPU's memory"
    _curves(axes, process, [gauge], f"{_ends(process, gauge, name)}{_answer(verdict, 'gpu')}")


def cumulative(axes: Axes, process: Process, verdict: Verdict | None) -> None:
    title = "Allocated and freed"
    if last := next((reading for reading in reversed(process.readings) if ALLOCATED in reading), None):
        title = f"It allocated {size(last[ALLOCATED])} and freed {size(last[FREED])}: they end {size(last[LIVE])} apart"
    _curves(axes, process, [ALLOCATED, FREED], title)


def census(axes: Axes, process: Process, verdict: Verdict | None) -> None:
    if not process.censuses:
        absent(axes, "Is anything lost?", "No census was made.")
        return
    unit, seconds = time_unit(process.readings[-1].time)
    times = [taken.reading.time / seconds for taken in process.censuses]
    lost = np.array([amount for _, amount in Lost(process).with_standing()], float)
    live = np.array([taken.census.live for taken in process.censuses])
    free = np.array([taken.census.free_resident for taken in process.censuses])
    axes.plot(times, live - lost, "s--", color=GREEN, markersize=4, label="still reachable")
    axes.plot(times, free, "^:", color=BLUE, markersize=4, label="freed but resident")
    axes.plot(times, lost, "o-", color=RED, markersize=4, label="lost")
    axes.set_yscale("symlog", linthresh=1024, linscale=0.5)  # a few lost kilobytes must show beside a large cache
    ticks = [0, *(32**power for power in range(2, 9) if 32**power <= 32 * max(live.max(), free.max()))]
    axes.set_yticks(ticks, [size(tick).replace(".00", "").replace(".0", "") for tick in ticks])
    axes.set_ylim(-256, max(ticks[-1], 1024))
    axes.minorticks_off()
    title = f"{size(lost[-1])} is lost, {size(live[-1] - lost[-1])} reachable and {size(free[-1])} freed but resident"
    if verdict and any(finding.lost for finding in verdict.findings):
        title += "; the lost blocks keep piling up"
    style(axes, title, "each dot is a census", unit)
    legend_beside(axes)


PANELS: dict[str, Callable[[Axes, Process, Verdict | None], None]] = {
    "rss": rss,
    "gap": gap,
    "gpu": gpu,
    "cumulative": cumulative,
    "census": census,
}


def _ends(process: Process, gauge: Gauge, name: str) -> str:
    readings = [reading for reading in process.readings if gauge in reading]
    if not readings:
        return name
    first, last = readings[0], readings[-1]
    span = counted(last.step - first.step, "step") if process.has_no_clock else duration(last.time - first.time)
    return f"{name} went from {size(first[gauge])} to {size(last[gauge])} in {span}"


def _answer(verdict: Verdict | None, *resources: str) -> str:
    if verdict is None:
        return ""
    if any(
        finding.kind == "inconclusive" and finding.per and finding.resource in resources for finding in verdict.findings
    ):
        return ", and was still rising"
    if verdict.kind != "leak" and verdict.limits.keys() & set(resources):
        return ", and ended level"
    return ""


def _curves(axes: Axes, process: Process, wanted: list[Gauge], title: str) -> None:
    curves = {gauge: levels(process.readings, gauge) for gauge in wanted}
    curves = {gauge: values for gauge, values in curves.items() if not np.isnan(values).all()}
    if not curves:
        absent(axes, title, NOT_MEASURED)
        return
    time_name, seconds = ("steps", 1) if process.has_no_clock else time_unit(process.readings[-1].time)
    times = np.array([reading.time for reading in process.readings]) / seconds
    unit = unit_for(*curves.values())
    for gauge, values in curves.items():
        dashes = "--" if gauge is FREED else "-"  # so that what was allocated still shows beneath it
        axes.plot(*thin(times, values / unit.bytes), dashes, color=colour_of(gauge), label=gauge.label, linewidth=1.6)
    restarts = [reading.time / seconds for reading in process.select(after=Mark.START)[1:]]
    if restarts:
        along = axes.get_xaxis_transform()
        axes.vlines(restarts, 0, 1, transform=along, colors=GREY, linestyles=":", linewidth=1, label="restart")
    axes.set_ylim(bottom=0)
    style(axes, title, unit.name, time_name)
    legend_beside(axes)
