"""The narrow panels. Each asks one question of a run, and its title gives the answer."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from kit.core.evidence.clock import phase_before_idle
from kit.core.evidence.lost import Lost
from kit.core.evidence.series import change
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, CHILDREN, LIVE, Judged
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Mark, Per, Phase, Role
from kit.core.units import KiB, counted, size, time_unit
from kit.core.verdict.account import MEANINGS, account, lost_by_part
from kit.core.verdict.findings import Finding
from kit.core.verdict.verdict import Verdict

from . import forecast, holder
from .drawing import (
    BLUE,
    GREEN,
    HALF_TITLE,
    LABEL_FONT,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    YELLOW,
    absent,
    colour_of,
    legend,
    levels,
    second_scale,
    style,
    unit_for,
)
from .tables import SIGHTS, shapes_or_inputs, sights

NO_STEPS = "The run ended before its first step."
TOO_FEW_STEPS = "Too few steps."
# An axis reaches at least this high, or it would magnify a few bytes into a trend.
LEAST_OVER_STEPS, LEAST_OVER_LOADS, LEAST_COUNT = 16 * KiB, 64 * KiB, 4
BELOW_ZERO = 1 / 4  # of that height, so that a flat line does not lie on the axis
NAMED_SHAPES, LONGEST_SHAPE, LONGEST_NAMES = 5, 14, 40  # the last two in characters
SIZE_IN_A_SHAPE = re.compile(r"(\S+)=(\d+)")
SIGHT_COLOURS = dict(zip(SIGHTS, (RED, BLUE, SKY), strict=True))
PART_COLOURS = (SKY, GREEN, RED, PURPLE, ORANGE, BLUE, "#BBBBBB", YELLOW)


def replay(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question = "Does the same work add more?"
    finding = _leak_or_doubt(verdict, "step")
    if finding is None and (by_clock := _leak_or_doubt(verdict, "second")):
        _idle(axes, recording.main, by_clock)
        return
    laps = _deciding_laps(recording, finding)
    if len(laps) < 2:
        absent(axes, question, "The run ended before the replay.")
        return
    gauge = _gauge_to_show(recording.main, finding, laps)
    steps = [lap.step - laps[0].step for lap in laps]
    y_label = _draw_rise(axes, steps, laps, gauge, LEAST_OVER_STEPS)
    _mark_new_shapes(axes, laps)

    if finding:
        answer = _answer(finding)
    elif any(other.kind == "bounded-cache" and other.phase == Phase.REPLAY for other in verdict.findings):
        answer = "Only until a buffer is full"
    elif gauge.resource in verdict.limits and verdict.kind != "inconclusive":
        answer = "Only at first" if (change(gauge, laps[0], laps[-1]) or 0) > LEAST_OVER_STEPS else "No"
    else:
        answer = "Unclear"
    style(axes, f"{question} {answer}", y_label, f"{verdict.step_word}s of the replay", HALF_TITLE)


def _idle(axes: Axes, process: Process, finding: Finding) -> None:
    before, waits = phase_before_idle(process), process.select(Phase.IDLE)
    readings = process.select(before, Mark.LAP) + waits
    start = readings[0].time
    gauge = _gauge_to_show(process, finding, readings)
    y_label = _draw_rise(axes, [reading.time - start for reading in readings], readings, gauge, LEAST_OVER_STEPS)
    axes.axvspan(waits[0].time - start, waits[-1].time - start, color=ORANGE, alpha=0.3, label="no work")
    legend(axes, loc="upper left")
    style(axes, f"Does it add with no work at all? {_answer(finding)}", y_label, f"seconds of the {before}", HALF_TITLE)


def census(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question = "Is anything lost?"
    so_far = Lost(recording.main).with_standing() if verdict.is_observed else Lost(recording.main).so_far()
    if len(so_far) < 2:
        absent(axes, question, "No two censuses were made.")
        return
    x_label, seconds = time_unit(so_far[-1][0].reading.time) if verdict.is_observed else (f"{verdict.step_word}s", 1)
    x = [taken.reading.time / seconds if verdict.is_observed else taken.reading.step for taken, _ in so_far]
    if verdict.findings and verdict.findings[0].per == "input":
        x_label, x = "distinct inputs", [taken.reading.inputs for taken, _ in so_far]
    lost = np.array([amount for _, amount in so_far], float)
    reachable = np.array([taken.census.live for taken, _ in so_far]) - lost
    reachable -= reachable[0]
    # The lost bytes have their own scale, since a few kilobytes must show beside a cache of hundreds of megabytes.
    right = second_scale(axes, "", RED)
    title = f"{question} {_what_is_lost(verdict, lost[-1], max(0, reachable[-1]))}"
    style(axes, title, "", f"{x_label} (each dot is a census)", HALF_TITLE)
    for side, y, look, colour, name in (
        (axes, reachable, "s--", GREEN, "added, and reachable"),
        (right, lost, "o-", RED, "lost"),
    ):
        unit = unit_for(y, lost)
        side.plot(x, y / unit.bytes, look, color=colour, markersize=4)
        side.set_ylabel(f"{name} ({unit.name})", color=colour, fontsize=LABEL_FONT)
        highest = max(y.max(), lost.max(), LEAST_OVER_STEPS) / unit.bytes
        side.set_ylim(min(y.min() / unit.bytes, 0) - highest / 20, 1.05 * highest)
    axes.locator_params(axis="x", nbins=6, integer=True)


def _what_is_lost(verdict: Verdict, lost: float, reachable: float) -> str:
    for leak in verdict.findings:
        if not leak.lost or leak.per == "load":
            continue
        if leak.in_children:
            return "Not here, but in a child process"
        if leak.phase == Role.CONTROL:
            return "With the runtime's caches cut down, yes"
        return f"Yes, at least {size(lost)}"
    if verdict.kind == "inconclusive" and lost > LEAST_OVER_STEPS:
        return "Unclear"
    return f"No loss piles up; the {size(reachable)} added is reachable"


def loads(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question = "Does each load leave more?"
    teardowns = recording.main.select(after=Mark.TEARDOWN)
    if len(teardowns) < 2:
        absent(axes, question, "The run ended before a second load.")
        return
    finding = _leak_or_doubt(verdict, "load")
    gauge = _gauge_to_show(recording.main, finding, teardowns)
    readings = recording.main.select(after=Mark.IMPORT) + teardowns
    y_label = _draw_rise(axes, range(len(readings)), readings, gauge, LEAST_OVER_LOADS)

    if finding:
        answer = _answer(finding)
    else:
        start, first, last = np.nan_to_num(levels([readings[0], teardowns[0], teardowns[-1]], gauge, trimmed=True))
        each_later = (last - first) / (len(teardowns) - 1)
        answer = f"The first left {size(first - start)}, later ones {size(each_later)} each"
        if each_later > 0 and _leak_or_doubt(verdict, "step"):
            answer += f", with what their {verdict.step_word}s add"
    style(axes, f"{question} {answer}", y_label, "loads torn down", HALF_TITLE)


def shapes(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    main = recording.main
    noun = "distinct shape" if main.has_shapes else "distinct input"
    readings = [r for r in main.readings if r.step > 0 and r.phase not in (Phase.TEARDOWN, Phase.RELOAD)]
    if len(readings) < 2:
        absent(axes, f"Growth against {noun}s", TOO_FEW_STEPS)
        return
    gauge = LIVE if LIVE in readings[0] else ANONYMOUS
    y_label = _draw_rise(axes, [reading.shapes for reading in readings], readings, gauge, LEAST_OVER_STEPS)
    first, last = np.nan_to_num(levels([readings[0], readings[-1]], gauge))
    title = f"{size(last - first)} was added over {counted(readings[-1].shapes, noun)}"
    if (leaked := account(recording)["leak"]) and _leak_or_doubt(verdict, "step"):
        title += f"; {size(leaked)} of it is the leak"
    x_label = f"{noun}s seen (a vertical line is growth on repeats)"
    if main.has_shapes:
        x_label = f"{noun}s seen, and the newest ({_name_the_shapes(axes, main, readings[-1].step)})"
    style(axes, f"Does new work add more? {title}", y_label, x_label, HALF_TITLE)


def _name_the_shapes(axes: Axes, process: Process, steps: int) -> str:
    """Under each count, the shape that came then. Returns what its numbers are."""
    firsts = np.flatnonzero(process.sightings[:steps] == 0)
    counts = np.unique(np.linspace(1, len(firsts), NAMED_SHAPES).round().astype(int))
    sizes = [dict(SIZE_IN_A_SHAPE.findall(process.shapes[firsts[count - 1]])) for count in counts]
    names, labels = " × ".join(sizes[0]), ["×".join(each.values()) for each in sizes]
    if len(set(process.shapes[:steps])) == 1 and process.has_outputs:
        names, labels = "its first output", [process.outputs[firsts[count - 1]].partition(" ")[0] for count in counts]
    ticks = [f"{count:,}\n{label[:LONGEST_SHAPE]}" for count, label in zip(counts, labels, strict=True)]
    axes.set_xticks(counts, ticks, parse_math=False)
    axes.xaxis.label.set_parse_math(False)
    return textwrap.shorten(names, LONGEST_NAMES, placeholder=" …")


def time(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    by_sight = _milliseconds_by_sight(recording.main)
    if not by_sight:
        absent(axes, "Time for a step", TOO_FEW_STEPS)
        return
    labels = []
    medians = []
    for row, (sight, milliseconds) in enumerate(by_sight.items()):
        low, first, median, third, high = np.percentile(milliseconds, [5, 25, 50, 75, 95])
        axes.hlines([row, row], [low, first], [high, third], color=SIGHT_COLOURS[sight], linewidth=[1.2, 12])
        axes.plot(median, row, "|", color="black", markersize=16)
        labels.append(f"{sight}\n{counted(len(milliseconds), verdict.step_word)}")
        medians.append(f"{sight} {median:.3g} ms")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlim=(0, None))
    title_width = HALF_TITLE - 4  # the labels on the left take some of the room
    style(
        axes,
        f"Median {verdict.step_word}: {', '.join(medians)}",
        "",
        "ms (median, quartiles, 5th to 95th percentile)",
        title_width,
    )


def where_rss_went(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    parts = account(recording)
    known = {name: amount for name, amount in parts.items() if amount is not None}
    if not known:
        absent(axes, "Where RSS went", NO_STEPS)
        return
    unit = unit_for(np.array(list(known.values())))
    colours = dict(zip(MEANINGS, PART_COLOURS, strict=True))
    # Gains stack to the right of zero, and losses to the left.
    lost_parts = lost_by_part(recording)
    gained = fallen = 0.0
    for name, amount in known.items():
        width = amount / unit.bytes
        if amount > 0:
            start = gained
            gained += width
        else:
            start = fallen
            fallen += width
        axes.barh(0, width, left=start, color=colours[name], label=f"{name}: {size(amount)}")
        if part_lost := lost_parts[name]:
            label = f"of which lost: {size(part_lost)}"
            axes.barh(0, part_lost / unit.bytes, left=start, color=RED, hatch="////", edgecolor="white", label=label)

    largest = max(known, key=lambda name: known[name])
    title = f"Where did RSS go? It grew by {size(sum(known.values()))}, and the largest part is “{largest}”"
    style(axes, title, "", unit.name, HALF_TITLE)
    axes.set(yticks=[], ylim=(-0.6, 2.2))
    axes.spines["left"].set_visible(False)
    legend(axes, loc="upper left", ncols=2)


PANELS: dict[str, Callable[[Axes, Recording, Verdict], None]] = {
    "forecast": forecast.forecast,
    "size": forecast.size_panel,
    "replay": replay,
    "shapes": shapes,
    "time": time,
    "account": where_rss_went,
    "loads": loads,
    "census": census,
    "holder": holder.holder,
    "objects": holder.objects,
}


def _leak_or_doubt(verdict: Verdict, per: Per) -> Finding | None:
    for finding in verdict.findings:
        if finding.per == per and finding.kind in ("leak", "inconclusive"):
            return finding
    return None


def _answer(finding: Finding) -> str:
    if finding.kind == "leak":
        return f"Yes, {finding.amount_text}"
    return "Unclear"


def _deciding_laps(recording: Recording, finding: Finding | None) -> list[Reading]:
    if finding and finding.phase == Role.CONTROL and recording.control:
        return recording.control.select(Phase.REPLAY, Mark.LAP)
    if finding and finding.phase == Phase.RECHECK:
        return recording.main.select(Phase.RECHECK, Mark.LAP)
    return recording.main.select(Phase.REPLAY, Mark.LAP)


def _gauge_to_show(process: Process, finding: Finding | None, readings: Sequence[Reading]) -> Judged:
    """The one that grew, or else the one in which a leak would most likely have shown."""
    if finding and finding.gauge:
        return finding.gauge
    if process.start.heap:
        return LIVE
    if readings[-1].figures.get(CHILDREN, 0) > readings[0].figures.get(CHILDREN, 0):
        return CHILDREN
    return ANONYMOUS


def _draw_rise(axes: Axes, x: Sequence[float], readings: Sequence[Reading], gauge: Judged, least_bytes: int) -> str:
    """Plot a gauge's rise from the first reading. Returns the label for the y axis."""
    y = levels(readings, gauge, trimmed=True)
    y -= y[0]
    label = gauge.label
    if gauge.resource == "gpu":
        label = f"GPU, {label}"  # its label says only whose figure it is
    if gauge.is_count:
        least: float = LEAST_COUNT
    else:
        unit = unit_for(y)
        y /= unit.bytes
        least = least_bytes / unit.bytes
        label += f" ({unit.name})"

    axes.plot(x, y, ".-", color=colour_of(gauge), markersize=4, linewidth=1.2)
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -BELOW_ZERO * least), max(high, least))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=6, integer=True)
    return label


