"""Where a runtime's caches will stop, from a control in which they were small enough to fill.

A cache with 64 times the capacity takes 64 times the inputs to fill, and then holds 64 times the bytes. Both figures
are too high if some entries are shared by many shapes, as those run out before their cache is full.
So the lower one counts.
"""

from __future__ import annotations

import numpy as np

from kit.core.record.gauges import LIVE
from kit.core.record.words import Phase

from .levels import Evidence
from .series import change

FEWEST_READINGS = 8  # so that each quarter of the curve has two
LAST_QUARTERS = (1 / 2, 3 / 4), (3 / 4, 1)
STILL_FILLING = 1 / 8  # of their size, if the last quarter of the inputs added so much. An even rise would add a third.
KNEE = 0.9  # of what is left to fill. The last of it comes too slowly to be timed.


def rise_beneath(e: Evidence) -> float:
    """Live bytes that each new input went on adding, with the small caches full."""
    trend = e.control.new_inputs.growing.get(LIVE)
    return trend.rate if trend else 0


def inputs_to_fill(e: Evidence, rate: float) -> float | None:
    """How many different ones the real caches take, if each adds this much. None if the small ones did not fill."""
    curve = _scaled_curve(e)
    if curve is None or e.loaded is None:
        return None
    inputs, levels = curve
    third, last = (np.median(np.interp(np.linspace(*part), inputs / inputs[-1], levels)) for part in LAST_QUARTERS)
    if last <= 0 or last - third > STILL_FILLING * last:
        return None
    done = e.new_work.position(e.loaded)
    level = float(np.interp(done, inputs, levels))
    taken = min(level, (change(LIVE, e.first_step, e.loaded) or 0) - e.leaked(LIVE, e.loaded))
    by_size = done + (last - taken) / rate
    knee = inputs[np.argmax(levels >= level + KNEE * (last - level))]
    by_time = done + (knee - done) / KNEE
    # If both have passed, what still grows is too slight a part to show in the control.
    return float(min((count for count in (by_size, by_time) if count > done), default=2 * done))


def _scaled_curve(e: Evidence) -> tuple[np.ndarray, np.ndarray] | None:
    """Different inputs and live bytes, as they would be at the real capacities."""
    control, position = e.control.process, e.new_work.position
    readings = {position(each): each for each in reversed(control.select(Phase.NEW_INPUTS)) if LIVE in each}
    if len(readings) < FEWEST_READINGS or not control.start.cache_share:
        return None
    counts = sorted(readings)
    first, leaks = readings[counts[0]], [drift for drift in e.control.drifts if drift.gauge is LIVE]
    levels = np.array([readings[k][LIVE] - sum(leak.between(first, readings[k]) for leak in leaks) for k in counts])
    inputs = np.array(counts, float) - counts[0]
    share = control.start.cache_share
    return inputs / share, (levels - levels[0] - rise_beneath(e) * inputs) / share
