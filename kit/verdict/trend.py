"""The decision rule: does a series keep rising to its end, or has it levelled off?

It works on the series' lower envelope, which is the memory that was never given back. The envelope is cut into
climbs of about equal height. Steady growth, rare stairs and doubling stairs all have climbs that keep their pace to
the end. A cache's climbs slow down or stop.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

# The last parts of a series that are searched. A leak must show in a quarter; an eighth can show that growth ended.
GROWING_SHARES = (1, 0.85, 2 / 3, 1 / 2, 1 / 3, 1 / 4)
FLAT_SHARES = (1 / 8, 1 / 4, 1 / 2, 2 / 3, 1)
CLIMBS = 32
# A random walk rises to 8 times its deepest dip about once in 5,000 tries.
RISE_OVER_NOISE = 8
# Pauses, in gaps between climbs. Doubling stairs rest for twice their last gap, and random ones for longer still.
SMOOTH_PAUSE, STAIR_PAUSE, LONGEST_PAUSE = 1.5, 2.5, 5
# A rise is even if each quarter of it climbs at half the mean rate or more. A cache that is filling up fails that
# in its last quarter, and a lone stair fails it in three.
EVEN_PARTS, EVEN_SHARE = 4, 1 / 2


@dataclass(frozen=True)
class Floor:
    """Growth counts only if it reaches both."""

    rate: float
    total: float


@dataclass(frozen=True)
class Trend:
    state: Literal["growing", "flat", "unclear"]
    span: float  # how far along x the evidence reaches, back from the end
    rise: float = 0  # over that span
    rate: float = 0
    low: float = 0
    high: float = 0
    limit: float = math.inf  # the smallest steady rate that would have shown
    stairs: bool = False
    too_short: bool = False  # unclear only because its even rise has not yet reached the floor's total

    @property
    def spread(self) -> float:
        return (self.high - self.low) / self.rate


def judge(x: np.ndarray, y: np.ndarray, floor: Floor, known_noise: float = 0) -> Trend:
    """`x` must rise strictly. `known_noise` is how deep the same figure dips, from a longer look than this one."""
    if len(x) < 3:
        return Trend("unclear", float(x[-1] - x[0]) if len(x) else 0)
    noise = max(known_noise, noise_of(x, y))
    trend = _judge(x, y, floor, noise, fewest=4)
    if trend.state != "growing" and (short := _short_even_rise(x, y, floor, noise)):
        return short
    if trend.state == "growing" or noise_of(x, y) == 0 or known_noise > noise_of(x, y):
        return trend
    # Noise can hide a leak that the lowest point of each window still shows.
    for windows in (24, 8):
        if len(x) >= 2 * windows:
            lowest = [part[np.argmin(y[part])] for part in _windows(x, windows)]
            if len(lowest) >= 8:
                at, floors = x[lowest], y[lowest]
                calmer = _judge(at, floors, floor, noise_of(at, floors), fewest=8)
                # Growth that stands clear of the noise has been judged already, and on more points.
                if calmer.state == "growing" and calmer.spread < 0.25 and calmer.rise < 12 * noise_of(x, y):
                    trend = finer(trend, calmer)
    return trend


def judge_from_cold(x: np.ndarray, y: np.ndarray, floor: Floor) -> Trend:
    """For a series that starts at the first step, where an arena's early stairs could pass for growth that pauses."""
    whole = judge(x, y, floor)
    start = _start(x, 1 / 2) if len(x) else 0
    if whole.state == "flat" or len(x) - start < 24:
        return whole
    late, climbs = judge(x[start:], y[start:], floor), np.diff(_envelope(y)[start:])
    # Less a few more stairs, and the last points, which are their own envelope however high they happen to lie.
    creep = np.sort(climbs[:-8])[:-3].sum()
    return late if late.state == "flat" and creep <= max(floor.total, noise_of(x, y) / 2) else whole


def noise_of(x: np.ndarray, y: np.ndarray) -> float:
    """Any sawtooth has fallen at least once in the last half, so no shorter part is taken for calmer than that."""
    return _deepest_dip(y[_start(x, 1 / 2) :]) if len(x) else 0


