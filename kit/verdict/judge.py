"""From a recording to its verdict."""

from __future__ import annotations

import math
from dataclasses import replace

from ..recording import Recording
from ..units import size
from .caches import cache_findings
from .evidence import Evidence
from .findings import KINDS, Finding, Verdict
from .leaks import doubt, leak_findings


def judge(recording: Recording) -> Verdict:
    e = Evidence(recording)
    findings = leak_findings(e)
    if not findings and (unsure := doubt(e)):
        findings.append(unsure)
    if e.loaded:  # until the loaded phases are over, nothing can be said to have levelled off
        findings += cache_findings(e)
    findings.sort(key=lambda finding: list(KINDS).index(finding.kind))
    return Verdict(
        [_with_owner(finding, recording) for finding in findings], _horizon(e), _limits(e), _notes(e, findings)
    )


def wants_control(recording: Recording) -> bool:
    """Whether a cache may be hiding a leak, or blurring the question."""
    e = Evidence(recording)
    unclear = any(trend.state == "unclear" for trend in e.repeats["replay"].values())
    found = any(finding.per == "step" for finding in leak_findings(e))
    return not found and (unclear or any(f.kind == "growing-cache" for f in cache_findings(e)))


def _with_owner(finding: Finding, recording: Recording) -> Finding:
    for owner in recording.owners:
        matches = (owner["kind"], owner["per"]) == (finding.kind, finding.per)
        if matches and owner["stacks"] and finding.resource in ("heap", "mappings"):
            # A stack that explains little of the finding is a bystander: the real owner went unseen.
            if sum(stack["bytes"] for stack in owner["stacks"]) >= finding.amount / 4:
                return replace(finding, owner=owner["stacks"][0]["name"], stacks=owner["stacks"])
            return replace(finding, meaning=f"{finding.meaning} Memray saw too little of it to name the owner.")
    return finding


def _horizon(e: Evidence) -> dict[str, float]:
    main, end = e.main, e.recording.end
    last = main.readings[-1] if main.readings else {}
    laps = [main.select(phase, "lap") for phase in ("replay", "recheck")]
    repeats = sum(r[-1]["step"] - r[0]["step"] - (r[-1]["unsettled"] - r[0]["unsettled"]) for r in laps if r)
    return {
        "steps": main.count,
        "repeats": repeats,
        "inputs": last.get("inputs", 0),
        "shapes": last.get("shapes", 0),
        "loads": len(main.select(after="teardown")) or len(main.select(after="load")),
        "seconds": end["seconds"] if end else last.get("time", 0),
    }


def _limits(e: Evidence) -> dict[str, float]:
    limits: dict[str, float] = {}
    for phase in ("control", "replay"):  # the main process's own limit stands, where it has one
        for name, trend in e.repeats.get(phase, {}).items():
            if name != "children" and trend.state != "unclear" and math.isfinite(trend.limit):
                limits[e.resource(name)] = trend.limit
    return limits


def _notes(e: Evidence, findings: list[Finding]) -> list[str]:
    notes, end = list(e.recording.notes), e.recording.end
    if e.main.readings and e.main.info.get("heap") is None:
        notes.append("Live bytes were not measured, so only a leak large enough to move RSS can show.")
    if "gpu_device" in (e.first_step or ()):
        notes.append("NVML gave no figure for this process, so the GPU figure is the whole device's.")
    if e.main.gpu.get("problem"):
        notes.append(f"GPU memory was not always read: {e.main.gpu['problem']}.")
    if (imports := e.change("rss", e.main.first("start"), e.imported)) is not None:
        notes.append(f"The imports took {size(imports)} of RSS, which is not judged.")
    if len(loads := e.main.select("reload", "teardown")) > 1 and loads[0]["step"] == loads[-1]["step"]:
        notes.append(
            "As the outputs vary, the later loads made no calls. A leak in a load's first call would not show."
        )
    lap = e.main.phases.get("replay", {}).get("lap")
    if isinstance(lap, list) and len(lap) < 32 and "backend" not in e.recording.plan:
        notes.append(f"The replay used {len(lap)} of the 32 inputs of a lap, to fit the budget.")
    if end and end["detail"] and not any(end["detail"] in finding.evidence for finding in findings):
        notes.append(end["detail"])
    return notes
