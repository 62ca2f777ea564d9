"""The first release of a package at which a leak appears or goes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from ..inputs import files
from ..inputs.plan import package_name
from ..measure.driver import Progress
from ..measure.environments import releases
from ..measure.preparation import make_plan
from ..request import Request
from ..run import Place, Run
from ..runners import BACKENDS
from ..views import html
from .compare import Comparison


@dataclass(repr=False)
class Bisection:
    package: str
    first_changed: str | None = None
    last_unchanged: str | None = None
    runs: dict[str, Run] = field(default_factory=dict)  # the releases that gave an answer
    skipped: dict[str, str] = field(default_factory=dict)  # those that did not, and why
    explanation: str = ""

    def to_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "runs"}
        return {**own, "verdicts": {version: run.verdict.kind for version, run in self.runs.items()}}

    def __repr__(self) -> str:
        tried = [f"  {version}: {run.verdict.headline}" for version, run in self.runs.items()]
        skipped = [f"  {version}: skipped. {why.splitlines()[0][:300]}" for version, why in self.skipped.items()]
        return "\n".join([self.explanation, *tried, *skipped])

    def _repr_html_(self) -> str:
        return html.box(html.text(repr(self)), html.CALM if self.first_changed else html.NEUTRAL)


def bisect(
    target: Place,
    package: str,
    first: str,
    last: str,
    *,
    out: Place | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Bisection:
    """Search the releases from `first` to `last`, each in an environment of its own, for the one where a leak starts
    or stops. A release that cannot be installed, loaded or judged is skipped. Takes the options of `investigate`."""
    request = Request.of(target, **options)
    if not re.fullmatch(r"\w[\w.-]*", package) or not all(re.fullmatch(r"\d[\w.!+]*", str(v)) for v in (first, last)):
        raise InputError("Give the package's bare name and two versions, such as onnxruntime, 1.20.1 and 1.23.2.")
    _check(request.but(requirements=[package, *request.requirements]), package)
    versions = releases(package, first, last, request.python)
    others = [pin for pin in request.requirements if package_name(pin) != package_name(package)]
    variants = {v: dataclasses.replace(request, requirements=[f"{package}=={v}", *others]) for v in versions}
    runs, result = Comparison(variants, None, out, progress), Bisection(package)

    def leaks(version: str) -> bool | None:
        if version not in runs.judged and version not in runs.errors:
            runs._measure([(version, True)])
        if runs.interrupted:
            raise KeyboardInterrupt
        run = runs.judged.get(version)
        if run is None or run.verdict.kind == "inconclusive":
            result.skipped[version] = runs.errors.get(version) or run.verdict.findings[0].evidence  # type: ignore[union-attr]
            return None
        return run.verdict.kind == "leak"

    try:
        result.explanation = _search(list(versions), leaks, result)
    except KeyboardInterrupt:
        result.explanation = "The search was interrupted."
    result.runs = {v: runs.judged[v] for v in versions if v in runs.judged and v not in result.skipped}
    return result


def _check(request: Request, package: str) -> None:
    """A slip in the options would otherwise fail on every release, one installation at a time."""
    if files.locate(request.target).suffix.lower() in (".py", ".onnx") and (backend := make_plan(request).backend):
        homes = [b.name for b in BACKENDS.values() if package_name(package) in map(package_name, b.packages)]
        if homes and backend.name not in homes:
            raise InputError(f"The {backend.name} back end does not use {package}. Choose {homes[0]}.")


def _search(versions: list[str], leaks: Callable[[str], bool | None], result: Bisection) -> str:
    everything = list(versions)
    for end in (0, -1):
        while versions and leaks(versions[end]) is None:
            del versions[end]
    if len(versions) < 2:
        return "Fewer than two of the releases gave an answer."
    at_first = leaks(versions[0])
    if at_first == leaks(versions[-1]):
        both = "leak" if at_first else "are free of leaks"
        return f"{result.package} {versions[0]} and {versions[-1]} both {both}, so there is no change to search for."
    while len(versions) > 2:
        middle = len(versions) // 2
        answer = leaks(versions[middle])
        if answer is None:
            del versions[middle]
        else:
            versions = versions[middle:] if answer == at_first else versions[: middle + 1]
    result.last_unchanged, result.first_changed = versions
    text = f"The leak {'goes' if at_first else 'appears'} in {result.package} {versions[1]}."
    if between := everything[everything.index(versions[0]) + 1 : everything.index(versions[1])]:
        text += f" It may have changed already in {', '.join(between)}, which gave no answer."
    return text
