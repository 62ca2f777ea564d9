"""The workbench's form. It shows the fields that fit what the user has, and gives the request that they make."""

from __future__ import annotations

import contextlib
import os
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence

import ipywidgets as w

from kit.core.function import Function
from kit.core.plots import html
from kit.core.plots.drawing import figure_html
from kit.core.plots.overlay import schedule_preview
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.core.runners.base import Setting
from kit.running.inputs.demos import DEMOS
from kit.running.inputs.dimensions import free_dimensions
from kit.running.inputs.files import is_local
from kit.running.inputs.model import ModelInputs
from kit.running.targets.base import TRIM
from kit.running.targets.model import BUCKETS

from . import questions
from .answers import MORE_SETTINGS, SHOWN, TARGETS, Answers, Key, Source, backends_for, request_of
from .fields import Field, set_shown

MODEL, BACKEND, SHAPES = TARGETS[Source.MODEL], Key("backend"), Key("shapes")
OF_ONE_MODEL = ("shapes", "feeds", "samples")  # options that mean nothing to the next model
# The options on each tab that is folded away. The rest are always in sight.
TABS = {
    "Inputs": ("feeds", "values", "samples"),
    "Settings": ("settings",),
    "Run": (
        "given",
        "calls",
        "max_growth",
        "max_memory",
        "max_gpu_memory",
        "env",
        "requirements",
        "python",
        "callers",
        "steps",
        "seed",
        "schedule_only",
    ),
}
PREVIEWED_STEPS = 128  # more could not be told apart
LISTED_SIZES = 8  # more would not fit in the box
SIZES_HINT = "Sizes, like 1,5,32 or 8..256 or 32..640/32"


