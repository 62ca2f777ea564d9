"""A field is one row of a form: a label, a control, a hint, and the place for its own error."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from kit.core.plots import html
from kit.running.inputs.files import suffix_of

Value = str | bool  # an empty text and False leave the choice to the kit
MOST_LISTED = 500  # names in a folder; more make the page slow
MOST_OPENED = 20  # of those, the latest, since each takes a moment


def set_shown(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def named(control: w.Widget, name: str) -> Any:
    """For a screen reader. Only a checkbox shows it."""
    control.description, control.style.description_width = name, "0"
    return control


def button(label: str, action: Callable[[], object], **look: Any) -> w.Button:
    made = w.Button(description=label, layout={"width": "auto", "flex": "none"}, **look)
    made.on_click(lambda _: action())
    return made


def row(*widgets: w.Widget) -> w.HBox:
    """It wraps in a narrow window."""
    return w.HBox(widgets, layout={"flex_flow": "row wrap"})


class Field(w.VBox):
    def __init__(
        self,
        label: str,
        control: w.Widget,
        hint: str = "",
        beside: Sequence[w.Widget] = (),
        below: Sequence[w.Widget] = (),
    ) -> None:
        self.control = named(control, label)
        self._problem = w.HTML(layout={"display": "none"})
        control.layout.width, control.layout.flex = "270px", "none"
        # The label is HTML, because a widget's own description would be typeset as mathematics.
        name = w.HTML(f'<div style="overflow-wrap:anywhere">{escape(label)}</div>', layout={"width": "160px"})
        if isinstance(control, w.Checkbox):
            name.value = ""
        if hint:
            beside = [*beside, w.HTML(html.text(hint, f"margin:.35em .5em;{html.MUTED}"), layout={"flex": "1 1 110px"})]
        super().__init__([row(name, control, *beside), self._problem, *below])
        self.add_class("kit-row")

    @classmethod
    def text(cls, label: str, placeholder: str = "", hint: str = "") -> Field:
        return cls(label, w.Text(placeholder=placeholder, continuous_update=False), hint)

    @classmethod
    def menu(cls, label: str, choices: Sequence[tuple[str, str]], hint: str = "") -> Field:
        return cls(label, w.Dropdown(options=choices), hint)

    @classmethod
    def switch(cls, label: str, hint: str = "") -> Field:
        return cls(label, w.Checkbox(False, indent=False), hint)

    @property
    def value(self) -> Value:
        value: Value = self.control.value
        return value.strip() if isinstance(value, str) else value

    def enter(self, value: Value) -> None:
        """A value that the control cannot hold leaves it blank."""
        if isinstance(self.control, w.Checkbox):
            self.control.value = bool(value)
        elif isinstance(self.control, w.Dropdown):
            choices = [choice for _, choice in self.control.options]
            self.control.value = next((each for each in choices if each.lower() == str(value).lower()), choices[0])
        else:
            self.control.value = str(value or "")

    def show_problem(self, message: str) -> None:
        """An empty one takes it away."""
        self._problem.value = message and html.error_html(message)
        set_shown(self._problem, bool(message))


class PathField(Field):
    """With a button that lists a folder, to pick from."""

    def __init__(
        self,
        label: str,
        placeholder: str,
        suffixes: Sequence[str],
        start: Callable[[], Path] = Path,
        about: Callable[[Path], str] | None = None,
    ) -> None:
        """With no `suffixes`, it lists every file. `start` gives the first folder, and `about` words for a file."""
        self._suffixes, self._start, self._about = suffixes, start, about
        self._browse = w.ToggleButton(description="Browse", layout={"width": "auto"})
        self._folder = w.HTML()
        self._listing = named(w.Select(rows=8, layout={"width": "720px", "max_width": "98%"}), "Files")
        self._browser = w.VBox([self._folder, self._listing], layout={"display": "none"})
        control = w.Text(placeholder=placeholder, continuous_update=False)
        super().__init__(label, control, beside=[self._browse], below=[self._browser])
        self._browse.observe(lambda _: self._toggle(), "value")
        self._listing.observe(lambda change: self._pick(change.new), "value")
        self.control.observe(lambda _: self._look_above(), "value")

    def _look_above(self) -> None:
        """A notebook runs in its own folder, and people give paths from the project's, which is one above."""
        typed = str(self.value)
        above = os.path.join(os.pardir, typed)
        if typed and not os.path.exists(typed) and os.path.exists(above):
            self.control.value = above

    def _toggle(self) -> None:
        set_shown(self._browser, self._browse.value)
        if self._browse.value:
            folder = os.path.dirname(os.path.expanduser(str(self.value)))
            self._list(Path(folder) if os.path.isdir(folder) else self._start())

    def _list(self, folder: Path) -> None:
        heading = os.path.abspath(folder)
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
        except OSError as error:
            paths, heading = [], f"{heading} cannot be listed ({error.strerror})."
        choices = [(f"{os.pardir}/", os.path.normpath(folder / os.pardir))]
        choices += [(f"{path.name}/", str(path)) for path in paths if os.path.isdir(path)]
        paths = [path for path in paths if os.path.isfile(path) and self._takes(path)][-MOST_LISTED:]
        files = [(path.name, str(path)) for path in paths]
        if about := self._about:
            paths.sort(key=os.path.getmtime, reverse=True)
            files = [(about(path) if k < MOST_OPENED else path.name, str(path)) for k, path in enumerate(paths)]
        self._folder.value = html.text(heading, html.MUTED)
        self._listing.value = None
        self._listing.options = choices[:MOST_LISTED] + files

    def _takes(self, path: Path) -> bool:
        return not self._suffixes or suffix_of(path.name) in self._suffixes

    def _pick(self, path: str | None) -> None:
        if path is None:
            return
        if os.path.isdir(path):
            self._list(Path(path))
        else:
            self.control.value = path
            self._browse.value = False
