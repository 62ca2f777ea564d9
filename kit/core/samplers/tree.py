"""The processes that are measured."""

from __future__ import annotations

import contextlib
import math
import os
import time
from typing import NamedTuple

import psutil

# Finding children means reading every process of the machine, so a recent answer is reused.
SEARCH_EVERY = 0.25  # seconds


class Overlap(NamedTuple):
    """The bytes that the sum of some processes' RSS counts more than once."""

    bytes: float
    rss_by_pid: dict[int, float]


NO_OVERLAP = Overlap(0, {})


class Tree:
    """A process, whose figures are the subject's own, and its descendants, whose figures are kept apart."""

    def __init__(self, pid: int, keeper: psutil.Process | None = None) -> None:
        """`keeper` adopts its orphans."""
        self.root = psutil.Process(pid)
        self._ancestor = keeper or self.root
        self._descendants: set[psutil.Process] = set()
        self._searched = -math.inf
        self.most_overlap = NO_OVERLAP  # at any reading

    @property
    def own(self) -> list[psutil.Process]:
        return [self.root]

    @property
    def children(self) -> set[psutil.Process]:
        return self._descendants

    def find_children(self, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._searched >= SEARCH_EVERY:
            self._search()
            self._searched = time.monotonic()

    def _search(self) -> None:
        """One that was found stays, even if its parent has gone."""
        with contextlib.suppress(psutil.Error):
            found = {*self._ancestor.children(recursive=True), *filter(psutil.Process.is_running, self._descendants)}
            self._descendants = found - {self.root}

    def kill(self) -> None:
        self.find_children(at_once=True)
        for process in (self.root, *self._descendants):
            with contextlib.suppress(psutil.Error):
                process.kill()


class WholeTree(Tree):
    """A program, whose figures are the sums over all of its processes. Any of them may do the work, and any may end."""

    def __init__(self, pid: int, is_keeper: bool = False) -> None:
        """A keeper is no part of the program."""
        super().__init__(pid)
        self._is_keeper = is_keeper
        self.members: dict[psutil.Process, psutil.Process] = {}  # each process, and the one by which it is read
        self.find_children(at_once=True)

    @property
    def own(self) -> list[psutil.Process]:
        return list(self.members.values())

    @property
    def children(self) -> set[psutil.Process]:
        return set()

    def _search(self) -> None:
        super()._search()
        processes = sorted(self._descendants, key=lambda process: process.pid)
        if not self._is_keeper:
            processes.insert(0, self.root)
        self.members = {process: readable for process in processes if (readable := living(process))}


def living(process: psutil.Process) -> psutil.Process | None:
    """None once it has ended. If only its main thread has, /proc shows a zombie, and another thread stands in."""
    with contextlib.suppress(psutil.Error, OSError):
        if not process.is_running():
            return None
        if process.status() != psutil.STATUS_ZOMBIE:
            return process
        others = set(map(int, os.listdir(f"/proc/{process.pid}/task"))) - {process.pid}
        if others:
            return psutil.Process(min(others))
    return None
