"""What the targets share that are somebody's own program."""

from __future__ import annotations

import contextlib
import os

from ..errors import InputError
from ..measure import probes
from ..measure.budget import usual_cap
from ..measure.program import Program
from ..native import build
from ..record.gauges import RSS
from ..request import Request


def variables_of(request: Request) -> dict[str, str]:
    return {**os.environ, **request.env}


def cap_beside(pid: int | None) -> int:
    """For a process that is running already, the cap is on top of what it has."""
    if pid is None:
        return usual_cap()
    tree = Program(pid).tree
    tree.find_children()
    return usual_cap() + int(probes.resident(tree, {})[RSS])


def prepare_native_parts() -> None:
    """Now, so that compiling takes nothing from the budget. What fails says why when it is needed."""
    with contextlib.suppress(InputError):
        build.program_ledger()
        build.census()
