"""How high RSS will go. The summary, the gate, `limit` and `remedies` all quote this.

    the peak after N calls = the level at rest
                           + the largest inputs' own peak, for all callers
                           + what the caches with a ceiling will have filled
                           + N times the growth that has no bound

The run measured the first two together, as the highest that RSS stood above the growth so far.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from kit.core.evidence import pages, sizes
from kit.core.evidence.levels import Evidence
from kit.core.record.entries import Reading
from kit.core.record.gauges import LIVE, MALLOC, PEAK, RECENT_PEAK, RSS, SCRATCH, SIZE
from kit.core.record.recording import Process, first_load, held_elsewhere, peak
from kit.core.record.words import Mark
from kit.core.units import MiB

from .failures import failure
from .findings import Estimate, Finding
from .growth import growths_of
from .pinning import witness

# Another process lays its heap out differently, and the kit's worker imports a little more or less than a service.
LEVEL_ERROR, LEAST_ERROR = 1 / 10, 8 * MiB
# With several callers, chance decides which of their calls coincide.
CALLERS_ERROR = 1 / 4  # of all that came after the load
ATTENTION = 2  # beyond the largest input that was tried, the peak may rise as this power of the size


class Curve:
    """The peak of RSS, against the number of calls."""

    def __init__(self, e: Evidence, findings: list[Finding]) -> None:
        assert e.first_step
        self.growths = growths_of(e, findings)
        self.rungs = sizes.rungs_of(e.main)
        self._e = e
        self._on_loading = peak([e.first_step]) + held_elsewhere(e.first_step)
        self._level = max(top - self._grown_by(reading) for reading, top in _tops(e))
        self._headers = _cost_of_malloc(e)

    def _grown_by(self, reading: Reading) -> float:
        return sum(each.rate.amount * each.calls_by(each.calls_at(reading)) for each in self.growths)

    def at(self, calls: float) -> Estimate:
        grown = sum(np.array(each.rate) * each.calls_by(calls) for each in self.growths if each.rate.high)
        beyond = self._beyond_the_largest_tried(power=1), 0, self._beyond_the_largest_tried(ATTENTION)
        usual, low, high = np.maximum(self._level + grown + np.array(beyond), self._on_loading)
        error = LEVEL_ERROR * self._level + LEAST_ERROR
        if self._e.recording.request.callers > 1:
            error += CALLERS_ERROR * max(0, self._level - self._on_loading)
        return Estimate(float(usual - self._headers), float(max(0, low - self._headers - error)), float(high + error))

    def _beyond_the_largest_tried(self, power: float) -> float:
        largest = self._e.main.largest
        if largest is None or not self.rungs or has_tried_the_largest(self._e.main):
            return 0
        return sizes.peak_at(self.rungs, largest.size, power) - self.rungs[-1].peak

    def at_a_rung(self, rung: sizes.Rung, calls: float) -> float:
        """If no input were larger."""
        reading = next(each for each in self._e.main.readings if each.step > rung.step)
        grown = sum(each.rate.amount * each.calls_by(calls) for each in self.growths) - self._grown_by(reading)
        return max(self._on_loading, rung.peak + grown) - self._headers

    @property
    def per_call(self) -> float:
        """The growth that has no bound."""
        return sum(each.rate.amount for each in self.growths if math.isinf(each.stop))

    @property
    def is_by_new_work(self) -> bool:
        """Whether all the growth comes with new inputs or shapes, and none with repeats."""
        return bool(self.growths) and all(each.calls_at is self._e.new_work.position for each in self.growths)

    @property
    def last_bend(self) -> float:
        """The call after which only that goes on."""
        return max((each.stop for each in self.growths if math.isfinite(each.stop)), default=0)

    @property
    def plateau(self) -> float:
        """Where it would stop, without the growth that has no bound."""
        return self.at(self.last_bend).amount - self.per_call * self.last_bend

    def reaches(self, limit: float) -> float | None:
        """After how many calls. None if it never does."""
        bends = sorted({0, *(each for growth in self.growths for each in (growth.start, growth.stop))} - {math.inf})
        peaks = [self.at(calls).amount for calls in bends]
        if peaks[-1] >= limit:
            return float(np.interp(limit, peaks, bends, left=0))
        if not self.per_call:
            return None
        far = bends[-1] + limit / self.per_call  # by then, the peak of loading no longer hides the growth
        return far - (self.at(far).amount - limit) / self.per_call


def _cost_of_malloc(e: Evidence) -> float:
    """The worker gives Python's objects to malloc. Python's own allocator would save a header on each, on average."""
    if e.first_step is None or not e.main.start.python:
        return 0
    if e.recording.deployed and (as_deployed := e.recording.deployed.first(Mark.FIRST_STEP)):
        return max(0, e.first_step.rss - as_deployed.rss)
    return pages.headers(e.first_step)


def depends_on_the_allocator(e: Evidence) -> bool:
    """Whether the heap has so many small blocks that their cost should be measured, in a second process."""
    return e.first_step is not None and _cost_of_malloc(e) > max(LEAST_ERROR, LEVEL_ERROR / 2 * e.first_step.rss)


def _tops(e: Evidence) -> Iterator[tuple[Reading, float]]:
    """The highest that RSS is known to have been, just before each reading of the first load."""
    shows_retention = witness(e)
    for process in dict.fromkeys([e.main, shows_retention]):
        given_back = 0.0
        for before, reading in itertools.pairwise(first_load(process)):
            if not reading.step or reading.loads:
                continue
            trimmed = reading.trimmed.get(RSS)
            top = reading.figures.get(RECENT_PEAK, trimmed or 0)
            if process is shows_retention:
                is_a_record = before.step and reading.figures.get(PEAK, 0) > before.figures.get(PEAK, 0)
                top = max(top, reading[PEAK] if is_a_record else reading.rss - reading.figures.get(SCRATCH, 0))
                if trimmed and MALLOC in reading and LIVE in reading:  # a service makes no trims
                    given_back += reading.rss - trimmed - reading.figures.get(SCRATCH, 0)
                    top = max(top, trimmed + min(given_back, reading[MALLOC] - reading[LIVE]))
            yield reading, top + held_elsewhere(reading)


def has_tried_the_largest(process: Process) -> bool:
    return process.largest is not None and np.nanmax(process.column(SIZE), initial=0) >= process.largest.size


@dataclass(frozen=True)
class Forecast:
    """`peak`, `low` and `high` are bytes of RSS, over so many `calls`."""

    peak: int
    low: int
    high: int
    calls: int
    levels_off: bool | None  # None if the run could not tell
    per_call: float  # the growth that has no bound
    reaches_given_after: int | None  # calls; None if it never does, or no limit was given
    curve: Curve = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self) if part.repr}

    def __getitem__(self, key: str) -> Any:
        """As in the JSON."""
        return self.to_dict()[key]


def forecast(e: Evidence, findings: list[Finding], may_have_a_limit: bool) -> Forecast | None:
    """None for a watch, a log, a schedule alone, or a program that failed before it had shown a leak.

    A growing cache `may_have_a_limit` that the run did not reach.
    """
    request, kind = e.recording.request, findings[0].kind if findings else "steady"
    has_failed = failure(e.recording) and kind != "leak"
    if e.is_observed or request.schedule_only or e.first_step is None or not e.main.count or has_failed:
        return None
    curve = Curve(e, findings)
    usual, low, high = map(round, curve.at(request.calls))
    levels_off: bool | None = not curve.per_call
    if kind == "inconclusive" or (kind == "growing-cache" and curve.per_call and may_have_a_limit):
        levels_off, low = None, min(low, round(curve.at(0).low))
    after = curve.reaches(request.given) if request.given else None
    calls_left = None if after is None else math.ceil(after)
    return Forecast(usual, low, high, request.calls, levels_off, curve.per_call, calls_left, curve)
