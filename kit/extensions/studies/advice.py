"""A ranking of remedies, in words."""

from __future__ import annotations

import math

from kit.core.run import Run
from kit.core.units import size
from kit.core.wording import option

from .fitting import Fit, is_worth_a_try
from .jobs import failure
from .page import Advice
from .ranking import Ranking, Tried
from .table import MEDIAN_MS, PEAK_GPU, PEAK_RSS, RESTING_RSS, Row

MOST_RECOMMENDED = 3  # the rest are in the table
MEMORY_FIGURES = {PEAK_GPU: "the GPU's peak", PEAK_RSS: "the peak", RESTING_RSS: "resting RSS"}


def on_fitting(run: Run, fit: Fit | None) -> list[Advice]:
    """How to bring the forecast within the given limit."""
    given, advice = size(run.recording.request.given or 0), []
    if fit:
        forecast, times = fit.forecast, f"from {fit.before_ms:.3g} to {fit.after_ms:.3g} ms"
        words = (
            f"To stay within {given}, set these capacities. RSS then peaks at {size(forecast.peak)}, and at most at "
            f"{size(forecast.high)}. Over the later half of {fit.steps:,} calls of your traffic, they take the mean "
            f"call {times} ({fit.after_ms / fit.before_ms - 1:+.0%})."
        )
        advice.append(Advice(words, fit.remedy.code))
    elif is_worth_a_try(run) and run.verdict.kind != "leak":
        advice.append(Advice(f"No capacities of the runtime's caches were found that keep it within {given}."))
    return advice


def advise(run: Run, ranking: Ranking | None) -> list[Advice]:
    verdict = run.verdict
    if verdict.kind == "leak":
        return [Advice(f"This is a true leak, and no setting cures it, so nothing was tried.\n{verdict.summary}")]
    if why := failure(run):
        return [Advice(f"Nothing was tried, because the run broke off. {why}")]
    if ranking is None:
        return [Advice("Nothing could be compared, because no run of it as it is finished. Make the study again.")]
    if ranking.was_stopped:
        return [Advice("The study was stopped, so no remedy can be called the best. The table has what it finished.")]
    if not ranking.tried:
        return [Advice(f"Nothing was tried, because no setting that the kit knows fits this.\n{verdict.summary}")]

    advice = _recommendations(ranking)
    if verdict.kind == "growing-cache" and not any(tried.helps for tried in ranking.tried):
        advice = [Advice(f"No setting that was tried stops the growth.\n{verdict.summary}")]
    costly = [_trade(tried) for tried in ranking.tried if tried.is_a_bad_trade]
    if costly:
        advice.append(Advice(f"These save too little for the time that they cost: {', '.join(costly)}."))
    worse = [tried.remedy.name for tried in ranking.tried if tried.raises_peak]
    if worse:
        advice.append(Advice(f"These raise the peak: {', '.join(worse)}."))
    if verdict.is_still_rising:
        steps = ranking.baseline.steps
        advice.append(
            Advice(f"These figures are after {steps:,.0f} calls, and growth may go on. {option('steps')} sets that.")
        )
    return advice


def _recommendations(ranking: Ranking) -> list[Advice]:
    helpful = [tried for tried in ranking.tried if tried.helps]
    if not helpful:
        return [Advice("Leave it as it is. Nothing that was tried saves enough memory to be worth its cost.")]
    advice = []
    for place, tried in enumerate(helpful[:MOST_RECOMMENDED], 1):
        remedy = tried.remedy
        effects = "; ".join([*_effects_on_memory(tried), _effect_on_latency(tried.row, ranking.baseline)])
        words = f"{place}. {remedy.name}: {effects}. Outputs: {tried.outputs}. {remedy.warning}"
        advice.append(Advice(words.strip(), remedy.code))
    return advice


def _trade(tried: Tried) -> str:
    times = 1 + tried.row.figures[MEDIAN_MS].change
    return f"{tried.remedy.name} ({'; '.join(_effects_on_memory(tried))}; a call takes {times:.2g} times as long)"


def _effects_on_memory(tried: Tried) -> list[str]:
    effects = []
    if tried.stops_growth:
        effects.append("stops the growth")
    for figure, name in MEMORY_FIGURES.items():
        summary = tried.row.figures[figure]
        if summary.change == 0 or math.isnan(summary.change):
            continue
        verb = "lowers" if summary.change < 0 else "RAISES"
        effects.append(f"{verb} {name} by {abs(summary.change):.0%}, to {size(summary.median)}")
    return effects


def _effect_on_latency(row: Row, baseline: Row) -> str:
    before = baseline.figures[MEDIAN_MS]
    after = row.figures[MEDIAN_MS]
    return f"takes the median call from {before.median:.3g} to {after.median:.3g} ms ({after.change_in_words})"
