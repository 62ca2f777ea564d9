"""The notes of a verdict: what was not measured, what was not tried, and what may mislead."""

from __future__ import annotations

import math

from kit.core.evidence import shapes
from kit.core.evidence.clock import Clock
from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import change
from kit.core.evidence.table import FEWEST_LOADS
from kit.core.record.entries import USUAL_ABILITIES
from kit.core.record.gauges import ANONYMOUS, GPU_DEVICE, LIVE, MAPPED, RSS
from kit.core.record.words import LAP, Ability, Ending, Mark, Phase
from kit.core.units import MiB, counted, size
from kit.core.verdict import reach
from kit.core.verdict.findings import Basis, Finding
from kit.core.verdict.pinning import witness
from kit.core.wording import option

SMALLEST_ARENA = MiB  # less live memory than this could hide nothing worth a sentence
QUESTIONS = {
    Ability.REPLAY: "whether the same work keeps adding",
    Ability.NEW_INPUTS: "whether new inputs keep adding",
    Ability.TRIM: "what a trim gives back",
    Ability.RELOAD: "whether each load leaves more behind",
}
OWN_ALLOCATOR = (
    "The worker gives Python's objects to malloc, whose free space piled up. So retention was measured in a second "
    "process, with Python's own allocator. The account of RSS is the first one's."
)
UNEVEN_WORK = (
    "One input allocated very different amounts from lap to lap, so `step` may not depend on `i` alone. If it makes a "
    "new input on every call, a cache looks like a leak."
)


def unasked(e: Evidence) -> list[str]:
    """The questions that an all-clear does not cover, as clauses."""
    found = [] if e.is_observed else [QUESTIONS[ability] for ability in USUAL_ABILITIES if not e.main.can(ability)]
    if len(e.main.censuses) <= 1:
        found.append("whether lost blocks pile up")
    return found


def warnings(e: Evidence) -> list[str]:
    """The notes that limit a verdict too much to be left out of its short form."""
    found = list(e.recording.notes)
    if not e.is_observed and e.main.readings and e.main.start.heap is None:
        found.append("Live bytes were not measured, so only a leak large enough to move RSS can show.")
    return found


def notes(e: Evidence, findings: list[Finding]) -> list[str]:
    found = [*warnings(e), *e.recording.details, *_of_the_gpu(e)]
    found += _of_a_watch(e) if e.is_observed else _of_an_experiment(e, findings)
    end = e.recording.end
    is_told = any(finding.basis in (Basis.FAILURE, Basis.BROKEN_RUN) for finding in findings)
    if end and end.detail and not is_told:
        found.append(end.detail)
    return found


def _of_the_gpu(e: Evidence) -> list[str]:
    found = []
    if GPU_DEVICE in e.observed.trends or (e.first_step and GPU_DEVICE in e.first_step):
        found.append("NVML gave no figure for this process, so the GPU figure is the whole device's.")
    if e.main.gpu and e.main.gpu.problem:
        found.append(f"GPU memory was not always read: {e.main.gpu.problem}.")
    return found


def _of_a_watch(e: Evidence) -> list[str]:
    found = []
    if len(e.observed.lives) > 1:
        restarts = counted(len(e.observed.lives) - 1, "restart")
        found.append(f"It shows {restarts}, or sudden falls like one. No trend was drawn across those.")
    if len(e.main.censuses) == 1:
        found.append("There was time for only one census, which cannot show whether lost blocks pile up.")
    if e.recording.request.step_on and not e.main.count:
        found.append(
            f"No line of its output matched {option('step_on')} while it ran, so amounts are by the second. "
            "Check the pattern, and that the program flushes each line."
        )
    return found


def _of_an_experiment(e: Evidence, findings: list[Finding]) -> list[str]:
    found = []
    imports = change(RSS, e.main.first(Mark.START), e.imported)
    if imports is not None and not e.recording.request.is_of_a_server:
        found.append(f"The imports took {size(imports)} of RSS, which is not judged.")
    found += _what_was_not_tried(e) + _too_small_to_count(e, findings)
    if witness(e) is not e.main:
        found.append(OWN_ALLOCATOR)
    if e.work_is_uneven:
        found.append(UNEVEN_WORK)
    if e.in_private_pool:
        found.append(
            f"{size(e.in_private_pool)} is resident outside malloc. That points to a library's own allocator or pool, "
            "which no trim reaches. Look for that library's setting to release or replace it."
        )
    if not any(finding.kind in ("leak", "inconclusive") for finding in findings):
        found += _where_a_leak_could_hide(e)
    return found


