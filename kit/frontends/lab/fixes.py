"""The workbench's controls for the studies that follow a verdict. Each builds one call, on the form's request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ipywidgets as w

from kit.core.errors import InputError
from kit.core.options import OPTIONS
from kit.core.request import MOST_CALLERS, Request, call_text, split_words
from kit.core.units import parse_size
from kit.extensions.studies.bisect import bisect
from kit.extensions.studies.compare import compare
from kit.extensions.studies.limit import memory_limit
from kit.extensions.studies.remedies import remedies
from kit.extensions.studies.variants import variants_of

from .fields import Field, button

RELEASES = "Releases"


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    target: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return call_text(f"result = kit.{self.function.__name__}", self.target, self.options)


class Fixes:
    def __init__(self, start: Callable[[str], None]) -> None:
        """`start` is given the title of a study."""
        self.callers = Field("Callers to allow for", w.BoundedIntText(1, min=1, max=MOST_CALLERS))
        self.given = Field.text(OPTIONS["given"].label, "such as 2GiB")
        self.vary = Field.text("Vary", hint="Or set.KEY=A,B env.KEY=A,B with.PACKAGE=A,B")
        self.vary.enter("backend=openvino,onnxruntime")
        self.package = Field.text("Package", "onnxruntime")
        self.first, self.last = Field.text("From", "1.20.1"), Field.text("To", "1.23.2")
        self._fields = (self.callers, self.given, self.vary, self.package, self.first, self.last)
        for field in self._fields:
            field.control.observe(lambda _: self._clear_problems(), "value")

        rows = {
            "Remedies": [w.HTML("Tries the settings that fit the findings. It can take minutes.")],
            "Memory limit": [self.callers, self.given],
            "Compare": [self.vary],
            RELEASES: [self.package, self.first, self.last],
        }
        self._calls = dict(zip(rows, (self._remedies, self._limit, self._compare, self._bisect), strict=True))
        self.buttons = {title: button("Measure", partial(start, title), icon="flask") for title in rows}
        pages = [w.VBox([w.HBox([self.buttons[title]]), *rows[title]]) for title in rows]  # above what can move it
        title = "From verdict to fix: remedies, a memory limit, comparisons"
        self.widget = w.Accordion([w.Tab(pages, titles=list(rows))], titles=[title])

    def _clear_problems(self) -> None:
        for field in self._fields:
            field.show_problem("")
        self._variants([])

    def answers(self) -> tuple[object, ...]:
        return tuple(field.control.value for field in self._fields)

    def fill(self, answers: tuple[object, ...]) -> None:
        """With none, it stays as it is."""
        for field, value in zip(self._fields, answers, strict=False):
            field.control.value = value

    def call(self, title: str, request: Request) -> Call | None:
        """None if one of its fields is wrong, which then says so."""
        return self._calls[title](request)

    def _remedies(self, request: Request) -> Call:
        return Call(remedies, request.target, request.options())

    def _limit(self, request: Request) -> Call | None:
        options = request.but(callers=max(request.callers, self.callers.control.value)).options()
        if given := str(self.given.value):
            try:
                parse_size(given)
            except InputError as error:
                self.given.show_problem(str(error))
                return None
            options["given"] = given
        return Call(memory_limit, request.target, options)

    def _compare(self, request: Request) -> Call | None:
        variants = self._variants(request.requirements)
        return Call(compare, request.target, {"variants": variants, **request.options()}) if variants else None

    def _variants(self, pins: list[str]) -> dict[str, dict[str, Any]] | None:
        try:
            terms = split_words(str(self.vary.value)) or [""]  # an empty term is refused, with the right form
            return variants_of(terms, pins)
        except ValueError as error:
            self.vary.show_problem(str(error))
            return None

    def _bisect(self, request: Request) -> Call:
        releases = {"package": self.package.value, "first": self.first.value, "last": self.last.value}
        return Call(bisect, request.target, releases | request.options())
