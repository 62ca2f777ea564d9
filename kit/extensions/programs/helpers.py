"""The helper threads of a server, one in each process. They trim it, and run guest.py in its Python."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

from kit.core.record.format import by_gauge
from kit.core.record.gauges import GARBAGE, LIVE, MALLOC, THREADS, Figures
from kit.core.samplers.tree import Tree
from kit.running.heap.ledgers import Helper, Ledger, Ledgers, Part
from kit.running.worker.code_names import KIT

from .guest import FOR_FIGURES

RUN_PYTHON, TRIM = range(2)  # as in ledger.h
PATIENCE, POLL = 5, 0.0005  # seconds for a command; Python may have to wait for a long call to give up its lock
# Seconds. A younger process may be a job that is about to drop its privileges, which a second thread can make fatal.
YOUNGEST = 1
OWN_ID = re.compile(r"^(?:NStgid|Tgid):.*\s(\d+)$", re.MULTILINE)  # the last is the one that it knows itself by
GUEST = """\
import sys, types
if "_leak_or_cache" not in sys.modules:
    sys.modules["_leak_or_cache"] = types.ModuleType("_leak_or_cache")
    sys.modules["_leak_or_cache"].__path__ = [{folder!a}]
__import__("_leak_or_cache.extensions.programs.guest", fromlist=["serve"]).serve({command!r}, mailbox)
"""


class Helpers:
    def __init__(self, ledgers: Ledgers) -> None:
        """Once the server is ready. The guest's code goes beside the ledger, where any user can read it."""
        self._ledgers, self._folder = ledgers, ledgers.library.scratch.path / "guest"
        copy_the_kit(self._folder)
        self._first_seen = dict.fromkeys(ledgers.by_pid, time.monotonic() - YOUNGEST)
        self._running: dict[int, Part] = {}
        self._find_or_ask_for()

    def _find_or_ask_for(self) -> set[int]:
        """Returns the processes whose helper is new. One that never allocates gets none, and needs none."""
        self._ledgers.refresh()
        now, before = time.monotonic(), self._running.keys()
        self._first_seen = {pid: self._first_seen.get(pid, now) for pid in self._ledgers.by_pid}
        self._running = {}
        for pid, ledger in self._ledgers.by_pid.items():
            with contextlib.suppress(OSError):
                helper = Part(ledger, ledger.directory.helper)
                own_id = int(OWN_ID.findall(os.fsdecode(Path(f"/proc/{pid}/status").read_bytes()))[-1])
                if helper.number(Helper.running_in) == own_id:
                    self._running[pid] = helper
                elif now - self._first_seen[pid] >= YOUNGEST:
                    helper.write(Helper.wanted_in, own_id)
        return self._running.keys() - before

    def settle(self, tree: Tree, known: Figures) -> Figures:
        """A probe, which first has Python collect its garbage, as the kit's own worker does."""
        before = self._ledgers.counts(tree, known).get(LIVE, 0)
        new = self._run_python("settle")
        figures = {**self._footprint(), **self._in_pools()}
        if new:  # what its start left is not the work's
            return figures
        return {**figures, GARBAGE: max(0, before - self._ledgers.counts(tree, known).get(LIVE, before))}

    def _in_pools(self) -> Figures:
        """Of the GPU, as `settle` left them."""
        sums: Counter[str] = Counter()
        for helper in self._running.values():
            with contextlib.suppress(OSError, ValueError):
                sums.update(json.loads(helper.read(Helper.mailbox, Helper.mailbox.size - FOR_FIGURES, FOR_FIGURES)))
        return by_gauge(sums)

    def leave_out(self, tree: Tree, known: Figures) -> Figures:
        """A probe, after the one that counts threads."""
        return {THREADS: known[THREADS] - len(self._running)}

    def trim(self) -> Figures | None:
        self._find_or_ask_for()
        if not _ask(list(self._running.values()), TRIM):
            return None
        return self._footprint()

    def answers(self, command: str) -> list[Any]:
        """To a command of the guest's, from each process that is Python."""
        self._run_python(command)
        found = []
        for helper in self._running.values():
            with contextlib.suppress(OSError, ValueError, KeyError):
                found.append(json.loads(helper.read(Helper.mailbox).partition(b"\0")[0])[command])
        return found

    def _run_python(self, command: str) -> set[int]:
        """Returns the processes whose helper is new."""
        new = self._find_or_ask_for()
        code = GUEST.format(folder=str(self._folder), command=command).encode() + b"\0"
        _ask(list(self._running.values()), RUN_PYTHON, code)
        _ask([self._running[pid] for pid in new], TRIM)  # what its start freed must not count later
        return new

    def _footprint(self) -> Figures:
        total = 0
        for pid, ledger in self._ledgers.by_pid.items():
            with contextlib.suppress(OSError):
                footprint = self._running[pid].number(Helper.footprint) if pid in self._running else _live(ledger)
                if not footprint:
                    return {}
                total += footprint
        if not self._running or len(self._ledgers.by_pid) < len(self._ledgers.tree.own):
            return {}
        return {MALLOC: total}


def copy_the_kit(folder: Path) -> None:
    shutil.copytree(KIT, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)


def _live(ledger: Ledger) -> int:
    """The least that malloc has taken, in a process that cannot be asked."""
    allocated, freed, *_ = ledger.totals()
    return max(1, allocated - freed)


def _ask(helpers: list[Part], command: int, code: bytes = b"") -> bool:
    """Whether all of them did it. One that still owes an earlier answer is not waited for."""
    idle = [helper for helper in helpers if not _is_busy(helper)]
    for helper in idle:
        with contextlib.suppress(OSError):
            helper.write(Helper.code, code)
            helper.write(Helper.command, command)
            helper.write(Helper.asked, helper.number(Helper.asked) + 1)
    deadline = time.monotonic() + PATIENCE
    while any(map(_is_busy, idle)):
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL)
    return len(idle) == len(helpers)


def _is_busy(helper: Part) -> bool:
    with contextlib.suppress(OSError):
        return helper.number(Helper.asked) != helper.number(Helper.answered)
    return False
