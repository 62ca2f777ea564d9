"""Which back ends and samplers work here. Each is tried in a worker, as a run would use it."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from .errors import InputError
from .measure import machine
from .measure.budget import Budget
from .measure.environments import environment
from .measure.worker import Worker
from .measure.worker_subject import inspect
from .record.gauges import MALLOC
from .record.words import HeapSampler
from .request import Request
from .runners import BACKENDS
from .worker import replies

PATIENCE = 60  # seconds, for a worker to start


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


def examine(python: str | None) -> Iterator[Check]:
    examined = environment(Request("", python=python), [])
    with Worker(examined, Budget(PATIENCE, machine.free_memory())) as worker:
        heap = worker.started.heap
        figures = worker.ask("read", replies.Read).figures
    for name in BACKENDS:
        yield Check(name, *check_backend(name, python))
    if heap == HeapSampler.LEDGER:
        yield Check("ledger", True, "bytes and blocks allocated and freed")
        yield Check("live bytes", True, "from the ledger")
    else:
        yield Check("ledger", False, " ".join(examined.notes) or "It was built, but this Python did not load it.")
        yield Check("live bytes", heap is not None, "from psutil 7.2 or later")
    yield Check("mappings", MALLOC.key in figures, "memory mapped outside malloc; needs Linux with glibc 2.33 or later")
    if subprocess.run([examined.python, "-c", "import memray"], capture_output=True).returncode == 0:
        yield Check("owner", True, "by memray")
    else:
        yield Check("owner", False, "Install it with `pip install memray` (Linux and macOS).")
