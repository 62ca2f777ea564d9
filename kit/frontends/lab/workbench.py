"""The workbench: a form, a Run button, and the desk on which the results lie."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import Counter
from functools import partial
from typing import Any

import ipywidgets as w
from IPython import get_ipython

from kit.core.errors import InputError, unknown
from kit.core.plots import html
from kit.core.request import Request
from kit.core.run import Run, load
from kit.core.runners import BACKENDS
from kit.core.saving import PathLike
from kit.extensions.studies.repeat import request_to_repeat
from kit.running import targets, waiting
from kit.running.doctor import check_backend
from kit.running.inputs import files
from kit.running.investigate import make_run
from kit.running.privacy.scrubber import Scrubber
from kit.running.targets.base import Planned
from kit.running.targets.model import ModelFile

from . import blame
from .answers import TARGETS, Answers, Source, answers_of, source_of
from .background import Background
from .entries import Entry, Origin, RunEntry, Step, StudyEntry, code_html
from .fields import button, row, set_shown
from .fixes import RELEASES, Fixes
from .form import BACKEND, Form
from .results import STATUS, Desk

ACTIONS = {Source.COMMAND: "Watch", Source.PROCESS: "Watch", Source.LOG: "Read", Source.RECORDING: "Open"}
# Seconds. A field's change comes as a button goes down. If the button moved before it came up, the click would be lost.
LONGEST_CLICK = 0.6
STUDIED = (Source.MODEL, Source.WORKLOAD, Source.SERVER)

# In a notebook, by the cell that made each, and its place among those of that cell.
_by_cell: dict[tuple[str, int], Workbench] = {}
_made_by_execution = Counter[str]()


def workbench(target: PathLike = "demo:convnet", **options: Any) -> Workbench:
    """Controls for `investigate`, `watch` and `read_log`, which start from these arguments of `investigate`.

    Its `runs` are those made so far. In a notebook they stay when the cell is run again, and so does a run in hand.
    """
    request = Request.of(target, **options)
    if request.backend and request.backend not in BACKENDS:
        raise unknown("back end", request.backend, BACKENDS)
    place = _place_in_the_notebook()
    if place is None:
        return Workbench(request, Desk())
    earlier = _by_cell.get(place)
    if earlier and earlier.comm and earlier.given == request and not callable(target):
        return earlier  # with what was typed into it
    _by_cell[place] = Workbench(request, earlier.desk if earlier else Desk())
    return _by_cell[place]


def _place_in_the_notebook() -> tuple[str, int] | None:
    """Where a front end gives its cells no id, a cell is known by its code."""
    kernel = getattr(get_ipython(), "kernel", None)
    message = kernel.get_parent() if kernel else None
    if not message:
        return None
    execution = message["header"]["msg_id"]
    _made_by_execution[execution] += 1
    cell = message["metadata"].get("cellId") or message["content"].get("code", "")
    return cell, _made_by_execution[execution]


class Workbench(w.VBox):
    def __init__(self, request: Request, desk: Desk) -> None:
        self.given, self.desk = request, desk
        self._planning = Background(desk.show_problem)
        self._stop_planning = threading.Event()
        self._holds_a_strangers = False  # planning starts the Python that a request names, so it waits for Run
        self._check_backend = functools.cache(check_backend)

        self.form = Form(self._on_change)
        self.fixes = Fixes(self._start)
        self.run_button = button("Run", self._start_run, icon="play", button_style="primary")
        self.stop_button = button("Stop", self._stop, icon="stop")
        self.code_button = w.ToggleButton(description="Show as code", layout={"width": "auto"})
        self.code_button.observe(lambda _: self._show_code(), "value")
        self._code, self._waiting = w.HTML(), w.HTML()
        self._code.add_class("kit-code")
        buttons = row(self.run_button, self.stop_button, self.code_button, self._waiting, desk.progress)
        super().__init__([self.form.widget, self.fixes.widget, buttons, self._code, desk.widget])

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
        if not self._holds_a_strangers or self._is_only_read(source, answers):
            self._planning.do(partial(self._show_plan, source, answers, self._stop_planning))

    def _is_only_read(self, source: Source, answers: Answers) -> bool:
        """Whether planning it starts nothing that it names."""
        with contextlib.suppress(InputError):
            request = self.form.request_for(source, answers)
            is_plain = source is Source.MODEL and not (request.python or request.requirements or request.env)
            return is_plain and not ModelFile.hazards(request)
        return False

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
        if stop.wait(LONGEST_CLICK if self.form.may_move else 0):
            return
        try:
            with waiting.heard_by(self._show_waiting, stop):
                is_right, planned = self._check(source, answers) if answers[TARGETS[source]] else (True, None)
        except waiting.Stopped:
            return
        finally:
            self._end_waiting()
        if is_right:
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

    def _check(self, source: Source, answers: Answers) -> tuple[bool, Planned | None]:
        """Whether the answers are right, and their plan. If they are not, the field at fault says so."""
        try:
            return True, self._plan(source, answers)
        except InputError as error:
            self.form.show_problem(blame.culprit(error, answers, partial(self._plan, source)), str(error))
            return False, None

    def _plan(self, source: Source, answers: Answers) -> Planned | None:
        if not answers[TARGETS[source]]:
            raise InputError("Fill this in first.")
        if source is Source.RECORDING:
            files.existing(str(answers[TARGETS[source]]), "Choose a file that ends in .recording.")
            return None
        return targets.plan(self.form.request_for(source, answers))

    def _show_availability(self, planned: ModelFile, stop: threading.Event) -> None:
        if planned.request.requirements or stop.is_set():  # with those, the back end is yet to be installed
            return
        works, detail = self._check_backend(planned.backend.name, planned.request.python)
        if not works:
            self.form.show_problem(BACKEND, detail)

    # --- Measuring

    def _start_run(self) -> None:
        self._start(None)

    def _start(self, study: str | None) -> None:
        source, answers = self.form.state()
        if self._holds_a_strangers and source in STUDIED:  # the others do not show the fields that can run code
            self._holds_a_strangers = False
            self._on_change()
        self.desk.start(partial(self._measure, study, source, answers))

    def _take_step(self, origin: Origin, step: Step | None) -> None:
        """Through the form, so that it always shows what runs."""
        if step and step.source:
            self.form.source.enter(step.source)
            self.form.fields[TARGETS[step.source]].control.focus()
            return
        self._holds_a_strangers = not origin.is_the_users
        self.form.fill(origin.source, origin.answers | (step.changes if step else {}), origin.target)
        self.fixes.fill(origin.study_answers)
        if self._holds_a_strangers:
            self.code_button.value = True
            button = f"Measure, under {step.study}" if step and step.study else self.run_button.description
            self.desk.say(f"This is what the recording names, and it may run code. Check it, and press {button}.")
        elif step and step.only_fills:
            self.form.open_the_tab_of(next(iter(step.changes)))
            self.run_button.focus()
            self.desk.say("The remedy is in the form. Press Run to measure with it.")
        elif step:
            self._start(step.study)

    def _measure(self, study: str | None, source: Source, answers: Answers) -> Entry | None:
        self._planning.wait()  # or both would download the model
        try:
            with waiting.heard_by(self.desk.say, self.desk.stop):
                is_right, _ = self._check(source, answers)
                if not is_right:
                    return None
                self.desk.come_into_view()
                if source is Source.RECORDING:
                    return self._open(answers)
                return self._make(study, source, answers)
        except (waiting.Stopped, KeyboardInterrupt):
            raise InputError("It was stopped before there was an answer.") from None
        except InputError as error:
            if study == RELEASES:
                self.fixes.package.show_problem(str(error))
            else:
                self.form.show_problem(blame.named_by(error, answers) or TARGETS[source], str(error))
            return None

    def _open(self, answers: Answers) -> Entry:
        run = load(str(answers[TARGETS[Source.RECORDING]]))
        request = request_to_repeat(run.recording.header, {})
        origin = Origin(source_of(request), answers_of(request), request.target, is_the_users=False)
        return RunEntry(run, origin, self._code_for(Source.RECORDING, answers))

    def _make(self, study: str | None, source: Source, answers: Answers) -> Entry | None:
        request = self.form.request_for(source, answers)
        if study is None:
            run = make_run(request, None, False, self.desk.follow_run, self.desk.stop)
            return RunEntry(run, Origin(source, answers, request.target), request.as_code())
        origin = Origin(source, answers, request.target, study_answers=self.fixes.answers())
        call = self.fixes.call(study, request)
        if call is None:
            return None
        result = call.function(call.target, progress=self.desk.follow_study, **call.options)
        return StudyEntry(study, result, origin, str(call), Scrubber(request))