class Form:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._lock = threading.RLock()  # a plan comes from another thread, perhaps for a model that was just left
        self._is_filling = False
        self._function: Function | None = None  # a target that no text can give
        self._model = ""
        self._fields_are_for = ""  # the model that those for dimensions and feeds belong to
        self.may_move = False  # whether the next plan may add or take away rows
        self.fields: dict[Key, Field] = {}
        # These are kept, so that what was typed is still there when its back end is chosen again.
        self._setting_fields: dict[tuple[str, Setting], Field] = {}

        self.source = Field.menu("What do you have?", questions.choices(Source))
        demos = questions.choices(f"demo:{name}" for name in DEMOS)
        self.demo = Field.menu("Model", [("A file, or Hugging Face…", ""), *demos])
        self.source.control.observe(lambda _: self._on_change(), "value")
        self.demo.control.observe(lambda _: self._on_demo(), "value")
        for key, field in (questions.target_fields() | questions.option_fields()).items():
            self._add(key, field)

        self._preview = w.HTML()
        self._in_sight = w.VBox()
        self._tabs = {title: w.VBox() for title in TABS}
        self._tab_bar = w.Tab()
        self._more = w.Accordion([self._tab_bar], titles=["More options"])
        self.widget = w.VBox([self.source, self._in_sight, self._more])

    # --- The state

    def state(self) -> tuple[Source, Answers]:
        with self._lock:
            return Source(str(self.source.value)), {key: self.fields[key].value for key in self._keys()}

    def request_for(self, source: Source, answers: Answers) -> Request:
        is_the_function = source is Source.WORKLOAD and answers[TARGETS[source]] == self._function
        return request_of(source, answers, self._function if is_the_function else None)

    def fill(self, source: Source, answers: Answers, target: str) -> None:
        """Make the form hold just these answers."""
        with self._filling():
            if isinstance(target, Function):
                self._function = target
            self.source.enter(source)
            for key in (TARGETS[source], BACKEND):
                self.fields[key].enter(answers.get(key, ""))
            self._follow_the_model()
            for key in answers.keys() - self.fields.keys():
                if key.option in OF_ONE_MODEL:
                    self._add(key, Field.text(key.entry))
            keys = self._keys()
            of_other_sources = [key for key in self.fields if not key.entry and key != BACKEND]
            for key in (*of_other_sources, *keys):
                self.fields[key].enter(answers.get(key, ""))
            held = {key: str(self.fields[key].value).lower() for key in keys}
            settings = [key for key in answers if key.option == "settings" and key.entry and answers[key]]
            unplaced = [key for key in settings if held.get(key) != str(answers[key]).lower()]
            if unplaced:
                self.fields[MORE_SETTINGS].enter(shlex.join(f"{key.entry}={answers[key]}" for key in unplaced))
        self._on_change()

    def _keys(self) -> list[Key]:
        """Of the fields that the source has, in order."""
        source = Source(str(self.source.value))
        keys = [TARGETS[source]]
        for option in SHOWN[source]:
            if option == "shapes":
                keys += [key for key in self.fields if key.option in OF_ONE_MODEL and key.entry]
            keys.append(Key(option))
        for name, setting in self._settings(source).items():
            key = Key("settings", name)
            if (name, setting) not in self._setting_fields:
                self._setting_fields[name, setting] = questions.setting_field(name, setting)
                self._add(key, self._setting_fields[name, setting])
            self.fields[key] = self._setting_fields[name, setting]
            keys.append(key)
        if source in (Source.MODEL, Source.WORKLOAD):
            keys.append(MORE_SETTINGS)
        return keys

    def _settings(self, source: Source) -> dict[str, Setting]:
        if source is Source.MODEL:
            return {**BACKENDS[str(self.fields[BACKEND].value)].settings, **TRIM, **BUCKETS}
        return TRIM if source is Source.WORKLOAD else {}

    # --- Changes

    def _add(self, key: Key, field: Field) -> None:
        self.fields[key] = field
        field.control.observe(lambda _: self._on_change(), "value")

    @contextlib.contextmanager
    def _filling(self) -> Iterator[None]:
        """The form's own changes are not the user's."""
        with self._lock:
            was_filling, self._is_filling = self._is_filling, True
            try:
                yield
            finally:
                self._is_filling = was_filling

    def _on_demo(self) -> None:
        with self._lock:
            if not self._is_filling:
                self.fields[MODEL].enter(self.demo.value)

    def _on_change(self) -> None:
        with self._lock:
            if self._is_filling:
                return
            with self._filling():
                self._follow_the_model()
            self._lay_out()
        self._changed()

    def _follow_the_model(self) -> None:
        model = str(self.fields[MODEL].value)
        self.demo.enter(model)
        able = [backend.name for backend in backends_for(model)]
        if self.fields[BACKEND].value not in able:
            self.fields[BACKEND].enter(able[0])
        if model == self._model:
            return
        self.may_move = not (model.startswith("demo:") or self._model.startswith("demo:"))
        self._model = model
        is_there = not is_local(model) or os.path.exists(os.path.expanduser(model))
        if self.may_move and not is_there:
            return  # a slip in the path must not cost what was typed
        earlier, self._fields_are_for = self._fields_are_for, model if is_there else ""
        if earlier not in ("", model):
            self._clear_the_models_fields()

    def _clear_the_models_fields(self) -> None:
        self._preview.value = ""
        for key in [key for key in self.fields if key.option in OF_ONE_MODEL]:
            if key.entry:
                del self.fields[key]
            else:
                self.fields[key].enter("")

    def _lay_out(self) -> None:
        keys = self._keys()
        for title, options in TABS.items():
            self._tabs[title].children = [self.fields[key] for key in keys if key.option in options]
        titles = [title for title, tab in self._tabs.items() if tab.children]
        if list(self._tab_bar.titles) != titles:
            self._tab_bar.children = [self._tabs[title] for title in titles]
            self._tab_bar.titles = titles
        set_shown(self._more, bool(titles))

        in_sight: list[w.Widget] = []
        for key in keys:
            if key == MODEL:
                in_sight.append(self.demo)
            if not _tab_of(key) and not (key == MODEL and self.demo.value):
                in_sight.append(self.fields[key])
            if key == Key("schedule"):
                in_sight.append(self._preview)
            if key.option == "shapes" and key.entry:
                self.fields[key].control.disabled = bool(self.fields[SHAPES].value)
        self._in_sight.children = in_sight

    # --- What the plan gives

    def show_problem(self, key: Key | None, message: str = "") -> None:
        """At its field, which is brought into sight. Any earlier one goes."""
        with self._lock:
            self.may_move = key is not None
            at = self.fields.get(key) if key else None
            if key == MODEL and self.demo.value:
                at = self.demo
            for field in (self.demo, *self.fields.values()):
                field.show_problem(message if field is at else "")
            if key:
                self.open_the_tab_of(key)

    def open_the_tab_of(self, key: Key) -> None:
        if (title := _tab_of(key)) in self._tab_bar.titles:
            self._more.selected_index = 0
            self._tab_bar.selected_index = self._tab_bar.titles.index(title)

    def show_inputs(self, model: str, inputs: ModelInputs) -> None:
        """A field for each dimension and each input, with the kit's guesses, and a preview of the schedule."""
        lines = [f"{recipe['name']}: {recipe['why']}" for recipe in inputs.recipes]
        lines += inputs.guesses
        preview = html.text("\n".join(lines), html.MUTED)
        if inputs.space.axes:
            figure = schedule_preview([inputs.schedule.shape(i) for i in range(min(inputs.length, PREVIEWED_STEPS))])
            preview = figure_html(figure) + preview
        with self._lock:
            if model == self._model:
                self._add_input_fields(inputs)
                self._preview.value = preview
                self._lay_out()

    def _add_input_fields(self, inputs: ModelInputs) -> None:
        def show(key: Key, placeholder: str, hint: str) -> None:
            if key not in self.fields:
                self._add(key, Field.text(key.entry, hint=hint))
            self.fields[key].control.placeholder = placeholder

        specs, sizes = inputs.space.inputs, inputs.space.sizes()
        hint = SIZES_HINT
        its_own = [Key("shapes", name) for name in free_dimensions(specs)] + [Key("feeds", spec.name) for spec in specs]
        for key, field in list(self.fields.items()):
            if key.option in OF_ONE_MODEL and key.entry and key not in its_own and not field.value:
                del self.fields[key]
        for name in free_dimensions(specs):
            show(Key("shapes", name), _sizes_text(sizes[name]) if name in sizes else "follows another dimension", hint)
            hint = ""  # once is enough
        reasons = {recipe["name"]: recipe["why"] for recipe in inputs.recipes}
        for spec in specs:
            dims = ", ".join(map(str, spec.dims or ()))
            show(Key("feeds", spec.name), reasons.get(spec.name, ""), f"{spec.dtype}[{dims}]")


def _tab_of(key: Key) -> str | None:
    return next((title for title, options in TABS.items() if key.option in options), None)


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
