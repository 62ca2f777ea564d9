"""Findings of a cache: memory that new work adds, with or without a limit in sight."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kit.core.evidence import containers, series
from kit.core.evidence.corrections import trends_of
from kit.core.evidence.series import EXPLAINS, INPUTS, SHAPES, Series, change
from kit.core.evidence.trend import FEWEST_TO_GROW, State, Trend
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, GARBAGE, LEAST_COUNTED, LIVE, MALLOC, MAPPED, Judged
from kit.core.record.words import Ability, Ending, Mark, Phase, Resource
from kit.core.units import counted, size

from .evidence import FEWEST_NEW, Evidence, Source
from .findings import Estimate, Finding, milestone, quantity

# What a runtime keeps for a shape is at least this large. Less is the odd object that a step leaves.
LEAST_PER_SHAPE = 128
# Growth that is not steady is given with a range of this factor on each side.
ROUGHLY = 2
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
# Shapes still cost something if this share of the later ones did.
COSTLY_SHAPES = 1 / 2
# So many new shapes must come after a larger one, to tell a cache from an arena.
FEWEST_SMALLER = 6
# From this share on, a sentence says "it" and gives no percentage, and a table has an entry for each input.
NEARLY_ALL = 0.9


def cache_findings(e: Evidence) -> list[Finding]:
    growing = _growing_caches(e)
    # While one cache on the host still grows, the others there cannot be said to have levelled off. So on the GPU.
    sides = {finding.resource == "gpu" for finding in growing}
    bounded = [finding for finding in _bounded_caches(e) if (finding.resource == "gpu") not in sides]
    if declared := _declared_bound(e):  # whose level so far is no cache of its own
        bounded = [declared, *(f for f in bounded if f.gauge is not LIVE or f.amount > declared.amount + LEAST_COUNTED)]
    return growing + bounded + _garbage(e)


def why_unsupported(e: Evidence, cache: Finding) -> str | None:
    """A clause, if too little new work was done to say that it grows, or that it has stopped."""
    if cache.per_output_shape:
        shapes = e.while_loaded[-1].shapes
        return f"Only {counted(shapes, 'output shape')} came" if shapes < FEWEST_NEW else None
    if cache.ran_out_of_guesses:
        return None if has_smaller_shapes(e) else "Each new shape was the largest so far"
    if e.has_enough_new_work:
        return None
    if cache.kind == "growing-cache" or (cache.kind == "bounded-cache" and _came_with_the_inputs(e, cache)):
        return f"Only {counted(e.new_inputs_tried, 'input')} beyond the first lap could be tried"
    return None


def _came_with_the_inputs(e: Evidence, cache: Finding) -> bool:
    """Shapes that the user chose do bound a cache. A few inputs that stand for all of a service's traffic do not."""
    schedule = e.main.select(Phase.SCHEDULE)
    if e.out_of_shapes or cache.gauge is None or schedule[-1].inputs <= 1 or not e.main.can(Ability.NEW_INPUTS):
        return False
    new = e.main.select(Phase.NEW_INPUTS) or schedule[:1]
    rise = (change(cache.gauge, e.first_step, schedule[-1]) or 0) + (change(cache.gauge, new[0], new[-1]) or 0)
    return rise >= EXPLAINS * cache.amount


def _declared_bound(e: Evidence) -> Finding | None:
    """A container that was still filling at the end, and says where it will stop."""
    for phase in (Phase.REPLAY, Phase.RECHECK, Phase.NEW_INPUTS):
        filling = e.growth.filling(phase)
        if filling is None or filling.steps_to_full <= 0 or not filling.is_sized:
            continue
        buffer = filling.largest
        evidence = (
            f"{buffer.name} was still filling at the end, with {buffer.entries:,} entries. It declares a bound of "
            f"{buffer.bound:,}, and at the size of its entries so far, that is {size(filling.full_size)}."
        )
        error = containers.ESTIMATE_ERROR * filling.full_size
        estimate = Estimate(filling.full_size, filling.full_size - error, filling.full_size + error)
        meaning = "Allow for it in the memory limit: the run did not see it full."
        facts = {
            "holder": (name := buffer.name.removeprefix("__main__.")),
            "holder_path": [name],
            "phase": phase.value,
            "still_to_fill": filling.rate * filling.steps_to_full,
        }
        return Finding.about(LIVE, "bounded-cache", None, estimate, evidence, meaning, **facts)
    return None


