"""What the parent reads of the worker from outside, at no cost to the worker's heap or descriptors."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from .environments import portable

MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (?!---)", re.MULTILINE)
STATUS = re.compile(rb"^(Vm\w+|Rss\w+):\s+(\d+) kB", re.MULTILINE)


def read_outside(process: psutil.Process, children: set[psutil.Process], malloc: int | None) -> dict[str, int]:
    """`malloc` is how much address space the allocator says that it has."""
    figures = resident(process)
    figures["threads"] = process.num_threads()
    figures["descriptors"] = (getattr(process, "num_handles", None) or process.num_fds)()
    if malloc is not None:
        # Shared and executable mappings count too, which the kernel's own data size leaves out.
        regions = MAPPING.findall(Path(f"/proc/{process.pid}/maps").read_bytes())
        figures["regions"] = len(regions)
        figures["mapped"] = sum(int(end, 16) - int(start, 16) for start, end in regions) - malloc
    figures["children"] = held_by(children)
    if children:
        figures["children_own"] = held_by(children, own=True)
    return figures


def held_by(children: Iterable[psutil.Process], own: bool = False) -> int:
    """`own` leaves out the pages that a forked child still shares. That is what it costs, but it drifts upwards."""
    total = 0
    for child in children:
        with contextlib.suppress(psutil.Error, OSError, KeyError):  # it may have ended
            figures = {"rss": child.memory_full_info().uss} if own else resident(child)
            total += figures.get("anonymous", figures["rss"])
    return total


def resident(process: psutil.Process) -> dict[str, int]:
    if portable():
        info = process.memory_info()._asdict()
        return {"rss": info["rss"]} | ({"peak": info["peak_wset"]} if "peak_wset" in info else {})
    status = {
        name: int(value) << 10 for name, value in STATUS.findall(Path(f"/proc/{process.pid}/status").read_bytes())
    }
    figures = {"rss": status[b"VmRSS"]}
    if b"VmHWM" in status:
        figures["peak"] = status[b"VmHWM"]
    if b"RssAnon" in status:  # sandboxes that imitate Linux may lack it
        figures["anonymous"] = status[b"RssAnon"] + status[b"RssShmem"]
    return figures


def descriptor_limit(process: psutil.Process) -> float:
    if sys.platform == "win32":
        return 1e6
    import resource

    limit = (process.rlimit if hasattr(process, "rlimit") else resource.getrlimit)(resource.RLIMIT_NOFILE)[0]
    return min(limit, 1e6) if limit > 0 else 1e6


def free_memory() -> int:
    """Free memory, which inside a container is what its limit leaves."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        held = re.search(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE)
        free = min(free, int((group / "memory.max").read_text()) - int(held[1] if held else 0))
    return int(free)
