"""The worker as the client of a server: the requests of a .jsonl file, and the server's figures after each."""

from __future__ import annotations

import contextlib
import http.client
import io
import json
import mmap
import os
import pickle
import select
import socket
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import psutil

from ...running.worker import ledger
from ...running.worker.followed import Followed
from ...running.worker.samplers import LEDGER_COLUMNS
from ...running.worker.workloads import StepFailed, Workload
from ..gpu.nvml import Nvml

FIRST_FAILURE = 300  # of HTTP's statuses; a redirect does none of the work either
# A server may answer so while it loads, and each of its workers does at its first request.
UNAVAILABLE, WHILE_LOADING, LONGEST_LOADING, BETWEEN_TRIES = 503, 32, 300, 0.25  # a status, requests, and seconds
STREAMS = ("text/event-stream", "application/x-ndjson", "application/jsonl")
LONGEST_QUOTE = 400  # bytes of a failed answer
RESET_LOOKS, BETWEEN_LOOKS = 100, 0.001  # seconds; a reset follows the end of a connection at once


class RequestFailed(StepFailed):
    def __init__(self, message: str, answer: bytes = b"", status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        text = answer[:LONGEST_QUOTE].decode(errors="replace").strip()
        self.answer = text and f"Its answer was: {text}"


class RequestsWorkload(Workload):
    def __init__(self, url: str, path: str) -> None:
        self._url = urlsplit(url)
        self._file, self._reading = io.BufferedReader(io.FileIO(path)), threading.Lock()
        self._starts = []  # of each request in the file
        while self._file.peek(1):
            self._starts.append(self._file.tell())
            pickle.load(self._file)
        self._loading_until, self._answered = time.monotonic() + LONGEST_LOADING, 0
        self._threads = threading.local()

    def setup(self) -> None:
        return None

    def make(self, item: list[Any]) -> Any:
        with self._reading:
            self._file.seek(self._starts[item[0]])
            return pickle.load(self._file)

    def step(self, state: None, request: Any) -> None:
        while True:
            try:
                return self._send(request)
            except RequestFailed as failure:
                may_be_loading = self._answered < WHILE_LOADING and time.monotonic() < self._loading_until
                if failure.status != UNAVAILABLE or not may_be_loading:
                    raise
            time.sleep(BETWEEN_TRIES)

    def _send(self, request: Any) -> None:
        connection = self._connection()
        if not self._exchange(connection, request):
            self.sent_again += 1
            self._exchange(connection, request)
        self._answered += 1

    def _connection(self) -> http.client.HTTPConnection:
        """Each caller keeps one, so that its requests reach the same one of a server's workers."""
        if not hasattr(self._threads, "connection"):
            kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
            self._threads.connection = kind(self._url.hostname or "", self._url.port)
        connection: http.client.HTTPConnection = self._threads.connection
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # the server has closed it, as it may one that is idle
        return connection

    def _exchange(self, connection: http.client.HTTPConnection, request: Any) -> bool:
        """False if the server was just closing a kept connection, and never read the request."""
        method, path, headers, body, expected = request
        with contextlib.ExitStack() as stack:
            kept = connection.sock and stack.enter_context(socket.socket(fileno=socket.dup(connection.sock.fileno())))
            try:
                connection.request(method, self._url.path.rstrip("/") + path, body, headers)
                if hasattr(socket, "TCP_QUICKACK"):  # or a server that answers in two writes waits 40 ms between them
                    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                response = connection.getresponse()
            except ConnectionError as error:
                connection.close()
                if kept and _was_unread(kept, error):
                    return False
                raise RequestFailed("the server gave no answer") from None
        _check(response, response.read(), expected)
        if headers.get("connection") == "close":
            connection.close()
        return True


def _was_unread(kept: socket.socket, error: ConnectionError) -> bool:
    """The system answers with a reset for data that nobody has read."""
    if not isinstance(error, http.client.RemoteDisconnected):
        return True
    for _ in range(RESET_LOOKS):
        if kept.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return True
        time.sleep(BETWEEN_LOOKS)
    return False


def _check(response: http.client.HTTPResponse, answer: bytes, expected: int | None) -> None:
    """A stream has sent its status before it does any work, so a failure can only stand inside it."""
    status = response.status
    if status != (expected or min(status, FIRST_FAILURE - 1)):
        if target := response.headers.get("location"):  # it may hold the user's data, as the answer may
            answer = f"a redirect to {target}. Send the request there.".encode(errors="replace")
        hint = f", and not {expected}" if expected else '. If that is right, give the request a "status"'
        raise RequestFailed(f"the server answered with status {status}{hint}", answer, status)
    if b"error" in answer and status < FIRST_FAILURE and response.headers.get_content_type() in STREAMS:
        for line in filter(is_an_error, answer.splitlines()):
            raise RequestFailed("the server's stream held an error", answer[answer.index(line) :])


def is_an_error(line: bytes) -> bool:
    """Of a stream of events, or of JSON."""
    field, _, value = line.partition(b":")
    if field == b"error" or (field, value.strip()) == (b"event", b"error"):
        return True
    try:
        event = json.loads(value if field == b"data" else line)
    except (ValueError, RecursionError):
        return False
    if not isinstance(event, dict):
        return False
    error = event.get("error")
    return (isinstance(error, (str, dict)) and bool(error)) or "error" in (event.get("type"), event.get("object"))


class ServerSamplers:
    """Takes the place of the worker's own samplers. Each figure is the sum over the server's processes."""

    def __init__(self, followed: Followed, portable: bool) -> None:
        self._followed, self._portable = followed, portable
        self._has_ledger = followed.link is not None
        self._nvml: Nvml | None = None
        self._ledgers = []
        if followed.link is not None:  # the kit has to open them, since only an ancestor may have the right to
            with socket.socket(fileno=os.dup(followed.link)) as link:
                self._ledgers = [(io.FileIO(socket.recv_fds(link, 1, 1)[1][0]), slots) for slots in followed.slots]
        self.columns = ["rss"]
        if self._has_ledger:
            self.columns[:0] = LEDGER_COLUMNS

    def step(self) -> tuple[int, ...]:
        rss = max(0, sum(map(self._rss, self._followed.pids)) - self._followed.overlap)
        if not self._has_ledger:
            return (rss,)
        each = [[-count for count in self._followed.inherited]]
        for memory, slots in self._ledgers:
            with contextlib.suppress(OSError):  # its process has just ended
                each.append(ledger.totals(memory.fileno(), slots))
        return (*map(sum, zip(*each)), rss)

    def _rss(self, pid: int) -> int:
        try:
            if self._portable:
                return int(psutil.Process(pid).memory_info().rss)
            with open(os.path.join("/proc", str(pid), "statm"), "rb", buffering=0) as file:
                return int(file.read().split()[1]) * mmap.PAGESIZE
        except (OSError, psutil.Error):
            return 0

    def in_use(self, sample: tuple[int, ...]) -> int:
        if not self._has_ledger:
            return sample[0]
        allocated, freed, _, _, rss = sample
        return max(allocated - freed, rss)

    def on_the_gpu(self, figures: dict[str, int | None]) -> int:
        """The server's, which is not among the client's own figures."""
        if self._nvml is None:
            self._nvml = Nvml()
        if not self._nvml:
            return 0
        return self._nvml.bytes_of(self._followed.pids) or self._nvml.bytes_of_devices() or 0

    def trim(self) -> bool:
        return False
