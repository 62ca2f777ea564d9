"""After a model failed on the kit's own guesses: which of the guessed sizes and values it does take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kit.core.protocol.inputs import Inputs
from kit.core.record.entries import Item

from .dimensions import Shape, Space

SIZES_TRIED, VALUES_TRIED = 8, 8  # of each dimension, spread over its range; and on the shape that worked


class OneItem(Inputs):
    """Whichever input is asked for, it is the `next` one."""

    next: Item

    def __init__(self) -> None:
        super().__init__(steps=1)

    def item(self, i: int) -> Item:
        return self.next


class Narrowed(NamedTuple):
    sizes: dict[str, list[int]]  # for each dimension that failed at some size: those that worked
    values: int | None  # the seed of the values that worked, if others failed

    def note(self, guessed: dict[str, Sequence[int]]) -> str:
        parts = [
            f"{dim} only at {', '.join(map(str, sizes))}, of the guessed {guessed[dim][0]} to {guessed[dim][-1]}"
            for dim, sizes in self.sizes.items()
        ]
        parts += ["one set of values, and no fresh ones"] * (self.values is not None)
        return f"The model failed on some of the kit's guesses, so the run has {'; '.join(parts)}."


def narrow(
    space: Space, guessed: dict[str, Sequence[int]], shape: Shape, seed: int, works: Callable[[Item], bool]
) -> Narrowed | None:
    """From a `shape` and a `seed` of values that worked, one thing is changed at a time. None if nothing fails."""

    def takes(changed: Shape, values: int = seed) -> bool:
        return works(Item(0, space.concrete({**shape, **changed}), values))

    if not takes({}):
        return None  # then it is no guess that fails
    has_any_values = all(takes({}, values) for values in range(VALUES_TRIED))
    kept = {}
    for dim, sizes in guessed.items():
        spread = np.linspace(0, len(sizes) - 1, min(SIZES_TRIED, len(sizes))).round().astype(int)
        tried = sorted({shape[dim], *(sizes[k] for k in spread)})
        worked = [size for size in tried if takes({dim: size})]
        if worked != tried:
            kept[dim] = worked
    return Narrowed(kept, None if has_any_values else seed) if kept or not has_any_values else None
