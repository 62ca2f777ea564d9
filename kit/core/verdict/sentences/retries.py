"""How to run again, so that a doubt is settled."""

from __future__ import annotations

import math

from kit.core.evidence.levels import Evidence
from kit.core.record.recording import Recording
from kit.core.record.words import Ending, Phase
from kit.core.wording import option

from .words import Words

LONGER = 3  # times this run, at least
ONE_IN = 3  # a question gets at least about this part of a run's time
STEPS_FOR_A_VERDICT = 200  # a short lap, warmed up and replayed, and a few new inputs
LOADS_FOR_A_VERDICT = 16  # as the loads get about a third of the time
USED_UP = 1 / 2  # of its seconds; a watch that ended sooner was not ended by them

SHARED_DEVICE = "Other processes move that figure too, so it cannot alone prove a leak."
OWN_FIGURE = "Run it where NVML lists this process: on Linux, and in a container with --pid=host."
CHECK_NVML = "Check that `nvidia-smi` works where the kit runs."


def settled_by(retry: str, *why: str) -> Words:
    return Words(why, [retry], retry)


def with_more_room(e: Evidence, phase: Phase, why: list[str], seconds: float = 0, tail: str = "") -> Words:
    """Asks for more of what ended the phase. `seconds` is an estimate of the time, and `tail` ends the sentence."""
    ended = e.table[phase].ended
    if ended == Ending.DESCRIPTORS:
        return settled_by(f"Run it again with a higher `ulimit -n`{tail}.", *why)
    if ended == Ending.GPU_MEMORY:
        return settled_by(f"Run it again with a larger {option('max_gpu_memory')}{tail}.", *why)
    if ended == Ending.MEMORY:
        first = "with the library's own allocator switched off, or else " if e.in_private_pool else ""
        return settled_by(f"Run it again {first}with a larger {option('max_memory')}{tail}.", *why)
    enough = math.ceil(float(f"{max(seconds, longer_than(e.recording)):.2g}"))
    retry = f"About {enough} seconds should settle it. Run it again with {option('seconds', enough)}{tail}."
    return Words(why, [retry], retry, enough)


def longer_than(recording: Recording) -> int:
    """The seconds for another look."""
    seconds = recording.request.seconds
    if math.isinf(seconds):
        seconds = max(recording.request.seconds_to_look, math.ceil(recording.end.seconds if recording.end else 0))
    return math.ceil(LONGER * seconds)


def watch_longer(e: Evidence) -> str:
    """A sentence without its end."""
    if e.observed.seconds >= USED_UP * e.recording.request.seconds:
        return f"Watch it for longer, with {option('seconds', longer_than(e.recording))}"
    return "Watch it for longer"


def seconds_for_steps(e: Evidence, steps: float) -> float:
    return ONE_IN * steps * float(e.main.nanoseconds.mean()) / 1e9 if e.main.count else 0


def seconds_for_laps(e: Evidence) -> float:
    return seconds_for_steps(e, STEPS_FOR_A_VERDICT / ONE_IN) + ONE_IN * _load_seconds(e)


def seconds_for_loads(e: Evidence) -> float:
    return LOADS_FOR_A_VERDICT * _load_seconds(e)


def _load_seconds(e: Evidence) -> float:
    return e.first_step.time if e.first_step else 0
