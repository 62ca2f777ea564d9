"""What the experiment may ask of a target's inputs. An input is known by a number `i`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from kit.core.record.entries import Item
from kit.core.record.words import LAP

TRIAL = 256  # steps of a study's run, each on a new input so that a cache can show
SIZED_IN_TURN = 2**18  # inputs are asked for their size one by one, and later ones at ever wider gaps
GOLDEN_THOUSANDTHS = 618  # the golden ratio as a whole number, since a pool can be too large for a float


def golden_stride(pool: int) -> int:
    """Stepping by the golden ratio spreads any run of steps evenly over the pool."""
    stride = max(1, pool * GOLDEN_THOUSANDTHS // 1000)
    while math.gcd(stride, pool) > 1:  # with a common factor, some would never come
        stride += 1
    return stride


class Inputs:
    """Inputs that the target makes from their number alone, driven in laps of 0 to 31."""

    has_shapes = False  # whether the kit knows their shapes, and so which are alike and which are large
    has_sizes = False  # whether `size` knows theirs. If not, the subject may.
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
        return (i for i in itertools.count() if i not in used)

    def item(self, i: int) -> Item | tuple[int]:
        """What the worker makes the input from."""
        return (i,)

    def label(self, i: int) -> str:
        return f"input {i}"

    def size(self, i: int) -> int:
        return 0

    def may_be_largest(self, calls: int) -> Sequence[int]:
        """Inputs of all sizes that so many calls would bring. Those that must not be missed come first."""
        far_apart = [(calls - 1) >> shift for shift in range(calls.bit_length())]
        return [*far_apart, *range(min(calls, SIZED_IN_TURN))]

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

    def __init__(self, steps: int | None, count: int, sizes: Sequence[int] = ()) -> None:
        super().__init__(steps)
        self.count, self._sizes, self.has_sizes = count, sizes, bool(sizes)

    def size(self, i: int) -> int:
        return self._sizes[i] if self._sizes else 0

    def may_be_largest(self, calls: int) -> Sequence[int]:
        return range(self.count if self._sizes else 0)

    def scheduled(self, position: int) -> int:
        return position % min(LAP, self.count)

    def new(self, used: Collection[int]) -> Iterator[int | None]:
        """However few of them are taken, they come from all over the list, and across its sizes."""
        by_size = sorted((i for i in range(self.count) if i not in used), key=self.size)
        stride = golden_stride(len(by_size) or 1)
        return (by_size[k * stride % len(by_size)] for k in range(len(by_size)))

    def smallest_pair(self) -> list[int]:
        return super().smallest_pair()[: self.count]
