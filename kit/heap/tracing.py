"""Owners in a program: its ledger samples the blocks of some sizes, and this names where they were allocated."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..probes.tree import Tree
from ..record.gauges import ANONYMOUS, Figures
from ..worker.stacks import native_owner
from .ledgers import SIZE_CLASSES, SIZE_STEP, Ledgers, Part, Sample, Tracing
from .walk import mappings

UNSCATTER = pow(0x9E3779B97F4A7C15, -1, 2**64)  # undoes what trace.c does to an address
NOT_TRACING, TRACING, ONLY_FREES = range(3)  # as in ledger.h
KEY = ctypes.sizeof(ctypes.c_uint64)
NOT_THE_USERS = re.compile(r"-packages/|/lib/python3\.\d+t?/|^<(frozen|shim)")
SYMBOL = re.compile(r"^([0-9a-f]+) ([0-9a-f]+) [TtWwi] ([^@\n]*)", re.MULTILINE)
MOST_KEPT = 4096  # samples, which give the shares to within a few percent
FIXED_ADDRESSES = 2  # the type, in its ELF header, of an executable that is not moved as it is loaded
INTERPRETER = re.compile(r"libpython|libffi|_ctypes\.|^python[\d.]*$")


class Site(NamedTuple):
    """Where blocks are allocated."""

    function: str | None
    library: str | None
    line: str | None  # of Python


class Mapped(NamedTuple):
    start: int
    end: int
    base: int  # where its file begins
    path: str


class Tracer:
    def __init__(self, ledgers: Ledgers) -> None:
        self._ledgers = ledgers
        self._is_traced = bytearray(SIZE_CLASSES)
        # With the files of their process, so that owners can still be named once the program has ended.
        self._kept: dict[tuple[int, int], tuple[Sample, list[Mapped]]] = {}

    def _parts(self) -> Iterator[tuple[int, Part]]:
        for pid, ledger in self._ledgers.by_pid.items():
            yield pid, Part(ledger, ledger.directory.tracing)

    def _set_mode(self, mode: int) -> None:
        for _, tracing in self._parts():
            with contextlib.suppress(OSError):
                tracing.write(Tracing.is_traced, bytes(self._is_traced))
                tracing.write(Tracing.mode, mode)
                if mode == NOT_TRACING:
                    tracing.write(Tracing.keys, bytes(Tracing.keys.size))

    def leave_out(self, tree: Tree, known: Figures) -> Figures:
        """A probe, so that the samples are not taken for the program's own growth."""
        touched = sum(tracing.number(Tracing.samples_touched) for _, tracing in self._parts())
        return {ANONYMOUS: known[ANONYMOUS] - touched * ctypes.sizeof(Sample)}

    def trace(self, sizes: Iterable[int]) -> None:
        """From now on, sample blocks of these sizes too."""
        for size in sizes:
            self._is_traced[min(size // SIZE_STEP, SIZE_CLASSES - 1)] = True
        self._set_mode(TRACING)

    def only_follow_frees(self) -> None:
        self._set_mode(ONLY_FREES)

    def forget(self) -> None:
        self._set_mode(NOT_TRACING)

    def keep(self, is_wanted: Callable[[int, int], bool]) -> None:
        """Set aside the samples whose pid and address are wanted. Their blocks have not been freed."""
        for pid, tracing in self._parts():
            with contextlib.suppress(OSError):
                mapped = _mapped_files(pid)
                for place, key in enumerate(memoryview(tracing.read(Tracing.keys)).cast("Q")):
                    if key and len(self._kept) < MOST_KEPT and is_wanted(pid, key * UNSCATTER % 2**64):
                        sample = tracing.read(Tracing.samples, place * ctypes.sizeof(Sample), ctypes.sizeof(Sample))
                        self._kept[pid, key] = Sample.from_buffer_copy(sample), mapped
                        tracing.write(Tracing.keys, 0, offset=place * KEY)

    def shares(self) -> dict[Site, float]:
        """Where the blocks that were set aside were allocated, as shares of their bytes."""
        found: Counter[Site] = Counter()
        for sample, mapped in self._kept.values():
            found[_site(sample, mapped)] += sample.size * sample.weight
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
    line = _python_line(sample.python)
    for function, library in frames:
        if name := native_owner(function):
            return Site(name, library, line)
    unnamed = [library for function, library in frames if not function]
    if unnamed and not line:
        return Site("code without symbols", unnamed[0], None)
    return Site(None, None, line)


def _python_line(listing: bytes) -> str | None:
    """The innermost line of the user's own code; failing that, of a library."""
    frames = [[cell.decode("unicode_escape") for cell in line.split(b"\t")] for line in listing.split(b"\n")[:-1]]
    own = [frame for frame in frames if not NOT_THE_USERS.search(frame[0])]
    return next((f"{name} ({os.path.basename(path)}:{line})" for path, name, line in own or frames), None)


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
