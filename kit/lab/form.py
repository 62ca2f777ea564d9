"""The workbench's controls. They only build a `Request`, and show the plan that it gives."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as w

from ..errors import InputError
from ..inputs.demos import DEMOS
from ..inputs.dimensions import free_dimensions
from ..inputs.files import suffix_of
from ..inputs.model import ModelInputs
from ..inputs.schedules import SCHEDULES
from ..request import Request
from ..runners import BACKENDS
from ..runners.base import Setting
from ..targets import TARGETS
from ..targets.base import TRIM, Planned
from ..targets.model import BUCKETS, ModelFile, choose_backend
from ..views import html
from ..views.drawing import png
from ..views.overlay import schedule_preview
from .controls import labelled, set_shown, typed

NOT_A_DEMO = ""  # in the menu of models
UNSET = "(default)"
USUAL_SCHEDULE = "random"
WITHOUT_CONTROLS = ("steps", "callers", "seed", "schedule_only")  # these options stay as they were given
PREVIEWED_STEPS = 128  # more could not be told apart
LISTED_SIZES = 8  # more would not fit in the box
SIZES_HINT = "Sizes, like 1,5,32 or 8..256 or 32..640/32"


class Form:
    def __init__(self, request: Request, changed: Callable[[], None]) -> None:
        self._given = request
        self._changed = changed
        self._building = threading.RLock()  # a plan comes from another thread, perhaps for a model that was just left

        # These depend on the model and the back end, and are made again when those change.
        self.dimensions: dict[str, w.Text] = {}
        self.feeds: dict[str, w.Text] = {}
        self.settings: dict[str, w.Widget] = {}
        self._synced_target: str | None = None
        self._synced_backend: str | None = None

        self._make_planned_controls(request)
        self._make_run_controls(request)
        self.availability = w.HTML()
        self.guesses = w.HTML()
        self.preview = w.Image(format="png", layout={"display": "none", "max_width": "630px"})
        self.widget = self._lay_out()
        self._sync()

    def _make_planned_controls(self, request: Request) -> None:
        """A change to one of these changes the plan."""
        demos = [f"demo:{name}" for name in DEMOS]
        if request.target in demos:
            demo, path = request.target, ""
        else:
            demo, path = NOT_A_DEMO, request.target
        self.model = self._menu([*_as_choices(demos), ("A file, or Hugging Face…", NOT_A_DEMO)], demo)
        self.path = self._text("model.onnx, workload.py or hf://ORG/REPO/PATH", path)
        self.backend = self._menu(list(BACKENDS), _first_backend(request))

        schedules = [name for name in SCHEDULES if name != "trace"]
        self.schedule = self._menu(schedules, request.schedule if request.schedule in schedules else USUAL_SCHEDULE)
        self.values = self._menu([("fresh for each input", "fresh"), ("the same", "same")], request.values)
        self.shapes = self._text("a whole SPEC, or the path of a CSV trace", request.shapes or "")
        self.samples = self._text("a folder of images or .npz files", request.samples or "")

    def _make_run_controls(self, request: Request) -> None:
        variables = [f"{name}={value}" for name, value in request.env.items()]
        self.seconds = w.FloatText(request.seconds)
        self.max_memory = w.Text(str(request.max_memory or ""), placeholder="such as 2GiB")
        self.requirements = w.Text(shlex.join(request.requirements), placeholder="such as openvino==2024.3.0")
        self.python = w.Text(request.python or "", placeholder="the path of an environment")
        self.env = w.Text(shlex.join(variables), placeholder="NAME=VALUE NAME=VALUE")
        self.owner = w.Checkbox(request.owner, indent=False)

    def _lay_out(self) -> w.VBox:
        self._path_row = labelled("Path or address", self.path)
        self._dimension_rows, self._feed_rows, self._setting_rows = w.VBox(), w.VBox(), w.VBox()
        self._model_rows = w.VBox(
            [
                labelled("Back end", self.backend),
                self.availability,
                self._dimension_rows,
                labelled("Schedule", self.schedule),
                self.preview,
                self.guesses,
            ]
        )
        inputs = [
            self._feed_rows,
            labelled("Values", self.values),
            labelled("Real samples", self.samples),
            labelled("Shapes as text", self.shapes, "Replaces the ranges above"),
        ]
        rest = [
            labelled("Memory cap", self.max_memory),
            labelled("Find the owner", self.owner, "Takes a second run, under memray"),
            labelled("Other releases", self.requirements),
            labelled("Another Python", self.python),
            labelled("Environment variables", self.env),
        ]
        more = w.Tab([w.VBox(inputs), self._setting_rows, w.VBox(rest)], titles=["Inputs", "Settings", "Run"])
        return w.VBox(
            [
                labelled("Model", self.model),
                self._path_row,
                self._model_rows,
                labelled("Seconds, at most", self.seconds),
                w.Accordion([more], titles=["Inputs, settings and environment"]),
            ]
        )

    def _text(self, placeholder: str, value: str = "") -> w.Text:
        control = w.Text(value, placeholder=placeholder, continuous_update=False)
        control.observe(self._on_change, "value")
        return control

    def _menu(self, options: Sequence[object], value: str | None) -> w.Dropdown:
        control = w.Dropdown(options=options, value=value)
        control.observe(self._on_change, "value")
        return control

    def _on_change(self, _: object) -> None:
        with self._building:
            self._sync()
        self._changed()

    @property
    def target(self) -> str:
        return str(self.model.value or typed(self.path))

    @property
    def is_model(self) -> bool:
        """Until its name says otherwise. `kind_of` would look for a file that it cannot place, even by downloading."""
        suffix = suffix_of(self.target)
        return not any(suffix in kind.suffixes for kind in TARGETS if kind is not ModelFile)

    def _sync(self) -> None:
        """Show the controls that the chosen model and back end have."""
        set_shown(self._path_row, self.model.value == NOT_A_DEMO)
        set_shown(self._model_rows, self.is_model)
        able = _backends_for(self.target)
        if able and self.backend.value not in able:
            self.backend.value = able[0]

        if self.target != self._synced_target:
            self.dimensions, self.feeds = {}, {}
            self._dimension_rows.children = self._feed_rows.children = ()
            self._synced_target = self.target
        backend = ""
        if self.is_model:
            backend = self.backend.value
        if backend != self._synced_backend:
            self._make_setting_controls(backend)
            self._synced_backend = backend

    def _make_setting_controls(self, backend: str) -> None:
        known = TRIM
        if backend:
            known = {**BACKENDS[backend].settings, **TRIM, **BUCKETS}
        given = {}
        if self._synced_backend is None:  # they were meant for the first back end only
            given = self._given.settings
        self.settings = {name: self._setting_control(name, setting, given) for name, setting in known.items()}
        self._setting_rows.children = [labelled(name, self.settings[name], known[name].about) for name in known]

    def _setting_control(self, name: str, setting: Setting, given: Mapping[str, Any]) -> w.Widget:
        value = ""
        if name in given:
            value = str(setting.parse(name, given[name]))
        if setting.values in (int, str):
            return self._text(UNSET, value)
        words: Sequence[str] = ("True", "False")
        if isinstance(setting.values, tuple):
            words = setting.values
        unset = UNSET
        if setting.default is not None:
            unset = f"{setting.default} {UNSET}"
        return self._menu([(unset, ""), *_as_choices(words)], value)

    def request(self) -> Request:
        seconds = self.seconds.value
        if float(seconds).is_integer():
            seconds = int(seconds)  # so that the code shows 60, and not 60.0
        options = {name: getattr(self._given, name) for name in WITHOUT_CONTROLS}
        options |= {
            "settings": _filled(self.settings),
            "requirements": _words(self.requirements),
            "env": _variables(self.env),
            "python": typed(self.python) or None,
            "max_memory": typed(self.max_memory) or None,
            "seconds": seconds,
            "owner": self.owner.value,
        }
        if self.is_model:
            options |= self._model_options()
        return Request.of(self.target, **options)

    def _model_options(self) -> dict[str, Any]:
        terms = [f"{_quoted(name)}={sizes}" for name, sizes in _filled(self.dimensions).items()]
        options = {
            "backend": self.backend.value,
            "shapes": typed(self.shapes) or " ".join(terms) or None,
            "values": self.values.value,
            "samples": typed(self.samples) or None,
            "feeds": self._given_feeds(),
        }
        if self.feeds:  # they have controls once there is a plan
            options["feeds"] = _filled(self.feeds)
        if self.schedule.value != USUAL_SCHEDULE:
            options["schedule"] = self.schedule.value
        return options

    def _given_feeds(self) -> dict[str, str]:
        if self.target == self._given.target:
            return self._given.feeds
        return {}

    def show_plan(self, planned: Planned | None) -> None:
        """The model's inputs with the guesses for them, and a preview of the schedule."""
        set_shown(self.preview, False)
        self.guesses.value = ""
        with self._building:
            if not isinstance(planned, ModelFile) or planned.request.target != self._synced_target:
                return
            inputs = planned.inputs
            if not self.feeds:
                self._make_input_controls(inputs)
            self._show_guesses(inputs)
        if inputs.space.axes:
            shapes = [inputs.schedule.shape(i) for i in range(min(inputs.length, PREVIEWED_STEPS))]
            self.preview.value = png(schedule_preview(shapes))
            set_shown(self.preview, True)

    def _make_input_controls(self, inputs: ModelInputs) -> None:
        specs = inputs.space.inputs
        given = self._given_feeds()
        self.feeds = {spec.name: self._text("", given.get(spec.name, "")) for spec in specs}
        self.dimensions = {name: self._text("") for name in free_dimensions(specs)}

        rows = []
        hint = SIZES_HINT
        for name, control in self.dimensions.items():
            rows.append(labelled(name, control, hint))
            hint = ""  # once is enough
        self._dimension_rows.children = rows
        self._feed_rows.children = [
            labelled(spec.name, self.feeds[spec.name], f"{spec.dtype}[{', '.join(map(str, spec.dims or ()))}]")
            for spec in specs
        ]

    def _show_guesses(self, inputs: ModelInputs) -> None:
        sizes = inputs.space.sizes()
        for name, control in self.dimensions.items():
            control.disabled = bool(typed(self.shapes))
            if name in sizes:
                control.placeholder = _sizes_text(sizes[name])
            else:
                control.placeholder = "follows another dimension"
        for recipe in inputs.recipes:
            self.feeds[recipe["name"]].placeholder = recipe["why"]
        lines = [f"{recipe['name']}: {recipe['why']}" for recipe in inputs.recipes]
        lines += [guess for guess in inputs.guesses if "was chosen" not in guess]  # the placeholders show those
        self.guesses.value = html.text("\n".join(lines), html.MUTED)


