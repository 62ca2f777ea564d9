"""The idle phase: does memory rise with no steps at all? Then it goes by the clock, and not by the work."""

from __future__ import annotations

import numpy as np

from kit.core.evidence.corrections import STILL
from kit.core.evidence.series import PRECISE_SPREAD, SECONDS, Series, pace
from kit.core.record.entries import Reading
from kit.core.record.gauges import Judged
from kit.core.record.words import Ending, Mark, Phase

from .driver import Driver

SHORTEST_WAIT = 0.25  # seconds; the usual timers that tick faster than the readings came get a few ticks
RESTS_WAITED = 2  # times the longest that a gauge rested in the replay, so that a slower timer ticks at least once
FIRST_LOOK_SHARE = 1 / 2  # of the phase's time at most; if it finds something, the rest is needed to size that
READINGS_IN_FIRST_LOOK = 6


def idle(driver: Driver, suspects: list[Judged], seconds: float, trim: bool) -> None:
    """`suspects` are the gauges that rose in the replay."""
    now = driver.budget.now
    until = now() + seconds
    laps = driver.process.select(Phase.REPLAY, Mark.LAP)
    wanted = max(SHORTEST_WAIT, *(_time_for_a_tick(laps, gauge) for gauge in suspects))
    first_look = min(wanted, FIRST_LOOK_SHARE * (until - now()))
    driver.phase = Phase.IDLE
    first = driver.read(Mark.WAIT, trim)

    def wait() -> None:
        driver.wait(first_look / READINGS_IN_FIRST_LOOK)
        driver.read(Mark.WAIT, trim)

    while now() < first.time + first_look:
        wait()
    while not _are_sized(driver, [gauge for gauge in suspects if _keeps_pace(gauge, laps, first, driver.last)]):
        if now() > until or driver.crowded():
            return driver.finish(driver.crowded() or Ending.TIME)
        wait()
    driver.finish(Ending.ANSWERED)


def _time_for_a_tick(laps: list[Reading], gauge: Judged) -> float:
    times = np.array([reading.time for reading in laps])
    rises = np.diff([reading.level(gauge, trimmed=True) or 0 for reading in laps])
    rose = rises > max(0, STILL * rises.mean())
    if rose.all():
        return float(np.diff(times).min())  # even the shortest gap had a tick, if a timer is at work
    return RESTS_WAITED * float(np.diff([times[0], *times[1:][rose], times[-1]]).max())


def _keeps_pace(gauge: Judged, laps: list[Reading], first_wait: Reading, last_wait: Reading) -> bool:
    in_replay = pace(gauge, laps[len(laps) // 2], laps[-1])
    return pace(gauge, first_wait, last_wait) > max(0, STILL * in_replay)


def _are_sized(driver: Driver, gauges: list[Judged]) -> bool:
    waits = Series(driver.process, driver.process.select(Phase.IDLE), SECONDS)
    trends = [waits.trend(gauge) for gauge in gauges]
    return all(trend.growing and trend.spread < PRECISE_SPREAD for trend in trends)
