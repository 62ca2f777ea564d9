"""Why a run is inconclusive, and what would settle it."""

from __future__ import annotations

import math

from kit.core.evidence import series
from kit.core.evidence.course import FEWEST_POINTS
from kit.core.evidence.levels import Evidence
from kit.core.evidence.rows import Gap
from kit.core.evidence.table import FEWEST_LOADS, FEWEST_NEW
from kit.core.record.entries import End
from kit.core.record.gauges import GPU_LIVE, LIVE
from kit.core.record.statuses import how_it_ended
from kit.core.record.words import Ending, Phase
from kit.core.units import counted, duration, size
from kit.core.verdict.amounts import quantity, rate
from kit.core.verdict.failures import failure
from kit.core.verdict.findings import Basis, Finding
from kit.core.verdict.leaks import ENOUGH_REPEATS
from kit.core.wording import option

from . import retries
from .retries import CHECK_NVML, OWN_FIGURE, SHARED_DEVICE, settled_by, watch_longer, with_more_room
from .words import OCCASIONS, Words, gauge_and_trend, rose, span, subject

KEPT = "What was measured until then is kept."


def _question(doubt: Finding) -> Phase:
    assert doubt.question
    return doubt.question


def _leak_until_then(e: Evidence) -> str:
    leak = e.table.replay.growing.get(LIVE)
    step = e.recording.request.step_word
    return f"Until then, repeated work had been adding {size(leak.rate)} a {step}." if leak else ""


def failed(doubt: Finding, e: Evidence) -> Words:
    what = failure(e.recording)
    assert what
    if isinstance(what, End):
        why = what.detail
    elif not what[0].is_worker:
        why = f"The program failed: it {how_it_ended(what[0].status)} after {duration(what[0].time)}."
    elif what[0].status is None:
        why = f"{len(what)} workers of the program grew and then ended. This system does not say if they crashed."
    else:
        first = f"{how_it_ended(what[0].status)} after {duration(what[0].time)}"
        why = f"{counted(len(what), 'worker')} of the program died. The first {first}."
    return settled_by(f"Mend that first, and measure again. {KEPT}", why, _leak_until_then(e))


def broken_run(doubt: Finding, e: Evidence) -> Words:
    end = e.recording.end
    if end and end.complete:
        return settled_by(f"Drop {option('schedule_only')} to run the whole experiment.", "Only the schedule was run.")
    why = end.detail if end else "The recording has no end: the run was cut off, or is still going."
    retry = KEPT if e.is_observed else f"{KEPT} A whole run is needed for a verdict."
    return settled_by(retry, why, _leak_until_then(e))


def gap(doubt: Finding, e: Evidence) -> Words:
    if e.is_observed:
        return _gap_in_a_watch(e)
    phase, detail = _question(doubt), e.recording.end.detail if e.recording.end else ""
    row = e.table[phase]
    if row.gap is Gap.NO_WAY:
        return settled_by("Give a target that can repeat its inputs.", "The same work could not be done again.")
    if row.gap is Gap.CAPPED:
        why = f"The {row.ended} cap ended the {phase} phase, before the run had seen whether that levels off."
        return with_more_room(e, phase, [why])
    if phase == Phase.REPLAY:
        why = f"Too few {doubt.step_word}s repeated earlier work, with the same output shapes, to judge."
        return with_more_room(e, phase, [why, detail], retries.seconds_for_laps(e), ", or with smaller shapes")
    if phase == Phase.NEW_INPUTS:
        tried = counted(e.table.new_inputs.tried, "new input")
        why = f"Repeated work does not leak, but there was room for only {tried}."
        return with_more_room(
            e, phase, [why, f"It takes {FEWEST_NEW} to see whether they do."], retries.seconds_for_laps(e)
        )
    why = f"Repeated work does not leak, but the first teardown left {size(e.table.loads.most_left_by_first)}."
    loads = f"It takes {FEWEST_LOADS} loads to see whether each does, and there was room for {len(row.readings)}."
    return with_more_room(e, phase, [why, loads], retries.seconds_for_loads(e))


