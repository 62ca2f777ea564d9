"""The decision rule: does a series keep rising to its end, or has it levelled off?

    envelope   At each point, the lowest that the series ever is from there on: what was never given back.
    dip        How far a point lies above the envelope. The deepest dip is the series' noise.
    climb      A piece of the envelope. The envelope is cut into climbs of about equal height.
    gap        The distance along x from the start of one climb to the start of the next.
    stair      A single lasting jump that stands far out from the usual pace.
    tail       The last part of the series, given as a share of its length.

Steady growth, rare stairs and doubling stairs all have climbs that keep their pace to the end. A cache's climbs slow
down or stop. Numbers without a derivation were tuned on generated workloads; their comments say what they keep apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from kit.core.record.gauges import Floor

# --- Where to look

# A cache may fill early, so growth is sought in shorter tails too. Less than a quarter could be a passing burst.
# The second tail leaves out only the very start, so that it still holds several stairs of a store that doubles.
NEARLY_WHOLE = 0.85
GROWING_TAILS = (1, NEARLY_WHOLE, 2 / 3, 1 / 2, 1 / 3, 1 / 4)
# An eighth can show that growth ended, and longer tails then set a finer limit.
FLAT_TAILS = (1 / 8, 1 / 4, 1 / 2, 2 / 3, 1)
# A short tail that rises at this share of a longer one's rate has not levelled off: its noise only hides the rise.
ABOUT_AS_FAST = 1 / 2
# Warming up is over by the later half, and any sawtooth has fallen once in it.
LATER_HALF = 1 / 2
# Two points always lie on a line. A third can show a change of pace, and a fourth that the pace is kept.
FEWEST_POINTS, FEWEST_TO_GROW = 3, 4

# --- What counts as a rise

# A random walk rises to 8 times its deepest dip about once in 5,000 tries.
RISE_OVER_NOISE = 8
# A rise of this share of the floor's total is already a reason to keep looking, and a jump of it can be a stair.
NOTICEABLE = 1 / 4
# Enough climbs to compare an early pace with a late one, while each still spans several readings.
CLIMBS = 32
# Many climbs are judged by their statistics. Some must agree with each other. With fewer, one odd climb decides.
SOME_CLIMBS, MANY_CLIMBS = 4, 8

# --- Whether it is still going. A pause is the distance since the last climb, in units of the longest recent gap.

RECENT_GAPS = 8  # enough to include a long one, if the gaps are random
SMOOTH_PAUSE = 1.5  # smooth growth is overdue after one gap, and readings come unevenly
STAIR_PAUSE = 2.5  # doubling stairs rest for twice their last gap
LONGEST_PAUSE = 5  # random stairs rest longer still, but beyond this they have stopped
STOPPING_PACE = 1 / 3  # later climbs this slow, against the earlier ones, are a cache that is nearly full
DWINDLING = 1 / 2  # among few climbs, a last one this small against the one before is the end of the growth

# --- Whether it is steady

STEADY_PACE = 0.9  # later climbs against earlier ones; a cache that fills at random slows by more
ROUGH_PACE = 0.8  # the same, where a half holds only a few gaps
PACE_ERRORS = 4  # how many standard errors of scatter can excuse a slower pace
FASTER_BEFORE = 1.3  # if the stretch before was this much faster, the tail may be the end of a cache filling
CALM_SCATTER = 0.15  # and then only a rate that changes by less than this share, from climb to climb, is a leak
# A few stairs at odd times may be a few things that start lazily, so their rates must agree within this share,
THREE_AGREE, FEW_AGREE = 0.2, 0.5
FULL_LAST_CLIMB = 0.7  # and the last one must be nearly as high as the one before.
STANDARD_ERRORS = 2  # on each side of the rate: about 95%
LARGEST_ERROR = 1 / 2  # of the rate; with more, not even its size is known
LEAST_COVER = 0.4  # of the tail, from the first climb on; otherwise the growth has only just begun

# --- Stairs

STAIR_OVER_USUAL = 2  # a stair exceeds the usual rise between two points by at least twice that rise,
STAIR_OVER_SCATTER = 10  # and by ten times the usual departure from it
ONE_OFF_STAIRS = 2  # so many can be things that start lazily, and are no trend
RECURRING_TAIL = 3 / 4  # more than that recur, unless all but one came in the first quarter, while warming up
UNDOUBLED = 0.7  # of the next stair's height; in a store that doubles, each stair is half as high as the next

# --- A second look at a noisy series, through the lowest point of each of some windows

WINDOWS = (24, 8)  # many for a short sawtooth, few for a long one
FEWEST_WINDOWS = 8  # the lowest points of fewer can rise by chance
TIGHT_SPREAD = 0.25  # a rate whose range is narrower than this share of it is no drift by chance
# A rise that is well above what the first look needs was judged there, and on more points.
CLEAR_OF_NOISE = 1.5 * RISE_OVER_NOISE

# --- An even rise that is too short

# Each quarter must climb at half the mean rate. A cache that is filling fails that in its last, and a stair in three.
EVEN_PARTS, EVEN_SHARE = 4, 1 / 2

# --- A series that starts cold, while an arena is still taking stairs

FEWEST_LATE_POINTS = 24  # so that half remain once the unsettled points and late stairs below are left out
UNSETTLED_POINTS = 8  # the last points are their own envelope, however high they happen to lie
LATE_STAIRS = 3  # an arena under sizes that come at random still takes a few


class State(Enum):
    GROWING = "growing"
    FLAT = "flat"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class Trend:
    state: State
    span: float  # how far along x the evidence reaches, back from the end
    rise: float = 0  # over that span
    rate: float = 0
    low: float = 0
    high: float = 0
    limit: float = math.inf  # the smallest steady rate that would have shown
    stairs: bool = False
    too_short: bool = False  # unclear only because its even rise has not yet reached the floor's total
    creeping: bool = False  # flat by the floor's rate, but it may be rising more slowly than that
    by_census: bool = False  # the rate is a census's, and not the curve's
    by_days: bool = False  # a daily cycle was averaged away

    @property
    def growing(self) -> bool:
        return self.state is State.GROWING

    @property
    def flat(self) -> bool:
        return self.state is State.FLAT

    @property
    def unclear(self) -> bool:
        return self.state is State.UNCLEAR

    @property
    def rising(self) -> bool:
        """Surely or perhaps."""
        return not self.flat and self.rise > 0

    @property
    def falling(self) -> bool:
        return self.unclear and self.rate < 0

    @property
    def spread(self) -> float:
        return (self.high - self.low) / self.rate

    def doubted(self) -> Trend:
        return replace(self, state=State.UNCLEAR)


def classify(x: np.ndarray, y: np.ndarray, floor: Floor, known_noise: float = 0) -> Trend:
    """`x` must rise strictly. `known_noise` is how deep the same figure dips, from a longer look than this one."""
    if len(x) == 0:
        return Trend(State.UNCLEAR, 0)
    if len(x) < FEWEST_POINTS:
        return Trend(State.UNCLEAR, float(x[-1] - x[0]))
    if np.ptp(y) == 0:  # as most gauges are, and the experiment asks many times a second
        span = float(x[-1] - x[0])
        return Trend(State.FLAT, span, limit=max(floor.rate, floor.total / span))
    own_noise = noise_of(x, y)
    noise = max(known_noise, own_noise)
    trend = _classify(x, y, floor, noise, FEWEST_TO_GROW)
    if trend.growing:
        return trend
    if short := _short_even_rise(x, y, floor, noise):
        return short
    if own_noise == 0 or known_noise > own_noise:
        return trend
    for windows in WINDOWS:
        if calmer := _growth_under_noise(x, y, floor, windows):
            trend = finer(trend, calmer)
    return trend


def classify_from_cold(x: np.ndarray, y: np.ndarray, floor: Floor) -> Trend:
    """For a series that starts at the first step, where an arena's early stairs could pass for growth that pauses."""
    whole = classify(x, y, floor)
    if whole.flat or len(x) == 0:
        return whole
    start = _tail_start(x, LATER_HALF)
    if len(x) - start < FEWEST_LATE_POINTS:
        return whole
    late = classify(x[start:], y[start:], floor)
    climbs = np.diff(_envelope(y)[start:])[:-UNSETTLED_POINTS]
    creep = np.sort(climbs)[:-LATE_STAIRS].sum()
    amplitude = noise_of(x, y) / 2  # a dip runs from top to bottom, so the level swings by half of it each way
    if late.flat and creep <= max(floor.total, amplitude):
        return late
    return whole


