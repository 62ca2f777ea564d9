"""Findings of memory that stays behind, unused: what the allocator retains, and what a first load leaves."""

from __future__ import annotations

import numpy as np

from ..record import gauges
from ..record.entries import Reading
from ..record.gauges import ANONYMOUS, GARBAGE, GPU, LEAST_RESIDENT, LIVE, MALLOC, SCRATCH, Floor, Judged
from ..record.words import Mark, Phase
from ..units import counted, size
from .caches import kept_by_process
from .evidence import FEWEST_LOADS, Evidence
from .findings import Estimate, Finding, milestone
from .series import MOST, change
from .trend import classify

LEAST_PINNED = 256  # bytes a step; less can be the headers of a small leak's blocks
TOUCHED = 1 / 8  # of what malloc takes must be resident, for it to be more than address space


def leftover_findings(e: Evidence) -> list[Finding]:
    found = [_rising_retention(e) or _retention(e), *(_one_time(e, gauge) for gauge in gauges.JUDGED)]
    return [finding for finding in found if finding]


def _given_back(reading: Reading) -> float:
    """By its trim, less what the kit itself had left."""
    lowered = (reading.level(ANONYMOUS) or 0) - (reading.level(ANONYMOUS, trimmed=True) or 0)
    return lowered - reading.figures.get(SCRATCH, 0)


def _rising_retention(e: Evidence) -> Finding | None:
    """Small blocks that stay can each pin a large one that was freed. A trim hides that only from RSS."""
    laps = [lap for lap in e.main.select(Phase.REPLAY, Mark.LAP) if MALLOC in lap and LIVE in lap]
    laps = list({lap.step: lap for lap in laps}.values())
    warm, alone = e.main.select(Phase.WARM), e.main.select(Phase.LEFT_ALONE)
    if not (laps and warm and alone) or alone[-1].step == warm[-1].step:
        return None
    steps, free = np.array([(lap.step, lap[MALLOC] - lap[LIVE]) for lap in laps], float).T
    leak = e.leaks.get(LIVE)
    trend = classify(steps, free, Floor(max(LEAST_PINNED, leak.rate if leak else 0), LEAST_RESIDENT))
    span = alone[-1].step - warm[-1].step
    rise = (change(ANONYMOUS, warm[-1], alone[-1]) or 0) - (change(LIVE, warm[-1], alone[-1]) or 0)
    if not trend.growing or rise / span < TOUCHED * trend.rate:
        return None
    amount = min(rise / span, trend.rate)
    evidence = (
        f"Left alone for {counted(span, 'step')}, RSS rose by {size(rise)} more than live bytes did. That memory had "
        "been freed, and malloc went on taking more to the end of the replay. Small blocks that are kept can each pin "
        "a large one in this way."
    )
    level, count = milestone(amount, "resident")
    meaning = (
        f"Without a trim, that is {level} after {count} calls. Keep nothing from each call, or keep a plain copy. "
        "MALLOC_MMAP_THRESHOLD_=65536 gives large blocks back at once."
    )
    estimate = Estimate(amount, amount, max(rise / span, trend.rate))
    return Finding.about(
        ANONYMOUS, "allocator-retention", "step", estimate, evidence, meaning, phase=Phase.LEFT_ALONE.value
    )


def _retention(e: Evidence) -> Finding | None:
    readings = [reading for reading in e.main.readings if reading.phase != Phase.IMPORT]
    most = max(readings, key=_given_back, default=None)
    if most is None:
        return None
    # What the kit's own collection freed would still be live in a service.
    garbage = max(reading.figures.get(GARBAGE, 0) for reading in readings if reading.time <= most.time)
    amount = _given_back(most) - garbage
    if amount < max(LEAST_RESIDENT, MOST * garbage):
        return None
    when = "after teardown" if most.after == Mark.TEARDOWN else "while the model was loaded"
    evidence = f"A trim {when} lowered RSS by {size(amount)}. That memory had been freed already."
    meaning = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."
    return Finding.about(ANONYMOUS, "allocator-retention", None, Estimate.exactly(amount), evidence, meaning)


def _one_time(e: Evidence, gauge: Judged) -> Finding | None:
    if gauge.least_one_time is None or len(e.teardowns) < FEWEST_LOADS:
        return None
    left = _left_by_first_load(e, gauge)
    if left is None or gauge not in e.loads or not e.loads[gauge].flat:
        return None
    amount = left - (kept_by_process(e, gauge) or 0)
    if amount < gauge.least_one_time:
        return None
    evidence = (
        f"The first teardown left {size(amount)} more than the imports did. "
        f"{counted(len(e.teardowns) - 1, 'further load')} levelled off there."
    )
    meaning = "The process pays it once, as for a kernel library, a thread pool or a GPU's context."
    return Finding.about(gauge, "one-time", None, Estimate.exactly(amount), evidence, meaning)


def _left_by_first_load(e: Evidence, gauge: Judged) -> float | None:
    left = change(gauge, e.imported, e.torn_down)
    if left is None and gauge is GPU:
        return e.teardowns[0].level(GPU)  # a process is not listed until it has a context
    if left is not None and gauge is ANONYMOUS:
        # Not the pages that a few live blocks pin inside malloc.
        inside = [change(part, e.imported, e.torn_down) or 0 for part in (MALLOC, LIVE)]
        return left - max(0, *inside)
    return left
