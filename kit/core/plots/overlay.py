"""Figures of several runs together, of a run that is still going, and of one that is planned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from kit.core.record.gauges import LIVE, RSS, Gauge
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Mark, Phase
from kit.core.units import counted, size

from .drawing import (
    NOT_MEASURED,
    PALETTE,
    SMALL_FONT,
    YELLOW,
    Picture,
    absent,
    keep_as_text,
    legend_beside,
    levels,
    picture,
    style,
    thin,
    unit_for,
)
from .spans import Clock

Curve = tuple[np.ndarray, np.ndarray]
RUN_COLOURS = [colour for colour in PALETTE if colour != YELLOW]  # yellow lines vanish on white
RUN_DASHES = ("-", "--", ":")  # the next one is used when the colours run out
PANELS_HEIGHT, LEGEND_ROW_HEIGHT, LEGEND_COLUMNS = 3.3, 0.2, 2
THINNEST, THICKEST_OF_TWO, THICKEST_OF_MORE = 1.1, 2.5, 4


def overlay(recordings: Mapping[str, Recording], phases: Sequence[str] = ()) -> Picture:
    """RSS and live bytes of each run's first load, or of the given phases, as a rise from its imports.

    If one is a watch or a log, all are drawn against time, as a rise from their first readings.
    """
    legend_rows = (len(recordings) + 1) // LEGEND_COLUMNS
    made = picture(PANELS_HEIGHT + LEGEND_ROW_HEIGHT * legend_rows)
    processes = [recording.main for recording in recordings.values()]
    by_clock = any(recording.request.mode != "run" for recording in recordings.values())
    label, start, seconds = f"{next(iter(recordings.values())).request.step_word}s", "the imports", 1.0
    if by_clock:
        longest = max((Clock(process, None) for process in processes), key=lambda clock: clock.seconds)
        label, start, seconds = longest.label, longest.start, longest.seconds
    panels = {}
    for gauge, subject in ((RSS, "RSS"), (LIVE, "Live bytes")):
        rises = [_by_clock(each, gauge, seconds) if by_clock else _rise(each, gauge, phases) for each in processes]
        if gauge is RSS or not all(np.isnan(y).all() for _, y in rises):
            panels[subject] = rises
    [row] = made.subplots(1, len(panels), squeeze=False)
    for axes, (subject, rises) in zip(row, panels.items(), strict=True):
        _draw_rises(axes, subject, rises, label, start)
    left = row[0]
    if left.lines:
        shared = made.legend(
            left.lines,
            [_legend_label(name) for name in recordings],
            loc="outside lower center",
            ncols=LEGEND_COLUMNS,
            fontsize=SMALL_FONT,
            frameon=False,
        )
        keep_as_text(shared)
    return made


def _rise(process: Process, gauge: Gauge, phases: Sequence[str]) -> Curve:
    chosen = ~process.during(Phase.RELOAD)
    if phases:
        chosen = np.isin(process.phase_names, [str(phase) for phase in phases])
    start = np.nan
    if imported := process.first(Mark.IMPORT):
        start = imported.level(gauge, trimmed=True) or np.nan
    return np.arange(chosen.sum()), process.column(gauge)[chosen] - start


def _by_clock(process: Process, gauge: Gauge, seconds: float) -> Curve:
    times, values = np.array([reading.time for reading in process.readings]), levels(process.readings, gauge)
    known = ~np.isnan(values)
    return times[known] / seconds, values[known] - values[known][:1]


def _draw_rises(axes: Axes, subject: str, curves: list[Curve], label: str, start: str) -> None:
    rises = [rise for _, rise in curves]
    ends = [rise[-1] for rise in rises if len(rise) and not np.isnan(rise[-1])]
    if not ends:
        absent(axes, subject, NOT_MEASURED)
        return
    unit = unit_for(*rises)
    # Each line is thinner than the one beneath it, so that equal curves all show.
    thickest = THICKEST_OF_MORE if len(rises) > 2 else THICKEST_OF_TWO
    widths = np.linspace(thickest, THINNEST, len(rises))
    for k, (along, rise) in enumerate(curves):
        x, y = thin(along, rise / unit.bytes)
        rounds, colour = divmod(k, len(RUN_COLOURS))
        dashes = RUN_DASHES[rounds % len(RUN_DASHES)]
        axes.plot(x, y, color=RUN_COLOURS[colour], linestyle=dashes, linewidth=widths[k])
    axes.xaxis.set_major_formatter("{x:,.10g}")

    amount = size(ends[0])
    if size(min(ends)) != size(max(ends)):
        amount = f"between {size(min(ends))} and {size(max(ends))}"
    style(axes, f"{subject} rose by {amount}", f"{unit.name} since {start}", label)


def _legend_label(name: str) -> str:
    return f" {name}"  # matplotlib hides a label that starts with an underscore


def schedule_preview(shapes: Sequence[Mapping[str, int]]) -> Picture:
    """The size of each dimension in the first steps."""
    made = picture(1.9, 7)
    axes = made.subplots()
    dimensions = list(shapes[0])
    for name, colour in zip(dimensions, PALETTE, strict=False):
        sizes = [shape[name] for shape in shapes]
        axes.plot(sizes, ".-", color=colour, label=_legend_label(name), linewidth=0.6, markersize=3)
    distinct = len({tuple(shape.values()) for shape in shapes})
    style(axes, f"The first {len(shapes)} steps have {counted(distinct, 'distinct shape')}", "size", "step")
    if dimensions:
        legend_beside(axes)
    return made
