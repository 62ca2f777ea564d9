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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from ..errors import InputError
from ..worker.serve import HELLO
from .environments import Environment, last_lines, portable

START = Path(__file__).parent.parent / "worker" / "start.py"
ROW = re.compile(rb"^\d+ (\d+) ", re.MULTILINE)  # an input, and the nanoseconds that it took
POSIX = os.name == "posix"


class Ended(Exception):
    """The run cannot go on. `how` is one word, for programs; the message is for people."""

    def __init__(self, how: str, detail: str, reply: dict[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.how, self.reply = how, reply or {}


class Worker:
    def __init__(self, environment: Environment, watch: Callable[[Worker], None]) -> None:
        """`watch` is called many times a second while a command runs, and may raise `Ended`."""
        self._watch, self._output, self._pending = watch, b"", b""
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._guard: subprocess.Popen[bytes] | None = None
        self.children: set[psutil.Process] = set()
        self.last_heard = time.monotonic()

        variables, preload = dict(environment.variables), environment.variables.get("LD_PRELOAD")
        # By descriptor, because LD_PRELOAD cannot hold a path with a space in it.
        ledger = os.open(environment.ledger, os.O_RDONLY) if environment.ledger else None
        if ledger is not None:
            variables["LD_PRELOAD"] = f"/proc/self/fd/{ledger} {preload or ''}".strip()
        try:
            self._popen = subprocess.Popen(
                [environment.python, str(START)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=variables,
                pass_fds=[] if ledger is None else [ledger],
                start_new_session=POSIX,
            )
        except OSError as error:
            raise InputError(f"{environment.python} cannot be started ({error.strerror}).") from None
        finally:
            if ledger is not None:
                os.close(ledger)
        self.process = psutil.Process(self._popen.pid)
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read_channel, self._read_output)]
        try:
            if POSIX:
                # If this process dies in any way, the pipe closes and the guard ends the worker's whole group.
                script = ["/bin/sh", "-c", 'read line; kill -9 -"$0"', str(self._popen.pid)]
                self._guard = subprocess.Popen(script, stdin=subprocess.PIPE, env={}, start_new_session=True)
            for reader in self._readers:
                reader.start()
            self.info = self._start(preload, ledger, environment.python)
        except BaseException:
            self.close()
            raise

    def _start(self, preload: str | None, ledger: int | None, python: str) -> dict[str, Any]:
        try:
            while HELLO not in self._pending:  # an interpreter may print before the worker takes over its streams
                self._pending += self._receive()
            self._pending = self._pending.partition(HELLO)[2]
            info = self.ask("start", portable=portable(), preload=preload, ledger_descriptor=ledger)
        except Ended as ended:
            if ended.how not in ("raised", "exited"):
                raise
            raise InputError(
                f"The worker could not start in {python}. {ended}\nIt needs Python 3.9 or later, numpy and psutil."
            ) from None
        self.process = psutil.Process(info.pop("pid"))  # on Windows the process that we started is only a launcher
        return info

    def ask(self, command: str, rows: Callable[[list[bytes]], None] | None = None, **arguments: Any) -> dict[str, Any]:
        """Send one command and wait for its reply. Step rows go to `rows` as they come."""
        assert self._popen.stdin
        message = json.dumps([command, arguments]).encode() + b"\n"
        with contextlib.suppress(OSError):  # a dead worker is explained below
            while message:
                message = message[self._popen.stdin.write(message) :]
        self.last_heard = time.monotonic()
        while True:
            *lines, self._pending = (self._pending + self._receive()).split(b"\n")
            reply = json.loads(lines.pop()) if lines and lines[-1].startswith(b"{") else None
            if rows and lines:
                rows(lines)
            if reply is not None:
                if "error" in reply:
                    raise Ended("raised", reply["error"], reply)
                return dict(reply)

    def _receive(self) -> bytes:
        while True:
            self._watch(self)
            gone = self._popen.poll() is not None  # a forked child may still hold the pipe open
            try:
                chunk = self._chunks.get(timeout=0.2 if gone else 0.05)
            except queue.Empty:
                if gone:
                    raise self._death() from None
                continue
            self.last_heard = time.monotonic()
            return chunk

    def _read_channel(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as channel:
            while chunk := channel.read(1 << 16):
                self._chunks.put(chunk)
                # Waking for every step would take a core from a runtime that uses them all, so let several gather.
                if not chunk.endswith(b"}\n") and (row := ROW.search(chunk)):
                    time.sleep(min(0.04, max(0.003, 8e-9 * int(row[1]))))

    def _read_output(self) -> None:
        assert self._popen.stderr
        with self._popen.stderr as output:
            while chunk := output.read(1 << 16):
                self._output = (self._output + chunk)[-8192:]

    def output(self) -> str:
        """The end of what the worker has printed."""
        time.sleep(0.05)  # its last words may still be in the pipe
        return self._output.decode(errors="replace")

    def _death(self) -> Ended:
        code, output = self._popen.returncode, self.output()
        if code >= 0:
            said = last_lines(output, 3)
            return Ended(
                "exited", f"The worker exited with status {code}." + (f" It last printed: {said}" * bool(said))
            )
        name = signal.strsignal(-code) or f"signal {-code}"
        if sys.platform != "win32" and -code in (signal.SIGKILL, signal.SIGTERM):
            return Ended("killed", f"The worker was killed from outside ({name}), perhaps for lack of memory.")
        before, fatal, stack = output.partition("Fatal Python error")
        frames = [line.strip() for line in stack.partition("Current thread")[2].splitlines() if "File " in line]
        said = " ".join(filter(None, [last_lines(before, 1), *frames[:1]])) if fatal else last_lines(output, 2)
        return Ended("crashed", f"The worker crashed ({name}). {said}".strip())

    def find_children(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.children = {*self.process.children(recursive=True), *filter(psutil.Process.is_running, self.children)}

    def close(self) -> None:
        self.find_children()
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        for process in (self.process, *self.children):
            with contextlib.suppress(psutil.Error):
                process.kill()
        for popen in filter(None, (self._guard, self._popen)):
            popen.kill()
            popen.wait()
            if popen.stdin:
                popen.stdin.close()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
