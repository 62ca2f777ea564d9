"""What grew between two censuses, and what holds it.

A holder is an old object, or a global, that has more below it in the tree than it had, beyond what the holders below it
gained. So a ring that only replaces its entries holds no growth. Its bytes are those that letting go would free.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kit.core.record.entries import FEW_BLOCKS, UNNAMED, Held, Holder, merged
from kit.core.units import KiB, MiB

from .classes import objects_in
from .copy import CPP, PYTHON, WORD
from .dominance import Dominance
from .paths import MOST_OBJECTS, Attribute, Paths, Step, global_at
from .snapshot import Baseline, Snapshot

# An object that gained less than this share of the growth, or than these bytes, counts with the holder above it.
LEAST_SHARE, LEAST_GAIN = 1 / 50, KiB
UNHELD = ""  # as the key of what no root leads to
SLIGHT = 1 / 16  # of the least gain
WORTH_A_CHECK = (
    1 / 12
)  # of the growth. A holder with less is never shown, so it need not be known what else holds that.
WEAK_ENTRIES = 1 / 3  # of a table's keys and values together
LRU_CACHE = "functools._lru_cache_wrapper"
CALLBACK = 5 * WORD  # atexit keeps a function, a tuple and a dict in a plain block, to which malloc may add two words
LARGE_CONTAINER, MOST_LARGE = MiB, 4

Key = int | str  # a block, or the name of a global


def held(now: Snapshot, before: Baseline | None, is_lost: np.ndarray) -> Held:
    lost = objects_in(now, np.flatnonzero(is_lost))
    if before is None:
        return Held(0, 0, [], lost, _large_containers(now))
    growth = int(now.blocks["size"].sum() - before.blocks["size"].sum())
    holders, in_weak_tables = Growth(now, before, growth).holders() if growth > 0 else ([], 0)
    return Held(0, growth - in_weak_tables, holders, lost)


def _large_containers(now: Snapshot) -> list[Holder]:
    """With nothing to compare with. A cache that has filled already may be known among these by its size."""
    large = np.flatnonzero((now.tree.retained >= LARGE_CONTAINER) & (now.roles == PYTHON))
    is_outer = np.isin(large, now.object_above[large])
    inner = sorted(large[~is_outer].tolist(), key=lambda block: -now.tree.retained[block])[:MOST_OBJECTS]
    blocks = [each for each in inner if (now.types.length(now.address(each)) or 0) > FEW_BLOCKS][:MOST_LARGE]
    paths = Paths(now)
    return [
        Holder(path, round(now.tree.retained[block]), [], now.class_of(block), now.types.length(now.address(block)))
        for block, path in zip(blocks, paths.shown(list(map(paths.to, blocks))), strict=True)
        if path and now.address(block) not in now.modules
    ]


class Found(NamedTuple):
    key: Key
    path: list[Step]
    block: int | None  # that the path leads to
    gain: float
    share: np.ndarray  # the blocks below it that are new or have changed


class Growth:
    def __init__(self, now: Snapshot, before: Baseline, total: int) -> None:
        # An arena's few new pieces must not hide a cache of many small entries.
        without_stairs = total - int(np.sort(now.blocks["size"][~now.is_old])[-FEW_BLOCKS:].sum())
        self._now, self._before, self._least = now, before, max(LEAST_GAIN, LEAST_SHARE * without_stairs)
        self._gained = now.tree.retained - now.retained_before
        self._new_of_kind = np.bincount(now.kinds[~now.is_old], minlength=len(now.table))
        is_holder = now.is_old & now.is_object & (self._gained >= self._least)
        self._holders = self._upper(np.flatnonzero(is_holder))
        is_holder[:] = False
        is_holder[self._holders] = True
        self._changed = np.flatnonzero(~now.is_unchanged)
        self._homes = now.nearest(is_holder)  # for each block, its holder or else its top
        self._is_holder, self._total = is_holder, total
        self._paths = Paths(now)
        self._tops: dict[int, str] = {}  # for each top, the global that points to it

    def _upper(self, holders: np.ndarray) -> np.ndarray:
        """Each link of a chain gains what its later links do. But the chain is held by what keeps its start."""
        now, above = self._now, holders
        is_in_a_chain = np.zeros(len(holders), bool)
        for _ in range(MOST_OBJECTS - 1):  # and a longer way has no name
            is_in_a_chain[above >= 0] |= now.are_links(above[above >= 0]) & self._is_long(above[above >= 0])
            above = np.where(above < 0, -1, now.object_above[above])
        return np.asarray(holders[(above < 0) & ~is_in_a_chain])

    def _is_long(self, links: np.ndarray) -> np.ndarray:
        """A tree of modules has links too, but no new ones."""
        return np.asarray(self._new_of_kind[self._now.kinds[links]] > FEW_BLOCKS)

    def holders(self) -> tuple[list[Holder], int]:
        """And what weak tables gained beside them. Those only follow what others keep, unless they alone grew."""
        found = self._found()
        strong = [each for each in found if not self._is_a_weak_table(each)] or found
        dominance = Dominance(self._now, self._paths)
        paths = self._paths.shown([each.path for each in strong])
        holders = [
            self._checked(self._holder(each, path), each, dominance) for each, path in zip(strong, paths, strict=True)
        ]
        return merged(holders), round(sum(each.gain for each in found) - sum(each.gain for each in strong))

    def _found(self) -> list[Found]:
        gains, shares = self._gains_and_shares()
        found = []
        for key, share in shares.items():
            # Old blocks can change their parent, as when a stale pointer goes. That is no growth.
            gain = min(gains[key], float(self._now.blocks["size"][share].sum()))
            if gain < self._least:
                continue
            name: list[Step] = [key] if isinstance(key, str) and key else []
            path, block = (name, None) if isinstance(key, str) else self._path(key, gain, share)
            found.append(Found(key, ["atexit"] if self._are_callbacks(share) else path, block, gain, share))
        return found

    def _path(self, holder: int, gain: float, share: np.ndarray) -> tuple[list[Step], int | None]:
        """On to the object that is made anew each time, as in `self.text += line`, if it has a name."""
        now, paths = self._now, self._paths
        is_heir = now.is_object[share] & (now.object_above[share] == holder) & (now.tree.retained[share] >= gain / 2)
        for heir in share[is_heir & ~now.is_old[share]][:1].tolist():
            longer = paths.to(heir)
            if longer and (isinstance(longer[-1], Attribute) or not paths.to(holder)):
                return longer, heir
        return paths.to(holder), holder

    def _are_callbacks(self, share: np.ndarray) -> bool:
        """Whether an array of the interpreter's own leads to them."""
        now = self._now
        objects = share[(now.roles[share] == PYTHON) & (now.tree.parents[share] >= 0)]
        parents = now.tree.parents[objects]
        is_plain = (now.roles[parents] != PYTHON) & (now.roles[now.object_above[parents]] != PYTHON)
        records = np.unique(parents[is_plain & (now.blocks["size"][parents] <= CALLBACK)])
        if len(records) <= FEW_BLOCKS or 2 * now.tree.retained[records].sum() < now.blocks["size"][share].sum():
            return False
        arguments = now.copy.word(int(now.blocks["start"][records[-1]]) + WORD)
        return now.types.bare_name(now.types.type_of(arguments)) == "tuple"

    def _is_a_weak_table(self, found: Found) -> bool:
        """By its class, or by its entries, since a stale word may have led to its dict first."""
        now, block = self._now, found.block
        if block is None:
            return False
        entries = found.share[(now.object_above[found.share] == block) & (now.roles[found.share] == PYTHON)]
        has_weak_entries = len(entries) > FEW_BLOCKS and now.is_weak[now.kinds[entries]].mean() > WEAK_ENTRIES
        around = [block, now.above(block), now.above(now.above(block))]
        return bool(has_weak_entries or now.is_weak_table[now.kinds[around]].any())

    def _holder(self, found: Found, path: list[str]) -> Holder:
        now, block, share = self._now, found.block, found.share
        objects = objects_in(now, share[~now.is_old[share]] if not now.is_old[share].all() else share)
        holder = Holder(path, round(found.gain), objects, is_unheld=found.key == UNHELD)
        if block is None:
            is_a_librarys = found.key != UNHELD and self._paths.starts_in_a_library(int(self._homes[share[0]]))
            return replace(holder, is_a_librarys=is_a_librarys and path != ["atexit"])
        holder = replace(holder, is_a_librarys=self._paths.is_a_librarys(block))
        if now.roles[block] != PYTHON:
            return holder
        entries = share[(now.object_above[share] == block) & (now.roles[share] == PYTHON) & ~now.is_old[share]]
        heaviest = int(np.argmax(np.bincount(now.kinds[entries], now.tree.retained[entries], minlength=1)))
        kind = LRU_CACHE if now.class_of(now.above(block)) == LRU_CACHE else now.class_of(block)
        length = now.types.length(now.address(block))
        return replace(holder, type=kind, entries=length, entry_type=now.class_of_kind(heaviest))

    def _checked(self, holder: Holder, found: Found, dominance: Dominance) -> Holder:
        """With what else must let go, and without the bytes that would stay even then."""
        if not holder.path or found.gain < WORTH_A_CHECK * self._total:
            return holder
        if found.block is None:
            is_inside = np.isin(self._homes, [top for top, name in self._tops.items() if name == found.key])
        elif (start := self._start_of_a_chain(found.block)) == found.key and not self._is_an_entry(start):
            is_inside = self._homes == start
        else:  # a variable is all that was named, and another may have the same object
            is_inside = self._now.nearest(np.arange(len(self._homes)) == start) == start
        sharing = dominance.of(found.path, is_inside, found.share)
        partners = [path for path in self._paths.shown(sharing.partners) if path != holder.path]
        if partners and sharing.is_entry_by_entry and self._is_a_native_chain(found.share):
            return replace(holder, path=partners[0], partners=partners[1:])  # a plain pointer to the newest entry
        if sharing.retained < 1 / 2:
            return replace(holder, path=[])  # most is held by something that has no name, so this may be a bystander
        return replace(holder, bytes=round(holder.bytes * sharing.retained), partners=partners)

    def _start_of_a_chain(self, block: int) -> int:
        """The block itself, unless it is only the dict of an entry."""
        above = self._now.above(block)
        return above if self._now.family(block) == "dict" and self._is_an_entry(above) else block

    def _is_an_entry(self, block: int) -> bool:
        return bool(self._now.is_a_class[self._now.kinds[block]] and self._is_long(np.array(block)))

    def _is_a_native_chain(self, share: np.ndarray) -> bool:
        objects = share[self._now.roles[share] == CPP]
        return bool(len(objects) and self._now.are_links(objects).mean() > 1 / 2)

    def _gains_and_shares(self) -> tuple[dict[Key, float], dict[Key, np.ndarray]]:
        """For each holder, the bytes that it gained, and the blocks below it that are new or have changed."""
        now, homes = self._now, self._homes[self._changed]
        gains: dict[Key, float] = defaultdict(float, {UNHELD: now.unheld - self._before.unheld})
        roots = dict.fromkeys(now.tree.tops["block"].tolist(), UNNAMED) | self._globals(gains, homes)
        self._tops = roots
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
