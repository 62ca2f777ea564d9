"""A script that stops a process which has no ledger, as a debugger does, and holds it while the kit copies its memory.

Stopping a thread ends its system call early, and a call that has moved some bytes cannot be started again. So a thread
is stopped only while it sleeps in a call that is known to start again, or has been computing outside the kernel. Any
other thread is left running. One may still enter a long call just as it is stopped, which is why the user is asked.

It reads a line of JSON, with the `restarted` of its last answer, and answers with one. It lets the process go when its
input ends. If that only falls silent, it lets go too, and exits with 1. It needs nothing but the standard library.
"""

import contextlib
import ctypes
import errno
import json
import os
import re
import select
import sys
import time
from typing import NamedTuple

LONGEST_SILENCE = 0.5  # seconds
PATIENCE, POLL = 2, 0.0002  # seconds; a thread stops at once, unless it is waiting for a disk
OBSERVATION = 0.04  # seconds for which a thread that is not asleep in a known call is watched
MOST_KERNEL_TICKS = 2  # of the four in that time; page faults take some

SET_REGISTER, DETACH, GET_REGISTERS, SEIZE, INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207  # requests of ptrace
REGISTER_SETS = (1, 2)  # the general ones and the vector ones, in which a pointer may be on its way
LARGEST_REGISTER_SET = 128  # words
ANY_THREAD = 0x40000000  # __WALL
LAST_SIGNAL = 0xFF  # a larger status is an event of the tracing itself

# --- The calls that have moved nothing while they sleep, by their numbers on each processor
STARTED_AGAIN = {
    # read, poll, readv, select, pause, nanosleep, accept, wait4, flock, sigtimedwait, sigsuspend, futex, a call that is
    # being restarted, clock_nanosleep, epoll_wait, waitid, pselect, ppoll, epoll_pwait, accept4 and epoll_pwait2
    "x86_64": {0, 7, 19, 23, 34, 35, 43, 61, 73, 128, 130, 202, 219, 230, 232, 247, 270, 271, 281, 288, 441},
    # read, pselect, ppoll, waitid, futex, nanosleep, clock_nanosleep, a call that is being restarted, sigsuspend, wait4
    "aarch64": {63, 72, 73, 95, 98, 101, 115, 128, 133, 260},
}
# --- On x86-64, a call that the kernel would fail with EINTR, such as epoll_wait, can be made to start again.
RESULT, CALL = 10, 15  # the places of rax and orig_rax among the general registers
START_AGAIN = -514  # ERESTARTNOHAND: as a result, it starts the call again, unless a signal's handler is due
CLOSE = 3  # an interrupted close has closed
PLACE_OF_FLAGS, WAIT_FOR_ALL = {45: 4, 47: 3}, 0x100  # in recvfrom and recvmsg, which count unless given MSG_WAITALL

NO_RIGHT = (
    "the kit may not trace it. It must be your own process, with no debugger attached. Docker may need "
    "--cap-add SYS_PTRACE, and a process that the kit did not start needs kernel.yama.ptrace_scope=0"
)


class Refused(Exception):
    """Its message is a clause that says why."""


class Wait(NamedTuple):
    """The system call in which a thread sleeps."""

    call: list[int]  # its number, its arguments, and where it was made
    sleeps: int  # how often the thread has gone to sleep in all


class KernelWork(NamedTuple):
    """What the kernel has done for a thread so far."""

    ticks: int
    writes: int
    written: int  # bytes


