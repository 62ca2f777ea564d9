"""What the targets share that are somebody's own program."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from kit.core.errors import InputError
from kit.core.protocol.budget import usual_cap
from kit.core.record.gauges import RSS
from kit.core.request import Request
from kit.core.samplers import outside
from kit.running.native import build

from .program import Program


def variables_of(request: Request, is_read_at_once: bool) -> dict[str, str]:
    """`is_read_at_once` if its output goes into a pipe, where Python would hold it back."""
    variables = dict(os.environ)
    if is_read_at_once:
        variables.setdefault("PYTHONUNBUFFERED", "1")
    if variables.get("LC_CTYPE") == "C.UTF-8" and not _came_with_a_character_set():
        del variables["LC_CTYPE"]  # Python sets that for itself in the C locale, and it changes what `wc` prints
    return variables | request.env


def _came_with_a_character_set() -> bool:
    with contextlib.suppress(OSError):
        return b"LC_CTYPE=C.UTF-8" in Path("/proc/self/environ").read_bytes().split(b"\0")
    return True


def cap_beside(pid: int | None) -> int:
    """For a process that is running already, the cap is on top of what it has."""
    if pid is None:
        return usual_cap()
    return usual_cap() + int(outside.resident(Program(pid).tree, {})[RSS])


def prepare_native_parts(with_tracing: bool, with_helper: bool) -> None:
    """Now, so that compiling takes nothing from the budget. What fails says why when it is needed."""
    with contextlib.suppress(InputError):
        build.ledger(with_tracing, with_helper)
        build.census()
