"""What the experiment may ask of a target's inputs. An input is known by a number `i`."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

from kit.core.record.entries import Item
from kit.core.record.words import LAP

TRIAL = 256  # steps of a study's run, each on a new input so that a cache can show


class Inputs:
    """Inputs that the target makes from their number alone, driven in laps of 0 to 31."""

    has_shapes = False  # whether the kit knows their shapes, and so which are alike and which are large
    count: int | None = None  # if there are only so many
    are_guessed = False  # whether it chose some of their sizes itself

    def __init__(self, steps: int | None) -> None:
        self.length = steps or LAP  # of the schedule
        self._trial_length = steps or TRIAL

    def traffic(self) -> Sequence[int]:
        """For a run of the schedule alone."""
        if self.count is None:
            return range(self._trial_length)
        return [k % self.count for k in range(self._trial_length)]

    def scheduled(self, position: int) -> int:
        """The input at this position of the user's schedule."""
        return position % LAP

    def new(self, used: Collection[int]) -> Iterator[int | None]:
        """Inputs other than these. None marks where the last unseen shape has come."""
        return itertools.count(max(used, default=-1) + 1)

    def item(self, i: int) -> Item | tuple[int]:
        """What the worker makes the input from."""
        return (i,)

    def label(self, i: int) -> str:
        return f"input {i}"

    def size(self, i: int) -> int:
        return 0

    def smallest(self) -> int:
        return 0

    def smallest_pair(self) -> list[int]:
        """Of different shapes, if there are two: some leaks come only when the shape changes."""
        return [0, 1]

    def rungs(self) -> list[int]:
        """If they are guessed: inputs above the smallest, each about twice the size of the one before."""
        return []

    def narrow(self, largest: int) -> None:
        """If they are guessed: from now on, give no input that is larger than this one."""
        raise NotImplementedError


class Listed(Inputs):
    """The user's own, of which there are only so many."""

    count: int

    def __init__(self, steps: int | None, count: int) -> None:
        super().__init__(steps)
        self.count = count

    def scheduled(self, position: int) -> int:
        return position % min(LAP, self.count)

    def new(self, used: Collection[int]) -> Iterator[int | None]:
        return iter(range(max(used, default=-1) + 1, self.count))

    def smallest_pair(self) -> list[int]:
        return super().smallest_pair()[: self.count]
