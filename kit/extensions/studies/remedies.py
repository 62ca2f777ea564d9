"""Which setting helps: each candidate is measured, since popular fixes can raise the peak."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.plots.drawing import figure_html
from kit.core.protocol.progress import Progress
from kit.core.record.words import Ending, Phase
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.runners.base import Remedy
from kit.core.saving import PathLike

from . import fitting
from .advice import advise, on_fitting
from .candidates import candidates
from .compare import Comparison
from .jobs import Job, Jobs, Results, check_repeats, failure, has_finished, schedule_alone, trial_seconds
from .page import Advice, Page, Study, advice_html, files_of
from .ranking import AS_IT_IS, Ranking, rank
from .table import json_rows
from .trade_off import trade_off

FINALISTS = 3  # repeating every candidate would take too long
SLIGHT_RISE = 0.1  # of the peak: one run cannot tell less than this from noise
SLOWEST = 4  # a remedy may take this many times as long as the pilot
# Once RSS is this many times what it was after the first step, more steps would only cost time and memory.
PLAIN_GROWTH = 5
FEWEST_STEPS = 64  # for the timings, however plain the growth


class Remedies(Study):
    """`run` is the investigation as it is, `table` ranks what was tried, and `comparison` has every figure.

    With a `given` limit, `fit` has the largest capacities of the runtime's caches that stay within it, if any do.
    """

    def __init__(
        self,
        run: Run,
        comparison: Comparison | None = None,
        ranking: Ranking | None = None,
        fit: fitting.Fit | None = None,
    ) -> None:
        self.run, self.fit = run, fit
        self.comparison = comparison
        self._ranking = ranking
        self._heading = f"As it is: {run.verdict.headline}"
        self._advice = on_fitting(run, fit) + advise(run, ranking)
        self._advice += [Advice(run.verdict.outlook)] * bool(run.verdict.outlook)

    @property
    def table(self) -> pd.DataFrame:
        """Best first. `helps` marks those worth applying."""
        if self.comparison is None or self._ranking is None:
            return pd.DataFrame(columns=["helps", "code"]).rename_axis("remedy")
        ranked = self._ranking.tried
        names = [tried.remedy.name for tried in ranked]
        figures = self.comparison.table.drop(columns="verdict").loc[names].rename_axis("remedy")
        return figures.assign(
            growth_per_shape=[tried.growth_per_shape for tried in ranked],
            stops_growth=[tried.stops_growth for tried in ranked],
            outputs=[tried.outputs for tried in ranked],
            raises_peak=[tried.raises_peak for tried in ranked],
            code=[tried.remedy.code for tried in ranked],
            warning=[tried.remedy.warning for tried in ranked],
            settings=[dict(tried.remedy.settings) for tried in ranked],
            env=[dict(tried.remedy.env) for tried in ranked],
            score=[tried.score for tried in ranked],
            helps=[tried.helps for tried in ranked],
        ).astype({"stops_growth": bool, "raises_peak": bool, "helps": bool})  # even with no rows

    @property
    def worth_applying(self) -> list[Remedy]:
        """Best first."""
        helpful = [tried.remedy for tried in self._ranking.tried if tried.helps] if self._ranking else []
        return ([self.fit.remedy] if self.fit else []) + helpful

    def _page(self, subject: str) -> Page:
        title, advice = f"Remedies for {subject}", [Advice(self._heading), *self._advice]
        if self.comparison:
            return self.comparison.page_with(title, advice)
        return Page(title, advice, files=files_of({AS_IT_IS: self.run}))

    def plot(self) -> Figure:
        """Memory saved against latency paid. If nothing was tried, the run's own figure."""
        if self._ranking and self._ranking.tried:
            return trade_off(self._ranking)
        return self.run.plot()

    def to_dict(self) -> dict[str, Any]:
        baseline = None
        if self.comparison:
            baseline = self.comparison.to_dict()["variants"][0]
        return {
            **self.run.verdict.to_dict(),
            "baseline": baseline,
            "fit": self.fit and self.fit.to_dict(),
            "remedies": json_rows(self.table.rename_axis("name")),
            "advice": [advice.words for advice in self._advice],
        }

    def __str__(self) -> str:
        paragraphs = [self._heading]
        for words, code in self._advice:
            indented = [f"    {line}" for line in code.splitlines()]
            paragraphs.append("\n".join([words, *indented]))
        if self.comparison:
            paragraphs.append(self.comparison.table_as_text())
        return "\n\n".join(paragraphs)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        content = html.text(self._heading, "font-weight:bold") + advice_html(self._advice)
        page = html.box(content, html.ACCENTS.get(self.run.verdict.kind, html.CALM))
        if self._ranking and self._ranking.tried:
            figure = self.plot()
            page = figure_html(figure) + page
        if self.comparison:
            page += self.comparison.table_as_html()
        return page


def remedies(
    target: TargetLike,
    *,
    repeats: int = 3,
    executor: Executor | None = None,
    out: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Remedies:
    """Investigate, then try what fits the findings, and rank it by memory saved against latency paid.

    Takes the options of `investigate`. Every candidate is run once, and the best few `repeats` times.
    """
    check_repeats(repeats)
    request = Request.of(target, **options).but(schedule_only=False)
    jobs = Jobs(executor, out, progress)
    run = jobs.run(AS_IT_IS, request)
    if run.verdict.kind == "leak" or failure(run) is not None:
        return Remedies(run).kept_in(jobs.folder, request)

    search = Results()
    fit = fitting.largest_that_fit(jobs, run, request, search) if fitting.is_worth_a_try(run) else None
    if not (
        request.steps or search.interrupted
    ):  # every variant must run the same steps, so find how many fit when nothing is changed
        seconds = trial_seconds(run, request)
        steps = _steps_that_fit(jobs, request.but(seconds=seconds))
        request = request.but(steps=steps, seconds=SLOWEST * seconds)

    chosen = candidates(run, runs_here=executor is None)
    trials = {AS_IT_IS: Job.trial(AS_IT_IS, request)}
    for remedy in chosen:
        changed = request.but(settings=dict(remedy.settings), env=dict(remedy.env))
        trials[remedy.name] = Job.trial(remedy.name, changed)

    results = Results.awaiting(trials)
    results.judged[AS_IT_IS], results.interrupt = run, search.interrupt
    jobs.run_all(list(trials.values()), results)
    one_round = [trials[name] for name in _worth_repeating(rank(chosen, results))]
    jobs.run_all(one_round * (repeats - 1), results)
    return Remedies(run, Comparison(results, jobs.folder), rank(chosen, results), fit).kept_in(jobs.folder, request)


def _steps_that_fit(jobs: Jobs, request: Request) -> int | None:
    """What a pilot run got through, or fewer where growth was already plain. None stands for the whole schedule."""
    try:
        pilot = jobs.run("pilot", schedule_alone(request))
    except InputError:  # the trials will meet it too, and report it
        return None
    main = pilot.recording.main
    if not has_finished(pilot) or main.phases[Phase.SCHEDULE].ended == Ending.DONE:
        return None
    readings = main.select(Phase.SCHEDULE)
    for reading in readings:
        if reading.step >= FEWEST_STEPS and reading.rss > PLAIN_GROWTH * readings[0].rss:
            return reading.step
    return readings[-1].step


def _worth_repeating(ranking: Ranking | None) -> list[str]:
    names = [AS_IT_IS]
    if ranking is None:
        return names
    for place, tried in enumerate(ranking.tried, 1):
        if place <= FINALISTS or 0 < tried.peak_change < SLIGHT_RISE:
            names.append(tried.remedy.name)
    return names
