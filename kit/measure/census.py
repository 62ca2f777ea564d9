"""Censuses of a process and its children."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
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
MOST_PROCESSES = 8  # the oldest; a pool's workers are alike, and each takes its time


def census_program() -> Path:
    if portable():
        raise NoCensus("it needs Linux with glibc")
    try:
        return build.census()
    except InputError as error:
        raise NoCensus(str(error)) from None


class CensusTaker:
    def __init__(
        self, tree: Tree, cap: int, ledger_in: Callable[[int], int | None], can_tear_down: bool = True
    ) -> None:
        """`ledger_in` gives the address of the ledger's slots in a process, if it has them."""
        self._tree, self._cap, self._ledger_in, self._can_tear_down = tree, cap, ledger_in, can_tear_down
        self._histories: dict[psutil.Process, History] = {}
        self._taken = 0
        self.own: dict[int, History] = {}  # by pid, of the latest census

    def take(self, phase: Phase) -> Census:
        """Raises NoCensus."""
        own = self._walk_all(self._tree.own)
        children = {}
        with contextlib.suppress(NoCensus):
            children = self._walk_all(sorted(self._tree.children, key=lambda child: child.pid))
        self._taken += 1
        self.own = {process.pid: self._histories[process] for process in own}
        blocks = [done.blocks for done in own.values()]
        return Census(
            phase,
            live=sum(int(each["size"].sum()) for each in blocks),
            lost=sum(int(each["size"][each["lost"] != 0].sum()) for each in blocks),
            free_resident=sum(done.free_resident for done in own.values()),
            pause=round(max(done.pause for done in own.values()), 4),
            own=losses(list(self.own.values())),
            children=losses([self._histories[child] for child in children]),
        )

    def _walk_all(self, processes: list[psutil.Process]) -> dict[psutil.Process, Walk]:
        """One may have ended, or be any kind of program. But one whose bytes the ledger counts must be there."""
        walks, failure = {}, NoCensus("it has ended")
        for process in processes[:MOST_PROCESSES]:
            try:
                walks[process] = self._walk(process)
            except NoCensus as why:
                failure = why
                if self._ledger_in(process.pid) and process.is_running():
                    raise
        if not walks:
            raise failure
        return walks

    def _walk(self, process: psutil.Process) -> Walk:
        history = self._histories.get(process) or History(self._taken, self._can_tear_down)
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                done = walk(census_program(), process.pid, self._cap, history.harmless, self._ledger_in(process.pid))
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
