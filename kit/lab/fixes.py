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
from ..studies.compare import compare
from ..studies.limit import memory_limit
from ..studies.remedies import remedies
from ..studies.variants import variants_of
from .controls import labelled, typed

MOST_CALLERS = 256  # as many as a request takes


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    target: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return call_text(f"result = kit.{self.function.__name__}", self.target, self.options)


CallMaker = Callable[[Request], Call]


class Fixes:
    def __init__(self, start: Callable[[CallMaker], None]) -> None:
        self._start = start
        self.callers = w.BoundedIntText(1, min=1, max=MOST_CALLERS)
        self.given = w.Text(placeholder="such as 2GiB")
        self.vary = w.Text("backend=openvino,onnxruntime")
        self.package = w.Text(placeholder="onnxruntime")
        self.first = w.Text(placeholder="1.20.1")
        self.last = w.Text(placeholder="1.23.2")
        self.buttons: dict[str, w.Button] = {}

        remedy_rows = [w.HTML("Tries the settings that fit the findings. It can take minutes.")]
        limit_rows = [labelled("Callers at once", self.callers), labelled("A limit that you have", self.given)]
        compare_rows = [labelled("Vary", self.vary, "Or set.KEY=A,B env.KEY=A,B with.PACKAGE=A,B")]
        release_rows = [labelled("Package", self.package), labelled("From", self.first), labelled("To", self.last)]
        pages = [
            self._page("Remedies", remedy_rows, self._remedies),
            self._page("Memory limit", limit_rows, self._limit),
            self._page("Compare", compare_rows, self._compare),
            self._page("Releases", release_rows, self._bisect),
        ]
        tabs = w.Tab(pages, titles=list(self.buttons))
        self.widget = w.Accordion([tabs], titles=["From verdict to fix: remedies, a memory limit, comparisons"])

    def _page(self, title: str, rows: list[w.Widget], make_call: CallMaker) -> w.VBox:
        button = w.Button(description="Measure", icon="flask")
        button.on_click(lambda _: self._start(make_call))
        self.buttons[title] = button
        return w.VBox([*rows, button])

    def _remedies(self, request: Request) -> Call:
        return Call(remedies, request.target, request.options())

    def _limit(self, request: Request) -> Call:
        options = request.but(callers=self.callers.value).options()
        if given := typed(self.given):
            options["given"] = given
        return Call(memory_limit, request.target, options)

    def _compare(self, request: Request) -> Call:
        try:
            terms = shlex.split(self.vary.value) or [""]  # an empty term is refused, with the right form
            variants = variants_of(terms, request.requirements)
        except ValueError as error:
            raise InputError(str(error)) from None
        return Call(compare, request.target, {"variants": variants, **request.options()})

    def _bisect(self, request: Request) -> Call:
        releases = {"package": typed(self.package), "first": typed(self.first), "last": typed(self.last)}
        return Call(bisect, request.target, releases | request.options())
