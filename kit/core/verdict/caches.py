"""Findings of a cache: memory that new work adds, with or without a limit in sight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kit.core.evidence import containers, series, shapes
from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import EXPLAINS, NEARLY_ALL, SHAPES, Series, change
from kit.core.evidence.table import FEWEST_NEW
from kit.core.evidence.trend import FEWEST_TO_GROW, State, Trend
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, GARBAGE, LEAST_COUNTED, LIVE, MALLOC, MAPPED, Judged
from kit.core.record.words import Ability, Ending, Mark, Phase, Resource

from .ceilings import bounded_if_they_fit, declared_bound, with_ceilings
from .findings import Basis, Estimate, Finding

# New output shapes are still coming if one came in this last share of the work.
LAST_OF_THE_WORK = 1 / 4
# A buffer that grows to the largest size so far adds on fewer new shapes than this, and a cache on most.
FEW_OF_THE_SHAPES = 1 / 4
# A cache's level is taken over this last share of a phase, since any one reading may catch a large output.
LATE = 1 / 8
# The ledger sizes a leak to within this share, which over a long run can pass for a cache.
LEAK_PRECISION = 1 / 50
# A level whose last stretch rose by more than this share of it has not been seen to level off.
STILL_CLIMBING = 1 / 10
# RSS creeps by itself, so less than this share of new mappings does not show that they were touched.
TOUCHED_SHARE = 1 / 1000


def cache_findings(e: Evidence) -> list[Finding]:
    growing = _growing_caches(e)
    # While one cache on the host still grows, the others there cannot be said to have levelled off. So on the GPU.
    sides = {finding.resource == "gpu" for finding in growing}
    bounded = [finding for finding in _bounded_caches(e) if (finding.resource == "gpu") not in sides]
    supported = [cache for cache in growing if is_supported(e, cache)]
    growing = with_ceilings(e, supported) + [cache for cache in growing if cache not in supported]
    if declared := declared_bound(e):  # whose level so far is no cache of its own
        full_size = declared.ceiling.size if declared.ceiling else 0
        bounded = [declared, *(f for f in bounded if f.gauge is not LIVE or f.amount > full_size + LEAST_COUNTED)]
    return bounded_if_they_fit(e, growing + bounded) + _garbage(e)


def is_supported(e: Evidence, cache: Finding) -> bool:
    """Whether enough new work was done to say that it grows, or that it has stopped."""
    if cache.ceiling:
        return True
    if is_slight(cache):
        return False
    if cache.basis is Basis.RISE_ON_OUTPUT_SHAPES:
        return e.while_loaded[-1].shapes >= FEWEST_NEW
    if cache.basis is Basis.RISE_ON_GUESSED_SHAPES:
        return shapes.has_smaller_shapes(e)
    if e.table.new_inputs.has_enough_new_work:
        return True
    return cache.kind == "bounded-cache" and not _came_with_the_inputs(e, cache)


def is_slight(cache: Finding) -> bool:
    """Under its floor in all, and less for each input than a runtime keeps for a shape.

    A healthy runtime's own bookkeeping adds that much: ONNX Runtime keeps 24 B for each of its latest 128 shapes or so.
    """
    is_under_the_floor = cache.gauge is LIVE and cache.trend is not None and cache.trend.too_short
    return is_under_the_floor and cache.amount < shapes.LEAST_PER_SHAPE


def _came_with_the_inputs(e: Evidence, cache: Finding) -> bool:
    """Shapes that the user chose do bound a cache. A few inputs that stand for all of a service's traffic do not."""
    schedule = e.main.select(Phase.SCHEDULE)
    if e.table.new_inputs.out_of_shapes or not e.main.can(Ability.NEW_INPUTS):
        return False
    if cache.gauge is None or schedule[-1].inputs <= 1:
        return False
    new = e.main.select(Phase.NEW_INPUTS) or schedule[:1]
    rise = (change(cache.gauge, e.first_step, schedule[-1]) or 0) + (change(cache.gauge, new[0], new[-1]) or 0)
    return rise >= EXPLAINS * cache.amount


