"""What each new shape of a model costs on the heap."""

from __future__ import annotations

import math
import re
from collections import Counter

import numpy as np

from kit.core.record.gauges import LIVE

from .levels import Evidence
from .table import FEWEST_NEW

# What a runtime keeps for a shape is at least this large. Less is the odd object that a step leaves.
LEAST_PER_SHAPE = 128
# Shapes still cost something if this share of the later ones did.
COSTLY_SHAPES = 1 / 2
# So many new shapes must come after a larger one, to tell a cache from an arena.
FEWEST_SMALLER = 6
# Chao's estimate is the least that there can be. A long run also brings the rare shapes at either end.
WITH_THE_RAREST = 1.5


def cost_of_a_shape(e: Evidence) -> float | None:
    """Live bytes for each of the later half of the distinct shapes. The earlier ones also grow the arenas."""
    readings = [reading for reading in e.while_loaded if LIVE in reading]
    if not readings or readings[-1].shapes < FEWEST_NEW:
        return None
    last = next(reading for reading in readings if reading.shapes == readings[-1].shapes)
    middle = next((reading for reading in reversed(readings) if reading.shapes <= last.shapes / 2), readings[0])
    leaked = e.leaked(LIVE, last) - e.leaked(LIVE, middle)
    added, shapes = last[LIVE] - middle[LIVE] - leaked, last.shapes - middle.shapes
    largest = [step for step in _steps_on_a_largest_shape(e) if middle.step <= step < last.step]
    if len(largest) < shapes:  # an arena that has met its largest shape takes no more
        live = e.main.column(LIVE)
        added -= sum(float(np.nan_to_num(live[step] - live[step - 1])) for step in largest)
        shapes -= len(largest)
    return max(0, added) / max(1, shapes)


def cost_of_the_last_shapes(e: Evidence) -> float | None:
    """Live bytes for each, if the shapes ran out while most new ones still added some."""
    new = e.table.new_inputs
    if not new.out_of_shapes or not e.while_loaded or new.input_shapes < FEWEST_NEW:
        return None
    cost = cost_of_a_shape(e)
    if cost is None or cost < LEAST_PER_SHAPE or share_that_cost(e, e.while_loaded[-1].step) < COSTLY_SHAPES:
        return None
    return cost


def share_that_cost(e: Evidence, steps: int) -> float:
    """Of the later half of the shapes that first came in so many steps. Without the ledger, all may have."""
    firsts = np.flatnonzero(e.main.sightings[:steps] == 0)
    later = firsts[len(firsts) // 2 :]
    live = e.main.column(LIVE)
    return 1 - float(np.mean(live[later] - live[later - 1] < LEAST_PER_SHAPE))


def likely_count(e: Evidence) -> float:
    """Of the shapes that the outputs take in all. If few came on only one input, then few are yet to come."""
    main = e.main
    of_each_input = dict(zip(main.inputs, zip(main.shapes, main.outputs, strict=True), strict=True))
    times = Counter(Counter(of_each_input.values()).values())
    unseen = times[1] * (times[1] - 1) / (2 * (times[2] + 1))
    return WITH_THE_RAREST * (main.readings[-1].shapes + unseen)


def has_smaller_shapes(e: Evidence) -> bool:
    """Whether enough new shapes came after a larger one, to tell a cache from an arena."""
    return e.table.new_inputs.input_shapes - len(_steps_on_a_largest_shape(e)) >= FEWEST_SMALLER


def _steps_on_a_largest_shape(e: Evidence) -> list[int]:
    """Those whose shape had more elements than any before it."""
    steps, most = [], 0
    for step in np.flatnonzero(e.main.sightings == 0).tolist():
        elements = math.prod(map(int, re.findall(r"=(\d+)", e.main.shapes[step])))
        if elements > most:
            steps.append(step)
            most = elements
    return steps
