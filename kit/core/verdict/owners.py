"""Gives findings the code that allocated them, where the run searched for that."""

from __future__ import annotations

from dataclasses import replace

from kit.core.record.entries import Owner
from kit.core.record.gauges import GPU_LIVE
from kit.core.record.recording import Recording

from .findings import Finding

KINDS_WITH_OWNERS = ("leak", "growing-cache", "bounded-cache")
TRACED = ("heap", "mappings")  # what memray can see
# Stacks that explain less of a finding than this are bystanders: the real owner went unseen.
LEAST_EXPLAINED = 1 / 4


def can_be_traced(finding: Finding) -> bool:
    is_in_children = finding.in_children or (finding.gauge and finding.gauge.of_children)
    return finding.gauge is GPU_LIVE or (finding.resource in TRACED and not is_in_children)


def search_for(finding: Finding, recording: Recording) -> Owner | None:
    for owner in recording.owners:
        is_its_own = (owner.kind, owner.per) == (finding.kind, finding.per)
        if is_its_own and owner.resource in (None, finding.resource) and can_be_traced(finding):
            return owner
    return None


def with_owner(finding: Finding, recording: Recording) -> Finding:
    owner = search_for(finding, recording)
    if owner is None or not owner.stacks:
        return finding
    if max(owner.traced, sum(stack["bytes"] for stack in owner.stacks)) < LEAST_EXPLAINED * finding.amount:
        return finding
    return replace(finding, owner=owner.stacks[0]["name"], stacks=owner.stacks)
