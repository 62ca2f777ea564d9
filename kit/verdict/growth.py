"""What grows in one process while it repeats work, with the curves, the censuses and the containers taken together."""

from __future__ import annotations

import statistics
from dataclasses import replace
from functools import cached_property

from ..record.gauges import LIVE, PROCESSES, Judged
from ..record.recording import Process
from ..record.words import Mark, Phase
from . import holders, series
from .holders import Filling
from .lost import Lost, Piling, total, with_hidden
from .series import MOST, SECONDS, STEPS, Drift, Series, Trends, change, pace
from .trend import State, Trend

# Stale pointers hide some lost blocks. So growth is taken for lost if the census accounts for this share of it.
FOUND_SHARE = 1 / 3
# And the ledger gives the size of a loss if its rate is no lower than this share of the census's.
LEDGER_AGREES = 0.9
# Blocks of the lost sizes also come and go for other reasons, so their gain can be off by this share.
ALIKE_ERROR = 0.1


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
        return holders.filling(self.process.containers.get(phase))

    def is_lost(self, phase: Phase, trend: Trend) -> bool | None:
        """Whether nothing points to the heap's growth a step. None if no census covers the phase."""
        intervals = self.lost.intervals(phase)
        if not intervals:
            return None
        steps = sum(interval.length(STEPS) for interval in intervals)
        return (with_hidden(intervals) or total(intervals)) > FOUND_SHARE * trend.rate * min(steps, trend.span)

    def on_repeats(self, phase: Phase) -> Trends:
        """Against steps that did nothing new, less what grows by the clock."""
        if phase not in self._repeats:
            drifts = self._clock_drifts()
            if phase != Phase.REPLAY:
                drifts += self._filling_drifts()
            trends = Series(self.process, self.process.select(phase, Mark.LAP), STEPS, drifts).trends()
            if LIVE in trends and LIVE not in self._rising_with_time:
                trends[LIVE] = self._heap(phase, trends[LIVE])
            for gauge, trend in series.growing(trends).items():
                if self._may_fill_other_workers(phase, gauge, trend):
                    trends[gauge] = trend.doubted()
            self._repeats[phase] = {gauge: trend for gauge, trend in trends.items() if self._is_its_own(gauge)}
        return self._repeats[phase]

    def _may_fill_other_workers(self, phase: Phase, gauge: Judged, trend: Trend) -> bool:
        """An input is new to each of a server's workers once, and may take many laps to reach them all."""
        new = self.process.select(Phase.NEW_INPUTS)
        if not new or new[0].inputs == new[-1].inputs or (gauge is LIVE and self.is_lost(phase, trend)):
            return False
        others = new[-1].figures.get(PROCESSES, 1) - 1
        for_an_input = (change(gauge, new[0], new[-1]) or 0) / (new[-1].inputs - new[0].inputs)
        return trend.rise <= others * len(self.process.lap(phase)) * for_an_input

    def _is_its_own(self, gauge: Judged) -> bool:
        if not gauge.is_everyones or Phase.REPLAY not in self.process.phases:
            return True
        if not self._waits or not self._laps:
            return False
        while_idle = pace(gauge, self._waits[0], self._waits[-1])
        return abs(while_idle) < series.STILL * pace(gauge, self._laps[0], self._laps[-1])

    def _heap(self, phase: Phase, curve: Trend) -> Trend:
        piling, filling = self.piling(phase), self.filling(phase)
        if filling and not curve.flat:
            curve = _without(filling, curve, self.is_lost(phase, curve) is True)
        if piling is None or curve.growing:
            return curve
        # The census proves what the curve is too short or too noisy to show.
        if curve.too_short and LEDGER_AGREES * piling.rate <= curve.rate <= piling.rate / FOUND_SHARE:
            # In so small a rise, the odd object that comes or goes can shift every lap alike.
            low, high = min(curve.low, piling.rate), max(curve.high, piling.rate)
            return replace(curve, state=State.GROWING, too_short=False, low=low, high=high)
        return trend_of(piling)

    @cached_property
    def _rising_with_time(self) -> Trends:
        if not self._waits or not self._laps:
            return {}
        found = {}
        for gauge, idle in Series(self.process, self._waits, SECONDS).trends().items():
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
        if is_a_leak and pace(gauge, self._waits[0], self._waits[-1]) >= MOST * by_time.rate > 0:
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
        steps = laps[-1].step - laps[0].step
        trend = Trend(State.GROWING, steps, filling.rate * steps, filling.rate, filling.rate, filling.rate)
        return [Drift(LIVE, trend, STEPS, until=laps[-1].step + filling.steps_to_full)]


def trend_of(piling: Piling) -> Trend:
    """Its range starts at the blocks that were seen to be lost, and takes in all others of their sizes."""
    most = max((1 + ALIKE_ERROR) * (piling.whole or piling.alike), piling.bytes / MOST)
    low, high = piling.bytes / piling.span, most / piling.span
    return Trend(State.GROWING, piling.span, piling.rate * piling.span, piling.rate, low, high, by_census=True)


def _without(filling: Filling, curve: Trend, is_lost: bool) -> Trend:
    """The heap's trend, less the containers that will stop by themselves."""
    if filling.explains_all:
        return Trend(State.FLAT, curve.span, limit=max(LIVE.floors["step"].rate, filling.hidden_rate))
    rest = curve.rate - filling.rate
    if rest <= 0 or (filling.may_hold_more and not (is_lost or filling.beside_unbounded)):
        return curve.doubted()
    low, high = max(0, curve.low - filling.rate), max(rest, curve.high - filling.rate)
    return replace(curve, rise=rest * curve.span, rate=rest, low=low, high=high)
