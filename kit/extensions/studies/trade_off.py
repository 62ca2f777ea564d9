"""The picture of remedies: the memory that each one saves, against the latency that it costs."""

from __future__ import annotations

import math

from matplotlib.axes import Axes

from kit.core.plots.drawing import GREEN, GREY, RED, SMALL_FONT, Picture, picture, style
from kit.core.units import size

from .ranking import Ranking, Tried
from .table import MEDIAN_MS, PEAK_GPU, PEAK_RSS, Figure, Row

ROW_HEIGHT, FRAME_HEIGHT = 0.34, 1.15  # inches
LEAST_REACH, ROOM_FOR_LABELS = 20, 0.45  # percent of the baseline; and a share of the axis
LONGEST_NAME = 60  # characters


def trade_off(ranking: Ranking) -> Picture:
    """A row for each remedy, best first."""
    memory = PEAK_RSS
    if not math.isnan(ranking.baseline.figures[PEAK_GPU].median):
        memory = PEAK_GPU
    made = picture(FRAME_HEIGHT + ROW_HEIGHT * len(ranking.tried))
    saved, paid = made.subplots(1, 2, sharey=True)
    _bars(saved, ranking, memory, sign=-1)
    _bars(paid, ranking, MEDIAN_MS, sign=1)
    saved.set_yticks(range(len(ranking.tried)), [tried.remedy.name[:LONGEST_NAME] for tried in ranking.tried])
    saved.invert_yaxis()

    before = ranking.baseline.figures
    style(saved, "Memory saved", x=f"% of the {memory.heading}, {size(before[memory].median)}")
    style(paid, "Latency paid", x=f"% more than the median call, {MEDIAN_MS.in_words(before[MEDIAN_MS].median)}")
    best = ranking.tried[0]
    answer = "Leave it as it is: no remedy is worth its cost"
    if best.helps:
        answer = f"The best trade is “{best.remedy.name}”. Those in green are worth their cost"
    if ranking.was_stopped:
        answer = "The study was stopped. These are the runs that it finished"
    made.suptitle(answer, fontweight="bold", parse_math=False)
    return made


def _bars(axes: Axes, ranking: Ranking, figure: Figure, sign: int) -> None:
    percents = [sign * _percent(tried.row, ranking.baseline, figure) for tried in ranking.tried]
    axes.barh(range(len(percents)), percents, color=[_colour(tried) for tried in ranking.tried], height=0.65)
    for row, (tried, percent) in enumerate(zip(ranking.tried, percents, strict=True)):
        label = _label(tried.row, figure, percent)
        axes.annotate(label, (max(0, percent), row), (4, 0), textcoords="offset points", va="center", size=SMALL_FONT)
    axes.axvline(0, color=GREY, linewidth=0.8)
    low, high = min(0, *percents), max(LEAST_REACH, *percents)
    axes.set_xlim(1.05 * low, high + ROOM_FOR_LABELS * (high - low))


def _percent(row: Row, baseline: Row, figure: Figure) -> float:
    after, before = row.figures[figure].median, baseline.figures[figure].median
    if math.isnan(after) or not before > 0:
        return 0
    return 100 * (after / before - 1)


def _label(row: Row, figure: Figure, percent: float) -> str:
    summary = row.figures[figure]
    if math.isnan(summary.change):
        return "not measured"
    if summary.change == 0:
        return summary.change_in_words
    return f"{percent:.0f}%"


def _colour(tried: Tried) -> str:
    if tried.helps:
        return GREEN
    if tried.raises_peak or tried.is_a_bad_trade:
        return RED
    return GREY
