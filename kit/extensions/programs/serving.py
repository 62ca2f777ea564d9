"""Refuses a run whose requests are served by other processes than the measured ones, which would pass for steady."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

import psutil

from kit.core.errors import InputError
from kit.core.samplers.tree import WholeTree
from kit.core.wording import option

from .ports import Holder, destination_of, holder_of
from .program import Program

QUIET_SECONDS = 0.5  # for which the processes are timed with no requests
OVER_THE_QUIET = 2  # times the processor's time that they take anyway
LEAST_A_STEP = 2e-6  # seconds of the processor; waking up and reading a socket alone takes more
FEWEST_STEPS = 32  # fewer may all have gone to another worker, or into a client's own batch


def work_to_check(program: Program, url: str | None) -> Work | None:
    """None if the measured processes hold the port. Raises InputError if they cannot be the server."""
    program.tree.find_children(at_once=True)
    destination = destination_of(url) if url else None
    if destination is None:
        return Work(program.tree)
    holder = holder_of(destination, program.tree.own)
    if holder == Holder.MEASURED:
        return None
    if holder == Holder.ANOTHER or (holder == Holder.MAYBE_A_PROXY and program.is_ours):
        place = f"Port {destination.port}" if destination.is_here else "The address, which is not on this machine,"
        raise _wrong_process(f"{place} is served by a process that is not among the measured ones")
    return Work(program.tree)


def _wrong_process(cause: str) -> InputError:
    return InputError(
        f"{cause}, so the kit would judge the wrong memory. A launcher such as `docker run` has another process "
        f"start the server. Give the server's own command with {option('program')}, inside its container if it has "
        f"one. Or give the id of its first process with {option('pid')}, and its own address with {option('url')}."
    )


class Work:
    """Where the port settles nothing, as behind a proxy, the requests must keep the measured processes busy."""

    def __init__(self, tree: WholeTree) -> None:
        self._tree = tree
        self._used = self._seconds = 0.0
        self._steps = 0
        with self.timed():
            time.sleep(QUIET_SECONDS)
        self._quiet_share = self._used / self._seconds
        self._used = self._seconds = 0.0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        began, before = time.monotonic(), _processor_times(self._tree)
        yield
        self._used += sum(used - before.get(pid, 0) for pid, used in _processor_times(self._tree).items())
        self._seconds += time.monotonic() - began

    def check(self, more_steps: int) -> None:
        """Raises InputError."""
        self._steps += more_steps
        least = OVER_THE_QUIET * self._quiet_share * self._seconds + LEAST_A_STEP * self._steps
        if self._steps >= FEWEST_STEPS and self._used < least:
            raise _wrong_process(
                "The measured processes are not known to hold the client's port, and its requests made them no busier"
            )


def _processor_times(tree: WholeTree) -> dict[int, float]:
    times = {}
    for process in tree.members:
        with contextlib.suppress(OSError, psutil.Error):
            if psutil.LINUX:  # the clock of clock_getcpuclockid, since psutil's figure moves by 10 ms at a time
                times[process.pid] = time.clock_gettime(~process.pid << 3 | 2)
            else:
                times[process.pid] = sum(process.cpu_times()[:2])
    return times
