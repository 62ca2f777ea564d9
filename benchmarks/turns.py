"""Runs commands in short turns. A shared machine's speed drifts by a fifth, and so it does for all of them alike."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable, Sequence

import psutil

TURN = 0.25  # seconds; the one step in some dozens that a pause falls in does not move a median


def in_turns(commands: Sequence[Sequence[object]]) -> list[float]:
    """Until all have ended. Returns the seconds for which each one ran."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = [psutil.Popen(list(map(str, words)), **quiet) for words in commands]
    seconds = dict.fromkeys(started, 0.0)
    for process in started:
        _tell(process, psutil.Process.suspend)
    while running := [process for process in started if process.poll() is None]:
        for process in running:
            _tell(process, psutil.Process.resume)
            began = time.perf_counter()
            time.sleep(TURN)
            seconds[process] += time.perf_counter() - began
            _tell(process, psutil.Process.suspend)
    return list(seconds.values())


def _tell(process: psutil.Process, action: Callable[[psutil.Process], None]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            action(member)
