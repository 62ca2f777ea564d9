"""The quiz: an unlabelled workload, experiments to choose from, an answer, and the explanation."""

from __future__ import annotations

import ast
import random
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import ipywidgets as w

from kit.core.plots import html
from kit.core.plots.drawing import figure_html
from kit.core.record.words import Kind
from kit.core.run import Run
from kit.core.verdict.findings import KINDS
from kit.frontends.lab.fields import button, row, set_shown
from kit.running.inputs.files import locate

from .clues import EXPERIMENTS, clue

LABEL, CLUE, LEAST_HEIGHT = {"width": "140px"}, {"width": "420px"}, "520px"


class Attempt(NamedTuple):
    run: Run
    answer: str
    experiments: int

    @property
    def counts(self) -> bool:
        """Not if the kit could not tell either."""
        return self.run.verdict.kind != "inconclusive"

    @property
    def is_right(self) -> bool:
        return self.run.verdict.kind == self.answer


class Quiz(w.VBox):
    """Over runs of workload files. A file's docstring is its explanation, and the right answer is the run's verdict."""

    def __init__(self, runs: Iterable[Run], seed: int | None = None) -> None:
        self._runs = list(runs)
        random.Random(seed).shuffle(self._runs)
        self._attempts: list[Attempt] = []
        self._status, self._explanation, self._clues = w.HTML(), w.HTML(), row()
        self._experiments = {name: button(name, partial(self._reveal, name)) for name in EXPERIMENTS}
        kinds: list[Kind] = [kind for kind in KINDS if kind != "inconclusive"]
        self._answers = {kind: button(kind, partial(self._answer, kind)) for kind in kinds}
        self._next = button("Next workload", self._go_on)
        experiments = row(w.HTML("<b>Run an experiment:</b>", layout=LABEL), *self._experiments.values())
        self._asking = w.VBox([experiments, row(w.HTML("<b>Your answer:</b>", layout=LABEL), *self._answers.values())])
        # The buttons lie above all that changes its height, so that pressing one never moves the view.
        super().__init__([row(self._status, self._next), self._asking, self._explanation, self._clues])
        self.layout.min_height = LEAST_HEIGHT
        self._pose()

    def __repr__(self) -> str:
        return "<The quiz: run this cell in Jupyter to take it>"

    def _set_asking(self, asking: bool) -> None:
        """A second click is sent before its button is disabled on the page, so each action checks that again."""
        for control in (*self._experiments.values(), *self._answers.values()):
            control.disabled = not asking
        self._next.disabled = asking

    def _pose(self) -> None:
        self._run = self._runs[len(self._attempts)]
        place = f"{len(self._attempts) + 1} of {len(self._runs)}"
        self._status.value = html.text(f"Workload {place}. What is it doing with memory?", "font-weight:bold")
        self._explanation.value = ""
        self._clues.children = [w.HTML(figure_html(clue(self._run, None)), layout=CLUE)]
        self._set_asking(True)

    def _reveal(self, name: str) -> None:
        if self._experiments[name].disabled:
            return
        self._experiments[name].disabled = True
        shown = html.text(f"{name}: this run had no room left for that experiment.")
        if EXPERIMENTS[name].readings(self._run):
            shown = figure_html(clue(self._run, name))
        self._clues.children = (w.HTML(shown, layout=CLUE), *self._clues.children)

    def _answer(self, kind: Kind) -> None:
        if self._answers[kind].disabled:
            return
        self._set_asking(False)
        attempt = Attempt(self._run, kind, len(self._clues.children) - 1)
        self._attempts.append(attempt)
        cause = ast.get_docstring(ast.parse(locate(self._run.recording.request.target).read_bytes())) or ""
        self._explanation.value = html.text(f"{_mark(attempt)} {cause}") + html.verdict_html(self._run.verdict)
        if len(self._attempts) == len(self._runs):
            self._next.description = "How did I do?"

    def _go_on(self) -> None:
        if self._next.disabled:
            return
        self._next.disabled = True
        if len(self._attempts) < len(self._runs):
            self._pose()
            return
        counted = [attempt for attempt in self._attempts if attempt.counts]
        score = f"You had {sum(attempt.is_right for attempt in counted)} of {len(counted)} right."
        self._status.value = html.text(score, "font-weight:bold")
        rows = [("Workload", "It was", "You said", "Experiments", "")]
        for run, answer, experiments in self._attempts:
            name = locate(run.recording.request.target).stem
            rows.append((name, run.verdict.kind, answer, str(experiments), _mark(Attempt(run, answer, experiments))))
        self._explanation.value = html.table(rows)
        for part in (self._clues, self._asking, self._next):
            set_shown(part, False)


def _mark(attempt: Attempt) -> str:
    if not attempt.counts:
        return "This run was inconclusive, so it does not count."
    if attempt.is_right:
        return "Right."
    if any(finding.kind == attempt.answer for finding in attempt.run.verdict.findings):
        return f"That is there too, but the verdict is its worst finding, {attempt.run.verdict.kind}."
    return f"No, it is not {attempt.answer}."
