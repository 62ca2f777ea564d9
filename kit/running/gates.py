"""What makes a run fail a test or a CI job."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path
from typing import Any

from kit.core.errors import InputError, unknown
from kit.core.record.recording import service_peak
from kit.core.record.words import Ending, Outcome, Phase
from kit.core.request import LONGEST_RUN, Request, TargetLike
from kit.core.run import Run
from kit.core.units import parse_size, size
from kit.core.verdict.failures import failure
from kit.core.verdict.findings import KINDS, Verdict, rank
from kit.core.verdict.growth_limit import Side, side_of_run
from kit.core.wording import option
from kit.running.investigate import investigate

from .execute import conduct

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
    """An inconclusive run never passes. Retention that keeps rising has no limit in sight, like a growing cache."""
    is_unbounded = any(finding.has_no_plateau for finding in verdict.findings)
    worst_to_pass = max(rank(kind), rank("inconclusive"))
    return rank(verdict.kind) <= worst_to_pass or (is_unbounded and rank(UNBOUNDED) <= rank(kind))


@functools.lru_cache(1)
def deployed_peak(run: Run) -> int | None:
    """The experiment trims, collects, and gives Python's objects to malloc. So its steps are run again without those.

    None if they cannot be, because the run was opened from a file, or failed.
    """
    request, main = run.recording.unwritten.request, run.recording.main
    if run.recording.request.schedule_only or run.verdict.is_observed or run.recording.request.pid:
        return service_peak(main)
    inputs = main.inputs[~main.during(Phase.RELOAD)].astype(int).tolist()
    if request is None or not inputs or failure(run.recording):
        return None
    trial = request.but(schedule_only=True, owner=False, max_growth=None, seconds=LONGEST_RUN)
    with tempfile.TemporaryDirectory() as folder:
        again, _ = conduct(trial, Path(folder, "peak.recording"), False, None, None, again=inputs)
    if again.end and again.end.how == Outcome.INTERRUPTED:
        raise KeyboardInterrupt
    if again.main.count < len(inputs):
        return max(service_peak(main), service_peak(again.main))
    return service_peak(again.main)


def peak_of(run: Run) -> int:
    return deployed_peak(run) or service_peak(run.recording.main)


def over_budget(run: Run, budget: int | None) -> str:
    """A sentence that says so, or that it could not be told. Otherwise nothing."""
    if budget is None:
        return ""
    peak = peak_of(run)
    if not peak:
        return f"The peak of RSS was not measured, so it cannot be held to the budget of {size(budget)}."
    if peak > budget:
        caveat = "" if deployed_peak(run) else " That is the experiment's own peak, under PYTHONMALLOC=malloc."
        return f"Memory peaked at {size(peak)}, which is over the budget of {size(budget)}.{caveat}"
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
