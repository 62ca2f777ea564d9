"""It keeps a plan for each input that it meets, and never drops one."""

import time


def setup() -> dict[int, bytes]:
    return {}


def step(plans: dict[int, bytes], i: int) -> None:
    if i not in plans:
        plans[i] = b"p" * (256 << 10)
    time.sleep(0.001)
