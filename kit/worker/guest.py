"""What the kit runs inside a Python program that it started, on the ledger's own thread."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import signal

from . import containers
from .calling import clear_type_cache, collect_garbage

_has_settled = False
_traceback_file: int | None = None


def serve(command: str, folder: str) -> None:
    """The answer, if it has one, goes into a file."""
    path = os.path.join(folder, str(os.getpid()))
    answer = COMMANDS[command](path)
    if answer is not None:
        with open(f"{path}.answer", "w") as file:
            json.dump(answer, file, default=vars)


def settle(path: str) -> None:
    global _has_settled
    collect_garbage()
    if not _has_settled:
        gc.freeze()  # with the imported objects out of the collector's sight, later collections are quick
        _has_settled = True
    clear_type_cache()


def count(path: str) -> None:
    # In a file, or the count would be growth itself.
    with open(f"{path}.lengths", "w") as file:
        json.dump(list(containers.count([]).items()), file)


def grown(path: str) -> object:
    with open(f"{path}.lengths") as file:
        return containers.grown([], dict(json.load(file)))


def trace(path: str) -> object:
    """A signal that makes a thread write its traceback, and the file that it goes to."""
    global _traceback_file
    number = signal.SIGRTMAX - 5  # programs that use such signals take them from either end
    if _traceback_file is None:
        _traceback_file = os.open(f"{path}.traceback", os.O_RDWR | os.O_CREAT)
        faulthandler.register(number, _traceback_file, all_threads=False)
    return [number, _traceback_file]


COMMANDS = {"settle": settle, "count": count, "grown": grown, "trace": trace}
