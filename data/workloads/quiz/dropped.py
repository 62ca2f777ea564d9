"""It compiles a kernel for each input that it meets, notes that it has done so, and loses the pointer to it."""

import ctypes
import time

malloc = ctypes.pythonapi.PyMem_RawMalloc  # C's malloc, called from compiled code
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
compiled = bytearray(1 << 20)  # a flag for each input


def setup() -> None:
    pass


def step(state: None, i: int) -> None:
    if not compiled[i % len(compiled)]:
        compiled[i % len(compiled)] = True
        ctypes.memset(malloc(64 << 10), ord("k"), 64 << 10)
    time.sleep(0.001)
