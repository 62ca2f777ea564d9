"""One worker process: starting it, talking to it, and making sure that nothing of it is left."""

from __future__ import annotations

import contextlib
import json
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import psutil

from kit.core.errors import InputError, last_lines
from kit.core.protocol.budget import Budget, Ended
from kit.core.record import statuses
from kit.core.record.words import Outcome
from kit.core.samplers.machine import portable
from kit.core.samplers.tree import Tree
from kit.core.units import KiB
from kit.core.wording import spoken_to
from kit.running.heap.ledgers import SharedLedger
from kit.running.worker import replies

from .environments import PYTHON_ALLOCATOR, Environment
from .launch import Launched
from .output import Output

START = Path(__file__).parent.parent / "worker" / "start.py"
ROW = re.compile(rb"^\d+ (\d+) ", re.MULTILINE)  # an input, and the nanoseconds that it took
FAILURE = b'{"error":'  # how a reply of Failed begins
FATAL = "Fatal Python error"  # how Python's report of a crash begins
PIPE_SIZE = 64 * KiB
# Waking for every step would take a core from a runtime that uses them all, so several rows gather first.
GATHERED_ROWS, SHORTEST_GATHERING, LONGEST_GATHERING = 8, 0.003, 0.04
POLL, LAST_WORDS = 0.05, 0.2  # seconds to wait for the pipe: as a rule, and once the worker has gone

Reply = TypeVar("Reply")


class Raised(Ended):
    """A command raised, and the worker is still there."""

    def __init__(self, failure: replies.Failed) -> None:
        super().__init__(Outcome.RAISED, failure.error, failure.text)
        self.failure = failure


class Worker:
    def __init__(self, environment: Environment, budget: Budget, passed: Sequence[int] = ()) -> None:
        """It gets the `passed` descriptors."""
        self.rows: list[bytes] = []  # one for each step, as they come; their reader takes them away
        self.rows_to_come = 0  # in the batch under way, whose end must not be slept through
        self._budget = budget
        self._pending = b""
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_heard = time.monotonic()

        variables = dict(environment.variables)
        self.ledger: SharedLedger | None = None
        if libraries := [library for library in (environment.ledger, environment.detours) if library]:
            self.ledger = SharedLedger(*libraries)
            variables |= self.ledger.variables(variables)
        if not environment.ledger and PYTHON_ALLOCATOR in variables:
            variables.setdefault("PYTHONMALLOC", variables[PYTHON_ALLOCATOR])
        streams = (subprocess.PIPE, subprocess.PIPE, subprocess.PIPE)
        self._launched = Launched([environment.python, str(START)], variables, streams, passed)
        self.output = Output(self._launched.stderr)
        try:
            self.tree = self.measured = Tree(self._launched.pid, self._launched.keeper)
            threading.Thread(target=self._read_channel, daemon=True).start()
            self.started = self._start(environment)
            # On Windows the process that we started is only a launcher.
            self.tree = self.measured = Tree(self.started.pid, self._launched.keeper)
        except psutil.NoSuchProcess:
            self._launched.close()
            raise InputError(f"{environment.python} ended at once. Give the path of a Python interpreter.") from None
        except BaseException:
            self._launched.close()
            raise

    def _start(self, environment: Environment) -> replies.Started:
        try:
            while replies.HELLO not in self._pending:
                self._pending += self._receive()
            self._pending = self._pending.partition(replies.HELLO)[2]
            return self.ask("start", replies.Started, portable=portable(), interface=spoken_to().value)
        except Ended as ended:
            if ended.how not in (Outcome.RAISED, Outcome.EXITED):
                raise
            raise InputError(
                f"The worker could not start in {environment.python}. {ended} {ended.said}\n"
                "It needs Python 3.9 or later, numpy and psutil."
            ) from None

    def ask(self, command: str, reply_type: type[Reply], **arguments: Any) -> Reply:
        """Send one command and wait for its reply."""
        assert self._launched.stdin
        message = json.dumps([command, arguments]).encode() + b"\n"
        with contextlib.suppress(OSError):  # a dead worker is explained below
            while message:
                message = message[self._launched.stdin.write(message) :]
        self._last_heard = time.monotonic()
        reply = self._await_reply()
        if reply.startswith(FAILURE):
            raise Raised(msgspec.convert(json.loads(reply), replies.Failed))
        return msgspec.convert(json.loads(reply), reply_type)

    def _await_reply(self) -> bytes:
        while True:
            *lines, self._pending = (self._pending + self._receive()).split(b"\n")
            self.rows += lines
            if lines and lines[-1].startswith(b"{"):
                return self.rows.pop()

    def _receive(self) -> bytes:
        while True:
            self._budget.check(self.measured, silent_for=time.monotonic() - self._last_heard)
            gone = self._launched.poll() is not None  # a forked child may still hold the pipe open
            try:
                chunk = self._chunks.get(timeout=LAST_WORDS if gone else POLL)
            except queue.Empty:
                if gone:
                    raise self._death() from None
                continue
            self._last_heard = time.monotonic()
            return chunk

    def _read_channel(self) -> None:
        assert self._launched.stdout
        with self._launched.stdout as channel:
            while chunk := channel.read(PIPE_SIZE):
                self._chunks.put(chunk)
                self.rows_to_come -= chunk.count(b"\n")
                row = ROW.search(chunk)
                if row and not chunk.endswith(b"}\n"):
                    step_seconds = int(row[1]) / 1e9
                    gathering = min(LONGEST_GATHERING, max(SHORTEST_GATHERING, GATHERED_ROWS * step_seconds))
                    time.sleep(min(gathering, max(0, self.rows_to_come - 1) * step_seconds))

    def _death(self) -> Ended:
        code, output = self._launched.poll() or 0, self.output.text()
        if fault := statuses.fault(code):
            return _crash(fault, output)
        if code >= 0 and f"{FATAL}: Aborted" in output:  # on Windows, abort() only gives a status
            return _crash("Aborted", output)
        if code >= 0:
            return Ended(Outcome.EXITED, f"The worker exited with status {code}.", _last_printed(output, 3))
        name = signal.strsignal(-code) or f"signal {-code}"
        if sys.platform != "win32" and -code in (signal.SIGKILL, signal.SIGTERM):
            return Ended(Outcome.KILLED, f"The worker was killed from outside ({name}), perhaps for lack of memory.")
        return _crash(name, output)

    def close(self) -> None:
        if sys.platform == "darwin":  # where no keeper can adopt its children
            self.tree.kill()
        self._launched.close()
        if self.ledger:
            self.ledger.scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _crash(name: str, output: str) -> Ended:
    """With the frame that Python's report of the fault gives, and the last lines before that."""
    before, _, report = output.replace("Windows fatal exception", FATAL).partition(FATAL)
    frames = [line.strip() for line in report.partition("Current thread")[2].splitlines() if "File " in line]
    return Ended(Outcome.CRASHED, " ".join([f"The worker crashed ({name}).", *frames[:1]]), _last_printed(before, 2))


def _last_printed(output: str, count: int) -> str:
    said = last_lines(output, count)
    return said and f"It last printed: {said}"
