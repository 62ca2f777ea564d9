"""The finding `inconclusive`: why a leak cannot be ruled out, and what would settle it."""

from __future__ import annotations

import math
from typing import NamedTuple

from kit.core.evidence import lost, series
from kit.core.evidence.series import EXPLAINS, INPUTS, SHAPES, STEPS
from kit.core.evidence.trend import FEWEST_POINTS, Trend
from kit.core.record.gauges import ANONYMOUS, GPU, GPU_DEVICE, GPU_LIVE, LIVE, Judged
from kit.core.record.recording import Recording
from kit.core.record.words import Ability, Ending, Mark, Per, Phase
from kit.core.units import counted, size

from .caches import cache_findings, why_unsupported
from .evidence import FEWEST_NEW, Evidence, Source
from .failures import MEND_IT, failure
from .findings import Estimate, Finding, quantity, rate
from .leaks import OCCASIONS

# About how long a run that would settle it takes. None of these is ever less than LONGER times this run.
LONGER = 3
STEPS_FOR_A_VERDICT = 200  # a short lap, warmed up and replayed, and a few new inputs
LOADS_FOR_A_VERDICT = 16  # as the reloads get about a third of a budget
ONE_IN = 3  # a phase gets at least about this part of a budget
SUSPICIOUS_BLOCKS = 16  # in one interval; things that start lazily lose fewer

SHARED_DEVICE = "Other processes move that figure too, so it cannot alone prove a leak."
OWN_FIGURE = "Run it where NVML lists this process: on Linux, and in a container with --pid=host."
CHECK_NVML = "Check that `nvidia-smi` works where the kit runs."


class Retry(NamedTuple):
    """How to run again, so that a doubt is settled."""

    words: str
    seconds: int | None = None  # the budget that it asks for


def doubt(e: Evidence, unsupported: list[Finding]) -> Finding | None:
    """The first reason for doubt, in the order of the experiment. `unsupported` are caches with too little evidence."""
    of_new_inputs = doubt_of_steps(e) or _unproved_cache(e, unsupported) or _unclear_new_inputs(e)
    return of_new_inputs or _unread_gpu(e) or _unclear_loads(e) or _stopped_at_the_gpus_cap(e)


def doubt_of_steps(e: Evidence) -> Finding | None:
    """A reason why what the steps added cannot be called a cache."""
    checks = (
        _broken_off,
        _too_few_repeats,
        _unclear_repeats,
        _unfinished_recheck,
        _unproved_losses,
        _losses_or_a_ring,
        _too_few_new_inputs,
    )
    for check in checks:
        if finding := check(e):
            return finding
    return None


def _broken_off(e: Evidence) -> Finding | None:
    end = e.recording.end
    kept = Retry("What was measured until then is kept. A whole run is needed for a verdict.")
    if end is None:
        return _unjudged(e, "The recording has no end: the run was cut off, or is still going.", kept)
    if not end.complete:
        return _unjudged(e, end.detail, Retry(MEND_IT) if failure(e.recording) else kept)
    if e.recording.request.schedule_only:
        return _unjudged(e, "Only the schedule was run.", Retry("Drop --schedule-only to run the whole experiment."))
    return None


def _too_few_repeats(e: Evidence) -> Finding | None:
    if not e.main.can(Ability.REPLAY):
        retry = Retry("Give a target that can repeat its inputs.")
        return _unjudged(e, "The same work could not be done again.", retry)
    finest = e.replay.get(LIVE) or e.replay.get(ANONYMOUS)
    if finest and (finest.flat or finest.rising or finest.falling or e.cleared_by_control(LIVE)):
        return None
    assert e.recording.end
    why = f"Too few steps repeated earlier work, with the same output shapes, to judge. {e.recording.end.detail}"
    return _unjudged(e, why.strip(), _more_room(e, Phase.REPLAY, _seconds_for_laps(e), ", or with smaller shapes"))


