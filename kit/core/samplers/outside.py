"""Probes that read a process from outside, at no cost to its heap or its descriptors."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import psutil

from kit.core.record import gauges
from kit.core.record.gauges import Figures, Gauge
from kit.core.units import KiB

from . import tmpfs
from .machine import portable
from .tree import NO_OVERLAP, Overlap, Tree

# A probe is given the figures that were read before it.
Probe = Callable[[Tree, Figures], Figures]
Value = TypeVar("Value")
# What reading a process raises once it has ended.
UNREADABLE = (psutil.Error, OSError, KeyError)

MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (?!---)", re.MULTILINE)
SIZES = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)
NO_LIMIT = 1e6  # descriptors
RESET_PEAK = "5"  # see clear_refs in proc(5)


def resident(tree: Tree, known: Figures) -> Figures:
    """Pages that its processes share count once in RSS and its peak.

    The anonymous part is a plain sum. That is judged for growth, and a page that a fork has to copy is none.
    """
    each = dict(_of_each(tree, lambda process: (process.pid, _resident(process))))
    sums = {gauge: sum(figures[gauge] for figures in each.values()) for gauge in next(iter(each.values()))}
    total = sums[gauges.RSS]
    once, overlap = _counted_once(tree.own, total)
    if once == total:
        return sums
    if gauges.PEAK in sums:
        now = Overlap(overlap, {pid: figures[gauges.RSS] for pid, figures in each.items()})
        sums[gauges.PEAK] = max(once, sums[gauges.PEAK] - _most_overlap(tree, now))
    return {**sums, gauges.RSS: once, gauges.OVERLAP: total - once}


def _most_overlap(tree: Tree, now: Overlap) -> float:
    """What the processes shared at their peaks may have been freed since. One that has ended takes its part along."""
    earlier = tree.most_overlap
    of_the_living = earlier.bytes - sum(rss for pid, rss in earlier.rss_by_pid.items() if pid not in now.rss_by_pid)
    if of_the_living > now.bytes:
        return of_the_living
    tree.most_overlap = now
    return now.bytes


def _counted_once(processes: list[psutil.Process], total: float) -> tuple[float, float]:
    """The `total` of their RSS with each page counted once, and the bytes that they were seen to share.

    They are read one by one, and run on meanwhile. So the two need not add up to the total.
    """
    if len(processes) <= 1 or portable():
        return total, 0
    each, unreadable = [], 0.0
    for process in processes:
        with contextlib.suppress(*UNREADABLE):
            try:
                each.append(_sizes(f"/proc/{process.pid}/smaps_rollup"))
            except PermissionError:
                unreadable += _rss(process)
    each = [sizes for sizes in each if b"Rss" in sizes]
    if not each:
        return total, 0
    # PSS divides a page among all that map it. For a file that includes strangers, so one process's part is the least.
    anonymous = sum(sizes.get(b"Pss_Anon", sizes[b"Pss"]) for sizes in each)
    of_files = sum(sizes[b"Pss"] for sizes in each) - anonymous
    once: float = anonymous + max(of_files, *(sizes[b"Rss"] - sizes[b"Anonymous"] for sizes in each))
    summed = sum(sizes[b"Rss"] for sizes in each)
    overlap = max(0, summed - once)
    # If one lets go of a shared page after it was read, the later ones count its part of that page again.
    let_go = max(0, summed + unreadable - _sum_over(processes, _rss))
    once = max(once - let_go, *(sizes[b"Rss"] for sizes in each))
    return min(total, once + unreadable), overlap


def _sizes(path: str) -> dict[bytes, int]:
    return {name: int(value) * KiB for name, value in SIZES.findall(Path(path).read_bytes())}


def reset_peak(tree: Tree) -> bool:
    """Whether the kernel now counts the peak of each of its processes afresh."""
    if portable():
        return False
    try:
        for process in tree.own:
            Path(f"/proc/{process.pid}/clear_refs").write_text(RESET_PEAK)
    except OSError:
        return False
    tree.most_overlap = NO_OVERLAP
    return True


def huge_pages(tree: Tree) -> Figures:
    """It takes a walk of all their pages, so it is no probe for every reading."""
    with contextlib.suppress(*UNREADABLE):
        return {gauges.HUGE: over_own(tree, lambda each: _sizes(f"/proc/{each.pid}/smaps_rollup")[b"AnonHugePages"])}
    return {}


def handles(tree: Tree, known: Figures) -> Figures:
    return {
        gauges.PROCESSES: len(tree.own),
        gauges.THREADS: over_own(tree, psutil.Process.num_threads),
        gauges.DESCRIPTORS: over_own(tree, _descriptors),
        gauges.CHILD_THREADS: _over_children(tree, psutil.Process.num_threads),
        gauges.CHILD_DESCRIPTORS: _over_children(tree, _descriptors),
    }


def mappings(tree: Tree, known: Figures) -> Figures:
    """Shared and executable ones count too, which the kernel's own data size leaves out."""
    if gauges.MALLOC not in known:
        return {}
    regions = MAPPING.findall(b"".join(_of_each(tree, lambda process: Path(f"/proc/{process.pid}/maps").read_bytes())))
    total = sum(int(end, 16) - int(start, 16) for start, end in regions)
    return {gauges.REGIONS: len(regions), gauges.MAPPED: total - known[gauges.MALLOC]}


