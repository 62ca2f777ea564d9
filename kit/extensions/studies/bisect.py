"""The first release of a package at which a leak appears or goes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.protocol.progress import Progress
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.saving import PathLike
from kit.running.process.environments import find_python
from kit.running.process.packages import package_name, releases
from kit.running.targets import kind_of

from .jobs import Jobs, failure
from .page import Advice, Page, Study, files_of

LONGEST_REASON = 300  # characters, in the text: an installer's errors run on


@dataclass(repr=False)
class Bisection(Study):
    package: str
    first_changed: str | None = None
    last_unchanged: str | None = None
    runs: dict[str, Run] = field(default_factory=dict)  # the releases that gave an answer
    skipped: dict[str, str] = field(default_factory=dict)  # those that did not, and why
    explanation: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "package": self.package,
            "first_changed": self.first_changed,
            "last_unchanged": self.last_unchanged,
            "skipped": self.skipped,
            "explanation": self.explanation,
            "verdicts": {version: run.verdict.kind for version, run in self.runs.items()},
        }

    @property
    def _rows(self) -> list[list[str]]:
        rows = [[version, run.verdict.headline] for version, run in self.runs.items()]
        return rows + [[each, f"skipped. {why.splitlines()[0][:LONGEST_REASON]}"] for each, why in self.skipped.items()]

    def _page(self, subject: str) -> Page:
        title, grid = f"Releases of {self.package} under {subject}", [["release", "verdict"], *self._rows]
        return Page(title, [Advice(self.explanation)], grid, files=files_of(self.runs))

    def __repr__(self) -> str:
        return "\n".join([self.explanation, *(f"  {version}: {answer}" for version, answer in self._rows)])

    def _repr_html_(self) -> str:
        accent = html.CALM if self.first_changed else html.NEUTRAL
        return html.box(html.text(repr(self)), accent)


def bisect(
    target: TargetLike,
    package: str,
    first: str,
    last: str,
    *,
    out: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Bisection:
    """Search the releases from `first` to `last`, each in an environment of its own, for the one where a leak starts
    or stops. A release that cannot be installed, loaded or judged is skipped. Takes the options of `investigate`."""
    request = Request.of(target, **options)
    if not re.fullmatch(r"\w[\w.-]*", package) or not _is_version(first) or not _is_version(last):
        raise InputError("Give the package's bare name and two versions, such as onnxruntime, 1.20.1 and 1.23.2.")
    # A slip in the options would otherwise fail on every release, one installation at a time.
    kind_of(request).check_package(request.but(requirements=[package, *request.requirements]), package)
    versions = releases(package, str(first), str(last), find_python(request.python))

    jobs = Jobs(None, out, progress)
    search = _Search(package, request, jobs)
    try:
        result = search.among(versions)
    except KeyboardInterrupt:
        result = Bisection(package, explanation="The search was interrupted.")
    result.runs = {version: search.answers[version] for version in versions if version in search.answers}
    result.skipped = search.skipped
    return result.kept_in(jobs.folder, request)


def _is_version(version: object) -> bool:
    return bool(re.fullmatch(r"\d[\w.!+]*", str(version)))


class _Search:
    """It runs each release at most once."""

    def __init__(self, package: str, request: Request, jobs: Jobs) -> None:
        self._package = package
        self._request = request
        self._jobs = jobs
        self.answers: dict[str, Run] = {}
        self.skipped: dict[str, str] = {}

    def among(self, versions: list[str]) -> Bisection:
        package = self._package
        span = list(versions)
        while span and not self._gives_an_answer(span[0]):
            del span[0]
        while span and not self._gives_an_answer(span[-1]):
            del span[-1]
        if len(span) < 2:
            return Bisection(package, explanation="Fewer than two of the releases gave an answer.")

        leaked_at_first = self._leaks(span[0])
        if self._leaks(span[-1]) == leaked_at_first:
            both = "leak" if leaked_at_first else "are free of leaks"
            text = f"{package} {span[0]} and {span[-1]} both {both}, so there is no change to search for."
            return Bisection(package, explanation=text)

        before, after = self._narrow(span)
        verb = "goes" if leaked_at_first else "appears"
        text = f"The leak {verb} in {package} {after}."
        between = versions[versions.index(before) + 1 : versions.index(after)]
        if between:
            text += f" It may have changed already in {', '.join(between)}, which gave no answer."
        return Bisection(package, first_changed=after, last_unchanged=before, explanation=text)

    def _narrow(self, span: list[str]) -> list[str]:
        """From releases whose first and last differ, to the two nearest that do."""
        while len(span) > 2:
            middle = len(span) // 2
            if not self._gives_an_answer(span[middle]):
                span = span[:middle] + span[middle + 1 :]
            elif self._leaks(span[middle]) == self._leaks(span[0]):
                span = span[middle:]
            else:
                span = span[: middle + 1]
        return span

    def _leaks(self, version: str) -> bool:
        return self.answers[version].verdict.kind == "leak"

    def _gives_an_answer(self, version: str) -> bool:
        if version not in self.answers and version not in self.skipped:
            self._measure(version)
        return version in self.answers

    def _measure(self, version: str) -> None:
        others = [pin for pin in self._request.requirements if package_name(pin) != package_name(self._package)]
        request = replace(self._request, requirements=[f"{self._package}=={version}", *others])
        try:
            run = self._jobs.run(version, request)
        except InputError as error:
            self.skipped[version] = str(error)
            return
        if run.verdict.kind == "inconclusive":
            self.skipped[version] = failure(run) or run.verdict.findings[0].evidence
        else:
            self.answers[version] = run
