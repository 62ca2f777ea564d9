"""Findings of a leak: blocks that nothing points to, and growth on repeats, by the clock or from load to load."""

from __future__ import annotations

from dataclasses import replace

from kit.core.evidence import lost
from kit.core.evidence.levels import Evidence
from kit.core.evidence.lost import FOUND_SHARE, LEDGER_AGREES, Piling, trend_of
from kit.core.evidence.rows import Row
from kit.core.evidence.series import EXPLAINS, change
from kit.core.evidence.table import Repeats
from kit.core.evidence.trend import FEWEST_POINTS, FEWEST_TO_GROW, Trend
from kit.core.record.gauges import ANONYMOUS, CHILD_LIVE, COUNTED, LIVE, MAPPED, Judged
from kit.core.record.words import Outcome, Per, Phase, Role
from kit.core.units import MiB

from .findings import Basis, Estimate, Finding

# A phase that was broken off may have been a buffer on its way to full, unless it had shown more than buffers hold.
PLENTY_OF_STEPS, PLENTY_OF_HANDLES, PLENTY_OF_BYTES = 50_000, 200, 512 * MiB
ENOUGH_REPEATS = 1024  # for an answer; what follows only looks for a buffer's end, and the user may stop that
# What later loads leave is taken for all of their steps' leak, or for none, if it is within this share of that.
NEARLY = 1 / 4
ARENA_ERROR = 1 / 10  # an arena rounds each block up, and pages come unevenly


def leak_findings(e: Evidence) -> list[Finding]:
    per_step: dict[Judged, Finding] = {}
    for row in e.repeats:
        for gauge, trend in row.growing.items():
            if gauge not in per_step and (row.ended or _is_plenty(gauge, trend) or _was_accepted(e, row)):
                per_step[gauge] = _per_step(e, row, gauge, trend)
    found = [*per_step.values(), *(_by_clock(e, gauge, trend) for gauge, trend in e.table.idle.growing.items())]
    if not any(finding.lost and finding.phase != Role.CONTROL for finding in found):
        found += _lost_besides(e)
    return sorted(_with_lost_in_children(e, found) + _per_load(e), key=_importance)


def _importance(finding: Finding) -> tuple[bool, bool, bool, float]:
    # A lost thread or descriptor takes some heap with it, and is the cause.
    return finding.per == "load", finding.resource not in COUNTED, finding.per == "input", -finding.amount


def _is_plenty(gauge: Judged, trend: Trend) -> bool:
    plenty = PLENTY_OF_HANDLES if gauge.is_count else PLENTY_OF_BYTES
    return trend.span >= PLENTY_OF_STEPS or trend.rise >= plenty


def _was_accepted(e: Evidence, row: Row) -> bool:
    """The user stopped the replay once it had shown its answer so far."""
    end, laps = e.recording.end, row.readings
    was_stopped = end is not None and end.how in (Outcome.STOPPED, Outcome.INTERRUPTED)
    return was_stopped and row is e.table.replay and laps[-1].step - laps[0].step >= ENOUGH_REPEATS


def _per_step(e: Evidence, row: Repeats, gauge: Judged, trend: Trend) -> Finding:
    if trend.by_census and row.lost:
        return _lost_on_repeats(e, row, row.lost)
    estimate, freed, on_change = Estimate.of(trend), None, None
    if row is e.table.replay:
        freed, on_change = _freed_by_teardown(e, gauge, trend), _needs_change(e, gauge, trend)
    elif row is e.table.recheck:
        estimate = _over_all_inputs(e, gauge, trend) or estimate
    is_lost = row.is_lost(trend) if gauge is LIVE else None
    facts = {"lost": is_lost, "freed_by_teardown": False if is_lost else freed, "needs_shape_change": on_change}
    if gauge is LIVE and (rate := row.true_rate):
        estimate, facts["in_arena"] = Estimate.within(rate, ARENA_ERROR), True
    return Finding.about(gauge, "leak", "step", estimate, Basis.RISE_ON_REPEATS, phase=row.source, trend=trend, **facts)


def _by_clock(e: Evidence, gauge: Judged, trend: Trend) -> Finding:
    is_lost = None
    if gauge is LIVE and (intervals := e.table.replay.losses.intervals(Phase.REPLAY)):
        seconds = intervals[-1].end.time - intervals[0].start.time
        is_lost = lost.total(intervals) >= FOUND_SHARE * trend.rate * seconds
    facts = {"phase": e.table.idle.source, "trend": trend, "lost": is_lost}
    return Finding.about(gauge, "leak", "second", Estimate.of(trend), Basis.RISE_BY_THE_CLOCK, **facts)


def by_census(piling: Piling, per: Per, row: Row, estimate: Estimate | None = None) -> Finding:
    freed = False if piling.outlived_teardown else None
    facts = {"lost": True, "freed_by_teardown": freed, "phase": row.source, "piling": piling}
    return Finding.about(LIVE, "leak", per, estimate or Estimate.of(trend_of(piling)), Basis.LOST_BLOCKS, **facts)


