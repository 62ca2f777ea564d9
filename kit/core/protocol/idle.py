"""The idle phase: does memory rise with no steps at all? Then it goes by the clock, and not by the work."""

from __future__ import annotations

import numpy as np

from kit.core.evidence.corrections import STILL, trends_of
from kit.core.evidence.series import PRECISE_SPREAD, SECONDS, STEPS, Series, pace
from kit.core.record.entries import Reading
from kit.core.record.gauges import LIVE, Judged
from kit.core.record.words import Ending, Mark, Phase

from .driver import Driver

IDLE_TIME = 1 / 7  # of the time to look, at most; it ends much sooner unless a slow timer is at work
SHORTEST_WAIT = 0.25  # seconds; the usual timers that tick faster than the readings came get a few ticks
RESTS_WAITED = 2  # times the longest that a gauge rested in the replay, so that a slower timer ticks at least once
FIRST_LOOK_SHARE = 1 / 2  # of the phase's time at most; if it finds something, the rest is needed to size that
READINGS_IN_FIRST_LOOK = 6


def idle(driver: Driver, after: Phase, heap_is_suspect: bool = False) -> None:
    """If anything rose on the repeats of the phase before, whether against steps or against time."""
    process, now, trim = driver.process, driver.budget.now, driver.trims
    laps = process.select(after, Mark.LAP)
    suspects = {gauge for gauge, trend in trends_of(Series(process, laps, STEPS)).items() if trend.rising}
    suspects |= {gauge for gauge, trend in trends_of(Series(process, laps, SECONDS)).items() if trend.growing}
    if heap_is_suspect:
        suspects.add(LIVE)
    if not suspects or len(laps) <= 1 or driver.crowded():
        return
    until = now() + IDLE_TIME * driver.budget.look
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
