"""It appends every result to a history that nothing ever reads or empties."""

import time


def setup() -> list[bytes]:
    return []


def step(history: list[bytes], i: int) -> None:
    history.append(b"r" * (256 << 10))
    time.sleep(0.001)
