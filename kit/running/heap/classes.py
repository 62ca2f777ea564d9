"""Counts blocks by their class."""

from __future__ import annotations

from collections import Counter

import numpy as np

from kit.core.record.entries import Objects, largest_first

from .copy import PYTHON
from .snapshot import Snapshot

MOST_KINDS = 200  # whose names are looked up
VIEWED = ("numpy.ndarray",)  # one of these that is held by another is the base of a view


def objects_in(now: Snapshot, chosen: np.ndarray) -> list[Objects]:
    """By class. A block that has none counts with the object among them that holds it, and if it can a Python one."""
    if not len(chosen):
        return []
    sizes, kinds = now.blocks["size"][chosen], now.kinds[chosen]
    heaviest = np.argsort(-np.bincount(kinds, now.tree.retained[chosen]))[:MOST_KINDS]
    names = {kind: now.class_of_kind(kind) for kind in np.intersect1d(heaviest, kinds).tolist()}
    has_class = np.isin(kinds, [kind for kind, name in names.items() if name])

    # An integer may be a block's address, but nobody would know the block by that.
    is_telling = has_class & ~now.are_of_family(chosen, "int")
    owners = np.full(len(chosen), -1)
    for may_own in (is_telling, is_telling & (now.roles[chosen] == PYTHON)):
        is_end = np.ones(len(now.blocks), bool)
        is_end[chosen[~may_own]] = False
        at = np.searchsorted(chosen, above := now.nearest(is_end)[chosen]).clip(max=len(chosen) - 1)
        owners = np.where((chosen[at] == above) & may_own[at], at, owners)
    owners[has_class] = np.flatnonzero(has_class)

    counts: Counter[str] = Counter()
    amounts: Counter[str] = Counter()
    with_parts = np.bincount(owners[owners >= 0], sizes[owners >= 0], len(chosen))
    is_base = now.kinds[now.tree.parents[chosen]] == kinds
    for kind, name in names.items():
        for label, are in _labels(name, (kinds == kind) & has_class, is_base):
            counts[label] += int(are.sum())
            amounts[label] += int(with_parts[are].sum())
    for size, count in zip(*np.unique(sizes[owners < 0], return_counts=True), strict=True):
        counts[f"block of {size:,} B"], amounts[f"block of {size:,} B"] = int(count), int(size * count)
    return largest_first(Objects(type=name, count=counts[name], bytes=amounts[name]) for name in +counts)


def _labels(name: str, are: np.ndarray, is_base: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if name in VIEWED:
        return [(name, are & ~is_base), (f"{name} (the base of a view)", are & is_base)]
    return [(name, are)]
