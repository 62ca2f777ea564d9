"""How the growth of live bytes shows in RSS. A limit counts pages, and the ledger counts blocks.

Each block has a header. A large one takes no page until it is touched. And pages can come without blocks: generated
code, stacks, or the spare room of an arena.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kit.core.record.entries import Reading
from kit.core.record.gauges import ALLOCATIONS, ANONYMOUS, FREES, LIVE, MALLOC

from .series import Axis
from .trend import Trend, classify

HEADER = 8  # bytes, that glibc puts before each block


class Pages(NamedTuple):
    """What came between two readings, in bytes."""

    live: float
    headers: float
    untouched: float  # malloc took it from the system, and it did not become resident
    outside: float  # it became resident, and malloc does not explain it; below zero if less did


def headers(reading: Reading) -> float:
    return HEADER * (reading.figures.get(ALLOCATIONS, 0) - reading.figures.get(FREES, 0))


def between(start: Reading, end: Reading) -> Pages:
    """Malloc may use free pages that are resident already, or take more than it hands out. Neither counts here."""
    live, resident = ((end.level(gauge) or 0) - (start.level(gauge) or 0) for gauge in (LIVE, ANONYMOUS))
    added = headers(end) - headers(start)
    taken = end[MALLOC] - start[MALLOC] if MALLOC in start and MALLOC in end else live + added
    return Pages(live, added, max(0, min(live, taken) - resident), resident - max(live + added, taken))


def rise_outside(readings: Sequence[Reading], axis: Axis) -> Trend:
    """Of the resident memory that malloc does not explain."""
    outside = {axis.position(reading): between(readings[0], reading).outside for reading in readings}
    return classify(np.array(list(outside), float), np.array(list(outside.values())), ANONYMOUS.floors[axis.per])
