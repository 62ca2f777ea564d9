"""The figures of one run. Each panel asks one question, and its title gives the answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ..errors import unknown
from ..recording import Entry, Recording
from ..units import counted, size
from ..verdict.account import account
from ..verdict.findings import Verdict
from ..verdict.series import figure
from . import drawing
from .drawing import COLOURS, GREY, Picture, Timeline, absent, legend, style, thin, unit
from .tables import SIGHTS, sights

STEP_AXIS = "step (short phases are stretched)"
NO_LEDGER = "Not measured: this run had no ledger."
HALF = 52  # characters of title that fit over half of the width
PART_COLOURS = (drawing.SKY, drawing.GREEN, drawing.RED, drawing.PURPLE, drawing.ORANGE, drawing.BLUE, "#BBBBBB")


class Panels:
    def __init__(self, recording: Recording, verdict: Verdict) -> None:
        self.recording, self.verdict, self.process = recording, verdict, recording.main
        self.time_line = Timeline(self.process)
        self.has_ledger = "allocated" in self.process.names()

    def _lines(self, axes: Axes, lines: dict[str, tuple[str, np.ndarray]], title: str, y: str = "") -> None:
        name, scale = unit(*(values for _, values in lines.values()))
        for k, (label, (colour, values)) in enumerate(lines.items()):
            dashed = label.startswith("freed") and k > 0  # so that the line beneath it still shows
            x, thinned = thin(self.time_line.x, values / scale)
            axes.plot(x, thinned, color=COLOURS[colour], label=label, linewidth=1.8, linestyle="--" if dashed else "-")
        style(axes, title, f"{y} ({name})" if y else name, STEP_AXIS)
        axes.set_ylim(min(0, axes.get_ylim()[0]))
        self.time_line.shade(axes)
        legend(axes, loc="upper left", bbox_to_anchor=(1, 1))

    def cumulative(self, axes: Axes) -> None:
        if not self.has_ledger:
            return absent(axes, "Allocated and freed", NO_LEDGER)
        allocated, freed = (values - values[0] for values in map(self.time_line.values, ("allocated", "freed")))
        title = (
            f"After the imports, {size(allocated[-1])} was allocated and {size(freed[-1])} freed: "
            f"they end {size(allocated[-1] - freed[-1])} apart"
        )
        self._lines(axes, {"allocated": ("allocated", allocated), "freed": ("freed", freed)}, title, "cumulative")

    def gap(self, axes: Axes) -> None:
        x, live = self.time_line.x, self.time_line.values("live")
        if np.isnan(live).all():
            return absent(axes, "Live bytes", "Not measured.")
        gap = live - live[~np.isnan(live)][0]
        title = f"The gap between allocated and freed, on its own scale: {size(np.nanmax(gap))} at its widest"
        self._lines(axes, {"live": ("live", gap)}, title, "since the imports")
        axes.fill_between(*thin(x, gap / unit(gap)[1]), color=COLOURS["live"], alpha=0.15, linewidth=0)

    def per_step(self, axes: Axes) -> None:
        if not self.has_ledger:
            return absent(axes, "Allocated and freed in each step", NO_LEDGER)
        allocated, freed = (self.time_line.per_step(name) for name in ("allocated", "freed"))
        for name, values, marker in (("allocated", allocated, "o"), ("freed", freed, "x")):
            # An even sample shows the usual step, and the largest ones show the rare.
            even = np.searchsorted(self.time_line.x, np.linspace(0, self.time_line.x[-1], 2 * drawing.POINTS))
            shown = np.union1d(even, np.argsort(np.nan_to_num(values))[-20:])
            x, y = self.time_line.x[shown], np.maximum(values[shown], 1) / 1024
            axes.plot(x, y, marker, color=COLOURS[name], label=name, markersize=3.5 if marker == "o" else 2, mew=0.6)
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        if np.ptp(np.log10(axes.get_ylim())) < 2:  # or there may be a single label
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.minorticks_off()
        title = f"On average a step allocates {size(np.nanmean(allocated))} and frees {size(np.nanmean(freed))}"
        style(axes, title, "KiB in a step", STEP_AXIS)
        self.time_line.shade(axes)
        legend(axes, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2)

    def rss(self, axes: Axes) -> None:
        lines = {"RSS": ("rss", self.time_line.values("rss")), "live": ("live", self.time_line.values("live"))}
        if "runtime" in self.process.names():
            lines["runtime's own"] = ("runtime", self.time_line.values("runtime"))
        lines = {label: line for label, line in lines.items() if not np.isnan(line[1]).all()}
        title = f"RSS reached {size(np.nanmax(lines['RSS'][1], initial=0))} between steps" if lines else "RSS"
        if "live" in lines:
            title += f", and live bytes {size(np.nanmax(lines['live'][1]))}"
        if peak := max((reading.get("peak", 0) for reading in self.process.readings), default=0):
            title += f"; the true peak of RSS was {size(peak)}"
        self._lines(axes, lines, title)

    def gpu(self, axes: Axes) -> None:
        labels = {"gpu": "this process", "gpu_device": "whole device", "gpu_live": "runtime's own"}
        curves = {name: self.time_line.values(name) for name in labels}
        lines = {labels[name]: (name, values) for name, values in curves.items() if not np.isnan(values).all()}
        if not lines:
            return absent(axes, "GPU memory", "Not measured.")
        highest = ", ".join(f"{size(np.nanmax(values))} ({label})" for label, (_, values) in lines.items())
        self._lines(axes, lines, f"GPU memory reached {highest}")

    def _subject(self, per: str) -> tuple[str, str, Sequence[Entry]]:
        """The figure to show, its label, and the readings of the phase that decided."""
        finding = next((f for f in self.verdict.findings if f.per == per and f.kind in ("leak", "inconclusive")), None)
        process = self.recording.control if finding and finding.phase == "control" else self.process
        assert process
        phase = "recheck" if finding and finding.phase == "recheck" else "replay"
        readings = process.select(phase, "lap") if per == "step" else process.select(after="teardown")
        resource = finding.resource if finding else "heap" if process.info.get("heap") else "resident"
        name = {"heap": "live", "mappings": "mapped", "resident": "anonymous"}.get(resource, resource)
        if (
            name == "anonymous"
            and len(readings) > 1
            and readings[-1].get("children", 0) > readings[0].get("children", 0)
        ):
            name = "children"
        if name == "gpu" and readings:
            name = next((known for known in ("gpu", "gpu_device", "gpu_live") if known in readings[0]), name)
        return name, resource, readings

    def _rise(self, axes: Axes, x: Sequence[float], readings: Sequence[Entry], name: str, least: float) -> str:
        """Plot a figure's rise, on a scale that does not magnify a few bytes into a trend."""
        y = np.array([figure(reading, name, trimmed=True) for reading in readings], float)
        y -= y[0]
        label, scale = (name, 1) if name in ("descriptors", "threads") else unit(y)
        axes.plot(x, y / scale, ".-", color=COLOURS.get(name, GREY), markersize=4, linewidth=1.2)
        low, high = axes.get_ylim()
        least = 4 if scale == 1 else least / scale
        axes.set_ylim(min(low, -least / 4), max(high, least))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params(axis="x", nbins=6, integer=True)
        return label if scale == 1 else f"{'resident' if name == 'anonymous' else name} ({label})"

    def _answer(self, per: str, otherwise: str) -> str:
        for finding in self.verdict.findings:
            if finding.per == per and finding.kind in ("leak", "inconclusive"):
                return f"Yes, {finding.amount_text}" if finding.kind == "leak" else "Unclear"
        return otherwise

    def replay(self, axes: Axes) -> None:
        name, resource, readings = self._subject("step")
        if len(readings) < 2:
            return absent(axes, "Does the same work add more?", "The run ended before the replay.")
        label = self._rise(axes, [r["step"] - readings[0]["step"] for r in readings], readings, name, 16 << 10)
        limit = self.verdict.limits.get(resource)
        answer = self._answer("step", "Unclear" if limit is None else f"No, down to {size(limit)} a step")
        if len(new := np.flatnonzero(np.diff([reading["shapes"] for reading in readings])) + 1):
            x, y = np.array(axes.lines[0].get_data())[:, new]
            axes.plot(x, y, "o", color=drawing.ORANGE, markersize=4, label="a new output shape: not a repeat")
            legend(axes, loc="upper left")
        style(axes, f"Does the same work add more? {answer}", label, "steps of the replay", HALF)

    def loads(self, axes: Axes) -> None:
        name, _, readings = self._subject("load")
        if len(readings) < 2:
            return absent(axes, "Does each load leave more?", "The run ended before a second load.")
        start = self.process.select(after="import")
        label = self._rise(axes, range(len(start) + len(readings)), [*start, *readings], name, 64 << 10)
        added = [figure(reading, name, True) or 0 for reading in (*start, readings[0], readings[-1])]
        later = (added[-1] - added[-2]) / (len(readings) - 1)
        answer = self._answer("load", f"The first left {size(added[-2] - added[0])}, later ones {size(later)} each")
        style(axes, f"Does each load leave more? {answer}", label, "loads torn down", HALF)

    def shapes(self, axes: Axes) -> None:
        readings = [r for r in self.process.readings if r["step"] and r["phase"] not in ("teardown", "reload")]
        what = "shape" if "shape" in self.process.names() else "input"
        if len(readings) < 2:
            return absent(axes, f"Growth against distinct {what}s", "Too few steps.")
        name = "live" if "live" in readings[0] else "anonymous"
        label = self._rise(axes, [r["shapes"] for r in readings], readings, name, 16 << 10)
        rise = (figure(readings[-1], name) or 0) - (figure(readings[0], name) or 0)
        title = f"{size(rise)} was added over {counted(readings[-1]['shapes'], f'distinct {what}')}"
        style(axes, title, label, f"distinct {what}s seen (a vertical line is growth on repeats)", HALF)

    def time(self, axes: Axes) -> None:
        kinds, milliseconds = sights(self.process), self.process.column("nanoseconds") / 1e6
        # Only the shapes that came in every way, where there are some, so that like is compared with like.
        shape = self.process.column("shape" if "shape" in self.process.names() else "input")
        within = (self.process.column("phase") != "reload") & (np.arange(len(kinds)) > 0)
        shared = set.intersection(*(set(shape[within & (kinds == k)]) for k in range(3)))
        if len(shared) > 1:
            within &= np.array([key in shared for key in shape])
        groups = {name: values for k, name in enumerate(SIGHTS) if len(values := milliseconds[within & (kinds == k)])}
        if not groups:
            return absent(axes, "Time for a step", "Too few steps.")
        for row, (name, values) in enumerate(groups.items()):
            low, first, middle, third, high = np.percentile(values, [5, 25, 50, 75, 95])
            colour = (drawing.RED, drawing.BLUE, drawing.SKY)[SIGHTS.index(name)]
            axes.hlines([row, row], [low, first], [high, third], color=colour, linewidth=[1.2, 12])
            axes.plot(middle, row, "|", color="black", markersize=16)
        axes.set_yticks(
            range(len(groups)), [f"{name}\n{counted(len(values), 'step')}" for name, values in groups.items()]
        )
        axes.set(ylim=(len(groups) - 0.5, -0.5), xlim=(0, None))
        title = "Median step: " + ", ".join(f"{name} {np.median(values):.3g} ms" for name, values in groups.items())
        style(axes, title, "", "ms (median, quartiles, 5th to 95th percentile)", HALF - 4)

    def account(self, axes: Axes) -> None:
        parts = account(self.recording)
        known = {name: amount for name, amount in parts.items() if amount is not None}
        if not known:
            return absent(axes, "Where RSS went", "The run ended before its first step.")
        label, scale = unit(np.array(list(known.values())))
        ends = {True: 0.0, False: 0.0}
        for (name, amount), colour in zip(parts.items(), PART_COLOURS, strict=True):
            if amount is not None:
                axes.barh(0, amount / scale, left=ends[amount > 0], color=colour, label=f"{name}: {size(amount)}")
                ends[amount > 0] += amount / scale
        largest = max(known, key=lambda name: known[name])
        title = f"RSS grew by {size(sum(known.values()))}; the largest part is “{largest}”"
        style(axes, title, "", label, HALF)
        axes.set(yticks=[], ylim=(-0.6, 2.2))
        axes.spines["left"].set_visible(False)
        legend(axes, loc="upper left", ncols=2)


