"""Findings of a leak: growth on repeated work, by the clock or from load to load, and blocks that nothing points to."""

from __future__ import annotations

from dataclasses import replace

from kit.core.evidence import containers, lost, series
from kit.core.evidence.growth import Growth
from kit.core.evidence.lost import FOUND_SHARE, LEDGER_AGREES, Piling, trend_of
from kit.core.evidence.series import EXPLAINS, INPUTS, STEPS, change
from kit.core.evidence.trend import FEWEST_POINTS, FEWEST_TO_GROW, Trend
from kit.core.record.gauges import ANONYMOUS, CHILD_LIVE, COUNTED, LIVE, MAPPED, Judged
from kit.core.record.words import Outcome, Per, Phase
from kit.core.units import MiB, counted, duration, size

from .evidence import Evidence, Source
from .findings import Estimate, Finding, milestone, quantity

# A phase that was broken off may have been a buffer on its way to full, unless it had shown more than buffers hold.
PLENTY_OF_STEPS, PLENTY_OF_HANDLES, PLENTY_OF_BYTES = 50_000, 200, 512 * MiB
ENOUGH_REPEATS = 1024  # for an answer; what follows only looks for a buffer's end, and the user may stop that
# What later loads leave is taken for all of their steps' leak, or for none, if it is within this share of that.
NEARLY = 1 / 4
SECONDS_IN_A_DAY = 86_400

OCCASIONS = {
    Source.REPLAY: "While the same inputs were replayed",
    Source.RECHECK: "While the new inputs were run again",
    Source.CONTROL: "With the runtime's caches off, which hid it, and the same inputs replayed",
}
ON_CHANGE = {
    True: " It comes only when the input changes: one input, repeated, added nothing.",
    False: " It does not need a change of shape: one input, repeated, added too.",
    None: "",
}
FREED_BY_TEARDOWN = {
    True: "Teardown frees it, so something still refers to it; but a service never gets there.",
    False: "Teardown does not free it.",
    None: "The run could not tell whether teardown frees it.",
}
UNTESTED = "No teardown could test them, so this assumes that the program does not keep its pointers in disguise."


def leak_findings(e: Evidence) -> list[Finding]:
    per_step: dict[Judged, Finding] = {}
    for source, trends in e.repeats.items():
        for gauge, trend in series.growing(trends).items():
            if gauge not in per_step and (e.finished(source) or _is_plenty(gauge, trend) or _was_accepted(e, source)):
                per_step[gauge] = _per_step(e, source, gauge, trend)
    found = [*per_step.values(), *(_by_clock(e, gauge, trend) for gauge, trend in e.growth.by_clock.items())]
    found += _lost_besides(e, found)
    found = _with_lost_in_children(e, found)
    return sorted(found + _per_load(e), key=_importance)


def _importance(finding: Finding) -> tuple[bool, bool, bool, float]:
    # A lost thread or descriptor takes some heap with it, and is the cause.
    return finding.per == "load", finding.resource not in COUNTED, finding.per == "input", -finding.amount


def _is_plenty(gauge: Judged, trend: Trend) -> bool:
    plenty = PLENTY_OF_HANDLES if gauge.is_count else PLENTY_OF_BYTES
    return trend.span >= PLENTY_OF_STEPS or trend.rise >= plenty


def _was_accepted(e: Evidence, source: Source) -> bool:
    """The user stopped the replay once it had shown its answer so far."""
    end, laps = e.recording.end, e.main.select(Phase.REPLAY)
    was_stopped = end is not None and end.how in (Outcome.STOPPED, Outcome.INTERRUPTED)
    return was_stopped and source is Source.REPLAY and laps[-1].step - laps[0].step >= ENOUGH_REPEATS


def _estimate(trend: Trend) -> Estimate:
    return Estimate(trend.rate, min(trend.low, trend.rate), max(trend.high, trend.rate))


def _per_step(e: Evidence, source: Source, gauge: Judged, trend: Trend) -> Finding:
    growth = e.growth_in(source)
    if trend.by_census and (piling := growth.piling(source.phase)):
        return _lost_on_repeats(e, source, piling)
    manner = ", in stairs," if trend.stairs else ""
    evidence = (
        f"{OCCASIONS[source]}, {e.subject(gauge)} rose by {quantity(trend.rise, gauge.resource)} over "
        f"{counted(trend.span, 'step')}{manner} and had not stopped at the end."
    )
    is_lost = growth.is_lost(source.phase, trend) if gauge is LIVE else None
    if not is_lost and not e.work_is_uneven:
        evidence += " A cache would have stopped, as nothing was new."
    estimate = _estimate(trend)
    freed = on_change = None
    if source is Source.REPLAY:
        freed = _freed_by_teardown(e, gauge, trend)
        on_change = _needs_change(e, gauge, trend)
        evidence += ON_CHANGE[on_change]
    elif source is Source.RECHECK:
        evidence += " The inputs of the first lap do not set it off."
        estimate = _over_all_inputs(e, gauge, trend) or estimate
    if is_lost:
        freed = False
    meaning = f"{_projection(estimate.amount, gauge, 'call')} {FREED_BY_TEARDOWN[freed]}"
    facts = {"freed_by_teardown": freed, "needs_shape_change": on_change, "phase": source.value}
    finding = Finding.about(gauge, "leak", "step", estimate, evidence, meaning, **facts)
    if gauge is LIVE:
        return _with_reach(finding, growth, source.phase, is_lost, trend.span)
    return finding


