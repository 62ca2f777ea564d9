"""What the workbench's list holds: runs and studies, each of which can be shown again and saved."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.plots.drawing import figure_html
from kit.core.run import Run
from kit.core.saving import write
from kit.core.verdict.failures import failure
from kit.core.verdict.owners import KINDS_WITH_OWNERS, can_be_traced
from kit.core.verdict.sentences.retries import longer_than
from kit.extensions.studies.advice import MOST_RECOMMENDED
from kit.extensions.studies.compare import Comparison
from kit.extensions.studies.remedies import Remedies
from kit.running.privacy.scrubber import Scrubber

from .answers import Answers, Key, Source, with_remedy

WORTH_REMEDIES = ("growing-cache", "bounded-cache", "allocator-retention")


class Step(NamedTuple):
    """What to do after a verdict."""

    label: str
    changes: Answers  # to the form that made the run
    study: str | None = None  # the one to make, in place of another run
    source: Source | None = None  # the form to turn to, if it takes something else that the user has
    only_fills: bool = False  # the form, and runs nothing


@dataclass(frozen=True)
class Origin:
    """The form as it was, so that it can be brought back."""

    source: Source
    answers: Answers
    target: str
    is_the_users: bool = True  # a recording may be a stranger's, and what it names is never run unasked
    study_answers: tuple[object, ...] = ()


def code_html(code: str) -> str:
    return html.box(html.code(code), html.NEUTRAL)


@dataclass(frozen=True)
class RunEntry:
    run: Run
    origin: Origin
    code: str
    endings = "run.recording, .html, .ipynb, .md or .py"

    @property
    def label(self) -> str:
        request, given = self.run.recording.request, self.run.recording.unwritten.env
        words = [request.program, short_name(request.target), request.backend, request.schedule, request.shapes]
        words += [f"{name}={value}" for name, value in (request.settings | request.env | given).items()]
        return f"{self.run.verdict.kind}: {', '.join(filter(None, [*words, *request.requirements]))}"

    @property
    def answer(self) -> str:
        return html.verdict_html(self.run.verdict)

    @cached_property
    def details(self) -> str:
        return figure_html(self.run.plot()) + code_html(self.code)

    def steps(self) -> list[Step]:
        request, verdict = self.run.recording.request, self.run.verdict
        if request.mode == "read":
            return [
                Step("Look into the running process", {}, source=Source.PROCESS),
                Step("Repeat requests to the server", {}, source=Source.SERVER),
            ]
        steps = []
        if request.pid and not request.census:
            steps.append(Step("Take censuses", {Key("census"): True}))
        if not (request.owner or request.pid) and self._has_an_owner():
            steps.append(Step("Find the owner", {Key("owner"): True}))
        is_proved = bool(verdict.findings and verdict.findings[0].lost)
        ran_to_its_end = request.mode == "watch" and math.isinf(request.seconds)
        if not (is_proved or ran_to_its_end or failure(self.run.recording)):
            asked = (finding.asks_for for finding in verdict.findings if finding.asks_for)
            seconds = str(next(asked, longer_than(self.run.recording)))
            steps.append(Step(f"Look longer: {seconds} s", {Key("seconds"): seconds, Key("schedule_only"): False}))
        if request.mode == "run" and not request.pid and verdict.kind in WORTH_REMEDIES:
            steps.append(Step("Try remedies", {}, "Remedies"))
        return steps

    def _has_an_owner(self) -> bool:
        verdict = self.run.verdict
        if verdict.is_observed:
            return verdict.kind == "leak"
        return verdict.kind in KINDS_WITH_OWNERS and can_be_traced(verdict.findings[0])

    def save(self, path: Path, overwrite: bool) -> Path:
        if path.suffix in ("", ".recording"):
            return self.run.save(path, overwrite=overwrite)
        return self.run.report(path, overwrite=overwrite)


@dataclass(frozen=True)
class StudyEntry:
    title: str
    result: Any
    origin: Origin
    code: str
    scrubber: Scrubber  # for what is saved, which others may read
    endings = "study.html, .md, .json or .txt"

    @property
    def label(self) -> str:
        return f"{self.title}: {short_name(self.origin.target)}"

    @cached_property
    def answer(self) -> str:
        return str(self.result._repr_html_())

    @cached_property
    def details(self) -> str:
        return self._curves + code_html(self.code)

    @cached_property
    def _curves(self) -> str:
        comparison = self.result.comparison if isinstance(self.result, Remedies) else self.result
        if isinstance(comparison, Comparison):
            return figure_html(comparison.plot())
        return ""

    def steps(self) -> list[Step]:
        remedies = self.result.worth_applying[:MOST_RECOMMENDED] if isinstance(self.result, Remedies) else []
        return [
            Step(f"Put in the form: {each.name}", with_remedy(self.origin.answers, each), only_fills=True)
            for each in remedies
        ]

    def save(self, path: Path, overwrite: bool) -> Path:
        makers = {
            ".json": lambda: json.dumps(self.result.to_dict(), indent=2),
            ".txt": lambda: f"{self.result}\n\n{self.scrubber.message(self.code)}\n",
        }
        if path.suffix.lower() in (".html", ".md"):
            return Path(self.result.report(path, overwrite=overwrite))
        if path.suffix.lower() not in makers:
            raise InputError("The name of a study must end in .html, .md, .json or .txt.")
        write(path.expanduser(), makers[path.suffix.lower()]().encode(errors="replace"), overwrite)
        return path


Entry = RunEntry | StudyEntry


def short_name(target: str) -> str:
    """A path by its last part. A command stays whole."""
    return target if " " in target else target.rpartition("/")[2]
