"""Which variant of a comparison to choose."""

from __future__ import annotations

import math

from kit.core.units import size
from kit.core.verdict.findings import rank

from .table import MEDIAN_MS, PEAK_GPU, PEAK_RSS, Figure, Row

NOT_BOUNDED = {"leak": "leaks", "inconclusive": "may leak", "growing-cache": "has a growing cache"}


def recommendation(rows: list[Row]) -> str:
    """The lowest peak among those with the best verdicts, and what a quicker one would cost."""
    longest = max((row.steps for row in rows if row.repeats), default=0)
    ran = [row for row in rows if row.repeats and row.error is None and row.steps == longest]
    if not ran:
        return "No variant ran its whole schedule, so none can be recommended."
    mildest = max(map(_standing, ran))
    fit = [row for row in ran if _standing(row) == mildest]
    memory = PEAK_RSS if math.isnan(fit[0].figures[PEAK_GPU].median) else PEAK_GPU
    smallest = _level_with_the_best(fit, memory)
    best = min(smallest, key=lambda row: row.figures[MEDIAN_MS].median)
    quickest = _level_with_the_best(fit, MEDIAN_MS)

    sentences = [f"Choose {best.label}: {_figures(best, memory)}."]
    if best.verdict in NOT_BOUNDED:
        sentences = [f"None is shown to be bounded. {best.label} does best, and {NOT_BOUNDED[best.verdict]}."]
    elif len(fit) > 1 and len(smallest) == len(quickest) == len(fit):
        sentences = [f"Choose any of {', '.join(row.label for row in fit)}: they are alike in memory and in time."]
    elif best not in quickest:
        sentences.append(
            f"If time matters more than memory, choose {quickest[0].label}: {_figures(quickest[0], memory)}."
        )
    sentences += [
        f"{row.label} {NOT_BOUNDED[row.verdict]}." for row in rows if row.verdict in NOT_BOUNDED and row != best
    ]
    if best.verdict is None:
        sentences.append("None was checked for a leak.")
    return " ".join(sentences)


def _standing(row: Row) -> int:
    """All bounded kinds are equally good."""
    return min(rank(row.verdict or "steady"), rank("bounded-cache"))


def _level_with_the_best(rows: list[Row], figure: Figure) -> list[Row]:
    """Those within the noise of the lowest, which comes first."""
    ordered = sorted(rows, key=lambda row: row.figures[figure].median)
    lowest = ordered[0].figures[figure]
    noise = max(figure.noise.around(lowest.median), lowest.spread if lowest.spread > 0 else 0)
    return [row for row in ordered if not row.figures[figure].median > lowest.median + noise]


def _figures(row: Row, memory: Figure) -> str:
    peak, time = (row.figures[figure].median for figure in (memory, MEDIAN_MS))
    if math.isnan(peak):
        return f"its {MEDIAN_MS.heading} takes {MEDIAN_MS.in_words(time)}"
    return f"on this schedule it peaks at {size(peak)}, and its {MEDIAN_MS.heading} takes {MEDIAN_MS.in_words(time)}"
