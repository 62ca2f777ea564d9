"""What each finding adds to RSS as the calls go on. Address space that nobody touches adds nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kit.core.evidence import pages
from kit.core.evidence.levels import Evidence
from kit.core.evidence.runtimes import is_in_a_runtime
from kit.core.evidence.series import SECONDS, STEPS, Axis
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, LEAST_RESIDENT, LIVE, MAPPED, THREADS
from kit.core.record.words import Phase, Role

from .findings import Basis, Estimate, Finding

RATE_ERROR = 1 / 10  # at least; other inputs than the run's add a little more or less
CEILING_ERROR = 1 / 4  # of what a cache has yet to fill
# Once a runtime's cache is full, its evictions leave holes in the heap. In long bare runs on OpenVINO, RSS went on to
# rise by a quarter of the cache's size, over four times as many shapes as had filled it.
HOLES, FILLS_FOR_HOLES = 1 / 4, 4


@dataclass(frozen=True)
class Growth:
    """Bytes of RSS for each call, from the call `start` to the call `stop`."""

    rate: Estimate
    calls_at: Callable[[Reading], float]  # how many of those the run had made by a reading
    start: float = 0
    stop: float = math.inf

    def calls_by(self, calls: float) -> float:
        return max(0, min(calls, self.stop) - self.start)


def growths_of(e: Evidence, findings: list[Finding]) -> list[Growth]:
    rising = [each for each in findings if each.has_no_plateau or each.ceiling]
    if any(each.lost and each.per == "input" and not (each.piling and each.piling.has_stopped) for each in rising):
        rising = [each for each in rising if not (each.lost and each.phase == Role.CONTROL)]  # the same blocks
    if findings and findings[0].kind == "inconclusive":
        rising += _what_may_grow(e, rising)
    growths = [growth for finding in rising for growth in _of_a_finding(e, finding, rising)]
    return growths + [holes for finding in findings if (holes := _holes_left_by(e, finding))]


def seconds_a_call(e: Evidence) -> float:
    """With the calls back to back."""
    after_the_first = e.main.nanoseconds[min(1, e.main.count - 1) :]  # which belongs to loading
    return max(1.0, float(np.mean(after_the_first))) / 1e9 / e.recording.request.callers


def _what_may_grow(e: Evidence, known: list[Finding]) -> Iterator[Finding]:
    """A rise that was left unclear is taken to go on. It may as well stop, or be twice as fast."""
    for row in (e.table.replay, e.table.new_inputs, e.table.recheck):
        gauge = next((gauge for gauge in (LIVE, ANONYMOUS) if gauge in row.trends and row.trends[gauge].rising), None)
        if gauge is None or any(each.per == row.axis.per or each.ceiling for each in known):
            continue
        trend = row.trends[gauge]
        estimate = Estimate(trend.rate, 0, max(trend.high, 2 * trend.rate))
        yield Finding.about(gauge, "inconclusive", row.axis.per, estimate, Basis.UNCLEAR_RISE, phase=row.source)
        return  # what repeats add, new inputs add too


def _of_a_finding(e: Evidence, finding: Finding, others: list[Finding]) -> Iterator[Growth]:
    if finding.resource == "gpu" or finding.per == "load" or (finding.piling and finding.piling.has_stopped):
        return
    axis = _axis_of(e, finding)
    rate = _resident_rate(e, finding, axis, others)
    if finding.ceiling is None and axis is SECONDS:
        seconds = seconds_a_call(e)
        yield Growth(Estimate(*(seconds * each for each in rate)), lambda reading: reading.time / seconds)
    elif finding.ceiling is None:
        yield Growth(rate, axis.position)
    else:
        stop = min(finding.ceiling.until, finding.ceiling.likely)
        yield Growth(rate, axis.position, stop=stop)
        if stop < finding.ceiling.until:
            yield Growth(Estimate(0, 0, rate.high), axis.position, stop, finding.ceiling.until)


def _holes_left_by(e: Evidence, cache: Finding) -> Growth | None:
    """By a runtime's cache that is too small for the traffic, whether it will fill or filled during the run."""
    if cache.ceiling and cache.ceiling.cause == "capacity":
        size, full = cache.ceiling.size, cache.ceiling.until
    elif cache.basis is Basis.LEVEL and cache.gauge is LIVE and not e.table.new_inputs.out_of_shapes:
        size, full = cache.amount * is_in_a_runtime(e.recording), e.new_work.position(e.while_loaded[-1])
    else:
        return None
    rate = Estimate.roughly(HOLES * size / (FILLS_FOR_HOLES * full))
    if cache.ceiling and cache.ceiling.likely < full:
        rate = Estimate(0, 0, rate.high)
    return Growth(rate, e.new_work.position, full, (1 + FILLS_FOR_HOLES) * full) if size else None


