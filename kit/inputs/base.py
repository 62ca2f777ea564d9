"""What the experiment may ask of a target's inputs. An input is known by a number `i`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ..record.entries import Item

LAP = 32  # inputs; enough to meet most paths of a program, and few enough to replay often


class Inputs:
    """Inputs that the target makes from their number alone, driven in laps of 0 to 31."""

    has_shapes = False  # whether the kit knows their shapes, and so which are alike and which are large

    def __init__(self, steps: int | None) -> None:
        self.length = steps or LAP  # of the schedule

    def scheduled(self, position: int) -> int:
        """The input at this position of the user's schedule."""
        return position % LAP

    def new(self, done: int) -> Iterator[int | None]:
        """Inputs that the first `done` steps did not use. None marks where the last unseen shape has come."""
        return itertools.count(min(done, LAP))

    def item(self, i: int) -> Item | tuple[int]:
        """What the worker makes the input from."""
        return (i,)

    def label(self, i: int) -> str:
        return f"input {i}"

    def size(self, i: int) -> int:
        return 0

    def smallest(self) -> int:
        return 0