def _with_reach(finding: Finding, growth: Growth, phase: Phase, is_lost: bool | None, steps: float) -> Finding:
    """Say whether anything points to a heap leak."""
    if is_lost:
        evidence = f"{finding.evidence} A census of the heap found that nothing points to these blocks."
        return replace(finding, evidence=evidence, lost=True)
    evidence = finding.evidence
    holder = containers.holder(growth.process.containers.get(phase))
    if is_lost is False:
        evidence += " A census of the heap found that it is still reachable."
    entries = holder.entries if holder else steps
    meaning = f"It is a leak, or a buffer of more than {entries:,.0f} entries. {finding.meaning}"
    return replace(finding, evidence=evidence, meaning=meaning, lost=is_lost)


def _by_clock(e: Evidence, gauge: Judged, trend: Trend) -> Finding:
    waits = e.main.select(Phase.IDLE)
    evidence = f"In {trend.span:.1f} s, {e.subject(gauge)} rose by {quantity(trend.rise, gauge.resource)}"
    if series.pace(gauge, waits[0], waits[-1]) > 0:
        evidence += ". It went on with no steps at all, so a timer or a background thread is at work."
    else:
        evidence += ", at a pace that followed the clock and not the steps."
    meaning = f"That is {quantity(trend.rate * SECONDS_IN_A_DAY, gauge.resource)} a day, whatever the traffic."
    if gauge is MAPPED:
        meaning += " It is address space, which takes memory only where it is touched."
    finding = Finding.about(gauge, "leak", "second", _estimate(trend), evidence, meaning, phase=Phase.IDLE.value)
    if gauge is not LIVE:
        return finding
    intervals = e.growth.lost.intervals(Phase.REPLAY)
    if not intervals:
        return finding
    seconds = intervals[-1].end.time - intervals[0].start.time
    is_lost = lost.total(intervals) >= FOUND_SHARE * trend.rate * seconds
    if is_lost or containers.holder(e.main.containers.get(Phase.REPLAY)):
        return _with_reach(finding, e.growth, Phase.REPLAY, is_lost, 0)
    return replace(finding, lost=False)


def _lost_on_repeats(e: Evidence, source: Source, piling: Piling) -> Finding:
    average = None
    if source is Source.RECHECK:
        average = _over_all_inputs(e, LIVE, trend_of(piling))
    return by_census(piling, "step", OCCASIONS[source], source.value, average)


def by_census(
    piling: Piling, per: Per, occasion: str, phase: str, estimate: Estimate | None = None, outlook: str = ""
) -> Finding:
    estimate = estimate or _estimate(trend_of(piling))
    unit = "new input" if per == "input" else "step"
    evidence = (
        f"{occasion}, censuses of the heap kept finding more blocks that nothing points to: "
        f"{counted(piling.blocks, 'block')}, of {size(piling.bytes)} in all, "
        f"over {duration(piling.span) if per == 'second' else counted(piling.span, unit)}."
    )
    teardown = FREED_BY_TEARDOWN[False] if piling.outlived_teardown else UNTESTED
    meaning = f"{outlook or _projection(estimate.amount, LIVE, 'call' if per == 'step' else unit)} {teardown}"
    if piling.whole is None:
        meaning = f"It loses at least this much, since stale pointers hide some blocks. {meaning}"
    elif piling.whole > piling.bytes:
        evidence += f" Stale pointers hide some: all blocks of their sizes gained about {size(piling.whole)}."
    freed = False if piling.outlived_teardown else None
    facts = {"lost": True, "freed_by_teardown": freed, "phase": phase, "rests_on_census": True}
    return Finding.about(LIVE, "leak", per, estimate, evidence, meaning, **facts)


