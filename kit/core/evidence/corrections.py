"""From each gauge's own curve to the trends of a row.

A curve alone can mislead. Growth in one gauge shows in others too, and a census or a container may know better.
CORRECTIONS lists each such case, in the order in which they are applied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, takewhile

from kit.core.record.entries import Reading
from kit.core.record.gauges import (
    ANONYMOUS,
    CHILD_LIVE,
    CHILDREN,
    GPU_LIVE,
    LIVE,
    MALLOC,
    MAPPED,
    PROCESSES,
    SHARED,
    THREADS,
    Judged,
)
from kit.core.record.words import Mark, Phase
from kit.core.units import MiB

from . import containers
from .lost import trend_of
from .rows import Row
from .series import CLEAR_OF_CREEP, EXPLAINS, INPUTS, SECONDS, STEPS, Series, Trends, change, pace
from .trend import RISE_OVER_NOISE, TIGHT_SPREAD, State, Trend

# So many trimmed readings give a trend of their own, without the untrimmed ones before them.
FEWEST_TRIMMED = 5
# With more than this live and not resident, a rise of RSS may be the first touch of old blocks.
UNTOUCHED = MiB
# With no steps, a gauge stands still if it keeps less than this share of its pace. A queue may still be emptying.
STILL = 1 / 4
# A pool maps at least this share of what it gives back at once. Mappings that grow in finer steps are not its own.
POOL_STAIR = 1 / 32


class Draft:
    """The trends of a series, while they are being corrected. On repeated work, `repeats` is their row."""

    def __init__(self, series: Series, repeats: Row | None) -> None:
        self.series, self.process, self.repeats = series, series.process, repeats
        self.trends = series.uncorrected()
        self.phase = series.readings[0].phase if series.readings else Phase.REPLAY

    @property
    def growing(self) -> Trends:
        return {gauge: trend for gauge, trend in self.trends.items() if trend.growing}

    @property
    def heap_by_steps(self) -> Trend | None:
        """The heap's own curve, on repeated work, unless it grows by the clock."""
        if self.repeats is None or any(drift.axis is SECONDS for drift in self.series.drifts_of(LIVE)):
            return None
        return self.trends.get(LIVE)

    def explains(self, gauge: Judged, resident: Trend) -> bool:
        source = self.trends.get(gauge)
        if self.series.drifts_of(gauge):
            return True
        if source is None or source.flat or (resident.flat and not source.growing):
            return False
        return source.stairs or source.rate >= EXPLAINS * resident.rate


def trends_of(series: Series, repeats: Row | None = None) -> Trends:
    draft = Draft(series, repeats)
    for correct in CORRECTIONS:
        correct(draft)
    return draft.trends


# --- Growth is kept only where it starts


def _anyones_files_must_follow_the_replay(draft: Draft) -> None:
    for gauge, trend in list(draft.trends.items()):
        if gauge.is_everyones and not (draft.phase == Phase.REPLAY and trend.growing and trend.spread < TIGHT_SPREAD):
            del draft.trends[gauge]


def _childrens_heaps_explain_their_pages(draft: Draft) -> None:
    if CHILDREN in draft.trends and draft.explains(CHILD_LIVE, draft.trends[CHILDREN]):
        del draft.trends[CHILDREN]


def _a_gpu_allocators_count_explains_nvmls(draft: Draft) -> None:
    counted = draft.growing.get(GPU_LIVE)
    for gauge, trend in list(draft.trends.items()):
        if counted and gauge.resource == "gpu" and gauge.coarse and counted.rate >= EXPLAINS * trend.rate:
            del draft.trends[gauge]


def _a_shared_device_proves_no_leak(draft: Draft) -> None:
    for gauge, trend in draft.growing.items():
        if gauge.others_move_it and draft.series.axis is not INPUTS:
            draft.trends[gauge] = trend.doubted()


def _threads_explain_their_stacks(draft: Draft) -> None:
    if THREADS in draft.trends and not draft.trends[THREADS].flat:
        draft.trends.pop(MAPPED, None)
        draft.trends.pop(ANONYMOUS, None)


def _blocks_and_mappings_explain_their_pages(draft: Draft) -> None:
    resident = draft.trends.pop(ANONYMOUS, None)
    if resident and not any(draft.explains(gauge, resident) for gauge in (LIVE, MAPPED, SHARED)):
        draft.trends[ANONYMOUS] = resident  # last, as it says the least about a cause


def _rss_must_outlast_a_trim(draft: Draft) -> None:
    """Resident memory that rises while the heap does not: a private allocator, or just malloc's free pages."""
    if ANONYMOUS in draft.trends:
        draft.trends[ANONYMOUS] = _outside_malloc(draft.series, draft.trends[ANONYMOUS])


