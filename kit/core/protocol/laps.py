"""Which inputs to replay. A lap is one pass over them."""

from __future__ import annotations

import itertools

import numpy as np

from kit.core.evidence import series
from kit.core.evidence.series import Drift
from kit.core.record.gauges import LIVE, RSS
from kit.core.record.recording import Process
from kit.core.record.words import LAP, HeapSampler, Phase

from .driver import Driver
from .inputs import Inputs
from .pace import LARGEST_BATCH, Pace
from .plan import LEAST_REPEATS, RECHECK_LAPS

LAP_TIME = 1 / 60  # of the time to look, so that the replay gets some dozens of laps
LAP_ROOM = 1 / 16  # of the memory that is left, likewise, if every lap adds as much as the first
SLOW = 1 / 2  # if the least evidence would take this share of that time, the lap has mostly small shapes
QUICK_OUTPUTS = 500  # inputs must fit in a lap, for a recheck of outputs that vary to get past their new shapes
SHORTEST_LAP = 2  # so that the shape changes
CONTROL_LAP = 8, 96  # the fewest inputs, and the most. The largest of the small caches has 78 entries.
SKEW_TO_SMALL = 3  # a power: half of the lap then comes from the smallest eighth of the shapes
SLIGHTLY = 1 / 64  # of a floor's total: for the heap, a few small blocks
GREEDY_SHARE = 1 / 4  # of a lap that cannot hold the whole stretch goes to the inputs that added most


def of_a_model(driver: Driver, pace: Pace, loaded_level: float) -> list[int]:
    """After its schedule. `loaded_level` is the memory that it used after its first step."""
    fits = pace.steps_in(LAP_TIME * driver.budget.look)
    added_by_a_step = (driver.in_use() - loaded_level) / driver.last.step
    if added_by_a_step > 0:
        fits = min(fits, LAP_ROOM * (driver.budget.cap - loaded_level) / added_by_a_step)
    is_slow = pace.steps_in(SLOW * driver.budget.look) < LEAST_REPEATS
    return _spread_over_shapes(driver.process, driver.inputs, fits, mostly_small=is_slow)


def of_a_control(driver: Driver, pace: Pace) -> list[int]:
    """Its first new inputs. They should be more than the small caches hold, so that each evicts another."""
    new = driver.process.inputs[driver.process.during(Phase.NEW_INPUTS)].astype(int).tolist()
    fewest, most = CONTROL_LAP
    widest = most if driver.process.start.cache_share else fewest
    count = int(np.clip(pace.steps_in(2 * LAP_TIME * driver.budget.look), fewest, widest))
    return list(dict.fromkeys(new))[:count] or [int(driver.process.inputs[0])]


def to_recheck(driver: Driver, lap: list[int], fits: float, outputs_vary: bool) -> list[int]:
    """Up to `fits` of the inputs outside the first `lap`. It is empty if none of them added anything."""
    process, table = driver.process, driver.table()
    if outputs_vary:
        return greediest(process, Phase.NEW_INPUTS, SHORTEST_LAP) if fits >= QUICK_OUTPUTS else []
    new = process.select(Phase.NEW_INPUTS)
    added = (series.change(LIVE, new[0], new[-1]) or 0) / max(1, table.new_inputs.tried)
    if added > 0:  # if that comes again, every lap needs the room
        fits = min(fits, driver.room() / added / RECHECK_LAPS)
    return _widest(process, _stretch_that_rose(process, lap, table.drifts), int(fits))


def _spread_over_shapes(process: Process, inputs: Inputs, fits: float, mostly_small: bool) -> list[int]:
    """Up to `fits` of the inputs so far, from the smallest shape to the largest."""
    count = int(np.clip(fits, SHORTEST_LAP, LAP))
    done = process.inputs.astype(int).tolist()
    first_of_shape: dict[str, int] = {}
    for shape, i in zip(process.shapes, done, strict=True):
        first_of_shape.setdefault(shape, i)
    by_size = sorted(sorted(first_of_shape.values()), key=inputs.size)

    shares = np.linspace(0, 1, count)
    if mostly_small:
        shares **= SKEW_TO_SMALL
    chosen = {by_size[round(share * (len(by_size) - 1))] for share in shares}
    for i in (*by_size, *sorted(done)):
        if len(chosen) == count:
            break
        chosen.add(i)
    return sorted(chosen)


def greediest(process: Process, phase: Phase, count: int) -> list[int]:
    """The inputs whose steps added most in a phase."""
    steps = np.flatnonzero(process.during(phase))
    level = process.column(LIVE if process.start.heap == HeapSampler.LEDGER else RSS)
    added_by_step = level[steps] - level[np.maximum(steps - 1, 0)]
    inputs, input_of_step = np.unique(process.inputs[steps], return_inverse=True)
    added = np.bincount(input_of_step, added_by_step)
    return sorted(int(i) for i in inputs[np.argsort(-added, kind="stable")[:count]])


def _stretch_that_rose(process: Process, lap: list[int], drifts: list[Drift]) -> list[int]:
    """The schedule's inputs outside the lap, and the new ones up to the last that added anything at all."""
    readings = process.select(Phase.NEW_INPUTS)
    rose = [b for a, b in itertools.pairwise(readings) if series.risen(process, a, b, drifts, SLIGHTLY)]
    end = rose[-1].step if rose else readings[0].step
    if series.risen(process, readings[0], readings[-1], drifts) and not rose:
        end = readings[-1].step  # it crept
    steps = process.during(Phase.SCHEDULE) | process.during(Phase.NEW_INPUTS)
    inputs = process.inputs[:end][steps[:end]].astype(int).tolist()
    replayed = set(lap)
    return [i for i in dict.fromkeys(inputs) if i not in replayed]


def _widest(process: Process, stretch: list[int], fits: int) -> list[int]:
    """As much of the stretch as fits. Its end stays unbroken, since a cache evicts only when enough others come."""
    fits = min(fits, LARGEST_BATCH)
    if fits >= len(stretch):
        return stretch
    if fits < SHORTEST_LAP:
        return []
    greedy = greediest(process, Phase.NEW_INPUTS, min(LAP, max(1, int(GREEDY_SHARE * fits))))
    return list(dict.fromkeys([*greedy, *stretch[len(greedy) - fits :]]))
