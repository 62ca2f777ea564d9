"""The finding `inconclusive`: the reason why a leak cannot be ruled out."""

from __future__ import annotations

from collections.abc import Callable

from kit.core.evidence import lost, series
from kit.core.evidence.levels import Evidence
from kit.core.evidence.rows import Gap, Row
from kit.core.evidence.series import EXPLAINS, STEPS
from kit.core.evidence.trend import FEWEST_POINTS, State, Trend
from kit.core.record.gauges import ANONYMOUS, GPU, GPU_DEVICE, LIVE, Judged
from kit.core.record.words import Ending, Per, Phase

from .failures import failure
from .findings import Basis, Estimate, Finding

SUSPICIOUS_BLOCKS = 16  # in one interval; things that start lazily lose fewer

Check = Callable[[Evidence], Finding | None]


def broken_run(e: Evidence) -> Finding | None:
    end = e.recording.end
    if failure(e.recording):
        return Finding.doubt(LIVE, Basis.FAILURE)
    if end is None or not end.complete or e.recording.request.schedule_only:
        return Finding.doubt(LIVE, Basis.BROKEN_RUN)
    return None


def _too_few_repeats(e: Evidence) -> Finding | None:
    gap = e.table.replay.gap
    if gap is Gap.NO_WAY or (gap is Gap.TOO_LITTLE and not e.cleared_by_control(LIVE)):
        return _gap_in(e.table.replay)
    return None


def _unclear_repeats(e: Evidence) -> Finding | None:
    """Of several, the one that could be the largest."""
    found = []
    for row in (e.table.replay, e.table.recheck):
        for gauge, trend in row.trends.items():
            if trend.falling:  # what is being given back could hide a leak
                return Finding.doubt(gauge, Basis.FALL, question=row.phase, trend=trend)
            if trend.unclear and trend.rising and not e.cleared_by_control(gauge):
                found.append(_unclear(row, gauge, "step", trend, phase=None if gauge.others_move_it else row.source))
    return max(found, key=lambda each: (each.gauge and each.gauge.is_count, each.high), default=None)


def _unfinished_recheck(e: Evidence) -> Finding | None:
    """It added about as much again, and there was no room to see whether it always does."""
    readings = e.main.select(Phase.RECHECK)
    if len(e.table.recheck.readings) >= FEWEST_POINTS or len(readings) <= 1:
        return None
    start, end = readings[-2:]
    for gauge, rise in series.risen(e.main, start, end, e.table.drifts).items():
        first_time = e.table.new_inputs.trends.get(gauge)
        if first_time and first_time.rising and rise >= EXPLAINS * first_time.rate * (end.step - start.step):
            again = Trend(State.UNCLEAR, end.step - start.step, rise)
            return Finding.doubt(gauge, Basis.RISE_AGAIN, question=Phase.RECHECK, trend=again)
    return None


def _unproved_losses(e: Evidence) -> Finding | None:
    for row in (e.table.replay, e.table.recheck, e.table.new_inputs):
        for family in (row.losses, row.childrens_losses):
            running = family.running(row.axis, row.phase)
            if running and running[-1].blocks >= SUSPICIOUS_BLOCKS and len(running) < lost.INTERVALS:
                piling = lost.piling_of(running, row.axis)
                return Finding.doubt(LIVE, Basis.UNPROVED_LOSSES, question=row.phase, piling=piling)
    return None


def _losses_or_a_ring(e: Evidence) -> Finding | None:
    table = e.table
    for row in (table.replay, table.recheck, table.new_inputs):
        if row.lost_or_a_ring:
            return Finding.doubt(LIVE, Basis.LOSSES_OR_A_RING, question=row.phase, piling=row.lost_or_a_ring)
    if piling := table.replay.losses.in_doubt(STEPS, Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK):
        return Finding.doubt(LIVE, Basis.LOSSES_OR_A_RING, question=Phase.RECHECK, piling=piling)
    return None


def _too_few_new_inputs(e: Evidence) -> Finding | None:
    row = e.table.new_inputs
    return _gap_in(row) if row.gap is Gap.TOO_LITTLE and not e.table.replay.growing else None


def _untrimmed_creep(e: Evidence) -> Finding | None:
    if e.untrimmed_creep is None:
        return None
    return _unclear(e.table.new_inputs, ANONYMOUS, "input", e.untrimmed_creep, Basis.UNTRIMMED_CREEP)


def _unread_gpu(e: Evidence) -> Finding | None:
    status = e.main.gpu
    if status is None or any(gauge.resource == "gpu" for gauge in e.table.replay.trends):
        return None
    was_seen = e.first_step is not None and (GPU in e.first_step or GPU_DEVICE in e.first_step)
    if not (was_seen or status.is_used) and e.recording.plan.model is None:
        return None  # the machine has a GPU, and nothing says that this work uses it
    return Finding.doubt(GPU, Basis.UNREAD_GPU)


def _unclear_loads(e: Evidence) -> Finding | None:
    row = e.table.loads
    for gauge, trend in row.trends.items():
        if trend.unclear and trend.rising:
            return _unclear(row, gauge, "load", trend)
    return None


# With one of these, what the steps added cannot be called a cache.
OF_THE_STEPS: list[Check] = [
    broken_run,
    _too_few_repeats,
    _unclear_repeats,
    _unfinished_recheck,
    _unproved_losses,
    _losses_or_a_ring,
    _too_few_new_inputs,
]
OF_THE_REST: list[Check] = [_untrimmed_creep, _unread_gpu, _unclear_loads]


def doubts(e: Evidence, checks: list[Check]) -> list[Finding]:
    """In the order of the protocol."""
    return [finding for check in checks if (finding := check(e))]


def unanswered(e: Evidence) -> Finding | None:
    """An all-clear is earned. Each question that the target allows must have got to its answer."""
    return next((_gap_in(row) for row in e.table.rows if row.gap in (Gap.TOO_LITTLE, Gap.CAPPED)), None)


def _gap_in(row: Row) -> Finding:
    return Finding.doubt(GPU if row.ended == Ending.GPU_MEMORY else LIVE, Basis.GAP, question=row.phase)


def _unclear(
    row: Row, gauge: Judged, per: Per, trend: Trend, basis: Basis = Basis.UNCLEAR_RISE, phase: str | None = None
) -> Finding:
    """The range is that of the rate so far. A rise with no even pace may be nothing, or twice as fast."""
    estimate = Estimate.of(trend) if trend.high else Estimate(trend.rate, 0, 2 * trend.rate)
    return Finding.about(gauge, "inconclusive", per, estimate, basis, question=row.phase, trend=trend, phase=phase)