def _gap_in_a_watch(e: Evidence) -> Words:
    row, end = e.observed, e.recording.end
    if end and row.ended in (Ending.MEMORY, Ending.GPU_MEMORY):
        return settled_by("So its memory was not seen to be bounded. Watch it where it has more.", end.detail)
    most = max(map(len, row.lives), default=0)
    why = f"One process gave only {counted(most, 'reading')}, and a trend takes {FEWEST_POINTS}."
    if row.phase == Phase.LOG:
        return settled_by("Give a longer log, or one with closer readings.", why)
    return settled_by("Give it more work, or watch it for longer.", why)


def fall(doubt: Finding, e: Evidence) -> Words:
    (gauge, trend), phase = gauge_and_trend(doubt), _question(doubt)
    pace = rate(-trend.rate, gauge.resource, "step", doubt.step_word)
    why = [
        f"{OCCASIONS[phase]}, {subject(e, gauge)} was still falling, by {pace}.",
        "What is being given back could hide a leak.",
    ]
    left = series.change(gauge, e.imported, e.main.select(phase)[-1]) or 0
    seconds = retries.seconds_for_steps(e, e.main.count + left / -trend.rate)
    return with_more_room(e, phase, why, seconds, ", to see what is left when it stops")


def unclear_rise(doubt: Finding, e: Evidence) -> Words:
    (gauge, trend), phase = gauge_and_trend(doubt), _question(doubt)
    if phase == Phase.RELOAD:
        return _unclear_loads(doubt, e)
    what = f"{OCCASIONS[phase]}, {rose(e, doubt)} over the last {span(doubt)}"
    if gauge.others_move_it:
        return settled_by(OWN_FIGURE, f"{what}.", SHARED_DEVICE)
    filling = e.table[phase].filling if gauge in (LIVE, GPU_LIVE) else None
    why, steps = [f"{what}: neither steadily enough for a leak, nor levelling off."], 0.0
    if filling and (filling.may_hold_more or gauge is GPU_LIVE):
        buffer = filling.largest
        why = [f"{what}.", f"{buffer.name} is still filling, up to {buffer.bound:,} entries, and may hold all of that."]
        steps = e.main.count + filling.steps_to_full
    elif trend.too_short:
        why = [f"{what}: evenly, but too little in all to call it a leak."]
        steps = series.floor_of(e.main, gauge, "step").total / trend.rate
    return with_more_room(e, phase, why, retries.seconds_for_steps(e, steps), ", to see whether it stops")


def _unclear_loads(doubt: Finding, e: Evidence) -> Words:
    gauge, trend = gauge_and_trend(doubt)
    manner = "evenly, but too little in all to call it a leak" if trend.too_short else "unevenly"
    why = (
        f"Repeated work does not leak. But over the last {span(doubt, 'load')}, {subject(e, gauge)} after teardown "
        f"rose by {quantity(trend.rise, gauge.resource)}, {manner}."
    )
    if gauge.others_move_it:
        return settled_by(f"{SHARED_DEVICE} {OWN_FIGURE}", why)
    return with_more_room(e, Phase.RELOAD, [why], retries.seconds_for_loads(e), ", to fit more loads")


def rise_again(doubt: Finding, e: Evidence) -> Words:
    why = f"When the new inputs were run again, {rose(e, doubt)} again."
    return with_more_room(e, Phase.RECHECK, [why], tail=", to see whether it always does")


def unproved_losses(doubt: Finding, e: Evidence) -> Words:
    assert doubt.piling
    found = f"census found {size(doubt.piling.bytes)} in new blocks that nothing points to."
    if e.is_observed:
        why = [f"A {found}", "It could not tell whether they keep piling up."]
        return settled_by(f"{watch_longer(e)}, while it is busy.", *why)
    why = [
        f"At the end of the {doubt.question} phase, a {found}",
        "There was no time to see whether they keep piling up.",
    ]
    return with_more_room(e, _question(doubt), why)