def _axis_of(e: Evidence, finding: Finding) -> Axis:
    if finding.ceiling:
        return finding.ceiling.axis
    if finding.per == "second":
        return SECONDS
    return STEPS if finding.per == "step" and finding.phase != Role.CONTROL else e.new_work


def _resident_rate(e: Evidence, finding: Finding, axis: Axis, others: list[Finding]) -> Estimate:
    amount, low, high = finding.amount, finding.low, finding.high
    if finding.ceiling:
        amount, low, high = Estimate.within(finding.ceiling.rate, CEILING_ERROR)
    start, end = _stretch(e, finding, axis)
    came = pages.between(start, end)
    if finding.gauge in (MAPPED, THREADS):
        amount = low = high = max(0, came.outside) / max(1, axis.position(end) - axis.position(start))
    elif finding.gauge and finding.gauge.is_count:
        amount = low = high = 0
    elif finding.gauge is LIVE and not finding.in_arena and came.live > 0:
        share, with_headers = _resident_share(finding, came, others), 1 + max(0, came.headers) / came.live
        # Python's own allocator, which a service has, puts no header on an object.
        is_pythons = finding.ceiling is not None and finding.ceiling.cause == "declared"
        is_pythons |= any(holder.type for holder, _ in finding.shares)
        amount, low = share * amount * (1 if is_pythons else with_headers), share * low
        high *= share * with_headers
    elif finding.gauge is ANONYMOUS and finding.basis is not Basis.PINNING:
        counted = sum(each.amount for each in others if each.gauge is LIVE and each.per == finding.per)
        amount, low, high = (max(0, each - counted) for each in (amount, low, high))
    return Estimate(amount, min(low, (1 - RATE_ERROR) * amount), max(high, (1 + RATE_ERROR) * amount))


def _resident_share(finding: Finding, came: pages.Pages, others: list[Finding]) -> float:
    """Bytes of RSS for each live byte. A runtime's kernels also bring the pages of their code."""
    untouched = came.untouched if came.untouched >= LEAST_RESIDENT else 0
    has_code = finding.ceiling is not None and finding.ceiling.cause != "declared"
    has_code &= not any(each.gauge is MAPPED for each in others)  # which would count them
    code = min(came.outside, came.live) if has_code and came.outside > 0 else 0
    return (came.live - untouched + code) / came.live


def _stretch(e: Evidence, finding: Finding, axis: Axis) -> tuple[Reading, Reading]:
    """Two readings between which it grew: those around the later half of its evidence."""
    readings = e.while_loaded
    if finding.phase == Role.CONTROL:
        readings, axis = e.control.replay.readings, STEPS
    elif axis is not e.new_work:
        readings = e.main.select(Phase(finding.phase or Phase.REPLAY)) or readings
    first, last = axis.position(readings[0]), axis.position(readings[-1])
    start = next(each for each in reversed(readings) if axis.position(each) <= (first + last) / 2)
    return start, next(each for each in readings if axis.position(each) == last)
