"""A stretch of laps with no reading between them, and so with no trim and no collection.

Those make the other phases' evidence clean, and can erase the very curve that the user saw.
"""

from __future__ import annotations

import numpy as np

from kit.core.record.gauges import DESCRIPTORS, LIVE, RSS
from kit.core.record.words import Ending, Mark, Phase
from kit.core.units import MiB

from .driver import Driver
from .pace import Pace

TIME, ROOM = 1 / 20, 1 / 16  # shares of the time to look, and of the memory that is left
FEWEST_STEPS, MOST_STEPS = 8, 1024
RISE = MiB // 2  # it is doubled for as long as memory gets this much higher than it has been


def leave_alone(driver: Driver, lap: list[int], pace: Pace, once: bool = False) -> None:
    seconds, first = TIME * driver.budget.look, driver.last.step
    if pace.steps_in(seconds) < FEWEST_STEPS or driver.crowded() or _is_short_of_descriptors(driver):
        return
    driver.phase = Phase.LEFT_ALONE
    until, laps = driver.budget.now() + seconds, 1
    while True:
        before = driver.process.count
        cut = driver.run(lap, laps, until, ROOM)
        if cut or once or driver.process.count - first >= MOST_STEPS or not _rose(driver, since=before):
            break
        laps = (driver.process.count - first) // len(lap)
    driver.read(Mark.CUT if cut else Mark.LAP)
    driver.finish(Ending.DONE)


def _is_short_of_descriptors(driver: Driver) -> bool:
    """If they are running out, the replay needs all that are left."""
    before, last = driver.process.readings[-2:]
    return last[DESCRIPTORS] - before[DESCRIPTORS] > ROOM * (driver.usable_descriptors - last[DESCRIPTORS])


def _rose(driver: Driver, since: int) -> bool:
    for gauge in (RSS, LIVE):
        levels = np.nan_to_num(driver.process.column(gauge))
        before = levels[driver.last.step : since].max(initial=driver.last.figures.get(gauge, 0))
        if levels[since:].max() - before >= RISE:
            return True
    return False
