"""The worker as the client of a server: the requests of a .jsonl file, and the server's figures after each."""

from __future__ import annotations

import contextlib
import http.client
import mmap
import os
import pickle
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

import psutil

from .page import COUNTERS, Page
from .samplers import LEDGER_COLUMNS
from .workloads import Workload

FIRST_FAILURE = 300  # of HTTP's statuses; a redirect does none of the work either


class RequestFailed(Exception):
    pass


class RequestsWorkload(Workload):
    def __init__(self, url: str, path: str) -> None:
        self._url = urlsplit(url)
        with open(path, "rb") as file:
            self._requests = pickle.load(file)
        self._threads = threading.local()

    def setup(self) -> None:
        return None

    def make(self, item: list[Any]) -> Any:
        return self._requests[item[0]]

    def step(self, state: None, request: Any) -> None:
        try:
            status = self._send(request, is_kept=True)
        except (http.client.RemoteDisconnected, ConnectionResetError, BrokenPipeError):
            status = self._send(request, is_kept=False)  # a server may close a connection that has been idle
        if status >= FIRST_FAILURE:
            raise RequestFailed(f"the server answered with status {status}")

    def _send(self, request: Any, is_kept: bool) -> int:
        """Each caller keeps one connection, so that its requests reach the same one of a server's workers."""
        method, path, headers, body = request
        connection = getattr(self._threads, "connection", None)
        if connection is None:
            kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
            connection = self._threads.connection = kind(self._url.hostname or "", self._url.port)
        if not is_kept:
            connection.close()
        connection.request(method, self._url.path.rstrip("/") + path, body, headers)
        if hasattr(socket, "TCP_QUICKACK"):  # or a server that answers in two writes waits 40 ms between them
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        response = connection.getresponse()
        response.read()
        if headers.get("connection") == "close":
            connection.close()
        return response.status


class ServerSamplers:
    """Takes the place of the worker's own samplers. Each figure is the sum over the server's processes."""

    def __init__(self, pids: list[int], pages: list[str], has_ledger: bool, portable: bool) -> None:
        self._pids, self._has_ledger, self._portable = pids, has_ledger, portable
        self._pages = []
        for path in pages:
            with contextlib.suppress(OSError):  # its process has just ended
                self._pages.append(Page.open(path))
        self.columns = ["rss"]
        if has_ledger:
            self.columns[:0] = LEDGER_COLUMNS

    def step(self) -> tuple[int, ...]:
        rss = sum(map(self._rss, self._pids))
        if not self._has_ledger:
            return (rss,)
        each = [page.totals() for page in self._pages]
        return (*(sum(totals[k] for totals in each) for k in range(COUNTERS)), rss)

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

    def trim(self) -> bool:
        return False