def noise_of(x: np.ndarray, y: np.ndarray) -> float:
    """No shorter tail is taken for calmer than the later half."""
    if len(x) == 0:
        return 0
    return _deepest_dip(y[_tail_start(x, LATER_HALF) :])


def finer(trend: Trend, calmer: Trend) -> Trend:
    """The better of two views of one series. The calmer one lags, so it can show growth but never make a doubt flat."""
    if calmer.growing:
        ruled_out = trend.flat and trend.limit < calmer.rate
        as_precise = trend.growing and trend.spread <= calmer.spread
        if ruled_out or as_precise:
            return trend
        return calmer
    if trend.flat and calmer.flat and calmer.limit < trend.limit:
        return calmer
    return trend


def _classify(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float, fewest: int) -> Trend:
    stairs = _stairs(x, y, floor, noise)
    recurring = _recur(x, stairs)
    # One-off stairs would distort the size of a leak beneath them. Recurring ones may be the leak.
    views = [y]
    if recurring:
        views.append(y - np.cumsum(stairs))
    elif stairs.any():
        views.insert(0, y - np.cumsum(stairs))

    starts = _starts(x, stairs, recurring, fewest)
    doubts = []
    for view in views:
        found = [trend for start in starts if (trend := _growth(x, view, start, floor, noise))]
        sure = [trend for trend in found if trend.growing]
        if sure and recurring and view is y:
            # The longest tails hold the most stairs. The second leaves out a cache at the very start.
            agreeing = [trend for trend in sure[:2] if abs(trend.rate / sure[0].rate - 1) < THREE_AGREE]
            return replace(min(agreeing, key=lambda trend: trend.spread), stairs=True)
        if sure:
            return min(sure, key=lambda trend: trend.spread)
        doubts += found
    if doubts:
        return doubts[-1]
    return _levelled(x, y, stairs, floor, noise)


