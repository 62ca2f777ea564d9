"""What makes a run fail a test or a CI job."""

from __future__ import annotations

from typing import Any

from kit.core.errors import InputError, unknown
from kit.core.record.recording import service_peak
from kit.core.record.words import Ending
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.units import parse_size, size
from kit.core.verdict.findings import KINDS, rank
from kit.core.verdict.growth_limit import Side, side_of_run
from kit.core.verdict.sentences.forecast import calls
from kit.core.verdict.verdict import Verdict
from kit.core.wording import option
from kit.running.investigate import investigate

UNBOUNDED = "growing-cache"  # the mildest verdict that does not show memory to be bounded


def assert_no_leak(
    target: TargetLike | Run, *, fail_on: str = UNBOUNDED, max_peak: str | int | None = None, **options: Any
) -> Run:
    """Fail a test, with the evidence, if the verdict is `fail_on` or worse, or if memory peaks above `max_peak`.

    By default it passes only if memory is bounded, so a cache with no limit in sight fails too.
    Takes the options of `investigate`. With `max_growth`, any verdict passes if a call adds less than that.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    check_kind(fail_on)
    budget = None if max_peak is None else parse_size(max_peak)
    if not isinstance(target, Run):
        run = investigate(target, **options)
    elif options.keys() - {"max_growth"}:
        raise InputError("Options cannot change a run that is already made. Give the target instead.")
    else:
        run = target
    most = Request.of("any", max_growth=options.get("max_growth")).max_growth or run.recording.request.max_growth
    fails, remark = is_as_bad(run.verdict, fail_on), ""
    if most:
        side, remark = against_max_growth(run, most)
        fails = side is not Side.BELOW
    excess = over_budget(run, budget)
    if excess or fails:
        parts = [excess, str(run.verdict), remark, run.verdict.details, f"Recording: {run.path}"]
        raise AssertionError("\n\n".join(filter(None, parts)))
    return run


def against_max_growth(run: Run, most: int) -> tuple[Side, str]:
    """With a sentence."""
    side = side_of_run(run.recording, run.verdict, most)
    if side is Side.UNKNOWN:
        return side, f"The run could not tell whether growth is below {size(most)} a call."
    return side, f"Growth is {side.value} the limit of {size(most)} a call."


def check_kind(kind: str) -> None:
    if kind not in KINDS or kind == "steady":
        raise unknown("kind of finding", kind, list(KINDS)[:-1])


def is_as_bad(verdict: Verdict, kind: str) -> bool:
    """An inconclusive run never passes.

    Retention that keeps rising is as bad as a growing cache, and so is a bound that is above the given limit.
    """
    is_unbounded = any(finding.has_no_plateau for finding in verdict.findings)
    is_unbounded |= verdict.forecast is not None and verdict.forecast.reaches_given_after is not None
    worst_to_pass = max(rank(kind), rank("inconclusive"))
    return rank(verdict.kind) <= worst_to_pass or (is_unbounded and rank(UNBOUNDED) <= rank(kind))


def peak_of(run: Run) -> int:
    """By the forecast, if it has one. A watch, a log or a schedule alone has only the peak that was measured."""
    forecast = run.verdict.forecast
    return forecast.peak if forecast else service_peak(run.recording.main)


def over_budget(run: Run, budget: int | None) -> str:
    """A sentence that says so, or that it could not be told. Otherwise nothing."""
    if budget is None:
        return ""
    peak = peak_of(run)
    if not peak:
        return f"The peak of RSS was not measured, so it cannot be held to the budget of {size(budget)}."
    if peak > budget and (forecast := run.verdict.forecast):
        over = f"over {calls(forecast.calls, run.recording)}"
        return f"Memory will peak at {size(peak)} {over}, which is over the budget of {size(budget)}."
    if peak > budget:
        return f"Memory peaked at {size(peak)}, which is over the budget of {size(budget)}."
    if any(end.ended == Ending.MEMORY for end in run.recording.main.phases.values()):
        return (
            f"The run was held back by its memory cap, so it cannot show that the peak stays within {size(budget)}. "
            f"Raise {option('max_memory')}."
        )
    if any(end.ended == Ending.GPU_MEMORY for end in run.recording.main.phases.values()):
        return (
            "The run was held back by its GPU memory cap, so it cannot show that the peak stays within "
            f"{size(budget)}. Raise {option('max_gpu_memory')}."
        )
    return ""
