"""The workbench's controls. They only build a `Request`, and show the plan that it gives."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from ..errors import InputError
from ..inputs.demos import DEMOS
from ..inputs.dimensions import free_dimensions
from ..inputs.plan import BUCKETS, TRIM, ModelPlan, Plan, choose_backend
from ..inputs.schedules import SCHEDULES
from ..request import Request
from ..runners import BACKENDS
from ..runners.base import Setting
from ..views import html
from ..views.overlay import schedule_preview

OTHER = ""
UNSET = "(default)"


def labelled(label: str, control: w.Widget, hint: str = "") -> w.HBox:
    """The label is HTML, because a widget's own description would be typeset as mathematics."""
    control.layout.width = "300px"
    control.layout.flex = "none"
    control.add_class("kit-control")
    name = w.HTML(
        f'<div style="overflow-wrap:anywhere">{escape(label)}</div>', layout={"width": "200px", "flex": "none"}
    )
    row = w.HBox([name, control, w.HTML(html.text(hint, f"margin:.4em .6em;{html.MUTED}"))])
    row.add_class("kit-row")
    return row


class Form:
    def __init__(self, request: Request, changed: Callable[[], None]) -> None:
        self._changed, self._given = changed, request
        self._building = threading.RLock()  # a plan comes from another thread, perhaps for a model that was just left
        is_demo = request.target.removeprefix("demo:") in DEMOS and request.target.startswith("demo:")
        models = [(f"demo:{name}", f"demo:{name}") for name in DEMOS]
        self.model = self._watch(w.Dropdown(options=[*models, ("A file, or Hugging Face…", OTHER)]))
        self.path = self._text("model.onnx, workload.py or hf://ORG/REPO/PATH")
        self.backend = self._watch(w.Dropdown(options=list(BACKENDS)))
        self.schedule = self._watch(w.Dropdown(options=[name for name in SCHEDULES if name != "trace"]))
        self.values = self._watch(w.Dropdown(options=[("fresh for each input", "fresh"), ("the same", "same")]))
        self.shapes = self._text("a whole SPEC, or the path of a CSV trace")
        self.samples = self._text("a folder of images or .npz files")
        self.seconds = w.FloatText(request.seconds)
        self.max_memory = w.Text(str(request.max_memory or ""), placeholder="such as 2GiB")
        self.requirements = w.Text(shlex.join(request.requirements), placeholder="such as openvino==2024.3.0")
        self.python = w.Text(request.python or "", placeholder="the path of an environment")
        self.env = w.Text(shlex.join(f"{k}={v}" for k, v in request.env.items()), placeholder="NAME=VALUE NAME=VALUE")
        self.owner = w.Checkbox(request.owner, indent=False)
        self.dimensions: dict[str, w.Text] = {}
        self.feeds: dict[str, w.Text] = {}
        self.settings: dict[str, w.Widget] = {}

        self._quiet = True
        self.model.value, self.path.value = (request.target, "") if is_demo else (OTHER, request.target)
        self.backend.value = choose_backend(
            request, Path(request.target if _takers(request.target) else "any.onnx")
        ).name
        self.schedule.value = request.schedule if request.schedule in self.schedule.options else "random"
        self.values.value, self.shapes.value, self.samples.value = (
            request.values,
            request.shapes or "",
            request.samples or "",
        )
        self._quiet = False
        self._built_for: tuple[str | None, str | None] = (None, None)

        self.availability, self.guesses = w.HTML(), w.HTML()
        self.preview = w.Image(format="png", layout={"display": "none", "max_width": "630px"})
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
        self.widget = w.VBox(
            [
                labelled("Model", self.model),
                self._path_row,
                self._model_rows,
                labelled("Seconds, at most", self.seconds),
                w.Accordion([more], titles=["Inputs, settings and environment"]),
            ]
        )
        self.sync()

    def _watch(self, control: Any) -> Any:
        control.observe(self._on_change, "value")
        return control

    def _on_change(self, _: object) -> None:
        if not self._quiet:
            with self._building:
                self.sync()
            self._changed()

    def _text(self, placeholder: str, value: str = "") -> Any:
        return self._watch(w.Text(value, placeholder=placeholder, continuous_update=False))

    @property
    def target(self) -> str:
        return str(self.model.value or self.path.value.strip())

    @property
    def is_model(self) -> bool:
        return not self.target.lower().endswith(".py")

    def sync(self) -> None:
        """Show the controls that the chosen model and back end have."""
        self._path_row.layout.display = "none" if self.model.value else None
        self._model_rows.layout.display = None if self.is_model else "none"
        if (takers := _takers(self.target)) and self.backend.value not in takers:
            self.backend.value = takers[0]
        target, backend = self.target, self.backend.value if self.is_model else ""
        if target != self._built_for[0]:
            self.dimensions, self.feeds = {}, {}
            self._dimension_rows.children = self._feed_rows.children = ()
        if backend != self._built_for[1]:
            known = {**BACKENDS[backend].settings, **TRIM, **BUCKETS} if backend else TRIM
            given = self._given.settings if self._built_for[1] is None else {}
            self.settings = {name: self._setting(name, setting, given) for name, setting in known.items()}
            self._setting_rows.children = [labelled(name, self.settings[name], s.about) for name, s in known.items()]
        self._built_for = (target, backend)

    def _setting(self, name: str, setting: Setting, given: dict[str, Any]) -> Any:
        value = str(setting.parse(name, given[name])) if name in given else ""
        if setting.values in (int, str):
            return self._text(UNSET, value)
        choices = setting.values if isinstance(setting.values, tuple) else ("True", "False")
        default = UNSET if setting.default is None else f"{setting.default} {UNSET}"
        return self._watch(w.Dropdown(options=[(default, ""), *((word, word) for word in choices)], value=value))

    def request(self) -> Request:
        def filled(controls: dict[str, Any]) -> dict[str, str]:
            return {name: control.value.strip() for name, control in list(controls.items()) if control.value.strip()}

        try:
            pins, pairs = shlex.split(self.requirements.value), shlex.split(self.env.value)
        except ValueError as error:
            raise InputError(f"{error} in the releases or the environment variables.") from None
        for pair in pairs:
            if "=" not in pair:
                raise InputError(f"An environment variable is written NAME=VALUE, not {pair!r}.")
        options: dict[str, Any] = {
            **{name: getattr(self._given, name) for name in ("steps", "callers", "seed", "schedule_only")},
            "settings": filled(self.settings),
            "env": dict(pair.split("=", 1) for pair in pairs),
            "requirements": pins,
            "python": self.python.value.strip() or None,
            "max_memory": self.max_memory.value.strip() or None,
            "seconds": int(self.seconds.value) if float(self.seconds.value).is_integer() else self.seconds.value,
            "owner": self.owner.value,
        }
        if self.is_model:
            terms = [f"{_quoted(name)}={sizes}" for name, sizes in filled(self.dimensions).items()]
            options |= {
                "backend": self.backend.value,
                "shapes": self.shapes.value.strip() or " ".join(terms) or None,
                "schedule": None if self.schedule.value == "random" else self.schedule.value,
                "values": self.values.value,
                "samples": self.samples.value.strip() or None,
                "feeds": filled(self.feeds) if self.feeds or self.target != self._given.target else self._given.feeds,
            }
        return Request.of(self.target, **options)

    def show_plan(self, plan: Plan | None) -> None:
        """The model's inputs with the guesses for them, and a preview of the schedule."""
        self.preview.layout.display, self.guesses.value = "none", ""
        with self._building:
            if not isinstance(plan, ModelPlan) or plan.request.target != self._built_for[0]:
                return
            self._show_inputs(plan)
        if plan.space.axes:
            shapes = [plan.schedule.shape(i) for i in range(min(plan.length, 128))]
            self.preview.value, self.preview.layout.display = schedule_preview(shapes)._repr_png_(), None

    def _show_inputs(self, plan: ModelPlan) -> None:
        inputs, sizes = plan.space.inputs, plan.space.sizes()
        if not self.feeds:
            given = self._given.feeds if self.target == self._given.target else {}
            self.feeds = {spec.name: self._text("", given.get(spec.name, "")) for spec in inputs}
            self.dimensions = {name: self._text("") for name in free_dimensions(inputs)}
            self._dimension_rows.children = [
                labelled(name, control, "Sizes, like 1,5,32 or 8..256 or 32..640/32" * (k == 0))
                for k, (name, control) in enumerate(self.dimensions.items())
            ]
            self._feed_rows.children = [
                labelled(spec.name, self.feeds[spec.name], f"{spec.dtype}[{', '.join(map(str, spec.dims or ()))}]")
                for spec in inputs
            ]
        for name, control in self.dimensions.items():
            control.disabled = bool(self.shapes.value.strip())
            control.placeholder = _spelt(sizes[name]) if name in sizes else "follows another dimension"
        for recipe in plan.recipes:
            self.feeds[recipe["name"]].placeholder = recipe["why"]
        guesses = [f"{recipe['name']}: {recipe['why']}" for recipe in plan.recipes]
        guesses += [guess for guess in plan.guesses if "was chosen" not in guess]
        self.guesses.value = html.text("\n".join(guesses), html.MUTED)


def _takers(target: str) -> list[str]:
    return [name for name, backend in BACKENDS.items() if target.lower().endswith(backend.suffixes)]


def _quoted(name: str) -> str:
    return (
        name if name.replace("[", "").replace("]", "").isidentifier() else f"'{name}'" if '"' in name else f'"{name}"'
    )


def _spelt(sizes: Any) -> str:
    if isinstance(sizes, range) and len(sizes) > 1:
        return f"{sizes[0]}..{sizes[-1]}" + f"/{sizes.step}" * (sizes.step > 1)
    return ",".join(map(str, sizes[:8])) + ",…" * (len(sizes) > 8)
