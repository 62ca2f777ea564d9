"""How far a run looked, and the smallest leak that it could have seen. A healthy verdict claims no more than this."""

from __future__ import annotations

import math

from kit.core.evidence import series
from kit.core.evidence.series import CLEAR_OF_CREEP, SECONDS, Series, change
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, CHILDREN, GPU, GPU_CHILDREN, GPU_DEVICE, GPU_LIVE, LIVE, Judged
from kit.core.record.words import Mark, Per, Phase, Resource
from kit.core.units import MiB, size

from .evidence import Evidence, Source
from .findings import Horizon

UNSEEN_SHARE = 1 / 2  # of a floor's total may pass unseen where each reading is exact
SMALLEST_ARENA = MiB  # less live memory than this could hide nothing worth a sentence


def horizon(e: Evidence) -> Horizon:
    reached = Horizon(steps=e.main.count, repeats=0, inputs=0, shapes=0, loads=0, seconds=0)
    reached["loads"] = len(e.teardowns) or len(e.main.select(after=Mark.LOAD))
    for phase in (Phase.REPLAY, Phase.RECHECK):
        if laps := e.main.select(phase, Mark.LAP):
            unsettled = laps[-1].unsettled - laps[0].unsettled
            reached["repeats"] += laps[-1].step - laps[0].step - unsettled
    if e.main.readings:
        last = e.main.readings[-1]
        reached.update({"inputs": last.inputs, "shapes": last.shapes, "seconds": last.time})
    if e.recording.end:
        reached["seconds"] = e.recording.end.seconds
    return reached


def limits(e: Evidence) -> dict[Resource, float]:
    """For each resource, the weakest limit among its gauges, on repeats and on new inputs."""
    had_children = any(reading.figures.get(CHILDREN) for reading in e.main.readings)
    found: dict[Resource, float] = {}
    for gauge in gauges.JUDGED:
        limit = _on_repeats(e, gauge)
        if not math.isfinite(limit) or gauge.is_everyones or (gauge.of_children and not had_children):
            continue
        if gauge not in e.leaks:
            limit = max(limit, _on_new_inputs(e, gauge))
        if gauge.is_count and not e.main.has_shapes:  # however often they came, only so many inputs were tried
            limit = max(limit, UNSEEN_SHARE * gauge.floors["input"].total / e.main.readings[-1].inputs)
        found[gauge.resource] = max(limit, found.get(gauge.resource, 0))
    if "gpu" in found:
        found["gpu"] = max(found["gpu"], _hidden_on_the_gpu(e))
    return found


def _hidden_on_the_gpu(e: Evidence) -> float:
    """A step, by an arena that only NVML was read for."""
    laps = e.main.select(Phase.REPLAY, Mark.LAP)
    if not laps or laps[-1].step == laps[0].step:
        return 0
    return unseen_on_the_gpu(laps[-1]) / (laps[-1].step - laps[0].step)


def unseen_on_the_gpu(reading: Reading) -> float:
    """The bytes inside which nothing is counted."""
    own = 0.0 if GPU_LIVE in reading else reading.figures.get(GPU) or reading.figures.get(GPU_DEVICE, 0)
    return own + reading.figures.get(GPU_CHILDREN, 0)


def _on_repeats(e: Evidence, gauge: Judged) -> float:
    for source in (Source.REPLAY, Source.CONTROL):
        trend = e.repeats[source].get(gauge)
        if trend and not trend.unclear:
            return trend.limit
    return math.inf


def _on_new_inputs(e: Evidence, gauge: Judged) -> float:
    """A leak that only some inputs set off would show as they came, or failing that when they came again."""
    again = _on_recheck(e, gauge)
    if e.main.has_shapes and math.isfinite(again):
        return again  # it covers the schedule's shapes too
    readings = e.main.select(Phase.NEW_INPUTS)
    if not readings or readings[-1].inputs == readings[0].inputs:
        return 0  # a note says that none was tried
    if e.recording.request.max_growth and gauge in e.new_inputs and e.new_inputs[gauge].flat:
        return e.new_inputs[gauge].limit  # which is what the gate went by
    # Without a second time, all that they added may be a leak.
    rise = max(0, change(gauge, readings[0], readings[-1]) or 0)
    floor = series.floor_of(e.main, gauge, "input")
    first_time = (rise + floor.total) / (readings[-1].inputs - readings[0].inputs)
    return max(floor.rate, min(first_time, again))


def _on_recheck(e: Evidence, gauge: Judged) -> float:
    trend = e.repeats[Source.RECHECK].get(gauge)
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


def limits_beside_steps(e: Evidence, per: Per) -> dict[Resource, float]:
    """As `limits`, but for each second or each load."""
    by_gauge = {gauge: trend.limit for gauge, trend in e.loads.items()}
    if per == "second":
        by_gauge = {gauge: _limit_by_the_clock(e, gauge) or math.inf for gauge in e.replay}
    found: dict[Resource, float] = {}
    for gauge, limit in by_gauge.items():
        if not gauge.is_everyones:
            found[gauge.resource] = max(limit, found.get(gauge.resource, 0))
    return found


def _limit_by_the_clock(e: Evidence, gauge: Judged) -> float:
    by_time = Series(e.main, e.main.select(Phase.REPLAY, Mark.LAP), SECONDS).trend(gauge)
    return by_time.limit if by_time.flat else abs(by_time.rate) * CLEAR_OF_CREEP


def caveats(e: Evidence) -> list[str]:
    """Where a leak could still hide, beyond the limits a step."""
    laps = e.main.select(Phase.REPLAY, Mark.LAP)
    gauge = LIVE if LIVE in e.replay else ANONYMOUS
    if gauge not in e.replay or not e.replay[gauge].flat or not e.loaded:
        return []
    a_second = _limit_by_the_clock(e, gauge)
    text = f"By the clock it could have seen {size(a_second)} a second, over {laps[-1].time - laps[0].time:.0f} s"
    if gauge in e.loads and e.loads[gauge].flat:
        text += f", and over loads {size(e.loads[gauge].limit)} a load"
    notes = [f"{text}."]

    held = change(LIVE, e.imported, laps[-1]) or 0
    if e.recording.request.is_of_a_server:  # which had loaded all that it holds before the first reading
        held = laps[-1].figures.get(LIVE, 0)
    hidden = held / (e.loaded.step - laps[0].step)
    if held >= SMALLEST_ARENA and hidden > e.replay[gauge].limit:
        notes.append(
            f"If part of the {size(held)} that is live is an arena or a pool, a leak inside it shows only once it is "
            f"full. That could hide up to {size(hidden)} a step."
        )
    if hidden := _hidden_on_the_gpu(e):
        notes.append(
            f"Only NVML was read for {size(unseen_on_the_gpu(laps[-1]))} on the GPU. If that is an arena, a leak "
            f"inside it shows only once it is full. That could hide up to {size(hidden)} a step."
        )
    return notes
