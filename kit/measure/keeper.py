"""A script that starts one program, and sees to it that nothing of it outlives the kit.

It adopts the program's orphans, so even one in a session of its own stays its descendant. The kit holds a socket to it.
When that closes, however the kit ends, it kills them all.

It reads the command and its variables as a line of JSON. It answers "started PID" or "failed WHY", and later "ended
STATUS". It uses the standard library alone, so that it starts quickly.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading

SET_CHILD_SUBREAPER = 36  # an option of prctl
BETWEEN_SWEEPS = 0.005  # seconds, for the killed to end and their children to be adopted
# These reach the whole group from a terminal, and are the program's and the kit's to act on.
FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)


def main() -> None:
    link, *passed = map(int, sys.argv[1:])
    with open(link, "rb", closefd=False) as lines:
        command, variables, in_own_session = json.loads(lines.readline())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    for number in FROM_A_TERMINAL:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike ignoring it, this does not pass on to the program

    def say(text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(link, f"{text}\n".encode())

    try:
        program = subprocess.Popen(command, env=variables, pass_fds=passed, start_new_session=in_own_session)
    except OSError as error:
        return say(f"failed {error.strerror}")
    pid = program.pid
    os.setpgid(0, 0)  # so that it outlives a kill of the kit's whole group
    for descriptor in (0, 1, 2, *passed):
        os.close(descriptor)
    say(f"started {pid}")

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                ended, status = os.wait()
                if ended == pid:
                    say(f"ended {os.waitstatus_to_exitcode(status)}")

    reaper = threading.Thread(target=reap)
    reaper.start()
    with contextlib.suppress(OSError):
        os.read(link, 1)
    while reaper.is_alive():
        _kill_children(pid, in_own_session)
        reaper.join(BETWEEN_SWEEPS)


def _kill_children(first: int, in_own_session: bool) -> None:
    """Their own children are then adopted, and go in the next sweep."""
    if sys.platform != "linux":
        with contextlib.suppress(OSError):
            os.kill(-first if in_own_session else first, signal.SIGKILL)
        return
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            _state, parent, *_ = stat.read().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                os.kill(int(name), signal.SIGKILL)


if __name__ == "__main__":
    main()