def _garbage(e: Evidence) -> list[Finding]:
    most = max((reading.figures.get(GARBAGE, 0) for reading in e.while_loaded), default=0)
    if most < LEAST_COUNTED:
        return []
    for reading in e.main.select(Phase.LEFT_ALONE):  # the collector may have run just before it
        steps = np.nan_to_num(e.main.column(LIVE)[e.main.during(Phase.LEFT_ALONE)])
        most = max(most, steps.max(initial=0) - reading.figures.get(LIVE, np.inf))
    evidence = f"Up to {size(most)} at a time was garbage in reference cycles, which the kit's own collection freed."
    meaning = "A service holds it until Python's collector next runs, which may be much later."
    advice = "It is garbage that waits for Python's collector. Break the cycle, or call gc.collect() now and then."
    return [Finding.about(LIVE, "bounded-cache", None, Estimate.exactly(most), evidence, meaning, advice=advice)]


def _growing_caches(e: Evidence) -> list[Finding]:
    found: dict[Resource, Finding] = {}
    if by_outputs := _cache_of_output_shapes(e):
        found["heap"] = by_outputs
    for gauge, trend in e.new_inputs.items():
        if not _still_adds(e, gauge, trend) or _repeats_explain(e, gauge, trend):
            continue
        if gauge is MAPPED and not _became_resident(e, trend):
            continue
        if gauge is LIVE:
            rest = _reachable_and_unbounded(e, trend)
            if rest is None:
                continue
            trend = rest
        other = found.get(gauge.resource)
        if other is None or (gauge is LIVE and trend.rate > other.amount):
            evidence = (
                f"Over the last {_new_work(e, trend.span)}, {e.subject(gauge)} rose by "
                f"{quantity(trend.rise, gauge.resource)}, with no limit in sight."
            )
            found[gauge.resource] = _growing(e, gauge, trend, evidence, "input")
    if "heap" not in found and (unseen := _cache_of_guessed_shapes(e) or _cache_beside_a_buffer(e)):
        found["heap"] = unseen
    return list(found.values())


def _cache_beside_a_buffer(e: Evidence) -> Finding | None:
    """What a buffer adds is known only roughly, and can hide a table that gains an entry for each new input."""
    on_repeats, on_new = (e.main.containers.get(phase) for phase in (Phase.REPLAY, Phase.NEW_INPUTS))
    if not (on_repeats and on_new and e.growth.filling(Phase.REPLAY)) or e.new_inputs_tried < FEWEST_NEW:
        return None
    others = {container.name for container in on_repeats.grown}
    for table in on_new.grown:
        if table.bound is None and table.name not in others and table.added >= NEARLY_ALL * e.new_inputs_tried:
            name, rate = table.name.removeprefix("__main__."), table.added * table.entry_bytes / e.new_inputs_tried
            evidence = f"Over {_new_work(e, e.new_inputs_tried)}, {name} gained {table.added:,} entries."
            finding = _growing(e, LIVE, Trend(State.UNCLEAR, e.new_inputs_tried, rate=rate), evidence, "input")
            return replace(finding, holder=name, holder_path=[name])
    return None


def _became_resident(e: Evidence, mapped: Trend) -> bool:
    """Address space costs nothing until it is touched."""
    readings = e.main.select(Phase.SCHEDULE) if e.schedule_stands_in else series.new_input_readings(e.main)
    floor = series.floor_of(e.main, MAPPED, "input")
    resident = e.outside_malloc(readings[0], readings[-1])
    return resident >= max(min(floor.total, EXPLAINS * mapped.rise), TOUCHED_SHARE * mapped.rise)


def _new_work(e: Evidence, count: float) -> str:
    if not e.schedule_stands_in:
        return counted(count, "new input")
    return f"{counted(count, 'distinct shape' if e.main.has_shapes else 'distinct input')} of the schedule"


