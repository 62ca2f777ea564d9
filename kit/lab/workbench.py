"""The workbench: a form, a Run button, and the desk on which the results lie."""

from __future__ import annotations

import functools
import sys
import threading
from functools import partial
from typing import Any

import ipywidgets as w

from .. import targets, waiting
from ..doctor import check_backend
from ..errors import InputError, unknown
from ..inputs import files
from ..request import Request
from ..run import Run, load, make_run
from ..runners import BACKENDS
from ..saving import PathLike
from ..targets.base import Planned
from ..targets.model import ModelFile
from ..views import html
from . import blame
from .answers import TARGETS, Answers, Source, answers_of, source_of
from .background import Background
from .desk import STATUS, Desk
from .entries import Entry, Origin, RunEntry, Step, StudyEntry, code_html
from .fields import button, row, set_shown
from .fixes import Fixes
from .form import BACKEND, Form

ACTIONS = {Source.COMMAND: "Watch", Source.PROCESS: "Watch", Source.LOG: "Read", Source.RECORDING: "Open"}
STUDIED = (Source.MODEL, Source.WORKLOAD, Source.SERVER)

_in_the_notebook: list[Workbench] = []  # the latest one


def workbench(target: PathLike = "demo:convnet", **options: Any) -> Workbench:
    """Controls for `investigate`, `watch` and `read_log`, which start from these arguments of `investigate`.

    Its `runs` are those made so far. In a notebook they stay when the cell is run again, and so does a run in hand.
    """
    request = Request.of(target, **options)
    if request.backend and request.backend not in BACKENDS:
        raise unknown("back end", request.backend, BACKENDS)
    if "ipykernel" not in sys.modules or getattr(sys.modules["IPython"].get_ipython(), "kernel", None) is None:
        return Workbench(request, Desk())
    earlier = _in_the_notebook[0] if _in_the_notebook else None
    if earlier and earlier.comm and earlier.given == request and not callable(target):
        return earlier  # with what was typed into it
    _in_the_notebook[:] = [Workbench(request, earlier.desk if earlier else Desk())]
    return _in_the_notebook[0]


