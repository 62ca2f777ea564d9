"""The workbench's controls for the studies that follow a verdict. Each builds one call, on the form's request."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ipywidgets as w

from ..errors import InputError
from ..request import Request, call_text
from ..studies.bisect import bisect
from ..studies.compare import compare, variants_of
from ..studies.limit import memory_limit
from ..studies.remedies import remedies
from .form import labelled


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    target: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return call_text(f"result = kit.{self.function.__name__}", self.target, self.options)


class Fixes:
    def __init__(self, start: Callable[[Callable[[Request], Call]], None]) -> None:
        self.vary = w.Text("backend=openvino,onnxruntime")
        self.callers, self.given = w.BoundedIntText(1, min=1, max=256), w.Text(placeholder="such as 2GiB")
        self.package, self.first, self.last = (w.Text(placeholder=hint) for hint in ("onnxruntime", "1.20.1", "1.23.2"))
        self.buttons: dict[str, w.Button] = {}
        pages = {
            "Remedies": (self._remedies, [w.HTML("Tries the settings that fit the findings. It can take minutes.")]),
            "Memory limit": (
                self._limit,
                [labelled("Callers at once", self.callers), labelled("A limit that you have", self.given)],
            ),
            "Compare": (self._compare, [labelled("Vary", self.vary, "Or set.KEY=A,B env.KEY=A,B with.PACKAGE=A,B")]),
            "Releases": (
                self._bisect,
                [labelled(*row) for row in (("Package", self.package), ("From", self.first), ("To", self.last))],
            ),
        }
        for title, (build, _) in pages.items():
            self.buttons[title] = w.Button(description="Measure", icon="flask")
            self.buttons[title].on_click(lambda _, build=build: start(build))
        tabs = w.Tab([w.VBox([*rows, self.buttons[title]]) for title, (_, rows) in pages.items()], titles=list(pages))
        self.widget = w.Accordion([tabs], titles=["From verdict to fix: remedies, a memory limit, comparisons"])

    def _remedies(self, request: Request) -> Call:
        return Call(remedies, request.target, request.options())

    def _limit(self, request: Request) -> Call:
        given = {"given": self.given.value.strip()} if self.given.value.strip() else {}
        return Call(memory_limit, request.target, request.but(callers=self.callers.value).options() | given)

    def _compare(self, request: Request) -> Call:
        try:
            variants = variants_of(shlex.split(self.vary.value) or [""], request.requirements)
        except ValueError as error:
            raise InputError(str(error)) from None
        return Call(compare, request.target, {"variants": variants, **request.options()})

    def _bisect(self, request: Request) -> Call:
        span = {name: getattr(self, name).value.strip() for name in ("package", "first", "last")}
        return Call(bisect, request.target, span | request.options())
