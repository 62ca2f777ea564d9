"""From a process's readings to each gauge's own trend: on repeated work, on new inputs, and over loads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import ALLOCATED, ANONYMOUS, LIVE, Floor, Gauge, Judged
from kit.core.record.recording import Process
from kit.core.record.words import HeapSampler, Mark, Per, Phase
from kit.core.units import KiB

from .trend import (
    FEWEST_POINTS,
    FEWEST_TO_GROW,
    NOTICEABLE,
    TIGHT_SPREAD,
    State,
    Trend,
    classify,
    classify_from_cold,
    finer,
    noise_of,
)

Trends = dict[Judged, Trend]

# A gauge is judged if this share of the readings have it. One that failed for longer says nothing of the whole.
NEARLY_ALL = 0.9
# One amount of growth explains another if it makes up this share of it.
EXPLAINS = 1 / 2
# A leak would show if it were so many times as fast as what creeps by itself.
CLEAR_OF_CREEP = 2
# A series this much calmer than the replay may lie within one tooth of its saw.
CALMER = 1 / 2
# A leak's rate is taken to be off by this share at least, when it is subtracted from another series.
LEAK_ERROR = 1 / 4
# Between readings, CPython's uncollected garbage and type cache can add this much to a step's live bytes.
UNCOLLECTED = 256 * KiB
# Troughs that move by less than this share of the readings' rise show that the rise is only the teeth of a saw.
STILL_TROUGHS = 1 / 8
# A rate whose range is narrower than this share of it gains nothing from a second view.
PRECISE_SPREAD = 0.1


@dataclass(frozen=True)
class Axis:
    """What a series runs along."""

    per: Per  # chooses the gauge's floor
    position: Callable[[Reading], float]


STEPS = Axis("step", lambda reading: reading.step)
INPUTS = Axis("input", lambda reading: reading.inputs)
SHAPES = Axis("input", lambda reading: reading.shapes)
LOADS = Axis("load", lambda reading: reading.loads)
SECONDS = Axis("second", lambda reading: reading.time)


@dataclass(frozen=True)
class Drift:
    """Growth that is known already, and goes on beneath whatever else is tried."""

    gauge: Judged
    trend: Trend
    axis: Axis
    until: float = math.inf  # where on the axis it stops

    def progress(self, reading: Reading) -> float:
        return min(self.axis.position(reading), self.until)

    def between(self, start: Reading, end: Reading) -> float:
        return self.trend.rate * (self.progress(end) - self.progress(start))

    def error(self, start: Reading, end: Reading) -> float:
        """Its size is only an estimate."""
        rate_error = max(self.trend.high - self.trend.low, LEAK_ERROR * self.trend.rate)
        return rate_error * (self.progress(end) - self.progress(start))


def floor_of(process: Process, gauge: Judged, per: Per) -> Floor:
    if gauge is LIVE and process.start.heap != HeapSampler.LEDGER:
        return gauges.WITHOUT_LEDGER[per]
    return gauge.floors[per]


def change(gauge: Gauge, start: Reading | None, end: Reading | None) -> float | None:
    """From one reading to another, after their trims if they had any."""
    if start is None or end is None:
        return None
    before, after = start.level(gauge, trimmed=True), end.level(gauge, trimmed=True)
    if before is None or after is None:
        return None
    return after - before


def pace(gauge: Gauge, start: Reading, end: Reading) -> float:
    """Its change a second."""
    if end.time <= start.time:
        return 0
    return (change(gauge, start, end) or 0) / (end.time - start.time)


def risen(
    process: Process, start: Reading, end: Reading, drifts: Sequence[Drift], share: float = NOTICEABLE
) -> dict[Judged, float]:
    """The gauges that rose from one reading to another by a share of their floor's total, less the drifts."""
    found = {}
    for gauge in gauges.JUDGED:
        rise = change(gauge, start, end) or 0
        rise -= sum(drift.between(start, end) + drift.error(start, end) for drift in drifts if drift.gauge is gauge)
        if rise >= share * floor_of(process, gauge, "step").total and not gauge.is_everyones:
            found[gauge] = rise
    return found