def _as_choices(words: Sequence[str]) -> list[tuple[str, str]]:
    """For a menu in which other entries have labels of their own."""
    return [(word, word) for word in words]


def _backends_for(target: str) -> list[str]:
    return [name for name, backend in BACKENDS.items() if target.lower().endswith(backend.suffixes)]


def _first_backend(request: Request) -> str:
    if _backends_for(request.target):
        return choose_backend(request, Path(request.target)).name
    return choose_backend(request, Path("any.onnx")).name  # a demo is ONNX, and a workload file hides the menu


def _filled(controls: Mapping[str, w.Widget]) -> dict[str, str]:
    return {name: typed(control) for name, control in controls.items() if typed(control)}


def _words(control: w.Text) -> list[str]:
    try:
        return shlex.split(control.value)
    except ValueError as error:
        raise InputError(f"{error} in the releases or the environment variables.") from None


def _variables(control: w.Text) -> dict[str, str]:
    variables = {}
    for pair in _words(control):
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"An environment variable is written NAME=VALUE, not {pair!r}.")
        variables[name] = value
    return variables


def _quoted(dimension: str) -> str:
    """As the `shapes` option takes it."""
    if dimension.replace("[", "").replace("]", "").isidentifier():
        return dimension
    if '"' in dimension:
        return f"'{dimension}'"
    return f'"{dimension}"'


def _sizes_text(sizes: Sequence[int]) -> str:
    if isinstance(sizes, range) and len(sizes) > 1:
        text = f"{sizes[0]}..{sizes[-1]}"
        if sizes.step > 1:
            text += f"/{sizes.step}"
        return text
    text = ",".join(map(str, sizes[:LISTED_SIZES]))
    if len(sizes) > LISTED_SIZES:
        text += ",…"
    return text
