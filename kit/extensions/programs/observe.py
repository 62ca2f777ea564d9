"""`watch` and `read_log`, for what the kit can look at and cannot steer."""

from __future__ import annotations

import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from kit.core.errors import InputError
from kit.core.options import READ, WATCH, listing
from kit.core.protocol.progress import Progress
from kit.core.request import Request
from kit.core.run import Run
from kit.core.saving import PathLike
from kit.running.investigate import make_run

REDRAW_EVERY = 1.5  # seconds; drawing takes a core from the program


def watch(
    command_or_pid: str | PathLike | Sequence[str | PathLike] | int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Run:
    """Start a command, or find a running process by its id, and watch it do its own work.

    A command runs to its own end, and gets censuses unless `census` is False. A running process is watched for 60
    seconds, or for 15 with `census`. In a notebook, the curves are drawn as they come. The other arguments are those
    of `investigate`.
    """
    request = watch_request(command_or_pid, **options)
    if progress or "ipykernel" not in sys.modules:
        return make_run(request, out, overwrite, progress, stop)
    figure = LiveFigure()
    try:
        return make_run(request, out, overwrite, figure.draw, stop)
    finally:
        figure.draw_last()


def watch_request(command_or_pid: object, **options: Any) -> Request:
    if isinstance(command_or_pid, int):
        return Request.of(f"process {command_or_pid}", mode="watch", pid=command_or_pid, **options)
    if isinstance(command_or_pid, os.PathLike):
        command_or_pid = [command_or_pid]
    if isinstance(command_or_pid, list | tuple):
        command_or_pid = shlex.join(map(str, command_or_pid))
    if not isinstance(command_or_pid, str) or not command_or_pid.strip():
        raise InputError(
            "Give a command to start, as in `watch -- ./server`, or a running process, as in `watch --pid 1234`."
        )
    return Request.of(command_or_pid, mode="watch", **options)


def read_log(path: PathLike, *, out: PathLike | None = None, overwrite: bool = False, **options: Any) -> Run:
    """Read a log of memory that another tool wrote. The verdict is never `leak`, which a log cannot show."""
    return make_run(Request.of(path, mode="read", **options), out, overwrite, None, None)


watch.__doc__ = f"{watch.__doc__}{listing(WATCH)}"
read_log.__doc__ = f"{read_log.__doc__}{listing(READ)}"


class LiveFigure:
    def __init__(self) -> None:
        self._shown: Any = None
        self._latest: Progress | None = None
        self._drawn = time.monotonic()

    def draw(self, progress: Progress) -> None:
        self._latest = progress
        if time.monotonic() - self._drawn > REDRAW_EVERY:
            self.draw_last()
            self._drawn = time.monotonic()

    def draw_last(self) -> None:
        from IPython.display import display

        from kit.core.plots import plots

        recording = self._latest and self._latest.recording
        if not (recording and recording.processes):
            return
        figure = plots.so_far(recording)
        if self._shown is None:
            self._shown = display(figure, display_id=True)
        else:
            self._shown.update(figure)
