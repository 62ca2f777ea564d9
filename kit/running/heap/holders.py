"""What grew between two censuses, and what holds it.

A block retains itself and all that lies below it in the tree. A holder is an old object, or a global, that retains more
than it did, beyond what the holders below it gained. So a ring that only replaces its entries holds no growth.
"""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from kit.core.record.entries import FEW_BLOCKS, UNNAMED, Held, Holder, Objects, largest_first, merged
from kit.core.units import KiB

from .copy import PYTHON
from .paths import Attribute, Paths, Step, global_at
from .snapshot import Baseline, Snapshot

# An object that gained less than this share of the growth, or than these bytes, counts with the holder above it.
LEAST_SHARE, LEAST_GAIN = 1 / 50, KiB
DEEPEST = 24  # holders, one below the other. A linked list that grows at its end has one for each entry.
MOST_KINDS = 200  # whose names are looked up
VIEWED = ("numpy.ndarray",)  # one of these that is held by another is the base of a view
UNHELD = ""  # as the key of what no root leads to
SLIGHT = 1 / 16  # of the least gain

Key = int | str  # a block, or the name of a global


def held(now: Snapshot, before: Baseline | None, is_lost: np.ndarray) -> Held:
    lost = objects_in(now, np.flatnonzero(is_lost))
    if before is None:
        return Held(0, 0, [], lost)
    growth = int(now.blocks["size"].sum() - before.blocks["size"].sum())
    return Held(0, growth, Growth(now, before, growth).holders() if growth > 0 else [], lost)