class Series:
    """Readings along an axis, less the drifts that are known already."""

    def __init__(self, process: Process, readings: Sequence[Reading], axis: Axis, drifts: Sequence[Drift] = ()) -> None:
        self.process, self.axis, self.drifts = process, axis, drifts
        # Of the readings at one position, the last counts.
        self.readings = list({axis.position(reading): reading for reading in readings}.values())

    def uncorrected(self) -> Trends:
        """For each gauge that was measured, by its own curve."""
        return {gauge: self.trend(gauge) for gauge in gauges.JUDGED if self._measures(gauge)}

    def trend(self, gauge: Judged) -> Trend:
        readings = self._having(gauge)
        x = np.array([self.axis.position(reading) for reading in readings], float)
        trimmed = all(reading.trimmed for reading in readings)
        y = np.array([reading.level(gauge, trimmed) for reading in readings], float)
        floor = self._floor(gauge, readings)
        if len(readings) <= 1:
            return classify(x, y, floor)
        for drift in self.drifts_of(gauge):
            y -= [drift.between(readings[0], reading) for reading in readings]
            floor = _clear_of(drift, floor, drift.error(readings[0], readings[-1]), x[-1] - x[0])
        if self.axis is SHAPES:
            return classify_from_cold(x, y, floor)
        if self.axis is STEPS:
            return self._on_repeats(gauge, readings, x, y, floor)
        if self.axis is INPUTS and noise_of(x, y) < CALMER * (noise := self._noise_in_replay(gauge, floor)):
            return classify(x, y, floor, noise)
        return classify(x, y, floor)

    def _floor(self, gauge: Judged, readings: list[Reading]) -> Floor:
        floor = floor_of(self.process, gauge, self.axis.per)
        is_unblurred = all(reading.trimmed and LIVE in reading for reading in readings)
        if gauge is ANONYMOUS and len({reading.trimmed.get(gauges.HUGE) for reading in readings} - {None}) > 1:
            return Floor(floor.rate, gauges.HUGE_TOTAL)
        if gauge is ANONYMOUS and is_unblurred and self.axis is not LOADS:
            return Floor(floor.rate, gauges.TRIMMED_TOTAL)
        return floor

    def _is_exact(self, gauge: Judged, floor: Floor) -> bool:
        """Whether even a slow change in it means something."""
        wanders = gauge.resource == "resident" and floor.total > gauges.TRIMMED_TOTAL
        return not (wanders or gauge.coarse or self.drifts_of(gauge))

    def drifts_of(self, gauge: Judged) -> list[Drift]:
        return [drift for drift in self.drifts if drift.gauge is gauge]

    def _having(self, gauge: Gauge) -> list[Reading]:
        return [reading for reading in self.readings if reading.level(gauge) is not None]

    def _measures(self, gauge: Gauge) -> bool:
        return len(self._having(gauge)) >= max(1, NEARLY_ALL * len(self.readings))

    def _on_repeats(self, gauge: Judged, readings: list[Reading], x: np.ndarray, y: np.ndarray, floor: Floor) -> Trend:
        is_exact = self._is_exact(gauge, floor)
        if is_exact and gauge is not ANONYMOUS and (bottom := _end_of_fall(x, y, floor)):
            if len(x) - bottom < FEWEST_TO_GROW:
                span, fall = float(x[bottom] - x[0]), float(y[bottom] - y[0])
                return Trend(State.UNCLEAR, span, fall, fall / span)
            readings, x, y = readings[bottom:], x[bottom:], y[bottom:]
        noise = 0.0
        if readings[0].phase != Phase.REPLAY:
            noise = self._noise_in_replay(gauge, floor)
        whole = classify(x, y, floor, noise)
        is_pure = np.diff([reading.unsettled for reading in readings]) == 0
        if not is_pure.all():
            return _without_new_outputs(whole, x, y, is_pure, floor, noise)
        if self._has_troughs(gauge, readings[0]):
            whole = _with_troughs(whole, self.process.column(LIVE), [reading.step for reading in readings])
        if whole.flat and is_exact:
            return _looking_closer(whole, x, y, floor, noise)
        return whole

    def _has_troughs(self, gauge: Judged, first: Reading) -> bool:
        """Whether each step's own figure can be judged too."""
        return gauge is LIVE and first.phase == Phase.REPLAY and ALLOCATED in first and not self.drifts_of(gauge)

    def _noise_in_replay(self, gauge: Gauge, floor: Floor) -> float:
        """Other phases may be short enough to fit inside one tooth of a sawtooth."""
        laps = [reading for reading in self.process.select(Phase.REPLAY, Mark.LAP) if reading.level(gauge) is not None]
        steps = np.array([reading.step for reading in laps], float)
        levels = np.array([reading.level(gauge) for reading in laps], float)
        bottom = _end_of_fall(steps, levels, floor) if laps else 0
        return noise_of(steps[bottom:], levels[bottom:])


