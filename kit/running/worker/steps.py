"""The measured loop. Nothing in it may grow with the steps, or the kit would find its own leak."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any, Protocol

from ...core.protocol.batch import Limits
from .calling import Callers
from .workloads import Workload


class StepSamplers(Protocol):
    columns: list[str]

    def step(self) -> tuple[int, ...]: ...

    def in_use(self, sample: tuple[int, ...]) -> int: ...

    def on_the_gpu(self, figures: dict[str, int | None]) -> int: ...

    def trim(self) -> bool: ...


class Loop:
    def __init__(self, workload: Workload, samplers: StepSamplers, channel: int, trim_each_step: bool) -> None:
        self._workload, self._samplers, self._channel = workload, samplers, channel
        self._trim_each_step = trim_each_step
        self._row = b"%d %d" + b" %d" * len(samplers.columns) + b"%s\t%s\n"
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def run(
        self, states: list[Any], callers: Callers | None, items: list[Any], laps: int, limits: Limits
    ) -> str | None:
        """Run the items `laps` times, on one caller for each state. Returns the limit that cut it short, if any."""
        self._deadline = perf_counter_ns() + limits.seconds * 1e9
        self._limits = limits
        self._used = self._samplers.in_use(self._samplers.step())
        self._gpu_limit = limits.more_on_the_gpu
        if self._gpu_limit < math.inf:
            self._gpu_limit += self._samplers.on_the_gpu(self._workload.figures(states[0]))
        self._cut: str | None = None
        if callers:
            queue = iter(items * laps)
            callers.run([functools.partial(self._serve_beside_others, state, queue) for state in states])
        else:
            for _ in range(laps):
                self._serve(states[0], iter(items))
        return self._cut

    def _serve_beside_others(self, state: Any, queue: Iterator[Any]) -> None:
        try:
            self._serve(state, queue)
        except BaseException:
            self._cut = "error"  # so that the others stop too
            raise

    def _serve(self, state: Any, queue: Iterator[Any]) -> None:
        make, step = self._workload.make, self._workload.step
        for item in queue:
            if self._cut:
                return
            argument = make(item)
            start = perf_counter_ns()
            outputs = step(state, argument)
            shapes = self._workload.finish(outputs)
            # One live output can pin a whole arena.
            outputs = argument = None
            if self._trim_each_step:
                self._samplers.trim()
            end = perf_counter_ns()
            if os.getpid() != self._pid:
                os._exit(0)  # a forked child that returned from step()
            with self._lock:
                self._report(state, item[0], start, end, shapes)

    def _report(self, state: Any, i: int, start: int, end: int, shapes: str) -> None:
        sample = self._samplers.step()
        figures = self._workload.figures(state)
        own = "".join([" null" if value is None else f" {value}" for value in figures.values()])
        # Written at once, so that a crash in the next step loses nothing.
        os.write(self._channel, self._row % (i, end - start, *sample, own.encode(), shapes.encode()))

        used = self._samplers.in_use(sample)
        # Stop if one more step like this one would pass the limit.
        if used > self._used and 2 * used - self._used > self._limits.memory:
            self._cut = "memory"
        # An arena on the GPU grows in a few large jumps, so there one step does not foretell the next.
        elif self._gpu_limit < math.inf and self._samplers.on_the_gpu(figures) > self._gpu_limit:
            self._cut = "GPU memory"
        elif end > self._deadline:
            self._cut = "time"
        elif self._lowest_free_descriptor() > self._limits.descriptors:
            self._cut = "descriptors"
        self._used = used

    def _lowest_free_descriptor(self) -> float:
        try:
            probe = os.dup(self._channel)
        except OSError:
            return float("inf")
        os.close(probe)
        return probe
