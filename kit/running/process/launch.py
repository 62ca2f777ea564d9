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
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from kit.core.errors import InputError

from . import windows
from .keeper import END, HURRY

KEEPER = Path(__file__).with_name("keeper.py")
LONGEST_CLOSING = 10  # seconds; a process that is waiting for a disk cannot be killed until that answers
POLL = 0.01  # seconds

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
        grace: float = 0,
        shows_output: bool = False,
    ) -> None:
        """A process that is to use the terminal must not be `in_own_session`. Raises InputError.

        `grace` is the seconds that its processes get between SIGTERM and SIGKILL. If it `shows_output`, what it
        prints into a pipe after the kit has gone still reaches the kit's own output.
        """
        path = find_program(command[0], variables)
        self._grace, self._heard, self._shows_output = grace, b"", shows_output
        self._link: socket.socket | None = None
        self._job: windows.Job | None = None
        self.keeper: psutil.Process | None = None
        try:
            if sys.platform == "win32":
                self._start_in_a_job([path, *command[1:]], variables, streams)
            else:
                self._start_kept([path, list(command), dict(variables), in_own_session, grace], streams, descriptors)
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

    def _start_kept(self, order: list[object], streams: Streams, descriptors: Sequence[int]) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            passed = [theirs.fileno(), *descriptors]
            inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            command = [sys.executable, "-I", "-S", str(KEEPER), *map(str, passed)]
            self._popen = _popen(command, inherited, streams, passed)
        piped = self._share_pipes(self._link)
        self._link.sendall(json.dumps([*order, piped]).encode() + b"\n")
        with self._link.makefile("rb", buffering=0) as lines:
            word, _, rest = lines.readline().decode().strip().partition(" ")
        if word != "started":
            self.close()
            raise OSError(rest or "its keeper failed")
        self.pid, keeper = map(int, rest.split())
        self.keeper = psutil.Process(keeper)
        self._link.setblocking(False)

    def _share_pipes(self, link: socket.socket) -> list[int]:
        """Sends the keeper the pipes that the kit reads, each with where it leads on to. Returns their streams."""
        pipes = {number: pipe for number, pipe in enumerate((self._popen.stdout, self._popen.stderr), 1) if pipe}
        with open(os.devnull, "wb") as nowhere:
            ends = []
            for number, pipe in pipes.items():
                ends += [pipe.fileno(), number if self._shows_output else nowhere.fileno()]
            socket.send_fds(link, [b"."], ends)
        return list(pipes)

    def stop_reading(self, stream: int) -> None:
        """The kit has closed its end of this pipe. The keeper does too, so that a write to it fails."""
        self._tell(b"%d" % stream)

    def poll(self) -> int | None:
        """The exit status of its first process, or the negative of the signal that ended that. None while it runs."""
        if self._link is None:
            return self._popen.poll()
        return self._status_after(b"ended")

    def poll_all(self) -> int | None:
        """Likewise, once all have ended. If the first succeeded and left a daemon, the status is the daemon's."""
        if self._link is None:
            return self._popen.poll()
        of_a_daemon = self._status_after(b"gone")
        if of_a_daemon is None:
            return None
        return self.poll() or of_a_daemon

    def _status_after(self, word: bytes) -> int | None:
        assert self._link
        with contextlib.suppress(OSError):  # it has said nothing new
            keeper_was_killed = b"ended %d gone 0\n" % -signal.SIGKILL
            if b"gone" not in self._heard:
                self._heard += self._link.recv(256) or keeper_was_killed
        words = self._heard.split()
        if word not in words:
            return None
        return int(words[words.index(word) + 1])

    def close(self, is_urgent: Callable[[], bool] = lambda: False) -> None:
        """Once `is_urgent`, or at Ctrl-C, the grace is over."""
        if self._job:
            self._job.close()
        try:
            self._tell(END)
            deadline = time.monotonic() + 2 * self._grace  # a process that got Ctrl-C too has its grace twice
            while self._link and self.poll_all() is None and time.monotonic() < deadline and not is_urgent():
                time.sleep(POLL)
        finally:
            self._tell(HURRY)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(LONGEST_CLOSING)
            if self._link:
                self._link.close()
            if self._popen.stdin:
                self._popen.stdin.close()

    def _tell(self, order: bytes) -> None:
        if self._link:
            with contextlib.suppress(OSError):
                self._link.send(order)


def find_program(name: str, variables: Mapping[str, str], option: str = "") -> str:
    path = shutil.which(name, path=variables.get("PATH"))
    if path is None:
        why = "is not executable" if os.path.isfile(name) else "was not found"
        raise InputError(f"{name} {why}. Give a program on the PATH, or its path, such as ./{name}.", option=option)
    return path


def inherited_descriptors() -> list[int]:
    """Those besides the standard three that a shell would pass on, as for `<(...)`."""
    found = []
    for number in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []):
        with contextlib.suppress(OSError):  # the listing's own is closed by now
            if number > 2 and os.get_inheritable(number):
                found.append(number)
    return found


def _popen(
    command: list[str], variables: Mapping[str, str], streams: Streams, passed: Sequence[int] = (), flags: int = 0
) -> subprocess.Popen[bytes]:
    stdin, stdout, stderr = streams
    return subprocess.Popen(
        command, 0, stdin=stdin, stdout=stdout, stderr=stderr, env=variables, pass_fds=passed, creationflags=flags
    )