def _clear_of(drift: Drift, floor: Floor, error: float, span: float) -> Floor:
    """What is left without a drift must stand clear of the error in that."""
    total = floor.total + error
    if drift.trend.stairs:
        total += drift.trend.rise  # its next stair may be as high as all before it
    return Floor(floor.rate + error / span, total)


def _looking_closer(flat: Trend, x: np.ndarray, y: np.ndarray, floor: Floor, noise: float) -> Trend:
    """A series that is flat by the floor may still be rising more slowly than that."""
    late_rise = y[-1] - y[len(y) // 2]
    if late_rise < NOTICEABLE * floor.total:
        return flat
    slow = classify(x, y, Floor(0, floor.total), noise)
    if slow.growing:
        return replace(slow, limit=flat.limit)
    return replace(flat, creeping=bool(slow.rising or noise_of(x, y) < NOTICEABLE * late_rise))


def _end_of_fall(x: np.ndarray, y: np.ndarray, floor: Floor) -> int:
    """Where a steady fall from the start ends, or 0 if there is none. Such a fall is no noise, and hides any leak."""
    lowest = int(np.argmin(y))
    if y[0] - y[lowest] < floor.total or not classify(x[: lowest + 1], -y[: lowest + 1], floor).growing:
        return 0
    return lowest


def _without_new_outputs(
    whole: Trend, x: np.ndarray, y: np.ndarray, is_pure: np.ndarray, floor: Floor, noise: float
) -> Trend:
    """Leave out the stretches with a new output shape. Also the one after each: it starts from that shape's level."""
    keep = is_pure & np.concatenate([[True], is_pure[:-1]])

    def joined(values: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(np.diff(values)[keep])])

    repeats = classify(joined(x), joined(y), floor, noise)
    if not whole.flat:
        return repeats
    # Where the level swings with the shape, the joined stretches drift by chance. If the whole is flat, so are they.
    if repeats.unclear or (repeats.growing and repeats.spread > TIGHT_SPREAD):
        return whole
    return finer(whole, repeats)


def _with_troughs(settled: Trend, live: np.ndarray, edges: list[int]) -> Trend:
    """Readings catch a sawtooth at any height. The lowest step between two of them finds its troughs."""
    x = np.array([start + np.argmin(live[start:end]) for start, end in zip(edges, edges[1:], strict=False)], int)
    if len(x) < FEWEST_POINTS or np.isnan(live[x]).any():
        return settled
    troughs = classify(x.astype(float), live[x], Floor(LIVE.floors["step"].rate, UNCOLLECTED))
    first = max(0, int(np.searchsorted(x, edges[-1] - settled.span)) - 1)
    meanwhile = live[x[first:]]
    are_still = len(meanwhile) > FEWEST_POINTS and np.ptp(meanwhile) < STILL_TROUGHS * settled.rise
    if troughs.flat and are_still and not settled.flat:
        return troughs  # the readings beat against the period of the teeth
    if settled.growing and settled.spread < PRECISE_SPREAD:
        return settled
    return finer(settled, troughs)
