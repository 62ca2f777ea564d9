"""From a recording to its verdict. These are the five rules, and the first that applies gives the kind.

1. Lost blocks pile up, and are no ring: a leak.
2. Growth on repeats, when idle or by the load, beyond any declared bound that fits: a leak.
3. A broken run, too little evidence, or an unclear rise: inconclusive.
4. Growth on new inputs, with no ceiling that fits: a growing cache.
5. Every question came out flat: the levels decide between a bounded cache, retention, a one-time cost and steady.
"""

from __future__ import annotations

from dataclasses import replace

from kit.core.evidence.levels import Evidence
from kit.core.evidence.runtimes import is_in_a_runtime
from kit.core.record.recording import Recording

from . import reach
from .caches import cache_findings, is_slight, is_supported
from .doubts import OF_THE_REST, OF_THE_STEPS, broken_run, doubts, too_early_to_tell, unanswered
from .findings import Basis, Finding, rank
from .forecast import forecast
from .holders import with_holders
from .leaks import leak_findings
from .leftovers import leftover_findings
from .observed import observed_findings
from .owners import with_owner
from .pinning import with_what_they_pin
from .sentences.verdict import in_words
from .verdict import Verdict

FAINT = 1 / 32  # of a growing cache. An unclear rise that is at most this fast cannot change what the user must do.


def judge(recording: Recording) -> Verdict:
    e = Evidence(recording)
    findings = observed_findings(e) if e.is_observed else _findings_of_an_experiment(e)
    findings = with_what_they_pin(sorted(findings, key=lambda finding: rank(finding.kind)))
    findings = [with_owner(finding, recording) for finding in with_holders(findings, recording)]
    findings = [replace(finding, step_word=recording.request.step_word) for finding in findings]
    foretold = forecast(e, findings, may_have_a_limit=is_in_a_runtime(recording))
    facts = Verdict(findings, reach.horizon(e), reach.limits(e), [], e.is_observed, foretold)
    facts = replace(facts, said=recording.unwritten.said, step_word=recording.request.step_word)
    return in_words(facts, e)


def _findings_of_an_experiment(e: Evidence) -> list[Finding]:
    # Until the loaded phases are over, nothing can be said to have levelled off.
    caches, leftovers = (cache_findings(e), leftover_findings(e)) if e.loaded else ([], [])
    leaks = leak_findings(e)
    if any(finding.kind == "leak" for finding in leaks + caches):  # a declared bound may be too high to count
        failed = [doubt for doubt in doubts(e, [broken_run]) if doubt.basis is Basis.FAILURE]
        # Beside a leak, what a cache has taken so far clears nothing, so it needs no support.
        caches = [cache for cache in caches if cache.kind == "bounded-cache" or is_supported(e, cache)]
        return leaks + failed + caches + leftovers
    supported = [cache for cache in caches if is_supported(e, cache)]
    doubt = _first_doubt(e, supported, unsupported=[cache for cache in caches if cache not in supported])
    return [*filter(None, [doubt]), *supported, *leftovers]


def _first_doubt(e: Evidence, supported: list[Finding], unsupported: list[Finding]) -> Finding | None:
    growing = [cache for cache in supported if cache.kind == "growing-cache"]
    unsupported = [cache for cache in unsupported if not (growing and is_slight(cache))]
    found = doubts(e, OF_THE_STEPS) + [too_early_to_tell(e, cache) for cache in unsupported] + doubts(e, OF_THE_REST)
    found = [doubt for doubt in found if not _is_faint(doubt, growing)]
    if found:
        return found[0]
    return None if growing else unanswered(e)


def _is_faint(doubt: Finding, growing: list[Finding]) -> bool:
    is_in_bytes_a_call = doubt.per in ("step", "input") and doubt.gauge is not None and not doubt.gauge.is_count
    alike = [cache for cache in growing if (cache.resource == "gpu") == (doubt.resource == "gpu")]
    return is_in_bytes_a_call and any(doubt.high <= FAINT * cache.low for cache in alike)


def has_a_leak_by_the_call(e: Evidence) -> bool:
    return any(finding.per in ("step", "second") for finding in leak_findings(e))


def wants_control(recording: Recording, can_scale: bool) -> bool:
    """Whether a cache may be hiding a leak or blurring the question, or a control that `can_scale` could size it."""
    e = Evidence(recording)
    rising = (
        [cache for cache in cache_findings(e) if cache.kind == "growing-cache" or cache.ceiling] if e.loaded else []
    )
    if can_scale and rising:
        return True
    if has_a_leak_by_the_call(e):
        return False
    if any(trend.unclear for trend in e.table.replay.trends.values()):
        return True
    return any(cache.basis is not Basis.RISE_ON_GUESSED_SHAPES for cache in rising)
