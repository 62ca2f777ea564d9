"""Figures of several runs together, and of a run that is still going."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..recording import Entry, Recording
from ..units import size
from ..verdict.series import figure
from .drawing import COLOURS, PALETTE, Picture, absent, legend, picture, style, thin, unit


def overlay(recordings: Mapping[str, Recording], phases: Sequence[str] = ()) -> Picture:
    """RSS and live bytes of each run's first load, or of the given phases, as a rise from its imports."""
    made = picture(3.3 + 0.2 * ((len(recordings) + 1) // 2))
    colours = [colour for colour in PALETTE if colour != "#F0E442"]  # yellow lines vanish on white
    for axes, name, what in zip(made.subplots(1, 2), ("rss", "live"), ("RSS", "Live bytes"), strict=True):
        curves = {}
        for label, recording in recordings.items():
            process, start = recording.main, recording.main.first("import")
            phase = process.column("phase")
            within = np.isin(phase, phases) if phases else phase != "reload"
            curves[label] = process.column(name)[within] - ((start and figure(start, name, trimmed=True)) or np.nan)
        ends = [values[-1] for values in curves.values() if len(values) and not np.isnan(values[-1])]
        if not ends:
            absent(axes, what, "Not measured.")
            continue
        label, scale = unit(*curves.values())
        for k, (run, values) in enumerate(curves.items()):
            x, y = thin(np.arange(len(values)), values / scale)
            look = {"color": colours[k % len(colours)], "linestyle": ("-", "--", ":")[k // len(colours) % 3]}
            width = np.interp(
                k, [0, max(1, len(curves) - 1)], [4 if len(curves) > 2 else 2.5, 1.1]
            )  # equal curves nest
            axes.plot(x, y, linewidth=width, label=f" {run}" if name == "rss" else None, **look)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        span = size(ends[0]) if len(ends) == 1 else f"between {size(min(ends))} and {size(max(ends))}"
        style(axes, f"{what} rose by {span}", f"{label} since the imports", "step")
    if made.axes[0].lines:
        for text in made.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False).get_texts():
            text.set_parse_math(False)
    return made


def live_curves(readings: Sequence[Entry]) -> Picture:
    """Quick to draw, because it is drawn again and again while the worker is being measured."""
    made = picture(2.6)
    axes = made.subplots()
    seconds = [reading["time"] for reading in readings]
    curves = {name: np.array([reading.get(name, np.nan) for reading in readings]) for name in ("rss", "live")}
    label, scale = unit(*curves.values())
    for name, values in curves.items():
        axes.plot(seconds, values / scale, color=COLOURS[name], label="RSS" if name == "rss" else name)
    for earlier, reading in zip(readings, readings[1:], strict=False):
        if reading["phase"] != earlier["phase"]:
            axes.axvline(earlier["time"], color="#DDDDDD", zorder=0)
    axes.set_ylim(0)
    style(axes, "RSS and live bytes so far; the grey lines divide the phases", label, "seconds")
    legend(axes, loc="lower right")
    return made


def schedule_preview(shapes: Sequence[Mapping[str, int]]) -> Picture:
    made = picture(1.9, 7)
    axes = made.subplots()
    for name, colour in zip(shapes[0], PALETTE, strict=False):
        axes.plot([shape[name] for shape in shapes], ".-", color=colour, label=f" {name}", linewidth=0.6, markersize=3)
    distinct = len({tuple(shape.values()) for shape in shapes})
    style(axes, f"The first {len(shapes)} steps have {distinct} distinct shape{'s' * (distinct > 1)}", "size", "step")
    if shapes[0]:
        legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    return made
