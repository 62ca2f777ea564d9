"""What grows in one process while it repeats work, with the curves, the censuses and the containers taken together."""

from __future__ import annotations

import statistics
from dataclasses import replace
from functools import cached_property

from kit.core.record.gauges import LIVE, Judged
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase

from . import containers, series
from .containers import Filling
from .corrections import trends_of
from .lost import FOUND_SHARE, Lost, Piling, total, with_hidden
from .series import EXPLAINS, SECONDS, STEPS, Drift, Series, Trends, change, pace
from .trend import State, Trend


class Growth:
    def __init__(self, process: Process, provisional: bool = False) -> None:
        """`provisional` takes the latest census at its word, for steering a run that is still going."""
        self.process = process
        self.lost = Lost(process, provisional=provisional)
        self.lost_in_children = Lost(process, in_children=True, provisional=provisional)
        self._laps, self._waits = process.select(Phase.REPLAY, Mark.LAP), process.select(Phase.IDLE)
        self._repeats: dict[Phase, Trends] = {}

    def piling(self, phase: Phase) -> Piling | None:
        return self.lost.piling(STEPS, phase)

    def filling(self, phase: Phase) -> Filling | None:
        return containers.filling(self.process.containers.get(phase))

    def is_lost(self, phase: Phase, trend: Trend, share: float = FOUND_SHARE) -> bool | None:
        """Whether nothing points to the heap's growth a step. None if no census covers the phase."""
        intervals = self.lost.intervals(phase)
        if not intervals:
            return None
        steps = sum(interval.length(STEPS) for interval in intervals)
        return (with_hidden(intervals) or total(intervals)) > share * trend.rate * min(steps, trend.span)

    def on_repeats(self, phase: Phase) -> Trends:
        """Against steps that did nothing new, less what grows by the clock."""
        if phase not in self._repeats:
            drifts = self._clock_drifts()
            if phase != Phase.REPLAY:
                drifts += self._filling_drifts()
            laps = self.process.select(phase, Mark.LAP)
            self._repeats[phase] = trends_of(Series(self.process, laps, STEPS, drifts), self)
        return self._repeats[phase]

    @property
    def heap_follows_steps(self) -> bool:
        return LIVE not in self._rising_with_time

    @cached_property
    def _rising_with_time(self) -> Trends:
        if not self._waits or not self._laps:
            return {}
        found = {}
        for gauge, idle in trends_of(Series(self.process, self._waits, SECONDS)).items():
            rose = (change(gauge, self._laps[0], self._laps[-1]) or 0) > 0
            if rose and not gauge.others_move_it and (trend := self._against_time(gauge, idle)):
                found[gauge] = trend
        return found

    def _against_time(self, gauge: Judged, idle: Trend) -> Trend | None:
        by_time = Series(self.process, self._laps, SECONDS).trend(gauge)
        by_steps = Series(self.process, self._laps, STEPS).trend(gauge)
        if idle.growing and by_time.rising:
            return self._with_all_ticks(gauge, idle, by_time)
        is_piling = gauge is LIVE and self.piling(Phase.REPLAY) is not None
        is_a_leak = by_time.growing or by_steps.growing or is_piling
        if is_a_leak and pace(gauge, self._waits[0], self._waits[-1]) >= EXPLAINS * by_time.rate > 0:
            return replace(by_time, state=State.GROWING, too_short=False)
        if by_time.growing and by_steps.creeping and gauge.resource != "resident":
            return by_time  # steady against time and not against steps, as when a step checks the clock
        return None

    def _with_all_ticks(self, gauge: Judged, idle: Trend, replay: Trend) -> Trend:
        """A trend follows the usual gap between readings, and so can leave out a timer's odd extra tick.

        The whole wait has every tick, but also whatever happened only once. The replay decides between the two.
        """
        whole_wait = pace(gauge, self._waits[0], self._waits[-1])
        rate = statistics.median([idle.rate, whole_wait, replay.rate])
        return replace(idle, rate=rate, low=min(idle.low, rate), high=max(idle.high, rate))

    @property
    def by_clock(self) -> Trends:
        """What leaks whether or not there are steps, in amounts a second."""
        found = dict(self._rising_with_time)
        filling = self.filling(Phase.REPLAY)
        if filling and filling.explains_all:
            found.pop(LIVE, None)
        return found

    @property
    def leaks(self) -> Trends:
        """What is lost on each step of the replay."""
        return series.growing(self.on_repeats(Phase.REPLAY))

    @property
    def drifts(self) -> list[Drift]:
        """All that goes on growing in the later phases, and is no doing of theirs."""
        per_step = [Drift(gauge, trend, STEPS) for gauge, trend in self.leaks.items()]
        return per_step + self._clock_drifts() + self._filling_drifts()

    def _clock_drifts(self) -> list[Drift]:
        return [Drift(gauge, trend, SECONDS) for gauge, trend in self._rising_with_time.items()]

    def _filling_drifts(self) -> list[Drift]:
        filling, laps = self.filling(Phase.REPLAY), self._laps
        if filling is None or not laps or LIVE in self._rising_with_time:
            return []
        rate, curve = filling.rate, self.on_repeats(Phase.REPLAY).get(LIVE)
        if filling.may_hold_more and curve and curve.unclear:
            rate = max(rate, curve.rate)  # what it may have held there, it may hold in the later phases too
        return [filling.drift(rate, laps[-1])]
