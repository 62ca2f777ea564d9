"""What the protocol asks of the cap on GPU memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from kit.core.samplers.tree import Tree
from kit.core.units import size
from kit.core.wording import option


def way_out() -> str:
    return f"If it needs more, raise {option('max_gpu_memory')}."


class Usage(NamedTuple):
    """What a subject holds on one card."""

    held: int
    cap: int
    is_own: bool  # otherwise NVML cannot tell who holds what, and this is the rise of the whole card

    def __str__(self) -> str:
        if self.is_own:
            return size(self.held)
        return f"{size(self.held)} (the rise of the whole GPU, since NVML has no figure for the process)"


class GpuCap:
    """This one caps nothing. Where NVML is present, the GPU's own takes its place."""

    fullest: Usage | None = None  # of all looks so far

    def room(self, tree: Tree) -> float:
        """The bytes that it may still take, on the card where those are fewest. Infinite while it uses none."""
        return math.inf

    def above(self, tree: Tree, times_the_cap: float) -> Usage | None:
        return None
