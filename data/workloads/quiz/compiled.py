"""It compiles a kernel for each input that it meets, and keeps them all in a table that outlives the model."""

import time

kernels: dict[int, bytes] = {}


def setup() -> None:
    pass


def step(state: None, i: int) -> None:
    if i not in kernels:
        kernels[i] = b"k" * (64 << 10)
    time.sleep(0.001)
