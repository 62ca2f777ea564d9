"""How the processes of a program end. The kit is not their parent, so it has to ask the kernel."""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from kit.core.samplers.tree import WholeTree

# From Linux 6.15, a pidfd gives the status even once the parent has collected it: PIDFD_GET_INFO, and PIDFD_INFO_EXIT.
GET_INFO, HAS_STATUS, INFO = 0xC040FF0B, 1 << 3, struct.Struct("Q52xi")
MOST_FOLLOWED = 128  # processes, since each takes one of the kit's descriptors
# These end a process that crashed or ran out of memory. A shell passes one on as 128 more than its number.
FATAL = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGKILL")
THROUGH_A_SHELL = 128


@dataclass
class Life:
    """Of one process."""

    pidfd: int | None
    first_seen: float
    first_rss: int = 0
    last_rss: int = 0
    seconds: float = 0  # for which it was seen
    status: int | None = None  # once it has ended, if the kernel says

    @property
    def crashed(self) -> bool:
        numbers = [getattr(signal, name) for name in FATAL if hasattr(signal, name)]
        return self.status is not None and (-self.status in numbers or self.status - THROUGH_A_SHELL in numbers)


class Exits:
    def __init__(self, tree: WholeTree) -> None:
        self._tree = tree
        self.lives: dict[psutil.Process, Life] = {}

    def since_last_time(self) -> dict[psutil.Process, Life]:
        """Those that have ended, as of the tree's latest search."""
        ended = {process: self.lives.pop(process) for process in self.lives.keys() - self._tree.members.keys()}
        for process, life in ended.items():
            life.status = _status(process, life.pidfd)
            _close(life)
        now = time.monotonic()
        for process, readable in list(self._tree.members.items())[:MOST_FOLLOWED]:
            if process not in self.lives:
                self.lives[process] = Life(_pidfd(process), now)
            life = self.lives[process]
            with contextlib.suppress(psutil.Error):
                life.last_rss = readable.memory_info().rss or life.last_rss
            life.first_rss = life.first_rss or life.last_rss
            life.seconds = now - life.first_seen
        return ended

    def close(self) -> None:
        while self.lives:
            _close(self.lives.popitem()[1])


def _pidfd(process: psutil.Process) -> int | None:
    with contextlib.suppress(OSError, AttributeError):
        return os.pidfd_open(process.pid)
    return None


def _close(life: Life) -> None:
    if life.pidfd is not None:
        os.close(life.pidfd)


def _status(process: psutil.Process, pidfd: int | None) -> int | None:
    if sys.platform != "linux":
        return None
    import fcntl

    with contextlib.suppress(OSError):
        if process.is_running():  # as a zombie
            return os.waitstatus_to_exitcode(int(Path(f"/proc/{process.pid}/stat").read_bytes().split()[-1]))
    with contextlib.suppress(OSError):
        if pidfd is not None:
            known, status = INFO.unpack(fcntl.ioctl(pidfd, GET_INFO, INFO.pack(HAS_STATUS, 0)))
            if known & HAS_STATUS:
                return os.waitstatus_to_exitcode(status)
    return None