def _recur(x: np.ndarray, stairs: np.ndarray) -> bool:
    late = stairs[_tail_start(x, RECURRING_TAIL) :]
    return bool(np.count_nonzero(stairs) > ONE_OFF_STAIRS and np.count_nonzero(late) > 1)


def _starts(x: np.ndarray, stairs: np.ndarray, recurring: bool, fewest: int) -> list[int]:
    """Where the tails that are searched for growth begin, the longest first."""
    starts = {_tail_start(x, share) for share in GROWING_TAILS}
    starts = {start for start in starts if len(x) - start >= fewest}
    # Doubling stairs need a long look, which an early stair of another sort would spoil. So start just after the
    # highest early one, which may be a cache's, and after the last one that its successor does not double.
    early = _tail_start(x, NEARLY_WHOLE)
    if recurring and stairs[:early].any():
        starts.add(int(np.argmax(stairs[:early])))
        at = np.flatnonzero(stairs)
        undoubled = at[:-1][stairs[at[:-1]] >= UNDOUBLED * stairs[at[1:]]]
        starts.update(undoubled[undoubled < early][-1:].tolist())
    return sorted(starts)


class Climbs:
    """Two or more climbs of an envelope, each given by the point at its top."""

    def __init__(self, x: np.ndarray, envelope: np.ndarray, tops: list[int]) -> None:
        self.count = len(tops)
        # Measured from the foot of one climb to the foot of the next, a doubling store gives the rate that fills it.
        feet = np.array(tops) - 1
        self.gaps = np.diff(x[feet])
        self.heights = np.diff(envelope[feet])
        self.rates = self.heights / self.gaps
        self.rate = float(self.heights.sum() / self.gaps.sum())
        self.last_height = envelope[-1] - envelope[feet[-1]]
        self.cover = x[-1] - x[feet[0]]
        self.pause = (x[-1] - x[tops[-1]]) / self.gaps[-RECENT_GAPS:].max()
        self.is_smooth = self.count >= SOME_CLIMBS and np.median(np.diff(tops)) == 1

    @property
    def pace(self) -> float:
        """The rate of the later half against that of the earlier."""
        half = len(self.gaps) // 2
        earlier = self.heights[:half].sum() / self.gaps[:half].sum()
        later = self.heights[half:].sum() / self.gaps[half:].sum()
        return float(later / earlier)

    @property
    def scatter(self) -> float:
        """How much the rate usually changes from one climb to the next, as a share of it."""
        return float(np.median(np.abs(np.diff(self.rates)))) / self.rate

    @property
    def error(self) -> float:
        variance = np.average((self.rates - self.rate) ** 2, weights=self.gaps)
        return STANDARD_ERRORS * math.sqrt(variance / (len(self.gaps) - 1))

    def have_stopped(self) -> bool:
        dwindling = self.count < SOME_CLIMBS and self.last_height < DWINDLING * self.heights[-1]
        return bool(dwindling or self.pause > LONGEST_PAUSE)

    def are_still_going(self) -> bool:
        if self.is_smooth:
            return bool(self.pause <= SMOOTH_PAUSE)
        return bool(self.pause <= STAIR_PAUSE)

    def are_steady(self) -> bool:
        if self.count >= MANY_CLIMBS:
            excuse = math.exp(-PACE_ERRORS * self.scatter / math.sqrt(len(self.gaps)))
            return self.pace >= STEADY_PACE * excuse
        agreement = THREE_AGREE if self.count < SOME_CLIMBS else FEW_AGREE
        rates_agree = np.ptp(self.rates) < agreement * self.rate
        return bool(rates_agree and self.last_height >= FULL_LAST_CLIMB * self.heights[-1])

    def are_steady_after_slowing(self) -> bool:
        least_pace = STEADY_PACE if len(self.gaps) >= MANY_CLIMBS else ROUGH_PACE
        return self.count >= SOME_CLIMBS and self.pace >= least_pace and self.scatter < CALM_SCATTER