def _reachable_and_unbounded(e: Evidence, trend: Trend) -> Trend | None:
    """The heap's growth on new inputs, less what is lost and what will stop by itself. None if that is all of it."""
    filling = e.growth.filling(Phase.NEW_INPUTS)
    if filling and filling.explains_all:
        return None
    if e.lost_on_new_inputs is None:
        return trend
    lost = e.lost_on_new_inputs.rate
    if trend.rate - lost < EXPLAINS * lost:  # the census undercounts
        return None
    return replace(trend, rate=trend.rate - lost, low=max(0, trend.low - lost), high=max(0, trend.high - lost))


def _cache_of_guessed_shapes(e: Evidence) -> Finding | None:
    """The kit's own guess bounds nothing: real traffic may have any number of shapes."""
    model = e.recording.plan.model
    if model is None or not model.guessed_shapes:
        return None
    cost = cost_of_the_last_shapes(e)
    if cost is None:
        return None
    evidence = (
        f"Live heap memory still rose with each new shape when the {counted(e.input_shapes, 'shape')} that the kit "
        f"chose ran out ({' '.join(model.guessed_shapes)}). Give the shapes that you serve, to see where it stops."
    )
    finding = _growing(e, LIVE, Trend(State.UNCLEAR, e.input_shapes, rate=cost), evidence, "shape")
    return replace(finding, ran_out_of_guesses=True)


def cost_of_the_last_shapes(e: Evidence) -> float | None:
    """Live bytes for each, if the shapes ran out while most new ones still added some."""
    if not e.out_of_shapes or not e.while_loaded or e.input_shapes < FEWEST_NEW:
        return None
    cost = _cost_of_a_shape(e)
    if cost is None or cost < LEAST_PER_SHAPE or _share_that_cost(e, e.while_loaded[-1].step) < COSTLY_SHAPES:
        return None
    return cost


