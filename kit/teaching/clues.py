"""The quiz's experiments: the raw result of each, in a picture that does not give the verdict away."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from kit.core.evidence.lost import Lost
from kit.core.plots.drawing import GREEN, RED, Picture, colour_of, legend_beside, levels, picture, style
from kit.core.record.entries import Reading
from kit.core.record.gauges import LIVE, RSS, Gauge
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase
from kit.core.run import Run
from kit.core.units import MiB

SINCE_IMPORTS = "MiB since the imports"
LEAST_HEIGHT = 8  # MiB; a shorter axis would make a flat line look like a trend


def _rise(process: Process, gauge: Gauge, values: np.ndarray) -> np.ndarray:
    """In MiB, from the end of the imports. RSS starts from its level after a trim."""
    imports = process.select(after=Mark.IMPORT)
    start = levels(imports, gauge, trimmed=gauge is RSS)[0]
    return np.asarray((values - start) / MiB)


def _draw_bug_report(axes: Axes, process: Process) -> None:
    rise = _rise(process, RSS, process.column(RSS)[process.during(Phase.SCHEDULE)])
    axes.plot([0, *rise], color=colour_of(RSS))
    style(axes, "The bug report: RSS over the first 32 calls", SINCE_IMPORTS, "call")


def _draw_trim(axes: Axes, title: str, process: Process, readings: list[Reading]) -> None:
    before = _rise(process, RSS, levels(readings, RSS))[0]
    after = _rise(process, RSS, levels(readings, RSS, trimmed=True))[0]
    live = _rise(process, LIVE, levels(readings, LIVE))[0]
    colours = [colour_of(RSS), colour_of(RSS), colour_of(LIVE)]
    axes.barh(["RSS before", "RSS after", "live"], [before, after, live], color=colours)
    axes.invert_yaxis()
    style(axes, title, "", SINCE_IMPORTS)


def _draw_over_steps(axes: Axes, title: str, process: Process, readings: list[Reading]) -> None:
    _draw_curves(axes, process, readings, [reading.step - readings[0].step for reading in readings])
    style(axes, title, SINCE_IMPORTS, "call")


def _draw_over_loads(axes: Axes, title: str, process: Process, readings: list[Reading]) -> None:
    _draw_curves(axes, process, readings, range(1, len(readings) + 1))
    style(axes, title, SINCE_IMPORTS, "load")


def _draw_census(axes: Axes, title: str, process: Process, readings: list[Reading]) -> None:
    taken, lost = Lost(process).so_far()[-1]
    live = _rise(process, LIVE, levels([taken.reading], LIVE))[0]
    axes.barh(["still reachable", "lost"], [max(0, live - lost / MiB), lost / MiB], color=[GREEN, RED])
    axes.invert_yaxis()
    axes.set_xlim(0, max(LEAST_HEIGHT, 1.05 * live))
    style(axes, title, "", SINCE_IMPORTS)


def _draw_curves(axes: Axes, process: Process, readings: list[Reading], x: Sequence[int]) -> None:
    for gauge, dashes in ((RSS, "-"), (LIVE, "--")):
        axes.plot(x, _rise(process, gauge, levels(readings, gauge)), dashes, color=colour_of(gauge), label=gauge.label)
    _, top = axes.get_ylim()
    axes.set_ylim(-1, max(LEAST_HEIGHT, 1.15 * top))
    axes.locator_params(axis="x", integer=True)
    legend_beside(axes)


def _of_new_inputs(process: Process) -> list[Reading]:
    """None at all if the memory cap left no room for a step."""
    readings = process.select(Phase.NEW_INPUTS)
    return readings if readings and readings[-1].step > readings[0].step else []


@dataclass(frozen=True)
class Experiment:
    title: str  # it gives nothing away
    select: Callable[[Process], list[Reading]]
    draw: Callable[[Axes, str, Process, list[Reading]], None]

    def readings(self, run: Run) -> list[Reading]:
        return self.select(run.recording.main)


# By the label of its button.
EXPERIMENTS = {
    "Replay": Experiment(
        "The same 32 inputs, again and again",
        lambda process: process.select(Phase.WARM) + process.select(Phase.REPLAY),
        _draw_over_steps,
    ),
    "New inputs": Experiment(
        "Inputs that it has never seen",
        _of_new_inputs,
        _draw_over_steps,
    ),
    "Trim": Experiment(
        "Before and after a trim",
        lambda process: process.select(after=Mark.LOADED),
        _draw_trim,
    ),
    "Reload": Experiment(
        "After each teardown",
        lambda process: process.select(after=Mark.TEARDOWN),
        _draw_over_loads,
    ),
    "Census": Experiment(
        "The live heap, by what a census found",
        lambda process: [taken.reading for taken, _ in Lost(process).so_far()],
        _draw_census,
    ),
}


def clue(run: Run, name: str | None) -> Picture:
    """One experiment's raw result. With no name, what a bug report would show."""
    made = picture(2.3, 5.4)
    axes = made.subplots()
    if name is None:
        _draw_bug_report(axes, run.recording.main)
    else:
        experiment = EXPERIMENTS[name]
        experiment.draw(axes, experiment.title, run.recording.main, experiment.readings(run))
    return made
