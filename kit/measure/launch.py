"""Starts a process so that none of its descendants can outlive the run."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from ..errors import InputError
from . import windows

KEEPER = Path(__file__).with_name("keeper.py")
LONGEST_CLOSING = 10  # seconds; a process that is waiting for a disk cannot be killed until that answers

Stream = int | IO[bytes] | None
Streams = tuple[Stream, Stream, Stream]


class Launched:
    """A keeper sees to that, and on Windows a job."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        streams: Streams,
        descriptors: Sequence[int] = (),
        in_own_session: bool = True,
    ) -> None:
        """A process that is to use the terminal must not be `in_own_session`. Raises InputError."""
        path = shutil.which(command[0], path=variables.get("PATH"))
        if path is None:
            why = "is not executable" if os.path.isfile(command[0]) else "was not found"
            raise InputError(f"{command[0]} {why}. Give a program on the PATH, or its path, such as ./{command[0]}.")
        self._status: int | None = None
        self._link: socket.socket | None = None
        self._job: windows.Job | None = None
        self.keeper: psutil.Process | None = None
        try:
            if sys.platform == "win32":
                self._start_in_a_job([path, *command[1:]], variables, streams)
            else:
                self._start_kept([[path, *command[1:]], dict(variables), in_own_session], streams, descriptors)
        except OSError as error:
            raise InputError(f"{command[0]} cannot be started ({error.strerror or error}).") from None
        self.stdin, self.stdout, self.stderr = self._popen.stdin, self._popen.stdout, self._popen.stderr

    def _start_in_a_job(self, command: list[str], variables: Mapping[str, str], streams: Streams) -> None:
        self._popen = _popen(command, variables, streams, flags=windows.SUSPENDED)
        self.pid = self._popen.pid
        try:
            self._job = windows.Job(self.pid)
        except OSError:
            self._popen.kill()
            raise
        psutil.Process(self.pid).resume()

    def _start_kept(self, order: object, streams: Streams, descriptors: Sequence[int]) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            passed = [theirs.fileno(), *descriptors]
            inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            command = [sys.executable, "-I", "-S", str(KEEPER), *map(str, passed)]
            self._popen = _popen(command, inherited, streams, passed)
        self.keeper = psutil.Process(self._popen.pid)
        self._link.sendall(json.dumps(order).encode() + b"\n")
        with self._link.makefile("rb", buffering=0) as lines:
            word, _, rest = lines.readline().decode().strip().partition(" ")
        if word != "started":
            self.close()
            raise OSError(rest or "its keeper failed")
        self.pid = int(rest)
        self._link.setblocking(False)

    def poll(self) -> int | None:
        """Its exit status, or the negative of the signal that ended it. None while it is running."""
        if self._link is None:
            return self._popen.poll()
        if self._status is None:
            with contextlib.suppress(BlockingIOError):
                said = self._link.recv(64).split()
                self._status = int(said[1]) if said else -signal.SIGKILL  # the keeper itself was killed
        return self._status

    def close(self) -> None:
        if self._job:
            self._job.close()
        if self._link:
            self._link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(LONGEST_CLOSING)
        if self._popen.stdin:
            self._popen.stdin.close()


def _popen(
    command: list[str], variables: Mapping[str, str], streams: Streams, passed: Sequence[int] = (), flags: int = 0
) -> subprocess.Popen[bytes]:
    stdin, stdout, stderr = streams
    return subprocess.Popen(
        command, 0, stdin=stdin, stdout=stdout, stderr=stderr, env=variables, pass_fds=passed, creationflags=flags
    )


def how_it_ended(status: int) -> str:
    if fault := windows.fault(status):
        return f"crashed ({fault})"
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by a signal ({signal.strsignal(-status) or -status})"
