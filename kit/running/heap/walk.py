"""One walk of another process's heap, by the census program in kit/running/native."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from kit.core.protocol.census_source import NoCensus, NotNow
from kit.core.samplers import machine

from .copy import Copy
from .debugger import NO_RIGHT
from .kernel_roots import kernel_roots
from .ledgers import Ledger
from .libraries import Libraries, Mapping, mappings
from .pause import at_the_barrier, by_a_debugger

OLDEST_GLIBC = 27  # as a minor version. Any later one is tried, since the walk checks its own totals.
LIBC = re.compile(r"/libc(\.so\.6|-2\.\d+\.so)( \(deleted\))?$")
LIBC_BANNER = re.compile(rb"GNU C Library [^\n]*version 2\.(\d+)")
# Reading a device's memory can have effects. These only look like devices.
DEVICE = re.compile(r"/dev/(?!zero|shm/|hugepages/)|\[v(var|dso|syscall)|anon_inode:")
BLOCK = np.dtype([("start", "u8"), ("size", "i8"), ("lost", "u4"), ("digest", "u4")])  # as in census.c
ANY_NUMBER = 2**62
OF_THE_FREE_MEMORY = 1 / 2  # may go to a census; the process goes on growing meanwhile
FIRST_TO_BE_KILLED = "1000"  # as oom_score_adj


@dataclass(frozen=True)
class Walk:
    blocks: np.ndarray  # of BLOCK: the live ones, in order of address
    free_resident: int
    in_pools: int  # bytes of them that are Python's own, and not malloc's
    pause: float  # seconds
    ledger_live: int | None  # at the same moment
    copy: Copy  # which can be read only while the walk is open


def walk(
    program: Path,
    pid: int,
    harmless: int = ANY_NUMBER,
    ledger: Ledger | None = None,
    while_open: Callable[[Walk], object] = lambda walk: None,
) -> Walk:
    """Raises NoCensus. Without its `ledger`, the process is stopped as a debugger would stop it.

    Disguised pointers are only sought if more than `harmless` blocks look lost.
    """
    try:
        with contextlib.ExitStack() as stack:
            done = _walk(stack, program, pid, harmless, ledger)
            while_open(done)
            return done
    except PermissionError:
        raise NoCensus(NO_RIGHT) from None
    except ProcessLookupError:
        raise NoCensus("it has ended, or has become another program") from None
    except (OSError, psutil.Error) as error:
        raise NoCensus(f"its memory could not be read ({type(error).__name__})") from None


def _walk(stack: contextlib.ExitStack, program: Path, pid: int, harmless: int, ledger: Ledger | None) -> Walk:
    _check_glibc(pid)
    # Opened here, because only an ancestor may have the right to.
    memory, pagemap = _open(stack, f"/proc/{pid}/mem"), _open(stack, f"/proc/{pid}/pagemap")
    resident = psutil.Process(pid).memory_info()
    room = max(0, int(OF_THE_FREE_MEMORY * machine.free_memory(pid)))
    arguments = (pid, memory, pagemap, resident.rss - resident.shared, room, harmless)
    walker = stack.enter_context(
        subprocess.Popen(
            [program, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=(memory, pagemap),
            start_new_session=True,  # so that Ctrl-C is the kit's to handle
        )
    )
    stack.callback(walker.kill)
    with contextlib.suppress(OSError):
        Path(f"/proc/{walker.pid}/oom_score_adj").write_text(FIRST_TO_BE_KILLED)
    assert walker.stdin
    _expect(walker, "ready")
    with at_the_barrier(ledger) if ledger else by_a_debugger(pid) as paused:
        regions = mappings(pid)
        lines = _region_lines(regions) + [f"root {value:x}" for value in paused.registers + kernel_roots(pid)]
        walker.stdin.write("\n".join([*lines, "end\n"]).encode())
        walker.stdin.flush()
        _expect(walker, "copied")
        ledger_live = _live_in(ledger) if ledger else None
    pause = time.monotonic() - paused.began
    try:
        free_resident, in_pools, count = map(int, _expect(walker, "done").split())
    except NoCensus:
        if paused.is_of_all:
            raise
        raise NotNow("one of its threads was in a system call that a pause could have cut short") from None
    made = Copy(walker, functools.cache(lambda: Libraries(pid, regions)), paused.registers)
    return Walk(made.take(BLOCK, count), free_resident, in_pools, pause, ledger_live, made)


def _open(stack: contextlib.ExitStack, path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor


def _expect(walker: subprocess.Popen[bytes], wanted: str) -> str:
    assert walker.stdout
    word, _, rest = walker.stdout.readline().decode().strip().partition(" ")
    if word == "failed":
        raise NoCensus(rest)
    if word != wanted:
        raise NoCensus("the walk of its heap was cut off")
    return rest


def _region_lines(regions: list[Mapping]) -> list[str]:
    lines = []
    for mapping in regions:
        is_shared = mapping.rights.endswith("s")
        is_writable = "w" in mapping.rights
        if not mapping.rights.startswith("r") or DEVICE.match(mapping.path) or (is_shared and not is_writable):
            continue
        is_libc_data = is_writable and LIBC.search(mapping.path) is not None
        is_file = mapping.path.startswith("/")
        lines.append(f"region {mapping.start:x} {mapping.end:x} {is_shared:d} {is_libc_data:d} {is_file:d}")
    return lines


def _check_glibc(pid: int) -> None:
    libraries = [mapping.path for mapping in mappings(pid) if LIBC.search(mapping.path)]
    if not libraries:
        raise NoCensus("it does not use glibc as a shared library")
    path = f"/proc/{pid}/root{libraries[0]}"
    status = os.stat(path)
    minor = _banner_minor(_Library(path, status.st_ino, status.st_mtime_ns))
    if minor < OLDEST_GLIBC:
        raise NoCensus(f"the census needs glibc 2.{OLDEST_GLIBC} or later, and this is 2.{minor}")


class _Library(NamedTuple):
    path: str
    inode: int
    changed: int


@functools.lru_cache(16)
def _banner_minor(library: _Library) -> int:
    banner = LIBC_BANNER.search(Path(library.path).read_bytes())
    if banner is None:
        raise NoCensus("its C library does not give its version")
    return int(banner[1])


def _live_in(ledger: Ledger) -> int:
    allocated, freed, *_ = ledger.totals()
    return allocated - freed
