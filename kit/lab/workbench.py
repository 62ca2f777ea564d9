"""The workbench: a form, a Run button, live curves, the verdict, and the runs made so far."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ipywidgets as w

from ..errors import InputError
from ..measure.doctor import check_backend
from ..measure.driver import Progress
from ..measure.preparation import make_plan
from ..request import Request
from ..run import Place, Run, investigate
from ..views import html
from ..views.overlay import live_curves, overlay
from .fixes import Call, Fixes
from .form import Form, labelled

REDRAW_EVERY = 1.5  # seconds; drawing takes a core from the worker


def workbench(target: Place = "demo:convnet", **options: Any) -> Workbench:
    """Controls for `investigate`, which start from these arguments of it. Its `runs` are those made so far."""
    return Workbench(Request.of(target, **options))


class Workbench(w.VBox):
    def __init__(self, request: Request) -> None:
        self.runs: list[Run] = []
        # Slow work stays off the kernel's thread, so that other cells and the Stop button keep working.
        self._planner, self._runner = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._jobs: list[Future[None]] = []
        self._stop, self._drawn = threading.Event(), 0.0
        self._availability = functools.cache(check_backend)
        self._form = Form(request, self._replan)
        self._fixes = Fixes(lambda build: self._start(functools.partial(self._study, build)))
        self.result: Any = None  # of the latest study

        self._run_button = self._button("Run", lambda: self._start(self._run), icon="play", button_style="primary")
        self._stop_button = self._button("Stop", self._stop.set, icon="stop", disabled=True)
        self._code_button = w.ToggleButton(description="Show as code")
        self._code_button.observe(lambda _: self._guarded(self._show_code), "value")
        self._bar = w.FloatProgress(max=1, layout={"visibility": "hidden", "width": "140px"})
        self._status, self._problem, self._code, self._verdict, self._saved = (w.HTML() for _ in range(5))
        self._figure = w.Image(format="png", layout={"display": "none", "max_width": "990px"})
        self._figure.add_class("kit-figure")

        self._list = w.SelectMultiple(rows=4, layout={"width": "auto", "max_width": "990px"})
        self._list.observe(lambda _: self._in_background(self._planner, self._show_chosen), "value")
        self._name = w.Text(placeholder="x.recording, .html, .ipynb, .md or .py")
        save = self._button("Save", lambda: self._in_background(self._planner, self._save), icon="download")
        hint = html.text("Runs so far. Choose one to see it, or several to overlay them.", "margin-top:.8em")
        self._history = w.VBox([w.HTML(hint), self._list, w.HBox([labelled("Save or export as", self._name), save])])
        self._history.layout.display = "none"

        buttons = w.HBox([self._run_button, self._stop_button, self._code_button, self._bar, self._status])
        shown = [self._problem, self._code, self._verdict, self._figure, self._history, self._saved]
        super().__init__([self._form.widget, self._fixes.widget, buttons, *shown])
        self._replan()

    def __repr__(self) -> str:
        return "<The workbench: run this cell in Jupyter to use it>"

    def wait(self) -> None:
        """Block until the run and the drawing are done."""
        while self._jobs:
            self._jobs.pop(0).result()

    def _button(self, label: str, action: Callable[[], object], **look: Any) -> w.Button:
        button = w.Button(description=label, **look)
        button.on_click(lambda _: action())
        return button

    def _in_background(self, pool: ThreadPoolExecutor, action: Callable[[], None]) -> None:
        self._jobs.append(pool.submit(self._guarded, action))

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (InputError, OSError) as error:
            self._problem.value = html.error_html(str(error))
        except Exception as error:  # in a thread, it would otherwise vanish
            self._problem.value = html.error_html(f"This is a bug in the kit: {error!r}. Please report it.")

    def _replan(self) -> None:
        def replan() -> None:
            form, plan = self._form, None
            self._problem.value = ""
            try:
                if form.target:
                    plan = make_plan(form.request())
                    self._show_code()
            finally:
                form.show_plan(plan)
                form.availability.value = ""
            if plan and plan.backend and not plan.request.requirements:
                works, detail = self._availability(plan.backend.name, plan.request.python)
                form.availability.value = "" if works else html.error_html(detail)

        self._in_background(self._planner, replan)

    def _show_code(self) -> None:
        self._code.value = html.box(html.code(self._form.request().as_code()), html.NEUTRAL) * self._code_button.value

    def _start(self, work: Callable[[Request], None]) -> None:
        def measure() -> None:
            try:
                request = self._form.request()
                self._problem.value = self._verdict.value = self._saved.value = ""
                self._figure.layout.display = "none"
                work(request)
            finally:
                self._set_running(False)

        if not self._run_button.disabled:
            self._set_running(True)
            self._stop.clear()
            self._in_background(self._runner, measure)

    def _set_running(self, running: bool) -> None:
        for button in (self._run_button, *self._fixes.buttons.values()):
            button.disabled = running
        self._stop_button.disabled = not running
        self._bar.value, self._bar.layout.visibility, self._status.value = 0, None if running else "hidden", ""

    def _run(self, request: Request) -> None:
        self.runs.append(investigate(request.target, progress=self._progress, stop=self._stop, **request.options()))
        self._list.options = [(self._label(k), k) for k in range(len(self.runs))]
        self._list.value = (len(self.runs) - 1,)
        self._history.layout.display = None

    def _study(self, build: Callable[[Request], Call], request: Request) -> None:
        def progress(now: Progress) -> None:
            if self._stop.is_set():
                raise KeyboardInterrupt  # as Ctrl-C does, this keeps the runs that have finished
            self._progress(now, draw=False)  # drawing would disturb the timings

        call = build(request)
        try:
            self.result = call.function(call.target, progress=progress, **call.options)
        except KeyboardInterrupt:
            raise InputError("It was stopped before there was an answer.") from None
        self._verdict.value = self.result._repr_html_() + html.box(html.code(str(call)), html.NEUTRAL)
        if hasattr(comparison := getattr(self.result, "comparison", self.result), "plot"):
            self._show_figure(comparison.plot())

    def _progress(self, progress: Progress, draw: bool = True) -> None:
        self._status.value = html.text(f"{progress.phase}, {progress.steps:,} steps", "margin:.3em .6em")
        if progress.recording:
            self._bar.value = progress.seconds / progress.recording.request.seconds
            readings = progress.recording.processes[-1].readings
            if draw and len(readings) > 2 and time.monotonic() - self._drawn > REDRAW_EVERY:
                self._show_figure(live_curves(readings))
                self._drawn = time.monotonic()

    def _show_figure(self, figure: Any) -> None:
        self._figure.value, self._figure.layout.display = figure._repr_png_(), None

    def _label(self, k: int) -> str:
        request = self.runs[k]._recording.request
        words = [request.target, request.backend, request.schedule, request.shapes, *request.requirements]
        words += [f"{name}={value}" for name, value in (request.settings | request.env).items()]
        return f"{k + 1}. {', '.join(filter(None, words))}: {self.runs[k].verdict.kind}"

    def _show_chosen(self) -> None:
        chosen = self._list.value
        if len(chosen) == 1:
            self._verdict.value = html.verdict_html(self.runs[chosen[0]].verdict)
            self._show_figure(self.runs[chosen[0]].plot())
        elif chosen:
            self._verdict.value = html.table((k + 1, self.runs[k].verdict.headline) for k in chosen)
            self._show_figure(overlay({self._label(k)[:80]: self.runs[k]._recording for k in chosen}))

    def _save(self) -> None:
        self._problem.value = ""
        try:
            if len(self._list.value) != 1 or not self._name.value.strip():
                raise InputError("Choose one run in the list, and give a name to save it under.")
            run, path = self.runs[self._list.value[0]], Path(self._name.value.strip())
            self._saved.value = html.text(f"Writing {path}…")
            written = run.save(path) if path.suffix in ("", ".recording") else run.report(path)
            self._saved.value = html.text(f"Saved {written}.")
        except InputError as error:
            self._saved.value = html.error_html(str(error))