class Workbench(w.VBox):
    def __init__(self, request: Request, desk: Desk) -> None:
        self.given, self.desk = request, desk
        self._planning = Background(desk.show_problem)
        self._stop_planning = threading.Event()
        self._check_backend = functools.cache(check_backend)

        self.form = Form(self._on_change)
        self.fixes = Fixes(self._start_study)
        self.run_button = button("Run", self._start_run, icon="play", button_style="primary")
        self.stop_button = button("Stop", self._stop, icon="stop")
        self.code_button = w.ToggleButton(description="Show as code", layout={"width": "auto"})
        self.code_button.observe(lambda _: self._show_code(), "value")
        self._code, self._waiting = w.HTML(), w.HTML()
        self._code.add_class("kit-code")
        buttons = row(self.run_button, self.stop_button, self.code_button, self._waiting, desk.progress)
        super().__init__([self.form.widget, self.fixes.widget, buttons, self._code, desk.widget])

        self._tell_the_earlier = desk.on_busy
        desk.take_step, desk.on_busy = self._take_step, self._set_busy
        self._set_busy(desk.is_busy)
        self.form.fill(source_of(request), answers_of(request), request.target)

    def __repr__(self) -> str:
        return "<The workbench: run this cell in Jupyter to use it>"

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.desk.entries if isinstance(entry, RunEntry)]

    @property
    def result(self) -> Any:
        """Of the latest study."""
        return next((entry.result for entry in reversed(self.desk.entries) if isinstance(entry, StudyEntry)), None)

    def wait(self) -> None:
        """Block until the run and the drawing are done."""
        self._planning.wait()
        self.desk.wait()

    def _set_busy(self, is_busy: bool) -> None:
        for control in (self.run_button, *self.fixes.buttons.values()):
            control.disabled = is_busy
        self.stop_button.disabled = not is_busy
        self._tell_the_earlier(is_busy)  # it may still be on the page, in another cell

    def _stop(self) -> None:
        self._stop_planning.set()
        self.desk.stop.set()

    # --- While the form is being filled in

    def _on_change(self) -> None:
        source, answers = self.form.state()
        self.run_button.description = ACTIONS.get(source, "Run")
        set_shown(self.fixes.widget, source in STUDIED)
        self.desk.show_problem("")
        if not self.desk.is_busy:
            self.desk.say("")
        self._show_code()
        self._stop_planning.set()  # a download for what the form held before is not wanted now
        self._stop_planning = threading.Event()
        self._planning.do(partial(self._show_plan, source, answers, self._stop_planning))

    def _show_code(self) -> None:
        self._code.value = ""
        if not self.code_button.value:
            return
        try:
            code = self._code_for(*self.form.state())
        except InputError:
            code = "# The form is not complete yet."
        self._code.value = code_html(code)

    def _code_for(self, source: Source, answers: Answers) -> str:
        if source is Source.RECORDING:
            return f"run = kit.load({answers[TARGETS[source]]!r})"
        return self.form.request_for(source, answers).as_code()

    def _show_plan(self, source: Source, answers: Answers, stop: threading.Event) -> None:
        if stop.is_set():
            return
        try:
            with waiting.heard_by(self._show_waiting, stop):
                planned = self._checked(source, answers) if answers[TARGETS[source]] else None
        except waiting.Stopped:
            return
        except InputError as error:
            self._blame(error, source, answers)
            return
        finally:
            self._end_waiting()
        self.form.show_problem(None)
        if isinstance(planned, ModelFile):
            self.form.show_inputs(planned.request.target, planned.inputs)
            self._show_availability(planned, stop)

    def _show_waiting(self, doing: str) -> None:
        self.stop_button.disabled = False
        self._waiting.value = html.text(doing, STATUS)

    def _end_waiting(self) -> None:
        self.stop_button.disabled = not self.desk.is_busy
        self._waiting.value = ""

    def _checked(self, source: Source, answers: Answers) -> Planned | None:
        if source is Source.RECORDING:
            files.existing(str(answers[TARGETS[source]]), "Choose a file that ends in .recording.")
            return None
        return targets.plan(self.form.request_for(source, answers))

    def _blame(self, error: InputError, source: Source, answers: Answers) -> None:
        self.form.show_problem(blame.culprit(error, answers, partial(self._checked, source)), str(error))

    def _show_availability(self, planned: ModelFile, stop: threading.Event) -> None:
        if planned.request.requirements or stop.is_set():  # with those, the back end is yet to be installed
            return
        works, detail = self._check_backend(planned.backend.name, planned.request.python)
        if not works:
            self.form.show_problem(BACKEND, detail)

    # --- Measuring

    def _start_run(self) -> None:
        self.desk.start(partial(self._measure, None, *self.form.state()))

    def _start_study(self, title: str) -> None:
        self.desk.start(partial(self._measure, title, *self.form.state()))

    def _take_step(self, origin: Origin, step: Step | None) -> None:
        """Through the form, so that it always shows what runs."""
        self.form.fill(origin.source, origin.answers | (step.changes if step else {}), origin.target)
        if step is None:
            return
        if not origin.is_the_users:
            self.desk.say(f"The form now holds what the recording names. Check it, and press {self._button_for(step)}.")
        elif step.study:
            self._start_study(step.study)
        else:
            self._start_run()

    def _button_for(self, step: Step) -> str:
        return f"Measure, under {step.study}" if step.study else self.run_button.description

    def _measure(self, study: str | None, source: Source, answers: Answers) -> Entry | None:
        self._planning.wait()  # or both would download the model
        try:
            with waiting.heard_by(self.desk.say, self.desk.stop):
                self._require(source, answers)
        except InputError as error:
            self._blame(error, source, answers)
            return None
        except waiting.Stopped:
            return None
        try:
            if source is Source.RECORDING:
                return self._open(answers)
            return self._make(study, source, answers)
        except InputError as error:
            key = blame.named_by(error, answers) if source is Source.LOG else None
            if key is None:
                raise
            self.form.show_problem(key, str(error))
            return None

    def _require(self, source: Source, answers: Answers) -> None:
        if not answers[TARGETS[source]]:
            raise InputError("Fill this in first.")
        self._checked(source, answers)

    def _open(self, answers: Answers) -> Entry:
        run = load(str(answers[TARGETS[Source.RECORDING]]))
        request = run.recording.request
        origin = Origin(source_of(request), answers_of(request), request.target, is_the_users=False)
        return RunEntry(run, origin, self._code_for(Source.RECORDING, answers))

    def _make(self, study: str | None, source: Source, answers: Answers) -> Entry | None:
        request = self.form.request_for(source, answers)
        origin = Origin(source, answers, request.target)
        if study is None:
            run = make_run(request, None, False, self.desk.follow_run, self.desk.stop)
            return RunEntry(run, origin, request.as_code())
        call = self.fixes.call(study, request)
        if call is None:
            return None
        try:
            result = call.function(call.target, progress=self.desk.follow_study, **call.options)
        except KeyboardInterrupt:
            raise InputError("It was stopped before there was an answer.") from None
        return StudyEntry(study, result, origin, str(call))
