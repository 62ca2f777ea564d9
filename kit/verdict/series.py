"""From a process's readings to a trend for each gauge: on repeated work, on new inputs, and over loads.

The experiment steers by these same trends, so it stops for the reasons that the verdict will give.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..record import gauges
from ..record.entries import Reading
from ..record.gauges import ALLOCATED, ANONYMOUS, GPU_LIVE, LIVE, MALLOC, MAPPED, THREADS, Floor, Gauge, Judged
from ..record.recording import Process
from ..record.words import HeapSampler, Mark, Per, Phase
from ..units import KiB, MiB
from .trend import FEWEST_POINTS, TIGHT_SPREAD, State, Trend, classify, classify_from_cold, finer, noise_of

Trends = dict[Judged, Trend]

# A gauge is judged if this share of the readings have it. One that failed for longer says nothing of the whole.
NEARLY_ALL = 0.9
# One thing accounts for the growth of another if it makes up this share of it.
MOST = 1 / 2
# A leak's rate is taken to be off by this share at least, when it is subtracted from another series.
LEAK_ERROR = 1 / 4
# Between readings, CPython's uncollected garbage and type cache can add this much to a step's live bytes.
UNCOLLECTED = 256 * KiB
# Troughs that move by less than this share of the readings' rise show that the rise is only the teeth of a saw.
STILL_TROUGHS = 1 / 8
# A rate whose range is narrower than this share of it gains nothing from a second view.
PRECISE_SPREAD = 0.1
# So many trimmed readings give a trend of their own, without the untrimmed ones before them.
FEWEST_TRIMMED = 5
# With more than this live and not resident, a rise of RSS may be the first touch of old blocks.
UNTOUCHED = MiB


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


def growing(trends: Trends) -> Trends:
    return {gauge: trend for gauge, trend in trends.items() if trend.growing}


class Series:
    """Readings along an axis, less the leaks a step that are known already."""

    def __init__(self, process: Process, readings: Sequence[Reading], axis: Axis, leaks: Trends | None = None) -> None:
        self.process, self.axis, self.leaks = process, axis, leaks or {}
        # Of the readings at one position, the last counts.
        self.readings = list({axis.position(reading): reading for reading in readings}.values())

    def trends(self) -> Trends:
        """For each gauge that was measured. Growth in one shows in others too, and is kept only where it starts."""
        trends = {gauge: self.trend(gauge) for gauge in gauges.JUDGED if self._measures(gauge)}
        self._attribute_gpu(trends)
        self._attribute_resident(trends)
        return trends

    def trend(self, gauge: Judged) -> Trend:
        readings = self._having(gauge)
        x = np.array([self.axis.position(reading) for reading in readings], float)
        trimmed = all(reading.trimmed for reading in readings)
        y = np.array([reading.level(gauge, trimmed) for reading in readings], float)
        floor = floor_of(self.process, gauge, self.axis.per)
        if gauge in self.leaks and len(x) > 1:
            leak = self.leaks[gauge]
            steps = np.array([reading.step for reading in readings], float)
            y -= leak.rate * steps
            floor = _clear_of(leak, floor, steps[-1] - steps[0], x[-1] - x[0])
        if self.axis is SHAPES:
            return classify_from_cold(x, y, floor)
        if self.axis is STEPS and readings:
            return self._on_repeats(gauge, readings, x, y, floor)
        return classify(x, y, floor)

    def _having(self, gauge: Gauge) -> list[Reading]:
        return [reading for reading in self.readings if reading.level(gauge) is not None]

    def _measures(self, gauge: Gauge) -> bool:
        return len(self._having(gauge)) >= max(1, NEARLY_ALL * len(self.readings))

    def _on_repeats(self, gauge: Judged, readings: list[Reading], x: np.ndarray, y: np.ndarray, floor: Floor) -> Trend:
        in_replay = readings[0].phase == Phase.REPLAY
        noise = 0.0
        if not in_replay:  # other phases are short enough to fit inside one tooth of a sawtooth
            noise = self._noise_in_replay(gauge)
        whole = classify(x, y, floor, noise)
        is_pure = np.diff([reading.unsettled for reading in readings]) == 0
        if not is_pure.all():
            return _without_new_outputs(whole, x, y, is_pure, floor, noise)
        if in_replay and gauge is LIVE and ALLOCATED in readings[0]:
            return _with_troughs(whole, self.process.column(LIVE), [reading.step for reading in readings])
        return whole

    def _noise_in_replay(self, gauge: Gauge) -> float:
        laps = [reading for reading in self.process.select(Phase.REPLAY, Mark.LAP) if reading.level(gauge) is not None]
        steps = np.array([reading.step for reading in laps], float)
        return noise_of(steps, np.array([reading.level(gauge) for reading in laps], float))

    def _attribute_gpu(self, trends: Trends) -> None:
        counted = trends.get(GPU_LIVE)
        for gauge, trend in list(trends.items()):
            is_nvmls = gauge.resource == "gpu" and gauge.coarse
            if is_nvmls and counted and counted.growing and counted.rate >= MOST * trend.rate:
                del trends[gauge]
            elif gauge.others_move_it and trend.growing and self.axis is not INPUTS:
                trends[gauge] = trend.doubted()

    def _attribute_resident(self, trends: Trends) -> None:
        resident = trends.pop(ANONYMOUS, None)
        if THREADS in trends and not trends[THREADS].flat:
            trends.pop(MAPPED, None)  # their stacks explain both
            return
        if resident is None:
            return
        for gauge in (LIVE, MAPPED):
            source = trends.get(gauge)
            if gauge in self.leaks:
                return
            if source and not source.flat and (source.stairs or source.rate >= MOST * resident.rate):
                return
        trends[ANONYMOUS] = self._outside_malloc(resident)

    def _outside_malloc(self, trend: Trend) -> Trend:
        """Resident memory that rises while the heap does not: a private allocator, or just malloc's free pages."""
        imported, last = self.process.first(Mark.IMPORT), self.readings[-1]
        if trend.flat or imported is None or not imported.trimmed or LIVE not in last:
            return trend
        trimmed = [reading for reading in self.readings if reading.trimmed]
        if len(trimmed) >= FEWEST_TRIMMED:
            trend = Series(self.process, trimmed, self.axis, self.leaks).trend(ANONYMOUS)
        elif trend.growing:
            return trend.doubted()  # which makes the experiment trim before each reading
        if trend.flat:
            return trend

        # RSS creeps for many harmless reasons, so only steady growth counts, and not malloc's own fragments.
        position = self.axis.position
        start = next(reading for reading in self.readings if position(reading) >= position(last) - trend.span)
        uneven = trend.unclear and not trend.too_short
        if uneven or (change(MALLOC, start, last) or 0) > MOST * trend.rise:
            return _taken_for_flat(trend)
        untouched = (change(LIVE, imported, last) or 0) - (change(ANONYMOUS, imported, last) or 0)
        if untouched > UNTOUCHED:
            return trend.doubted()
        return trend