# --- With no limit in sight


def _growing_caches(e: Evidence) -> list[Finding]:
    found: dict[Resource, Finding] = {}
    if by_outputs := _cache_of_output_shapes(e):
        found["heap"] = by_outputs
    for gauge, whole in e.table.new_inputs.trends.items():
        if not _still_adds(e, gauge, whole) or _repeats_explain(e, gauge, whole):
            continue
        if gauge is MAPPED and not _became_resident(e, whole):
            continue
        trend = _reachable_and_unbounded(e, whole) if gauge is LIVE else whole
        other = found.get(gauge.resource)
        if trend and (other is None or (gauge is LIVE and trend.rate > other.amount)):
            found[gauge.resource] = _growing(e, gauge, trend, Basis.RISE_ON_NEW_INPUTS)
    if "heap" not in found and (unseen := _cache_of_guessed_shapes(e) or _cache_beside_a_buffer(e)):
        found["heap"] = unseen
    return list(found.values())


def _growing(e: Evidence, gauge: Judged, trend: Trend, basis: Basis) -> Finding:
    estimate = Estimate(trend.rate, trend.low, trend.high) if trend.high else Estimate.roughly(trend.rate)
    facts = {"held_by": _held_by(e, gauge), "phase": Phase.NEW_INPUTS.value, "trend": trend}
    return Finding.about(gauge, "growing-cache", "input", estimate, basis, **facts)


