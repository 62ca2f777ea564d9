"""Probes that read a process from outside, at no cost to its heap or its descriptors."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil

from ..record import gauges
from ..record.gauges import Figures, Gauge
from ..units import KiB
from . import tmpfs
from .environments import portable
from .tree import Tree

# A probe is given the figures that were read before it.
Probe = Callable[[Tree, Figures], Figures]
Value = TypeVar("Value")
# What reading a process raises once it has ended.
UNREADABLE = (psutil.Error, OSError, KeyError)

MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (?!---)", re.MULTILINE)
STATUS = re.compile(rb"^(Vm\w+|Rss\w+):\s+(\d+) kB", re.MULTILINE)
NO_LIMIT = 1e6  # descriptors


def resident(tree: Tree, known: Figures) -> Figures:
    each = _of_each(tree, _resident)
    return {gauge: sum(figures[gauge] for figures in each) for gauge in each[0]}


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
    """Of the subject's own processes. Only the first must still be there."""
    first, *others = tree.own
    values = [read(first)]
    for process in others:
        with contextlib.suppress(*UNREADABLE):
            values.append(read(process))
    return values


def _descriptors(process: psutil.Process) -> int:
    return int((getattr(process, "num_handles", None) or process.num_fds)())


def held_by_children(tree: Tree) -> float:
    def held(child: psutil.Process) -> float:
        figures = _resident(child)
        return figures.get(gauges.ANONYMOUS, figures[gauges.RSS])

    return _over_children(tree, held)


def owned_by_children(tree: Tree) -> float:
    """Without the pages that a forked child still shares. That is what they cost, but it drifts upwards."""
    return _over_children(tree, lambda child: child.memory_full_info().uss)


def _over_children(tree: Tree, read: Callable[[psutil.Process], float]) -> float:
    total: float = 0
    for child in tree.children:
        with contextlib.suppress(*UNREADABLE):
            total += read(child)
    return total


def _resident(process: psutil.Process) -> Figures:
    figures: dict[Gauge, float] = {}
    if portable():
        info = process.memory_info()._asdict()
        figures[gauges.RSS] = info["rss"]
        if "peak_wset" in info:
            figures[gauges.PEAK] = info["peak_wset"]
        return figures
    text = Path(f"/proc/{process.pid}/status").read_bytes()
    status = {name: int(value) * KiB for name, value in STATUS.findall(text)}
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

    read_limit = getattr(process, "rlimit", resource.getrlimit)
    limit = read_limit(resource.RLIMIT_NOFILE)[0]
    if limit <= 0:
        return NO_LIMIT
    return float(min(limit, NO_LIMIT))