class Growth:
    def __init__(self, now: Snapshot, before: Baseline, total: int) -> None:
        # An arena's few new pieces must not hide a cache of many small entries.
        without_stairs = total - int(np.sort(now.blocks["size"][~now.is_old])[-FEW_BLOCKS:].sum())
        self._now, self._before, self._least = now, before, max(LEAST_GAIN, LEAST_SHARE * without_stairs)
        self._gained = now.tree.retained - now.retained_before
        is_holder = now.is_old & now.is_object & (self._gained >= self._least)
        self._holders = self._upper(np.flatnonzero(is_holder), now.nearest(is_holder))
        is_holder[:] = False
        is_holder[self._holders] = True
        self._changed = np.flatnonzero(~now.is_unchanged)
        self._homes = now.nearest(is_holder)  # for each block, its holder or else its top
        self._is_holder = is_holder

    def _upper(self, holders: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        above = holders
        for _ in range(DEEPEST):
            parents = np.where(above < 0, -1, self._now.tree.parents[above])
            above = np.where(parents < 0, -1, nearest[parents])
        return np.asarray(holders[above < 0])

    def holders(self) -> list[Holder]:
        now, paths = self._now, Paths(self._now)
        gains, shares = self._gains_and_shares()
        found: list[tuple[list[Step], int | None, float, np.ndarray]] = []
        for key, share in shares.items():
            # Old blocks can change their parent, as when a stale pointer goes. That is no growth.
            gain = min(gains[key], float(now.blocks["size"][share].sum()))
            if gain < self._least:
                continue
            if isinstance(key, str):
                found.append(([key] if key else [], None, gain, share))
            else:
                found.append((*self._path(paths, key, gain, share), gain, share))
        shown = paths.shown([path for path, *_ in found])
        return merged(self._holder(path, *each[1:]) for path, each in zip(shown, found, strict=True))

    def _path(self, paths: Paths, holder: int, gain: float, share: np.ndarray) -> tuple[list[Step], int]:
        """On to the object that is made anew each time, as in `self.text += line`, if it has a name."""
        now = self._now
        is_heir = now.is_object[share] & (now.object_above[share] == holder) & (now.tree.retained[share] >= gain / 2)
        for heir in share[is_heir & ~now.is_old[share]][:1].tolist():
            longer = paths.to(heir)
            if longer and (isinstance(longer[-1], Attribute) or not paths.to(holder)):
                return longer, heir
        return paths.to(holder), holder

    def _holder(self, path: list[str], block: int | None, gain: float, share: np.ndarray) -> Holder:
        now = self._now
        objects = objects_in(now, share[~now.is_old[share]] if not now.is_old[share].all() else share)
        if block is None or now.roles[block] != PYTHON:
            return Holder(path, round(gain), objects)
        entries = share[(now.object_above[share] == block) & (now.roles[share] == PYTHON) & ~now.is_old[share]]
        heaviest = int(np.argmax(np.bincount(now.kinds[entries], now.tree.retained[entries], minlength=1)))
        length = now.types.length(now.address(block))
        return Holder(path, round(gain), objects, now.class_of(block), length, now.class_of_kind(heaviest))

    def _gains_and_shares(self) -> tuple[dict[Key, float], dict[Key, np.ndarray]]:
        """For each holder, the bytes that it gained, and the blocks below it that are new or have changed."""
        now, homes = self._now, self._homes[self._changed]
        gains: dict[Key, float] = defaultdict(float, {UNHELD: now.unheld - self._before.unheld})
        roots = dict.fromkeys(now.tree.tops["block"].tolist(), UNNAMED) | self._globals(gains, homes)
        for holder in self._holders.tolist():
            parent = now.tree.parents[holder]
            above = holder if parent < 0 else int(self._homes[parent])
            gains[holder] += self._gained[holder]
            gains[above if parent >= 0 and self._is_holder[above] else roots.get(above, UNHELD)] -= self._gained[holder]

        different, of_block = np.unique(homes, return_inverse=True)
        keys = [home if self._is_holder[home] else roots.get(home, UNHELD) for home in different.tolist()]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        of_block = np.array([numbers[key] for key in keys], int)[of_block]
        gains[UNNAMED] += self._sum(now.tree.tops, now.tree.retained) - self._sum(
            self._before.tops, self._before.retained
        )
        return gains, {key: self._changed[of_block == k] for key, k in numbers.items() if gains[key] >= self._least}

    def _globals(self, gains: dict[Key, float], homes: np.ndarray) -> dict[int, str]:
        """Adds what they gained, and gives the one that points to each top. Only libraries that matter are read."""
        now, before = self._now, self._before
        names: dict[int, str] = {}
        changed = np.bincount(homes, now.blocks["size"][self._changed], len(now.blocks))
        for stretch in now.globals:
            later, earlier = (
                tops[(tops["place"] >= stretch.start) & (tops["place"] < stretch.end)]
                for tops in (now.tree.tops, before.tops)
            )
            if changed[later["block"]].sum() < self._least:
                continue
            for tops, retained, sign in ((earlier, before.retained, -1), (later, now.tree.retained, 1)):
                symbols = stretch.symbols_at(tops["place"])
                sums = np.bincount(symbols + 1, retained[tops["block"]])  # the first is of those with no symbol
                # A large library has thousands, and one that holds so little cannot have gained enough.
                for symbol in (np.flatnonzero(sums >= SLIGHT * self._least) - 1).tolist():
                    name, own = global_at(stretch, symbol), tops[symbols == symbol]
                    gains[name] += sign * self._sum(own, retained)
                    gains[UNNAMED] -= sign * self._sum(own, retained)
                    names |= dict.fromkeys(own["block"].tolist() if sign > 0 else (), name)
        return names

    @staticmethod
    def _sum(tops: np.ndarray, retained: np.ndarray) -> float:
        return float(retained[tops["block"]].sum(dtype=float))


def objects_in(now: Snapshot, chosen: np.ndarray) -> list[Objects]:
    """By class. A block that has none counts with the object among them that holds it, and if it can a Python one."""
    if not len(chosen):
        return []
    sizes, kinds = now.blocks["size"][chosen], now.kinds[chosen]
    heaviest = np.argsort(-np.bincount(kinds, now.tree.retained[chosen]))[:MOST_KINDS]
    names = {kind: now.class_of_kind(kind) for kind in np.intersect1d(heaviest, kinds).tolist()}
    has_class = np.isin(kinds, [kind for kind, name in names.items() if name])

    owners = np.full(len(chosen), -1)
    for may_own in (has_class, has_class & (now.roles[chosen] == PYTHON)):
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
