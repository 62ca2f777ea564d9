"""The quiz: an unlabelled workload, experiments to choose from, an answer, and the explanation."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable, Iterable
from pathlib import Path

import ipywidgets as w
import numpy as np

from ..run import Place, Run, investigate
from ..units import MiB
from ..verdict.findings import KINDS
from ..views import html
from ..views.drawing import COLOURS, Picture, legend, picture, style

# Each experiment's button, the question that it asks, the readings that answer it, and its x axis.
EXPERIMENTS = {
    "Replay": ("The same 32 inputs, again and again", "phase in ('warm', 'replay')", "step"),
    "New inputs": ("Inputs that it has never seen", "phase == 'new inputs'", "step"),
    "Trim": ("Before and after asking malloc to return its free pages", "after == 'loaded'", ""),
    "Reload": ("After each teardown", "after == 'teardown'", "load"),
}


def clue(run: Run, experiment: str | None) -> Picture:
    """One experiment's raw result, with a title that gives nothing away. With none, what a bug report would show."""
    made = picture(2.3, 7)
    axes, start = made.subplots(), run.readings.query("after == 'import'").iloc[0].copy()
    start["rss"] = start.get("trimmed_rss", start["rss"])
    if experiment is None:
        rss = np.append(start["rss"], run.steps.query("phase == 'schedule'")["rss"])
        axes.plot((rss - start["rss"]) / MiB, color=COLOURS["rss"])
        style(axes, "The bug report: RSS over the first 32 calls", "MiB since the imports", "call")
        return made
    title, query, along = EXPERIMENTS[experiment]
    rows = run.readings.query(query)
    if experiment == "Trim":
        levels = [
            rows[name].iloc[0] - start[base]
            for name, base in (("rss", "rss"), ("trimmed_rss", "rss"), ("live", "live"))
        ]
        colours = [COLOURS["rss"], COLOURS["rss"], COLOURS["live"]]
        axes.barh(["RSS before", "RSS after", "live"], np.array(levels) / MiB, color=colours)
        axes.invert_yaxis()
        style(axes, title, "", "MiB since the imports")
        return made
    x = rows["step"] - rows["step"].iloc[0] if along == "step" else np.arange(1, len(rows) + 1)
    for name, label, line in (("rss", "RSS", "-"), ("live", "live", "--")):
        axes.plot(x, (rows[name] - start[name]) / MiB, line, color=COLOURS[name], label=label)
    axes.set_ylim(-1, max(8, 1.15 * axes.get_ylim()[1]))
    style(axes, title, "MiB since the imports", along)
    axes.locator_params(axis="x", integer=True)
    legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    return made


class Quiz(w.VBox):
    """Each workload file's docstring is its explanation. The right answer is whatever the kit measures."""

    def __init__(self, workloads: Iterable[Place], seed: int | None = None) -> None:
        self._waiting = sorted(map(Path, workloads))
        random.Random(seed).shuffle(self._waiting)
        self._score: list[bool] = []
        self._status, self._explanation, self._clues = w.HTML(), w.HTML(), w.VBox()
        self._experiments = [self._button(name, self._reveal) for name in EXPERIMENTS]
        self._answers = [self._button(kind, self._answer) for kind in KINDS if kind != "inconclusive"]
        self._next = self._button("Next workload", lambda _: self._pose())
        ask = [w.HTML("<b>Run an experiment:</b>"), w.HBox(self._experiments), w.HTML("<b>Your answer:</b>")]
        super().__init__([self._status, self._clues, *ask, w.HBox(self._answers), self._explanation, self._next])
        self._pose()

    def __repr__(self) -> str:
        return "<The quiz: run this cell in Jupyter to take it>"

    def _button(self, label: str, action: Callable[[w.Button], None]) -> w.Button:
        button = w.Button(description=label)
        button.on_click(action)
        return button

    def _enable(self, asking: bool) -> None:
        for button in (*self._experiments, *self._answers):
            button.disabled = not asking
        self._next.disabled = asking or not self._waiting

    def _pose(self) -> None:
        self._enable(False)
        self._path = self._waiting.pop()
        self._status.value, self._explanation.value, self._clues.children = "Measuring…", "", ()
        self._run = investigate(self._path, seconds=8, max_memory="512MiB")
        self._status.value = html.text(f"Workload {len(self._score) + 1}. What is it doing with memory?")
        self._show(None)
        self._enable(True)

    def _show(self, experiment: str | None) -> None:
        image = w.Image(value=clue(self._run, experiment)._repr_png_(), layout={"max_width": "630px"})
        self._clues.children = (*self._clues.children, image)

    def _reveal(self, button: w.Button) -> None:
        button.disabled = True
        if self._run.readings.query(EXPERIMENTS[button.description][1]).empty:
            self._explanation.value = html.text("There was no room left for that one: it had reached the memory cap.")
        else:
            self._show(button.description)

    def _answer(self, button: w.Button) -> None:
        self._score.append(self._run.verdict == button.description)
        cause = ast.get_docstring(ast.parse(self._path.read_text())) or ""
        mark = "Right." if self._score[-1] else f"No, it is not {button.description}."
        tally = f"You have {sum(self._score)} of {len(self._score)}."
        self._explanation.value = html.text(f"{mark} {cause} {tally}") + html.verdict_html(self._run.verdict)
        self._enable(False)
