"""The notes of a verdict: what was not measured, what was not tried, and what may mislead."""

from __future__ import annotations

from kit.core.evidence.series import change
from kit.core.protocol.inputs import LAP
from kit.core.record.entries import USUAL_ABILITIES
from kit.core.record.gauges import GPU_DEVICE, LIVE, MAPPED, RSS
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Mark, Phase
from kit.core.units import counted, size

from . import reach
from .caches import cost_of_the_last_shapes, has_smaller_shapes
from .evidence import FEWEST_LOADS, Evidence
from .findings import Finding
from .pinning import witness

UNASKED = {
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


def notes(e: Evidence, findings: list[Finding]) -> list[str]:
    found = [*e.recording.notes, *_what_was_not_measured(e), *_what_was_not_tried(e)]
    found += _cache_too_small_to_count(e, findings)
    found += _untouched_mappings(e, findings)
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
        found += reach.caveats(e)
    end = e.recording.end
    if end and end.detail and not any(end.detail in finding.evidence for finding in findings):
        found.append(end.detail)
    return found


def _cache_too_small_to_count(e: Evidence, findings: list[Finding]) -> list[str]:
    if any(finding.gauge is LIVE for finding in findings):
        return []
    cost = cost_of_the_last_shapes(e)
    if cost is None or not has_smaller_shapes(e):
        return []
    return [
        f"Each new shape still added about {size(cost)} of live heap memory when the "
        f"{counted(e.input_shapes, 'input shape')} that you asked for ran out. "
        "That is too little in all to count as a cache, but more shapes may add more."
    ]


def _untouched_mappings(e: Evidence, findings: list[Finding]) -> list[str]:
    trend = e.new_inputs.get(MAPPED)
    if trend is None or not trend.growing or any(finding.gauge is MAPPED for finding in findings):
        return []
    return [f"Each new input mapped about {size(trend.rate)} of address space, which did not become resident."]


def _what_was_not_measured(e: Evidence) -> list[str]:
    found = []
    if e.main.readings and e.main.start.heap is None:
        found.append("Live bytes were not measured, so only a leak large enough to move RSS can show.")
    found += gpu_notes(e.main, is_whole_device=e.first_step is not None and GPU_DEVICE in e.first_step)
    imports = change(RSS, e.main.first(Mark.START), e.imported)
    if imports is not None and not e.recording.request.is_of_a_server:
        found.append(f"The imports took {size(imports)} of RSS, which is not judged.")
    return found


def gpu_notes(process: Process, is_whole_device: bool) -> list[str]:
    found = []
    if is_whole_device:
        found.append("NVML gave no figure for this process, so the GPU figure is the whole device's.")
    if process.gpu and process.gpu.problem:
        found.append(f"GPU memory was not always read: {process.gpu.problem}.")
    return found


def _what_was_not_tried(e: Evidence) -> list[str]:
    found = []
    unasked = [UNASKED[ability] for ability in USUAL_ABILITIES if not e.main.can(ability)]
    if unasked:
        found.append(f"This target gave no way to ask {', or '.join(unasked)}.")
    if e.recording.request.max_growth:
        found.append("With --max-growth the run ends early, and does not look for a leak on loading.")
    if e.no_room_for_new_inputs:
        found.append("There was no room to try any input beyond those of the schedule.")
    if Phase.RELOAD in e.main.phases and len(e.teardowns) < FEWEST_LOADS:
        found.append("There was no room to load it twice more, so a leak on loading would not show.")
    reloads = e.main.select(Phase.RELOAD, Mark.TEARDOWN)
    if len(reloads) > 1 and reloads[0].step == reloads[-1].step:
        found.append("As the outputs vary, later loads made no calls. A leak in a load's first call would not show.")
    lap = e.main.lap(Phase.REPLAY)
    count = e.recording.plan.count
    whole_lap = min(LAP, count or LAP)
    if 0 < len(lap) < whole_lap and not e.main.has_shapes:
        found.append(f"The replay used {len(lap)} of the {whole_lap} inputs of a lap, to fit the budget.")
    if count and e.ending(Phase.NEW_INPUTS) == Ending.EXHAUSTED:
        found.append(f"The {counted(count, 'input')} that you gave ran out. Give more, to see what new ones add.")
    return found
