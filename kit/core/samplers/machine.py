"""The machine that a run is made on."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import psutil

from kit.core.record.header import Machine
from kit.core.record.variables import FAMILY

from . import cgroups

# These decide which kernels a runtime generates, and some leaks come with just one of them.
CPU_FEATURES = re.compile(r"\b(?:avx2|avx512f|avx512_bf16|amx_tile|sve)\b")

_of_the_sender: ContextVar[dict[str, str] | None] = ContextVar("variables of the sender", default=None)


def portable() -> bool:
    """Whether psutil is the only sampler, as on Windows and macOS. The variable lets Linux try that path."""
    return sys.platform != "linux" or os.environ.get("LEAK_OR_CACHE_SAMPLERS") == "psutil"


def describe() -> Machine:
    cpu, info = platform.processor(), ""
    with contextlib.suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
    if name := re.search(r"^model name\s*: (.*)", info, re.MULTILINE):
        cpu = name[1]
    return Machine(
        system=f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}",
        libc=" ".join(platform.libc_ver()).strip(),
        cpu=cpu,
        cpu_features=sorted(set(CPU_FEATURES.findall(info))),
        cores=os.cpu_count(),
        memory=psutil.virtual_memory().total,
    )


def variables() -> dict[str, str]:
    """Those that a worker inherits."""
    theirs = _of_the_sender.get()
    if theirs is None:
        return dict(os.environ)
    return {name: value for name, value in os.environ.items() if not _travels(name)} | theirs


def inherited_variables() -> dict[str, str]:
    """Those that change how memory is used, without the user thinking of them."""
    return {name: value for name, value in variables().items() if FAMILY.match(name)}


def variables_to_send() -> dict[str, str]:
    return {name: value for name, value in variables().items() if _travels(name)}


@contextlib.contextmanager
def as_on_the_sender(theirs: dict[str, str]) -> Iterator[None]:
    """For a run that another machine sent. A cluster sets such variables for its own sake, as Dask's nanny does."""
    token = _of_the_sender.set(theirs)
    try:
        yield
    finally:
        _of_the_sender.reset(token)


def _travels(name: str) -> bool:
    return bool(FAMILY.match(name)) and name != "CUDA_VISIBLE_DEVICES"  # which GPU is free is the cluster's to say


def free_memory(pid: int | None = None) -> int:
    """Free memory, which inside a container is what its limit leaves. That of `pid` counts too."""
    rooms = [psutil.virtual_memory().available, cgroups.room()]
    if pid:
        theirs = Path(f"/proc/{pid}")
        rooms += [cgroups.room(theirs), cgroups.room(theirs, viewer=theirs)]
    return int(min(rooms))
