"""What all figures share: colours, units, fonts and the way to a PNG."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from PIL import Image

from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import Gauge
from kit.core.units import GiB, KiB, MiB

from . import html

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#777777",
)  # fmt: skip
COLOURS: dict[Gauge, str] = {
    gauges.ALLOCATED: ORANGE,
    gauges.FREED: BLUE,
    gauges.LIVE: GREEN,
    gauges.RSS: PURPLE,
    gauges.RUNTIME: "black",
    gauges.GPU: RED,
    gauges.GPU_LIVE: "black",
    gauges.GPU_RESERVED: SKY,
}

FULL_WIDTH, DPI = 11, 90  # inches, and dots in each
TITLE_FONT, LABEL_FONT, SMALL_FONT = 10.5, 9, 8
FULL_TITLE, HALF_TITLE = 130, 52  # characters that fit over the full width, and over half of it
POINTS = 700  # across a panel; more would only slow the drawing
LEAST_UNITS = 2  # an axis that reaches fewer of a unit than this is all fractions
NOT_MEASURED = "Not measured."


class Picture(Figure):
    """A figure that a notebook shows without pyplot, and so without global state."""

    def _repr_png_(self) -> bytes:
        return png(self)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        return {"text/plain": description(self)}, {"image/png": {"alt": description(self)}}


def description(figure: Figure) -> str:
    """For somebody who cannot see it. Each title says what its panel shows."""
    sentences = [f"{heading}."] if (heading := figure.get_suptitle()) else []
    for axes in figure.axes:
        sentences.append(f"Chart: {' '.join(axes.get_title('left').split())}.")
        if axes.get_ylabel() and axes.get_xlabel():
            sentences.append(f"It plots {axes.get_ylabel()} against {axes.get_xlabel()}.")
    return " ".join(sentences)


def picture(height: float, width: float = FULL_WIDTH) -> Picture:
    return Picture(figsize=(width, height), dpi=DPI, layout="constrained", facecolor="white")


def png(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", pil_kwargs={"compress_level": 0})
    # With a palette the file is a third of the size, and notebooks are committed with their figures.
    packed = io.BytesIO()
    Image.open(drawn).convert("RGB").quantize(dither=Image.Dither.NONE).save(packed, "png")
    return packed.getvalue()


def figure_html(figure: Figure, look: str = "max-width:100%") -> str:
    return html.image(png(figure), description(figure), look)


def colour_of(gauge: Gauge) -> str:
    return COLOURS.get(gauge, GREY)


def levels(readings: Iterable[Reading], gauge: Gauge, trimmed: bool = False) -> np.ndarray:
    """The gauge at each reading; NaN where it was not measured. One on the GPU is whole, as nvidia-smi has it."""
    if gauge.less:
        return np.array([reading.figures.get(gauge) for reading in readings], float)
    return np.array([reading.level(gauge, trimmed) for reading in readings], float)


class Unit(NamedTuple):
    name: str
    bytes: int


def unit_for(*curves: np.ndarray) -> Unit:
    largest = max((np.nanmax(np.abs(values), initial=0) for values in curves), default=0)
    if largest >= LEAST_UNITS * GiB:
        return Unit("GiB", GiB)
    if largest >= LEAST_UNITS * MiB:
        return Unit("MiB", MiB)
    return Unit("KiB", KiB)


def style(axes: Axes, title: str, y: str = "", x: str = "", width: int = FULL_TITLE) -> None:
    # Titles hold the user's own names, in which `$` is not mathematics.
    wrapped = textwrap.fill(title, width, break_on_hyphens=False, break_long_words=False)
    axes.set_title(wrapped, loc="left", fontsize=TITLE_FONT, fontweight="bold", parse_math=False, y=1)
    axes.set_ylabel(y, fontsize=LABEL_FONT)
    axes.set_xlabel(x, fontsize=LABEL_FONT)
    axes.tick_params(labelsize=SMALL_FONT)
    axes.spines[["top", "right"]].set_visible(False)


def second_scale(axes: Axes, label: str, colour: str) -> Axes:
    """At the right. Unlike a twin, it belongs to the panel, so a figure's `axes` are still its panels."""
    right = axes.inset_axes((0, 0, 1, 1), sharex=axes, frame_on=False)
    right.xaxis.set_visible(False)
    right.yaxis.tick_right()
    right.yaxis.set_label_position("right")
    right.tick_params(labelsize=SMALL_FONT)
    right.set_ylabel(label, color=colour, fontsize=LABEL_FONT)
    return right


def legend(axes: Axes, **options: Any) -> None:
    keep_as_text(axes.legend(fontsize=SMALL_FONT, framealpha=0.85, edgecolor="none", **options))


def legend_beside(axes: Axes, gap: float = 0, **options: Any) -> None:
    legend(axes, loc="upper left", bbox_to_anchor=(1 + gap, 1), **options)


def keep_as_text(made: Legend) -> None:
    """Labels hold the user's own names, in which `$` is not mathematics."""
    for text in made.get_texts():
        text.set_parse_math(False)


def absent(axes: Axes, title: str, why: str) -> None:
    """A panel with nothing to show says why."""
    style(axes, title)
    axes.text(0.5, 0.5, why, ha="center", va="center", color=GREY, transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def thin(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fewer points that draw the same line: the lowest and the highest in each sliver of x."""
    known = ~np.isnan(y)
    x, y = x[known], y[known]
    if len(x) <= 2 * POINTS:
        return x, y
    starts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], POINTS, endpoint=False)))
    ends = np.append(starts[1:], len(x))
    chosen = [0, len(x) - 1]
    for start, end in zip(starts, ends, strict=True):
        sliver = y[start:end]
        chosen += [start + np.argmin(sliver), start + np.argmax(sliver)]
    keep = np.unique(chosen)
    return x[keep], y[keep]


def gpu_gauges() -> list[gauges.Judged]:
    """The coarse ones come first: they are the figures that people know from nvidia-smi."""
    on_gpu = [gauge for gauge in gauges.JUDGED if gauge.resource == "gpu"]
    return sorted(on_gpu, key=lambda gauge: not gauge.coarse)
