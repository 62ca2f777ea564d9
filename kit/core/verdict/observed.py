"""The findings where the kit could not repeat the work: on a program that it watched, or on a log.

Only lost blocks make a leak here. Any other rise may be a cache that is still filling, so it leaves the question open.
"""

from __future__ import annotations

import numpy as np

from kit.core.evidence import lost
from kit.core.evidence.levels import Evidence
from kit.core.evidence.observed import Observed
from kit.core.evidence.series import EXPLAINS, SECONDS
from kit.core.record.gauges import ANONYMOUS, GPU, GPU_DEVICE, LEAST_COUNTED, LEAST_RESIDENT, LIVE
from kit.core.record.words import Per, Phase

from .doubts import SUSPICIOUS_BLOCKS, broken_run
from .findings import Basis, Estimate, Finding
from .leaks import by_census

MUCH_OF_RSS = 1 / 10  # less free memory than this share is no reason for what anybody sees


def observed_findings(e: Evidence) -> list[Finding]:
    row, broken = e.observed, next(broken_run(e), None)
    findings = _rising(row)
    if row.lost:
        leak = by_census(row.lost, row.axis.per, row)
        findings = [leak, *(finding for finding in findings if _is_besides(row, finding, leak))]
    if broken and (broken.basis is Basis.FAILURE or not findings):
        return [broken, *findings]
    if findings:
        return findings
    doubt = _doubt(row)
    return [doubt] if doubt else _levels(row)


def _rising(row: Observed) -> list[Finding]:
    per: Per = "step" if row.process.has_no_clock else "second"
    found = []
    for gauge, trend in row.rising.items():
        estimate = Estimate(trend.rate, trend.low, trend.high)
        found.append(
            Finding.about(gauge, "inconclusive", per, estimate, Basis.WATCHED_RISE, phase=row.source, trend=trend)
        )
    return found


def _is_besides(row: Observed, rising: Finding, leak: Finding) -> bool:
    """Whether a rise is more than the leak itself."""
    if rising.resource not in ("heap", "resident"):
        return True
    a_second = leak.amount * (row.process.steps_made / row.seconds if leak.per == "step" else 1)
    return EXPLAINS * rising.amount > a_second


def _doubt(row: Observed) -> Finding | None:
    process = row.process
    if row.gap:
        return Finding.doubt(LIVE, Basis.GAP, question=row.phase)
    if process.gpu and not row.trends.keys() & {GPU, GPU_DEVICE}:
        return Finding.doubt(LIVE, Basis.UNREAD_GPU)
    running = row.losses.running(SECONDS, Phase.WATCH) or lost.Lost(process, provisional=True).running(
        SECONDS, Phase.WATCH
    )
    if sum(interval.blocks for interval in running) >= SUSPICIOUS_BLOCKS or row.lost_or_a_ring:
        return Finding.doubt(LIVE, Basis.UNPROVED_LOSSES, question=row.phase, piling=lost.piling_of(running, SECONDS))
    if row.standing_loss >= LEAST_RESIDENT:
        return Finding.doubt(LIVE, Basis.STANDING_LOSS)
    return Finding.doubt(LIVE, Basis.SINGLE_CENSUS) if row.wants_another_census else None


def _levels(row: Observed) -> list[Finding]:
    censuses, found = row.process.censuses, []
    free = censuses[-1].census.free_resident if censuses else 0
    if censuses and free >= max(LEAST_RESIDENT, MUCH_OF_RSS * censuses[-1].reading.rss):
        found.append(
            Finding.about(ANONYMOUS, "allocator-retention", None, Estimate.exactly(free), Basis.FREE_IN_A_CENSUS)
        )
    live = [reading[LIVE] for reading in row.lives[-1] if LIVE in reading] or [each.census.live for each in censuses]
    rise = float(np.median(live[len(live) // 2 :]) - live[0]) if live else 0
    # What a program took and freed again is no cache, however much it holds besides.
    if rise >= LEAST_COUNTED and not (found and free > rise):
        found.append(Finding.about(LIVE, "bounded-cache", None, Estimate.exactly(rise), Basis.WATCHED_LEVEL))
    return found