def _lost_besides(e: Evidence, found: list[Finding]) -> list[Finding]:
    """Losses that the curves did not show: beneath larger growth that is reachable, or only on new inputs."""
    if any(finding.lost and finding.phase != Source.CONTROL for finding in found):
        return []
    for source in (Source.REPLAY, Source.RECHECK):
        if e.finished(source) and (piling := e.growth.piling(source.phase)):
            return [_lost_on_repeats(e, source, piling)]
    # A replay too short for a proof of its own, whose losses went on after it.
    throughout = e.growth.lost.piling(STEPS, Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK)
    if throughout and e.growth.lost.running(STEPS, Phase.REPLAY):
        estimate = _estimate(trend_of(throughout, e.replay.get(LIVE)))
        return [by_census(throughout, "step", "On repeated and new inputs alike", Source.REPLAY.value, estimate)]
    if piling := e.lost_on_new_inputs:
        return [by_census(piling, "input", "As new inputs came", Phase.NEW_INPUTS.value)]
    return []


def _with_lost_in_children(e: Evidence, found: list[Finding]) -> list[Finding]:
    """Where their ledgers show the same leak, those give its size."""
    lost_ones = _lost_in_children(e)
    counted_ones = [finding for finding in found if finding.gauge is CHILD_LIVE]
    others = [finding for finding in found if finding.gauge is not CHILD_LIVE]
    if not counted_ones:
        return others + lost_ones
    return others + [replace(finding, in_children=True, lost=bool(lost_ones) or None) for finding in counted_ones]


def _lost_in_children(e: Evidence) -> list[Finding]:
    family = e.growth.lost_in_children
    occasions: list[tuple[Phase, Per, Piling | None]] = [
        (Phase.REPLAY, "step", family.piling(STEPS, Phase.REPLAY)),
        (Phase.RECHECK, "step", family.piling(STEPS, Phase.RECHECK)),
        (Phase.NEW_INPUTS, "input", family.piling(INPUTS, Phase.NEW_INPUTS)),
    ]
    for phase, per, piling in occasions:
        if piling and phase in e.main.phases:
            return [replace(by_census(piling, per, "In child processes", phase.value), in_children=True)]
    return []


def _over_all_inputs(e: Evidence, gauge: Judged, rechecked: Trend) -> Estimate | None:
    """The recheck has only some inputs. The new ones give the rate of traffic, unless a cache adds to theirs."""
    average, readings = e.new_inputs.get(gauge), e.main.select(Phase.NEW_INPUTS)
    if average is None or average.rate <= 0 or len(readings) < FEWEST_TO_GROW:
        return None
    lost_then = e.lost_on_new_inputs if gauge is LIVE else None
    if average.rate >= rechecked.low and not (lost_then and lost_then.rate >= LEDGER_AGREES * average.rate):
        return None
    inputs_a_step = (readings[-1].inputs - readings[0].inputs) / max(1, readings[-1].step - readings[0].step)
    return Estimate(average.rate * inputs_a_step, average.low * inputs_a_step, max(average.high, average.rate))


def _per_load(e: Evidence) -> list[Finding]:
    if Phase.RELOAD not in e.main.phases:
        return []
    found = []
    for gauge, trend in series.growing(e.loads).items():
        if _steps_may_cause(e, gauge):
            continue  # that is no fault of the loads, and the replay's own doubt is reported
        evidence = (
            f"After each teardown, {e.subject(gauge)} was higher than after the one before: "
            f"{quantity(trend.rise, gauge.resource)} over the last {counted(trend.span, 'load')}."
        )
        is_lost = None
        if gauge is LIVE and (lost_bytes := lost.lost_in_reloads(e.main)) is not None:
            is_lost = lost_bytes >= FOUND_SHARE * trend.rise
            evidence += " Nothing points to it." if is_lost else " It is still reachable."
        meaning = f"{_projection(trend.rate, gauge, 'load')} A process that loads once never notices."
        facts = {"freed_by_teardown": False, "lost": is_lost, "phase": Phase.RELOAD.value}
        found.append(Finding.about(gauge, "leak", "load", _estimate(trend), evidence, meaning, **facts))
    return found


def _steps_may_cause(e: Evidence, gauge: Judged) -> bool:
    """Whether the replay left a rise open. A library's own pool shows in the mappings first, and as resident later."""
    gauges = (gauge, MAPPED) if gauge is ANONYMOUS else (gauge,)
    trends = [e.replay[each] for each in gauges if each in e.replay]
    return any(trend.unclear and trend.rising for trend in trends)


def _projection(amount: float, gauge: Judged, unit: str) -> str:
    level, count = milestone(amount, gauge.resource)
    return f"That is {level} after {count} {unit}s."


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
    later = e.teardowns[1:]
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
    alone = e.growth.on_repeats(Phase.ONE_INPUT).get(gauge)
    if alone is None:
        return None
    if alone.growing or (alone.rise > 0 and alone.rise >= EXPLAINS * trend.rate * alone.span):
        return False
    long_enough = not trend.stairs or alone.span >= trend.span
    if alone.flat and alone.limit < EXPLAINS * trend.rate and long_enough:
        return True
    return None
