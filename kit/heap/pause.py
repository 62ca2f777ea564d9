"""Holds another process still for a moment, in a way that cannot leave it stopped.

It is traced, not sent SIGSTOP. The kernel lets a traced process go when its tracer ends, however that happens, and a
shell does not take the pause for job control.

A pause also wakes each thread from its system call. The kernel starts most calls again by itself, and this module sees
to the rest, so that the program notices nothing but the delay.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import platform
import re
import select
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

SET_REGISTER, DETACH, GET_REGISTERS, SEIZE, INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207  # requests of ptrace
REGISTER_SETS = (1, 2)  # the general ones and the vector ones, in which a pointer may be on its way
LARGEST_REGISTER_SET = 128  # words
ANY_THREAD = 0x40000000  # __WALL
LAST_SIGNAL = 0xFF  # a larger status is an event of the tracing itself
PATIENCE, POLL = 2, 0.0002  # seconds; a thread stops at once, unless it is waiting for a disk

# The numbers below are those of x86-64.
KNOWS_THE_CALLS = platform.machine() == "x86_64"
RESULT, CALL = 10, 15  # the places of rax and orig_rax among the general registers
START_AGAIN = -514  # ERESTARTNOHAND: as a result, it starts the call again, unless a signal's handler is due
WRITE, CLOSE, WRITEV, SENDFILE, SENDTO, RECVFROM, SENDMSG = 1, 3, 20, 40, 44, 45, 46
SLEEPS = re.compile(rb"^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE)

NO_RIGHT = (
    "the kit may not trace it. It must be your own process, with no debugger attached. Docker may need "
    "--cap-add SYS_PTRACE, and a process that the kit did not start needs kernel.yama.ptrace_scope=0"
)


class NoCensus(Exception):
    """Its message is a clause that says why."""


class NotNow(NoCensus):
    """A later try may well work."""


class Wait(NamedTuple):
    """The system call in which a thread sleeps."""

    call: tuple[int, ...]  # its number, its arguments, and where it was made
    sleeps: int  # how often the thread has gone to sleep in all


class Sleeper(NamedTuple):
    """A thread whose call was started again, and with it the call's time-out.

    It is not woken a second time, or frequent pauses could put that off for ever. Its registers stay as they were.
    """

    wait: Wait
    registers: list[int]


_sleepers: dict[int, Sleeper] = {}  # by thread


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
        self._left_asleep: dict[int, Wait] = {}
        self._values: list[int] = []

    def pause_for(self, work: Callable[[list[int]], None]) -> None:
        for thread, sleeper in list(_sleepers.items()):
            if _wait_of(thread) != sleeper.wait:
                _sleepers.pop(thread, None)
        try:
            self._stop_all()
            work(self._values)
            if any(_wait_of(thread) != wait for thread, wait in self._left_asleep.items()):
                raise NotNow("one of its threads woke during the pause")
        finally:
            for thread, pending_signal in self._stopped.items():
                self._ptrace(DETACH, thread, 0, pending_signal)

    def _stop_all(self) -> None:
        """A thread may start another before it is stopped, so look until none is new."""
        tried: set[int] = set()
        while new := set(map(int, os.listdir(f"/proc/{self._pid}/task"))) - tried:
            tried |= new
            waits = {thread: _wait_of(thread) for thread in new}
            if any(wait and _may_be_cut_short(*wait.call[:5]) for wait in waits.values()):
                raise NotNow("it was sending or receiving more than a pause could leave whole")
            for thread in new & _sleepers.keys():
                self._left_asleep[thread] = _sleepers[thread].wait
                self._values += _sleepers[thread].registers
            for thread in [thread for thread in new - self._left_asleep.keys() if self._interrupt(thread)]:
                self._await_stop(thread)

    def _take_stop(self, thread: int, status: int) -> None:
        self._stopped[thread] = status if status <= LAST_SIGNAL else 0
        registers = self._registers(thread)
        values = registers[registers != 0].tolist()
        self._values += values
        if _was_interrupted(registers[0].view(np.int64)):
            self._ptrace(SET_REGISTER, thread, RESULT * registers.itemsize, START_AGAIN)
            if wait := _wait_of(thread):
                _sleepers[thread] = Sleeper(wait._replace(sleeps=wait.sleeps + 1), values)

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
                return self._take_stop(thread, stop.si_status)
            if _has_ended(thread):
                return
            time.sleep(POLL)
        raise NoCensus("one of its threads could not be paused")

    def _registers(self, thread: int) -> np.ndarray:
        """A row for each set."""
        values = np.zeros((len(REGISTER_SETS), LARGEST_REGISTER_SET), np.uint64)
        for kind, row in zip(REGISTER_SETS, values, strict=True):
            vector = (ctypes.c_size_t * 2)(row.ctypes.data, row.nbytes)
            self._ptrace(GET_REGISTERS, thread, kind, ctypes.addressof(vector))
        return values


def _was_interrupted(general: np.ndarray) -> bool:
    """As epoll_wait, sigtimedwait and calls on a socket with a time-out are. An interrupted close has closed."""
    return KNOWS_THE_CALLS and general[RESULT] == -errno.EINTR and general[CALL] >= 0 and general[CALL] != CLOSE


def _may_be_cut_short(call: int, _descriptor: int, _buffer: int, length: int, flags: int) -> bool:
    """Such a call returns what it has moved so far, and few programs go on from there."""
    if call in (WRITE, SENDTO):
        return length > select.PIPE_BUF
    if call == RECVFROM:
        return bool(flags & socket.MSG_WAITALL)
    return call in (WRITEV, SENDFILE, SENDMSG)


def _wait_of(thread: int) -> Wait | None:
    """None unless it is asleep in a system call, or was stopped in one."""
    with contextlib.suppress(OSError, ValueError):
        call = tuple(int(word, 0) for word in Path(f"/proc/{thread}/syscall").read_bytes().split())
        sleeps = SLEEPS.search(Path(f"/proc/{thread}/task/{thread}/status").read_bytes())
        if KNOWS_THE_CALLS and sleeps and call[0] >= 0:
            return Wait(call, int(sleeps[1]))
    return None


def _has_ended(thread: int) -> bool:
    try:
        return psutil.Process(thread).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return True
