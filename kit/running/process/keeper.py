"""A script that starts one program, and sees to it that nothing of it outlives the kit.

It adopts the program's orphans, so even one in a session of its own stays its descendant. The kit holds a socket to it.
When that closes, however the kit ends, it asks them all to end, and kills those that are left after their grace.

If the kit was reading the program's output, the keeper reads it from then on. Otherwise a program that logs a line as
it saves its work would die of SIGPIPE.

It is sent the ends of those pipes, then its orders as a line of JSON, and later single bytes: END, HURRY, or the number
of a stream that nobody reads any more. It answers "started PID KEEPER" or "failed WHY". Later come "ended STATUS" for
the program's first process, and "gone STATUS" once the last has ended. It uses the standard library alone, so that it
starts quickly.
"""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

END, HURRY = b"e", b"k"
MOST_ENDS = 4  # for output and for errors: the pipe, and where it leads on to
SET_CHILD_SUBREAPER = 36  # an option of prctl
BETWEEN_SWEEPS = 0.02  # seconds, for processes to end and their children to be adopted
DAEMON_SECONDS = 1  # a process that outlives the first by so long was the program, and not some helper of it


def main() -> None:
    link, *passed = map(int, sys.argv[1:])
    with socket.socket(fileno=os.dup(link)) as to_the_kit, to_the_kit.makefile("rb") as lines:
        _, ends, *_ = socket.recv_fds(to_the_kit, 1, MOST_ENDS)
        path, command, variables, in_own_session, grace, streams = json.loads(lines.readline())
    pipes = dict(zip(streams, zip(ends[::2], ends[1::2], strict=True), strict=True))
    witness = _leave_a_witness([0, 1, 2, link, *passed, *ends])
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    try:
        program = subprocess.Popen(
            command, executable=path, env=variables, pass_fds=passed, start_new_session=in_own_session
        )
    except OSError as error:
        return _say(link, f"failed {error.strerror}")
    os.setpgid(0, 0)  # so that it outlives a kill of the kit's whole group
    _close([0, 1, 2, *passed])
    _say(link, f"started {program.pid} {os.getpid()}")

    reaper = threading.Thread(target=_reap, args=(link, program.pid))
    reaper.start()
    told, hurried = threading.Event(), threading.Event()
    threading.Thread(target=_listen, args=(link, pipes, told, hurried), daemon=True).start()
    told.wait()

    began, asked = time.monotonic(), set()
    while reaper.is_alive():
        waited = time.monotonic() - began
        for child in _children(program.pid, in_own_session):
            delay = grace if _was_signalled_with(witness, child) else 0  # a second signal would cut its ending short
            if hurried.is_set() or waited >= delay + grace:
                _signal(child, signal.SIGKILL)
            elif waited >= delay and child not in asked:
                asked.add(child)
                _signal(child, signal.SIGTERM)
        reaper.join(BETWEEN_SWEEPS)


def _leave_a_witness(descriptors: list[int]) -> int:
    """A process that stays in the kit's group, and holds pending what is sent to all of that, as Ctrl-C is."""
    asks_to_end = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
    heard = [number for number in asks_to_end if signal.getsignal(number) != signal.SIG_IGN]
    witness, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    if keeper := os.fork():
        _close(descriptors)
        os.waitpid(keeper, 0)
        os._exit(0)
    for number in heard:
        signal.signal(number, lambda *_: None)  # unlike ignoring it, this does not pass on to the program
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return witness


def _was_signalled_with(witness: int, process: int) -> bool:
    with contextlib.suppress(OSError, KeyError):
        if os.getpgid(process) == os.getpgid(witness):
            return bool(_signals(witness, b"ShdPnd") & ~_signals(process, b"SigIgn"))
    return False


def _signals(process: int, which: bytes) -> int:
    with open(f"/proc/{process}/status", "rb") as status:
        return int(dict(line.split(b":", 1) for line in status)[which], 16)


def _reap(link: int, first: int) -> None:
    first_ended, of_a_daemon = float("inf"), 0
    with contextlib.suppress(ChildProcessError):
        while True:
            ended, status = os.wait()
            if ended == first:
                first_ended = time.monotonic()
                _say(link, f"ended {os.waitstatus_to_exitcode(status)}")
            elif time.monotonic() - first_ended > DAEMON_SECONDS:
                of_a_daemon = os.waitstatus_to_exitcode(status)
    _say(link, f"gone {of_a_daemon}")


def _children(first: int, in_own_session: bool) -> list[int]:
    """Each gets to end its own. Those that it leaves are adopted, and come in a later sweep."""
    if sys.platform != "linux":
        return [-first if in_own_session else first]
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            _state, parent, *_ = stat.read().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                found.append(int(name))
    return found


def _signal(process: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(process, number)


def _say(link: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(link, f"{text}\n".encode())


def _listen(link: int, pipes: dict[int, tuple[int, int]], told: threading.Event, hurried: threading.Event) -> None:
    """If the kit has gone, that counts as END."""
    with contextlib.suppress(OSError):
        while order := os.read(link, 1):
            if order.isdigit():
                _close(list(pipes.pop(int(order))))
                continue
            if order == HURRY:
                hurried.set()
            told.set()
    for ends in pipes.values():
        threading.Thread(target=_pass_on, args=ends, daemon=False).start()
    told.set()


def _pass_on(pipe: int, destination: int) -> None:
    """Whoever read the kit's output may have gone with it. The program must still be able to write."""
    with open(pipe, "rb") as reader:
        while chunk := reader.read1():
            with contextlib.suppress(OSError), open(destination, "wb", closefd=False) as writer:
                writer.write(chunk)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # the kit may have been started without it
            os.close(descriptor)


if __name__ == "__main__":
    main()
