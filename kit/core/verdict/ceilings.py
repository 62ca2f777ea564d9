"""Caches that were still growing when the run ended, and whose end is known all the same.

One whose ceiling fits is a bounded cache of its full size. One that would stop only above the user's limit, or else
above the run's memory cap, keeps the worse kind.
"""

from __future__ import annotations

import math
from dataclasses import replace

from kit.core.evidence import containers, shapes, small_caches
from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import EXPLAINS, STEPS, change
from kit.core.record.gauges import ANONYMOUS, LIVE, MAPPED
from kit.core.record.words import Kind, Phase

from .findings import Basis, Cause, Ceiling, Estimate, Finding
from .forecast import Curve, has_tried_the_largest
from .growth import CEILING_ERROR


def declared_bound(e: Evidence) -> Finding | None:
    """A container that was still filling at the end, and says where it will stop."""
    for row in (e.table.replay, e.table.recheck, e.table.new_inputs):
        filling, readings = row.filling, e.main.select(row.phase)
        if filling is None or filling.steps_to_full <= 0 or not filling.is_sized:
            continue
        axis = e.new_work if row.phase == Phase.NEW_INPUTS else STEPS
        first, last = axis.position(readings[0]), axis.position(readings[-1])
        steps_for_one = (readings[-1].step - readings[0].step) / max(1, last - first)  # a new input may come twice
        rate, left = (filling.rate + filling.arena_rate) * steps_for_one, filling.steps_to_full / steps_for_one
        ceiling = Ceiling("declared", axis, last + left, rate, filling.full_size - rate * left, filling.full_size)
        name = containers.name_of(filling.largest)
        facts = {"holder": name, "holder_path": [name], "phase": row.source, "ceiling": ceiling}
        kind: Kind = "leak" if axis is STEPS else "growing-cache"
        estimate = Estimate.within(rate, containers.ESTIMATE_ERROR)
        return Finding.about(LIVE, kind, axis.per, estimate, Basis.DECLARED_BOUND, **facts)
    return None


def with_ceilings(e: Evidence, growing: list[Finding]) -> list[Finding]:
    """For the growing caches that had enough evidence. The pages and mappings of a cache on the heap stop with it."""
    parts = [each for gauge in (LIVE, ANONYMOUS, MAPPED) for each in growing if each.gauge is gauge]
    if not parts or e.loaded is None:
        return growing
    cache, beneath = parts[0], small_caches.rise_beneath(e)
    rate = cache.amount - beneath
    by_capacity = small_caches.inputs_to_fill(e, rate) if cache.gauge is LIVE and rate > beneath else None
    by_shapes = _shapes_in_all(e, cache)
    others = [each for each in growing if each not in parts]
    if by_capacity is None and math.isinf(by_shapes):
        return growing
    if by_capacity is None or (by_shapes <= by_capacity and not beneath):
        is_shown = by_capacity is not None or _only_shapes_add(e, cache)
        stopping = [cache] if is_shown else parts
        return [_stopping(e, each, "shapes", by_shapes, each.amount, is_shown) for each in stopping] + others
    if beneath:
        trend = e.control.new_inputs.growing[LIVE]
        others.append(Finding.about(LIVE, cache.kind, cache.per, Estimate.of(trend), Basis.RISE_BENEATH, trend=trend))
    return [_stopping(e, cache, "capacity", by_capacity, rate), *others]


def _shapes_in_all(e: Evidence, cache: Finding) -> float:
    """Shapes that the kit guessed bound nothing. Nor do those that stand for traffic which never repeats."""
    model = e.recording.plan.model
    if model is None or model.guessed_shapes or model.schedule == "never-repeating":
        return math.inf
    follows_the_inputs = e.while_loaded[-1].shapes <= e.table.new_inputs.input_shapes
    is_of_shapes = cache.basis is Basis.RISE_ON_NEW_INPUTS and not e.table.new_inputs.out_of_shapes
    return model.pool if follows_the_inputs and is_of_shapes else math.inf


def _only_shapes_add(e: Evidence, cache: Finding) -> bool:
    """Each new shape came with new values too. Without the runtime's caches, neither must have added anything."""
    without = e.control.new_inputs.trends.get(LIVE)
    is_the_runtimes = without is not None and without.flat and without.limit < EXPLAINS * cache.amount
    return is_the_runtimes and has_tried_the_largest(e.main)


def _stopping(e: Evidence, cache: Finding, cause: Cause, count: float, rate: float, is_shown: bool = True) -> Finding:
    assert cache.gauge and e.loaded
    taken = (change(cache.gauge, e.first_step, e.loaded) or 0) - e.leaked(cache.gauge, e.loaded)
    size = taken + rate * (count - e.new_work.position(e.loaded))
    return replace(cache, ceiling=Ceiling(cause, e.new_work, count, rate, taken, size, is_shown))


def bounded_if_they_fit(e: Evidence, caches: list[Finding]) -> list[Finding]:
    stopping = [cache for cache in caches if cache.ceiling]
    room = e.recording.request.given or e.recording.plan.max_memory or math.inf
    if not stopping or Curve(e, stopping).plateau > room:
        return caches
    return [_bounded(e, each, each.ceiling) if each.ceiling and each.ceiling.is_shown else each for each in caches]


def _bounded(e: Evidence, cache: Finding, ceiling: Ceiling) -> Finding:
    error = CEILING_ERROR * (ceiling.size if ceiling.cause == "declared" else ceiling.size - ceiling.taken)
    size = Estimate(ceiling.size, ceiling.size - error, ceiling.size + error)
    if cache.basis is Basis.RISE_ON_OUTPUT_SHAPES and (likely := shapes.likely_count(e)) < ceiling.until:
        size = Estimate(ceiling.size - ceiling.rate * (ceiling.until - likely), ceiling.taken, size.high)
        ceiling = ceiling._replace(likely=likely)
    return replace(cache, kind="bounded-cache", per=None, ceiling=ceiling, **size._asdict())
