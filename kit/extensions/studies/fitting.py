"""The largest capacities of a runtime's caches with which memory stays within a given limit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from kit.core.record.words import Phase
from kit.core.request import Request
from kit.core.run import Run
from kit.core.runners.base import Remedy
from kit.core.verdict.forecast import Forecast
from kit.running import capacities

from .jobs import Job, Jobs, Results, trial_seconds

MOST_TRIES = 3  # each is a whole run, whose own forecast says whether it fits
AIM = 0.95  # of the room, so that the next try lands inside it
CLOSE = 1.1  # capacities that could be only so much larger are not worth another run
# The cost shows only once the caches are full. A trial is so many times as long as they take to fill, if that fits.
FILLS, FEWEST_STEPS = 2, 256


@dataclass(frozen=True)
class Fit:
    remedy: Remedy
    forecast: Forecast
    steps: int  # of the trials that timed it
    before_ms: float  # the mean step over their later half, as it is
    after_ms: float

    def to_dict(self) -> dict[str, Any]:
        change = {"settings": dict(self.remedy.settings), "env": dict(self.remedy.env), "code": self.remedy.code}
        times = {"steps": self.steps, "mean_ms_before": self.before_ms, "mean_ms": self.after_ms}
        return {**change, "forecast": self.forecast.to_dict(), **times}


def is_worth_a_try(run: Run) -> bool:
    forecast, given = run.verdict.forecast, run.recording.request.given
    return bool(forecast and given and forecast.high > given and capacities.capacities_of(run.recording))


def largest_that_fit(jobs: Jobs, run: Run, request: Request, results: Results) -> Fit | None:
    """None if none was found. After Ctrl-C, `results` says so."""
    assert run.verdict.forecast and request.given
    high, without = run.verdict.forecast.high, _without_the_caches(run)
    share, best = 1.0, None
    for _ in range(MOST_TRIES):
        if min(high, request.given) <= without:
            break
        change = AIM * (request.given - without) / (high - without)
        if best and 1 <= change < CLOSE:
            break
        share = min(1, share * change)
        remedy = capacities.at_share(run.recording, share)
        jobs.run_all([Job.experiment(remedy.name, _with(remedy, request))], results)
        tried = results.judged.get(remedy.name)
        if tried is None or not (forecast := tried.verdict.forecast) or not forecast.levels_off:
            break
        high = forecast.high
        if high <= request.given and (best is None or share > best[0]):
            best = share, remedy, forecast
    return _timed(jobs, run, request, best[1], best[2], results) if best else None


def _without_the_caches(run: Run) -> float:
    """The top of the forecast's range."""
    assert run.verdict.forecast
    full = [each for each in run.verdict.findings if each.kind == "bounded-cache" and not each.ceiling]
    return run.verdict.forecast.curve.at(0).high - sum(each.amount for each in full if each.resource != "gpu")


def _with(remedy: Remedy, request: Request) -> Request:
    return request.but(settings=dict(remedy.settings), env=dict(remedy.env), owner=False)


def _timed(jobs: Jobs, run: Run, request: Request, remedy: Remedy, forecast: Forecast, results: Results) -> Fit | None:
    """On the user's own schedule, which decides how often a smaller cache misses."""
    traffic = request.but(steps=request.steps or _steps_to_fill(run), seconds=trial_seconds(run, request))
    trials = [Job.trial("the usual capacities", traffic), Job.trial(remedy.name, _with(remedy, traffic))]
    results.trials |= {job.label: [] for job in trials}
    jobs.run_all(trials, results)
    seconds = [each.steps["seconds"] for job in trials for each in results.trials[job.label]]
    if len(seconds) < len(trials):
        return None
    steps = min(map(len, seconds))
    before, after = (1000 * float(each[steps // 2 : steps].mean()) for each in seconds)
    return Fit(remedy, forecast, steps, before, after)


def _steps_to_fill(run: Run) -> int:
    main, model = run.recording.main, run.recording.plan.model
    to_fill = max(
        (each.ceiling.until for each in run.verdict.findings if each.ceiling), default=main.readings[-1].shapes
    )
    steps = max(FEWEST_STEPS, math.ceil(FILLS * to_fill), int(main.during(Phase.SCHEDULE).sum()))
    return min(steps, model.pool) if model and model.schedule == "never-repeating" else steps