def _growth(x: np.ndarray, y: np.ndarray, start: int, floor: Floor, noise: float) -> Trend | None:
    """Growth from `start` to the end: certain, possible (unclear), or None."""
    envelope = _envelope(y)
    span = float(x[-1] - x[start])
    rise = float(envelope[-1] - envelope[start])
    noise = max(noise, _deepest_dip(y[start:]))
    if rise < max(RISE_OVER_NOISE * noise, NOTICEABLE * floor.total):
        return None
    tops = _tops(envelope, start, max(noise, rise / CLIMBS))
    if len(tops) <= 1:
        return None
    climbs = Climbs(x, envelope, tops)
    if climbs.rate < floor.rate or climbs.have_stopped():
        return None
    if len(climbs.gaps) == 1:  # which has no pace, so it can only raise a doubt
        if climbs.pause <= SMOOTH_PAUSE and rise >= floor.total:
            return Trend(State.UNCLEAR, span, rise, climbs.rate)
        return None
    if climbs.pace < STOPPING_PACE:
        return None

    rate, error = climbs.rate, climbs.error
    limit = max(floor.rate, max(floor.total, RISE_OVER_NOISE * noise) / span)
    trend = Trend(State.GROWING, span, rise, rate, max(0, rate - error), rate + error, limit)
    if _rate_before(x, envelope, start) > FASTER_BEFORE * rate:
        steady = climbs.are_steady_after_slowing()
    else:
        steady = climbs.are_steady()
    well_measured = error < LARGEST_ERROR * rate and rise >= floor.total and climbs.cover >= LEAST_COVER * span
    if steady and well_measured and climbs.are_still_going():
        return trend
    return trend.doubted()


def _tops(envelope: np.ndarray, start: int, height: float) -> list[int]:
    """The points at which the envelope has risen by another `height`."""
    tops = []
    level = envelope[start]
    for k, value in enumerate(envelope[start:].tolist(), start):
        if value - level >= height:
            tops.append(k)
            level = value
    return tops


def _rate_before(x: np.ndarray, envelope: np.ndarray, start: int) -> float:
    """Over a stretch as long as the tail, just before it."""
    span = x[-1] - x[start]
    before = int(np.searchsorted(x, x[start] - span))
    if before == start:
        return 0
    return float((envelope[start] - envelope[before]) / (x[start] - x[before]))


