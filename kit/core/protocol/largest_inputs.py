"""The end of the first load: every caller at once on ever larger inputs, up to the largest that is known.

A rare large input decides a memory limit, and a run's traffic may never bring it. Each size on the way is a rung.
"""

from __future__ import annotations

import numpy as np

from kit.core.evidence import sizes
from kit.core.record.entries import Largest
from kit.core.record.gauges import PROCESSES, SIZE
from kit.core.record.words import Ending, Mark, Phase

from .driver import Driver

FEWEST_RUNGS = 5  # if the sizes differ enough, so that the peak can be drawn against them
CALLS_ALONE, CALLS_TOGETHER = 2, 4  # of each caller. Runtimes allocate the second time too, and callers must coincide.
TIME = 1 / 4  # of the time to look; a rung that would begin later is left out


def climb(driver: Driver, calls: int) -> None:
    """Among the inputs that so many `calls` would bring. It does nothing if their sizes are not known."""
    known = driver.sizes_of(driver.inputs.may_be_largest(calls))
    if not known:
        return
    tried = float(np.nanmax(driver.process.column(SIZE), initial=0))
    rungs = _rungs(known, tried)
    driver.record(Largest(known[rungs[-1]], driver.inputs.label(rungs[-1]), len(known)))
    driver.phase = Phase.LARGEST
    driver.read(Mark.WAIT, trim=True)
    until = driver.budget.now() + TIME * driver.budget.look
    for i in rungs:
        if ended := driver.crowded() or _too_large(driver, known[i], tried, until) or _call(driver, i):
            return driver.finish(ended)
    driver.finish(Ending.DONE)


def _rungs(known: dict[int, float], tried: float) -> list[int]:
    """From the smallest up. Each is at most half of the next, and the first is no larger than what has been tried."""
    by_size = sorted(known, key=known.__getitem__, reverse=True)
    rungs = by_size[:1]
    for i in by_size:
        above = known[rungs[-1]]
        if known[i] <= above / 2 < above and (len(rungs) < FEWEST_RUNGS or above > tried):
            rungs.append(i)
    return rungs[::-1]


def _too_large(driver: Driver, size: float, tried: float, until: float) -> Ending | None:
    if driver.budget.now() > until:
        return Ending.TIME
    if size > tried and sizes.peak_at(sizes.rungs_of(driver.process), size) > driver.budget.cap:
        return Ending.MEMORY
    return None


def _call(driver: Driver, i: int) -> Ending | None:
    """A server's workers may take turns, so each gets its calls too."""
    at_once = max(driver.callers, int(driver.last.figures.get(PROCESSES, 1)))
    calls = CALLS_ALONE if at_once == 1 else CALLS_TOGETHER * at_once
    driver.reset_peak()
    cut = driver.run([i] * calls, 1, driver.budget.now() + driver.budget.look, room=1)
    driver.read(Mark.INPUTS, trim=True)
    return cut
