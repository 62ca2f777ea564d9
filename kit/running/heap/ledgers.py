"""The ledgers of a program that the kit started. Each process has one in its own memory, which is read from outside."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import shutil
from collections.abc import Collection, Mapping
from ctypes import c_char, c_uint8, c_uint64
from pathlib import Path
from typing import Any

from kit.core.record.gauges import ALLOCATED, CHILD_LIVE, FREED, LEDGER, LIVE, Figures, Gauge
from kit.core.samplers.tree import Tree
from kit.running.scratch import Scratch
from kit.running.worker.ledger import COUNTERS, SIZE, WORDS_IN_A_SLOT, totals

from .libraries import mappings

# --- As in ledger.h

MARK = b"leak-or-cache 3\0"
SIZE_STEP, SIZE_CLASSES, FRAMES, SAMPLES = 16, 4096, 24, 2048
THREAD_IN_A_SLOT = 5  # the number of its word


class Directory(ctypes.Structure):
    _fields_ = [
        ("mark", c_char * len(MARK)),
        *((name, c_uint64) for name in ("slots", "tracing", "helper", "barrier", "is_glibcs", "forked_from")),
        ("inherited", c_uint64 * COUNTERS),
    ]


class Barrier(ctypes.Structure):
    _fields_ = [("turn", c_uint64), ("heartbeat", c_uint64)]


class Sample(ctypes.Structure):
    _fields_ = [("size", c_uint64), ("weight", c_uint64), ("frames", c_uint64 * FRAMES), ("python", c_char * 3888)]


class Tracing(ctypes.Structure):
    _fields_ = [
        ("mode", c_uint64),
        ("samples_touched", c_uint64),
        ("is_traced", c_uint8 * SIZE_CLASSES),
        ("keys", c_uint64 * SAMPLES),
        ("samples", Sample * SAMPLES),
    ]


class Helper(ctypes.Structure):
    _fields_ = [
        *((name, c_uint64) for name in ("wanted_in", "running_in", "asked", "answered", "command", "footprint")),
        ("code", c_char * 4096),
        ("mailbox", c_char * (2 << 20)),
    ]


class SharedLedger:
    """A copy of the library that any process can load. One that could not would print a complaint as it starts."""

    def __init__(self, *built: Path) -> None:
        """The ledger comes first, and then any library that goes with it."""
        self.scratch = Scratch(for_any_user=True)
        self._paths = [shutil.copyfile(library, self.scratch.path.resolve() / library.name) for library in built]
        self.path = self._paths[0]
        for path in self._paths:
            path.chmod(0o644)

    def variables(self, others: Mapping[str, str]) -> dict[str, str]:
        """The ledger gives ASan the same option, for a script that sets this variable anew."""
        return {
            "LD_PRELOAD": " ".join([*map(str, self._paths), others.get("LD_PRELOAD", "")]).strip(),
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{others.get('ASAN_OPTIONS', '')}".strip(":"),
        }

    def open_in(self, pid: int) -> Ledger | None:
        """None if that process does not use it, or has ended."""
        with contextlib.suppress(OSError):
            return Ledger(pid, str(self.path))
        return None


class Ledger:
    """That of one process. Its methods raise OSError once that has ended, or has become another program."""

    def __init__(self, pid: int, library: str) -> None:
        self.pid = pid
        # Before the map is read. If the process becomes another program in between, this then gives nothing.
        self.memory = io.FileIO(f"/proc/{pid}/mem", "r+")
        try:
            self.directory = self._find_directory(library)
        except OSError:
            self.memory.close()
            raise

    def _find_directory(self, library: str) -> Directory:
        for mapping in mappings(self.pid, of=library):
            if "w" not in mapping.rights:
                continue
            data = self.read(mapping.start, mapping.end - mapping.start)
            if MARK in data and (directory := Directory.from_buffer_copy(data, data.index(MARK))).slots:
                return directory
        raise ProcessLookupError

    def read(self, address: int, length: int) -> bytes:
        data = os.pread(self.memory.fileno(), length, address)
        if len(data) < length:
            raise ProcessLookupError
        return data

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self.memory.fileno(), data, address)

    def totals(self) -> list[int]:
        return totals(self.memory.fileno(), self.directory.slots)

    def threads(self) -> list[int]:
        """The control block of each thread that has allocated."""
        words = memoryview(self.read(self.directory.slots, SIZE)).cast("Q")
        return [thread for thread in words[THREAD_IN_A_SLOT::WORDS_IN_A_SLOT] if thread]

    def close(self) -> None:
        self.memory.close()


class Part:
    """The barrier, the tracing or the helper of a ledger, by the fields of its structure."""

    def __init__(self, ledger: Ledger, address: int) -> None:
        self._ledger, self._address = ledger, address

    def read(self, field: Any, offset: int = 0, length: int | None = None) -> bytes:
        return self._ledger.read(self._address + field.offset + offset, length or field.size)

    def number(self, field: Any) -> int:
        return c_uint64.from_buffer_copy(self.read(field)).value

    def write(self, field: Any, value: bytes | int, offset: int = 0) -> None:
        if isinstance(value, int):
            value = bytes(c_uint64(value))
        self._ledger.write(self._address + field.offset + offset, value)


class Ledgers:
    def __init__(self, library: SharedLedger, tree: Tree) -> None:
        self.library, self.tree = library, tree
        self.by_pid: dict[int, Ledger] = {}
        self._lowest_live: dict[int, int] = {}  # by pid, at any reading

    def refresh(self) -> None:
        """Each is opened anew, since its process may have become another program."""
        self.close()
        for process in self.tree.own:
            if ledger := self.library.open_in(process.pid):
                self.by_pid[process.pid] = ledger

    def close(self) -> None:
        for ledger in self.by_pid.values():
            ledger.close()
        self.by_pid = {}

    def inherited(self, pids: Collection[int]) -> list[int]:
        """The counts that forks among these processes have copied from a parent among them. They must count once."""
        copies = []
        for pid, ledger in self.by_pid.items():
            if pid in pids and ledger.directory.forked_from in pids:
                allocated, freed, *calls = ledger.directory.inherited
                # A block that the fork has freed is no longer a second copy, and the parent may still have its own.
                still_copied = min(allocated - freed, self._lowest_live.get(pid, allocated))
                copies.append([allocated, allocated - still_copied, *calls])
        return [sum(counts[k] for counts in copies) for k in range(COUNTERS)]

    def counts(self, tree: Tree, known: Figures) -> Figures:
        """A probe."""
        self.refresh()
        each = {}
        for pid, ledger in list(self.by_pid.items()):
            try:
                each[pid] = ledger.totals()
            except OSError:
                self.by_pid.pop(pid).close()
        self._lowest_live = {
            pid: min(allocated - freed, self._lowest_live.get(pid, allocated))
            for pid, (allocated, freed, *_) in each.items()
        }
        if not each:
            return {}
        sums = [sum(counts[k] for counts in each.values()) - copied for k, copied in enumerate(self.inherited(each))]
        figures: dict[Gauge, float] = dict(zip(LEDGER, sums, strict=True))
        figures[LIVE] = figures[ALLOCATED] - figures[FREED]
        return figures


def live_in_children(library: SharedLedger, tree: Tree, known: Figures) -> Figures:
    """A probe. What a child has from a fork is its parent's."""
    lives = []
    for child in tree.children:
        with contextlib.suppress(OSError):
            ledger = Ledger(child.pid, str(library.path))
            with ledger.memory:
                allocated, freed, *_ = ledger.totals()
            lives.append(allocated - freed - (ledger.directory.inherited[0] - ledger.directory.inherited[1]))
    return {CHILD_LIVE: sum(lives)} if lives else {}
