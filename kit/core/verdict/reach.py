"""How far a run looked, and the smallest leak that it could have seen. A healthy verdict claims no more than this."""

from __future__ import annotations

import math

from kit.core.evidence import series
from kit.core.evidence.levels import Evidence
from kit.core.evidence.rows import by_resource
from kit.core.evidence.series import CLEAR_OF_CREEP, change
from kit.core.record.entries import Reading
from kit.core.record.gauges import CHILDREN, GPU, GPU_CHILDREN, GPU_DEVICE, GPU_LIVE, JUDGED, Judged
from kit.core.record.words import Mark, Per, Phase, Resource

from .verdict import Horizon

UNSEEN_SHARE = 1 / 2  # of a floor's total may pass unseen where each reading is exact


def horizon(e: Evidence) -> Horizon:
    reached = Horizon(steps=e.main.steps_made, repeats=0, inputs=0, shapes=0, loads=0, seconds=0)
    if e.is_observed:
        reached["seconds"] = e.observed.seconds
        return reached
    reached["loads"] = len(e.table.loads.readings) or len(e.main.select(after=Mark.LOAD))
    for laps in filter(None, (e.table.replay.readings, e.table.recheck.readings)):
        unsettled = laps[-1].unsettled - laps[0].unsettled
        reached["repeats"] += laps[-1].step - laps[0].step - unsettled
    if e.main.readings:
        last = e.main.readings[-1]
        reached.update({"inputs": last.inputs, "shapes": last.shapes, "seconds": last.time})
    if e.recording.end:
        reached["seconds"] = e.recording.end.seconds
    return reached


def limits(e: Evidence, per: Per = "step") -> dict[Resource, float]:
    """For each resource, the weakest limit among its gauges. A watch or a log has only its own unit."""
    had_children = any(reading.figures.get(CHILDREN) for reading in e.main.readings)
    gauges = [gauge for gauge in JUDGED if had_children or not gauge.of_children]
    if not e.is_observed and per in ("second", "load"):
        row = e.table.idle if per == "second" else e.table.loads
        return by_resource((gauge, row.limit(gauge)) for gauge in gauges)
    found = by_resource(
        (gauge, e.observed.limit(gauge) if e.is_observed else _for_a_step(e, gauge)) for gauge in gauges
    )
    if "gpu" in found:
        found["gpu"] = max(found["gpu"], hidden_on_the_gpu(e))
    return found


def _for_a_step(e: Evidence, gauge: Judged) -> float:
    """On repeats and on new inputs."""
    limit = _on_repeats(e, gauge)
    if not math.isfinite(limit):
        return limit
    if gauge not in e.table.replay.growing:
        limit = max(limit, _on_new_inputs(e, gauge))
    if gauge.is_count and not e.main.has_shapes:  # however often they came, only so many inputs were tried
        limit = max(limit, UNSEEN_SHARE * gauge.floors["input"].total / e.main.readings[-1].inputs)
    return limit


def hidden_on_the_gpu(e: Evidence) -> float:
    """The rate of a leak that an arena could hide, if only NVML was read for it."""
    if e.is_observed:
        return max(map(unseen_on_the_gpu, e.main.readings)) / e.observed.seconds if e.observed.seconds else 0
    laps = e.table.replay.readings
    if not laps or laps[-1].step == laps[0].step:
        return 0
    return unseen_on_the_gpu(laps[-1]) / (laps[-1].step - laps[0].step)


def unseen_on_the_gpu(reading: Reading) -> float:
    """The bytes inside which nothing is counted."""
    own = 0.0 if GPU_LIVE in reading else reading.figures.get(GPU) or reading.figures.get(GPU_DEVICE, 0)
    return own + reading.figures.get(GPU_CHILDREN, 0)


def _on_repeats(e: Evidence, gauge: Judged) -> float:
    trends = [row.trends[gauge] for row in (e.table.replay, e.control.replay) if gauge in row.trends]
    for trend in trends:
        if not trend.unclear:
            return trend.limit
    # All of an unclear rise may be a leak.
    return next((CLEAR_OF_CREEP * trend.rate for trend in trends if trend.rate > 0), math.inf)


def _on_new_inputs(e: Evidence, gauge: Judged) -> float:
    """A leak that only some inputs set off would show as they came, or failing that when they came again."""
    new, again = e.table.new_inputs, _on_recheck(e, gauge)
    if e.main.has_shapes and math.isfinite(again):
        return again  # it covers the schedule's shapes too
    if not new.tried:
        return 0  # a note says that none was tried
    if e.recording.request.max_growth and gauge in new.trends and new.trends[gauge].flat:
        return new.limit(gauge)  # which is what the gate went by
    # Without a second time, all that they added may be a leak.
    readings, floor = e.main.select(Phase.NEW_INPUTS), series.floor_of(e.main, gauge, "input")
    first_time = (max(0, change(gauge, readings[0], readings[-1]) or 0) + floor.total) / new.tried
    return max(floor.rate, min(first_time, again))


def _on_recheck(e: Evidence, gauge: Judged) -> float:
    trend = e.table.recheck.trends.get(gauge)
    if trend and trend.flat:
        return trend.limit
    readings = e.main.select(Phase.RECHECK)
    if len(readings) <= 1 or readings[-1].step == readings[0].step:
        return math.inf
    rise = change(gauge, readings[0], readings[-1])
    if rise is None:
        return math.inf
    floor = series.floor_of(e.main, gauge, "step")
    return max(floor.rate, (max(0, rise) + UNSEEN_SHARE * floor.total) / (readings[-1].step - readings[0].step))
