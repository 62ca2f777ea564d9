"""How the peak of RSS goes with the size of an input."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from kit.core.record.gauges import PEAK, RECENT_PEAK, RSS, SIZE
from kit.core.record.recording import Process, held_elsewhere
from kit.core.record.words import Mark, Phase


class Rung(NamedTuple):
    """Every caller at once, on an input of one size."""

    size: float
    peak: float
    rest: float  # RSS before the first rung
    step: int  # the last that it made


def rungs_of(process: Process) -> list[Rung]:
    """Of the latest climb, from the smallest up."""
    found: list[Rung] = []
    rest = 0.0
    for before, reading in itertools.pairwise(process.readings):
        if reading.phase != Phase.LARGEST:
            continue
        if reading.after == Mark.WAIT:
            found, rest = [], reading.trimmed.get(RSS, reading.rss) + held_elsewhere(reading)
        elif reading.step > before.step:
            is_a_record = reading.figures.get(PEAK, 0) > before.figures.get(PEAK, 0)
            peak = reading.figures.get(RECENT_PEAK, reading[PEAK] if is_a_record else reading.rss)
            size = process.column(SIZE)[reading.step - 1]
            found.append(Rung(size, peak + held_elsewhere(reading), rest, reading.step - 1))
    return found


def peak_at(rungs: list[Rung], size: float, power: float = 1) -> float:
    """For a size above theirs, if the peak rises as this power of it. With no rungs, nothing is known."""
    if not rungs or not rungs[-1].size:
        return 0
    first, last = rungs[0], rungs[-1]
    own = max(0, last.peak - last.rest)
    if first is not last:  # what every call takes, whatever its size, does not rise
        own = min(own, max(0, last.peak - first.peak) * last.size / (last.size - first.size))
    return last.peak + own * (pow(size / last.size, power) - 1)