def _outside_malloc(series: Series, trend: Trend) -> Trend:
    imported, last = series.process.first(Mark.IMPORT), series.readings[-1]
    if imported is None or not imported.trimmed or LIVE not in last:
        return trend
    trimmed = [reading for reading in series.readings if reading.trimmed]
    if len(trimmed) >= FEWEST_TRIMMED:
        trend = Series(series.process, trimmed, series.axis, series.drifts).trend(ANONYMOUS)
    elif trend.growing and not _is_first_touch(series, imported, trend):
        return trend.doubted()  # which makes the experiment trim before each reading
    if trend.flat:
        return trend

    # RSS creeps for many harmless reasons, so only steady growth counts, and not malloc's blocks or fragments.
    uneven = trend.unclear and not trend.too_short
    inside_malloc = max(change(gauge, _start_of(series, trend), last) or 0 for gauge in (MALLOC, LIVE))
    # As blocks come and go, they slowly touch the holes between the others.
    holes = (last.level(MALLOC, trimmed=True) or 0) - last[LIVE]
    fills_holes = trend.rate < ANONYMOUS.floors["step"].rate and trend.rise < holes
    if uneven or fills_holes or _is_first_touch(series, imported, trend) or inside_malloc > EXPLAINS * trend.rise:
        # A leak would have to outweigh the creep.
        limit = trend.rate * CLEAR_OF_CREEP if trend.rate > 0 else trend.limit
        return Trend(State.FLAT, trend.span, trend.rise, limit=limit)
    if _untouched(imported, last) > UNTOUCHED:
        return trend.doubted()
    return trend


def _start_of(series: Series, trend: Trend) -> Reading:
    position = series.axis.position
    return next(each for each in series.readings if position(each) >= position(series.readings[-1]) - trend.span)


def _is_first_touch(series: Series, imported: Reading, resident: Trend) -> bool:
    """Whether the rise may be of blocks that were live already, and had not been written to."""
    mapped = change(MAPPED, imported, series.readings[-1])
    has_no_pool = mapped is not None and mapped < EXPLAINS * resident.rise
    return has_no_pool and _untouched(imported, _start_of(series, resident)) > max(UNTOUCHED, resident.rise * EXPLAINS)


def _untouched(imported: Reading, reading: Reading) -> float:
    return (change(LIVE, imported, reading) or 0) - (change(ANONYMOUS, imported, reading) or 0)


# --- Other evidence may know better


def _a_full_cache_only_changes_its_entries(draft: Draft) -> None:
    curve = draft.trends.get(LIVE)
    if curve is None or not curve.rising or draft.series.axis.per not in ("step", "input"):
        return
    rest = 1 - containers.share_in_full_caches(draft.process, draft.phase)
    if rest <= 1 - containers.HOLDS_ALL:
        hidden = CLEAR_OF_CREEP * (1 - containers.HOLDS_ALL) * curve.rate
        draft.trends[LIVE] = Trend(State.FLAT, curve.span, limit=max(LIVE.floors["step"].rate, hidden))
    elif rest < 1:
        rise, rate, low, high = (rest * each for each in (curve.rise, curve.rate, curve.low, curve.high))
        draft.trends[LIVE] = replace(curve, rise=rise, rate=rate, low=low, high=high)


def _a_declared_bound_will_stop_its_share(draft: Draft) -> None:
    curve, row = draft.heap_by_steps, draft.repeats
    if curve is None or curve.flat or row is None or row.filling is None:
        return
    filling = row.filling
    rest = curve.rate - filling.rate
    may_hold_all = filling.may_hold_more and not (row.is_lost(curve) or filling.beside_unbounded)
    if filling.explains_all:
        draft.trends[LIVE] = Trend(State.FLAT, curve.span, limit=max(LIVE.floors["step"].rate, filling.hidden_rate))
    elif may_hold_all:
        draft.trends[LIVE] = curve.doubted()
    elif rest < LIVE.floors["step"].rate:  # the even part of the curve was the bound's, and what is left came in stairs
        drifts = [*draft.series.drifts, filling.drift(filling.rate, draft.series.readings[-1])]
        draft.trends[LIVE] = Series(draft.process, draft.series.readings, draft.series.axis, drifts).trend(LIVE)
    else:
        low, high = max(0, curve.low - filling.rate), max(rest, curve.high - filling.rate)
        draft.trends[LIVE] = replace(curve, rise=rest * curve.span, rate=rest, low=low, high=high)