def _what_was_not_tried(e: Evidence) -> list[str]:
    found, new, loads = [], e.table.new_inputs, e.table.loads
    if no_way := [QUESTIONS[ability] for ability in USUAL_ABILITIES if not e.main.can(ability)]:
        found.append(f"This target gave no way to ask {', or '.join(no_way)}.")
    if new.ended not in (None, Ending.EXHAUSTED) and not new.tried:
        found.append("There was no room to try any input beyond those of the schedule.")
    if 0 < len(loads.readings) < FEWEST_LOADS:
        found.append("It was not loaded twice more, so a leak on loading shows only in what the first teardown left.")
    reloads = loads.readings[1:]
    if len(reloads) > 1 and reloads[0].step == reloads[-1].step:
        found.append("As the outputs vary, later loads made no calls. A leak in a load's first call would not show.")
    lap, count = e.main.lap(Phase.REPLAY), e.recording.plan.count
    whole_lap = min(LAP, count or LAP)
    if 0 < len(lap) < whole_lap and not e.main.has_shapes:
        found.append(f"The replay used {len(lap)} of the {whole_lap} inputs of a lap, to fit the budget.")
    if count and new.ended == Ending.EXHAUSTED:
        found.append(f"The {counted(count, 'input')} that you gave ran out. Give more, to see what new ones add.")
    return found


def _too_small_to_count(e: Evidence, findings: list[Finding]) -> list[str]:
    found, new, reported = [], e.table.new_inputs, {finding.gauge for finding in findings}
    if LIVE not in reported and (cost := shapes.cost_of_the_last_shapes(e)) and shapes.has_smaller_shapes(e):
        found.append(
            f"Each new shape still added about {size(cost)} of live heap memory when the "
            f"{counted(new.input_shapes, 'input shape')} that you asked for ran out. "
            "That is too little in all to count as a cache, but more shapes may add more."
        )
    is_a_caches_code = any(finding.ceiling for finding in findings)
    if MAPPED not in reported and not is_a_caches_code and (mapped := new.growing.get(MAPPED)):
        found.append(
            f"Each new input mapped about {size(mapped.rate)} of address space, which did not become resident."
        )
    return found


def _where_a_leak_could_hide(e: Evidence) -> list[str]:
    """Beyond the limits for a step."""
    replay, loads, step = e.table.replay, e.table.loads, e.recording.request.step_word
    laps, gauge = replay.readings, LIVE if LIVE in replay.trends else ANONYMOUS
    if gauge not in replay.trends or not replay.trends[gauge].flat or not e.loaded:
        return []
    seconds = laps[-1].time - laps[0].time
    text = f"By the clock it could have seen {size(Clock(e.main).limit(gauge))} a second, over {seconds:.0f} s"
    if math.isfinite(loads.limit(gauge)):
        text += f", and over loads {size(loads.limit(gauge))} a load"
    found = [f"{text}."]

    held = change(LIVE, e.imported, laps[-1]) or 0
    if e.recording.request.is_of_a_server:  # which had loaded all that it holds before the first reading
        held = laps[-1].figures.get(LIVE, 0)
    hidden = held / (e.loaded.step - laps[0].step)
    if held >= SMALLEST_ARENA and hidden > replay.limit(gauge):
        found.append(
            f"If part of the {size(held)} that is live is an arena or a pool, a leak inside it shows only once it is "
            f"full. That could hide up to {size(hidden)} a {step}."
        )
    if hidden := reach.hidden_on_the_gpu(e):
        found.append(
            f"Only NVML was read for {size(reach.unseen_on_the_gpu(laps[-1]))} on the GPU. If that is an arena, a leak "
            f"inside it shows only once it is full. That could hide up to {size(hidden)} a {step}."
        )
    return found
