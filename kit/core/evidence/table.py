"""The evidence table of one process. It has a row for each question, and each row has a trend for each gauge.

    replay       Does the same work keep adding?
    idle         Does memory grow with no work at all?
    one input    Does a leak go on when the shape never changes?
    new inputs   Does new work keep adding?
    recheck      Do the new inputs that added something add it again?
    reload       Does each load leave more behind?

Growth that one row has found goes on beneath the later ones. It is called a drift, and is taken out of their curves.
"""

from __future__ import annotations

import math
from functools import cached_property

from kit.core.record.entries import Reading
from kit.core.record.gauges import ANONYMOUS, JUDGED, LEAST_RESIDENT, LIVE, Judged
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Mark, Phase
from kit.core.units import GiB

from . import containers, pages, series
from .clock import Clock
from .corrections import trends_of
from .lost import Piling
from .rows import Row, Stretch, first_of
from .series import EXPLAINS, INPUTS, LOADS, SECONDS, SHAPES, STEPS, Drift, Series, Trends, change
from .trend import FEWEST_TO_GROW, State, Trend

FEWEST_LOADS = 3  # the first, and two more
# New inputs or shapes, for any claim about what they add. The first few of any program start things that are lazy.
FEWEST_NEW = 12
# A pool of the latest few models grows just like a leak, until it is full. But no pool holds this much.
MORE_THAN_A_POOL = GiB


class Table:
    def __init__(self, process: Process, shapes_in_all: float = math.inf, is_provisional: bool = False) -> None:
        """`shapes_in_all` is how many input shapes the run may use."""
        self.process, self.shapes_in_all, self.is_provisional = process, shapes_in_all, is_provisional
        self.replay = Repeats(self, Phase.REPLAY)
        self.idle = Idle(self, Phase.IDLE)
        self.one_input = Repeats(self, Phase.ONE_INPUT)
        self.new_inputs = NewInputs(self, Phase.NEW_INPUTS)
        self.recheck = Repeats(self, Phase.RECHECK)
        self.loads = Loads(self, Phase.RELOAD)

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.replay, self.idle, self.one_input, self.new_inputs, self.recheck, self.loads

    def __getitem__(self, phase: Phase) -> Row:
        return next(row for row in self.rows if row.phase == phase)

    @cached_property
    def drifts(self) -> list[Drift]:
        """All that goes on growing after the replay, and is no doing of the later work."""
        leaks = [Drift(gauge, trend, STEPS) for gauge, trend in self.replay.growing.items()]
        return leaks + self.idle.drifts + self.filling_drifts

    @cached_property
    def filling_drifts(self) -> list[Drift]:
        """Of containers with a bound, until they are full."""
        filling, laps = self.replay.filling, self.replay.readings
        if filling is None or not laps or LIVE in self.idle.rising:
            return []
        rate, curve = filling.rate, self.replay.trends.get(LIVE)
        if filling.may_hold_more and curve and curve.unclear:
            rate = max(rate, curve.rate)  # what it may have held there, it may hold in the later phases too
        return [filling.drift(rate, laps[-1])]

    @cached_property
    def lost_throughout(self) -> Piling | None:
        """For a replay that was too short for a proof of its own, and whose losses went on after it."""
        losses = self.replay.losses
        if not losses.running(STEPS, Phase.REPLAY):
            return None
        return losses.piling(STEPS, Phase.REPLAY, Phase.NEW_INPUTS, Phase.RECHECK)


class TableRow(Row):
    def __init__(self, table: Table, phase: Phase) -> None:
        super().__init__(table.process, phase, table.is_provisional)
        self.table = table


