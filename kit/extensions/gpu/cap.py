"""The cap on GPU memory. Each card has its own, so that the room on an idle one never excuses filling another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from typing import NamedTuple

import psutil

from kit.core.samplers.tree import Tree, WholeTree
from kit.core.units import size

from .nvml import Card, Nvml, has_nvml
from .probes import has_loaded_cuda

USUAL_SHARE = 1 / 2  # of what is free on a card at the start; the rest is left to those who share it
WAY_OUT = "If it needs more, raise --max-gpu-memory."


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
    """One that was not started caps nothing."""

    def __init__(self, given: int | None = None) -> None:
        self._given = given
        self._nvml: Nvml | None = None
        self._at_the_start: dict[int, Card] = {}
        self._running: Collection[int] = ()
        self.fullest: Usage | None = None  # of all looks so far

    def start(self, running: int | None = None) -> None:
        """Before the subject starts. For a process that is `running` already, the usual cap is on top of its own."""
        if not has_nvml():
            return
        self._nvml = Nvml()
        self._at_the_start = self._nvml.cards()
        if running:
            with contextlib.suppress(psutil.Error):  # opening the subject says what became of it
                self._running = [process.pid for process in WholeTree(running).own]

    def room(self, tree: Tree) -> float:
        """The bytes that it may still take, on the card where those are fewest. Infinite while it uses none."""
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
