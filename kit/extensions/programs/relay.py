"""Passes a watched program's output on as it is. On the way it keeps the end, and counts the lines that are steps."""

from __future__ import annotations

import contextlib
import os
import re
import select
import stat
import subprocess
import sys
import threading
import time
from typing import IO

from kit.core.protocol.progress import IN_A_LOG
from kit.core.record.entries import Steps
from kit.core.record.words import Phase
from kit.core.units import KiB
from kit.running.process.launch import Launched, Streams
from kit.running.process.output import KEPT, quoted

OUTPUT, ERRORS = 1, 2
PIPE_SIZE, LONGEST_LINE = 64 * KiB, 64 * KiB
MOST_TIMED = 10_000  # steps get a row of the recording. Later ones are only counted, since a watch may last for weeks.


class Relay:
    def __init__(self, step_on: str | None) -> None:
        """A terminal or a file stays the program's own, unless its lines must be read, or nobody would see them."""
        self.count = 0  # of steps
        self._pattern = re.compile(step_on) if step_on else None
        self._lock = threading.Lock()
        self._times = [time.monotonic_ns()]  # of the start, and of each of the first steps
        self._taken = 0
        self._threads: list[threading.Thread] = []
        self._ends = {OUTPUT: b"", ERRORS: b""}
        self._began = {number: _status(number) for number in self._ends}

        must_be_read = self._pattern is not None or "ipykernel" in sys.modules
        output, errors = (
            subprocess.PIPE if must_be_read or _is_a_pipe(each) else None for each in self._began.values()
        )
        if output and _are_one(*self._began.values()):
            errors = subprocess.STDOUT  # so that its lines keep their order
        self.streams: Streams = (None, output, errors)

    def follow(self, launched: Launched) -> None:
        for number, pipe in ((OUTPUT, launched.stdout), (ERRORS, launched.stderr)):
            if pipe:
                self._threads.append(threading.Thread(target=self._pass_on, args=(launched, pipe, number), daemon=True))
                self._threads[-1].start()

    def _pass_on(self, launched: Launched, pipe: IO[bytes], number: int) -> None:
        """Once nobody reads, the pipe closes, so that the program finds that out as it would have."""
        pending = b""
        with pipe, contextlib.suppress(OSError):
            while chunk := pipe.read(PIPE_SIZE):
                self._ends[number] = (self._ends[number] + chunk[-KEPT:])[-KEPT:]
                if self._pattern:
                    *lines, pending = (pending[-LONGEST_LINE:] + chunk).split(b"\n")
                    self._count(self._pattern, lines)
                _write_all(number, chunk)
        launched.stop_reading(number)

    def _count(self, pattern: re.Pattern[str], lines: list[bytes]) -> None:
        matches = sum(1 for line in lines if pattern.search(line.decode(errors="replace").rstrip("\r")))
        with self._lock:
            self._times += [time.monotonic_ns()] * min(matches, MOST_TIMED - self.count)
            self.count += matches

    def take_steps(self) -> Steps | None:
        """Each is a new input, for all that the kit knows. Its time is that since the line before."""
        numbers = range(self._taken, len(self._times) - 1)
        self._taken = numbers.stop
        if not numbers:
            return None
        return Steps(Phase.WATCH, list(numbers), [self._times[k + 1] - self._times[k] for k in numbers], {})

    def finish(self) -> None:
        """Once the program has ended. A slow reader gets all that it printed."""
        for thread in self._threads:
            thread.join()

    def last_words(self) -> str:
        """Its complaints, if it made any. Nothing, if all of it is on the terminal already."""
        ends = [self._ends[number] or _end_of_file(number, self._began[number]) for number in (ERRORS, OUTPUT)]
        return next((quoted(end.decode(errors="replace")) for end in ends if end.strip()), "")


def _status(number: int) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.fstat(number)
    return None


def _is_a_pipe(status: os.stat_result | None) -> bool:
    return status is not None and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode))


def _are_one(one: os.stat_result | None, other: os.stat_result | None) -> bool:
    return bool(one and other and one.st_ino and os.path.samestat(one, other))  # Windows numbers no pipe


def _write_all(number: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(number, chunk) :]
        except BlockingIOError:
            select.select([], [number], [])


def _end_of_file(number: int, began: os.stat_result | None) -> bytes:
    if began is None or not stat.S_ISREG(began.st_mode):
        return b""
    with contextlib.suppress(OSError), open(f"/proc/self/fd/{number}", "rb") as file:
        file.seek(max(began.st_size, os.fstat(number).st_size - KEPT))
        return re.sub(rb"%s.*\n?" % IN_A_LOG.encode(), b"", file.read(KEPT))
    return b""