class Repeats(TableRow):
    """Against steps that did nothing new."""

    needs = Ability.REPLAY

    @cached_property
    def readings(self) -> list[Reading]:
        return self.process.select(self.phase, Mark.LAP)

    @cached_property
    def trends(self) -> Trends:
        drifts = self.table.idle.drifts
        if self.phase != Phase.REPLAY:
            drifts = drifts + self.table.filling_drifts
        return trends_of(Series(self.process, self.readings, STEPS, drifts), repeats=self)

    @cached_property
    def true_rate(self) -> float | None:
        """Of a leak on the heap that keeps more than the ledger's slope shows, as a view of an arena's block does."""
        heap = self.growing.get(LIVE)
        if heap is None or heap.by_census:
            return None
        counted = containers.rate_with_arenas(self.process.containers.get(self.phase))
        if counted and (heap.stairs or EXPLAINS * counted > heap.rate):
            return counted
        if any(gauge is not LIVE for gauge in self.growing):
            return None  # the pages are that one's
        outside = pages.rise_outside(self.readings, STEPS)
        return heap.rate + outside.rate if outside.growing and outside.rate > heap.rate else None

    @property
    def has_enough(self) -> bool:
        if self.phase != Phase.REPLAY:
            return True  # those are asked only where an earlier answer calls for them
        finest = self.trends.get(LIVE) or self.trends.get(ANONYMOUS)
        return finest is not None and (finest.flat or finest.rising or finest.falling)


class Idle(TableRow):
    """Against seconds. Its trends are only those that grow. The replay takes time too, so it gives the limits."""

    axis = SECONDS

    @cached_property
    def rising(self) -> Trends:
        return Clock(self.process).rising(blocks_pile_up=self.table.replay.lost is not None)

    @cached_property
    def trends(self) -> Trends:
        filling = self.table.replay.filling
        has_a_bound = filling is not None and filling.explains_all
        return {gauge: trend for gauge, trend in self.rising.items() if not (gauge is LIVE and has_a_bound)}

    @property
    def drifts(self) -> list[Drift]:
        return [Drift(gauge, trend, SECONDS) for gauge, trend in self.rising.items()]

    def limit(self, gauge: Judged) -> float:
        if gauge not in self.table.replay.trends:
            return math.inf
        return Clock(self.process).limit(gauge) or math.inf


class NewInputs(TableRow):
    """Against inputs that had not come before."""

    axis, needs = INPUTS, Ability.NEW_INPUTS

    @cached_property
    def readings(self) -> list[Reading]:
        """Once the shapes have run out, only what new values add from then on is in question."""
        last_shape = self.process.first(Mark.LAST_SHAPE)
        return [each for each in self.process.select(self.phase) if not last_shape or each.step >= last_shape.step]

    @cached_property
    def trends(self) -> Trends:
        if self.schedule_stands_in:
            readings = self.process.select(Phase.SCHEDULE) + (self.readings if self.process.has_shapes else [])
            return trends_of(Series(self.process, readings, SHAPES, self.table.drifts))
        return trends_of(Series(self.process, self.readings, INPUTS, self.table.drifts))

    @cached_property
    def trends_with_leaks(self) -> Trends:
        """All that a call on a new input adds, unless a declared bound will stop it."""
        return trends_of(Series(self.process, self.readings, INPUTS, self.table.filling_drifts))

    @cached_property
    def tried(self) -> int:
        readings = self.process.select(self.phase)
        return readings[-1].inputs - readings[0].inputs if readings else 0

    @cached_property
    def input_shapes(self) -> int:
        return len(set(self.process.shapes) - {""})

    @cached_property
    def out_of_shapes(self) -> bool:
        return self.process.first(Mark.LAST_SHAPE) is not None or self.input_shapes >= self.table.shapes_in_all

    @cached_property
    def schedule_stands_in(self) -> bool:
        """There was room for little more new work than the schedule's own, whose steps on a new shape count too."""
        if self.table.is_provisional:
            return False
        is_short = len(self.readings) < FEWEST_TO_GROW or (self.process.has_shapes and self.tried < FEWEST_NEW)
        return is_short and not self.out_of_shapes

    @property
    def has_enough_new_work(self) -> bool:
        """A model's schedule is the user's own traffic, so its shapes count too."""
        if self.schedule_stands_in and self.process.has_shapes:
            return self.input_shapes >= FEWEST_NEW
        return self.tried >= FEWEST_NEW

    @property
    def has_enough(self) -> bool:
        if self.ended in (None, Ending.EXHAUSTED) or self.out_of_shapes:
            return True  # no work was left that could have shown more
        return self.has_enough_new_work and (self.tried > 0 or any(trend.rising for trend in self.trends.values()))

    @property
    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = [(INPUTS, [Phase.NEW_INPUTS])]
        if self.process.has_shapes:
            found += [(SHAPES, [Phase.SCHEDULE, Phase.NEW_INPUTS]), (SHAPES, [Phase.SCHEDULE])]
        return found

    @cached_property
    def lost(self) -> Piling | None:
        """Losses that stopped count too, since the new work that caused them may just have run out."""
        if self.ended is None and not self.table.is_provisional:
            return None
        to_the_end = first_of(self.losses.piling(axis, *phases) for axis, phases in self.stretches)
        stopped = first_of(self.losses.piled(axis, *phases) for axis, phases in self.stretches)
        return to_the_end or stopped or self._rise_that_is_lost()

    def _rise_that_is_lost(self) -> Piling | None:
        """Several intervals rule out something that starts lazily. So does an even rise, if its blocks are lost."""
        heap = self.growing.get(LIVE)
        if self.table.is_provisional or heap is None or not self.is_lost(heap):
            return None
        return self.losses.latest(self.axis, self.phase)


