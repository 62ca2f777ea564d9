"""The quiz: an unlabelled workload, experiments to choose from, an answer, and the explanation."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ipywidgets as w
import numpy as np
from matplotlib.axes import Axes

from ..record.entries import Reading
from ..record.gauges import LIVE, RSS, Gauge
from ..record.recording import Process
from ..record.words import Mark, Phase
from ..run import Run, investigate
from ..saving import PathLike
from ..units import MiB
from ..verdict.findings import KINDS
from ..views import html
from ..views.drawing import Picture, colour_of, legend_beside, levels, picture, png, style

SECONDS, MEMORY_CAP = 8, "512MiB"  # the reader is waiting, perhaps on a laptop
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
    style(axes, title, SINCE_IMPORTS, "step")


def _draw_over_loads(axes: Axes, title: str, process: Process, readings: list[Reading]) -> None:
    _draw_curves(axes, process, readings, range(1, len(readings) + 1))
    style(axes, title, SINCE_IMPORTS, "load")


def _draw_curves(axes: Axes, process: Process, readings: list[Reading], x: Sequence[int]) -> None:
    for gauge, dashes in ((RSS, "-"), (LIVE, "--")):
        axes.plot(x, _rise(process, gauge, levels(readings, gauge)), dashes, color=colour_of(gauge), label=gauge.label)
    _, top = axes.get_ylim()
    axes.set_ylim(-1, max(LEAST_HEIGHT, 1.15 * top))
    axes.locator_params(axis="x", integer=True)
    legend_beside(axes)


@dataclass(frozen=True)
class Experiment:
    title: str  # it gives nothing away
    includes: Callable[[Reading], bool]
    draw: Callable[[Axes, str, Process, list[Reading]], None]

    def readings(self, run: Run) -> list[Reading]:
        return [reading for reading in run.recording.main.readings if self.includes(reading)]


# By the label of its button.
EXPERIMENTS = {
    "Replay": Experiment(
        "The same 32 inputs, again and again",
        lambda reading: reading.phase in (Phase.WARM, Phase.REPLAY),
        _draw_over_steps,
    ),
    "New inputs": Experiment(
        "Inputs that it has never seen",
        lambda reading: reading.phase == Phase.NEW_INPUTS,
        _draw_over_steps,
    ),
    "Trim": Experiment(
        "Before and after asking malloc to return its free pages",
        lambda reading: reading.after == Mark.LOADED,
        _draw_trim,
    ),
    "Reload": Experiment(
        "After each teardown",
        lambda reading: reading.after == Mark.TEARDOWN,
        _draw_over_loads,
    ),
}


def clue(run: Run, name: str | None) -> Picture:
    """One experiment's raw result. With no name, what a bug report would show."""
    made = picture(2.3, 7)
    axes = made.subplots()
    if name is None:
        _draw_bug_report(axes, run.recording.main)
    else:
        experiment = EXPERIMENTS[name]
        experiment.draw(axes, experiment.title, run.recording.main, experiment.readings(run))
    return made


def _button(label: str, action: Callable[[w.Button], None]) -> w.Button:
    button = w.Button(description=label)
    button.on_click(action)
    return button


class Quiz(w.VBox):
    """Each workload file's docstring is its explanation. The right answer is whatever the kit measures."""

    def __init__(self, workloads: Iterable[PathLike], seed: int | None = None) -> None:
        self._waiting = sorted(map(Path, workloads))
        random.Random(seed).shuffle(self._waiting)
        self._score: list[bool] = []
        self._status = w.HTML()
        self._clues = w.VBox()
        self._experiments = [_button(name, self._reveal) for name in EXPERIMENTS]
        self._answers = [_button(kind, self._answer) for kind in KINDS if kind != "inconclusive"]
        self._explanation = w.HTML()
        self._next = _button("Next workload", lambda _: self._pose())
        ask = [w.HTML("<b>Run an experiment:</b>"), w.HBox(self._experiments), w.HTML("<b>Your answer:</b>")]
        super().__init__([self._status, self._clues, *ask, w.HBox(self._answers), self._explanation, self._next])
        self._pose()

    def __repr__(self) -> str:
        return "<The quiz: run this cell in Jupyter to take it>"

    def _set_asking(self, asking: bool) -> None:
        for button in (*self._experiments, *self._answers):
            button.disabled = not asking
        self._next.disabled = asking or not self._waiting

    def _pose(self) -> None:
        self._set_asking(False)
        self._path = self._waiting.pop()
        self._status.value = "Measuring…"
        self._explanation.value = ""
        self._clues.children = ()
        self._run = investigate(self._path, seconds=SECONDS, max_memory=MEMORY_CAP)
        self._status.value = html.text(f"Workload {len(self._score) + 1}. What is it doing with memory?")
        self._add_clue(None)
        self._set_asking(True)

    def _add_clue(self, name: str | None) -> None:
        image = w.Image(value=png(clue(self._run, name)), layout={"max_width": "630px"})
        self._clues.children = (*self._clues.children, image)

    def _reveal(self, button: w.Button) -> None:
        button.disabled = True
        if EXPERIMENTS[button.description].readings(self._run):
            self._add_clue(button.description)
        else:
            self._explanation.value = html.text("There was no room left for that one: it had reached the memory cap.")

    def _answer(self, button: w.Button) -> None:
        is_right = self._run.verdict.kind == button.description
        self._score.append(is_right)
        mark = "Right."
        if not is_right:
            mark = f"No, it is not {button.description}."
        cause = ast.get_docstring(ast.parse(self._path.read_text())) or ""
        tally = f"You have {sum(self._score)} of {len(self._score)}."
        self._explanation.value = html.text(f"{mark} {cause} {tally}") + html.verdict_html(self._run.verdict)
        self._set_asking(False)