def finer(trend: Trend, calmer: Trend) -> Trend:
    """The better of two views of one series. The calmer one lags, so it cannot clear a doubt."""
    if calmer.state == "growing" and not (trend.state == "flat" and trend.limit < calmer.rate):
        return trend if trend.state == "growing" and trend.spread <= calmer.spread else calmer
    return calmer if trend.state == calmer.state == "flat" and calmer.limit < trend.limit else trend


def _judge(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float, fewest: int) -> Trend:
    stairs = _stairs(x, y, floor, noise)
    ramp = y - np.cumsum(stairs)
    recurring = np.count_nonzero(stairs) > 2 and np.count_nonzero(stairs[_start(x, 3 / 4) :]) > 1
    # One-off stairs would distort the size of a leak beneath them. Recurring ones may be the leak.
    views = [y] if not stairs.any() else [y, ramp] if recurring else [ramp, y]
    starts = sorted({start for share in GROWING_SHARES if (start := _start(x, share)) <= len(x) - fewest})
    # Doubling stairs need a long look, which a cache that came early would spoil.
    early = stairs[: _start(x, GROWING_SHARES[1])]
    if recurring and early.any():
        starts = sorted({*starts, int(np.argmax(early))})
    doubts = []
    for view in views:
        found = [trend for start in starts if (trend := _growth(x, view, start, floor, noise))]
        if sure := [trend for trend in found if trend.state == "growing"]:
            if recurring and view is y:
                return replace(sure[0], stairs=True)
            return min(sure, key=lambda trend: trend.spread)
        doubts += found
    return doubts[-1] if doubts else _levelled(x, y, stairs, floor, noise)


def _growth(x: np.ndarray, y: np.ndarray, start: int, floor: Floor, noise: float) -> Trend | None:
    """Growth from `start` to the end: certain, possible ("unclear"), or None."""
    whole = _envelope(y)
    envelope, span = whole[start:], float(x[-1] - x[start])
    noise, rise = max(noise, _deepest_dip(y[start:])), float(envelope[-1] - envelope[0])
    if rise < max(RISE_OVER_NOISE * noise, floor.total / 4):
        return None
    climbs, level = [], envelope[0]
    for k, value in enumerate(envelope.tolist()):
        if value - level >= max(noise, rise / CLIMBS):
            climbs.append(start + k)
            level = value
    if len(climbs) < 2:
        return None

    # Measured from the foot of one climb to the foot of the next, a doubling store gives the rate that fills it.
    feet = np.array(climbs) - 1
    gaps, heights = np.diff(x[feet]), np.diff(whole[feet])
    rates, rate = heights / gaps, float(heights.sum() / gaps.sum())
    pause = (x[-1] - x[climbs[-1]]) / gaps[-8:].max()
    last_height = whole[-1] - whole[feet[-1]]
    if rate < floor.rate or pause > LONGEST_PAUSE or (len(climbs) < 4 and last_height < heights[-1] / 2):
        return None
    if len(climbs) == 2:
        return Trend("unclear", span, rise, rate) if pause <= 1.5 and rise >= floor.total else None

    half = len(gaps) // 2
    pace = (heights[half:].sum() / gaps[half:].sum()) / (heights[:half].sum() / gaps[:half].sum())
    if pace < 1 / 3:
        return None
    scatter = float(np.median(np.abs(np.diff(rates)))) / rate
    error = 2 * math.sqrt(np.average((rates - rate) ** 2, weights=gaps) / (len(gaps) - 1))
    before = int(np.searchsorted(x, x[start] - span))
    if before < start and (whole[start] - whole[before]) / (x[start] - x[before]) > 1.3 * rate:
        # It was faster before, so this may be the tail of a cache filling.
        steady = len(climbs) > 3 and pace >= (0.9 if len(climbs) > 8 else 0.8) and scatter < 0.15
    elif len(climbs) < 8:
        # A few stairs at odd times may be a few things that start lazily.
        steady = np.ptp(rates) < (0.2 if len(climbs) == 3 else 0.5) * rate and last_height >= 0.7 * heights[-1]
    else:
        steady = pace >= 0.9 * math.exp(-4 * scatter / math.sqrt(len(gaps)))
    smooth = len(climbs) > 3 and np.median(np.diff(climbs)) == 1
    still_going = pause <= (SMOOTH_PAUSE if smooth else STAIR_PAUSE)
    sure = steady and still_going and error < rate / 2 and rise >= floor.total and x[-1] - x[feet[0]] >= 0.4 * span
    limit = max(floor.rate, max(floor.total, RISE_OVER_NOISE * noise) / span)
    return Trend("growing" if sure else "unclear", span, rise, rate, max(0, rate - error), rate + error, limit)