class Loads(TableRow):
    """Against loads, at the moment after each teardown."""

    axis, needs = LOADS, Ability.RELOAD

    @cached_property
    def readings(self) -> list[Reading]:
        return self.process.select(after=Mark.TEARDOWN)

    @cached_property
    def trends(self) -> Trends:
        if not self.readings:
            return {}
        trends = trends_of(Series(self.process, self.readings, LOADS, self._lasting_drifts))
        if len(self.readings) < FEWEST_TO_GROW:
            trends |= {gauge: trend for gauge in trends if (trend := self._too_large_to_repeat(gauge))}
        return trends

    @cached_property
    def _lasting_drifts(self) -> list[Drift]:
        return [drift for drift in self.table.drifts if self.left_by_first(drift.gauge) > EXPLAINS * drift.trend.rise]

    def left_by_first(self, gauge: Judged) -> float:
        """What the first teardown left, above the level after the imports. A GPU has no figure until it is used."""
        imported = self.process.first(Mark.IMPORT)
        if imported is None or not self.readings:
            return 0
        return (self.readings[0].level(gauge, trimmed=True) or 0) - (imported.level(gauge, trimmed=True) or 0)

    def _too_large_to_repeat(self, gauge: Judged) -> Trend | None:
        """Loads that each leave a great deal use the memory up before they can draw a curve."""
        pairs = zip(self.readings, self.readings[1:], strict=False)
        later = [change(gauge, before, after) or 0 for before, after in pairs]
        left = [self.left_by_first(gauge), *later]
        if not later or sum(left) < MORE_THAN_A_POOL or min(left) < EXPLAINS * max(later):
            return None
        if gauge.others_move_it or any(drift.gauge is gauge for drift in self._lasting_drifts):
            return None
        return Trend(State.GROWING, len(later), sum(later), sum(later) / len(later), min(later), max(later))

    @property
    def has_enough(self) -> bool:
        """A first teardown that leaves next to nothing is an answer by itself, though a coarser one."""
        return len(self.readings) >= FEWEST_LOADS or (bool(self.readings) and self.most_left_by_first < LEAST_RESIDENT)

    @property
    def most_left_by_first(self) -> float:
        """Of the memory that is the process's own."""
        gauges = [gauge for gauge in JUDGED if not (gauge.is_count or gauge.is_everyones or gauge.others_move_it)]
        return max(map(self.left_by_first, gauges))

    def limit(self, gauge: Judged) -> float:
        if len(self.readings) >= FEWEST_LOADS or gauge not in self.trends:
            return super().limit(gauge)
        return max(0, self.left_by_first(gauge)) + series.floor_of(self.process, gauge, "load").total
