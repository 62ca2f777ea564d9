"""Which back ends and samplers work here. Each is tried in a worker, as a run would use it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from kit.core.errors import InputError
from kit.core.gpu import GPU_CODE, has_nvml
from kit.core.protocol.budget import Budget
from kit.core.protocol.census_source import NoCensus
from kit.core.record.gauges import MALLOC
from kit.core.record.words import HeapSampler
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.core.runners.base import release
from kit.core.samplers import machine

from .heap.census import walk_checked
from .process.environments import can_import, environment
from .process.worker import Worker
from .worker import replies
from .worker_subject import inspect

PATIENCE = 60  # seconds, for a worker to start
# The oldest driver for each CUDA, and the extra that brings it. The Makefile chooses alike.
EXTRA_FOR_DRIVER = {580: (13, "gpu"), 525: (12, "gpu-cuda12")}


class Check(NamedTuple):
    name: str
    works: bool
    detail: str  # what it gives, or how to get it


def check_backend(name: str, python: str | None = None) -> tuple[bool, str]:
    """Whether it can run, with its version or the reason why not."""
    try:
        return True, inspect(environment(Request("", python=python), []), BACKENDS[name])
    except InputError as error:
        return False, str(error)


def _check_census(worker: Worker) -> Check:
    ledger = worker.ledger.open_in(worker.started.pid) if worker.ledger else None
    if ledger is None:
        return Check("census", False, "It needs the ledger, and the right to read the worker's memory.")
    try:
        with closing(ledger):
            walk_checked(worker.started.pid, ledger=ledger)
    except NoCensus as why:
        return Check("census", False, f"None could be made of a worker: {why}.")
    return Check("census", True, "tells lost blocks from reachable ones")


def _check_driver() -> Check:
    nvml = GPU_CODE["nvml"]()
    version = nvml.driver()
    if not release(version):
        return Check("NVIDIA driver", False, f"Its version cannot be read. {nvml.problem}".strip())
    for oldest, (cuda, extra) in EXTRA_FOR_DRIVER.items():
        if release(version)[0] >= oldest:
            return Check("NVIDIA driver", True, f"{version} runs CUDA {cuda}, which the extra `{extra}` brings")
    return Check("NVIDIA driver", False, f"{version} is too old for CUDA 12, which needs {min(EXTRA_FOR_DRIVER)}.")


def examine(python: str | None) -> Iterator[Check]:
    examined = environment(Request("", python=python), [])
    with Worker(examined, Budget(PATIENCE, machine.free_memory())) as worker:
        heap = worker.started.heap
        figures = worker.ask("read", replies.Read).figures
        census = _check_census(worker)
    for name in BACKENDS:
        works, detail = check_backend(name, python)
        yield Check(name, works, f"{detail} (the oldest that it takes is {BACKENDS[name].oldest})" if works else detail)
    if heap == HeapSampler.LEDGER:
        yield Check("ledger", True, "bytes and blocks allocated and freed")
        yield Check("live bytes", True, "from the ledger")
    else:
        yield Check("ledger", False, " ".join(examined.notes) or "It was built, but this Python did not load it.")
        yield Check("live bytes", heap is not None, "from psutil 7.2 or later")
    yield census
    if has_nvml():
        yield _check_driver()
    yield Check("mappings", MALLOC.key in figures, "memory mapped outside malloc; needs Linux with glibc 2.33 or later")
    if sys.platform == "win32":
        yield Check("owner", False, "memray does not run on Windows. The Python container that grew is still named.")
    elif can_import(examined, "memray"):
        yield Check("owner", True, "by memray")
    else:
        yield Check("owner", False, "Install it with `pip install memray`.")