def _short_even_rise(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float) -> Trend | None:
    """A rise that is fast enough to count and has not slowed, but that the series ended too soon to add up."""
    envelope = _envelope(y)
    for share in (1, 1 / 2):  # the later half too, since warming up can put a stair in the earlier one
        start = _start(x, share)
        edges = np.unique(np.linspace(start, len(x) - 1, EVEN_PARTS + 1).round().astype(int))
        if len(edges) < 3 or (start and len(edges) <= EVEN_PARTS):
            continue
        span, rise = float(x[-1] - x[start]), float(envelope[-1] - envelope[start])
        if not RISE_OVER_NOISE * noise < rise < floor.total or rise / span < floor.rate:
            continue
        rates = np.diff(envelope[edges]) / np.diff(x[edges])
        if rates.min() >= EVEN_SHARE * rise / span:
            return Trend("unclear", span, rise, rise / span, rates.min(), rates.max(), too_short=True)
    return None


def _levelled(x: np.ndarray, y: np.ndarray, stairs: np.ndarray, floor: Floor, noise: float) -> Trend:
    """The part that sets the tightest limit, among the last parts that are all flat."""
    best, slope = None, 0.0
    for share in FLAT_SHARES:
        start = min(_start(x, share), len(x) - 3)
        span, rise = float(x[-1] - x[start]), float(y[-1] - y[start])
        wobble = 2 * max(noise, _deepest_dip(y[start:]))
        rest = rise - np.sort(stairs[start + 1 :])[-2:].sum()  # a late stair or two is not a trend
        if rest >= max(floor.total, floor.rate * span) and rest > wobble:
            # A short or noisy end can look flat and still rise as fast as the part before it.
            if best is None or (best.limit > floor.rate and slope >= rest / span / 2):
                return Trend("unclear", span, rise, rise / span)
            break
        limit = max(floor.rate, max(floor.total, max(rise, 0) + RISE_OVER_NOISE * wobble / 2) / span)
        if best is None or limit <= best.limit:
            best = Trend("flat", span, rise, limit=limit)
        slope = _slope(x[start:], (y - np.cumsum(stairs))[start:])
    assert best is not None
    return best


def _stairs(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float) -> np.ndarray:
    """At each point, the height of a lasting jump that stands far out from the usual pace; otherwise 0."""
    climbs, gaps = np.diff(_envelope(y)), np.diff(x)
    usual = np.median(climbs / gaps) * gaps
    excess = climbs - usual
    bar = np.maximum(2 * usual, max(10 * np.median(np.abs(excess)), floor.total / 4, noise))
    return np.concatenate([[0], np.where(excess >= bar, excess, 0)])


def _envelope(y: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(y[::-1])[::-1]


def _deepest_dip(y: np.ndarray) -> float:
    return float((y - _envelope(y)).max())


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    half = len(x) // 2
    return float((np.median(y[-half:]) - np.median(y[:half])) / (np.median(x[-half:]) - np.median(x[:half])))


def _start(x: np.ndarray, share: float) -> int:
    """The last point from which at least this share of the series remains."""
    return max(0, int(np.searchsorted(x, x[-1] - share * (x[-1] - x[0]), "right")) - 1)


def _windows(x: np.ndarray, count: int) -> list[np.ndarray]:
    edges = np.searchsorted(x, np.linspace(x[0], x[-1], count + 1)[1:-1])
    return [part for part in np.split(np.arange(len(x)), edges) if len(part)]
