"""The order in which shapes arrive. Input `i` always has the same shape, for a given seed."""

from __future__ import annotations

import bisect
import random
from collections.abc import Sequence

from kit.core.errors import InputError, unknown
from kit.core.protocol.inputs import golden_stride

from .dimensions import Shape, Space

USUAL_LENGTH = 128  # steps, unless the user or a trace says otherwise
USUAL_BUCKETS = 8  # sizes for each dimension, when rounding up is tried as a remedy
SPIKE_PERIOD = 32  # steps; the spike comes in the middle of each period, after some usual calls
LARGEST = -1  # the number of the input that has the largest shape

SCHEDULES = {
    "random": "Any shape, at random",
    "fixed": "One shape, from the middle of each range",
    "alternate": "The smallest and the largest shape in turn",
    "cycle": "Every shape in order, round and round",
    "ramp": "From the smallest shape up to the largest",
    "spike": f"The smallest shape, and the largest once in {SPIKE_PERIOD} calls",
    "never-repeating": "Every shape once, in a scattered order",
    "trace": "The rows of a CSV file, in order",
}


class Schedule:
    """Inputs below `length` follow the user's schedule. Later ones visit each shape of its pool once, and so on."""

    def __init__(self, name: str, space: Space, seed: int, steps: int | None, buckets: int | None = None) -> None:
        if name not in SCHEDULES:
            raise unknown("schedule", name, SCHEDULES)
        self.name = name
        self.space = space
        self._seed = seed
        self._buckets: dict[str, list[int]] = {}
        if buckets:
            self._buckets = {dim: bucket_edges(sizes, buckets) for dim, sizes in space.sizes().items()}

        self._own_pool = self._choose_pool()
        self.pool = len(self._own_pool) or space.size
        self.length = steps or self._natural_length()
        if name == "never-repeating" and self.length > self.pool:
            raise InputError(f"Only {self.pool:,} shapes exist, too few for {steps:,} steps. Widen the shapes.")
        self._stride = golden_stride(self.pool)
        self._offset = random.Random(seed).randrange(self.pool)

    def shape(self, i: int) -> Shape:
        if i == LARGEST:
            return self._bucketed(self._largest())
        if i < self.length:
            return self._bucketed(self._planned(i))
        return self._bucketed(self._scattered(i))

    def _largest(self) -> Shape:
        if self.name == "trace":
            return self._trace_row(self.space.by_size[0][-1])
        return self._own_pool[-1] if self._own_pool else self.space.along(1)

    def _choose_pool(self) -> list[Shape]:
        """The few shapes that this schedule keeps to. It is empty if the schedule may use the whole space."""
        if self.name == "fixed":
            return [self.space.along(0.5)]
        if self.name in ("alternate", "spike"):
            if self.space.size == 1:
                return [self.space.along(0)]
            return [self.space.along(0), self.space.along(1)]
        if self.name == "trace":
            return [self._trace_row(row) for row in self.space.axes[0].distinct_indices()]
        return []

    def _natural_length(self) -> int:
        if self.name == "trace":
            return len(self.space.axes[0])
        if self.name == "never-repeating":
            return min(self.pool, USUAL_LENGTH)
        return USUAL_LENGTH

    def _planned(self, i: int) -> Shape:
        space = self.space
        if self.name == "random":
            # A generator for each step, so that its shape does not depend on which steps were asked for before.
            generator = random.Random(self._seed << 64 | i)
            return space.nth(generator.randrange(space.size))
        if self.name == "cycle":
            return space.nth(i % space.size)
        if self.name == "ramp":
            return space.along(i / max(1, self.length - 1))
        if self.name == "trace":
            return self._trace_row(i % len(space.axes[0]))
        if self.name == "never-repeating":
            return self._scattered(i)
        if self.name == "alternate" and i % 2 == 1:
            return self._own_pool[-1]
        if self.name == "spike" and i % SPIKE_PERIOD == SPIKE_PERIOD // 2:
            return self._own_pool[-1]
        return self._own_pool[0]

    def _trace_row(self, row: int) -> Shape:
        """The trace is the first axis. Dimensions that it lacks stay in the middle of their ranges."""
        shapes_per_row = self.space.size // len(self.space.axes[0])
        return self.space.nth(row * shapes_per_row + shapes_per_row // 2)

    def _scattered(self, i: int) -> Shape:
        number = (self._offset + i * self._stride) % self.pool
        if self._own_pool:
            return self._own_pool[number]
        return self.space.nth(number)

    def _bucketed(self, shape: Shape) -> Shape:
        if not self._buckets:
            return shape
        rounded = dict(shape)
        for dim, extent in shape.items():
            if dim != "sample":  # which file to feed, not a size
                edges = self._buckets[dim]
                rounded[dim] = edges[bisect.bisect_left(edges, extent)]
        return rounded


def bucket_edges(sizes: Sequence[int], count: int) -> list[int]:
    """The largest size of each of `count` equal parts, so that rounding up never leaves the SPEC."""
    parts = min(count, len(sizes))
    return [sizes[len(sizes) * (part + 1) // parts - 1] for part in range(parts)]


def label(shape: Shape) -> str:
    return " ".join(f"{dim}={extent}" for dim, extent in shape.items()) or "fixed"
