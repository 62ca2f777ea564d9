"""Holds the heap of another process still for a moment.

A process that has the ledger is paused at its barrier, which harms nothing: see native/barrier.c. Any other
process can only be stopped as a debugger stops it, so that is done only at the user's request.

Either pause lasts only while the kit sends a heartbeat. If the kit is killed or suspended, the process runs on.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kit.core.protocol.census_source import NoCensus, NotNow

from . import debugger
from .ledgers import Barrier, Ledger, Part

HEARTBEAT = 0.05  # seconds
SETTLING = 0.002  # seconds, for threads to come out of malloc, and for busy ones to reach the barrier
LAPSED = "the kit was held up during the pause, so the process ran on"


class Pause(NamedTuple):
    began: float  # by the monotonic clock
    registers: list[int]  # as far as they are known, and are not in memory
    is_of_all: bool = True  # false if a thread that may allocate had to be left running


@contextlib.contextmanager
def at_the_barrier(ledger: Ledger) -> Iterator[Pause]:
    barrier = Part(ledger, ledger.directory.barrier)
    closed = barrier.number(Barrier.turn) | 1
    beats = itertools.count(barrier.number(Barrier.heartbeat) + 1)
    began = time.monotonic()
    try:
        barrier.write(Barrier.turn, closed)
        with _heartbeat(lambda: barrier.write(Barrier.heartbeat, next(beats))):
            time.sleep(SETTLING)
            yield Pause(began, ledger.threads())
        if barrier.number(Barrier.turn) != closed:
            raise NotNow(LAPSED)
    finally:
        with contextlib.suppress(OSError):  # it may have ended
            barrier.write(Barrier.turn, closed + 1)


_restarted: dict[str, Any] = {}  # what each run of the debugger hands to the next


@contextlib.contextmanager
def by_a_debugger(pid: int) -> Iterator[Pause]:
    """The debugger is a process in a session of its own, so that Ctrl-Z on the kit does not reach it."""
    command = [sys.executable, "-I", "-S", debugger.__file__, str(pid)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        orders, answers = process.stdin, process.stdout
        assert orders and answers
        orders.write(json.dumps(_restarted).encode() + b"\n")
        answer = json.loads(answers.readline() or "{}")
        if "registers" not in answer:
            raise NoCensus(answer.get("failure", "it could not be paused"))
        _restarted.clear()
        _restarted.update(answer["restarted"])
        with _heartbeat(lambda: orders.write(b".")):
            yield Pause(answer["began"], answer["registers"], answer["is_of_all"])
        orders.close()
    if process.returncode:
        raise NotNow(LAPSED)


@contextlib.contextmanager
def _heartbeat(beat: Callable[[], object]) -> Iterator[None]:
    is_over = threading.Event()

    def keep_beating() -> None:
        with contextlib.suppress(OSError):  # the pause has ended by itself
            while not is_over.wait(HEARTBEAT):
                beat()

    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
