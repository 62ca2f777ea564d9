"""What makes a run fail a test or a CI job."""

from __future__ import annotations

from typing import Any

from .errors import InputError, unknown
from .record.recording import service_peak
from .record.words import Ending
from .request import TargetLike
from .run import Run, investigate
from .units import parse_size, size
from .verdict.findings import KINDS, Verdict, rank
from .wording import worded

UNBOUNDED = "growing-cache"  # the mildest verdict that does not show memory to be bounded


def assert_no_leak(
    target: TargetLike | Run, *, fail_on: str = UNBOUNDED, max_peak: str | int | None = None, **options: Any
) -> Run:
    """Fail a test, with the evidence, if the verdict is `fail_on` or worse, or if memory peaks above `max_peak`.

    By default it passes only if memory is bounded, so a cache with no limit in sight fails too.
    Takes the options of `investigate`.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    check_kind(fail_on)
    budget = None if max_peak is None else parse_size(max_peak)
    if not isinstance(target, Run):
        run = investigate(target, **options)
    elif options:
        raise InputError("Options cannot change a run that is already made. Give the target instead.")
    else:
        run = target
    excess = over_budget(run, budget)
    if excess or is_as_bad(run.verdict, fail_on):
        raise AssertionError(f"{excess}\n\n{run.verdict}\n\n{run.verdict.details}\n\nRecording: {run.path}".lstrip())
    return run


def check_kind(kind: str) -> None:
    if kind not in KINDS or kind == "steady":
        raise unknown("kind of finding", kind, list(KINDS)[:-1])


def is_as_bad(verdict: Verdict, kind: str) -> bool:
    """Retention that keeps rising has no limit in sight either."""
    return rank(verdict.kind) <= rank(kind) or (verdict.retention_rises and rank(UNBOUNDED) <= rank(kind))


def over_budget(run: Run, budget: int | None) -> str:
    """A sentence that says so, or that it could not be told. Otherwise nothing."""
    if budget is None:
        return ""
    peak = service_peak(run.recording.main)
    if not peak:
        return f"The peak of RSS was not measured, so it cannot be held to the budget of {size(budget)}."
    if peak > budget:
        return f"Memory peaked at {size(peak)}, which is over the budget of {size(budget)}."
    if any(end.ended == Ending.MEMORY for end in run.recording.main.phases.values()):
        return worded(
            f"The run was held back by its memory cap, so it cannot show that the peak stays within {size(budget)}. "
            "Raise --max-memory."
        )
    return ""
