"""The processes that are measured."""

from __future__ import annotations

import contextlib
import math
import time

import psutil

# Finding children means reading every process of the machine, so a recent answer is reused.
SEARCH_EVERY = 0.25  # seconds


class Tree:
    """A process, whose figures are the subject's own, and its descendants, whose figures are kept apart."""

    def __init__(self, pid: int, keeper: psutil.Process | None = None) -> None:
        """`keeper` adopts its orphans."""
        self.root = psutil.Process(pid)
        self._ancestor = keeper or self.root
        self._descendants: set[psutil.Process] = set()
        self._searched = -math.inf

    @property
    def own(self) -> list[psutil.Process]:
        return [self.root]

    @property
    def children(self) -> set[psutil.Process]:
        return self._descendants

    def find_children(self, at_once: bool = False) -> None:
        """One that was found stays, even if its parent has gone."""
        if not at_once and time.monotonic() - self._searched < SEARCH_EVERY:
            return
        with contextlib.suppress(psutil.Error):
            found = {*self._ancestor.children(recursive=True), *filter(psutil.Process.is_running, self._descendants)}
            self._descendants = found - {self.root}
        self._searched = time.monotonic()

    def kill(self) -> None:
        self.find_children(at_once=True)
        for process in (self.root, *self._descendants):
            with contextlib.suppress(psutil.Error):
                process.kill()


class WholeTree(Tree):
    """A program, whose figures are the sums over all of its processes. Any of them may do the work."""

    @property
    def own(self) -> list[psutil.Process]:
        return [self.root, *sorted(self._descendants, key=lambda process: process.pid)]

    @property
    def children(self) -> set[psutil.Process]:
        return set()