def _lost_on_repeats(e: Evidence, row: Row, piling: Piling) -> Finding:
    average = _over_all_inputs(e, LIVE, trend_of(piling)) if row is e.table.recheck else None
    return by_census(piling, "step", row, average)


def _lost_besides(e: Evidence) -> list[Finding]:
    """Losses that the curves did not show: beneath larger growth that is reachable, or only on new inputs."""
    table = e.table
    for row in (table.replay, table.recheck):
        if row.ended and row.lost:
            return [_lost_on_repeats(e, row, row.lost)]
    if piling := table.lost_throughout:
        estimate = Estimate.of(trend_of(piling, table.replay.trends.get(LIVE)))
        return [replace(by_census(piling, "step", table.replay, estimate), basis=Basis.LOST_THROUGHOUT)]
    if piling := table.new_inputs.lost:
        return [by_census(piling, "input", table.new_inputs)]
    return []


def _with_lost_in_children(e: Evidence, found: list[Finding]) -> list[Finding]:
    """Where their ledgers show the same leak, those give its size."""
    rows = [row for row in (e.table.replay, e.table.recheck, e.table.new_inputs) if row.ended]
    lost_ones = [by_census(row.lost_in_children, row.axis.per, row) for row in rows if row.lost_in_children]
    counted = [replace(each, lost=bool(lost_ones) or None) for each in found if each.gauge is CHILD_LIVE]
    others = [finding for finding in found if finding.gauge is not CHILD_LIVE]
    return others + [replace(finding, in_children=True) for finding in counted or lost_ones[:1]]


def _over_all_inputs(e: Evidence, gauge: Judged, rechecked: Trend) -> Estimate | None:
    """The recheck has only some inputs. The new ones give the rate of traffic, unless a cache adds to theirs."""
    new = e.table.new_inputs
    average, readings = new.trends.get(gauge), e.main.select(Phase.NEW_INPUTS)
    if average is None or average.rate <= 0 or len(readings) < FEWEST_TO_GROW:
        return None
    is_all_lost = gauge is LIVE and new.lost is not None and new.lost.rate >= LEDGER_AGREES * average.rate
    if average.rate >= rechecked.low and not is_all_lost:
        return None
    inputs_a_step = new.tried / max(1, readings[-1].step - readings[0].step)
    return Estimate(average.rate * inputs_a_step, average.low * inputs_a_step, max(average.high, average.rate))


def _per_load(e: Evidence) -> list[Finding]:
    row, found = e.table.loads, []
    for gauge, trend in row.growing.items():
        if not row.ended or _steps_may_cause(e, gauge):
            continue  # that is no fault of the loads, and the replay's own doubt is reported
        is_lost = None
        if gauge is LIVE and (lost_bytes := lost.lost_in_reloads(e.main)) is not None:
            is_lost = lost_bytes >= FOUND_SHARE * trend.rise
        facts = {"freed_by_teardown": False, "lost": is_lost, "phase": row.source, "trend": trend}
        found.append(Finding.about(gauge, "leak", "load", Estimate.of(trend), Basis.RISE_BY_THE_LOAD, **facts))
    return found


def _steps_may_cause(e: Evidence, gauge: Judged) -> bool:
    """Whether the replay left a rise open. A library's own pool shows in the mappings first, and as resident later."""
    gauges = (gauge, MAPPED) if gauge is ANONYMOUS else (gauge,)
    return any(trend.unclear and trend.rising for each, trend in e.table.replay.trends.items() if each in gauges)


def _freed_by_teardown(e: Evidence, gauge: Judged, trend: Trend) -> bool | None:
    leaked = e.leaked(gauge, e.loaded)
    left = change(gauge, e.imported, e.torn_down)
    dropped = change(gauge, e.torn_down, e.loaded)
    if left is None or dropped is None or not leaked:
        return None
    if left < EXPLAINS * leaked:
        return True
    if dropped < EXPLAINS * leaked:
        return False

    # The model's own memory dwarfs the leak. But if teardown frees it, the steps of later loads leave nothing.
    later = e.table.loads.readings[1:]
    if len(later) < FEWEST_POINTS or later[-1].step == later[0].step:
        return None
    expected = trend.rate * (later[-1].step - later[0].step)
    share = (change(gauge, later[0], later[-1]) or 0) / expected
    if abs(share) < NEARLY and not trend.stairs:
        return True
    if abs(share - 1) < NEARLY:
        return False
    return None


def _needs_change(e: Evidence, gauge: Judged, trend: Trend) -> bool | None:
    if len(e.main.lap(Phase.REPLAY)) == 1:
        return False
    alone = e.table.one_input.trends.get(gauge)
    if alone is None:
        return None
    if alone.growing or (alone.rise > 0 and alone.rise >= EXPLAINS * trend.rate * alone.span):
        return False
    long_enough = not trend.stairs or alone.span >= trend.span
    if alone.flat and alone.limit < EXPLAINS * trend.rate and long_enough:
        return True
    return None
