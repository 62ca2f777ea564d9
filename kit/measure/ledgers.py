"""The ledgers of a program that the kit started: one for each of its processes, in a folder."""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from ..record.gauges import ALLOCATED, FREED, LEDGER, LIVE, MALLOC, Figures, Gauge
from ..worker import page
from ..worker.page import Page
from .tree import Tree

KIT = Path(__file__).parent.parent
PATIENCE, POLL = 5, 0.0005  # seconds for a command; Python may have to wait for a long call to give up its lock
# It runs in the program's own `__main__`, so it must leave no name there, and must not fail.
GUEST = """\
import sys, types
try:
    if "_leak_or_cache" not in sys.modules:
        sys.modules["_leak_or_cache"] = types.ModuleType("_leak_or_cache")
        sys.modules["_leak_or_cache"].__path__ = [{kit!r}]
    __import__("_leak_or_cache.worker.guest", fromlist=["serve"]).serve({command!r}, {folder!r})
except BaseException:
    pass
"""


class Ledgers:
    def __init__(self, folder: Path, tree: Tree) -> None:
        self._folder, self._tree = folder, tree
        self._inodes: dict[int, int] = {}
        self.pages: dict[int, Page] = {}  # by pid

    def path(self, pid: int) -> str:
        return str(self._folder / str(pid))

    def refresh(self) -> None:
        """Open the files of new processes, and of those that have become another program. Forget those that ended."""
        pids = {process.pid for process in self._tree.own}
        for pid in self.pages.keys() - pids:
            del self.pages[pid], self._inodes[pid]
        for entry in os.scandir(self._folder):
            if not entry.name.isdecimal():
                continue
            pid = int(entry.name)
            with contextlib.suppress(OSError):
                if pid in pids and self._is_mapped(pid, entry):
                    if self._inodes.get(pid) != entry.inode():
                        self.pages[pid], self._inodes[pid] = Page.open(entry.path), entry.inode()
                elif pid in self.pages:
                    del self.pages[pid], self._inodes[pid]
                elif not os.path.exists(f"/proc/{pid}"):
                    os.unlink(entry.path)  # a program may start thousands of others

    def _is_mapped(self, pid: int, entry: os.DirEntry[str]) -> bool:
        """The file stays when its process ends, or becomes a program that has no ledger."""
        return os.fsencode(f"{self._folder.name}/{entry.name}") in Path(f"/proc/{pid}/maps").read_bytes()

    def counts(self, tree: Tree, known: Figures) -> Figures:
        """A probe."""
        self.refresh()
        if not self.pages:
            return {}
        each = [one.totals() for one in self.pages.values()]
        figures: dict[Gauge, float] = {gauge: sum(totals[k] for totals in each) for k, gauge in enumerate(LEDGER)}
        figures[LIVE] = figures[ALLOCATED] - figures[FREED]
        return figures

    # The rest need the helper thread in each process.

    def settle(self, tree: Tree, known: Figures) -> Figures:
        """A probe, which first has Python collect its garbage, as the kit's own worker does."""
        self.refresh()
        self.run_guest("settle")
        return self._footprint()

    def trim(self) -> Figures | None:
        if not self._ask(page.TRIM):
            return None
        return self._footprint()

    def _footprint(self) -> Figures:
        footprints = [one.footprint for one in self.pages.values()]
        if not footprints or not all(footprints) or len(footprints) < len(self._tree.own):
            return {}
        return {MALLOC: sum(footprints)}

    def run_guest(self, command: str) -> dict[int, Any]:
        """A command of kit/worker/guest.py, in each process that is Python. Gives their answers, by pid."""
        code = GUEST.format(kit=str(KIT), command=command, folder=str(self._folder))
        for one in self.pages.values():
            one.code = f"exec({code!a}, {{}})".encode()
        self._ask(page.RUN_PYTHON)
        answers = {}
        for pid in self.pages:
            path = Path(f"{self.path(pid)}.answer")
            with contextlib.suppress(OSError, ValueError):
                answers[pid] = json.loads(path.read_text())
                path.unlink()
        return answers

    def _ask(self, command: int) -> bool:
        """Whether all of them did it. One that still owes an earlier answer is not waited for."""
        idle = {pid: one for pid, one in self.pages.items() if one.answered == one.asked}
        for one in idle.values():
            one.command = command
            one.asked += 1
        deadline = time.monotonic() + PATIENCE
        while any(one.answered != one.asked and _is_running(pid) for pid, one in idle.items()):
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL)
        return bool(idle) and len(idle) == len(self.pages)


def _is_running(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/exe")  # which a zombie lacks
