"""The file in which one process of a program keeps its ledger. kit/native/ledger.h has the same layout."""

from __future__ import annotations

import ctypes
import mmap
from ctypes import c_char, c_uint8, c_uint64

SLOTS, WORDS_IN_A_SLOT, COUNTERS = 512, 8, 4
SIZE_STEP, SIZE_CLASSES, FRAMES, SAMPLES = 16, 4096, 24, 2048
RUN_PYTHON, TRIM = range(2)
NOT_TRACING, TRACING, ONLY_FREES = range(3)


class Sample(ctypes.Structure):
    _fields_ = [
        ("key", c_uint64),
        ("size", c_uint64),
        ("weight", c_uint64),
        ("frames", c_uint64 * FRAMES),
        ("python", c_char * 3880),
    ]


class Page(ctypes.Structure):
    _fields_ = [
        ("slots", c_uint64 * (SLOTS * WORDS_IN_A_SLOT)),
        ("address", c_uint64),
        ("footprint", c_uint64),
        ("asked", c_uint64),
        ("answered", c_uint64),
        ("command", c_uint64),
        ("tracing", c_uint64),
        ("python_signal", c_uint64),
        ("python_file", c_uint64),
        ("code", c_char * 4096),
        ("is_traced", c_uint8 * SIZE_CLASSES),
        ("samples", Sample * SAMPLES),
    ]

    @classmethod
    def open(cls, path: str) -> Page:
        with open(path, "r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    def totals(self) -> list[int]:
        """Bytes allocated and freed, and then blocks."""
        words = memoryview(self.slots).cast("B").cast("Q")
        return [sum(words[k::WORDS_IN_A_SLOT]) for k in range(COUNTERS)]
