"""The cap on GPU memory. Each card has its own, so that the room on an idle one never excuses filling another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection

import psutil

from kit.core.protocol.gpu_cap import GpuCap, Usage
from kit.core.samplers.libraries import has_loaded_cuda
from kit.core.samplers.tree import Tree, WholeTree

from .nvml import Card, Nvml

USUAL_SHARE = 1 / 2  # of what is free on a card at the start; the rest is left to those who share it


class NvmlCap(GpuCap):
    def __init__(self, given: int | None, running: int | None) -> None:
        """Before the subject starts. For a process that is `running` already, the usual cap is on top of its own."""
        self._given = given
        self._nvml = Nvml()
        self._at_the_start = self._nvml.cards()
        self._running: Collection[int] = ()
        if running:
            with contextlib.suppress(psutil.Error):  # opening the subject says what became of it
                self._running = [process.pid for process in WholeTree(running).own]

    def room(self, tree: Tree) -> float:
        return min((usage.cap - usage.held for usage in self._usages(tree)), default=math.inf)

    def above(self, tree: Tree, times_the_cap: float) -> Usage | None:
        return next((usage for usage in self._usages(tree) if usage.held > times_the_cap * usage.cap), None)

    def _usages(self, tree: Tree) -> list[Usage]:
        if not self._nvml:
            return []
        processes = [*tree.own, *tree.children]
        pids = [process.pid for process in processes]
        cards = {number: card for number, card in self._nvml.cards().items() if number in self._at_the_start}
        usages = [Usage(card.held_by(pids), self._cap_on(number), is_own=True) for number, card in cards.items()]
        if not any(usage.held for usage in usages):
            usages = [self._rise_of(number, card) for number, card in cards.items() if _hides_a_holder(card, pids)]
        usages = [usage for usage in usages if usage.held > 0]
        if not usages or not (usages[0].is_own or any(map(has_loaded_cuda, processes))):
            return []
        self.fullest = min(filter(None, [self.fullest, *usages]), key=lambda usage: usage.cap - usage.held)
        return usages

    def _rise_of(self, number: int, card: Card) -> Usage:
        return Usage(card.used - self._at_the_start[number].used, self._cap_on(number), is_own=False)

    def _cap_on(self, number: int) -> int:
        card = self._at_the_start[number]
        return self._given or card.held_by(self._running) + int(USUAL_SHARE * card.free)


def _hides_a_holder(card: Card, pids: Collection[int]) -> bool:
    """Whether these processes could hold memory there, although NVML gives no figure for them."""
    if not card.by_process or any(pid in card.by_process for pid in pids):
        return True
    return not all(map(psutil.pid_exists, card.by_process))  # in a container, it lists the host's ids
