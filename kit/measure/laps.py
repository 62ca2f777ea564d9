"""Which inputs to replay. A lap is one pass over them."""

from __future__ import annotations

import numpy as np

from ..inputs.base import LAP, Inputs
from ..record.gauges import LIVE, RSS
from ..record.recording import Process
from ..record.words import HeapSampler, Phase

SHORTEST_LAP = 2  # so that the shape changes
SKEW_TO_SMALL = 3  # a power: half of the lap then comes from the smallest eighth of the shapes


def spread_over_shapes(process: Process, inputs: Inputs, fits: float, mostly_small: bool) -> list[int]:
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
