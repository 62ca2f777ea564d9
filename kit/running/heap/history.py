"""Follows each block of a process from one census to the next.

Addresses stay in here. A recording gets only the sums, by the census before which the blocks were allocated.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from kit.core.record.entries import Cohort, Losses

from .walk import ANY_NUMBER, BLOCK

LOOKS = 2  # at which a block must seem lost: a pointer that is on its way somewhere can be missed once


class History:
    """The live blocks of one process, each with the number of the first census that found it."""

    def __init__(self, first_census: int, can_tear_down: bool = True) -> None:
        self._can_tear_down = can_tear_down
        self._sizes_in_disguise = np.empty(0, int)
        self._first = self._latest = first_census
        self._blocks = np.empty(0, BLOCK)
        self._found_by = np.empty(0, int)
        self._times_lost = np.empty(0, int)
        self._counts: dict[int, Counter[int]] = {}  # for each census, how many blocks had each size
        self.harmless = ANY_NUMBER if can_tear_down else 0  # how many blocks looked lost at first

    def add(self, number: int, blocks: np.ndarray) -> None:
        found_by = np.full(len(blocks), number, "i4")
        times_lost = blocks["lost"].astype("i4")
        if len(self._blocks):
            at = np.searchsorted(self._blocks["start"], blocks["start"]).clip(max=len(self._blocks) - 1)
            before = self._blocks.take(at)
            in_place = (before["start"] == blocks["start"]) & (before["size"] == blocks["size"])
            # Nothing can write to a lost block. One that was reached and has changed may be another, at that address.
            untouched = in_place & (before["digest"] == blocks["digest"])
            same = untouched | (in_place & (before["lost"] != 0))
            found_by[same] = self._found_by[at[same]]
            times_lost[untouched] += self._times_lost[at[untouched]]
            if not self._can_tear_down:
                self._note_disguises(stayed=at[untouched])
        if number == self._first:
            self.harmless = int(np.count_nonzero(blocks["lost"]))
        sizes, counts = np.unique(blocks["size"], return_counts=True)
        self._counts[number] = Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
        self._latest, self._blocks, self._found_by, self._times_lost = number, blocks, found_by, times_lost

    def _note_disguises(self, stayed: np.ndarray) -> None:
        """With no teardown to test them by, blocks are cleared if any of their size was used after it looked lost."""
        was_lost = self._times_lost >= LOOKS
        was_lost[stayed] = False
        self._sizes_in_disguise = np.union1d(self._sizes_in_disguise, self._blocks["size"][was_lost])

    def lost_blocks(self) -> np.ndarray:
        """Of those that were allocated since the first census."""
        return np.asarray(self._blocks[self.young_and_lost()])

    def young_and_lost(self) -> np.ndarray:
        """A lost block cannot be found again, so one that seems to be has met a stale pointer.

        That can hide many at once, since lost blocks hold stale pointers to each other.
        """
        was_lost = self._times_lost >= LOOKS
        lost = (self._found_by > self._first) & (was_lost | (self._blocks["lost"] != 0))
        return lost & ~np.isin(self._blocks["size"], self._sizes_in_disguise)

    def losses(self) -> Losses:
        young = self.young_and_lost()
        counted = young & ((self._times_lost >= LOOKS) | (self._found_by == self._latest))
        found_by, sizes = self._found_by[counted], self._blocks["size"][counted]
        lost_sizes = np.unique(sizes).tolist()
        cohorts = []
        for number in np.unique(found_by).tolist():
            own = sizes[found_by == number]
            cohorts.append(Cohort(number, int(own.sum()), len(own), self._gain(lost_sizes, number)))
        return Losses(int(np.count_nonzero(young)), cohorts)

    def _gain(self, sizes: list[int], number: int) -> int:
        """Bytes that the blocks of these sizes gained up to a census, since the one before."""
        before = self._counts[max(earlier for earlier in self._counts if earlier < number)]
        return sum(size * (self._counts[number][size] - before[size]) for size in sizes)


def losses(histories: list[History]) -> Losses:
    """Of several processes together."""
    each = [history.losses() for history in histories]
    sums: dict[int, Cohort] = {}
    for cohort in (cohort for one in each for cohort in one.cohorts):
        so_far = sums.get(cohort.census, Cohort(cohort.census, 0, 0))
        sums[cohort.census] = Cohort(
            cohort.census, so_far.bytes + cohort.bytes, so_far.blocks + cohort.blocks, so_far.alike + cohort.alike
        )
    return Losses(sum(one.young for one in each), sorted(sums.values()))
