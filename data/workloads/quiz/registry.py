"""Every load puts its weights in a global registry, and teardown forgets to take them out."""

import time

registry: list[bytes] = []


def setup() -> bytes:
    registry.append(b"w" * (12 << 20))
    return registry[-1]


def step(weights: bytes, i: int) -> None:
    time.sleep(0.001)