def _unclear_repeats(e: Evidence) -> Finding | None:
    for source in (Source.REPLAY, Source.RECHECK):
        for gauge, trend in e.repeats[source].items():
            if trend.falling:
                return _masked(e, source, gauge, trend)
            if trend.unclear and trend.rising and not e.cleared_by_control(gauge):
                return _still_rising(e, source, gauge, trend)
    return None


def _masked(e: Evidence, source: Source, gauge: Judged, trend: Trend) -> Finding:
    why = (
        f"{OCCASIONS[source]}, {e.subject(gauge)} was still falling, by {rate(-trend.rate, gauge.resource, 'step')}. "
        "What is being given back could hide a leak."
    )
    left = series.change(gauge, e.imported, e.main.select(source.phase)[-1]) or 0
    seconds = ONE_IN * _step_seconds(e) * (e.main.count + left / -trend.rate)
    return _unjudged(e, why, _more_room(e, source.phase, seconds, ", to see what is left when it stops"), gauge)


def _still_rising(e: Evidence, source: Source, gauge: Judged, trend: Trend) -> Finding:
    rose = (
        f"{OCCASIONS[source]}, {e.subject(gauge)} rose by {quantity(trend.rise, gauge.resource)} over the last "
        f"{counted(trend.span, 'step')}"
    )
    if gauge.others_move_it:
        return _unclear(gauge, "step", trend, f"{rose}. {SHARED_DEVICE}", Retry(OWN_FIGURE))
    filling = e.growth.filling(source.phase) if gauge in (LIVE, GPU_LIVE) else None
    steps = 0.0
    if filling and (filling.may_hold_more or gauge is GPU_LIVE):
        buffer = filling.largest
        why = f"{rose}. {buffer.name} is still filling, up to {buffer.bound:,} entries, and may hold all of that."
        steps = e.main.count + filling.steps_to_full
    elif trend.too_short:
        why = f"{rose}: evenly, but too little in all to call it a leak."
        steps = series.floor_of(e.main, gauge, "step").total / trend.rate
    else:
        why = f"{rose}: neither steadily enough for a leak, nor levelling off."
    retry = _more_room(e, source.phase, ONE_IN * steps * _step_seconds(e), ", to see whether it stops")
    return _unclear(gauge, "step", trend, why, retry, source.value)


def _unfinished_recheck(e: Evidence) -> Finding | None:
    """It added about as much again, and there was no room to see whether it always does."""
    readings = e.main.select(Phase.RECHECK)
    if len(e.main.select(Phase.RECHECK, Mark.LAP)) >= FEWEST_POINTS or len(readings) <= 1:
        return None
    start, end = readings[-2:]
    for gauge, rise in series.risen(e.main, start, end, e.growth.drifts).items():
        first_time = e.new_inputs.get(gauge)
        if first_time and first_time.rising and rise >= EXPLAINS * first_time.rate * (end.step - start.step):
            amount = quantity(rise, gauge.resource)
            why = f"When the new inputs were run again, {e.subject(gauge)} rose by {amount} again."
            return _unjudged(e, why, _more_room(e, Phase.RECHECK, 0, ", to see whether it always does"), gauge)
    return None


def _unproved_losses(e: Evidence) -> Finding | None:
    for family in (e.growth.lost, e.growth.lost_in_children):
        for phase, axis in ((Phase.REPLAY, STEPS), (Phase.RECHECK, STEPS), (Phase.NEW_INPUTS, INPUTS)):
            running = family.running(axis, phase)
            if not running or running[-1].blocks < SUSPICIOUS_BLOCKS or len(running) >= lost.INTERVALS:
                continue
            why = (
                f"At the end of the {phase} phase, a census found {size(lost.total(running))} in new blocks that "
                "nothing points to. There was no time to see whether they keep piling up."
            )
            return _unjudged(e, why, _more_room(e, phase, 0))
    return None