class Debugger:
    def __init__(self, pid: int, processor: str, restarted: dict[str, list]) -> None:
        """`restarted` has the wait and the registers of each thread whose call an earlier pause started again.

        That starts the call's time-out again too. So such a thread is not woken twice, or it might never time out.
        """
        self._pid, self._processor = pid, processor
        self._ptrace = ctypes.CDLL(None, use_errno=True).ptrace
        self._ptrace.argtypes = [ctypes.c_long] * 4
        self._stopped: dict[int, int] = {}  # for each thread, the signal that it was about to get, or 0
        self.restarted = {thread: was for thread, was in restarted.items() if _wait_of(int(thread)) == tuple(was[0])}
        self.registers: list[int] = []
        self.began: float | None = None
        self.is_of_all = True

    def stop_all(self) -> None:
        """A thread may start another before it is stopped, so look until none is new."""
        seen: set[int] = set()
        while self.is_of_all and (new := set(map(int, os.listdir(f"/proc/{self._pid}/task"))) - seen):
            seen |= new
            left_asleep = {thread for thread in new if str(thread) in self.restarted}
            for thread in left_asleep:
                self.registers += self.restarted[str(thread)][1]
            self._stop_where_harmless(new - left_asleep)

    def _stop_where_harmless(self, threads: set[int]) -> None:
        before = {thread: _kernel_work(thread) for thread in threads}
        seen_in_another_call = set()
        deadline = time.monotonic() + OBSERVATION
        while threads and time.monotonic() < deadline:
            for thread in list(threads):
                wait = _wait_of(thread)
                if _has_ended(thread) or (wait and self._starts_again(wait.call)):
                    self._stop(thread)
                    threads.remove(thread)
                elif wait:
                    seen_in_another_call.add(thread)
                    self.registers += wait.call
            time.sleep(POLL)
        for thread in threads:
            if thread in seen_in_another_call or _is_busy_in_the_kernel(before[thread], _kernel_work(thread)):
                self.is_of_all = False
            else:
                self._stop(thread)

    def _starts_again(self, call: list[int]) -> bool:
        if self._processor == "x86_64" and call[0] in PLACE_OF_FLAGS:
            return not call[PLACE_OF_FLAGS[call[0]]] & WAIT_FOR_ALL
        return call[0] in STARTED_AGAIN.get(self._processor, ())

    def _stop(self, thread: int) -> None:
        self.began = self.began or time.monotonic()
        if self._ptrace(SEIZE, thread, 0, 0) == 0:
            self._ptrace(INTERRUPT, thread, 0, 0)
            self._await_stop(thread)
        elif ctypes.get_errno() != errno.ESRCH and not _has_ended(thread):
            raise Refused(NO_RIGHT)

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
            os.sched_yield()
        raise Refused("one of its threads could not be paused")

    def _take_stop(self, thread: int, status: int) -> None:
        self._stopped[thread] = status if status <= LAST_SIGNAL else 0
        general, vector = (self._registers(thread, kind) for kind in REGISTER_SETS)
        values = [value % 2**64 for value in general + vector if value]
        self.registers += values
        was_in_a_call = self._processor == "x86_64" and general[CALL] >= 0 and general[CALL] != CLOSE
        if was_in_a_call and general[RESULT] == -errno.EINTR:
            self._ptrace(SET_REGISTER, thread, RESULT * ctypes.sizeof(ctypes.c_long), START_AGAIN)
            if wait := _wait_of(thread):
                self.restarted[str(thread)] = [wait._replace(sleeps=wait.sleeps + 1), values]

    def _registers(self, thread: int, kind: int) -> list[int]:
        values = (ctypes.c_long * LARGEST_REGISTER_SET)()
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
        self._ptrace(GET_REGISTERS, thread, kind, ctypes.addressof(vector))
        return list(values)

    def let_go(self) -> None:
        for thread, pending_signal in self._stopped.items():
            self._ptrace(DETACH, thread, 0, pending_signal)


def _read(thread: int, name: str) -> bytes:
    """Empty if the thread has ended, or the kernel has no such file."""
    with contextlib.suppress(OSError), open(f"/proc/{thread}/task/{thread}/{name}", "rb") as file:
        return file.read()
    return b""


def _number(thread: int, name: str, label: bytes) -> int:
    found = re.search(rb"^%s:\s+(\d+)" % label, _read(thread, name), re.MULTILINE)
    return int(found[1]) if found else 0


def _status_fields(thread: int) -> list[bytes]:
    return _read(thread, "stat").rpartition(b")")[2].split()


def _has_ended(thread: int) -> bool:
    return _status_fields(thread)[:1] in ([], [b"Z"], [b"X"])


def _wait_of(thread: int) -> Wait | None:
    """None unless it is asleep in a system call, or was stopped in one."""
    sleeps = _number(thread, "status", b"voluntary_ctxt_switches")
    words = _read(thread, "syscall").split()
    if not words or not words[0].isdigit():
        return None
    return Wait([int(word, 0) for word in words], sleeps)


def _kernel_work(thread: int) -> KernelWork:
    ticks = sum(map(int, _status_fields(thread)[12:13]))
    return KernelWork(ticks, _number(thread, "io", b"syscw"), _number(thread, "io", b"wchar"))


def _is_busy_in_the_kernel(before: KernelWork, after: KernelWork) -> bool:
    writes_much_at_once = after.written - before.written > select.PIPE_BUF * (after.writes - before.writes)
    return writes_much_at_once or after.ticks - before.ticks > MOST_KERNEL_TICKS


def hold(pid: int, processor: str) -> int:
    debugger = Debugger(pid, processor, json.loads(sys.stdin.buffer.readline()))
    try:
        debugger.stop_all()
        answer = {"registers": debugger.registers, "restarted": debugger.restarted, "is_of_all": debugger.is_of_all}
        print(json.dumps({**answer, "began": debugger.began or time.monotonic()}), flush=True)
        while select.select([sys.stdin], [], [], LONGEST_SILENCE)[0]:
            if not os.read(sys.stdin.fileno(), select.PIPE_BUF):
                return 0
    except FileNotFoundError:
        print(json.dumps({"failure": "it has ended"}))
    except Refused as why:
        print(json.dumps({"failure": str(why)}))
    finally:
        debugger.let_go()
    return 1


if __name__ == "__main__":
    sys.exit(hold(int(sys.argv[1]), os.uname().machine))