def _still_adds(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    if not trend.unclear:
        return trend.growing
    if trend is e.untrimmed_creep:
        return False
    if trend.too_short:
        only_values_were_new = e.main.first(Mark.LAST_SHAPE) is not None
        return only_values_were_new or not e.out_of_shapes
    # Growth that is slowing but has not stopped has shown no limit either; unless the shapes have run out.
    floor = series.floor_of(e.main, gauge, "input")
    rise, readings = trend.rise, series.new_input_readings(e.main)
    if gauge is LIVE and trend.rising and readings and not e.growth.drifts:  # the trend may be of a short tail alone
        rise = max(rise, change(gauge, readings[0], readings[-1]) or 0)
    reaches_floor = rise >= floor.total and trend.rate >= floor.rate
    return reaches_floor and not gauge.is_count and not e.out_of_shapes


def _repeats_explain(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    """Growth that repeats cause too, or may cause, is not the new inputs' doing."""
    if gauge in e.leaks:
        return False  # that has been subtracted
    for source in (Source.REPLAY, Source.RECHECK):
        again = e.repeats[source].get(gauge)
        if again and not again.flat and again.rate > EXPLAINS * trend.rate > 0:
            return True
    return False


def _cache_of_output_shapes(e: Evidence) -> Finding | None:
    readings = [reading for reading in e.while_loaded if LIVE in reading]
    trend = Series(e.main, readings, SHAPES, e.growth.drifts).trend(LIVE)
    if trend.flat or trend.rate < LEAST_PER_SHAPE or not _output_shapes_still_add(e):
        return None
    evidence = (
        f"The size of the outputs depends on the data. {e.while_loaded[-1].shapes:,} different shapes came, "
        "new ones were still coming at the end, and live heap memory rose with each."
    )
    return replace(_growing(e, LIVE, trend, evidence, "shape"), per_output_shape=True)


def _output_shapes_still_add(e: Evidence) -> bool:
    """Whether they were still coming at the end of the work that could bring them, and cost something."""
    readings = e.main.select(Phase.NEW_INPUTS)
    if len(readings) < FEWEST_TO_GROW:
        readings = e.main.select(Phase.REPLAY)
    if not readings or not 0 < e.input_shapes < readings[-1].shapes:
        return False
    if _share_that_cost(e, readings[-1].step) < FEW_OF_THE_SHAPES:
        return False
    return any(reading.shapes < readings[-1].shapes for reading in _last(readings, LAST_OF_THE_WORK))


def _share_that_cost(e: Evidence, steps: int) -> float:
    """Of the later half of the shapes that first came in so many steps. Without the ledger, all may have."""
    firsts = np.flatnonzero(e.main.sightings[:steps] == 0)
    later = firsts[len(firsts) // 2 :]
    live = e.main.column(LIVE)
    return 1 - float(np.mean(live[later] - live[later - 1] < LEAST_PER_SHAPE))


def _last(readings: Sequence[Reading], share: float) -> list[Reading]:
    """Those of the last share of their steps."""
    if not readings:
        return []
    since = readings[-1].step - share * (readings[-1].step - readings[0].step)
    return [reading for reading in readings if reading.step >= since]


def _growing(e: Evidence, gauge: Judged, trend: Trend, evidence: str, unit: str) -> Finding:
    estimate = Estimate(trend.rate, trend.low, trend.high)
    if not trend.high:
        estimate = Estimate(trend.rate, trend.rate / ROUGHLY, trend.rate * ROUGHLY)
    if gauge in e.replay and e.replay[gauge].flat:
        evidence += " Repeated work added nothing."
    evidence += _what_the_control_found(e, gauge, trend)
    level, count = milestone(trend.rate, gauge.resource)
    meaning = f"If it has no limit, that is {level} after {count} more distinct {unit}s"
    if gauge is MAPPED:
        meaning += f". Only {size(e.outside_malloc(e.first_step, e.loaded))} of it had become resident."
    else:
        meaning += ", so it can still end a service."
    held_by, words = _held_by(e, gauge)
    facts = {"held_by": held_by, "phase": Phase.NEW_INPUTS.value}
    return Finding.about(gauge, "growing-cache", "input", estimate, evidence, meaning + words, **facts)


def _what_the_control_found(e: Evidence, gauge: Judged, cache: Trend) -> str:
    control = e.recording.control
    if control is None:
        return ""
    on_new = trends_of(Series(control, control.select(Phase.NEW_INPUTS), INPUTS)).get(gauge)
    if on_new and on_new.flat and on_new.limit < EXPLAINS * cache.rate:
        return " In a control run with the runtime's caches off, new inputs added nothing either."
    replayed = e.repeats[Source.CONTROL].get(gauge)
    if replayed is None or replayed.unclear:
        return " A control run with the runtime's caches off was too short to look for a leak behind it."
    if replayed.flat:
        return " A control run with the runtime's caches off found no leak behind it."
    return ""


def _bounded_caches(e: Evidence) -> list[Finding]:
    found: dict[Resource, Finding] = {}
    for gauge in sorted(gauges.JUDGED, key=lambda gauge: gauge.resource != "gpu"):
        if gauge.least_cache is None or gauge.resource in found or not _levelled_off(e, gauge):
            continue
        on_host = found.keys() - {"gpu"}
        if gauge is ANONYMOUS and (on_host or e.growth.drifts):
            continue  # those are resident too
        estimate = _size_of_cache(e, gauge)
        if estimate.amount >= gauge.least_cache + _error_of_leak(e, gauge):
            found[gauge.resource] = _bounded(e, gauge, estimate)
    return list(found.values())


def _levelled_off(e: Evidence, gauge: Judged) -> bool:
    replayed, rechecked = e.replay.get(gauge), e.repeats[Source.RECHECK].get(gauge)
    if rechecked and rechecked.unclear and rechecked.rising:
        return False
    return replayed is not None and (not replayed.unclear or e.cleared_by_control(gauge))


def _error_of_leak(e: Evidence, gauge: Judged) -> float:
    if not e.while_loaded:
        return 0
    error = 0.0
    for drift in e.growth.drifts:
        if drift.gauge is gauge:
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


def _bounded(e: Evidence, gauge: Judged, estimate: Estimate) -> Finding:
    evidence = f"After the first step, {e.subject(gauge)} rose by {size(estimate.amount)}"
    meaning = "Allow for it in the memory limit."
    if _has_flat_tail(e, gauge, estimate.amount):
        evidence += ", and then levelled off."
    else:
        evidence += ". Repeated work added nothing, but the run did not see it stop rising on new inputs."
        meaning = "Allow for at least this much in the memory limit. More --seconds would show where it stops."
    model = e.recording.plan.model
    if model and model.guessed_shapes and model.pool >= FEWEST_NEW:
        evidence += f" That holds only for the shapes that the kit chose: {' '.join(model.guessed_shapes)}."
    elif e.out_of_shapes:
        evidence += f" It is bounded only by the {counted(e.input_shapes, 'input shape')} that you asked for."
        if gauge is LIVE and (cost := _cost_of_a_shape(e)) is not None and has_smaller_shapes(e):
            meaning += f" Each further shape would cost about {size(cost)}."
    held_by, words = _held_by(e, gauge)
    return Finding.about(gauge, "bounded-cache", None, estimate, evidence, meaning + words, held_by=held_by)


def _has_flat_tail(e: Evidence, gauge: Judged, amount: float) -> bool:
    if e.ending(Phase.NEW_INPUTS) in (None, Ending.EXHAUSTED) or e.out_of_shapes:
        return True  # no work was left that could have raised it
    tail = _last(e.main.select(Phase.NEW_INPUTS), LATE)
    if len(tail) <= 1 or not e.has_enough_new_work:
        return False
    rise = (change(gauge, tail[0], tail[-1]) or 0) - (e.leaked(gauge, tail[-1]) - e.leaked(gauge, tail[0]))
    return rise <= STILL_CLIMBING * amount + _error_of_leak(e, gauge)


def _cost_of_a_shape(e: Evidence) -> float | None:
    """Live bytes for each of the later half of the distinct shapes. The earlier ones also grow the arenas."""
    readings = [reading for reading in e.while_loaded if LIVE in reading]
    if not readings or readings[-1].shapes < FEWEST_NEW:
        return None
    last = next(reading for reading in readings if reading.shapes == readings[-1].shapes)
    middle = next((reading for reading in reversed(readings) if reading.shapes <= last.shapes / 2), readings[0])
    leaked = e.leaked(LIVE, last) - e.leaked(LIVE, middle)
    added, shapes = last[LIVE] - middle[LIVE] - leaked, last.shapes - middle.shapes
    largest = [step for step in _steps_on_a_largest_shape(e) if middle.step <= step < last.step]
    if len(largest) < shapes:  # an arena that has met its largest shape takes no more
        live = e.main.column(LIVE)
        added -= sum(float(np.nan_to_num(live[step] - live[step - 1])) for step in largest)
        shapes -= len(largest)
    return max(0, added) / max(1, shapes)


def _steps_on_a_largest_shape(e: Evidence) -> list[int]:
    """Those whose shape had more elements than any before it."""
    steps, most = [], 0
    for step in np.flatnonzero(e.main.sightings == 0).tolist():
        elements = math.prod(map(int, re.findall(r"=(\d+)", e.main.shapes[step])))
        if elements > most:
            steps.append(step)
            most = elements
    return steps


def has_smaller_shapes(e: Evidence) -> bool:
    """Whether enough new shapes came after a larger one, to tell a cache from an arena."""
    return e.input_shapes - len(_steps_on_a_largest_shape(e)) >= FEWEST_SMALLER


def kept_by_process(e: Evidence, gauge: Judged) -> float | None:
    """How much of the growth after the first step outlived the model. A second load starts that much higher."""
    again = e.main.select(Phase.RELOAD, Mark.FIRST_STEP)
    if not again or (kept := change(gauge, e.first_step, again[0])) is None:
        return None
    left = change(gauge, e.imported, e.torn_down)
    if left is not None:
        kept = min(kept, left)
    return max(0, kept)


def _held_by(e: Evidence, gauge: Judged) -> tuple[str | None, str]:
    """The model or the process, and a sentence that says so."""
    kept, leaked = kept_by_process(e, gauge), e.leaked(gauge, e.loaded)
    grown = (change(gauge, e.first_step, e.loaded) or 0) - leaked
    if kept is None or grown <= 0:
        return None, ""
    if kept >= NEARLY_ALL * leaked:
        kept -= leaked  # the leak outlived the model too
    share = kept / grown
    if share < EXPLAINS:
        return "model", f" The model holds it: teardown frees {_part(1 - share)}."
    return "process", f" The process holds it: {_part(share)} outlives teardown."


def _part(share: float) -> str:
    if share > NEARLY_ALL:
        return "it"
    return f"{share:.0%} of it"
