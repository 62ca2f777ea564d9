"""Findings of a cache: memory that new work adds, with or without a limit in sight."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..record import gauges
from ..record.entries import Reading
from ..record.gauges import ANONYMOUS, LEAST_PER_INPUT, LIVE, MALLOC, MAPPED, Judged
from ..record.words import Mark, Phase, Resource
from ..units import counted, size
from . import series
from .evidence import Evidence, Source
from .findings import Estimate, Finding, milestone, quantity
from .series import INPUTS, MOST, SHAPES, Series, change
from .trend import FEWEST_TO_GROW, Trend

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
# From this share on, a sentence says "it" and gives no percentage.
NEARLY_ALL = 0.9


def cache_findings(e: Evidence) -> list[Finding]:
    growing = _growing_caches(e)
    # While one cache on the host still grows, the others there cannot be said to have levelled off. So on the GPU.
    sides = {finding.resource == "gpu" for finding in growing}
    bounded = [finding for finding in _bounded_caches(e) if (finding.resource == "gpu") not in sides]
    return growing + bounded


def _growing_caches(e: Evidence) -> list[Finding]:
    found: dict[Resource, Finding] = {}
    if by_outputs := _cache_of_output_shapes(e):
        found["heap"] = by_outputs
    for gauge, trend in e.new_inputs.items():
        if not _still_adds(e, gauge, trend) or _repeats_explain(e, gauge, trend):
            continue
        other = found.get(gauge.resource)
        if other is None or (gauge is LIVE and trend.rate > other.amount):
            evidence = (
                f"Over the last {counted(trend.span, 'new input')}, {gauge.subject} rose by "
                f"{quantity(trend.rise, gauge.resource)}, with no limit in sight."
            )
            found[gauge.resource] = _growing(e, gauge, trend, evidence, "input")
    return list(found.values())


def _still_adds(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    if not trend.unclear:
        return trend.growing
    if trend.too_short:
        only_values_were_new = e.main.first(Mark.LAST_SHAPE) is not None
        return only_values_were_new or not e.out_of_shapes
    # Growth that is slowing but has not stopped has shown no limit either; unless the shapes have run out.
    floor = series.floor_of(e.main, gauge, "input")
    reaches_floor = trend.rise >= floor.total and trend.rate >= floor.rate
    return reaches_floor and not gauge.is_count and not e.out_of_shapes


def _repeats_explain(e: Evidence, gauge: Judged, trend: Trend) -> bool:
    """Growth that repeats cause too, or may cause, is not the new inputs' doing."""
    if gauge in e.leaks:
        return False  # that has been subtracted
    for source in (Source.REPLAY, Source.RECHECK):
        again = e.repeats[source].get(gauge)
        if again and not again.flat and again.rate > MOST * trend.rate > 0:
            return True
    return False


def _cache_of_output_shapes(e: Evidence) -> Finding | None:
    trend = Series(e.main, [reading for reading in e.while_loaded if LIVE in reading], SHAPES, e.leaks).trend(LIVE)
    if trend.flat or trend.rate < LEAST_PER_INPUT or not _output_shapes_still_add(e):
        return None
    evidence = (
        f"The size of the outputs depends on the data. {e.while_loaded[-1].shapes:,} different shapes came, "
        "new ones were still coming at the end, and live heap memory rose with each."
    )
    return _growing(e, LIVE, trend, evidence, "shape")


def _output_shapes_still_add(e: Evidence) -> bool:
    """Whether they were still coming at the end of the work that could bring them, and cost something."""
    readings = e.main.select(Phase.NEW_INPUTS)
    if len(readings) < FEWEST_TO_GROW:
        readings = e.main.select(Phase.REPLAY)
    if not readings or not 0 < e.input_shapes < readings[-1].shapes:
        return False
    firsts = np.flatnonzero(e.main.sightings[: readings[-1].step] == 0)
    later = firsts[len(firsts) // 2 :]
    live = e.main.column(LIVE)
    cost_nothing = live[later] - live[later - 1] < LEAST_PER_INPUT
    if 1 - np.mean(cost_nothing) < FEW_OF_THE_SHAPES:
        return False
    return any(reading.shapes < readings[-1].shapes for reading in _last(readings, LAST_OF_THE_WORK))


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
    meaning = f"If it has no limit, that is {level} after {count} more distinct {unit}s, so it can still end a service."
    if gauge is MAPPED:
        touched = size(e.outside_malloc(e.first_step, e.loaded))
        meaning += f" This is address space, of which {touched} had become resident."
    held_by, words = _held_by(e, gauge)
    facts = {"held_by": held_by, "phase": Phase.NEW_INPUTS.value}
    return Finding.about(gauge, "growing-cache", "input", estimate, evidence, meaning + words, **facts)


def _what_the_control_found(e: Evidence, gauge: Judged, cache: Trend) -> str:
    control = e.recording.control
    if control is None:
        return ""
    on_new = Series(control, control.select(Phase.NEW_INPUTS), INPUTS).trends().get(gauge)
    if on_new and on_new.flat and on_new.limit < MOST * cache.rate:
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
        if gauge is ANONYMOUS and (on_host or e.leaks):
            continue  # those are resident too
        estimate = _size_of_cache(e, gauge)
        if estimate.amount >= gauge.least_cache + _error_of_leak(e, gauge):
            found[gauge.resource] = _bounded(e, gauge, estimate)
    return list(found.values())


def _levelled_off(e: Evidence, gauge: Judged) -> bool:
    replayed = e.replay.get(gauge)
    return replayed is not None and (not replayed.unclear or e.cleared_by_control(gauge))


def _error_of_leak(e: Evidence, gauge: Judged) -> float:
    leak = e.leaks.get(gauge)
    if leak is None or not e.while_loaded:
        return 0
    return max(leak.high - leak.low, LEAK_PRECISION * leak.rate) * e.while_loaded[-1].step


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
    evidence = f"After the first step, {gauge.subject} rose by {size(estimate.amount)}, and then levelled off."
    meaning = "Allow for it in the memory limit."
    if e.out_of_shapes:
        evidence += f" It is bounded only by the {counted(e.input_shapes, 'input shape')} that you asked for."
        if gauge is LIVE and (cost := _cost_of_a_shape(e)) is not None:
            meaning += f" Each further shape would cost about {size(cost)}."
    held_by, words = _held_by(e, gauge)
    return Finding.about(gauge, "bounded-cache", None, estimate, evidence, meaning + words, held_by=held_by)


def _cost_of_a_shape(e: Evidence) -> float | None:
    """Live bytes for each of the later half of the distinct shapes. The earlier ones also grow the arenas."""
    readings = [reading for reading in e.while_loaded if LIVE in reading]
    if not readings or readings[-1].shapes <= 1:
        return None
    last = next(reading for reading in readings if reading.shapes == readings[-1].shapes)
    middle = next((reading for reading in reversed(readings) if reading.shapes <= last.shapes / 2), readings[0])
    leaked = e.leaked(LIVE, last) - e.leaked(LIVE, middle)
    added = last[LIVE] - middle[LIVE] - leaked
    return max(0, added) / max(1, last.shapes - middle.shapes)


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
    if share < MOST:
        return "model", f" The model holds it: teardown frees {_part(1 - share)}."
    return "process", f" The process holds it: {_part(share)} outlives teardown."


def _part(share: float) -> str:
    if share > NEARLY_ALL:
        return "it"
    return f"{share:.0%} of it"
