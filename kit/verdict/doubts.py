"""The finding `inconclusive`: why a leak cannot be ruled out, and what would settle it."""

from __future__ import annotations

from ..record.gauges import ANONYMOUS, GPU, GPU_DEVICE, LIVE, Judged
from ..record.words import Ability, Ending, Per, Phase
from ..units import counted
from .evidence import FEWEST_LOADS, Evidence, Source
from .findings import Estimate, Finding, quantity, rate
from .leaks import OCCASIONS
from .trend import Trend

SHARED_DEVICE = "Other processes move that figure too, so it cannot alone prove a leak."
OWN_FIGURE = "Run it where NVML lists this process: on Linux, and in a container with --pid=host."


def doubt(e: Evidence) -> Finding | None:
    """The first reason for doubt, in the order of the experiment."""
    for check in (_broken_off, _too_few_repeats, _unclear_repeats, _unread_gpu, _too_few_loads, _unclear_loads):
        if finding := check(e):
            return finding
    return None


def _broken_off(e: Evidence) -> Finding | None:
    end = e.recording.end
    kept = "What was measured until then is kept. A whole run is needed for a verdict."
    if end is None:
        return _unjudged(e, "The recording has no end: the run was cut off, or is still going.", kept)
    if not end.complete:
        return _unjudged(e, end.detail, kept)
    if e.recording.request.schedule_only:
        return _unjudged(e, "Only the schedule was run.", "Drop --schedule-only to run the whole experiment.")
    return None


def _too_few_repeats(e: Evidence) -> Finding | None:
    if not e.main.can(Ability.REPLAY):
        return _unjudged(e, "The same work could not be done again.", "Give a target that can repeat its inputs.")
    finest = e.replay.get(LIVE) or e.replay.get(ANONYMOUS)
    if finest and (finest.flat or finest.rising or e.cleared_by_control(LIVE)):
        return None
    assert e.recording.end
    why = f"Too few steps repeated earlier work, with the same output shapes, to judge. {e.recording.end.detail}"
    return _unjudged(e, why.strip(), f"{_more_room(e, Phase.REPLAY)}, or with smaller shapes.")


def _unclear_repeats(e: Evidence) -> Finding | None:
    for source in (Source.REPLAY, Source.RECHECK):
        for gauge, trend in e.repeats[source].items():
            if not (trend.unclear and trend.rising) or e.cleared_by_control(gauge):
                continue
            rose = (
                f"{OCCASIONS[source]}, {gauge.subject} rose by {quantity(trend.rise, gauge.resource)} over the last "
                f"{counted(trend.span, 'step')}"
            )
            if gauge.others_move_it:
                return _unclear(gauge, "step", trend, f"{rose}. {SHARED_DEVICE}", OWN_FIGURE)
            why = f"{rose}: neither steadily enough for a leak, nor levelling off."
            if trend.too_short:
                why = f"{rose}: evenly, but too little in all to call it a leak."
            return _unclear(gauge, "step", trend, why, f"{_more_room(e, Phase.REPLAY)}, to see whether it stops.")
    return None


def _unread_gpu(e: Evidence) -> Finding | None:
    status = e.main.gpu
    if status is None or any(gauge.resource == "gpu" for gauge in e.replay):
        return None
    was_seen = e.first_step is not None and (GPU in e.first_step or GPU_DEVICE in e.first_step)
    if not was_seen and e.recording.plan.model is None:
        return None  # the machine has a GPU, and nothing says that this work uses it
    why = f"The host's memory does not leak, but the GPU's could not be read. {status.problem}".strip()
    return _unjudged(e, why, "Install nvidia-ml-py where the worker runs, and check that `nvidia-smi` works.", GPU)


def _too_few_loads(e: Evidence) -> Finding | None:
    if len(e.teardowns) >= FEWEST_LOADS or not e.main.can(Ability.RELOAD):
        return None
    why = "The steps do not leak, but there was no room to load the model twice more and see whether loads do."
    return _unjudged(e, why, f"{_more_room(e, Phase.RELOAD)}.")


def _unclear_loads(e: Evidence) -> Finding | None:
    for gauge, trend in e.loads.items():
        if not (trend.unclear and trend.rising):
            continue
        manner = "evenly, but too little in all to call it a leak" if trend.too_short else "unevenly"
        why = (
            f"The steps do not leak. But over the last {counted(trend.span, 'load')}, {gauge.subject} after "
            f"teardown rose by {quantity(trend.rise, gauge.resource)}, {manner}."
        )
        if gauge.others_move_it:
            return _unclear(gauge, "load", trend, why, f"{SHARED_DEVICE} {OWN_FIGURE}")
        return _unclear(gauge, "load", trend, why, f"{_more_room(e, Phase.RELOAD)}, to fit more loads.")
    return None


def _more_room(e: Evidence, phase: Phase) -> str:
    if e.ending(phase) == Ending.MEMORY:
        return "Run it again with a larger --max-memory"
    return "Run it again with more --seconds"


def _unclear(gauge: Judged, per: Per, trend: Trend, why: str, remedy: str) -> Finding:
    """It may stop at once, or be twice as fast."""
    return Finding.about(gauge, "inconclusive", per, Estimate(trend.rate, 0, 2 * trend.rate), why, remedy)


def _unjudged(e: Evidence, why: str, remedy: str, gauge: Judged = LIVE) -> Finding:
    if gauge in e.leaks:
        why += f" Until then, repeated work had been adding {rate(e.leaks[gauge].rate, gauge.resource, 'step')}."
    return Finding.about(gauge, "inconclusive", None, Estimate.exactly(0), why, remedy)
