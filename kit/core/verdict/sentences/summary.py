"""The answer in a few lines: what grows and how fast, what holds it, and what to do."""

from __future__ import annotations

from collections.abc import Sequence

from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import STEPS
from kit.core.record.gauges import COUNTED
from kit.core.record.recording import Recording
from kit.core.record.words import Kind, Mark
from kit.core.units import GiB, duration, roughly, size
from kit.core.verdict.amounts import MANY_HANDLES, WHERE, milestone, rate
from kit.core.verdict.findings import Basis, Finding
from kit.core.verdict.forecast import Forecast
from kit.core.verdict.growth import seconds_a_call

from .cause import cause
from .forecast import call, calls, what_fills, where_it_stops
from .words import joined

MOST_WORDS = 60
RESTART_AT = 0.6  # of the way to the limit
TITLES: dict[Kind, str] = {
    "leak": "Leak",
    "inconclusive": "Inconclusive",
    "growing-cache": "Growing cache",
    "bounded-cache": "Bounded cache",
    "allocator-retention": "Allocator retention",
    "one-time": "One-time",
}

Line = Sequence[str]  # its sentences, the most needed first


def lines_of(finding: Finding, evidence: Line, e: Evidence, forecast: Forecast | None, leads: bool) -> list[Line]:
    """A doubt that has no amount is told by its evidence. Only the finding that `leads` quotes the forecast."""
    first = [f"{TITLES[finding.kind]}: {evidence[0]}", *evidence[1:]]
    if finding.amount or finding.kind != "inconclusive":
        start = f"{TITLES[finding.kind]}: {_amount(finding, e.recording)}"
        first = [start + _where_it_leads(finding, e, forecast, leads)]
    return [first, cause(finding, e), [finding.advice]]


def peak_in_words(forecast: Forecast | None, recording: Recording) -> str:
    """For a run that nothing grows in."""
    if forecast is None or not forecast.levels_off:
        return ""
    is_over = forecast.reaches_given_after is not None
    over = f", which is over {size(recording.request.given or 0)}" if is_over else ""
    return f" Memory peaks near {size(forecast.curve.plateau)}{over}."


def restart_advice(finding: Finding, forecast: Forecast | None, recording: Recording) -> str:
    if forecast is None or (finding.kind, finding.per) != ("leak", "step") or not recording.request.is_of_a_server:
        return ""
    count = _times_to_the_limit(finding, recording)
    if finding.is_by_the_call:
        count = forecast.curve.reaches(recording.request.given or forecast.curve.at(0).amount + GiB)
    return f"Until then, restart each worker after {roughly(RESTART_AT * count)} requests." if count else ""


def within_the_limit(lines: Sequence[Line]) -> list[str]:
    """Later sentences go first, and then the ends of the first ones."""
    kept = [[sentence for sentence in line if sentence] for line in lines if any(line)]
    while sum(len(joined(line).split()) for line in kept) > MOST_WORDS:
        line = max(kept, key=lambda line: (len(line) > 1, len(joined(line).split())))
        if len(line) > 1:
            line.pop()
        else:
            line[0] = " ".join([*line[0].split()[:-2], "..."])
    return [joined(line) for line in kept]


def _unit(finding: Finding, recording: Recording) -> str:
    units = {"step": call(recording), "input": "new shape" if recording.plan.model else "new input", "load": "load"}
    return units.get(str(finding.per), "")


def _amount(finding: Finding, recording: Recording) -> str:
    amount = rate(finding.amount, finding.resource, finding.per, _unit(finding, recording))
    if finding.basis is Basis.RISE_ON_OUTPUT_SHAPES:
        amount = finding.amount_text
    if ceiling := finding.ceiling:
        unit = "new " * (ceiling.axis is not STEPS) + what_fills(ceiling.axis, recording)
        amount = rate(ceiling.rate, finding.resource, ceiling.axis.per, unit)
    if finding.resource not in ("heap", *COUNTED):
        amount += f", {WHERE[finding.resource]}"
    return f"still rising by {amount}" if finding.kind == "inconclusive" else amount


def _where_it_leads(finding: Finding, e: Evidence, forecast: Forecast | None, leads: bool) -> str:
    """The rest of the line, from the punctuation after the amount."""
    recording, given = e.recording, e.recording.request.given
    if forecast and finding.ceiling:
        verb = "levels off" if finding.kind == "bounded-cache" else "stops only"
        if forecast.per_call:
            return f". It {verb} at {size(finding.ceiling.size)}."
        return f". It {verb} {where_it_stops(finding.ceiling, forecast, recording)}."
    if finding.per is None:
        return "." + (peak_in_words(forecast, recording) if leads else "")
    is_by_the_clock = finding.per == "second" and finding.resource in WHERE and finding.resource != "gpu"
    if forecast is None or not (finding.is_by_the_call or (is_by_the_clock and given)):
        return _by_its_own_pace(finding, recording)
    if not leads or not forecast.per_call:
        return "."
    which = f", which pins {size(finding.pins)} of freed memory and so" if finding.pins else ", which"
    may_stop = finding.kind == "growing-cache" and forecast.levels_off is None
    if forecast.reaches_given_after is None and may_stop:
        return ". The runtime's caches have a limit, which the run did not reach."
    if forecast.reaches_given_after is None:
        return f"{which} takes memory to {size(forecast.peak)} in {calls(forecast.calls, recording)}."
    if not (after := forecast.reaches_given_after):
        return f", and it has reached {size(given or 0)} already."
    when = duration(after * seconds_a_call(e)) if is_by_the_clock else calls(after, recording)
    return (
        f"{which} reaches {size(given or 0)} after {when}" + ", unless the runtime's limit comes first" * may_stop + "."
    )


def _by_its_own_pace(finding: Finding, recording: Recording) -> str:
    """For what the forecast of RSS does not cover: a watch, a log, loads, handles and the GPU."""
    times, unit = _times_to_the_limit(finding, recording), _unit(finding, recording)
    if times is None:
        return "."
    given = _limit_on(finding, recording)
    if not times:
        return f", and it has reached {size(given or 0)} already."
    after = duration(times) if finding.per == "second" else f"{roughly(times)} {unit}{'s' * (round(times) != 1)}"
    effect = f"reaches {size(given)}" if given else f"adds {milestone(finding.amount, finding.resource)[0]}"
    return f", which {effect} after {after}."


def _limit_on(finding: Finding, recording: Recording) -> int | None:
    """A limit on memory does not count handles, or address space."""
    return None if finding.resource in (*COUNTED, "mappings") else recording.request.given


def _times_to_the_limit(finding: Finding, recording: Recording) -> float | None:
    """In the unit of its `per`. Without a limit of the user's, it is to a level that hurts."""
    if finding.amount <= 0:
        return None
    given, main = _limit_on(finding, recording), recording.main
    if given is None:
        return max(1, (MANY_HANDLES if finding.resource in COUNTED else GiB) / finding.amount)
    start = main.first(Mark.FIRST_STEP) or main.readings[-1]
    level = start.level(finding.gauge) if finding.resource == "gpu" and finding.gauge else start.rss
    return max(0, given - (level or 0)) / finding.amount