def losses_or_a_ring(doubt: Finding, e: Evidence) -> Words:
    assert doubt.piling
    why = [
        f"Censuses found {size(doubt.piling.bytes)} in new blocks that nothing points to, but blocks of their sizes "
        "hardly grew in number.",
        "A full buffer that keeps its pointers in disguise looks the same.",
    ]
    return with_more_room(e, _question(doubt), why)


def unsupported_cache(doubt: Finding, e: Evidence) -> Words:
    assert doubt.cache and doubt.gauge
    new, what = e.table.new_inputs, f"Repeated work does not leak, but {subject(e, doubt.gauge)} rose with new work."
    if doubt.cache.basis is Basis.RISE_ON_GUESSED_SHAPES:
        why = "Each new shape was the largest so far, and an arena grows for those too."
        return settled_by(f"Run it again with {option('schedule', 'random')}.", what, why)
    few = f"Only {counted(new.tried, 'input')} beyond the first lap could be tried"
    if doubt.cache.basis is Basis.RISE_ON_OUTPUT_SHAPES:
        few = f"Only {counted(e.while_loaded[-1].shapes, 'output shape')} came"
    why = f"{few}, and it takes {FEWEST_NEW} to see whether that stops."
    return _with_more_inputs(e, [what, why], retries.seconds_for_laps(e))


def slight_cache(doubt: Finding, e: Evidence) -> Words:
    gauge, trend = gauge_and_trend(doubt)
    needed = math.ceil(series.floor_of(e.main, gauge, "input").total / trend.rate)
    why = [
        f"Repeated work does not leak, but {rose(e, doubt)} over the last {span(doubt, 'new input')}.",
        f"That is too little to call it a cache, and it takes {needed:,} to see whether it stops.",
    ]
    return _with_more_inputs(e, why, retries.seconds_for_steps(e, ENOUGH_REPEATS + needed))


def _with_more_inputs(e: Evidence, why: list[str], seconds: float) -> Words:
    if e.table.new_inputs.ended == Ending.EXHAUSTED:
        return settled_by("Give some thousands of different inputs.", *why)
    return with_more_room(e, Phase.NEW_INPUTS, why, seconds)


def untrimmed_creep(doubt: Finding, e: Evidence) -> Words:
    why = (
        f"Repeated work does not leak. But over the last {span(doubt, 'new input')}, resident memory rose by "
        f"{size(gauge_and_trend(doubt)[1].rise)}, and there was no room to see whether a trim gives that back."
    )
    return with_more_room(e, Phase.NEW_INPUTS, [why])


def unread_gpu(doubt: Finding, e: Evidence) -> Words:
    status = e.main.gpu
    assert status
    retry = status.advice or CHECK_NVML
    if not e.is_observed:
        return settled_by(retry, "The host's memory does not leak, but the GPU's could not be read.", status.problem)
    why = "It loaded CUDA, but there were too few readings of its GPU memory."
    return settled_by(retry, why, f"{status.problem}.") if status.problem else settled_by(f"{watch_longer(e)}.", why)


def standing_loss(doubt: Finding, e: Evidence) -> Words:
    what = f"Nothing points to {size(e.observed.standing_loss)} of its heap"
    retry = f"It may have lost that once, or lose more whenever it works. {watch_longer(e)}, while it is busy."
    if len(e.main.censuses) == 1:
        return settled_by(retry, f"{what}, and one census cannot show whether that grows.")
    return settled_by(retry, f"{what}, but no more was lost while it was watched.")


def single_census(doubt: Finding, e: Evidence) -> Words:
    why = "There was time for only one census, which cannot show whether its heap grows or loses blocks."
    return settled_by(f"{watch_longer(e)}.", why)
