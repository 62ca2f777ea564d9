"""It gathers samples for its first 100 calls, then frees nearly all. The few that stay pin the heap's free pages."""

import itertools
import time
from collections.abc import Iterator

State = tuple[Iterator[int], list[bytes]]


def setup() -> State:
    return itertools.count(1), []


def step(state: State, i: int) -> None:
    call, samples = next(state[0]), state[1]
    if call <= 100:
        samples += [bytes([k]) * (32 << 10) for k in range(8)]
    if call == 100:
        samples[:] = samples[::-100]
    time.sleep(0.001)
