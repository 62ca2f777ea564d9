"""From a recording to its verdict."""

from __future__ import annotations

import math
from dataclasses import replace

from ..inputs.base import LAP
from ..record.entries import USUAL_ABILITIES
from ..record.gauges import CHILDREN, GPU_DEVICE, RSS
from ..record.recording import Recording
from ..record.words import Ability, Mark, Phase, Resource
from ..units import size
from .caches import cache_findings
from .doubts import doubt
from .evidence import Evidence, Source
from .findings import Finding, Horizon, Verdict, rank
from .leaks import leak_findings
from .leftovers import leftover_findings
from .series import change

OWNED: tuple[Resource, ...] = ("heap", "mappings")  # what memray can see
# Stacks that explain less of a finding than this are bystanders: the real owner went unseen.
LEAST_EXPLAINED = 1 / 4
UNASKED = {
    Ability.REPLAY: "whether the same work keeps adding",
    Ability.NEW_INPUTS: "whether new inputs keep adding",
    Ability.TRIM: "what a trim gives back",
    Ability.RELOAD: "whether each load leaves more behind",
}


def judge(recording: Recording) -> Verdict:
    e = Evidence(recording)
    findings = leak_findings(e)
    if not findings and (unsure := doubt(e)):
        findings.append(unsure)
    if e.loaded:  # until the loaded phases are over, nothing can be said to have levelled off
        findings += cache_findings(e) + leftover_findings(e)
    findings.sort(key=lambda finding: rank(finding.kind))
    findings = [_with_owner(finding, recording) for finding in findings]
    return Verdict(findings, _horizon(e), _limits(e), _notes(e, findings))


def wants_control(recording: Recording) -> bool:
    """Whether a cache may be hiding a leak, or blurring the question."""
    e = Evidence(recording)
    if any(finding.per == "step" for finding in leak_findings(e)):
        return False
    if any(trend.unclear for trend in e.replay.values()):
        return True
    return any(finding.kind == "growing-cache" for finding in cache_findings(e))


def _with_owner(finding: Finding, recording: Recording) -> Finding:
    if finding.resource not in OWNED:
        return finding
    for owner in recording.owners:
        if (owner.kind, owner.per) != (finding.kind, finding.per) or not owner.stacks:
            continue
        if sum(stack["bytes"] for stack in owner.stacks) < LEAST_EXPLAINED * finding.amount:
            return replace(finding, meaning=f"{finding.meaning} Memray saw too little of it to name the owner.")
        return replace(finding, owner=owner.stacks[0]["name"], stacks=owner.stacks)
    return finding


def _horizon(e: Evidence) -> Horizon:
    horizon = Horizon(steps=e.main.count, repeats=0, inputs=0, shapes=0, loads=0, seconds=0)
    horizon["loads"] = len(e.teardowns) or len(e.main.select(after=Mark.LOAD))
    for phase in (Phase.REPLAY, Phase.RECHECK):
        if laps := e.main.select(phase, Mark.LAP):
            unsettled = laps[-1].unsettled - laps[0].unsettled
            horizon["repeats"] += laps[-1].step - laps[0].step - unsettled
    if e.main.readings:
        last = e.main.readings[-1]
        horizon.update({"inputs": last.inputs, "shapes": last.shapes, "seconds": last.time})
    if e.recording.end:
        horizon["seconds"] = e.recording.end.seconds
    return horizon


def _limits(e: Evidence) -> dict[Resource, float]:
    limits: dict[Resource, float] = {}
    for source in (Source.CONTROL, Source.REPLAY):  # the main process's own limit stands, where it has one
        for gauge, trend in e.repeats[source].items():
            if gauge is not CHILDREN and not trend.unclear and math.isfinite(trend.limit):
                limits[gauge.resource] = trend.limit
    return limits


def _notes(e: Evidence, findings: list[Finding]) -> list[str]:
    notes = [*e.recording.notes, *_what_was_not_measured(e), *_what_was_not_tried(e)]
    end = e.recording.end
    if end and end.detail and not any(end.detail in finding.evidence for finding in findings):
        notes.append(end.detail)
    return notes


def _what_was_not_measured(e: Evidence) -> list[str]:
    notes = []
    if e.main.readings and e.main.start.heap is None:
        notes.append("Live bytes were not measured, so only a leak large enough to move RSS can show.")
    if e.first_step and GPU_DEVICE in e.first_step:
        notes.append("NVML gave no figure for this process, so the GPU figure is the whole device's.")
    if e.main.gpu and e.main.gpu.problem:
        notes.append(f"GPU memory was not always read: {e.main.gpu.problem}.")
    imports = change(RSS, e.main.first(Mark.START), e.imported)
    if imports is not None:
        notes.append(f"The imports took {size(imports)} of RSS, which is not judged.")
    return notes


def _what_was_not_tried(e: Evidence) -> list[str]:
    notes = []
    unasked = [UNASKED[ability] for ability in USUAL_ABILITIES if not e.main.can(ability)]
    if unasked:
        notes.append(f"This target gave no way to ask {', or '.join(unasked)}.")
    reloads = e.main.select(Phase.RELOAD, Mark.TEARDOWN)
    if len(reloads) > 1 and reloads[0].step == reloads[-1].step:
        notes.append(
            "As the outputs vary, the later loads made no calls. A leak in a load's first call would not show."
        )
    lap = e.main.lap(Phase.REPLAY)
    if 0 < len(lap) < LAP and not e.main.has_shapes:
        notes.append(f"The replay used {len(lap)} of the {LAP} inputs of a lap, to fit the budget.")
    return notes
