"""Whether a holder dominates its growth: whether every path of strong references from a root goes through it.

Only then does letting go free the memory. The tree has one path to each block. A block below a holder is not dominated
by it if a reference from outside leads there too, so only the references that cross into the holder need a look.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from .copy import PYTHON
from .paths import Attribute, Paths, Reference, Step
from .snapshot import Snapshot

SAMPLES = 20  # of the growth's bytes. Naming what else holds each takes some milliseconds.
LEAST_SHARED = 1 / 8  # of them; stale words hold less
MOST_REFERENCES = 4  # to one block are looked at
MOST_ROOTS = 256  # that point into one holder are named
MOST_LINKS = 16  # of a chain are followed back


class Sharing(NamedTuple):
    partners: list[list[Step]]  # the others that must let go
    retained: float  # the share of the growth that the holder and those would then free
    is_entry_by_entry: bool = False  # the others refer to each entry, as a container does


class Dominance:
    def __init__(self, now: Snapshot, paths: Paths) -> None:
        self._now, self._paths = now, paths
        others = now.tree.others
        others = others[~now.are_of_family(others["source"], "frame") | self._may_be_held_by_a_variable(others)]
        # A binding lists each native object that a Python object owns, and holds none of them.
        is_wrapped = (now.roles[others["block"]] != PYTHON) & (now.roles[now.tree.parents[others["block"]]] == PYTHON)
        self._strong = others[(others["place"] != 0) & ~(is_wrapped & (now.roles[others["source"]] != PYTHON))]
        self._roots = self._roots_that_hold()

    def of(self, path: list[Step], is_inside: np.ndarray, growth: np.ndarray) -> Sharing:
        """For the holder at that path. It has the blocks that are inside below it, and gained those of `growth`."""
        growth = growth[~self._now.is_old[growth]]
        if not len(growth):
            return Sharing([], 1)
        entrances = self._entrances(is_inside)
        sums = np.cumsum(self._now.blocks["size"][growth])
        samples = growth[np.searchsorted(sums, (np.arange(SAMPLES) + 0.5) / SAMPLES * sums[-1])]
        shares: dict[tuple[Step, ...], float] = defaultdict(float)
        counts = Counter(entrances[samples].tolist())
        for entrance, count in counts.items():
            for other in set(map(tuple, self._holders_of(entrance, is_inside))) - {tuple(path)}:
                shares[other] += count / SAMPLES
        named = {other: share for other, share in shares.items() if self._paths.shown([list(other)])[0]}
        unnamed = min(1, sum(shares.values()) - sum(named.values()))
        partners = [
            list(other) for other in sorted(named, key=lambda each: -named[each]) if named[other] >= LEAST_SHARED
        ]
        return Sharing(partners, 1 - unnamed if unnamed >= LEAST_SHARED else 1, len(counts) > SAMPLES / 2)

    def _entrances(self, is_inside: np.ndarray) -> np.ndarray:
        """For each block inside, the one through which something outside holds it, if anything does."""
        now, strong = self._now, self._strong
        is_entrance = np.zeros(len(is_inside), bool)
        is_entrance[strong["block"][~is_inside[strong["source"]]]] = True
        roots = self._roots[is_inside[self._roots["block"]]][:MOST_ROOTS]
        is_entrance[[block for _, block, place in roots.tolist() if self._paths.of_a_root(place)]] = True
        is_entrance &= is_inside
        by_the_tree = now.nearest(is_entrance | ~is_inside)
        # Entries may also hold each other, as a chain. In native code such a link is usually a plain pointer.
        links = strong[
            is_inside[strong["source"]] & is_inside[strong["block"]] & (now.roles[strong["block"]] == PYTHON)
        ]
        if not len(links) or not is_entrance.any():
            return by_the_tree
        is_a_stop = is_entrance | ~is_inside
        is_a_stop[links["block"]] = True
        stops = now.nearest(is_a_stop)
        linked = np.unique(links["block"])
        sources = stops[np.concatenate([links["source"], now.tree.parents[linked]])]
        reached_from = _spread(np.flatnonzero(is_entrance), sources, np.concatenate([links["block"], linked]))
        by_links = by_the_tree.copy()
        by_links[list(reached_from)] = list(reached_from.values())
        return np.where(is_entrance[by_the_tree], by_the_tree, by_links[stops])

    def _may_be_held_by_a_variable(self, references: np.ndarray) -> np.ndarray:
        """An old container counts only below a new entry, which then points back to what a variable holds."""
        now, blocks = self._now, references["block"]
        return np.asarray(now.lie_below(blocks, ~now.is_old, MOST_LINKS) | now.is_a_class[now.kinds[blocks]])

    def _roots_that_hold(self) -> np.ndarray:
        """A stack is full of stale words. One counts if it leads to a Python object that has a reference to spare."""
        now, roots = self._now, self._now.tree.of_roots
        roots = roots[self._may_be_held_by_a_variable(roots)]
        is_python = now.roles[roots["block"]] == PYTHON
        addresses = now.blocks["start"][roots["block"]].astype("i8") + now.table["offset"][now.kinds[roots["block"]]]
        counted = np.bincount(now.tree.others["block"], minlength=len(now.blocks))[roots["block"]] + 1
        has_one_to_spare = now.copy.words(addresses) % 2**32 > counted
        is_global = np.zeros(len(roots), bool)
        for stretch in now.globals:
            is_global |= (roots["place"] >= stretch.start) & (roots["place"] < stretch.end)
        return roots[np.where(is_python, has_one_to_spare & ~is_global, is_global)]

    def _holders_of(self, entrance: int, is_inside: np.ndarray) -> list[list[Step]]:
        if not is_inside[entrance]:
            return []
        found: list[list[Step]] = []
        blocks = [entrance]
        for block in itertools.islice(blocks, MOST_LINKS):  # an entry outside may itself have several holders
            others = self._strong[self._strong["block"] == block]
            others = others[~is_inside[others["source"]]][:MOST_REFERENCES].tolist()
            others = [each for each in others if self._now.family(each[0]) != "frame" or self._paths.of_a_root(each[2])]
            found += [self._path_by(block, Reference(source, place)) for source, _, place in others]
            places = self._roots["place"][self._roots["block"] == block][:MOST_REFERENCES].tolist()
            found += [[name] for name in map(self._paths.of_a_root, places) if name]
            sources = [source for source, *_ in others] + [int(self._now.tree.parents[block])] * (block != entrance)
            blocks += [link for link in self._links_before(block, sources) if link not in blocks]
        return found

    def _links_before(self, block: int, sources: list[int]) -> list[int]:
        """The objects of its own class that these blocks are a part of, or that have these as their dicts."""
        now = self._now
        objects = [source if now.is_object[source] else now.above(source) for source in sources if source >= 0]
        return [each for one in objects for each in (one, now.above(one)) if now.kinds[each] == now.kinds[block]]

    @functools.cached_property
    def _old_above(self) -> np.ndarray:
        return self._now.nearest(self._now.is_old & self._now.is_object)

    def _path_by(self, block: int, reference: Reference) -> list[Step]:
        """To the old object that the reference lies in or below, and on to its attribute if that is what changed."""
        path = self._paths.to(block, reference)
        start = self._paths.to(int(self._old_above[reference.source]))
        following = path[len(start) : len(start) + 1]
        is_a_variable = self._now.family(reference.source) == "frame"
        return start + [step for step in following if isinstance(step, Attribute) or is_a_variable]


def _spread(starts: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> dict[int, int]:
    """For each block that these references lead to from one of the starts, that start. They may run in circles."""
    is_open = ~np.isin(targets, starts)
    order = np.flatnonzero(is_open)[np.argsort(sources[is_open])]
    sources, targets = sources[order], targets[order]
    blocks = starts[np.isin(starts, sources)].tolist()
    reached_from, ordered = dict(zip(blocks, blocks, strict=True)), sources.tolist()
    for block in blocks:  # which grows meanwhile
        for target in targets[bisect.bisect_left(ordered, block) : bisect.bisect(ordered, block)].tolist():
            if target not in reached_from:
                reached_from[target] = reached_from[block]
                blocks.append(target)
    return reached_from