WIDE = ("cumulative", "gap", "per-step", "rss", "gpu")
NARROW = ("replay", "shapes", "time", "account", "loads")
USUAL = (*WIDE[:4], *NARROW[:4])


def draw(recording: Recording, verdict: Verdict, names: Sequence[str]) -> Picture:
    for name in set(names) - {*WIDE, *NARROW}:
        raise unknown("panel", name, (*WIDE, *NARROW))
    chosen = list(dict.fromkeys(names or USUAL))
    if not names and any(finding.per == "load" or finding.kind == "one-time" for finding in verdict.findings[:1]):
        chosen[chosen.index("shapes")] = "loads"
    if not names and any(name.startswith("gpu") for name in recording.main.first("first step") or ()):
        chosen.append("gpu")
    narrow = [name for name in chosen if name in NARROW]
    rows = [[name] for name in chosen if name in WIDE] + [narrow[k : k + 2] for k in range(0, len(narrow), 2)]
    heights = [2.7 if row[0] in NARROW else 2.2 for row in rows]

    made = drawing.picture(sum(heights) + 0.35, 6.5 if len(chosen) == len(narrow) == 1 else 11)
    subject = " on ".join(filter(None, [recording.request.target.rpartition("/")[2], recording.plan.get("backend")]))
    outcome = "the schedule alone" if recording.request.schedule_only else verdict.headline
    made.suptitle(f"{subject[-50:]}: {outcome}", fontsize=11, parse_math=False, color="#444444")
    panels = Panels(recording, verdict)
    # The panels on the timeline share a figure, so that their phases line up.
    wide = len(chosen) - len(narrow)
    groups = [group for group in (rows[:wide], rows[wide:]) if group]
    ratios = [sum(heights[:wide]), sum(heights[wide:])] if len(groups) == 2 else [1]
    for part, group in zip(
        made.subfigures(len(groups), squeeze=False, height_ratios=ratios)[:, 0], groups, strict=True
    ):
        grid = part.add_gridspec(len(group), max(map(len, group)))
        for r, row in enumerate(group):
            for c, name in enumerate(row):
                axes = part.add_subplot(grid[r, c])
                panel: Callable[[Axes], None] = getattr(panels, name.replace("-", "_"))
                panel(axes) if recording.main.count else absent(axes, name, "The run ended before its first step.")
                if name in WIDE and r < len(group) - 1:
                    axes.set_xlabel("")
    return made