def _taken_for_flat(creep: Trend) -> Trend:
    if creep.rate <= 0:
        return Trend(State.FLAT, creep.span, creep.rise, limit=creep.limit)
    return Trend(State.FLAT, creep.span, creep.rise, limit=creep.rate / MOST)  # a leak would have to outweigh it


def _clear_of(leak: Trend, floor: Floor, steps: float, span: float) -> Floor:
    """A leak's size is only an estimate, so what is left without it must stand clear of the error in that."""
    error = max(leak.high - leak.low, LEAK_ERROR * leak.rate) * steps
    total = floor.total + error
    if leak.stairs:
        total += leak.rise  # its next stair may be as high as all before it
    return Floor(floor.rate + error / span, total)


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


def on_repeats(process: Process, phase: Phase) -> Trends:
    """Against steps that did nothing new."""
    return Series(process, process.select(phase, Mark.LAP), STEPS).trends()


def new_input_readings(process: Process) -> list[Reading]:
    """Once the shapes have run out, only what new values add from then on is in question."""
    readings = process.select(Phase.NEW_INPUTS)
    last_shape = process.first(Mark.LAST_SHAPE)
    if last_shape is None:
        return readings
    return [reading for reading in readings if reading.step >= last_shape.step]


def over_loads(process: Process, leaks: Trends) -> Trends:
    """Against loads, at the moment after each teardown, less what the steps of each load leak."""
    readings = process.select(after=Mark.TEARDOWN)
    imported = process.first(Mark.IMPORT)
    if not readings or imported is None:
        return {}
    lasting = {}
    for gauge, leak in leaks.items():
        before = imported.level(gauge, trimmed=True) or 0  # a GPU has no figure until it is used
        if (readings[0].level(gauge, trimmed=True) or 0) - before > MOST * leak.rise:
            lasting[gauge] = leak
    return Series(process, readings, LOADS, lasting).trends()
