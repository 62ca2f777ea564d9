"""Its first load reads a library of kernels, which stays for the life of the process and serves every later load."""

import functools
import time


@functools.cache
def setup() -> bytes:
    return b"k" * (12 << 20)


def step(kernels: bytes, i: int) -> None:
    time.sleep(0.001)
