"""Whether memory grows by more than a limit on each call: on repeats, and on new inputs."""

from __future__ import annotations

from enum import Enum

from kit.core.evidence.levels import Evidence
from kit.core.evidence.rows import Row
from kit.core.evidence.series import CLEAR_OF_CREEP
from kit.core.evidence.table import NewInputs
from kit.core.evidence.trend import FEWEST_POINTS, Trend
from kit.core.record.gauges import CHILDREN, LIVE, Judged
from kit.core.record.recording import Recording
from kit.core.record.words import Ability, Ending

from .findings import Finding
from .verdict import Verdict


class Side(Enum):
    BELOW, ABOVE, UNKNOWN = "below", "above", "unknown"


def side_of_run(recording: Recording, verdict: Verdict, most: int) -> Side:
    if any(finding.has_no_plateau and not _is_within(finding, most) for finding in verdict.findings):
        return Side.ABOVE
    table = Evidence(recording).table
    rows = [table.replay, table.new_inputs] if recording.main.can(Ability.NEW_INPUTS) else [table.replay]
    sides = {side_in(row, most) if row.ended else Side.UNKNOWN for row in rows}
    if Side.ABOVE in sides:
        return Side.ABOVE
    doubts = [finding for finding in verdict.findings if finding.kind == "inconclusive"]
    return Side.BELOW if sides == {Side.BELOW} and all(_is_within(doubt, most) for doubt in doubts) else Side.UNKNOWN


def _is_within(finding: Finding, most: int) -> bool:
    """Growth by the clock or by the load, and of descriptors or threads, is within no limit."""
    is_in_bytes_a_call = finding.per in ("step", "input") and not (finding.gauge and finding.gauge.is_count)
    return is_in_bytes_a_call and finding.amount <= most


def side_in(row: Row, most: int) -> Side:
    trends = row.trends_with_leaks if isinstance(row, NewInputs) else row.trends
    has_children = any(reading.figures.get(CHILDREN) for reading in row.process.readings[-FEWEST_POINTS:])
    sides = set()
    for gauge, trend in trends.items():
        will_stop = gauge is LIVE and row.filling is not None and row.filling.explains_all
        has_run_out = row.ended == Ending.EXHAUSTED and not trend.rising
        if not (will_stop or has_run_out) and (has_children or not gauge.of_children):
            sides.add(_side(gauge, trend, most))
    return next((side for side in (Side.ABOVE, Side.UNKNOWN) if side in sides), Side.BELOW)


def _side(gauge: Judged, trend: Trend, most: int) -> Side:
    if trend.growing:
        return Side.ABOVE if gauge.is_count or trend.rate > most else Side.BELOW
    if trend.flat:
        return Side.BELOW if gauge.is_count or trend.limit <= most else Side.UNKNOWN
    is_slight = trend.rising and not gauge.is_count and 0 < CLEAR_OF_CREEP * trend.rate <= most
    return Side.BELOW if is_slight else Side.UNKNOWN