def _mark_new_shapes(axes: Axes, laps: Sequence[Reading]) -> None:
    """Put a dot on the curve after each lap that brought a new output shape."""
    new = np.flatnonzero(np.diff([lap.shapes for lap in laps])) + 1
    if len(new):
        x, y = np.array(axes.lines[0].get_data())
        axes.plot(x[new], y[new], "o", color=ORANGE, markersize=4, label="a new output shape: not a repeat")
        legend(axes, loc="upper left")


def _milliseconds_by_sight(process: Process) -> dict[str, np.ndarray]:
    """For the steps of the first load, but not the very first."""
    step_sights = sights(process)
    step_shapes = shapes_or_inputs(process)
    chosen = ~process.during(Phase.RELOAD)
    chosen[:1] = False

    # Only the shapes that came in every way, where there are some, so that like is compared with like.
    shapes_by_sight = [set(step_shapes[chosen & (step_sights == k)]) for k in range(len(SIGHTS))]
    shared = set.intersection(*shapes_by_sight)
    if len(shared) > 1:
        chosen &= np.array([shape in shared for shape in step_shapes])

    by_sight = {}
    for k, sight in enumerate(SIGHTS):
        nanoseconds = process.nanoseconds[chosen & (step_sights == k)]
        if len(nanoseconds):
            by_sight[sight] = nanoseconds / 1e6
    return by_sight