def _a_declared_bound_may_hold_the_gpus_growth(draft: Draft) -> None:
    filling = draft.repeats and (containers.filling(draft.process, Phase.REPLAY) or draft.repeats.filling)
    if filling and not filling.beside_unbounded and filling.steps_to_full > 0 and GPU_LIVE in draft.growing:
        draft.trends[GPU_LIVE] = draft.trends[GPU_LIVE].doubted()


def _a_short_look_cannot_overrule_a_long_one(draft: Draft) -> None:
    """What was slowing all through the replay still rises in the recheck, which is too short to see it slow."""
    if draft.phase != Phase.RECHECK:
        return
    replay = Series(draft.process, draft.process.select(Phase.REPLAY, Mark.LAP), STEPS, draft.series.drifts)
    for gauge, trend in draft.growing.items():
        longer = replay.uncorrected().get(gauge)
        if longer and longer.unclear and longer.span > trend.span and longer.low > trend.high:
            draft.trends[gauge] = trend.doubted()


def _a_census_proves_what_the_curve_cannot(draft: Draft) -> None:
    curve, row = draft.heap_by_steps, draft.repeats
    if curve and not curve.growing and row and row.lost:
        draft.trends[LIVE] = trend_of(row.lost, curve)


def _each_worker_has_its_cache_to_fill(draft: Draft) -> None:
    """An input is new to each of a server's workers once, and may take many laps to reach them all."""
    new = draft.process.select(Phase.NEW_INPUTS)
    if draft.repeats is None or not new or new[0].inputs == new[-1].inputs:
        return
    others = new[-1].figures.get(PROCESSES, 1) - 1
    for gauge, trend in draft.growing.items():
        for_an_input = (change(gauge, new[0], new[-1]) or 0) / (new[-1].inputs - new[0].inputs)
        is_lost = gauge is LIVE and draft.repeats.is_lost(trend)
        if not is_lost and trend.rise <= others * len(draft.process.lap(draft.phase)) * for_an_input:
            draft.trends[gauge] = trend.doubted()


def _mappings_must_outgrow_what_a_pool_gives_back(draft: Draft) -> None:
    """A library's own allocator gives pages back and keeps their addresses. So its dips show only in RSS."""
    trend = draft.growing.get(MAPPED)
    if draft.repeats is None or trend is None:
        return
    laps = draft.series.readings
    loaded = takewhile(lambda reading: reading.after != Mark.TEARDOWN, draft.process.readings)  # that frees leaks too
    since = [reading for reading in loaded if reading.time >= laps[0].time]
    dip = max((_given_back_outside_malloc(*pair) for pair in pairwise(since)), default=0)
    stair = max(change(MAPPED, *pair) or 0 for pair in pairwise(laps))
    if stair >= POOL_STAIR * dip and trend.rise < RISE_OVER_NOISE * dip:
        draft.trends[MAPPED] = trend.doubted()


def _given_back_outside_malloc(before: Reading, after: Reading) -> float:
    """The least fall of RSS that neither malloc nor an unmapping can account for."""
    if MALLOC not in before:
        return 0
    fall, unmapped = (change(gauge, after, before) or 0 for gauge in (ANONYMOUS, MAPPED))
    return fall - before[MALLOC] - max(0, unmapped)


def _anyones_files_must_stop_with_the_steps(draft: Draft) -> None:
    if draft.repeats is None or Phase.REPLAY not in draft.process.phases:
        return
    laps, waits = draft.series.readings, draft.process.select(Phase.IDLE)
    for gauge in [gauge for gauge in draft.trends if gauge.is_everyones]:
        if not waits or abs(pace(gauge, waits[0], waits[-1])) >= STILL * pace(gauge, laps[0], laps[-1]):
            del draft.trends[gauge]


CORRECTIONS: list[Callable[[Draft], None]] = [
    _anyones_files_must_follow_the_replay,
    _childrens_heaps_explain_their_pages,
    _a_gpu_allocators_count_explains_nvmls,
    _a_shared_device_proves_no_leak,
    _threads_explain_their_stacks,
    _blocks_and_mappings_explain_their_pages,
    _rss_must_outlast_a_trim,
    _a_full_cache_only_changes_its_entries,
    _a_declared_bound_will_stop_its_share,
    _a_declared_bound_may_hold_the_gpus_growth,
    _a_short_look_cannot_overrule_a_long_one,
    _a_census_proves_what_the_curve_cannot,
    _each_worker_has_its_cache_to_fill,
    _mappings_must_outgrow_what_a_pool_gives_back,
    _anyones_files_must_stop_with_the_steps,
]
