"""Questions to the census program about its copy of a process, which stays in that program."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kit.core.protocol.census_source import NoCensus

from .libraries import Libraries

# --- As in census.c and census.h
WORDS, KINDS, TREE = range(3)
PYTHON, CPP, CPP_INSIDE = 1, 2, 3
KIND = np.dtype([("word", "i8"), ("role", "u4"), ("offset", "u4")])
REFERENCE = np.dtype([("source", "i4"), ("block", "i4"), ("place", "i8")])
AGE = np.dtype([("unchanged", "u1"), ("in_place", "u1"), ("is_wanted", "?")])
WORD = 8


class Root(NamedTuple):
    """A library's data. If it has no length, it is one block."""

    start: int
    end: int
    depth: int  # at which it joins the search


class Tree(NamedTuple):
    parents: np.ndarray  # for each block, or -1 for a top
    retained: np.ndarray  # its bytes, with those of all below it. Something else may hold some of those too.
    tops: np.ndarray  # of REFERENCE: the first from a root to each top. Nothing holds the other tops.
    of_roots: np.ndarray  # every one from a root to a top, or to a block that was wanted
    others: np.ndarray  # to those, from any block but the parent. One with no place will let go by itself.


class Copy:
    """Its methods raise NoCensus if the program has ended."""

    def __init__(
        self, walker: subprocess.Popen[bytes], libraries: Callable[[], Libraries], registers: list[int]
    ) -> None:
        self._walker, self.libraries, self.registers = walker, libraries, registers

    def take(self, kind: Any, count: int) -> np.ndarray:
        assert self._walker.stdout
        data = self._walker.stdout.read(count * np.dtype(kind).itemsize)
        if len(data) < count * np.dtype(kind).itemsize:
            raise NoCensus("the walk of its heap was cut off")
        return np.frombuffer(data, kind)

    def _ask(self, what: int, count: int, *arrays: np.ndarray) -> None:
        assert self._walker.stdin
        for array in (np.array([what, count], "i8"), *arrays):
            self._walker.stdin.write(array.tobytes())
        self._walker.stdin.flush()

    def words(self, addresses: Any) -> np.ndarray:
        """In the same shape. Each is 0 where nothing was copied."""
        addresses = np.asarray(addresses, "i8")
        self._ask(WORDS, addresses.size, addresses)
        return self.take("i8", addresses.size).reshape(addresses.shape)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, WORD), "little")

    def read(self, address: int, length: int) -> bytes:
        """A page that the process never changed was not copied, and comes from its file."""
        if not 0 < address < 2**62:
            return bytes(length)
        skipped = address % WORD
        data = self.words(np.arange(address - skipped, address + length, WORD)).tobytes()[skipped:][:length]
        if not any(data) and (library := self.libraries().holding(address)):
            return library.read(address, length).ljust(length, b"\0")
        return data

    def c_text(self, address: int, longest: int = 256) -> str:
        """Empty unless it ends in time."""
        text, end, _ = self.read(address, longest).partition(b"\0")
        return text.decode(errors="replace") if end else ""

    def kinds(self, blocks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The table of kinds, whose first stands for none; and for each block, its kind and a digest of all of it."""
        self._ask(KINDS, 0)
        return self.take(KIND, self.take("i8", 1)[0]), self.take("u2", blocks), self.take("u4", blocks)

    def tree(self, roots: list[Root], forms: np.ndarray, ages: np.ndarray) -> Tree:
        """`forms` are for each kind, and `ages` for each block."""
        self._ask(TREE, len(roots), np.array(roots, "i8"), forms.astype("u1"), ages)
        of_roots, others = (self.take(REFERENCE, self.take("i8", 1)[0]) for _ in range(2))
        parents, retained = self.take("i4", len(ages)), self.take("f4", len(ages))
        to_tops = of_roots[parents[of_roots["block"]] < 0]
        return Tree(parents, retained, to_tops[np.unique(to_tops["block"], return_index=True)[1]], of_roots, others)
