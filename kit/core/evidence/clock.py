"""What grows with time, whether or not there are steps."""

from __future__ import annotations

import statistics
from dataclasses import replace

from kit.core.record.gauges import LIVE, Judged
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase

from .corrections import trends_of
from .series import CLEAR_OF_CREEP, EXPLAINS, SECONDS, STEPS, Series, Trends, change, pace
from .trend import State, Trend


def phase_before_idle(process: Process) -> Phase:
    """The replay, unless only the recheck gave a reason to wait."""
    waits, rechecks = process.select(Phase.IDLE), process.select(Phase.RECHECK)
    if waits and rechecks and rechecks[0].time < waits[0].time:
        return Phase.RECHECK
    return Phase.REPLAY


class Clock:
    """Sets repeated work, against time and against steps, beside the idle phase that followed it."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._laps, self._waits = process.select(phase_before_idle(process), Mark.LAP), process.select(Phase.IDLE)

    def rising(self, blocks_pile_up: bool) -> Trends:
        """In amounts a second. `blocks_pile_up` if the censuses of the replay found that."""
        if not self._waits or not self._laps:
            return {}
        found = {}
        for gauge, idle in trends_of(Series(self._process, self._waits, SECONDS)).items():
            rose = (change(gauge, self._laps[0], self._laps[-1]) or 0) > 0
            if not rose or gauge.others_move_it:
                continue
            if trend := self._against_time(gauge, idle, is_lost=gauge is LIVE and blocks_pile_up):
                found[gauge] = trend
        return found

    def limit(self, gauge: Judged) -> float:
        """The slowest rise a second that the repeats would have shown."""
        by_time = Series(self._process, self._laps, SECONDS).trend(gauge)
        return by_time.limit if by_time.flat else abs(by_time.rate) * CLEAR_OF_CREEP

    def _against_time(self, gauge: Judged, idle: Trend, is_lost: bool) -> Trend | None:
        by_time = Series(self._process, self._laps, SECONDS).trend(gauge)
        by_steps = Series(self._process, self._laps, STEPS).trend(gauge)
        if idle.growing and by_time.rising:
            return self._with_all_ticks(gauge, idle, by_time)
        is_a_leak = by_time.growing or by_steps.growing or is_lost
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
