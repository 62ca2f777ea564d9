"""Findings of memory that stays behind, unused: what the allocator retains, and what a first load leaves."""

from __future__ import annotations

import numpy as np

from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import EXPLAINS, change
from kit.core.evidence.table import FEWEST_LOADS
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import (
    ANONYMOUS,
    GARBAGE,
    GPU,
    GPU_LIVE,
    GPU_RESERVED,
    LEAST_RESIDENT,
    LIVE,
    MALLOC,
    SCRATCH,
    Judged,
)
from kit.core.record.words import Mark, Phase
from kit.core.units import MiB

from .findings import Basis, Estimate, Finding
from .pinning import rising_retention, witness

LEAST_SPARE_ON_THE_GPU = 32 * MiB  # PyTorch reserves 20 MiB for its first tensor of 1 MiB
WITH_HEADERS = 4 / 3  # the smallest blocks take so many times their size


def leftover_findings(e: Evidence) -> list[Finding]:
    retention = _retention(e)
    found = [
        rising_retention(e, gave_much_back=retention is not None) or retention,
        _retention_on_the_gpu(e),
        *(_one_time(e, gauge) for gauge in gauges.JUDGED),
    ]
    return [finding for finding in found if finding]


def _given_back(reading: Reading) -> float:
    """By its trim, less what the kit itself had left."""
    lowered = (reading.level(ANONYMOUS) or 0) - (reading.level(ANONYMOUS, trimmed=True) or 0)
    return lowered - reading.figures.get(SCRATCH, 0)


def best_trim(e: Evidence) -> Reading | None:
    return max((each for each in witness(e).readings if each.phase != Phase.IMPORT), key=_given_back, default=None)


def _retention(e: Evidence) -> Finding | None:
    most = best_trim(e)
    if most is None:
        return None
    readings = [reading for reading in witness(e).readings if reading.phase != Phase.IMPORT]
    # What the kit's own collection freed would still be live in a service.
    garbage = max(reading.figures.get(GARBAGE, 0) for reading in readings if reading.time <= most.time)
    amount = _given_back(most) - garbage
    if most.after == Mark.TEARDOWN:  # a leak or a cache that it freed has been reported as that
        amount -= _growth_freed_by(e, most) * WITH_HEADERS
    if amount < max(LEAST_RESIDENT, EXPLAINS * garbage):
        return None
    return Finding.about(ANONYMOUS, "allocator-retention", None, Estimate.exactly(amount), Basis.TRIM)


def _growth_freed_by(e: Evidence, teardown: Reading) -> float:
    """Live bytes that came after a load's first step. In a later load, only its last step has read them."""
    if e.first_step is None or LIVE not in teardown:
        return 0
    before = e.loaded[LIVE] if e.loaded and teardown is e.torn_down else e.main.column(LIVE)[teardown.step - 1]
    return float(np.fmax(0, before - max(e.first_step[LIVE], teardown[LIVE])))


def most_spare_on_the_gpu(e: Evidence) -> Reading | None:
    readings = [reading for reading in e.while_loaded if GPU_RESERVED in reading]
    return max(readings, key=lambda reading: reading[GPU_RESERVED] - reading[GPU_LIVE], default=None)


def _retention_on_the_gpu(e: Evidence) -> Finding | None:
    most = most_spare_on_the_gpu(e)
    if most is None or (amount := most[GPU_RESERVED] - most[GPU_LIVE]) < LEAST_SPARE_ON_THE_GPU:
        return None
    return Finding.about(GPU_LIVE, "allocator-retention", None, Estimate.exactly(amount), Basis.GPU_RESERVE)


def _one_time(e: Evidence, gauge: Judged) -> Finding | None:
    loads = e.table.loads
    if gauge.least_one_time is None or len(loads.readings) < FEWEST_LOADS:
        return None
    left = _left_by_first_load(e, gauge)
    if left is None or gauge not in loads.trends or not loads.trends[gauge].flat:
        return None
    amount = left - (e.kept_by_process(gauge) or 0)
    if amount < gauge.least_one_time:
        return None
    return Finding.about(gauge, "one-time", None, Estimate.exactly(amount), Basis.FIRST_LOAD)


def _left_by_first_load(e: Evidence, gauge: Judged) -> float | None:
    left = change(gauge, e.imported, e.torn_down)
    if left is None and gauge is GPU:
        return e.table.loads.readings[0].level(GPU)  # a process is not listed until it has a context
    if left is not None and gauge is ANONYMOUS:
        # Not the pages that a few live blocks pin inside malloc.
        inside = [change(part, e.imported, e.torn_down) or 0 for part in (MALLOC, LIVE)]
        return left - max(0, *inside)
    return left
