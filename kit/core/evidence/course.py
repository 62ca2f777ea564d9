"""The course of a figure over time, where the work behind it is unknown: is it still rising, or level?

The decision rule of trend.py is slow to see a rise, since there one makes a leak. Here a rise only withholds an
all-clear, so a level has to pass a second, keener test.
"""

from __future__ import annotations

import itertools

import numpy as np

from kit.core.record.gauges import Floor

from .trend import STANDARD_ERRORS, State, Trend, classify

DAY = 86_400
FEWEST_DAYS = 1.5  # to average each day's cycle away, and have half a day left to judge
GRID = 96  # points in a day
FEWEST_POINTS = 8
WINDOWS = 8  # of the later half, whose middle values are compared
IN_ORDER = 0.85  # of their pairs must rise. Noise does so about once in 150 tries.
SMOOTH_WINDOWS = 24  # a rise in stairs leaves most of so many level
# A level that wanders by less than this share of itself, or of its daily swing, is not rising.
OF_THE_LEVEL, OF_THE_SWING = 1 / 200, 1 / 20
STILL_GOING = 1 / 4  # of its pace; a rise that has slowed to less in the last quarter of the time is over


def course(x: np.ndarray, y: np.ndarray, floor: Floor, wanders: bool, has_days: bool = True) -> Trend | None:
    """Unclear if it rises, since that may be a cache, and otherwise flat. None if there are too few points.

    A figure that `wanders`, as RSS does, must rise by a share of its level.
    """
    if len(x) < FEWEST_POINTS:
        return None
    least = floor.total
    if wanders:
        least = max(least, OF_THE_LEVEL * float(np.median(y)))
    by_days = has_days and bool(x[-1] - x[0] >= FEWEST_DAYS * DAY)
    if by_days:
        x, y, swing = _daily_means(x, y)
        least = max(least, OF_THE_SWING * swing)

    trend = classify(x, y, Floor(0, least))
    if trend.growing:
        return Trend(State.UNCLEAR, trend.span, trend.rise, trend.rate, trend.low, trend.high, by_days=by_days)
    rose_smoothly = _rose_smoothly(y, trend.rise)
    later = x >= (x[0] + x[-1]) / 2
    if np.count_nonzero(later) < FEWEST_POINTS // 2:  # most of that time is a gap
        later = np.arange(len(x)) >= len(x) // 2
    x, y = x[later], y[later]
    times, levels = _middles(x), _middles(y)
    span, rate = float(x[-1] - x[0]), _slope(times, levels)
    is_going = _slope(times[-len(times) // 2 :], levels[-len(levels) // 2 :]) > STILL_GOING * rate
    is_even = trend.too_short and not wanders
    if rate > 0 and is_going and (is_even or (rate * span >= least and (trend.rising or _in_order(levels)))):
        return rising_through(times, levels, span, rate, by_days)
    may_be_resting = trend.rising and not trend.too_short and trend.rise >= least and trend.rate > 0
    if may_be_resting and (is_going or not rose_smoothly):
        high = trend.high or 2 * trend.rate
        return Trend(State.UNCLEAR, trend.span, trend.rise, trend.rate, trend.low, high, by_days=by_days)
    return Trend(State.FLAT, span, limit=max(least, WINDOWS * _scatter(levels)) / span, by_days=by_days)


def rising_through(times: np.ndarray, levels: np.ndarray, span: float, rate: float, by_days: bool = False) -> Trend:
    """Its range follows from how far the pace differs between these points."""
    paces = np.diff(levels) / np.diff(times)
    error = STANDARD_ERRORS * float(np.std(paces)) / np.sqrt(len(paces))
    return Trend(State.UNCLEAR, span, rate * span, rate, max(0, rate - error), rate + error, by_days=by_days)


def _daily_means(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean of the day before each time, in which no daily cycle is left; and how far the figure swings about it."""
    grid = np.arange(x[-1], x[0], -DAY / GRID)[::-1]
    area = np.concatenate([[0], np.cumsum(np.diff(x) * (y[1:] + y[:-1]) / 2)])
    area_at = np.interp(grid, x, area)
    means = (area_at[GRID:] - area_at[:-GRID]) / DAY
    middles = grid[GRID:] - DAY / 2
    return middles, means, float(np.ptp(np.interp(middles, x, y) - means))


def _rose_smoothly(y: np.ndarray, rise: float) -> bool:
    """Before the last quarter. Then a level last quarter is the end of it, and no rest between two stairs."""
    rises = np.diff(_middles(y[: len(y) * 3 // 4], SMOOTH_WINDOWS))
    return bool(rises.sum() > rise / 2 and np.median(rises) > rises.mean() / 2)


def _middles(values: np.ndarray, windows: int = WINDOWS) -> np.ndarray:
    return np.array([np.median(part) for part in np.array_split(values, min(windows, len(values)))])


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """The middle one of the slopes between all pairs, which an odd point does not move."""
    return float(np.median([(y[b] - y[a]) / (x[b] - x[a]) for a, b in itertools.combinations(range(len(x)), 2)]))


def _in_order(levels: np.ndarray) -> bool:
    return bool(np.mean([later >= earlier for earlier, later in itertools.combinations(levels, 2)]) >= IN_ORDER)


def _scatter(levels: np.ndarray) -> float:
    return float(np.mean(np.abs(np.diff(levels))))
