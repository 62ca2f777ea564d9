"""It keeps its latest 200 results in a ring buffer, which grows just like a leak until it is full."""

import time
from collections import deque


def setup() -> deque[bytes]:
    return deque(maxlen=200)


def step(recent: deque[bytes], i: int) -> None:
    recent.append(b"r" * (256 << 10))
    time.sleep(0.001)
