"""Censuses of a process and its children."""

from __future__ import annotations

import contextlib
from pathlib import Path

import psutil

from ..errors import InputError
from ..native import build
from ..record.entries import Census
from ..record.words import Phase
from ..units import KiB, size
from .environments import portable
from .history import History, losses
from .pause import NoCensus
from .tree import Tree
from .walk import Walk, walk

ATTEMPTS = 3  # a pause may catch a thread inside malloc
# The walk also counts each thread's own cache, and the padding of aligned blocks, which the ledger does not.
AGREE_WITHIN, AGREE_WITHIN_SHARE = 512 * KiB, 0.02
MOST_CHILDREN = 8  # the oldest; a pool's workers are alike, and each takes its time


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
            own=self._histories[self._tree.root].losses(),
            children=losses(children),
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
