"""How much memory a container needs: the top of the forecast's range, and a margin."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from kit.core.plots import html
from kit.core.protocol.progress import Progress
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.saving import PathLike
from kit.core.units import MiB, counted, size
from kit.core.verdict.forecast import Forecast
from kit.core.verdict.sentences.forecast import call, calls
from kit.core.verdict.sentences.words import joined
from kit.running.investigate import Interrupted

from .jobs import Jobs
from .page import Advice, Page, Study, files_of

MARGIN = 1.1  # a limit that is too low kills the service, and one that is too high only costs a little
ROUNDED_TO = 8 * MiB  # a finer limit would claim more than a run can tell


@dataclass(frozen=True, repr=False)
class Limit(Study):
    bytes: int | None  # None only if the run broke before it could support a forecast
    peak: int | None
    growth: int  # the part of the peak that has no bound
    callers: int
    reached_after: float | None  # the calls after which the given limit is reached
    explanation: str
    run: Run

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.run.verdict.to_dict(),
            "limit": self.bytes,
            "peak": self.peak,
            "growth": self.growth,
            "callers": self.callers,
            "reached_after": self.reached_after,
            "explanation": self.explanation,
        }

    def _page(self, subject: str) -> Page:
        advice = list(map(Advice, self.explanation.split("\n\n")))
        return Page(f"A memory limit for {subject}", advice, files=files_of({"the run": self.run}))

    def __repr__(self) -> str:
        return self.explanation

    def _repr_html_(self) -> str:
        accent = html.ACCENTS.get(self.run.verdict.kind, html.CALM)
        return html.box(html.text(self.explanation), accent)


def memory_limit(
    target: TargetLike,
    *,
    given: str | int | None = None,
    executor: Executor | None = None,
    out: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Limit:
    """A limit that holds for `calls` calls, from `callers` threads at once. Takes the options of `investigate`.

    It makes one run. After Ctrl-C, the limit is from what that had measured.
    """
    request = Request.of(target, given=given, **options).but(schedule_only=False, max_growth=None)
    jobs = Jobs(executor, out, progress)
    try:
        run = jobs.run("limit", request)
    except Interrupted as interrupted:
        run = interrupted.run
    return _limit_from(run).kept_in(jobs.folder, request)


def _limit_from(run: Run) -> Limit:
    forecast, callers = run.verdict.forecast, run.recording.request.callers
    if forecast is None:
        return Limit(None, None, 0, callers, None, f"No limit can be given. {run.verdict.summary}", run)
    limit, growth = limit_for(forecast), round(forecast.per_call * forecast.calls)
    text = _explanation(run, forecast, limit, growth)
    return Limit(limit, forecast.peak, growth, callers, forecast.reaches_given_after, text, run)


def limit_for(forecast: Forecast) -> int:
    return math.ceil(MARGIN * forecast.high / ROUNDED_TO) * ROUNDED_TO


def _explanation(run: Run, forecast: Forecast, limit: int, growth: int) -> str:
    recording, verdict = run.recording, run.verdict
    work = f"{calls(forecast.calls, recording)}, from {counted(recording.request.callers, 'caller')} at once"
    sentences = [f"Set the limit to {limit // MiB:,} MiB for {work}."]
    if growth:
        rate = f"{size(forecast.per_call)} a {call(recording)}"
        sentences.append(
            f"Of that, {size(growth)} is growth that has no known bound: {rate}. "
            "So the limit holds only if the process is restarted by then."
        )
    elif forecast.levels_off:
        sentences.append("None of it is growth without a bound.")
    if verdict.kind == "inconclusive":
        sentences.append("The run was inconclusive, so it may have missed some growth.")
    if (model := recording.plan.model) and model.guessed_shapes:
        sentences.append(
            f"The kit guessed these shapes, and the limit is for them alone: {' '.join(model.guessed_shapes)}. "
            "One larger request can take far more, so give the shapes that you serve."
        )
    basis = f"The limit is the top of that range, and {MARGIN - 1:.0%} more. Add what the rest of your service needs."
    return "\n\n".join([joined(sentences), f"{verdict.outlook} {basis}", verdict.summary])
