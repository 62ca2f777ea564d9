"""The order in which shapes arrive. Input `i` always has the same shape, for a given seed."""

from __future__ import annotations

import bisect
import math
import random
from collections.abc import Sequence

from ..errors import InputError, unknown
from .dimensions import Shape, Space

SCHEDULES = {
    "random": "Any shape, at random",
    "fixed": "One shape, from the middle of each range",
    "alternate": "The smallest and the largest shape in turn",
    "cycle": "Every shape in order, round and round",
    "ramp": "From the smallest shape up to the largest",
    "spike": "The smallest shape, and the largest once in 32 calls",
    "never-repeating": "Every shape once, in a scattered order",
    "trace": "The rows of a CSV file, in order",
}
USUAL_LENGTH, USUAL_BUCKETS = 128, 8


class Schedule:
    """Inputs below `length` follow the user's schedule. Later ones visit each shape of its pool once, and so on."""

    def __init__(self, name: str, space: Space, seed: int, steps: int | None, buckets: int | None = None) -> None:
        if name not in SCHEDULES:
            raise unknown("schedule", name, SCHEDULES)
        self.name, self.space, self._seed = name, space, seed
        self._buckets = {dim: bucket_edges(sizes, buckets) for dim, sizes in space.sizes().items()} if buckets else {}
        self._few: list[Shape] = []
        if name == "fixed":
            self._few = [space.along(0.5)]
        elif name in ("alternate", "spike"):
            self._few = [space.along(0), space.along(1)][: space.size]
        elif name == "trace":
            self._few = [dict(shape) for shape in dict.fromkeys(tuple(space.nth(k).items()) for k in self._distinct())]
        self.pool = len(self._few) or space.size
        natural = {"trace": len(space.axes[0]) if space.axes else 1, "never-repeating": min(self.pool, USUAL_LENGTH)}
        self.length = steps or natural.get(name, USUAL_LENGTH)
        if name == "never-repeating" and self.length > self.pool:
            raise InputError(f"Only {self.pool:,} shapes exist, too few for {steps:,} steps. Widen the shapes.")
        # Stepping by the golden ratio spreads any run of steps evenly over the pool.
        self._stride = max(1, self.pool * 618 // 1000)
        while math.gcd(self._stride, self.pool) > 1:
            self._stride += 1
        self._offset = random.Random(seed).randrange(self.pool)

    def _distinct(self) -> list[int]:
        rest = self.space.size // len(self.space.axes[0])
        return [row * rest + rest // 2 for row in {key: k for k, key in enumerate(self.space.axes[0].rows)}.values()]

    def shape(self, i: int) -> Shape:
        shape = self._planned(i) if i < self.length else self._scattered(i)
        if not self._buckets:
            return shape
        edges = self._buckets
        return {
            dim: v if dim == "sample" else edges[dim][bisect.bisect_left(edges[dim], v)] for dim, v in shape.items()
        }

    def _planned(self, i: int) -> Shape:
        space = self.space
        if self.name == "random":
            return space.nth(random.Random(self._seed << 64 | i).randrange(space.size))
        if self.name == "cycle":
            return space.nth(i % space.size)
        if self.name == "ramp":
            return space.along(i / max(1, self.length - 1))
        if self.name == "trace":
            # Dimensions that the trace lacks stay in the middle of their ranges.
            rest = space.size // len(space.axes[0])
            return space.nth(i % len(space.axes[0]) * rest + rest // 2)
        if self.name == "never-repeating":
            return self._scattered(i)
        return self._few[-1 if (i % 32 == 16 if self.name == "spike" else i % 2) else 0]

    def _scattered(self, i: int) -> Shape:
        number = (self._offset + i * self._stride) % self.pool
        return self._few[number] if self._few else self.space.nth(number)


def bucket_edges(sizes: Sequence[int], count: int) -> list[int]:
    """The largest size of each of `count` equal parts, so that rounding up never leaves the SPEC."""
    parts = min(count, len(sizes))
    return [sizes[len(sizes) * (part + 1) // parts - 1] for part in range(parts)]


def label(shape: Shape) -> str:
    return " ".join(f"{dim}={extent}" for dim, extent in shape.items()) or "fixed"
