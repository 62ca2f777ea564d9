"""The time and the memory that a run may use, and the faults of a call that goes far past them."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from ..probes import machine, outside
from ..probes.tree import Tree
from ..record.words import Outcome
from ..units import GiB, size

USUAL_CAP = 4 * GiB  # or half of the free memory, so that a leak cannot starve the machine
KILL_ABOVE = 1.25  # times the cap: the subject stops itself between steps, so only a runaway step gets here
CHECK_EVERY = 0.02  # seconds; a call that allocates at full speed gets some tens of MiB further in that time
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


class Budget:
    def __init__(self, seconds: float, cap: int, stop: threading.Event | None = None) -> None:
        self.seconds, self.cap, self._stop = seconds, cap, stop
        self.meanwhile: Callable[[], None] = lambda: None  # called often while a subject is working
        self._start = self._checked = time.monotonic()
        self._slowest = 0.0

    def now(self) -> float:
        return time.monotonic() - self._start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._start += time.monotonic() - began

    def note_call(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)

    def check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise Ended(Outcome.STOPPED, "The run was stopped.")

    def check(self, tree: Tree, silent_for: float) -> None:
        """To be called many times a second while waiting for a subject. Raises Ended."""
        self.check_stop()
        if time.monotonic() - self._checked < CHECK_EVERY:
            return
        self._checked = time.monotonic()
        self.meanwhile()
        patience = max(HUNG_SECONDS, HUNG_SHARE_OF_BUDGET * self.seconds, HUNG_TIMES_SLOWEST * self._slowest)
        if self.now() > self.seconds and silent_for > patience:
            why = f"A call had not returned after {silent_for:.0f} s. If it is only slow, allow more seconds."
            raise Ended(Outcome.HUNG, why)
        self._check_memory(tree)

    def _check_memory(self, tree: Tree) -> None:
        if rss := outside.held_above(tree, KILL_ABOVE * self.cap):
            why = f"One call took resident memory to {size(rss)}, past the cap of {size(self.cap)}."
            raise Ended(Outcome.MEMORY, why)
