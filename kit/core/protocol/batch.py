"""The limits of one batch of steps. The worker reads this file too."""

from __future__ import annotations

import math
from typing import NamedTuple


class Limits(NamedTuple):
    """Where a batch of steps must stop."""

    seconds: float
    memory: float
    descriptors: float
    more_on_the_gpu: float = math.inf  # bytes, on top of what it holds as the batch begins
