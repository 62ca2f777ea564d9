"""One worker process: starting it, talking to it, and making sure that nothing of it is left."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from ..errors import InputError, last_lines
from ..record.words import Outcome
from ..units import KiB
from ..worker import replies
from .budget import Budget, Ended
from .environments import Environment, portable
from .tree import Tree

START = Path(__file__).parent.parent / "worker" / "start.py"
POSIX = os.name == "posix"
ROW = re.compile(rb"^\d+ (\d+) ", re.MULTILINE)  # an input, and the nanoseconds that it took
FAILURE = b'{"error":'  # how a reply of Failed begins
PIPE_SIZE, KEPT_OUTPUT = 64 * KiB, 8 * KiB
# Waking for every step would take a core from a runtime that uses them all, so several rows gather first.
GATHERED_ROWS, SHORTEST_GATHERING, LONGEST_GATHERING = 8, 0.003, 0.04
POLL, LAST_WORDS = 0.05, 0.2  # seconds to wait for the pipe: as a rule, and once the worker has gone

Reply = TypeVar("Reply")


class Raised(Ended):
    """A command raised, and the worker is still there."""

    def __init__(self, failure: replies.Failed) -> None:
        super().__init__(Outcome.RAISED, failure.error)
        self.failure = failure


class Worker:
    def __init__(self, environment: Environment, budget: Budget) -> None:
        self.rows: list[bytes] = []  # one for each step, as they come; their reader takes them away
        self._budget = budget
        self._output = self._pending = b""
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._guard: subprocess.Popen[bytes] | None = None
        self._last_heard = time.monotonic()

        self._popen, ledger = _spawn(environment)
        self.tree = Tree(self._popen.pid)
        try:
            if POSIX:
                # If this process dies in any way, the pipe closes and the guard ends the worker's whole group.
                script = ["/bin/sh", "-c", 'read line; kill -9 -"$0"', str(self._popen.pid)]
                self._guard = subprocess.Popen(script, stdin=subprocess.PIPE, env={}, start_new_session=True)
            for read in (self._read_channel, self._read_output):
                threading.Thread(target=read, daemon=True).start()
            self.started = self._start(environment, ledger)
            self.tree = Tree(self.started.pid)  # on Windows the process that we started is only a launcher
        except BaseException:
            self.close()
            raise

    def _start(self, environment: Environment, ledger: int | None) -> replies.Started:
        preload = environment.variables.get("LD_PRELOAD")
        try:
            while replies.HELLO not in self._pending:
                self._pending += self._receive()
            self._pending = self._pending.partition(replies.HELLO)[2]
            return self.ask("start", replies.Started, portable=portable(), preload=preload, ledger_descriptor=ledger)
        except Ended as ended:
            if ended.how not in (Outcome.RAISED, Outcome.EXITED):
                raise
            raise InputError(
                f"The worker could not start in {environment.python}. {ended}\n"
                "It needs Python 3.9 or later, numpy and psutil."
            ) from None

    def ask(self, command: str, reply_type: type[Reply], **arguments: Any) -> Reply:
        """Send one command and wait for its reply."""
        assert self._popen.stdin
        message = json.dumps([command, arguments]).encode() + b"\n"
        with contextlib.suppress(OSError):  # a dead worker is explained below
            while message:
                message = message[self._popen.stdin.write(message) :]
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
            self._budget.check(self.tree, silent_for=time.monotonic() - self._last_heard)
            gone = self._popen.poll() is not None  # a forked child may still hold the pipe open
            try:
                chunk = self._chunks.get(timeout=LAST_WORDS if gone else POLL)
            except queue.Empty:
                if gone:
                    raise self._death() from None
                continue
            self._last_heard = time.monotonic()
            return chunk

    def _read_channel(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as channel:
            while chunk := channel.read(PIPE_SIZE):
                self._chunks.put(chunk)
                row = ROW.search(chunk)
                if row and not chunk.endswith(b"}\n"):
                    step_seconds = int(row[1]) / 1e9
                    time.sleep(min(LONGEST_GATHERING, max(SHORTEST_GATHERING, GATHERED_ROWS * step_seconds)))

    def _read_output(self) -> None:
        assert self._popen.stderr
        with self._popen.stderr as output:
            while chunk := output.read(PIPE_SIZE):
                self._output = (self._output + chunk)[-KEPT_OUTPUT:]

    def output(self) -> str:
        """The end of what the worker has printed."""
        time.sleep(POLL)  # its last words may still be in the pipe
        return self._output.decode(errors="replace")

    def _death(self) -> Ended:
        code, output = self._popen.returncode, self.output()
        if code >= 0:
            detail = f"The worker exited with status {code}."
            if said := last_lines(output, 3):
                detail += f" It last printed: {said}"
            return Ended(Outcome.EXITED, detail)
        name = signal.strsignal(-code) or f"signal {-code}"
        if sys.platform != "win32" and -code in (signal.SIGKILL, signal.SIGTERM):
            return Ended(Outcome.KILLED, f"The worker was killed from outside ({name}), perhaps for lack of memory.")
        return Ended(Outcome.CRASHED, f"The worker crashed ({name}). {_clue_to_crash(output)}".strip())

    def close(self) -> None:
        self.tree.find_children(at_once=True)
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        self.tree.kill()
        for popen in filter(None, (self._guard, self._popen)):
            popen.kill()
            popen.wait()
            if popen.stdin:
                popen.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _spawn(environment: Environment) -> tuple[subprocess.Popen[bytes], int | None]:
    """The process, and the descriptor by which it has the ledger."""
    variables = dict(environment.variables)
    ledger, descriptors = None, []
    if environment.ledger:
        # By descriptor, because LD_PRELOAD cannot hold a path with a space in it.
        ledger = os.open(environment.ledger, os.O_RDONLY)
        descriptors.append(ledger)
        variables["LD_PRELOAD"] = f"/proc/self/fd/{ledger} {variables.get('LD_PRELOAD', '')}".strip()
    try:
        popen = subprocess.Popen(
            [environment.python, str(START)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=variables,
            pass_fds=descriptors,
            start_new_session=POSIX,
        )
    except OSError as error:
        raise InputError(f"{environment.python} cannot be started ({error.strerror}).") from None
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return popen, ledger


def _clue_to_crash(output: str) -> str:
    """The last line before Python's report of the fault, and the frame that it was in."""
    before, fatal, report = output.partition("Fatal Python error")
    if not fatal:
        return last_lines(output, 2)
    frames = [line.strip() for line in report.partition("Current thread")[2].splitlines() if "File " in line]
    return " ".join([last_lines(before, 1), *frames[:1]]).strip()
