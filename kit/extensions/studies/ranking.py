"""What each remedy that was tried did, and which are best."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from kit.core.record.gauges import LEAST_RESIDENT, LIVE
from kit.core.record.words import Phase
from kit.core.run import Run
from kit.core.runners.base import Remedy

from .jobs import Results
from .outputs import Outputs, check_outputs
from .table import MEDIAN_MS, PEAK_GPU, PEAK_RSS, RESTING_GPU, RESTING_RSS, Figure, Row, median, rows_of

AS_IT_IS = "as it is"  # the label of the baseline, which has no remedy

# The score adds up logarithms of ratios, with the peak at a weight of 1.
RESTING_WEIGHT = 0.25  # the peak sets a memory limit, so the level between calls counts for less
LATENCY_WEIGHT = 0.2  # 5% of the peak pays for a step that is about a quarter slower
LARGE_SLOWDOWN = 1  # a step twice as slow. Only a lower peak pays for more, and not a lower level at rest
COST_OF_A_CHANGE = 0.05  # 5% of the peak also pays for one more setting to change
COST_OF_A_WARNING = 0.15  # a caveat is as much trouble as three settings

# Growth has stopped below this share of the baseline's. A little remains as arenas settle.
STOPPED_GROWTH = 0.2


@dataclass
class Tried:
    remedy: Remedy
    row: Row
    growth_per_shape: float
    stops_growth: bool
    outputs: Outputs
    saving: float  # the part of the score that is for memory
    score: float
    is_a_bad_trade: bool  # it saves memory, and too little for what it costs in time
    helps: bool

    @property
    def peak_change(self) -> float:
        return self.row.figures[PEAK_RSS].change

    @property
    def raises_peak(self) -> bool:
        return self.peak_change > 0


@dataclass(frozen=True)
class Ranking:
    baseline: Row
    tried: list[Tried]  # best first
    was_stopped: bool = False  # then none can be called the best


def rank(remedies: list[Remedy], results: Results) -> Ranking | None:
    """None if no run of the baseline finished, so that there is nothing to set the remedies against."""
    if not results.trials[AS_IT_IS]:
        return None
    rows = {row.label: row for row in rows_of(results)}
    baseline = rows[AS_IT_IS]
    tried = [_assess(remedy, rows[remedy.name], baseline, results) for remedy in remedies]
    _put_pairs_behind_their_parts(tried)
    return Ranking(baseline, sorted(tried, key=_merit, reverse=True), results.interrupted)


def _merit(tried: Tried) -> tuple[bool, bool, bool, float]:
    # Growth without a limit outweighs any saving on the way there.
    cures = tried.helps and tried.stops_growth
    return tried.helps, cures, not tried.raises_peak, tried.score


def _assess(remedy: Remedy, row: Row, baseline: Row, results: Results) -> Tried:
    runs = results.trials[remedy.name]
    baseline_runs = results.trials[AS_IT_IS]

    growth = _growth_per_shape(runs)
    before, verdict = _growth_per_shape(baseline_runs), results.judged[AS_IT_IS].verdict
    was_filling = verdict.is_still_rising or before * baseline.steps >= LEAST_RESIDENT
    was_growing = verdict.kind in ("growing-cache", "bounded-cache") and was_filling
    stops_growth = was_growing and growth < STOPPED_GROWTH * before

    saving = _saving(row)
    slowdown = max(0.0, _mean_change(row, MEDIAN_MS))
    score = saving - LATENCY_WEIGHT * _log_ratio(slowdown) - _effort(remedy)

    outputs = check_outputs(remedy, runs, baseline_runs)
    ran_every_step = row.steps >= baseline.steps
    is_a_bad_trade = saving > 0 and not stops_growth and not _pays_for(row, slowdown)
    helps = (saving > 0 or stops_growth) and not is_a_bad_trade and outputs != "changed" and ran_every_step
    return Tried(remedy, row, growth, stops_growth, outputs, saving, score, is_a_bad_trade, helps)


def _pays_for(row: Row, slowdown: float) -> bool:
    price = LATENCY_WEIGHT * _log_ratio(slowdown)
    if slowdown > LARGE_SLOWDOWN:
        return _saving(row, resting_weight=0) > price
    return _saving(row) > price


def _growth_per_shape(runs: list[Run]) -> float:
    return median([_late_growth(run) for run in runs])


def _late_growth(run: Run) -> float:
    """Live bytes for each new shape, once the first third of the schedule has filled what is bounded."""
    readings = run.recording.main.select(Phase.SCHEDULE)
    late = readings[len(readings) // 3 :]
    if len(late) < 2:
        return math.nan
    rises = np.diff([reading.figures.get(LIVE, math.nan) for reading in late])
    new_shapes = np.maximum(1, np.diff([reading.shapes for reading in late]))
    # The median passes over an arena's few large stairs.
    return max(0.0, median(rises / new_shapes))


def _saving(row: Row, resting_weight: float = RESTING_WEIGHT) -> float:
    peak = _log_ratio(_mean_change(row, PEAK_RSS))
    gpu = _log_ratio(_mean_change(row, PEAK_GPU, RESTING_GPU))
    resting = _log_ratio(_mean_change(row, RESTING_RSS))
    return -peak - gpu - resting_weight * resting


def _mean_change(row: Row, *figures: Figure) -> float:
    """Of those that were measured; 0 if none was."""
    changes = [row.figures[figure].change for figure in figures]
    measured = [change for change in changes if not math.isnan(change)]
    if not measured:
        return 0.0
    return sum(measured) / len(measured)


def _log_ratio(change: float) -> float:
    return float(np.log1p(change))  # math.log1p would raise for a figure that falls to zero


def _effort(remedy: Remedy) -> float:
    effort = COST_OF_A_CHANGE * (len(remedy.settings) + len(remedy.env))
    if remedy.warning:
        effort += COST_OF_A_WARNING
    return effort


def _put_pairs_behind_their_parts(tried: list[Tried]) -> None:
    """A pair that saves no more than a part of it could only lead by the luck of a timing."""
    for pair, part in itertools.permutations(tried, 2):
        is_part = part.remedy.is_part_of(pair.remedy.settings, pair.remedy.env)
        if is_part and part.helps and pair.saving <= part.saving + COST_OF_A_CHANGE:
            pair.score = min(pair.score, part.score - COST_OF_A_CHANGE)
