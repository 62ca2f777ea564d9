"""Holds another process still for a moment, in a way that cannot leave it stopped.

It is traced, not sent SIGSTOP. The kernel lets a traced process go when its tracer ends, however that happens, and a
shell does not take the pause for job control.
"""

from __future__ import annotations

import ctypes
import errno
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

DETACH, GET_REGISTERS, SEIZE, INTERRUPT = 17, 0x4204, 0x4206, 0x4207  # requests of ptrace
REGISTER_SETS = (1, 2)  # the general ones and the vector ones, in which a pointer may be on its way
LARGEST_REGISTER_SET = 128  # words
ANY_THREAD = 0x40000000  # __WALL
LAST_SIGNAL = 0xFF  # a larger status is an event of the tracing itself
PATIENCE, POLL = 2, 0.0002  # seconds; a thread stops at once, unless it is waiting for a disk

NO_RIGHT = (
    "the kit may not trace it. It must be your own process, with no debugger attached. Docker may need "
    "--cap-add SYS_PTRACE, and a process that the kit did not start needs kernel.yama.ptrace_scope=0"
)


class NoCensus(Exception):
    """Its message is a clause that says why."""


def while_paused(pid: int, work: Callable[[list[int]], None]) -> None:
    """Call `work` with the values in the process's registers."""
    # The tracer is a thread of its own. Its end frees even a thread that never stopped, and Ctrl-C cannot cut it short.
    with ThreadPoolExecutor(1) as tracer:
        tracer.submit(_Tracer(pid).pause_for, work).result()


class _Tracer:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._ptrace = ctypes.CDLL(None, use_errno=True).ptrace
        self._ptrace.argtypes = [ctypes.c_long] * 4
        self._stopped: dict[int, int] = {}  # for each thread, the signal that it was about to get, or 0

    def pause_for(self, work: Callable[[list[int]], None]) -> None:
        try:
            self._stop_all()
            work([value for thread in self._stopped for value in self._registers(thread)])
        finally:
            for thread, pending_signal in self._stopped.items():
                self._ptrace(DETACH, thread, 0, pending_signal)

    def _stop_all(self) -> None:
        """A thread may start another before it is stopped, so look until none is new."""
        tried: set[int] = set()
        while new := set(map(int, os.listdir(f"/proc/{self._pid}/task"))) - tried:
            tried |= new
            for thread in [thread for thread in new if self._interrupt(thread)]:
                self._await_stop(thread)

    def _interrupt(self, thread: int) -> bool:
        if self._ptrace(SEIZE, thread, 0, 0) == 0:
            return bool(self._ptrace(INTERRUPT, thread, 0, 0) == 0)
        if ctypes.get_errno() == errno.ESRCH or _has_ended(thread):
            return False
        raise NoCensus(NO_RIGHT)

    def _await_stop(self, thread: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                # Not WEXITED: how the process ended is for its parent to hear.
                stop = os.waitid(os.P_PID, thread, os.WSTOPPED | os.WNOHANG | ANY_THREAD)
            except ChildProcessError:
                return
            if stop:
                self._stopped[thread] = stop.si_status if stop.si_status <= LAST_SIGNAL else 0
                return
            if _has_ended(thread):
                return
            time.sleep(POLL)
        raise NoCensus("one of its threads could not be paused")

    def _registers(self, thread: int) -> list[int]:
        values = np.zeros((len(REGISTER_SETS), LARGEST_REGISTER_SET), np.uint64)
        for kind, row in zip(REGISTER_SETS, values, strict=True):
            vector = (ctypes.c_size_t * 2)(row.ctypes.data, row.nbytes)
            self._ptrace(GET_REGISTERS, thread, kind, ctypes.addressof(vector))
        return list(values[values != 0].tolist())


def _has_ended(thread: int) -> bool:
    try:
        return psutil.Process(thread).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return True