def _losses_or_a_ring(e: Evidence) -> Finding | None:
    stretches = [
        (STEPS, [Phase.REPLAY]),
        (STEPS, [Phase.RECHECK]),
        (INPUTS, [Phase.NEW_INPUTS]),
        (STEPS, [Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK]),
    ]
    if e.main.has_shapes:
        stretches += [(SHAPES, [Phase.SCHEDULE, Phase.NEW_INPUTS]), (SHAPES, [Phase.SCHEDULE])]
    for family in (e.growth.lost, e.growth.lost_in_children):
        for axis, phases in stretches:
            if piling := family.in_doubt(axis, *phases):
                why = (
                    f"Censuses found {size(piling.bytes)} in new blocks that nothing points to, but blocks of their "
                    "sizes hardly grew in number. A full buffer that keeps its pointers in disguise looks the same."
                )
                return _unjudged(e, why, _more_room(e, phases[-1], 0))
    return None


def _too_few_new_inputs(e: Evidence) -> Finding | None:
    was_cut = e.ending(Phase.NEW_INPUTS) not in (None, Ending.EXHAUSTED)
    if not was_cut or e.out_of_shapes or e.leaks:
        return None
    if e.has_enough_new_work and (e.new_inputs_tried or any(trend.rising for trend in e.new_inputs.values())):
        return None
    why = (
        f"Repeated work does not leak, but there was room for only {counted(e.new_inputs_tried, 'new input')}. "
        f"It takes {FEWEST_NEW} to see whether they do."
    )
    return _unjudged(e, why, _more_room(e, Phase.NEW_INPUTS, _seconds_for_laps(e)))


def _unproved_cache(e: Evidence, unsupported: list[Finding]) -> Finding | None:
    if not unsupported:
        return None
    cache = unsupported[0]
    assert cache.gauge
    why = f"Repeated work does not leak, but {e.subject(cache.gauge)} rose with new work. {why_unsupported(e, cache)}"
    if cache.ran_out_of_guesses:
        retry = Retry("Run it again with --schedule random.")
        return _unjudged(e, f"{why}, and an arena grows for those too.", retry)
    retry = Retry("Give some thousands of different inputs.")
    if e.ending(Phase.NEW_INPUTS) != Ending.EXHAUSTED:
        retry = _more_room(e, Phase.NEW_INPUTS, _seconds_for_laps(e))
    return _unjudged(e, f"{why}, and it takes {FEWEST_NEW} to see whether that stops.", retry, cache.gauge)


def _unclear_new_inputs(e: Evidence) -> Finding | None:
    trend = e.untrimmed_creep
    if trend is None:
        return None
    why = (
        f"Repeated work does not leak. But over the last {counted(trend.span, 'new input')}, resident memory rose by "
        f"{size(trend.rise)}, and there was no room to see whether a trim gives that back."
    )
    return _unclear(ANONYMOUS, "input", trend, why, _more_room(e, Phase.NEW_INPUTS, 0))


def _unread_gpu(e: Evidence) -> Finding | None:
    status = e.main.gpu
    if status is None or any(gauge.resource == "gpu" for gauge in e.replay):
        return None
    was_seen = e.first_step is not None and (GPU in e.first_step or GPU_DEVICE in e.first_step)
    if not (was_seen or status.is_used) and e.recording.plan.model is None:
        return None  # the machine has a GPU, and nothing says that this work uses it
    why = f"The host's memory does not leak, but the GPU's could not be read. {status.problem}".strip()
    return _unjudged(e, why, Retry(status.advice or CHECK_NVML), GPU)


def _stopped_at_the_gpus_cap(e: Evidence) -> Finding | None:
    """Growth that meets the cap within a reading or two looks like one step up, and was never seen to stop."""
    for phase in (Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK, Phase.RELOAD):
        if e.ending(phase) == Ending.GPU_MEMORY and not any(f.kind == "growing-cache" for f in cache_findings(e)):
            why = f"The GPU memory cap ended the {phase} phase, before that memory was seen to level off."
            return _unjudged(e, why, _more_room(e, phase, 0), GPU)
    return None


