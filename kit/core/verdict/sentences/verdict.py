"""Puts a whole verdict into words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kit.core.evidence.levels import Evidence
from kit.core.units import MiB
from kit.core.verdict.findings import Basis, Finding, rank
from kit.core.verdict.owners import KINDS_WITH_OWNERS, can_be_traced, search_for
from kit.core.verdict.verdict import Verdict

from . import caches, doubts, forecast, leaks, notes, observed, reach
from .advice import advice_for
from .summary import Line, lines_of, peak_in_words, restart_advice, within_the_limit
from .words import Words, joined

MATTERS = 32 * MiB  # a level that is not the verdict itself is left out of the short form below this
IN_PLACE = "It was measured in place, in the process that called the kit."

SENTENCES: dict[Basis | None, Callable[[Finding, Evidence], Words]] = {
    Basis.RISE_ON_REPEATS: leaks.rise_on_repeats,
    Basis.RISE_BY_THE_CLOCK: leaks.rise_by_the_clock,
    Basis.RISE_BY_THE_LOAD: leaks.rise_by_the_load,
    Basis.LOST_BLOCKS: leaks.lost_blocks,
    Basis.LOST_THROUGHOUT: leaks.lost_blocks,
    Basis.RISE_ON_NEW_INPUTS: caches.rise_on_new_inputs,
    Basis.RISE_ON_OUTPUT_SHAPES: caches.rise_on_output_shapes,
    Basis.RISE_ON_GUESSED_SHAPES: caches.rise_on_guessed_shapes,
    Basis.RISE_BENEATH: caches.rise_beneath,
    Basis.TABLE_BESIDE_A_BUFFER: caches.table_beside_a_buffer,
    Basis.LEVEL: caches.level,
    Basis.DECLARED_BOUND: caches.declared_bound,
    Basis.GARBAGE: caches.garbage,
    Basis.TRIM: caches.trim,
    Basis.PINNING: caches.pinning,
    Basis.GPU_RESERVE: caches.gpu_reserve,
    Basis.FIRST_LOAD: caches.first_load,
    Basis.FAILURE: doubts.failed,
    Basis.BROKEN_RUN: doubts.broken_run,
    Basis.GAP: doubts.gap,
    Basis.UNCLEAR_RISE: doubts.unclear_rise,
    Basis.FALL: doubts.fall,
    Basis.RISE_AGAIN: doubts.rise_again,
    Basis.UNPROVED_LOSSES: doubts.unproved_losses,
    Basis.LOSSES_OR_A_RING: doubts.losses_or_a_ring,
    Basis.UNSUPPORTED_CACHE: doubts.unsupported_cache,
    Basis.SLIGHT_CACHE: doubts.slight_cache,
    Basis.UNTRIMMED_CREEP: doubts.untrimmed_creep,
    Basis.UNREAD_GPU: doubts.unread_gpu,
    Basis.STANDING_LOSS: doubts.standing_loss,
    Basis.SINGLE_CENSUS: doubts.single_census,
    Basis.WATCHED_RISE: observed.watched_rise,
    Basis.WATCHED_LEVEL: observed.watched_level,
    Basis.FREE_IN_A_CENSUS: observed.free_in_a_census,
}


def in_words(verdict: Verdict, e: Evidence) -> Verdict:
    findings: list[Finding] = []
    texts: list[list[Line]] = []
    for finding in verdict.findings:
        words = SENTENCES[finding.basis](finding, e)
        findings.append(_worded(finding, words, verdict, e))
        texts.append(lines_of(findings[-1], words.evidence, e, verdict.forecast, leads=not texts))

    _leave_out_repeated_advice(texts)
    lines: list[Line] = [[f"Steady: nothing grows.{peak_in_words(verdict.forecast, e.recording)}"]]
    if findings:
        first, cause, advice = texts[0]
        lines = [first, cause, [*advice, restart_advice(findings[0], verdict.forecast, e.recording)]]
    if rank(verdict.kind) > rank("growing-cache") and (unasked := notes.unasked(e)):
        lines.append([f"The run could not ask {', or '.join(unasked)}."])
    if e.main.start.is_in_place:
        lines.append([IN_PLACE])
    summary = within_the_limit(lines)

    briefs = [
        joined(list(map(joined, text)))
        for each, text in zip(findings[1:], texts[1:], strict=True)
        if _matters(each, findings[0])
    ]
    if summary[0] != joined(lines[0]):  # the reason for a doubt was too long for the summary
        briefs.insert(0, findings[0].evidence)
    return replace(
        verdict,
        findings=findings,
        notes=notes.notes(e, findings),
        summary_lines=summary,
        briefs=briefs + notes.warnings(e),
        outlook=forecast.outlook(verdict.forecast, e),
        reach=reach.reach(verdict),
        short_reach=reach.short_reach(verdict),
    )


def _leave_out_repeated_advice(texts: list[list[Line]]) -> None:
    given: list[Line] = []
    for lines in texts:
        advice = lines[-1]
        lines[-1] = [] if advice in given else advice
        given.append(advice)


def _worded(finding: Finding, words: Words, verdict: Verdict, e: Evidence) -> Finding:
    meaning = list(words.meaning)
    if finding.pins:
        meaning.append("RSS rises far faster: see the retention.")
    is_sought = e.recording.request.owner and finding.kind == verdict.kind and finding.kind in KINDS_WITH_OWNERS
    if is_sought and not finding.owner and (why := _why_no_owner(finding, e)):
        meaning.append(f"The search found no owner: {why}.")
    finding = replace(finding, evidence=joined(words.evidence), meaning=joined(meaning), advice=words.advice)
    return replace(finding, advice=advice_for(finding, e.recording), asks_for=words.asks_for)


def _why_no_owner(finding: Finding, e: Evidence) -> str:
    search = search_for(finding, e.recording)
    if e.is_observed and finding.kind == "leak":
        return "none of the blocks that it sampled was lost. It needs the ledger, and some seconds after the proof"
    if not can_be_traced(finding):
        return "it can trace only the heap and the mappings of the process itself, and PyTorch's tensors on the GPU"
    if search is None:
        return ""
    if search.failure:
        return f"its run broke off ({search.failure})"
    if finding.resource == "gpu" and not search.stacks:
        return "only PyTorch's allocator keeps a history of the GPU"
    return (
        "memray saw too little of it to name the owner. It misses malloc called straight from ctypes, "
        "and growth that starts later than its short run"
    )


def _matters(finding: Finding, lead: Finding) -> bool:
    """Whether the short form gives it a line of its own."""
    if finding.holder and (finding.kind, finding.holder) == (lead.kind, lead.holder):
        return False
    return bool(finding.per) or finding.kind == "inconclusive" or finding.amount >= MATTERS
