"""Whether memory grows by more than a limit on each call: on repeats, and on new inputs."""

from __future__ import annotations

import math
from enum import Enum

from kit.core.evidence import series
from kit.core.evidence.corrections import trends_of
from kit.core.evidence.growth import Growth
from kit.core.evidence.series import CLEAR_OF_CREEP, INPUTS, Series
from kit.core.evidence.trend import FEWEST_POINTS, Trend
from kit.core.protocol.inputs import LAP
from kit.core.record.gauges import CHILDREN, LIVE, Judged
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Ability, Ending, Phase

from .evidence import FEWEST_NEW
from .findings import Verdict


class Side(Enum):
    BELOW, ABOVE, UNKNOWN = "below", "above", "unknown"


def side_of_run(recording: Recording, verdict: Verdict, most: int) -> Side:
    """Growth by the clock or by the load, and of descriptors or threads, is above any limit."""
    for finding in verdict.findings:
        is_in_bytes_a_call = finding.per in ("step", "input") and not (finding.gauge and finding.gauge.is_count)
        if finding.has_no_plateau and (finding.amount > most or not is_in_bytes_a_call):
            return Side.ABOVE
    main, end = recording.main, recording.end
    phases = [Phase.REPLAY, Phase.NEW_INPUTS] if main.can(Ability.NEW_INPUTS) else [Phase.REPLAY]
    sides = {side_in(main, phase, most) if phase in main.phases else Side.UNKNOWN for phase in phases}
    had_few_inputs = Phase.NEW_INPUTS in phases and verdict.horizon["inputs"] < LAP + FEWEST_NEW
    doubts = [finding for finding in verdict.findings if finding.kind == "inconclusive"]
    is_unjudged = any(had_few_inputs or doubt.resource == "gpu" for doubt in doubts)
    if Side.ABOVE in sides:
        return Side.ABOVE
    return Side.BELOW if sides == {Side.BELOW} and end and end.complete and not is_unjudged else Side.UNKNOWN


def side_in(process: Process, phase: Phase, most: int) -> Side:
    growth = Growth(process)
    trends, has_run_out = growth.on_repeats(Phase.REPLAY), False
    if phase == Phase.NEW_INPUTS:  # what repeats add is not taken off, since a call on a new input adds both
        filling = [drift for drift in growth.drifts if math.isfinite(drift.until)]
        trends = trends_of(Series(process, series.new_input_readings(process), INPUTS, filling))
        has_run_out = phase in process.phases and process.phases[phase].ended == Ending.EXHAUSTED
    if (bound := growth.filling(phase)) and bound.explains_all:
        trends = {gauge: trend for gauge, trend in trends.items() if gauge is not LIVE}
    has_children = any(reading.figures.get(CHILDREN) for reading in process.readings[-FEWEST_POINTS:])
    sides = {
        _side(gauge, trend, most)
        for gauge, trend in trends.items()
        if (has_children or not gauge.of_children) and (trend.rising or not has_run_out)
    }
    return next((side for side in (Side.ABOVE, Side.UNKNOWN) if side in sides), Side.BELOW)


def _side(gauge: Judged, trend: Trend, most: int) -> Side:
    if trend.growing:
        return Side.ABOVE if gauge.is_count or trend.rate > most else Side.BELOW
    if trend.flat:
        return Side.BELOW if gauge.is_count or trend.limit <= most else Side.UNKNOWN
    is_slight = trend.rising and not gauge.is_count and 0 < CLEAR_OF_CREEP * trend.rate <= most
    return Side.BELOW if is_slight else Side.UNKNOWN
