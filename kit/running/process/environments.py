"""Where the worker runs: its interpreter, its packages and its variables."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from kit.core.errors import InputError
from kit.core.request import Request
from kit.core.samplers import machine
from kit.core.samplers.machine import portable
from kit.running.native import build

from .packages import make_environment, package_name

PATIENCE = 20  # seconds, for an interpreter to start
WORKER_NEEDS = [("numpy",), ("psutil",)]
OTHER_ALLOCATORS = re.compile(r"jemalloc|tcmalloc|mimalloc|tbbmalloc_proxy|snmalloc|libhoard")
PYTHON_ALLOCATOR = "LEAK_OR_CACHE_PYTHONMALLOC"  # the ledger gives it as PYTHONMALLOC to each Python that can use it
FREE_THREADED = (
    "This Python is free-threaded, and keeps its own objects outside malloc. A leak of those shows only in resident "
    "memory and mappings, and not on the heap."
)


@dataclass(frozen=True)
class Environment:
    python: str
    variables: dict[str, str]
    ledger: Path | None
    notes: list[str]
    detours: Path | None = None  # for another allocator


def environment(request: Request, needed: list[tuple[str, ...]]) -> Environment:
    """`needed` lists the packages that an environment made by the kit must have, each with its alternatives."""
    python = find_python(request.python)
    if request.requirements:
        pinned = set(map(package_name, request.requirements))
        missing = [names[0] for names in WORKER_NEEDS + needed if pinned.isdisjoint(map(package_name, names))]
        python = make_environment(python, request.requirements, missing)

    variables, notes = machine.variables(), []
    if python != sys.executable:
        for name in ("PYTHONPATH", "PYTHONHOME"):
            variables.pop(name, None)
    if is_free_threaded(python):
        variables.pop("PYTHONMALLOC", None)
        notes.append(FREE_THREADED)
    elif chosen := python_allocator(request):
        variables.pop("PYTHONMALLOC", None)
        variables |= chosen
    variables |= {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "MPLBACKEND": "agg"}
    variables |= request.env

    ledger = detours = None
    try:
        if portable():
            raise InputError("the ledger needs Linux with glibc")
        ledger = build.ledger()
        detours = build.detours() if OTHER_ALLOCATORS.search(variables.get("LD_PRELOAD", "")) else None
    except InputError as why_not:
        notes.append(f"Bytes allocated and freed were not measured: {why_not}.")
    else:
        with contextlib.suppress(InputError):  # the first census says why
            build.census()  # now, so that compiling it takes nothing from the budget
    return Environment(python, variables, ledger, notes, detours)


def python_allocator(request: Request) -> dict[str, str]:
    """Small Python objects would bypass malloc, and several real leaks in bindings are just those.

    A run of the schedule alone is for peaks and timings, and so keeps Python's own allocator.
    """
    return {} if request.schedule_only else {PYTHON_ALLOCATOR: "malloc"}


def is_free_threaded(python: str) -> bool:
    """Such a build does not start with PYTHONMALLOC=malloc."""
    if python == sys.executable:
        return bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        variables = {**os.environ, "PYTHONMALLOC": "malloc"}
        done = subprocess.run([python, "-S", "-c", ""], input=b"", env=variables, capture_output=True, timeout=PATIENCE)
        return done.returncode != 0 and b"PYTHONMALLOC" in done.stderr
    return False


def can_import(where: Environment, module: str) -> bool:
    command = [where.python, "-c", f"import {module}"]
    return subprocess.run(command, env=where.variables, capture_output=True).returncode == 0


def find_python(given: str | None) -> str:
    if not given:
        return sys.executable
    path = Path(given).expanduser()
    for candidate in (path / "bin" / "python", path / "Scripts" / "python.exe", path):
        if found := shutil.which(candidate):
            return os.path.abspath(found)  # not resolved: a virtual environment is known by its link
    raise InputError(f"{given} is not a Python interpreter. Give the path of one, or of a virtual environment.")
