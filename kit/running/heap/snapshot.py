"""The blocks of one census as a tree, each with its kind and with the block that holds it."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from kit.core.record.entries import FEW_BLOCKS
from kit.running.worker.code_names import is_installed
from kit.running.worker.replies import ROOTS

from .copy import AGE, CPP, PYTHON, Root, Tree
from .cpp_classes import class_name
from .python_objects import FLAGS, IS_A_CLASS, Module, Objects, Types, layout_of
from .thread_locals import thread_locals
from .walk import Walk

# --- The depth at which a root joins the search. The user's own names are the best to be known by.
USERS_MODULE, OTHER_MODULE, GLOBAL, THE_KITS = 0, 6, 8, 30
# --- How tree.c is to read a Python object, by its family
AS_OBJECT, AS_LEAF, AS_INTEGER, AS_LIST, AS_DEQUE, AS_DATA, AS_WEAK, AS_WEAK_TABLE, AS_CAPSULE, AS_FRAME, AS_CODE = (
    range(11)
)
FORMS = {"PyCapsule": AS_CAPSULE, "code": AS_CODE, "frame": AS_FRAME}
FORMS |= {"int": AS_INTEGER, "list": AS_LIST, "collections.deque": AS_DEQUE}
FORMS |= dict.fromkeys(["str", "bytes", "float"], AS_LEAF)
FORMS |= dict.fromkeys(["bytearray", "array.array", "numpy.ndarray"], AS_DATA)
FORMS |= dict.fromkeys(
    ["weakref", "weakref.ReferenceType", "weakproxy", "weakref.ProxyType", "weakref.CallableProxyType"], AS_WEAK
)
WEAK_TABLES = ("WeakValueDictionary", "WeakKeyDictionary", "WeakSet")
OLDEST = 254  # as an age


@dataclass(frozen=True)
class Baseline:
    """What is kept of a snapshot, to compare a later one with."""

    blocks: np.ndarray
    words: np.ndarray  # of each kind
    kinds: np.ndarray
    digests: np.ndarray
    ages: np.ndarray
    retained: np.ndarray
    tops: np.ndarray
    unheld: float  # bytes


class Snapshot:
    """Only while its walk is open."""

    def __init__(self, walk: Walk, before: Baseline | None) -> None:
        self.blocks, self.copy = walk.blocks, walk.copy
        self.table, self.kinds, self._digests = self.copy.kinds(len(self.blocks))
        layout = layout_of(self.copy.libraries())
        self.types = Objects(self.copy, layout) if layout else Types(self.copy)
        self.roles = self.table["role"].astype("u1")[self.kinds]
        self._classes: dict[int, str] = {}  # a cached method would keep all these arrays alive in a cycle

        self._families = np.full(len(self.table), "", object)
        is_python = self.table["role"] == PYTHON
        self._families[is_python] = self.types.families(self.table["word"][is_python])
        self.is_a_class = np.zeros(len(self.table), bool)  # for each kind: one that a `class` statement made
        self.is_a_class[is_python] = self.copy.words(self.table["word"][is_python] + FLAGS) & IS_A_CLASS != 0
        self.is_a_class &= ~np.isin(self._families, list(FORMS))
        self.modules: dict[int, Module] = {}
        if isinstance(self.types, Objects):
            self.modules = {module.namespace: module for module in self.types.modules(self.objects_of("module"))}

        self.globals = [stretch for library in self.copy.libraries() for stretch in library.globals]
        self.globals += thread_locals(self.copy)

        self._ages = np.zeros(len(self.blocks), AGE)
        self._compare(before)
        self.is_weak_table = np.zeros(len(self.table), bool)  # for each kind
        self.is_weak_table[is_python] = self.types.are_among(self.table["word"][is_python], WEAK_TABLES)
        forms = np.where(self.is_weak_table, AS_WEAK_TABLE, [FORMS.get(family, AS_OBJECT) for family in self._families])
        self.is_weak = forms == AS_WEAK  # likewise
        self.tree: Tree = self.copy.tree(self._roots(), forms, self._ages)

    def _compare(self, before: Baseline | None) -> None:
        """Sets which blocks are old, how old, and what each of those retained then."""
        self.is_old = self.is_unchanged = np.zeros(len(self.blocks), bool)
        self.retained_before = np.zeros(len(self.blocks), "f4")
        if before is None or not len(before.blocks):
            return
        at = np.searchsorted(before.blocks["start"], self.blocks["start"]).clip(max=len(before.blocks) - 1)
        is_in_place = before.blocks["start"][at] == self.blocks["start"]
        self.is_old = is_in_place & (before.blocks["size"][at] == self.blocks["size"])
        self.is_old &= before.words[before.kinds[at]] == self.table["word"][self.kinds]
        self.is_unchanged = self.is_old & (before.digests[at] == self._digests)
        self.retained_before = before.retained[at]
        # New entries may hang from a chain of old ones, whose start is then what holds them.
        has_grown = np.bincount(self.kinds[~self.is_old], minlength=len(self.table)) > FEW_BLOCKS
        self._ages["is_wanted"] = ~self.is_old | (has_grown & self.is_a_class)[self.kinds]
        for name, has_aged in (("unchanged", self.is_unchanged), ("in_place", is_in_place)):
            self._ages[name] = (before.ages[name][at].clip(max=OLDEST) + 1) * has_aged

    def _roots(self) -> list[Root]:
        roots = [Root(module.namespace, module.namespace, _depth(module)) for module in self.modules.values()]
        return roots + [Root(each.start & ~7, each.end, GLOBAL) for each in self.globals if each.end > each.start]

    def baseline(self) -> Baseline:
        tree = self.tree
        return Baseline(
            self.blocks,
            self.table["word"],
            self.kinds,
            self._digests,
            self._ages,
            tree.retained,
            tree.tops,
            self.unheld,
        )

    @property
    def unheld(self) -> float:
        retained = self.tree.retained
        return float(
            retained[self.tree.parents < 0].sum(dtype=float) - retained[self.tree.tops["block"]].sum(dtype=float)
        )

    def objects_of(self, family: str) -> np.ndarray:
        """Their addresses."""
        chosen = np.flatnonzero((self._families == family)[self.kinds])
        return np.asarray(self.blocks["start"][chosen].astype("i8") + self.table["offset"][self.kinds[chosen]])

    def address(self, block: int) -> int:
        return int(self.blocks["start"][block]) + int(self.table["offset"][self.kinds[block]])

    def family(self, block: int) -> str:
        return str(self._families[self.kinds[block]])

    def are_of_family(self, blocks: np.ndarray, family: str) -> np.ndarray:
        return np.asarray((self._families == family)[self.kinds[blocks]])

    def class_of(self, block: int) -> str:
        return self.class_of_kind(int(self.kinds[block]))

    def class_of_kind(self, kind: int) -> str:
        """Empty if it has none."""
        if kind not in self._classes:
            self._classes[kind] = self._read_class(kind)
        return self._classes[kind]

    def _read_class(self, kind: int) -> str:
        word, role, _ = self.table[kind].tolist()
        if role == PYTHON:
            return self.types.name(word)
        return class_name(self.copy, word) if role else ""

    @functools.cached_property
    def is_object(self) -> np.ndarray:
        """Those that a path can be told by."""
        return np.asarray((self.roles == PYTHON) | (self.roles == CPP))

    @functools.cached_property
    def object_above(self) -> np.ndarray:
        """For each block, the nearest object above it, or else the top; for a top, -1."""
        return np.where(self.tree.parents < 0, -1, self.nearest(self.is_object)[self.tree.parents])

    def are_links(self, blocks: np.ndarray) -> np.ndarray:
        """Whether each hangs from an object of its own class, with at most that one's dict between them."""
        above = self.object_above[blocks]
        kinds, further = self.kinds[blocks], np.where(above < 0, -1, self.object_above[above])
        is_alike = ((above >= 0) & (self.kinds[above] == kinds)) | ((further >= 0) & (self.kinds[further] == kinds))
        return np.asarray(is_alike & (self.is_a_class[kinds] | (self.roles[blocks] == CPP)))

    def above(self, block: int) -> int:
        """The nearest object above it, or else its top, which may be itself."""
        return int(self.object_above[block]) if self.object_above[block] >= 0 else block

    def lie_below(self, blocks: np.ndarray, is_wanted: np.ndarray, levels: int) -> np.ndarray:
        """Whether each is wanted, or one of so many above it is."""
        found = np.zeros(len(blocks), bool)
        for _ in range(levels):
            found |= is_wanted[blocks]
            blocks = np.where(self.tree.parents[blocks] < 0, blocks, self.tree.parents[blocks])
        return found

    def nearest(self, is_wanted: np.ndarray) -> np.ndarray:
        """For each block: itself or the nearest above it that is wanted, or else its top."""
        parents = self.tree.parents
        is_end = is_wanted | (parents < 0)
        found = np.where(is_end, np.arange(len(is_end), dtype="i4"), parents)
        left = np.flatnonzero(~is_end[found]).astype("i4")
        for _ in range(32):  # each round doubles the reach
            found[left] = found[found[left]]
            left = left[~is_end[found[left]]]
        return found


def _depth(module: Module) -> int:
    if module.name in (ROOTS, "__main__"):
        return USERS_MODULE
    if module.name.partition(".")[0] == ROOTS.partition(".")[0]:
        return THE_KITS
    return USERS_MODULE if module.path and not is_installed(module.path) else OTHER_MODULE
