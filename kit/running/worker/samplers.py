"""What only the process itself can measure: the ledger, malloc's own figures, and RSS at every step."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from .calling import clear_type_cache, collect_garbage, live_by_psutil

LEDGER_COLUMNS = ("allocated", "freed", "allocations", "frees")
PROBE = 40 << 20  # above the largest block that moves glibc's mmap threshold, so a probe leaves malloc as it was


class MallInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


class Samplers:
    def __init__(self, portable: bool) -> None:
        """`portable` limits the samplers to psutil, which is all that Windows and macOS have."""
        self._process = psutil.Process()
        self._libc: Any = None
        self._statm: int | None = None
        if sys.platform == "linux" and not portable:
            self._libc = ctypes.CDLL(None)
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)  # now, because a leak may use up the descriptors
        self._read_ledger = getattr(self._libc, "leak_or_cache_read", None)
        self._count_threads: Any = getattr(self._libc, "leak_or_cache_threads", None)
        self._totals = (ctypes.c_uint64 * len(LEDGER_COLUMNS))()
        self._mallinfo = getattr(self._libc, "mallinfo2", None)
        if self._mallinfo:
            self._mallinfo.restype = MallInfo

        self.heap: str | None = None
        if self._read_ledger:
            self.heap = "ledger"
        elif self._mallinfo or hasattr(psutil, "heap_info"):
            self.heap = "psutil"
        if self._libc and not self._sees(self._libc.malloc, self._libc.free):
            self.heap = self._read_ledger = self._mallinfo = None  # another allocator comes before them
        if self._read_ledger and not self._libc.leak_or_cache_is_glibcs():
            self._mallinfo = None

        self.columns = ["rss"]
        if self._libc:
            self.columns.append("anonymous")
        if self._read_ledger:
            self.columns[:0] = LEDGER_COLUMNS

    def close(self) -> None:
        if self._statm is not None:
            os.close(self._statm)

    def step(self) -> tuple[int, ...]:
        """One value for each of `columns`. This runs after every step, so it stays within microseconds."""
        if self._statm is None:
            return (self._process.memory_info().rss,)
        fields = os.pread(self._statm, 128, 0).split()
        rss = int(fields[1]) * mmap.PAGESIZE
        anonymous = rss - int(fields[2]) * mmap.PAGESIZE
        if self._read_ledger is None:
            return rss, anonymous
        self._read_ledger(self._totals)
        return (*self._totals[:], rss, anonymous)

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """For the kit's own heavier work, whose churn would be charged to the next step."""
        before = self.step()
        yield
        if self._read_ledger:
            allocated, freed, allocations, frees = (now - then for now, then in zip(self.step()[:4], before))
            churn = (min(allocated, freed), min(allocations, frees))
            self._libc.leak_or_cache_discount(*map(ctypes.c_uint64, churn))

    def in_use(self, sample: tuple[int, ...]) -> int:
        """The larger of live and resident bytes, in a sample from `step`."""
        if self._read_ledger is None:
            return sample[0]
        allocated, freed, _, _, rss, _ = sample
        return max(allocated - freed, rss)

    def on_the_gpu(self, figures: dict[str, int | None]) -> int:
        """By the fullest count among a step's figures. Where NVML cannot be read here, that is an allocator's."""
        return figures.get("gpu") or figures.get("gpu_device") or figures.get("gpu_reserved") or 0

    def reading(self) -> dict[str, int]:
        """The slower figures, taken once a lap at most."""
        figures = {}
        if self.heap:
            figures["garbage"] = self._live()
        collect_garbage()
        if self.heap:
            figures["garbage"] = max(0, figures["garbage"] - self._live())
            clear_type_cache()
            figures["live"] = self._live()
        if self._read_ledger:
            figures.update(zip(LEDGER_COLUMNS, self._totals[:]), threads_started=self._count_threads())
        figures.update(self.footprint())
        if sys.platform == "darwin":
            import resource

            figures["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return figures

    def footprint(self) -> dict[str, int]:
        """The address space that malloc has taken from the system."""
        if self._mallinfo is None:
            return {}
        info = self._mallinfo()
        return {"malloc": info.arena + info.hblkhd}

    def trim(self) -> bool:
        """Ask the allocator to give its free pages back. False if there is no way to ask."""
        if self._read_ledger:
            self._libc.leak_or_cache_trim()
        elif self.heap and hasattr(self._libc, "malloc_trim"):
            self._libc.malloc_trim(0)
        elif self.heap and hasattr(psutil, "heap_trim"):
            # On Windows, psutil takes a heap with nothing to give back for a failure.
            with contextlib.suppress(OSError):
                psutil.heap_trim()
        else:
            return False
        return True

    def sees_cxx(self) -> bool:
        """Whether C++'s `operator new` reaches the counts, in the C++ library that the runtime brought in."""
        if not (self._libc and self.heap):
            return True
        for name in (None, "libstdc++.so.6"):
            try:
                library = ctypes.CDLL(name, os.RTLD_NOLOAD)
                return self._sees(library._Znwm, library._ZdlPv)
            except (OSError, AttributeError):
                continue
        return True

    def _live(self) -> int:
        if self._read_ledger:
            self._read_ledger(self._totals)
            return int(self._totals[0] - self._totals[1])
        if self._mallinfo:  # as psutil 7.2 would
            info = self._mallinfo()
            return int(info.uordblks + info.hblkhd)
        return live_by_psutil()

    def _sees(self, allocate: Callable[..., int], free: Callable[..., None]) -> bool:
        if self.heap is None:
            return True
        allocate.restype = ctypes.c_void_p  # type: ignore[attr-defined]
        before = self._live()
        block = allocate(ctypes.c_size_t(PROBE))
        seen = self._live() - before > PROBE // 2
        free(ctypes.c_void_p(block))
        return seen
