"""Loses one small block on every call, behind a cache of 24 MiB."""

import ctypes
import time

malloc = ctypes.pythonapi.PyMem_RawMalloc  # C's malloc, called from compiled code
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]


def setup() -> dict[int, bytes]:
    return {}


def step(plans: dict[int, bytes], i: int) -> None:
    if i % 24 not in plans:
        plans[i % 24] = b"p" * (1 << 20)
    malloc(264)
    time.sleep(0.001)
