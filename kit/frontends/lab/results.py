"""The work in hand and all that has been measured. It outlives a form, so that running the cell again loses nothing."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import ipywidgets as w

from kit.core.errors import InputError
from kit.core.options import OPTIONS
from kit.core.plots import html, plots
from kit.core.plots.drawing import figure_html
from kit.core.plots.overlay import overlay
from kit.core.protocol.progress import Progress
from kit.core.run import Run
from kit.extensions.studies.change import Change

from .background import Background
from .entries import Entry, Origin, RunEntry, Step
from .fields import Field, button, named, row, set_shown

REDRAW_EVERY = 1.5  # seconds; drawing takes a core from the worker
FEWEST_TO_DRAW = 3  # readings; the first two are of the imports
LONGEST_LABEL = 80  # characters; two of them fit side by side in a legend
MOST_ROWS = 6  # of the list; it scrolls from there
STATUS = "margin:.3em .6em"


class Desk:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.stop = threading.Event()
        # The latest workbench sets these.
        self.take_step: Callable[[Origin, Step | None], None] = lambda origin, step: None
        self.on_busy: Callable[[bool], None] = lambda is_busy: None
        self.is_busy = False
        self._drawn_at = 0.0

        self.problem = w.HTML()
        self._measuring, self._drawing = Background(self.show_problem), Background(self.show_problem)
        self._bar = w.FloatProgress(max=1, layout={"display": "none", "width": "120px"})
        self._status = w.HTML()
        self.progress = row(self._bar, self._status)
        self._live, self._answer, self._details, self._steps = w.HTML(), w.HTML(), w.HTML(), row()
        self._details.add_class("kit-details")
        self._history = self._make_history()
        self._top = w.HTML(tabbable=True)
        self.widget = w.VBox([self.problem, self._top, self._live, self._history])

    def come_into_view(self) -> None:
        """As work begins. When it ends, the user may be typing in another cell, which must keep the focus."""
        self._top.focus()

    def _make_history(self) -> w.VBox:
        self.list = named(w.SelectMultiple(rows=2, layout={"width": "auto", "max_width": "990px"}), "Runs and studies")
        self.list.observe(lambda _: self._drawing.do(self._show_chosen), "value")
        save = button("Save", self._on_save, icon="download")
        self.name = Field("Save or export as", w.Text(), beside=[save])
        self.overwrite = Field.switch(OPTIONS["overwrite"].label)
        set_shown(self.overwrite, False)  # until there is a file in the way
        self._saved = w.HTML()
        hint = html.text("Runs and studies. Choose one to see it, or two runs to see what changed.", "margin-top:.8em")
        saving = [self.name, self.overwrite, self._saved]
        shown = [w.HTML(hint), self.list, self._answer, self._steps, *saving, self._details]
        return w.VBox(shown, layout={"display": "none"})

    def show_problem(self, message: str) -> None:
        self.problem.value = message and html.error_html(message)

    def wait(self) -> None:
        self._measuring.wait()
        self._drawing.wait()

    # --- The work in hand

    def start(self, work: Callable[[], Entry | None]) -> None:
        """One thing at a time, or they would disturb each other's figures."""
        if self.is_busy:
            return
        self.stop.clear()
        self.show_problem("")
        self._set_busy(True)
        self._measuring.do(partial(self._work, work))

    def _work(self, work: Callable[[], Entry | None]) -> None:
        try:
            if entry := work():
                self._add(entry)
        finally:
            self._set_busy(False)

    def _set_busy(self, is_busy: bool) -> None:
        self.is_busy = is_busy
        self._live.value = ""
        self._bar.value = 0
        set_shown(self._bar, is_busy)
        self.say("")
        for step in self._steps.children:
            step.disabled = is_busy
        self.on_busy(is_busy)

    def say(self, status: str) -> None:
        self._status.value = status and html.text(status, STATUS)

    def follow_run(self, progress: Progress) -> None:
        self._show_progress(progress)
        recording = progress.recording
        if recording is None or time.monotonic() - self._drawn_at <= REDRAW_EVERY:
            return
        if len(recording.processes[-1].readings) >= FEWEST_TO_DRAW:
            self._live.value = figure_html(plots.so_far(recording))
        self._drawn_at = time.monotonic()

    def follow_study(self, progress: Progress) -> None:
        """It draws nothing, since that would disturb the timings."""
        if self.stop.is_set():
            raise KeyboardInterrupt  # as Ctrl-C does, this keeps the runs that have finished
        self._show_progress(progress)

    def _show_progress(self, progress: Progress) -> None:
        status = ", ".join(filter(None, [progress.phase, progress.work_done, progress.time_left]))
        self.say(f"{status}: {progress.so_far}. Stop keeps that." if progress.so_far else status)
        if progress.recording:
            whole = min(progress.recording.request.seconds, progress.seconds + (progress.seconds_left or math.inf))
            self._bar.value = progress.seconds / whole

    # --- The list

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.list.rows = min(len(self.entries) + 1, MOST_ROWS)
        self.list.options = [(self._label(k), k) for k in reversed(range(len(self.entries)))]
        self.list.value = (len(self.entries) - 1,)
        set_shown(self._history, True)

    def _label(self, k: int) -> str:
        return f"{k + 1}. {self.entries[k].label}"

    def _show_chosen(self) -> None:
        chosen = {k: self.entries[k] for k in sorted(self.list.value)}
        self._saved.value = self._details.value = self._answer.value = ""
        self._steps.children = ()
        self.name.show_problem("")
        if len(chosen) == 1:
            self._show_one(*chosen)
            return
        runs = self._runs_in_time(chosen)
        self._answer.value = html.table((k + 1, run.verdict.headline) for k, run in runs.items())
        self.name.control.placeholder = "change.html or .md" if len(runs) == 2 else ""
        if len(runs) == 2:
            self._answer.value += html.box(html.text(Change(*runs.values()).summary), html.NEUTRAL)
        if runs:
            recordings = {self._label(k)[:LONGEST_LABEL]: run.recording for k, run in runs.items()}
            self._details.value = figure_html(overlay(recordings))

    def _runs_in_time(self, numbers: Iterable[int]) -> dict[int, Run]:
        """The earliest first. A recording may have been opened after a run that was made later."""
        runs = {k: entry.run for k in sorted(numbers) if isinstance(entry := self.entries[k], RunEntry)}
        return dict(sorted(runs.items(), key=lambda each: each[1].recording.header.created or ""))

    def _show_one(self, k: int) -> None:
        entry = self.entries[k]
        self.name.control.placeholder = entry.endings
        self._answer.value = html.plain(html.text(self._label(k), "font-weight:bold")) + entry.answer
        steps: list[tuple[str, Step | None]] = [(step.label, step) for step in entry.steps()]
        self._steps.children = [
            button(label, partial(self._on_step, entry.origin, step))
            for label, step in [*steps, ("Put it back in the form", None)]
        ]
        for made in self._steps.children:
            made.disabled = self.is_busy  # only now, since the work may have ended meanwhile
        self._details.value = entry.details

    def _on_step(self, origin: Origin, step: Step | None) -> None:
        self.take_step(origin, step)

    def _on_save(self) -> None:
        """What is chosen now, since a run that ends before the writing starts would move the choice."""
        self._drawing.do(partial(self._save, self.list.value, str(self.name.value), bool(self.overwrite.value)))

    def _save(self, chosen: tuple[int, ...], name: str, overwrite: bool) -> None:
        path = Path(os.path.expanduser(name))
        self.name.show_problem("")
        try:
            runs = self._runs_in_time(chosen)
            if not name or not (len(chosen) == 1 or len(runs) == len(chosen) == 2):
                raise InputError("Choose one entry in the list, or two runs, and give a name to save under.")
            self._saved.value = html.text(f"Writing {path}…")
            if len(chosen) == 1:
                self.entries[chosen[0]].save(path, overwrite)
            else:
                Change(*runs.values()).report(path, overwrite=overwrite)
        except InputError as error:
            self._saved.value = ""
            self.name.show_problem(str(error))
            set_shown(self.overwrite, os.path.isfile(path))
        else:
            self._saved.value = html.text(f"Saved {path.absolute()}.")
            self.overwrite.enter(False)
            set_shown(self.overwrite, False)
