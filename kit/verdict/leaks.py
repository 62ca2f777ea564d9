"""Findings of a leak: growth on repeated work, or from one load to the next."""

from __future__ import annotations

from ..record.gauges import COUNTED, Judged
from ..record.words import Phase
from ..units import MiB, counted
from . import series
from .evidence import Evidence, Source
from .findings import Estimate, Finding, milestone, quantity, rate
from .series import MOST, change
from .trend import FEWEST_POINTS, FEWEST_TO_GROW, Trend

# A phase that was broken off may have been a buffer on its way to full, unless it had shown more than buffers hold.
PLENTY_OF_STEPS, PLENTY_OF_HANDLES, PLENTY_OF_BYTES = 50_000, 200, 512 * MiB
# What later loads leave is taken for all of their steps' leak, or for none, if it is within this share of that.
NEARLY = 1 / 4

OCCASIONS = {
    Source.REPLAY: "While the same inputs were replayed",
    Source.RECHECK: "While the inputs that had added most were replayed",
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


def leak_findings(e: Evidence) -> list[Finding]:
    per_step: dict[Judged, Finding] = {}
    for source, trends in e.repeats.items():
        for gauge, trend in series.growing(trends).items():
            if gauge not in per_step and (e.finished(source) or _is_plenty(gauge, trend)):
                per_step[gauge] = _per_step(e, source, gauge, trend)
    return sorted([*per_step.values(), *_per_load(e)], key=_importance)


def _importance(finding: Finding) -> tuple[bool, bool, float]:
    # A lost thread or descriptor takes some heap with it, and is the cause.
    return finding.per != "step", finding.resource not in COUNTED, -finding.amount


def _is_plenty(gauge: Judged, trend: Trend) -> bool:
    plenty = PLENTY_OF_HANDLES if gauge.is_count else PLENTY_OF_BYTES
    return trend.span >= PLENTY_OF_STEPS or trend.rise >= plenty


def _per_step(e: Evidence, source: Source, gauge: Judged, trend: Trend) -> Finding:
    manner = ", in stairs," if trend.stairs else ""
    evidence = (
        f"{OCCASIONS[source]}, {gauge.subject} rose by {quantity(trend.rise, gauge.resource)} over "
        f"{counted(trend.span, 'step')}{manner} and had not stopped at the end. "
        "A cache would have stopped, as nothing was new."
    )
    estimate = Estimate(trend.rate, trend.low, trend.high)
    freed = on_change = None
    if source is Source.REPLAY:
        freed = _freed_by_teardown(e, gauge, trend)
        on_change = _needs_change(e, gauge, trend)
        evidence += ON_CHANGE[on_change]
    elif source is Source.RECHECK and (average := _over_all_inputs(e, gauge, trend)):
        evidence += f" Only some inputs set it off, and those lose {rate(trend.rate, gauge.resource, 'step')}."
        estimate = average
    meaning = f"{_projection(estimate.amount, gauge, 'call')} {FREED_BY_TEARDOWN[freed]}"
    return Finding.about(
        gauge,
        "leak",
        "step",
        estimate,
        evidence,
        meaning,
        freed_by_teardown=freed,
        needs_shape_change=on_change,
        phase=source.value,
    )


def _over_all_inputs(e: Evidence, gauge: Judged, rechecked: Trend) -> Estimate | None:
    """The recheck picks the worst inputs, so the new inputs give the rate that traffic would have, if it is lower."""
    average, readings = e.new_inputs.get(gauge), e.main.select(Phase.NEW_INPUTS)
    if average is None or not 0 < average.rate < rechecked.low or len(readings) < FEWEST_TO_GROW:
        return None
    inputs_a_step = (readings[-1].inputs - readings[0].inputs) / (readings[-1].step - readings[0].step)
    return Estimate(average.rate * inputs_a_step, average.low * inputs_a_step, max(average.high, average.rate))


def _per_load(e: Evidence) -> list[Finding]:
    if Phase.RELOAD not in e.main.phases:
        return []
    found = []
    for gauge, trend in series.growing(e.loads).items():
        replayed = e.replay.get(gauge)
        if replayed and replayed.unclear and replayed.rising:
            continue  # growth that the steps may be causing is no fault of the loads
        evidence = (
            f"After each teardown, {gauge.subject} was higher than after the one before: "
            f"{quantity(trend.rise, gauge.resource)} over the last {counted(trend.span, 'load')}."
        )
        meaning = f"{_projection(trend.rate, gauge, 'load')} A process that loads once never notices."
        estimate = Estimate(trend.rate, trend.low, trend.high)
        facts = {"freed_by_teardown": False, "phase": Phase.RELOAD.value}
        found.append(Finding.about(gauge, "leak", "load", estimate, evidence, meaning, **facts))
    return found


def _projection(amount: float, gauge: Judged, unit: str) -> str:
    level, count = milestone(amount, gauge.resource)
    return f"That is {level} after {count} {unit}s."


def _freed_by_teardown(e: Evidence, gauge: Judged, trend: Trend) -> bool | None:
    leaked = e.leaked(gauge, e.loaded)
    left = change(gauge, e.imported, e.torn_down)
    dropped = change(gauge, e.torn_down, e.loaded)
    if left is None or dropped is None or not leaked:
        return None
    if left < MOST * leaked:
        return True
    if dropped < MOST * leaked:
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
    alone = series.on_repeats(e.main, Phase.ONE_INPUT).get(gauge)
    if alone is None:
        return None
    if alone.growing or (alone.rise > 0 and alone.rise >= MOST * trend.rate * alone.span):
        return False
    long_enough = not trend.stairs or alone.span >= trend.span
    if alone.flat and alone.limit < MOST * trend.rate and long_enough:
        return True
    return None
