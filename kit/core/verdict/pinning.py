"""Retention that keeps rising. Small blocks that stay can each pin a large one that was freed.

A trim hides that from RSS, but not from malloc's own figures. The worker gives Python's objects to malloc, which can
make it better or worse. So a second process, with Python's own allocator, gives its size.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kit.core.evidence.levels import Evidence
from kit.core.evidence.pages import headers
from kit.core.evidence.series import INPUTS, STEPS, Axis, change
from kit.core.evidence.trend import State, Trend
from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, LEAST_COUNTED, LEAST_RESIDENT, LIVE, MALLOC
from kit.core.record.recording import Process
from kit.core.record.words import Phase

from .findings import Basis, Estimate, Finding

PARTS = 4  # of a phase; free space that settles by itself does so in the first
LEAST_SHARE = 1 / 8  # of its usual pace in each of those, and of it that is resident


class FreeSpace(NamedTuple):
    """What malloc took, and did not hand out. Both rates are in bytes along the axis."""

    phase: Phase
    axis: Axis
    rate: float
    kept: float  # by a leak or a growing cache


def free_space_piles_up(e: Evidence) -> FreeSpace | None:
    leak, cache = e.table.replay.growing.get(LIVE), e.table.new_inputs.growing.get(LIVE)
    found = _piling(e.table.replay.readings, STEPS, leak.rate if leak else 0)
    if found or not cache:
        return found
    return _piling(e.table.new_inputs.readings, INPUTS, cache.rate)


def _piling(readings: list[Reading], axis: Axis, kept: float) -> FreeSpace | None:
    """Which block gets pinned is chance, so the pace is too uneven for the decision rule.

    While blocks are being kept that could pin one, even a long rest is chance.
    """
    readings = [each for each in readings if MALLOC in each and LIVE in each]
    free = {axis.position(each): each[MALLOC] - each[LIVE] - headers(each) for each in readings}
    if len(free) <= 2 * PARTS:
        return None
    x, never_given_back = list(free), np.minimum.accumulate(list(free.values())[::-1])[::-1]
    rises = np.diff(np.interp(np.linspace(x[0], x[-1], PARTS + 1), x, never_given_back))
    pace, usual = float(rises.sum() / (x[-1] - x[0])), np.median(rises) if kept else rises.min()
    if usual < max(LEAST_RESIDENT, LEAST_SHARE * rises.mean()) or pace < kept:
        return None  # less than what is kept can be the room that its own tables leave as they grow
    return FreeSpace(readings[0].phase, axis, pace, kept)


def witness(e: Evidence) -> Process:
    """Of retention: the second process, if it ran long enough to show what the worker did."""
    deployed, free = e.recording.deployed, free_space_piles_up(e)
    if deployed and free and deployed.during(Phase.LEFT_ALONE).sum() * free.rate >= LEAST_RESIDENT:
        return deployed
    return e.main


def rising_retention(e: Evidence, gave_much_back: bool) -> Finding | None:
    """`gave_much_back` tells of the witness's trims."""
    process, free = witness(e), free_space_piles_up(e)
    warm, alone = process.select(Phase.WARM), process.select(Phase.LEFT_ALONE)
    if not (free and warm and alone):
        return None
    start, end, per = warm[-1], alone[-1], free.axis.per
    length = free.axis.position(end) - free.axis.position(start)
    if not length:
        return None  # the worker itself is left alone only on repeats
    live = max(free.kept * length, change(LIVE, start, end) or 0)  # no ledger counts what is in Python's own pools
    live += max(0, headers(end) - headers(start))
    outran, mapped = ((change(gauge, start, end) or 0) - live for gauge in (ANONYMOUS, MALLOC))
    amount = outran / length
    if amount < LEAST_SHARE * free.rate:
        is_address_space = mapped >= LEAST_COUNTED
        if is_address_space or process is not e.main or not gave_much_back:
            return None
        amount = free.rate  # the stretch was too short to tell, and a trim shows that it is resident
    facts = {"phase": end.phase.value, "trend": Trend(State.UNCLEAR, length, max(0, outran), amount)}
    return Finding.about(ANONYMOUS, "allocator-retention", per, Estimate.roughly(amount), Basis.PINNING, **facts)


def with_what_they_pin(findings: list[Finding]) -> list[Finding]:
    """RSS reaches a limit at the pace of both."""
    pinned = {each.per: each.amount for each in findings if each.basis is Basis.PINNING}
    return [
        replace(each, pins=pinned.get(each.per, 0)) if each.gauge is LIVE and each.has_no_plateau else each
        for each in findings
    ]
