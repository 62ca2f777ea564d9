"""Python keeps objects of up to 512 bytes in pools of its own, which malloc's figures leave out."""

from __future__ import annotations

import ctypes
import functools
import platform
import re
import sys
from typing import Any, NamedTuple

LONGEST_REPORT = 1 << 14  # bytes; it has about a hundred lines
LIVE = re.compile(rb"# bytes in allocated blocks\s*=\s*([\d,]+)")
TAKEN = re.compile(rb"bytes/arena\s*=\s*([\d,]+)")


class Pools(NamedTuple):
    live: int
    taken: int  # from the system


def can_be_read() -> bool:
    return platform.libc_ver()[0] == "glibc"


def read() -> Pools:
    """Python only prints these figures, to C's `stderr`. That stream is swapped meanwhile, and descriptor 2 is not."""
    libc, text, stream = _stream_into_memory()
    stderr = ctypes.c_void_p.in_dll(libc, "stderr")
    libc.rewind(stream)
    own = stderr.value
    try:
        stderr.value = stream.value
        sys._debugmallocstats()
    finally:
        stderr.value = own
    libc.fflush(stream)
    return Pools(_figure(LIVE, text.raw), _figure(TAKEN, text.raw))


@functools.cache
def _stream_into_memory() -> tuple[Any, ctypes.Array[ctypes.c_char], ctypes.c_void_p]:
    """It is never closed, since another thread may have picked it up."""
    libc, text = ctypes.CDLL(None), ctypes.create_string_buffer(LONGEST_REPORT)
    libc.fmemopen.restype = ctypes.c_void_p
    return libc, text, ctypes.c_void_p(libc.fmemopen(text, ctypes.c_size_t(LONGEST_REPORT), b"w"))


def _figure(pattern: re.Pattern[bytes], report: bytes) -> int:
    """A Python that gives its objects to malloc prints none."""
    found = pattern.search(report)
    return int(found[1].replace(b",", b"")) if found else 0
