"""A process and its descendants."""

from __future__ import annotations

import contextlib
import math
import time

import psutil

# Finding children means reading every process of the machine, so a recent answer is reused.
SEARCH_EVERY = 0.25  # seconds


class Tree:
    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)
        self.children: set[psutil.Process] = set()
        self._searched = -math.inf

    def find_children(self, at_once: bool = False) -> None:
        """One that was found stays, even if its parent has gone."""
        if not at_once and time.monotonic() - self._searched < SEARCH_EVERY:
            return
        with contextlib.suppress(psutil.Error):
            self.children = {*self.root.children(recursive=True), *filter(psutil.Process.is_running, self.children)}
        self._searched = time.monotonic()

    def kill(self) -> None:
        self.find_children(at_once=True)
        for process in (self.root, *self.children):
            with contextlib.suppress(psutil.Error):
                process.kill()