def _unclear_loads(e: Evidence) -> Finding | None:
    for gauge, trend in e.loads.items():
        if not (trend.unclear and trend.rising):
            continue
        manner = "evenly, but too little in all to call it a leak" if trend.too_short else "unevenly"
        why = (
            f"The steps do not leak. But over the last {counted(trend.span, 'load')}, {e.subject(gauge)} after "
            f"teardown rose by {quantity(trend.rise, gauge.resource)}, {manner}."
        )
        if gauge.others_move_it:
            return _unclear(gauge, "load", trend, why, Retry(f"{SHARED_DEVICE} {OWN_FIGURE}"))
        retry = _more_room(e, Phase.RELOAD, _seconds_for_loads(e), ", to fit more loads")
        return _unclear(gauge, "load", trend, why, retry)
    return None


def _step_seconds(e: Evidence) -> float:
    if not e.main.count:
        return 0
    return float(e.main.nanoseconds.mean()) / 1e9


def _load_seconds(e: Evidence) -> float:
    if e.first_step is None:
        return 0
    return e.first_step.time


def _seconds_for_laps(e: Evidence) -> float:
    return STEPS_FOR_A_VERDICT * _step_seconds(e) + ONE_IN * _load_seconds(e)


def _seconds_for_loads(e: Evidence) -> float:
    return LOADS_FOR_A_VERDICT * _load_seconds(e)


def longer_than(recording: Recording) -> int:
    """The seconds for another look."""
    seconds = recording.request.seconds
    if math.isinf(seconds):
        seconds = max(recording.request.seconds_to_look, math.ceil(recording.end.seconds if recording.end else 0))
    return math.ceil(LONGER * seconds)


def _more_room(e: Evidence, phase: Phase, seconds: float, tail: str = "") -> Retry:
    """`seconds` is an estimate of the budget that would settle it, and `tail` ends the sentence."""
    if e.ending(phase) == Ending.DESCRIPTORS:
        return Retry(f"Run it again with a higher `ulimit -n`{tail}.")
    if e.ending(phase) == Ending.GPU_MEMORY:
        return Retry(f"Run it again with a larger --max-gpu-memory{tail}.")
    if e.ending(phase) != Ending.MEMORY:
        enough = math.ceil(float(f"{max(seconds, longer_than(e.recording)):.2g}"))
        return Retry(f"About {enough} seconds should settle it. Run it again with --seconds {enough}{tail}.", enough)
    if e.in_private_pool:
        switched_off = "Run it again with the library's own allocator switched off"
        return Retry(f"{switched_off}, or else with a larger --max-memory{tail}.")
    return Retry(f"Run it again with a larger --max-memory{tail}.")


def _unclear(gauge: Judged, per: Per, trend: Trend, why: str, retry: Retry, phase: str | None = None) -> Finding:
    """The range is that of the rate so far. A rise with no even pace may be nothing, or twice as fast."""
    estimate = Estimate(trend.rate, 0, 2 * trend.rate)
    if trend.high:
        estimate = Estimate(trend.rate, min(trend.low, trend.rate), max(trend.high, trend.rate))
    words, seconds = retry
    return Finding.about(gauge, "inconclusive", per, estimate, why, words, advice=words, phase=phase, asks_for=seconds)


def _unjudged(e: Evidence, why: str, retry: Retry, gauge: Judged = LIVE) -> Finding:
    if gauge in e.leaks:
        why += f" Until then, repeated work had been adding {rate(e.leaks[gauge].rate, gauge.resource, 'step')}."
    return Finding.about(gauge, "inconclusive", None, Estimate.exactly(0), why, retry.words, asks_for=retry.seconds)
