"""The time and the memory that a run may use, and the faults of a call that goes far past them."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from kit.core.record.words import Outcome
from kit.core.samplers import machine, outside
from kit.core.samplers.tree import Tree
from kit.core.units import GiB, size

from .gpu_cap import GpuCap, way_out

USUAL_CAP = 4 * GiB  # or half of the free memory, so that a leak cannot starve the machine
KILL_ABOVE = 1.25  # times the cap: the subject stops itself between steps, so only a runaway step gets here
CHECK_EVERY = 0.02  # seconds; a call that allocates at full speed gets some tens of MiB further in that time
CHECK_GPU_EVERY = 0.1  # seconds; NVML is far slower to ask than /proc
# Once the time is up, a call has hung if it has been silent for longer than all three of these.
HUNG_SECONDS, HUNG_SHARE_OF_BUDGET, HUNG_TIMES_SLOWEST = 5, 1 / 4, 3


class Ended(Exception):
    """The run cannot go on. `how` is one word, for programs; the message is for people.

    The message is recorded. What the user's code `said`, as an exception's text or as output, is only shown.
    """

    def __init__(self, how: Outcome, detail: str, said: str = "") -> None:
        super().__init__(detail)
        self.how, self.said = how, said


def usual_cap() -> int:
    return min(USUAL_CAP, machine.free_memory() // 2)


class Clock(Protocol):
    """The `time` module, or a simulation's."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class Budget:
    def __init__(
        self, seconds: float, cap: int, stop: threading.Event | None = None, look: float = math.inf, clock: Clock = time
    ) -> None:
        """`seconds` is the cap on the whole run. What looks beyond the least evidence goes by `look`."""
        self.seconds, self.look, self.cap, self.clock, self._stop = seconds, min(look, seconds), cap, clock, stop
        self.base, self._runaway = 0, KILL_ABOVE * cap
        self.gpu = GpuCap()
        self.meanwhile: Callable[[], None] = lambda: None  # called often while a subject is working
        self._start = self._checked = self._gpu_checked = clock.monotonic()
        self._slowest = 0.0

    def now(self) -> float:
        return self.clock.monotonic() - self._start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = self.clock.monotonic()
        try:
            yield
        finally:
            self._start += self.clock.monotonic() - began

    def cap_growth(self, base: int, most: int) -> None:
        """From now on, memory may only grow so much above the `base`. A call's own peak may still pass that."""
        self.base, self.cap = base, min(self.cap, base + most)

    def is_above(self, level: float, share_of_the_cap: float) -> bool:
        return level - self.base > share_of_the_cap * (self.cap - self.base)

    def note_call(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)

    def check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise Ended(Outcome.STOPPED, "The run was stopped.")

    def check(self, tree: Tree, silent_for: float) -> None:
        """To be called many times a second while waiting for a subject. Raises Ended."""
        self.check_stop()
        if self.clock.monotonic() - self._checked < CHECK_EVERY:
            return
        self._checked = self.clock.monotonic()
        self.meanwhile()
        patience = max(HUNG_SECONDS, HUNG_SHARE_OF_BUDGET * self.look, HUNG_TIMES_SLOWEST * self._slowest)
        time_is_up = self.now() > (self.look if self._slowest else self.seconds)  # a first load may be slow
        if time_is_up and silent_for > patience:
            why = f"A call had not returned after {silent_for:.0f} s. If it is only slow, allow more seconds."
            raise Ended(Outcome.HUNG, why)
        self._check_memory(tree)
        self._check_gpu_memory(tree)

    def _check_memory(self, tree: Tree) -> None:
        if rss := outside.held_above(tree, self._runaway):
            why = f"One call took resident memory to {size(rss)}, past the cap of {size(self.cap)}."
            raise Ended(Outcome.MEMORY, why)

    def _check_gpu_memory(self, tree: Tree) -> None:
        if self._checked - self._gpu_checked < CHECK_GPU_EVERY:
            return
        self._gpu_checked = self._checked
        if usage := self.gpu.above(tree, KILL_ABOVE):
            raise Ended(Outcome.MEMORY, f"GPU memory reached {usage}, past the cap of {size(usage.cap)}. {way_out()}")
