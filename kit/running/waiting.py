"""Slow work before a run, such as a download or a conversion. It says how far it has come, and can be stopped."""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar

TELL_EVERY = 0.25  # seconds

_listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=lambda _: None)


class Stopped(Exception):
    pass


@contextlib.contextmanager
def heard_by(show: Callable[[str], None], stop: threading.Event | None) -> Iterator[None]:
    """For this thread. Once `stop` is set, the work raises Stopped."""
    told = time.monotonic()

    def listen(doing: str) -> None:
        nonlocal told
        if stop and stop.is_set():
            raise Stopped(f"It was stopped while {doing}.")
        if time.monotonic() - told >= TELL_EVERY:
            told = time.monotonic()
            show(doing)

    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)


def tell(doing: str) -> None:
    """To be called often, with words such as "converting the model"."""
    _listener.get()(doing)


def run(
    command: Sequence[str], doing: Callable[[], str], variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, with its output captured."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=variables) as process:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=TELL_EVERY)
                    return subprocess.CompletedProcess(command, process.returncode, output, errors)
                tell(doing())
        finally:
            process.kill()
