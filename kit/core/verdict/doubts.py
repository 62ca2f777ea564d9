"""The finding `inconclusive`: the reason why a leak cannot be ruled out."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kit.core.evidence import lost, series
from kit.core.evidence.levels import Evidence
from kit.core.evidence.rows import Gap, Row
from kit.core.evidence.series import EXPLAINS, STEPS
from kit.core.evidence.trend import FEWEST_POINTS, State, Trend
from kit.core.record.gauges import ANONYMOUS, GPU, GPU_DEVICE, LIVE, Judged
from kit.core.record.words import Ending, Per, Phase

from .caches import is_slight
from .failures import failure
from .findings import Basis, Estimate, Finding

SUSPICIOUS_BLOCKS = 16  # in one interval; things that start lazily lose fewer

Check = Callable[[Evidence], Iterator[Finding]]


def broken_run(e: Evidence) -> Iterator[Finding]:
    end = e.recording.end
    if failure(e.recording):
        yield Finding.doubt(LIVE, Basis.FAILURE)
    elif end is None or not end.complete or e.recording.request.schedule_only:
        yield Finding.doubt(LIVE, Basis.BROKEN_RUN)


def _too_few_repeats(e: Evidence) -> Iterator[Finding]:
    gap = e.table.replay.gap
    if gap is Gap.NO_WAY or (gap is Gap.TOO_LITTLE and not e.cleared_by_control(LIVE)):
        yield _gap_in(e.table.replay)


def _unclear_repeats(e: Evidence) -> Iterator[Finding]:
    for row in (e.table.replay, e.table.recheck):
        for gauge, trend in row.trends.items():
            if trend.falling:  # what is being given back could hide a leak
                yield Finding.doubt(gauge, Basis.FALL, question=row.phase, trend=trend)
            elif trend.unclear and trend.rising and not e.cleared_by_control(gauge):
                yield _unclear(row, gauge, "step", trend, phase=None if gauge.others_move_it else row.source)


def _unfinished_recheck(e: Evidence) -> Iterator[Finding]:
    """It added about as much again, and there was no room to see whether it always does."""
    readings = e.main.select(Phase.RECHECK)
    if len(e.table.recheck.readings) >= FEWEST_POINTS or len(readings) <= 1:
        return
    start, end = readings[-2:]
    for gauge, rise in series.risen(e.main, start, end, e.table.drifts).items():
        first_time = e.table.new_inputs.trends.get(gauge)
        if first_time and first_time.rising and rise >= EXPLAINS * first_time.rate * (end.step - start.step):
            again = Trend(State.UNCLEAR, end.step - start.step, rise)
            yield Finding.doubt(gauge, Basis.RISE_AGAIN, question=Phase.RECHECK, trend=again)


def _unproved_losses(e: Evidence) -> Iterator[Finding]:
    for row in (e.table.replay, e.table.recheck, e.table.new_inputs):
        for family in (row.losses, row.childrens_losses):
            running = family.running(row.axis, row.phase)
            if running and running[-1].blocks >= SUSPICIOUS_BLOCKS and len(running) < lost.INTERVALS:
                piling = lost.piling_of(running, row.axis)
                yield Finding.doubt(LIVE, Basis.UNPROVED_LOSSES, question=row.phase, piling=piling)


def _losses_or_a_ring(e: Evidence) -> Iterator[Finding]:
    table = e.table
    for row in (table.replay, table.recheck, table.new_inputs):
        if row.lost_or_a_ring:
            yield Finding.doubt(LIVE, Basis.LOSSES_OR_A_RING, question=row.phase, piling=row.lost_or_a_ring)
    if piling := table.replay.losses.in_doubt(STEPS, Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK):
        yield Finding.doubt(LIVE, Basis.LOSSES_OR_A_RING, question=Phase.RECHECK, piling=piling)


def _untrimmed_creep(e: Evidence) -> Iterator[Finding]:
    if e.untrimmed_creep:
        yield _unclear(e.table.new_inputs, ANONYMOUS, "input", e.untrimmed_creep, Basis.UNTRIMMED_CREEP)


def _unread_gpu(e: Evidence) -> Iterator[Finding]:
    status = e.main.gpu
    if status is None or any(gauge.resource == "gpu" for gauge in e.table.replay.trends):
        return
    was_seen = e.first_step is not None and (GPU in e.first_step or GPU_DEVICE in e.first_step)
    if not (was_seen or status.is_used) and e.recording.plan.model is None:
        return  # the machine has a GPU, and nothing says that this work uses it
    yield Finding.doubt(GPU, Basis.UNREAD_GPU)


def _unclear_loads(e: Evidence) -> Iterator[Finding]:
    row = e.table.loads
    for gauge, trend in row.trends.items():
        if trend.unclear and trend.rising:
            yield _unclear(row, gauge, "load", trend)


# With one of these, what the steps added cannot be called a cache.
OF_THE_STEPS: list[Check] = [
    broken_run,
    _too_few_repeats,
    _unclear_repeats,
    _unfinished_recheck,
    _unproved_losses,
    _losses_or_a_ring,
]
OF_THE_REST: list[Check] = [_untrimmed_creep, _unread_gpu, _unclear_loads]


def doubts(e: Evidence, checks: list[Check]) -> list[Finding]:
    """In the order of the protocol."""
    return [finding for check in checks for finding in check(e)]


def unanswered(e: Evidence) -> Finding | None:
    """An all-clear is earned. Each question that the target allows must have got to its answer."""
    return next((_gap_in(row) for row in e.table.rows if row.gap in (Gap.TOO_LITTLE, Gap.CAPPED)), None)


def too_early_to_tell(e: Evidence, cache: Finding) -> Finding:
    assert cache.gauge
    if cache.trend and is_slight(cache):  # its pace is known, so it can be held against a gate's limit
        return _unclear(e.table.new_inputs, cache.gauge, "input", cache.trend, Basis.SLIGHT_CACHE)
    return Finding.doubt(cache.gauge, Basis.UNSUPPORTED_CACHE, cache=cache)


def _gap_in(row: Row) -> Finding:
    return Finding.doubt(GPU if row.ended == Ending.GPU_MEMORY else LIVE, Basis.GAP, question=row.phase)


def _unclear(
    row: Row, gauge: Judged, per: Per, trend: Trend, basis: Basis = Basis.UNCLEAR_RISE, phase: str | None = None
) -> Finding:
    """The range is that of the rate so far. A rise with no even pace may be nothing, or twice as fast."""
    estimate = Estimate.of(trend) if trend.high else Estimate(trend.rate, 0, 2 * trend.rate)
    return Finding.about(gauge, "inconclusive", per, estimate, basis, question=row.phase, trend=trend, phase=phase)
