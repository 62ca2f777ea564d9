"""The one row of a watch or a log, where the kit could not choose the work."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cached_property

import numpy as np

from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, GPU, GPU_DEVICE, JUDGED, LIVE, RESOLUTION, Judged
from kit.core.record.recording import Process
from kit.core.record.words import Ending, Mark, Phase

from . import lost
from .course import course, rising_through
from .rows import Row
from .series import EXPLAINS, NEARLY_ALL, Trends
from .trend import Trend

LAST_BEFORE_EXIT = 1 / 3  # of the readings, in which a program that ends may be freeing what it held
LONG_ENOUGH = 1 / 2  # of the longest life; a shorter one may still be warming up


class Observed(Row):
    """Its trends are by the second, or by the step in a log with no clock. Lost blocks go by its axis."""

    def __init__(self, process: Process, phase: Phase, is_provisional: bool = False) -> None:
        super().__init__(process, phase, is_provisional)
        self.axis = lost.axis_of_watch(process)

    @cached_property
    def lives(self) -> list[list[Reading]]:
        """The readings of each process, from one restart to the next."""
        readings = list({reading.time: reading for reading in self.readings}.values())
        if readings and self.ended == Ending.EXITED:
            late = int((1 - LAST_BEFORE_EXIT) * len(readings))
            levels = [reading.figures.get(LIVE, reading.rss) for reading in readings[late:]]
            readings = readings[: len(readings) - int(np.argmax(levels[::-1]))]
        starts = [k for k, reading in enumerate(readings) if k == 0 or reading.after == Mark.START]
        return [readings[start:end] for start, end in itertools.pairwise([*starts, len(readings)])]

    @property
    def seconds(self) -> float:
        if not self.readings or self.process.has_no_clock:
            return 0
        began = self.readings[0].time if self.phase == Phase.LOG else 0
        return self.readings[-1].time - began

    @cached_property
    def trends(self) -> Trends:
        found: Trends = {}
        for life, gauge in itertools.product(self._lives_to_judge(), JUDGED):
            if gauge.is_everyones or gauge.of_children or (gauge in found and found[gauge].rate):
                continue
            if (seen := self._course(gauge, life)) and (gauge not in found or seen.rate):
                found[gauge] = seen
        return found

    @cached_property
    def rising(self) -> Trends:
        """Each where it starts: live bytes explain resident ones."""
        rising = {gauge: trend for gauge, trend in self.trends.items() if trend.rate}
        if LIVE in rising and ANONYMOUS in rising and rising[LIVE].rate >= EXPLAINS * rising[ANONYMOUS].rate:
            del rising[ANONYMOUS]
        if LIVE not in self.trends and ANONYMOUS not in rising and (reachable := self._rise_by_the_censuses()):
            rising[LIVE] = reachable
        return rising

    @property
    def has_enough(self) -> bool:
        return bool(self.trends.keys() & {LIVE, ANONYMOUS, GPU})

    @property
    def wants_another_census(self) -> bool:
        """Without the ledger, only a second census can show that the heap stands still."""
        return len(self.process.censuses) == 1 and not any(LIVE in reading for reading in self.readings)

    @property
    def standing_loss(self) -> float:
        """The bytes that nothing pointed to at the last two censuses, whenever they were lost."""
        return min((taken.census.lost for taken in self.process.censuses[-2:]), default=0)

    def _lives_to_judge(self) -> list[list[Reading]]:
        """The latest that is long, and the very latest, which may be a new release."""
        lengths = [life[-1].time - life[0].time for life in self.lives]
        long = [k for k, length in enumerate(lengths) if length >= LONG_ENOUGH * max(lengths)]
        return [self.lives[k] for k in sorted({*long[-1:], *range(len(lengths))[-1:]})]

    def _course(self, gauge: Judged, life: list[Reading]) -> Trend | None:
        readings = [reading for reading in life if reading.level(gauge) is not None]
        if gauge.resource == "gpu" and readings:  # it has no figure until it is used
            life = [reading for reading in life if reading.time >= readings[0].time]
        if len(readings) < NEARLY_ALL * len(life):
            return None
        x = np.array([reading.time for reading in readings])
        y = np.array([reading.level(gauge) for reading in readings], float)
        wanders = gauge in (ANONYMOUS, GPU, GPU_DEVICE)
        rounding = float(np.median([reading.figures.get(RESOLUTION, 0) for reading in readings]))
        floor = replace(gauge.floors["second"], total=max(gauge.floors["second"].total, rounding))
        return course(x, y, floor, wanders, has_days=not self.process.has_no_clock)

    def _rise_by_the_censuses(self) -> Trend | None:
        """Live bytes can rise into pages that are resident already. Without the ledger only the censuses show it."""
        censuses = self.process.censuses[-lost.INTERVALS - 1 :]
        rises = np.diff([taken.census.live for taken in censuses])
        if rises[1:].sum() < LIVE.floors["second"].total or rises.min() <= 0:  # the first alone may be a start-up
            return None
        times = np.array([taken.reading.time for taken in censuses])
        span = float(times[-1] - times[0])
        return rising_through(times, np.cumsum([0, *rises]), span, float(rises.sum()) / span)