def _still_adds(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    new = e.table.new_inputs
    if not trend.unclear:
        return trend.growing
    if trend is e.untrimmed_creep:
        return False
    if trend.too_short:
        only_values_were_new = e.main.first(Mark.LAST_SHAPE) is not None
        return only_values_were_new or not new.out_of_shapes
    # Growth that is slowing but has not stopped has shown no limit either; unless the shapes have run out.
    floor, rise = series.floor_of(e.main, gauge, "input"), trend.rise
    if gauge is LIVE and trend.rising and new.readings and not e.table.drifts:  # the trend may be of a short tail alone
        rise = max(rise, change(gauge, new.readings[0], new.readings[-1]) or 0)
    reaches_floor = rise >= floor.total and trend.rate >= floor.rate
    return reaches_floor and not gauge.is_count and not new.out_of_shapes


def _repeats_explain(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    """Growth that repeats cause too, or may cause, is not the new inputs' doing."""
    if gauge is LIVE and e.table.replay.true_rate:
        return trend.stairs or not trend.growing  # the arena that the leak fills has taken more
    if gauge in e.table.replay.growing:
        return False  # that has been subtracted
    repeated = (row.trends.get(gauge) for row in (e.table.replay, e.table.recheck))
    return any(again and not again.flat and again.rate > EXPLAINS * trend.rate > 0 for again in repeated)


def _became_resident(e: Evidence, mapped: Trend) -> bool:
    """Address space costs nothing until it is touched."""
    new = e.table.new_inputs
    readings = e.main.select(Phase.SCHEDULE) if new.schedule_stands_in else new.readings
    floor = series.floor_of(e.main, MAPPED, "input")
    resident = e.outside_malloc(readings[0], readings[-1])
    return resident >= max(min(floor.total, EXPLAINS * mapped.rise), TOUCHED_SHARE * mapped.rise)


def _reachable_and_unbounded(e: Evidence, trend: Trend) -> Trend | None:
    """The heap's growth on new inputs, less what is lost and what will stop by itself. None if that is all of it."""
    new = e.table.new_inputs
    if new.filling and new.filling.explains_all:
        return None
    if new.lost is None or new.lost.has_stopped:
        return trend
    lost = new.lost.rate
    if trend.rate - lost < EXPLAINS * lost:  # the census undercounts
        return None
    return replace(trend, rate=trend.rate - lost, low=max(0, trend.low - lost), high=max(0, trend.high - lost))


def _cache_of_guessed_shapes(e: Evidence) -> Finding | None:
    """The kit's own guess bounds nothing: real traffic may have any number of shapes."""
    model = e.recording.plan.model
    cost = shapes.cost_of_the_last_shapes(e) if model and model.guessed_shapes else None
    if cost is None:
        return None
    trend = Trend(State.UNCLEAR, e.table.new_inputs.input_shapes, rate=cost)
    return _growing(e, LIVE, trend, Basis.RISE_ON_GUESSED_SHAPES)


def _cache_beside_a_buffer(e: Evidence) -> Finding | None:
    """What a buffer adds is known only roughly, and can hide a table that gains an entry for each new input."""
    on_repeats, on_new = (e.main.containers.get(phase) for phase in (Phase.REPLAY, Phase.NEW_INPUTS))
    tried = e.table.new_inputs.tried
    if not (on_repeats and on_new and e.table.replay.filling) or tried < FEWEST_NEW:
        return None
    others = {container.name for container in on_repeats.grown}
    for table in on_new.grown:
        if table.bound is None and table.name not in others and table.added >= NEARLY_ALL * tried:
            added, name = table.added * table.entry_bytes, containers.name_of(table)
            finding = _growing(e, LIVE, Trend(State.UNCLEAR, tried, added, added / tried), Basis.TABLE_BESIDE_A_BUFFER)
            return replace(finding, holder=name, holder_path=[name])
    return None


def _cache_of_output_shapes(e: Evidence) -> Finding | None:
    readings = [reading for reading in e.while_loaded if LIVE in reading]
    trend = Series(e.main, readings, SHAPES, e.table.drifts).trend(LIVE)
    if trend.flat or trend.rate < shapes.LEAST_PER_SHAPE or not _output_shapes_still_add(e):
        return None
    # The first shapes bring kernels that later ones share, so it is the cost of the later ones that goes on.
    late = shapes.cost_of_a_shape(e) or 0
    if shapes.LEAST_PER_SHAPE <= late < trend.low:
        trend = replace(trend, rate=late, low=late * trend.low / trend.rate, high=trend.rate)
    return _growing(e, LIVE, trend, Basis.RISE_ON_OUTPUT_SHAPES)


def _output_shapes_still_add(e: Evidence) -> bool:
    """Whether they were still coming at the end of the work that could bring them, and cost something."""
    readings = e.main.select(Phase.NEW_INPUTS)
    if len(readings) < FEWEST_TO_GROW:
        readings = e.main.select(Phase.REPLAY)
    if not readings or not 0 < e.table.new_inputs.input_shapes < readings[-1].shapes:
        return False
    if shapes.share_that_cost(e, readings[-1].step) < FEW_OF_THE_SHAPES:
        return False
    return any(reading.shapes < readings[-1].shapes for reading in _last(readings, LAST_OF_THE_WORK))


def _last(readings: Sequence[Reading], share: float) -> list[Reading]:
    """Those of the last share of their steps."""
    if not readings:
        return []
    since = readings[-1].step - share * (readings[-1].step - readings[0].step)
    return [reading for reading in readings if reading.step >= since]


# --- With a bound


def _garbage(e: Evidence) -> list[Finding]:
    most = max((reading.figures.get(GARBAGE, 0) for reading in e.while_loaded), default=0)
    if most < LEAST_COUNTED:
        return []
    for reading in e.main.select(Phase.LEFT_ALONE):  # the collector may have run just before it
        steps = np.nan_to_num(e.main.column(LIVE)[e.main.during(Phase.LEFT_ALONE)])
        most = max(most, steps.max(initial=0) - reading.figures.get(LIVE, np.inf))
    return [Finding.about(LIVE, "bounded-cache", None, Estimate.exactly(most), Basis.GARBAGE)]


def _bounded_caches(e: Evidence) -> list[Finding]:
    found: dict[Resource, Finding] = {}
    for gauge in sorted(gauges.JUDGED, key=lambda gauge: gauge.resource != "gpu"):
        if gauge.least_cache is None or gauge.resource in found or not _levelled_off(e, gauge):
            continue
        on_host = found.keys() - {"gpu"}
        if gauge is ANONYMOUS and (on_host or e.table.drifts):
            continue  # those are resident too
        size = _size_of_cache(e, gauge)
        if size.amount >= gauge.least_cache + _error_of_leak(e, gauge):
            held_by = _held_by(e, gauge)
            found[gauge.resource] = Finding.about(gauge, "bounded-cache", None, size, Basis.LEVEL, held_by=held_by)
    return list(found.values())


def _levelled_off(e: Evidence, gauge: Judged) -> bool:
    replayed, rechecked = e.table.replay.trends.get(gauge), e.table.recheck.trends.get(gauge)
    if rechecked and rechecked.unclear and rechecked.rising:
        return False
    return replayed is not None and (not replayed.unclear or e.cleared_by_control(gauge))


def _error_of_leak(e: Evidence, gauge: Judged) -> float:
    error = 0.0
    for drift in e.table.drifts:
        if drift.gauge is gauge and e.while_loaded:
            leak = drift.trend
            error += max(leak.high - leak.low, LEAK_PRECISION * leak.rate) * drift.progress(e.while_loaded[-1])
    return error


def _size_of_cache(e: Evidence, gauge: Judged) -> Estimate:
    if gauge is ANONYMOUS:
        rise = change(gauge, e.first_step, e.loaded) or 0
        return Estimate.exactly(rise - max(0, change(MALLOC, e.first_step, e.loaded) or 0))
    held = _late_level(e, gauge)
    if gauge is MAPPED:  # address space that nobody touched costs nothing
        return Estimate.exactly(min(held.amount, e.outside_malloc(e.first_step, e.loaded)))
    return held


def _late_level(e: Evidence, gauge: Judged) -> Estimate:
    """How far a gauge rose after the first step, less the leak: its usual, lowest and highest level late in a phase."""
    levels = [Estimate.exactly(0)]
    for phase in (Phase.REPLAY, Phase.NEW_INPUTS):
        rises = []
        for reading in _last(e.main.select(phase), LATE):
            rise = change(gauge, e.first_step, reading)
            if rise is not None:
                rises.append(rise - e.leaked(gauge, reading))
        if rises:
            levels.append(Estimate(float(np.median(rises)), max(0, min(rises)), max(rises)))
    return max(levels)


def has_flat_tail(e: Evidence, gauge: Judged, amount: float) -> bool:
    """Whether a level of this size was seen to stop rising on new inputs."""
    new = e.table.new_inputs
    if new.ended in (None, Ending.EXHAUSTED) or new.out_of_shapes:
        return True  # no work was left that could have raised it
    tail = _last(e.main.select(Phase.NEW_INPUTS), LATE)
    if len(tail) <= 1 or not new.has_enough_new_work:
        return False
    rise = (change(gauge, tail[0], tail[-1]) or 0) - (e.leaked(gauge, tail[-1]) - e.leaked(gauge, tail[0]))
    return rise <= STILL_CLIMBING * amount + _error_of_leak(e, gauge)


def share_that_outlives(e: Evidence, gauge: Judged) -> float | None:
    """Of a cache, the share that teardown does not free."""
    kept, leaked = e.kept_by_process(gauge), e.leaked(gauge, e.loaded)
    grown = (change(gauge, e.first_step, e.loaded) or 0) - leaked
    if kept is None or grown <= 0:
        return None
    if kept >= NEARLY_ALL * leaked:
        kept -= leaked  # the leak outlived the model too
    return kept / grown


def _held_by(e: Evidence, gauge: Judged) -> str | None:
    share = share_that_outlives(e, gauge)
    if share is None:
        return None
    return "model" if share < EXPLAINS else "process"
