"""From a recording to its verdict. These are the five rules, and the first that applies gives the kind.

1. Lost blocks pile up, and are no ring: a leak.
2. Growth on repeats, when idle or by the load, beyond any declared bound: a leak.
3. A broken run, too little evidence, or an unclear rise: inconclusive.
4. Growth on new inputs: a growing cache.
5. Every question came out flat: the levels decide between a bounded cache, retention, a one-time cost and steady.
"""

from __future__ import annotations

from kit.core.evidence.levels import Evidence
from kit.core.record.recording import Recording

from . import reach
from .caches import cache_findings, is_supported
from .doubts import OF_THE_REST, OF_THE_STEPS, broken_run, doubts, unanswered
from .findings import Basis, Finding, Verdict, rank
from .holders import with_holders
from .leaks import leak_findings
from .leftovers import leftover_findings
from .observed import observed_findings
from .owners import with_owner
from .pinning import with_what_they_pin
from .sentences.verdict import in_words

FAINT = 1 / 32  # of a growing cache. An unclear rise that is at most this fast cannot change what the user must do.


def judge(recording: Recording) -> Verdict:
    e = Evidence(recording)
    findings = observed_findings(e) if e.is_observed else _findings_of_an_experiment(e)
    findings = with_what_they_pin(sorted(findings, key=lambda finding: rank(finding.kind)))
    findings = [with_owner(finding, recording) for finding in with_holders(findings, recording)]
    facts = Verdict(findings, reach.horizon(e), reach.limits(e), [], e.is_observed, said=recording.unwritten.said)
    return in_words(facts, e)


def _findings_of_an_experiment(e: Evidence) -> list[Finding]:
    # Until the loaded phases are over, nothing can be said to have levelled off.
    caches, leftovers = (cache_findings(e), leftover_findings(e)) if e.loaded else ([], [])
    if leaks := leak_findings(e):
        failed = [doubt for doubt in doubts(e, [broken_run]) if doubt.basis is Basis.FAILURE]
        # Beside a leak, what a cache has taken so far clears nothing, so it needs no support.
        caches = [cache for cache in caches if cache.kind == "bounded-cache" or is_supported(e, cache)]
        return leaks + failed + caches + leftovers
    supported = [cache for cache in caches if is_supported(e, cache)]
    doubt = _first_doubt(e, supported, unsupported=[cache for cache in caches if cache not in supported])
    return [*filter(None, [doubt]), *supported, *leftovers]


def _first_doubt(e: Evidence, supported: list[Finding], unsupported: list[Finding]) -> Finding | None:
    growing = [cache for cache in supported if cache.kind == "growing-cache"]
    found = doubts(e, OF_THE_STEPS) + [_too_early_to_tell(cache) for cache in unsupported] + doubts(e, OF_THE_REST)
    found = [doubt for doubt in found if not _is_faint(doubt, growing)]
    if found:
        return found[0]
    return None if growing else unanswered(e)


def _too_early_to_tell(cache: Finding) -> Finding:
    assert cache.gauge
    return Finding.doubt(cache.gauge, Basis.UNSUPPORTED_CACHE, cache=cache)


def _is_faint(doubt: Finding, growing: list[Finding]) -> bool:
    is_in_bytes_a_call = doubt.per in ("step", "input") and doubt.gauge is not None and not doubt.gauge.is_count
    alike = [cache for cache in growing if (cache.resource == "gpu") == (doubt.resource == "gpu")]
    return is_in_bytes_a_call and any(doubt.high <= FAINT * cache.low for cache in alike)


def wants_control(recording: Recording) -> bool:
    """Whether a cache may be hiding a leak, or blurring the question."""
    e = Evidence(recording)
    if any(finding.per in ("step", "second") for finding in leak_findings(e)):
        return False
    if any(trend.unclear for trend in e.table.replay.trends.values()):
        return True
    return any(f.kind == "growing-cache" and f.basis is not Basis.RISE_ON_GUESSED_SHAPES for f in cache_findings(e))
