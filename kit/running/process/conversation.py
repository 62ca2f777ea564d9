"""The kit's side of its conversation with a worker: a command goes out, and rows of steps and a reply come back."""

from __future__ import annotations

import contextlib
import json
import queue
import re
import threading
import time
from abc import ABC, abstractmethod
from typing import IO, Any, Self, TypeVar

import msgspec

from kit.core.protocol.budget import Budget, Ended
from kit.core.record.words import Outcome
from kit.core.samplers.machine import portable
from kit.core.samplers.tree import Tree
from kit.core.units import KiB
from kit.core.wording import spoken_to
from kit.running.heap.ledgers import SharedLedger
from kit.running.worker import replies

ROW = re.compile(rb"^\d+ (\d+) ", re.MULTILINE)  # an input, and the nanoseconds that it took
FAILURE = b'{"error":'  # how a reply of Failed begins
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


class Conversation(ABC):
    tree: Tree
    measured: Tree  # what the memory cap is on
    started: replies.Started
    ledger: SharedLedger | None = None  # only if it counts the worker's own heap

    def __init__(self, commands: IO[bytes], answers: IO[bytes], budget: Budget) -> None:
        """Both pipes are without a buffer."""
        self.rows: list[bytes] = []  # one for each step, as they come; their reader takes them away
        self.rows_to_come = 0  # in the batch under way, whose end must not be slept through
        self._commands, self._budget = commands, budget
        self._pending = b""
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_heard = time.monotonic()
        self._reader = threading.Thread(target=self._read, args=(answers,), daemon=True)
        self._reader.start()

    @abstractmethod
    def _is_gone(self) -> bool: ...

    @abstractmethod
    def _why_gone(self) -> Ended: ...

    @abstractmethod
    def close(self) -> None: ...

    def printed(self) -> str:
        """The end of the worker's own output."""
        return ""

    def _ask_to_start(self) -> replies.Started:
        return self.ask("start", replies.Started, portable=portable(), interface=spoken_to().value)

    def ask(self, command: str, reply_type: type[Reply], **arguments: Any) -> Reply:
        """Send one command and wait for its reply."""
        send(self._commands, command, arguments)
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
            gone = self._is_gone()  # a forked child may still hold the pipe open
            try:
                chunk = self._chunks.get(timeout=LAST_WORDS if gone else POLL)
            except queue.Empty:
                if gone:
                    raise self._why_gone() from None
                continue
            self._last_heard = time.monotonic()
            return chunk

    def _read(self, answers: IO[bytes]) -> None:
        with answers:
            while chunk := answers.read(PIPE_SIZE):
                self._chunks.put(chunk)
                self.rows_to_come -= chunk.count(b"\n")
                row = ROW.search(chunk)
                if row and not chunk.endswith(b"}\n"):
                    step_seconds = int(row[1]) / 1e9
                    gathering = min(LONGEST_GATHERING, max(SHORTEST_GATHERING, GATHERED_ROWS * step_seconds))
                    time.sleep(min(gathering, max(0, self.rows_to_come - 1) * step_seconds))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def send(commands: IO[bytes], command: str, arguments: dict[str, Any]) -> None:
    message = json.dumps([command, arguments]).encode() + b"\n"
    with contextlib.suppress(OSError):  # waiting for the reply explains a worker that has gone
        while message:
            message = message[commands.write(message) :]
