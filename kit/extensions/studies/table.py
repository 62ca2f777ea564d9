"""The figures of a comparison: each variant's medians, their spreads, and their changes from the first variant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kit.core.record.entries import Reading
from kit.core.record.gauges import GPU, GPU_LIVE, PEAK
from kit.core.record.recording import Process
from kit.core.record.words import Kind, Phase
from kit.core.run import Run
from kit.core.units import MiB, size

from .jobs import Results


@dataclass(frozen=True)
class Noise:
    """A difference counts only if it exceeds both, however well the repeats agree."""

    share: float
    amount: float = 0

    def around(self, level: float) -> float:
        return max(self.share * level, self.amount)


RSS_NOISE = Noise(0.02, MiB)  # resident memory wanders from process to process
GPU_NOISE = Noise(0.02, 2 * MiB)  # NVML's figures move in steps of 2 MiB
MEDIAN_NOISE = Noise(0.05)  # timings vary more than memory
FEW_STEPS_NOISE = Noise(0.1)  # and more again where a few steps decide them


@dataclass(frozen=True, eq=False)
class Figure:
    """One number that a run of the schedule gives. It is NaN where it was not measured."""

    name: str  # of its column
    heading: str
    measure: Callable[[Process], float]
    noise: Noise
    in_words: Callable[[float], str]
    optional: bool = False  # it is left out where no variant has it


def schedule_end(process: Process) -> Reading:
    return process.select(Phase.SCHEDULE)[-1]


def _resting_rss(process: Process) -> float:
    return schedule_end(process).rss


def _peak_rss(process: Process) -> float:
    return schedule_end(process).figures.get(PEAK, math.nan)


def _gpu_levels(process: Process) -> np.ndarray:
    """After each step of the schedule, and at its end. A server has only the last, since it is read from outside."""
    end = schedule_end(process)
    for gauge in (GPU, GPU_LIVE):
        if gauge in end:
            return np.append(process.column(gauge)[: end.step], end[gauge])
    return np.array([math.nan])


def _peak_gpu(process: Process) -> float:
    """Between calls, because NVML keeps no high-water mark."""
    return float(np.fmax.reduce(_gpu_levels(process)))


def _resting_gpu(process: Process) -> float:
    return float(_gpu_levels(process)[-1])


def _timed_steps(process: Process) -> np.ndarray:
    """The schedule's steps. The first belongs to loading, so it is left out unless it is the only one."""
    timed = process.during(Phase.SCHEDULE)
    if process.count > 1:
        timed[0] = False
    return timed


def _milliseconds(process: Process, steps: np.ndarray) -> np.ndarray:
    return np.asarray(process.nanoseconds[steps] / 1e6)


def _median_ms(process: Process) -> float:
    return median(_milliseconds(process, _timed_steps(process)))


def _p95_ms(process: Process) -> float:
    return float(np.percentile(_milliseconds(process, _timed_steps(process)), 95))


def _first_sight_ms(process: Process) -> float:
    first_sights = _timed_steps(process) & (process.sightings == 0)
    return median(_milliseconds(process, first_sights))


def _duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.3g} ms"
    return f"{milliseconds:,.0f} ms"


RESTING_RSS = Figure("resting_rss", "resting RSS", _resting_rss, RSS_NOISE, size)
PEAK_RSS = Figure("peak_rss", "true peak", _peak_rss, RSS_NOISE, size)
PEAK_GPU = Figure("peak_gpu", "GPU peak", _peak_gpu, GPU_NOISE, size, optional=True)
RESTING_GPU = Figure("resting_gpu", "GPU at rest", _resting_gpu, GPU_NOISE, size, optional=True)
MEDIAN_MS = Figure("median_ms", "median call", _median_ms, MEDIAN_NOISE, _duration)
P95_MS = Figure("p95_ms", "95th percentile", _p95_ms, FEW_STEPS_NOISE, _duration)
FIRST_SIGHT_MS = Figure("first_sight_ms", "first sight", _first_sight_ms, FEW_STEPS_NOISE, _duration)
FIGURES = (RESTING_RSS, PEAK_RSS, PEAK_GPU, RESTING_GPU, MEDIAN_MS, P95_MS, FIRST_SIGHT_MS)


@dataclass(frozen=True)
class Summary:
    """One figure over a variant's repeats. What cannot be told is NaN."""

    median: float
    spread: float  # the range of the repeats
    change: float  # from the first variant, as a share of it; 0 within the noise
    is_noisy: bool  # the repeats differ by enough to hide a change

    @property
    def change_in_words(self) -> str:
        if self.change != 0:
            return f"{self.change:+.0%}"
        if self.is_noisy:
            return "too noisy to tell"
        return "same"


@dataclass(frozen=True)
class Row:
    label: str
    verdict: Kind | None
    repeats: int
    steps: float
    figures: dict[Figure, Summary]
    error: str | None


def rows_of(results: Results) -> list[Row]:
    """One for each variant. The first is the baseline that the others are set against."""
    baseline = list(results.trials.values())[0]
    rows = []
    for label, runs in results.trials.items():
        verdict = None
        if label in results.judged:
            verdict = results.judged[label].verdict.kind
        steps = median([schedule_end(run.recording.main).step for run in runs])
        figures = {figure: _summary(figure, runs, baseline) for figure in FIGURES}
        rows.append(Row(label, verdict, len(runs), steps, figures, results.errors.get(label)))
    return rows


def _summary(figure: Figure, runs: list[Run], baseline: list[Run]) -> Summary:
    values = _measured(figure, runs)
    spread = math.nan
    if values and len(runs) > 1:
        spread = _range(values)
    before = _measured(figure, baseline)
    is_noisy = bool(before and values) and max(_range(before), _range(values)) > figure.noise.around(median(before))
    return Summary(median(values), spread, _change(before, values, figure.noise), is_noisy)


def _measured(figure: Figure, runs: list[Run]) -> list[float]:
    values = [figure.measure(run.recording.main) for run in runs]
    return [value for value in values if not math.isnan(value)]


def _change(before: list[float], after: list[float], noise: Noise) -> float:
    if not before or not after:
        return math.nan
    base = median(before)
    difference = median(after) - base
    if abs(difference) <= max(noise.around(base), _range(before), _range(after)):
        return 0.0
    if base == 0:
        return math.inf
    return difference / base


def _range(values: list[float]) -> float:
    return max(values) - min(values)


def median(values: Sequence[float] | np.ndarray) -> float:
    """NaN if there are none."""
    if len(values) == 0:
        return math.nan
    return float(np.median(values))


def shown_figures(rows: list[Row]) -> list[Figure]:
    shown = []
    for figure in FIGURES:
        was_measured = any(not math.isnan(row.figures[figure].median) for row in rows)
        if was_measured or not figure.optional:
            shown.append(figure)
    return shown


def as_frame(rows: list[Row]) -> pd.DataFrame:
    shown = shown_figures(rows)
    by_label = {}
    for row in rows:
        cells: dict[str, object] = {"verdict": row.verdict, "repeats": row.repeats, "steps": row.steps}
        for figure in shown:
            cells[figure.name] = row.figures[figure].median
        for figure in shown:
            cells[f"{figure.name}_spread"] = row.figures[figure].spread
            cells[f"{figure.name}_change"] = row.figures[figure].change
        cells["error"] = row.error
        by_label[row.label] = cells
    return pd.DataFrame.from_dict(by_label, "index").rename_axis("variant")


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """With the index as a column, and None in place of NaN, which JSON lacks."""
    cells = frame.reset_index().astype(object)
    return list(cells.where(cells.notna(), None).to_dict("records"))
