"""Censuses of a process and its children, which follow each block from one census to the next.

Addresses stay in here. A recording gets only the sums, by the census before which the blocks were allocated.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np
import psutil

from ..errors import InputError
from ..native import build
from ..record.entries import Census, Cohort, Losses
from ..record.words import Phase
from ..units import KiB, size
from .environments import portable
from .pause import NoCensus
from .tree import Tree
from .walk import ANY_NUMBER, BLOCK, Walk, walk

ATTEMPTS = 3  # a pause may catch a thread inside malloc
# The walk also counts each thread's own cache, and the padding of aligned blocks, which the ledger does not.
AGREE_WITHIN, AGREE_WITHIN_SHARE = 512 * KiB, 0.02
MOST_CHILDREN = 8  # the oldest; a pool's workers are alike, and each takes its time


class History:
    """The live blocks of one process, each with the number of the first census that found it."""

    def __init__(self, first_census: int) -> None:
        self._first = first_census
        self._blocks = np.empty(0, BLOCK)
        self._found_by = np.empty(0, int)
        self._confirmed = np.empty(0, bool)
        self.harmless = ANY_NUMBER  # how many blocks looked lost at first

    def add(self, number: int, blocks: np.ndarray) -> None:
        found_by = np.full(len(blocks), number)
        was_lost = np.ones(len(blocks), bool)  # a new block cannot have been, and is given the benefit
        if len(self._blocks):
            at = np.searchsorted(self._blocks["start"], blocks["start"]).clip(max=len(self._blocks) - 1)
            before = self._blocks[at]
            same = (before["start"] == blocks["start"]) & (before["size"] == blocks["size"])
            found_by[same] = self._found_by[at[same]]
            was_lost[same] = before["lost"][same] != 0
        if number == self._first:
            self.harmless = int(np.count_nonzero(blocks["lost"]))
        self._blocks, self._found_by = blocks, found_by
        self._confirmed = was_lost & (blocks["lost"] != 0)

    def young_lost(self) -> int:
        return int(np.count_nonzero(self._blocks["lost"][self._found_by > self._first]))

    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the blocks that go into cohorts: which census found each, and its size."""
        chosen = self._confirmed & (self._found_by > self._first)
        return self._found_by[chosen], self._blocks["size"][chosen]


def _losses(histories: list[History]) -> Losses:
    if not histories:
        return Losses()
    found_by, sizes = map(np.concatenate, zip(*(history.counted() for history in histories), strict=True))
    counts, totals = np.bincount(found_by), np.bincount(found_by, sizes)
    cohorts = [Cohort(int(number), int(totals[number]), int(counts[number])) for number in np.flatnonzero(counts)]
    return Losses(sum(history.young_lost() for history in histories), cohorts)


def census_program() -> Path:
    if portable():
        raise NoCensus("it needs Linux with glibc")
    try:
        return build.census()
    except InputError as error:
        raise NoCensus(str(error)) from None


class CensusTaker:
    def __init__(self, tree: Tree, cap: int, ledger: int | None) -> None:
        """`ledger` is the address of the ledger's slots in the root process, if it has them."""
        self._tree, self._cap, self._ledger = tree, cap, ledger
        self._histories: dict[psutil.Process, History] = {}
        self._taken = 0

    def take(self, phase: Phase) -> Census:
        """Raises NoCensus."""
        own = self._walk(self._tree.root, self._ledger)
        children = []
        for child in sorted(self._tree.children, key=lambda child: child.pid)[:MOST_CHILDREN]:
            with contextlib.suppress(NoCensus):  # it may have ended, or be any kind of program
                self._walk(child, None)
                children.append(self._histories[child])
        self._taken += 1
        sizes = own.blocks["size"]
        return Census(
            phase,
            live=int(sizes.sum()),
            lost=int(sizes[own.blocks["lost"] != 0].sum()),
            free_resident=own.free_resident,
            pause=round(own.pause, 4),
            own=_losses([self._histories[self._tree.root]]),
            children=_losses(children),
        )

    def _walk(self, process: psutil.Process, ledger: int | None) -> Walk:
        history = self._histories.get(process) or History(self._taken)
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                done = walk(census_program(), process.pid, self._cap, history.harmless, ledger)
                _check_against_ledger(done)
                break
            except NoCensus:
                if not attempts_left:
                    raise
        history.add(self._taken, done.blocks)
        self._histories[process] = history
        return done


def _check_against_ledger(done: Walk) -> None:
    if done.ledger_live is None:
        return
    live = int(done.blocks["size"].sum())
    if abs(live - done.ledger_live) > AGREE_WITHIN + AGREE_WITHIN_SHARE * live:
        raise NoCensus(f"its walk found {size(live)} live, and the ledger {size(done.ledger_live)}")
