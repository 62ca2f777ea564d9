"""Owners in a program: its ledger samples the blocks of some sizes, and this names where they were allocated."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from kit.core.protocol.subject import Site
from kit.core.record.gauges import ANONYMOUS, Figures
from kit.core.samplers.tree import Tree
from kit.running.worker.frames import telling_frames
from kit.running.worker.stacks import native_owner

from .ledgers import SIZE_CLASSES, SIZE_STEP, Ledgers, Part, Sample, Tracing
from .libraries import INTERPRETER, Libraries, mappings

UNSCATTER = pow(0x9E3779B97F4A7C15, -1, 2**64)  # undoes what trace.c does to an address
NOT_TRACING, TRACING, ONLY_FREES = range(3)  # as in ledger.h
KEY = ctypes.sizeof(ctypes.c_uint64)
RUNS_PYTHON = re.compile("_?PyEval_Eval")
MOST_KEPT = 4096  # samples, which give the shares to within a few percent


class Tracer:
    def __init__(self, ledgers: Ledgers) -> None:
        self._ledgers = ledgers
        self._is_traced = bytearray(SIZE_CLASSES)
        # With the files of their process, so that owners can still be named once the program has ended.
        self._kept: dict[tuple[int, int], tuple[Sample, Libraries]] = {}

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
                mapped = Libraries(pid, mappings(pid))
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


def _site(sample: Sample, mapped: Libraries) -> Site:
    frames = []
    for address in sample.frames:
        library = mapped.holding(address)
        if library is None:
            break
        function = library.function_at(address - 1)  # the address is the one after the call
        if not (library.name in ("ledger.so", "detours.so") or INTERPRETER.search(library.name)):
            frames.append((function, library.name))
        elif RUNS_PYTHON.match(function) or library.name.startswith(("libffi", "_ctypes")):
            break  # from here on the Python line says more. Before it, an extension may be making an object.
    rows = [row.decode("unicode_escape").rsplit("\t", 2) for row in sample.python.split(b"\n")[:-1]]
    lines = telling_frames([(name, path, int(line)) for path, name, line in rows])
    for function, file in frames:
        if name := native_owner(function):
            return Site(name, file, lines)
    unnamed = [library for function, library in frames if not function]
    if unnamed:
        return Site("code without symbols", unnamed[0], lines)
    return Site(None, None, lines)
