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
from matplotlib.figure import Figure

from .. import targets
from ..doctor import check_backend
from ..errors import InputError
from ..measure.progress import Progress
from ..request import Request
from ..run import Run, investigate
from ..saving import PathLike
from ..views import html
from ..views.drawing import png
from ..views.overlay import live_curves, overlay
from .controls import labelled, set_shown, typed
from .fixes import CallMaker, Fixes
from .form import Form

REDRAW_EVERY = 1.5  # seconds; drawing takes a core from the worker
FEWEST_TO_DRAW = 3  # readings; the first two are of the imports
LONGEST_LABEL = 80  # characters; two of them fit side by side in a legend


def workbench(target: PathLike = "demo:convnet", **options: Any) -> Workbench:
    """Controls for `investigate`, which start from these arguments of it. Its `runs` are those made so far."""
    return Workbench(Request.of(target, **options))


def _button(label: str, action: Callable[[], object], **look: Any) -> w.Button:
    button = w.Button(description=label, **look)
    button.on_click(lambda _: action())
    return button


def _code_box(code: str) -> str:
    return html.box(html.code(code), html.NEUTRAL)


class Workbench(w.VBox):
    def __init__(self, request: Request) -> None:
        self.runs: list[Run] = []
        self.result: Any = None  # of the latest study
        # Slow work stays off the kernel's thread, so that other cells and the Stop button keep working.
        self._planner, self._runner = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._jobs: list[Future[None]] = []
        self._stop = threading.Event()
        self._last_drawn = 0.0
        self._check_backend = functools.cache(check_backend)

        self._form = Form(request, self._replan)
        self._fixes = Fixes(self._start_study)
        self._problem, self._code, self._verdict, self._saved = w.HTML(), w.HTML(), w.HTML(), w.HTML()
        self._figure = w.Image(format="png", layout={"display": "none", "max_width": "990px"})
        self._figure.add_class("kit-figure")
        self._history = self._make_history()
        results = [self._problem, self._code, self._verdict, self._figure, self._history, self._saved]
        super().__init__([self._form.widget, self._fixes.widget, self._make_buttons(), *results])
        self._replan()

    def _make_buttons(self) -> w.HBox:
        self._run_button = _button("Run", lambda: self._start(self._run), icon="play", button_style="primary")
        self._stop_button = _button("Stop", self._stop.set, icon="stop", disabled=True)
        self._code_button = w.ToggleButton(description="Show as code")
        self._code_button.observe(lambda _: self._guarded(self._show_code), "value")
        self._bar = w.FloatProgress(max=1, layout={"visibility": "hidden", "width": "140px"})
        self._status = w.HTML()
        return w.HBox([self._run_button, self._stop_button, self._code_button, self._bar, self._status])

    def _make_history(self) -> w.VBox:
        self._list = w.SelectMultiple(rows=4, layout={"width": "auto", "max_width": "990px"})
        self._list.observe(lambda _: self._in_background(self._planner, self._show_chosen), "value")
        self._name = w.Text(placeholder="x.recording, .html, .ipynb, .md or .py")
        save = _button("Save", lambda: self._in_background(self._planner, self._save), icon="download")
        hint = html.text("Runs so far. Choose one to see it, or several to overlay them.", "margin-top:.8em")
        rows = [w.HTML(hint), self._list, w.HBox([labelled("Save or export as", self._name), save])]
        return w.VBox(rows, layout={"display": "none"})

    def __repr__(self) -> str:
        return "<The workbench: run this cell in Jupyter to use it>"

    def wait(self) -> None:
        """Block until the run and the drawing are done."""
        while self._jobs:
            self._jobs.pop(0).result()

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
        self._in_background(self._planner, self._show_plan)

    def _show_plan(self) -> None:
        form = self._form
        planned = None
        self._problem.value = ""
        try:
            if form.target:
                planned = targets.plan(form.request())
                self._show_code()
        finally:
            form.show_plan(planned)
            form.availability.value = ""
        # With requirements, the back end is yet to be installed.
        if planned and planned.backend and not planned.request.requirements:
            works, detail = self._check_backend(planned.backend.name, planned.request.python)
            if not works:
                form.availability.value = html.error_html(detail)

    def _show_code(self) -> None:
        code = self._form.request().as_code()
        if self._code_button.value:
            self._code.value = _code_box(code)
        else:
            self._code.value = ""

    def _start_study(self, make_call: CallMaker) -> None:
        self._start(functools.partial(self._study, make_call))

    def _start(self, work: Callable[[Request], None]) -> None:
        if self._run_button.disabled:
            return
        self._set_running(True)
        self._stop.clear()
        self._in_background(self._runner, functools.partial(self._measure, work))

    def _measure(self, work: Callable[[Request], None]) -> None:
        try:
            request = self._form.request()
            self._problem.value = self._verdict.value = self._saved.value = ""
            set_shown(self._figure, False)
            work(request)
        finally:
            self._set_running(False)

    def _set_running(self, running: bool) -> None:
        for button in (self._run_button, *self._fixes.buttons.values()):
            button.disabled = running
        self._stop_button.disabled = not running
        self._status.value = ""
        self._bar.value = 0
        if running:
            self._bar.layout.visibility = None
        else:
            self._bar.layout.visibility = "hidden"

    def _run(self, request: Request) -> None:
        run = investigate(request.target, progress=self._on_run_progress, stop=self._stop, **request.options())
        self.runs.append(run)
        self._list.options = [(self._label(k), k) for k in range(len(self.runs))]
        self._list.value = (len(self.runs) - 1,)
        set_shown(self._history, True)

    def _study(self, make_call: CallMaker, request: Request) -> None:
        call = make_call(request)
        try:
            self.result = call.function(call.target, progress=self._on_study_progress, **call.options)
        except KeyboardInterrupt:
            raise InputError("It was stopped before there was an answer.") from None
        self._verdict.value = self.result._repr_html_() + _code_box(str(call))
        comparison = getattr(self.result, "comparison", self.result)
        if hasattr(comparison, "plot"):
            self._show_figure(comparison.plot())

    def _on_run_progress(self, progress: Progress) -> None:
        self._show_progress(progress)
        if progress.recording is None or time.monotonic() - self._last_drawn <= REDRAW_EVERY:
            return
        readings = progress.recording.processes[-1].readings
        if len(readings) >= FEWEST_TO_DRAW:
            self._show_figure(live_curves(readings))
            self._last_drawn = time.monotonic()

    def _on_study_progress(self, progress: Progress) -> None:
        """It draws nothing, since that would disturb the timings."""
        if self._stop.is_set():
            raise KeyboardInterrupt  # as Ctrl-C does, this keeps the runs that have finished
        self._show_progress(progress)

    def _show_progress(self, progress: Progress) -> None:
        self._status.value = html.text(f"{progress.phase}, {progress.steps:,} steps", "margin:.3em .6em")
        if progress.recording:
            self._bar.value = progress.seconds / progress.recording.request.seconds

    def _show_figure(self, figure: Figure) -> None:
        self._figure.value = png(figure)
        set_shown(self._figure, True)

    def _label(self, k: int) -> str:
        request = self.runs[k].recording.request
        words = [request.target, request.backend, request.schedule, request.shapes, *request.requirements]
        words += [f"{name}={value}" for name, value in (request.settings | request.env).items()]
        return f"{k + 1}. {', '.join(filter(None, words))}: {self.runs[k].verdict.kind}"

    def _show_chosen(self) -> None:
        chosen = self._list.value
        if len(chosen) == 1:
            run = self.runs[chosen[0]]
            self._verdict.value = html.verdict_html(run.verdict)
            self._show_figure(run.plot())
        elif chosen:
            self._verdict.value = html.table((k + 1, self.runs[k].verdict.headline) for k in chosen)
            self._show_figure(overlay({self._label(k)[:LONGEST_LABEL]: self.runs[k].recording for k in chosen}))

    def _save(self) -> None:
        self._problem.value = ""
        try:
            self._saved.value = html.text(f"Saved {self._write_chosen()}.")
        except InputError as error:
            self._saved.value = html.error_html(str(error))

    def _write_chosen(self) -> Path:
        if len(self._list.value) != 1 or not typed(self._name):
            raise InputError("Choose one run in the list, and give a name to save it under.")
        run = self.runs[self._list.value[0]]
        path = Path(typed(self._name))
        self._saved.value = html.text(f"Writing {path}…")
        if path.suffix in ("", ".recording"):
            return run.save(path)
        return run.report(path)
