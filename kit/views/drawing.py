"""What all figures share: colours, units, and the timeline with its shaded phases."""

from __future__ import annotations

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..recording import Process
from ..units import GiB, KiB, MiB

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#777777",
)  # fmt: skip
COLOURS = {"allocated": ORANGE, "freed": BLUE, "live": GREEN, "rss": PURPLE, "runtime": "black"}
COLOURS |= {"gpu": RED, "gpu_device": GREY, "gpu_live": "black"}
POINTS = 700  # across a panel; more would only slow the drawing


class Picture(Figure):
    """A figure that a notebook shows without pyplot, and so without global state."""

    def _repr_png_(self) -> bytes:
        from PIL import Image

        drawn, packed = io.BytesIO(), io.BytesIO()
        self.savefig(drawn, format="png", pil_kwargs={"compress_level": 0})
        # With a palette the file is a third of the size, and notebooks are committed with their figures.
        Image.open(drawn).convert("RGB").quantize(dither=Image.Dither.NONE).save(packed, "png")
        return packed.getvalue()


def picture(height: float, width: float = 11) -> Picture:
    return Picture(figsize=(width, height), dpi=90, layout="constrained", facecolor="white")


def unit(*series: np.ndarray) -> tuple[str, int]:
    largest = max((np.nanmax(np.abs(values), initial=0) for values in series), default=0)
    return next(((name, scale) for name, scale in (("GiB", GiB), ("MiB", MiB)) if largest >= 2 * scale), ("KiB", KiB))


def style(axes: Axes, title: str, y: str = "", x: str = "", width: int = 130) -> None:
    # Titles hold the user's own names, in which `$` is not mathematics.
    axes.set_title(textwrap.fill(title, width), loc="left", fontsize=10.5, fontweight="bold", parse_math=False, y=1)
    axes.set_ylabel(y, fontsize=9)
    axes.set_xlabel(x, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def legend(axes: Axes, **where: Any) -> None:
    made = axes.legend(fontsize=8, framealpha=0.85, edgecolor="none", **where)
    for text in made.get_texts():
        text.set_parse_math(False)


def absent(axes: Axes, title: str, why: str) -> None:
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
    chosen = [
        start + pick(y[start:end]) for start, end in zip(starts, ends, strict=True) for pick in (np.argmin, np.argmax)
    ]
    keep = np.unique([0, *chosen, len(x) - 1])
    return x[keep], y[keep]


class Timeline:
    """Steps and the readings around loads on one axis. Short phases are stretched, or a long replay would hide them."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._marks = [r for r in process.readings if r["after"] in ("import", "load", "loaded", "teardown")]
        self._at = [mark["step"] for mark in self._marks]
        named = ["load" if mark["phase"] == "import" else mark["phase"] for mark in self._marks]
        phases = np.insert(process.column("phase"), self._at, named)
        self._steps = np.insert(np.arange(process.count), self._at, self._at)
        starts = np.flatnonzero(np.append(True, phases[1:] != phases[:-1])) if len(phases) else np.empty(0, int)
        counts = np.diff(starts, append=len(phases))
        widths = np.maximum(np.sqrt(counts / max(1, len(phases))), 0.17)
        self._edges = np.append(0, np.cumsum(widths))
        self.phases, self._starts = list(phases[starts]), starts
        self.x = np.interp(np.arange(len(phases)) + 0.5, np.append(starts, len(phases)), self._edges)

    def values(self, name: str) -> np.ndarray:
        return np.insert(self._process.column(name), self._at, [mark.get(name, np.nan) for mark in self._marks])

    def per_step(self, name: str) -> np.ndarray:
        """What each step added to a cumulative figure."""
        added = np.diff(self.values(name), prepend=np.nan)
        added[np.array(self._at, int) + np.arange(len(self._at))] = np.nan
        return added

    def shade(self, axes: Axes) -> None:
        for k, name in enumerate(self.phases):
            left, right = self._edges[k : k + 2]
            axes.axvspan(left, right, color="#000000", alpha=0.055 * (k % 2), linewidth=0)
            axes.text(
                (left + right) / 2, 0.98, name, transform=axes.get_xaxis_transform(), parse_math=False,
                ha="center", va="top", fontsize=8, color="#555555", in_layout=False,
            )  # fmt: skip
        steps = [*self._steps[self._starts], self._process.count]
        axes.set_xticks(self._edges, [f"{step:,}" for step in steps])
        axes.set_xlim(0, self._edges[-1] or 1)
        low, high = axes.get_ylim()
        # Room for the names.
        axes.set_ylim(low, high * (high / low) ** 0.18 if axes.get_yscale() == "log" else high + 0.14 * (high - low))