def _growth_under_noise(x: np.ndarray, y: np.ndarray, floor: Floor, windows: int) -> Trend | None:
    """Noise can hide a leak that the lowest point of each window still shows."""
    if len(x) // windows <= 1:  # a window of one point calms nothing
        return None
    edges = np.searchsorted(x, np.linspace(x[0], x[-1], windows + 1)[1:-1])
    parts = [part for part in np.split(np.arange(len(x)), edges) if len(part)]
    lowest = [part[np.argmin(y[part])] for part in parts]
    if len(lowest) < FEWEST_WINDOWS:
        return None
    calmer = _classify(x[lowest], y[lowest], floor, noise_of(x[lowest], y[lowest]), FEWEST_WINDOWS)
    if calmer.growing and calmer.spread < TIGHT_SPREAD and calmer.rise < CLEAR_OF_NOISE * noise_of(x, y):
        return calmer
    return None


def _short_even_rise(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float) -> Trend | None:
    """A rise that is fast enough to count and has not slowed, but that the series ended too soon to add up."""
    envelope = _envelope(y)
    starts = [0]
    later = _tail_start(x, LATER_HALF)
    if len(x) - later > EVEN_PARTS:
        starts.append(later)
    for start in starts:
        span = float(x[-1] - x[start])
        rise = float(envelope[-1] - envelope[start])
        rate = rise / span
        if rate < floor.rate or rise >= floor.total or rise <= RISE_OVER_NOISE * noise:
            continue
        edges = np.unique(np.linspace(start, len(x) - 1, EVEN_PARTS + 1).round().astype(int))
        rates = np.diff(envelope[edges]) / np.diff(x[edges])
        if rates.min() >= EVEN_SHARE * rate:
            return Trend(State.UNCLEAR, span, rise, rate, float(rates.min()), float(rates.max()), too_short=True)
    return None


def _levelled(x: np.ndarray, y: np.ndarray, stairs: np.ndarray, floor: Floor, noise: float) -> Trend:
    """The tail that sets the finest limit, among the shortest tails, which must all be flat."""
    best: Trend | None = None
    slope = 0.0  # of the last tail that was flat
    for share in FLAT_TAILS:
        start = min(_tail_start(x, share), len(x) - FEWEST_POINTS)
        span = float(x[-1] - x[start])
        rise = float(y[-1] - y[start])
        dip = max(noise, _deepest_dip(y[start:]))
        creep = rise - np.sort(stairs[start + 1 :])[-ONE_OFF_STAIRS:].sum()
        wobble = 2 * dip  # either end may be off by a dip
        if creep >= max(floor.total, floor.rate * span) and creep > wobble:
            # A short or noisy tail can look flat and still rise about as fast as this longer one.
            if best is None or (best.limit > floor.rate and slope >= ABOUT_AS_FAST * creep / span):
                return Trend(State.UNCLEAR, span, rise, rise / span)
            break
        unseen = max(floor.total, max(rise, 0) + RISE_OVER_NOISE * dip)
        limit = max(floor.rate, unseen / span)
        if best is None or limit <= best.limit:
            best = Trend(State.FLAT, span, rise, limit=limit)
        slope = _slope(x[start:], (y - np.cumsum(stairs))[start:])
    assert best is not None
    return best


def _stairs(x: np.ndarray, y: np.ndarray, floor: Floor, noise: float) -> np.ndarray:
    """At each point, the height of its stair, or 0."""
    rises, distances = np.diff(_envelope(y)), np.diff(x)
    usual = np.median(rises / distances) * distances
    excess = rises - usual
    least = max(STAIR_OVER_SCATTER * np.median(np.abs(excess)), NOTICEABLE * floor.total, noise)
    is_stair = excess >= np.maximum(STAIR_OVER_USUAL * usual, least)
    return np.concatenate([[0], np.where(is_stair, excess, 0)])


def _envelope(y: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(y[::-1])[::-1]


def _deepest_dip(y: np.ndarray) -> float:
    return float((y - _envelope(y)).max())


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """From the middle of the earlier half to the middle of the later, which outliers do not move."""
    half = len(x) // 2
    return float((np.median(y[-half:]) - np.median(y[:half])) / (np.median(x[-half:]) - np.median(x[:half])))


def _tail_start(x: np.ndarray, share: float) -> int:
    """The last point from which at least this share of the series remains."""
    return max(0, int(np.searchsorted(x, x[-1] - share * (x[-1] - x[0]), "right")) - 1)
