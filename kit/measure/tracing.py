"""Owners in a program: its ledger samples the blocks of some sizes, and this names where they were allocated."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..worker import page
from ..worker.page import Sample
from ..worker.stacks import native_owner
from .ledgers import Ledgers
from .subject import Site
from .walk import mappings

UNSCATTER = pow(0x9E3779B97F4A7C15, -1, 2**64)  # undoes what trace.c does to an address
PYTHON_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
NOT_THE_USERS = re.compile(r"-packages/|/lib/python3\.\d+t?/|^<frozen")
SYMBOL = re.compile(r"^([0-9a-f]+) ([0-9a-f]+) [TtWwi] ([^@\n]*)", re.MULTILINE)
MOST_KEPT = 4096  # samples, which give the shares to within a few percent
FIXED_ADDRESSES = 2  # the type, in its ELF header, of an executable that is not moved as it is loaded
INTERPRETER = re.compile(r"libpython|libffi|_ctypes\.|^python[\d.]*$")


class Mapped(NamedTuple):
    start: int
    end: int
    base: int  # where its file begins
    path: str


class Tracer:
    def __init__(self, ledgers: Ledgers) -> None:
        self._ledgers = ledgers
        # These are kept, so that owners can still be named once the program has ended.
        self._pages: dict[int, page.Page] = {}
        self._mapped: dict[int, list[Mapped]] = {}
        self._kept: dict[tuple[int, int], Sample] = {}

    def trace(self, sizes: Iterable[int]) -> None:
        """From now on, sample blocks of these sizes too."""
        classes = {min(size // page.SIZE_STEP, page.SIZE_CLASSES - 1) for size in sizes}
        for pid, (signal, file) in self._ledgers.run_guest("trace").items():
            self._ledgers.pages[pid].python_file = file
            self._ledgers.pages[pid].python_signal = signal
        for pid, one in self._ledgers.pages.items():
            for size_class in classes:
                one.is_traced[size_class] = 1
            one.tracing = page.TRACING
            with contextlib.suppress(OSError):
                self._pages[pid], self._mapped[pid] = one, _mapped_files(pid)

    def only_follow_frees(self) -> None:
        for one in self._pages.values():
            one.tracing = page.ONLY_FREES

    def forget(self) -> None:
        for one in self._pages.values():
            one.tracing = page.NOT_TRACING
            one.is_traced[:] = bytes(page.SIZE_CLASSES)
            for sample in one.samples:
                sample.key = 0

    def keep(self, is_wanted: Callable[[int, int], bool]) -> None:
        """Set aside the samples whose pid and address are wanted. Their blocks have not been freed."""
        for pid, one in self._pages.items():
            for sample in one.samples:
                if sample.key and len(self._kept) < MOST_KEPT and is_wanted(pid, sample.key * UNSCATTER % 2**64):
                    self._kept[pid, sample.key] = Sample.from_buffer_copy(sample)
                    sample.key = 0

    def shares(self) -> dict[Site, float]:
        """Where the blocks that were set aside were allocated, as shares of their bytes."""
        found: Counter[Site] = Counter()
        for (pid, _), sample in self._kept.items():
            found[_site(sample, self._mapped[pid])] += sample.size * sample.weight
        return {site: amount / found.total() for site, amount in found.items()}


def _site(sample: Sample, mapped: list[Mapped]) -> Site:
    frames = []
    for address in sample.frames:
        file = next((each for each in mapped if each.start <= address < each.end), None)
        library = os.path.basename(file.path) if file else ""
        if file is None or INTERPRETER.search(library):
            break  # from here on the Python line says more
        if library != "ledger.so":
            frames.append((_function(file, address - 1), library))  # the address is the one after the call
    line = _python_line(sample.python.decode(errors="replace"))
    for function, library in frames:
        if name := native_owner(function):
            return Site(name, library, line)
    unnamed = [library for function, library in frames if not function]
    if unnamed and not line:
        return Site("code without symbols", unnamed[0], None)
    return Site(None, None, line)


def _python_line(traceback: str) -> str | None:
    """The innermost line of the user's own code; failing that, of a library."""
    frames = PYTHON_FRAME.findall(traceback)
    own = [frame for frame in frames if not NOT_THE_USERS.search(frame[0])]
    return next((f"{name} ({os.path.basename(path)}:{line})" for path, line, name in own or frames), None)


def _mapped_files(pid: int) -> list[Mapped]:
    found, bases = [], {}
    for mapping in mappings(pid):
        if mapping.path and mapping.offset == 0:
            bases[mapping.path] = mapping.start
        if "x" in mapping.rights and mapping.path in bases:
            found.append(Mapped(mapping.start, mapping.end, bases[mapping.path], mapping.path))
    return found


def _function(file: Mapped, address: int) -> str:
    """Empty unless a symbol covers the address. The nearest one before it would blame a bystander."""
    try:
        has_fixed_addresses, symbols = _symbols(file.path, os.stat(file.path).st_mtime_ns)
    except OSError:
        return ""
    if not has_fixed_addresses:
        address -= file.base
    at = bisect.bisect_right(symbols, address, key=lambda symbol: symbol[0]) - 1
    if at < 0 or address >= symbols[at][1]:
        return ""
    return symbols[at][2]


@functools.lru_cache(32)
def _symbols(path: str, changed: int) -> tuple[bool, list[tuple[int, int, str]]]:
    """Whether its addresses are fixed, and the start, end and name of each function. binutils comes with gcc."""
    with open(path, "rb") as file:
        kind = int.from_bytes(file.read(18)[16:], "little")
    symbols = set()
    for table in ([], ["--dynamic"]):
        command = ["nm", "--demangle", "--print-size", "--defined-only", *table, path]
        listing = subprocess.run(command, capture_output=True).stdout.decode(errors="replace")
        for start, length, name in SYMBOL.findall(listing):
            symbols.add((int(start, 16), int(start, 16) + int(length, 16), name))
    return kind == FIXED_ADDRESSES, sorted(symbols)
