"""From a recording to its verdict."""

from __future__ import annotations

from dataclasses import replace

from kit.core.record.gauges import GPU_LIVE
from kit.core.record.recording import Recording
from kit.core.record.words import Resource

from . import reach
from .advice import advice_for
from .caches import cache_findings, why_unsupported
from .doubts import doubt
from .evidence import Evidence
from .failures import failure
from .findings import Finding, Verdict, rank
from .holders import with_holders
from .leaks import leak_findings
from .leftovers import leftover_findings
from .notes import notes
from .observed import judge_observed, with_owners
from .pinning import with_what_they_pin
from .summary import cause, first_line, summary_of

KINDS_WITH_OWNERS = ("leak", "growing-cache", "bounded-cache")
OWNED: tuple[Resource, ...] = ("heap", "mappings")  # what memray can see
# Stacks that explain less of a finding than this are bystanders: the real owner went unseen.
LEAST_EXPLAINED = 1 / 4


def judge(recording: Recording) -> Verdict:
    if recording.request.mode == "run":
        verdict = _judge_experiment(recording)
    else:
        verdict = judge_observed(recording)
        if recording.request.owner:
            verdict = with_owners(verdict, recording)
    findings = [_in_words(finding, recording) for finding in with_holders(verdict.findings, recording)]
    return replace(verdict, findings=findings, summary=summary_of(findings, recording), said=recording.unwritten.said)


def _in_words(finding: Finding, recording: Recording) -> Finding:
    advice = advice_for(finding, recording)
    brief = " ".join(filter(None, [first_line(finding, recording), cause(finding), advice]))
    return replace(finding, advice=advice, brief=brief)


def _judge_experiment(recording: Recording) -> Verdict:
    e = Evidence(recording)
    findings = leak_findings(e)
    # Until the loaded phases are over, nothing can be said to have levelled off.
    caches = cache_findings(e) if e.loaded else []
    unsupported = [finding for finding in caches if why_unsupported(e, finding)]
    if findings:  # beside a leak, what a cache has taken so far clears nothing
        unsupported = [finding for finding in unsupported if finding.kind == "growing-cache"]
    if not findings and (unsure := doubt(e, unsupported)):
        findings.append(unsure)
    elif failed := failure(recording):
        findings.append(failed)
    if e.loaded:
        findings += [finding for finding in caches if finding not in unsupported] + leftover_findings(e)
    findings.sort(key=lambda finding: rank(finding.kind))
    findings = with_what_they_pin(findings)
    if recording.request.owner:
        findings = [_with_owner(finding, findings[0], recording) for finding in findings]
    return Verdict(findings, reach.horizon(e), reach.limits(e), notes(e, findings))


def wants_control(recording: Recording) -> bool:
    """Whether a cache may be hiding a leak, or blurring the question."""
    e = Evidence(recording)
    if any(finding.per in ("step", "second") for finding in leak_findings(e)):
        return False
    if any(trend.unclear for trend in e.replay.values()):
        return True
    return any(f.kind == "growing-cache" and not f.ran_out_of_guesses for f in cache_findings(e))


def can_be_traced(finding: Finding) -> bool:
    is_in_children = finding.in_children or (finding.gauge and finding.gauge.of_children)
    return finding.gauge is GPU_LIVE or (finding.resource in OWNED and not is_in_children)


def _with_owner(finding: Finding, lead: Finding, recording: Recording) -> Finding:
    def unowned(why: str) -> Finding:
        return replace(finding, meaning=f"{finding.meaning} The search found no owner: {why}.")

    if finding.kind not in KINDS_WITH_OWNERS:
        return finding
    if not can_be_traced(finding):
        if finding.kind != lead.kind:
            return finding
        return unowned(
            "it can trace only the heap and the mappings of the process itself, and PyTorch's tensors on the GPU"
        )
    for owner in recording.owners:
        if (owner.kind, owner.per) != (finding.kind, finding.per) or owner.resource not in (None, finding.resource):
            continue
        if owner.failure:
            return unowned(f"its run broke off ({owner.failure})")
        if finding.resource == "gpu" and not owner.stacks:
            return unowned("only PyTorch's allocator keeps a history of the GPU")
        if max(owner.traced, sum(stack["bytes"] for stack in owner.stacks)) < LEAST_EXPLAINED * finding.amount:
            return unowned(
                "memray saw too little of it to name the owner. It misses malloc called straight from ctypes, "
                "and growth that starts later than its short run"
            )
        return replace(finding, owner=owner.stacks[0]["name"], stacks=owner.stacks)
    return finding
