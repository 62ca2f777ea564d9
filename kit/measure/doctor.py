"""Which back ends and samplers work here. Each is tried in a worker, as a run would use it."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

from ..errors import InputError
from ..request import Request
from ..runners import BACKENDS
from .driver import Watch
from .environments import environment
from .outside import free_memory
from .preparation import inspect
from .process import Worker


def check_backend(name: str, python: str | None = None) -> tuple[bool, str]:
    """Whether it can run, with its version or the reason why not."""
    try:
        return True, inspect(environment(Request("", python=python), []), BACKENDS[name])
    except InputError as error:
        return False, str(error)


def examine(python: str | None) -> Iterator[tuple[str, bool, str]]:
    place = environment(Request("", python=python), [])
    with Worker(place, Watch(60, free_memory(), None)) as worker:
        heap, figures = worker.info["heap"], worker.ask("read")
    for name in BACKENDS:
        yield name, *check_backend(name, python)
    why_not = " ".join(place.notes) or "It was built, but this Python did not load it."
    yield "ledger", heap == "ledger", "bytes and blocks allocated and freed" if heap == "ledger" else why_not
    yield "live bytes", heap is not None, f"from the {heap}" if heap == "ledger" else "from psutil 7.2 or later"
    yield "mappings", "malloc" in figures, "memory mapped outside malloc; needs Linux with glibc 2.33 or later"
    found = subprocess.run([place.python, "-c", "import memray"], capture_output=True).returncode == 0
    yield "owner", found, "by memray" if found else "Install it with `pip install memray` (Linux and macOS)."
