"""The table of gauges. A gauge is one figure that a probe reads, such as live bytes or open descriptors.

A new one needs a row here and a probe that reads it. The file format, the verdict and the plots follow this table.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kit.core.units import KiB, MiB

from .words import Per, Resource


@dataclass(frozen=True)
class Floor:
    """Growth counts only if it reaches both."""

    rate: float
    total: float


Floors = Mapping[Per, Floor]

# A smaller level than these changes nobody's memory limit. Resident memory wanders, so it needs the larger one.
LEAST_COUNTED, LEAST_RESIDENT = MiB, 8 * MiB


def _bytes(rate: float, total: float, per_load: float) -> Floors:
    return {
        "step": Floor(rate, total),
        "second": Floor(rate, total),
        "input": Floor(rate, total),
        "load": Floor(per_load, max(total, 2 * per_load)),
    }


# Healthy runtimes stay within 3 KiB from lap to lap, and malloc's smallest block is 24 B.
EXACT = _bytes(16, 16 * KiB, 16 * KiB)
# The allocator's own figure also counts the freed blocks that it keeps ready for each thread.
WITHOUT_LEDGER = _bytes(32, 64 * KiB, 32 * KiB)
# These move by whole pages, and mappings wander as malloc and thread stacks come and go.
PAGES = _bytes(16, 256 * KiB, 32 * KiB)
# After a trim, malloc's free pages no longer blur resident memory, and this total takes the place of its usual one.
TRIMMED_TOTAL = 256 * KiB
# While the kernel makes huge pages, resident memory moves by 2 MiB at a time, and four such steps make a trend.
HUGE_TOTAL = 8 * MiB
# NVML's figures are taken to move in steps of 2 MiB, and four steps make a trend.
NVML = _bytes(16, 8 * MiB, 256 * KiB)
# Any steady loss counts, but a program may open a few things lazily.
HANDLES: Floors = {"step": Floor(0, 4), "second": Floor(0, 4), "input": Floor(0, 4), "load": Floor(0, 3)}


@dataclass(frozen=True, eq=False, repr=False)
class Gauge:
    key: str  # its name in a recording, and in `run.steps` and `run.readings`
    label: str  # on an axis or in a legend
    stand_in: Gauge | None = None  # read in its place where it was not measured
    less: Gauge | None = None  # a part of it that has gauges of its own, and is left out where it is judged

    def __repr__(self) -> str:
        return f"<gauge {self.key}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Judged(Gauge):
    """A gauge whose growth can be a finding."""

    resource: Resource
    subject: str  # in a sentence
    floors: Floors
    least_cache: int | None = None  # the smallest level that is a bounded cache; None if it is never one
    least_one_time: int | None = None  # likewise, for what the first load leaves
    coarse: bool = False  # a finer gauge of the same memory goes before it
    others_move_it: bool = False  # it cannot alone prove a leak
    is_everyones: bool = False  # it counts only if it rises with the steps, and stops when they stop
    of_children: bool = False

    @property
    def is_count(self) -> bool:
        return self.resource in COUNTED


COUNTED: tuple[Resource, ...] = ("descriptors", "threads")

# Recorded, and not judged.
RSS = Gauge("rss", "RSS")
PEAK = Gauge("peak", "true peak of RSS")
RECENT_PEAK = Gauge("recent_peak", "true peak of RSS since the reading before")  # only among the largest inputs
SIZE = Gauge("size", "the input's size")  # of each step
ALLOCATED = Gauge("allocated", "allocated")
FREED = Gauge("freed", "freed")
ALLOCATIONS = Gauge("allocations", "blocks allocated")
FREES = Gauge("frees", "blocks freed")
MALLOC = Gauge("malloc", "malloc's address space")
HUGE = Gauge("huge", "in huge pages")  # only after a trim
REGIONS = Gauge("regions", "number of mappings")
CHILDREN_OWN = Gauge("children_own", "children, without shared pages")
OVERLAP = Gauge("overlap", "shared between processes")  # what a plain sum of their RSS would count again
LINES = Gauge("lines", "steps")  # so far, in a watch or in a log that has no clock
RESOLUTION = Gauge("resolution", "the log's resolution")  # what the last digit of its sizes stands for
PROCESSES = Gauge("processes", "processes")  # that the figures are summed over
LISTENING = Gauge("listening", "sockets that listen")  # now and then, in a watch
GARBAGE = Gauge("garbage", "garbage")  # what the collection before the reading freed
SCRATCH = Gauge("scratch", "the kit's scratch")  # what its counts of containers left resident, since the last trim
PYTHON_THREADS = Gauge("python_threads", "the workload's own Python threads")
THREADS_STARTED = Gauge("threads_started", "threads that have ever allocated")
RUNTIME = Gauge("runtime", "runtime's own")
GPU_ALLOCATED = Gauge("gpu_allocated", "allocated on the GPU")
GPU_FREED = Gauge("gpu_freed", "freed on the GPU")
GPU_RESERVED = Gauge("gpu_reserved", "reserved")  # by a caching allocator, whether live or free
GPU_PINNED = Gauge("gpu_pinned", "free, and pinned by live blocks")

# Judged. Where two have one resource, the finer comes first.
LIVE = Judged(
    "live",
    "live",
    resource="heap",
    subject="live heap memory",
    floors=EXACT,
    least_cache=LEAST_COUNTED,
    least_one_time=LEAST_RESIDENT,
)
CHILD_LIVE = Judged(
    "children_live",
    "children's live",
    resource="heap",
    subject="the live heap memory of child processes",
    floors=PAGES,  # coarser, because no collection reaches them
    of_children=True,
)
DESCRIPTORS = Judged(
    "descriptors", "descriptors", resource="descriptors", subject="the number of open descriptors", floors=HANDLES
)
THREADS = Judged("threads", "threads", resource="threads", subject="the number of threads", floors=HANDLES)
CHILD_DESCRIPTORS = Judged(
    "children_descriptors",
    "children's descriptors",
    resource="descriptors",
    subject="the number of descriptors open in child processes",
    floors=HANDLES,
    of_children=True,
)
CHILD_THREADS = Judged(
    "children_threads",
    "children's threads",
    resource="threads",
    subject="the number of threads in child processes",
    floors=HANDLES,
    of_children=True,
)
SHARED = Judged(
    "shared",
    "memfd and tmpfs",
    resource="shared",
    subject="the memory in open memfd and tmpfs files",
    floors=PAGES,
    least_cache=LEAST_COUNTED,
)
TMPFS = Judged(
    "tmpfs",
    "closed tmpfs files",
    resource="shared",
    subject="the memory in tmpfs files that are no longer open",
    floors=PAGES,
    is_everyones=True,
)
MAPPED = Judged(
    "mapped",
    "mapped",
    resource="mappings",
    subject="memory mapped outside malloc",
    floors=PAGES,
    least_cache=LEAST_COUNTED,
)
ANONYMOUS = Judged(
    "anonymous",
    "resident",
    stand_in=RSS,
    resource="resident",
    subject="resident memory",
    floors=_bytes(64, MiB, 256 * KiB),  # RSS creeps by some pages for many harmless reasons
    least_cache=LEAST_RESIDENT,
    least_one_time=LEAST_RESIDENT,
)
CHILDREN = Judged(
    "children",
    "children",
    resource="resident",
    subject="the resident memory of child processes",
    floors=_bytes(256, 4 * MiB, MiB),  # coarser, because no trim reaches them
    of_children=True,
    least_cache=LEAST_RESIDENT,
)
GPU_LIVE = Judged(
    "gpu_live",
    "live, by the runtime's count",
    resource="gpu",
    subject="live GPU memory",
    floors=EXACT,
    least_cache=LEAST_COUNTED,
)
GPU = Judged(
    "gpu",
    "this process",
    less=GPU_RESERVED,
    resource="gpu",
    subject="this process's GPU memory",
    floors=NVML,
    least_cache=LEAST_COUNTED,
    least_one_time=LEAST_RESIDENT,
    coarse=True,
)
GPU_CHILDREN = Judged(
    "gpu_children",
    "children",
    resource="gpu",
    subject="the GPU memory of child processes",
    floors=NVML,
    of_children=True,
    least_cache=LEAST_COUNTED,
    coarse=True,
)
GPU_DEVICE = Judged(
    "gpu_device",
    "whole device",
    less=GPU_RESERVED,
    resource="gpu",
    subject="the memory in use on the whole GPU",
    floors=NVML,
    least_cache=LEAST_RESIDENT,
    coarse=True,
    others_move_it=True,
)

BY_KEY = {row.key: row for row in list(globals().values()) if isinstance(row, Gauge)}
JUDGED = [row for row in BY_KEY.values() if isinstance(row, Judged)]
LEDGER = (ALLOCATED, FREED, ALLOCATIONS, FREES)

Figures = Mapping[Gauge, float]
