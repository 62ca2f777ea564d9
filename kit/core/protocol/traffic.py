"""The phases before the questions: the first load, the user's own schedule, and warming up."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kit.core.evidence.series import change
from kit.core.evidence.shapes import LEAST_PER_SHAPE
from kit.core.record.gauges import DESCRIPTORS, LIVE
from kit.core.record.words import Ending, Mark, Phase

from .driver import Driver
from .inspection import Inspector
from .pace import LARGEST_BATCH

BATCH_FOR_EACH_CALLER, BATCH_OF_DONE = 8, 1 / 8  # a batch keeps every caller busy, and grows with the steps so far

WARM_LAPS = 3  # the second sighting, one lap without any, and one to compare with it
DOUBLED_LAP = 2  # makes each call twice, to time an immediate repeat; the first lap still allocates
MOST_WARM_LAPS = 300  # if outputs are still new by then, they always will be
SETTLED = 1 / 4  # a lap with fewer new outputs than this share leaves stretches that can be judged
# Shares of the time to look, and of the memory and descriptors that are left. A leak needs no warming, and its replay
# needs the rest. But a lap that has begun should be finished.
WARMING_TIME, WARMING_ROOM, LAP_ROOM = 1 / 20, 1 / 32, 1 / 4


class Warmth(NamedTuple):
    """What warming up showed."""

    second_sighting_adds: bool
    outputs_vary: bool
    is_settled: bool  # few outputs were new by the end


def first_load(driver: Driver, first_input: int) -> float:
    """With the first step, since runtimes put off much of their loading until then. Returns its seconds."""
    began = driver.budget.now()
    driver.phase = Phase.LOAD
    driver.load()
    driver.phase = Phase.SCHEDULE
    driver.run([first_input], laps=1, until=driver.budget.seconds, room=1)
    driver.read(Mark.FIRST_STEP)
    return driver.budget.now() - began


def run_schedule(
    driver: Driver, inspector: Inspector, positions: range, input_at: Callable[[int], int], seconds: float, room: float
) -> int:
    """Within these seconds, and this share of the memory that is left. Returns the position that it has reached."""
    until, ceiling = driver.budget.now() + seconds, driver.ceiling(room)
    reached, cut = positions.start, None
    while reached < positions.stop and not (cut := cut or driver.crowded()):
        wanted = BATCH_FOR_EACH_CALLER * driver.callers + int(BATCH_OF_DONE * reached)
        batch = range(reached, positions.stop)[: min(wanted, LARGEST_BATCH)]
        before = driver.last.step
        cut = driver.run(list(map(input_at, batch)), 1, until, driver.share_below(ceiling))
        reached += driver.read(Mark.INPUTS).step - before
        inspector.after_batch()
    if inspector.is_suspicious:
        inspector.end()
    driver.finish(cut if cut and reached < positions.stop else Ending.DONE)
    return reached


def warm(driver: Driver, lap: list[int], seconds_for_a_lap: float) -> Warmth:
    """Runtimes allocate on a shape's second sighting too, so that must be over before anything is judged."""
    driver.phase = Phase.WARM
    readings, now = [driver.last], driver.budget.now
    until, ceiling = now() + WARMING_TIME * driver.budget.look, driver.ceiling(WARMING_ROOM)
    most_descriptors = driver.last[DESCRIPTORS] + WARMING_ROOM * driver.usable_descriptors
    for number in range(1, MOST_WARM_LAPS + 1):
        times = 2 if number == DOUBLED_LAP and driver.inputs.has_shapes else 1
        inputs = [i for i in lap for _ in range(times)]
        cut = driver.crowded() or driver.run(inputs, 1, now() + seconds_for_a_lap, LAP_ROOM)
        readings.append(driver.read(Mark.LAP))
        is_settled = readings[-1].unsettled - readings[-2].unsettled < SETTLED * len(inputs)
        is_costly = now() > until or driver.in_use() > ceiling or driver.last[DESCRIPTORS] > most_descriptors
        if cut or is_costly or (is_settled and number >= WARM_LAPS):
            break
    driver.finish(cut or Ending.DONE)

    added = [change(LIVE, before, after) or 0 for before, after in zip(readings, readings[1:], strict=False)]
    second_sighting_adds = len(added) >= WARM_LAPS and added[0] - added[WARM_LAPS - 1] > LEAST_PER_SHAPE * len(lap)
    works = set(zip(driver.process.inputs, driver.process.outputs, strict=True))
    return Warmth(second_sighting_adds, outputs_vary=len(works) > driver.last.inputs, is_settled=is_settled)