def children(tree: Tree, known: Figures) -> Figures:
    if not tree.children:
        return {gauges.CHILDREN: 0}
    return {gauges.CHILDREN: held_by_children(tree), gauges.CHILDREN_OWN: owned_by_children(tree)}


def shared(tree: Tree, known: Figures) -> Figures:
    """Files that live in memory. They count against a container, and are not in RSS."""
    if portable():
        return {}
    held = tmpfs.open_files(process.pid for process in (*tree.own, *tree.children))
    accounted = held | tmpfs.open_files([os.getpid()])  # the recording may be on a tmpfs
    return {gauges.SHARED: sum(held.values()), gauges.TMPFS: tmpfs.used_by_other_files(accounted)}


OUTSIDE: tuple[Probe, ...] = (resident, handles, mappings, children, shared)


def over_own(tree: Tree, read: Callable[[psutil.Process], float]) -> float:
    return sum(_of_each(tree, read))


def _of_each(tree: Tree, read: Callable[[psutil.Process], Value]) -> list[Value]:
    """Of the subject's own processes. One at least must still be there."""
    values = []
    failure: Exception = ProcessLookupError("it has ended")
    for process in tree.own:
        try:
            values.append(read(process))
        except UNREADABLE as error:
            failure = error
    if not values:
        raise failure
    return values


def _descriptors(process: psutil.Process) -> int:
    return int((getattr(process, "num_handles", None) or process.num_fds)())


def held_by_children(tree: Tree) -> float:
    def held(child: psutil.Process) -> float:
        figures = _resident(child)
        return figures.get(gauges.ANONYMOUS, figures[gauges.RSS])

    return _over_children(tree, held)


def owned_by_children(tree: Tree) -> float:
    """What they add to their parent's RSS, with shared pages counted once. It drifts up as those are copied."""
    if portable():
        return _over_children(tree, lambda child: child.memory_full_info().uss)
    own = over_own(tree, _rss)
    together, _ = _counted_once([*tree.own, *tree.children], own + _over_children(tree, _rss))
    return max(0, together - own)


def held_above(tree: Tree, level: float) -> float | None:
    """The resident memory of the subject and its children, if it is above the level. Most looks are cheap."""
    with contextlib.suppress(*UNREADABLE):
        held = over_own(tree, _rss) + _over_children(tree, _rss)
        if held > level:  # the exact figure is slow to read
            own, _ = _counted_once(tree.own, over_own(tree, _rss))
            held = own + owned_by_children(tree)
        if held > level:
            return held
    return None


def _rss(process: psutil.Process) -> float:
    return process.memory_info().rss


def _over_children(tree: Tree, read: Callable[[psutil.Process], float]) -> float:
    return _sum_over(tree.children, read)


def _sum_over(processes: Iterable[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    """Any of them may have ended."""
    total: float = 0
    for process in processes:
        with contextlib.suppress(*UNREADABLE):
            total += read(process)
    return total


def _resident(process: psutil.Process) -> Figures:
    figures: dict[Gauge, float] = {}
    if portable():
        info = process.memory_info()._asdict()
        figures[gauges.RSS] = info["rss"]
        if "peak_wset" in info:
            figures[gauges.PEAK] = info["peak_wset"]
        return figures
    status = _sizes(f"/proc/{process.pid}/status")
    figures[gauges.RSS] = status[b"VmRSS"]
    if b"VmHWM" in status:
        figures[gauges.PEAK] = status[b"VmHWM"]
    if b"RssAnon" in status:  # sandboxes that imitate Linux may lack it
        figures[gauges.ANONYMOUS] = status[b"RssAnon"] + status[b"RssShmem"]
    return figures


def descriptor_limit(process: psutil.Process) -> float:
    if sys.platform == "win32":
        return NO_LIMIT
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    with contextlib.suppress(psutil.Error, AttributeError):  # otherwise it has most likely inherited the kit's
        limit = process.rlimit(resource.RLIMIT_NOFILE)[0]
    if limit <= 0:
        return NO_LIMIT
    return float(min(limit, NO_LIMIT))


def listening(tree: Tree) -> Figures:
    """Too slow for every reading."""
    connections = [each for process in tree.own for each in process.net_connections("inet")]
    return {gauges.LISTENING: sum(each.status == psutil.CONN_LISTEN for each in connections)}
