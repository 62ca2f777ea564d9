"""The way from a root to a block, in the names that the user's code has for it."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kit.core.record.entries import UNNAMED
from kit.running.worker.code_names import in_the_file, is_installed
from kit.running.worker.replies import ROOTS, STATE

from .copy import CPP, PYTHON, WORD
from .cpp_classes import shortened
from .libraries import Globals
from .python_objects import DICT, LIST, TUPLE, Objects
from .snapshot import Snapshot

MOST_OBJECTS = 64  # on a path
LARGEST_NAMESPACE = 4 << 20  # bytes
MOST_REPEATS = 8  # of one step; more are a linked list
MOST_SOURCES = 200  # files that are searched for a name
SYSTEM_FOLDERS = ("/usr/lib", "/lib", "/usr/local/lib")
HAVE_FRAMES = ("frame", "generator", "coroutine", "async_generator")
CONTAINERS = ("set", "frozenset", "collections.deque")


class Attribute(NamedTuple):
    """Or a global. It is shown only if some code has that name, since `setattr` can make one of the user's data."""

    name: str
    source: str = ""  # of its module


class Class(NamedTuple):
    """In C++."""

    name: str


class Reference(NamedTuple):
    source: int  # the block that has it
    place: int


class ModuleName(str):
    pass


Step = str | Attribute | Class


def global_at(stretch: Globals, symbol: int) -> str:
    return shortened(stretch.name(symbol)) or f"a global in {stretch.library.name}"


class Paths:
    def __init__(self, snapshot: Snapshot) -> None:
        self._heap, self._copy = snapshot, snapshot.copy
        self._python = snapshot.types if isinstance(snapshot.types, Objects) else None

    def _chain(self, block: int) -> list[int]:
        """The objects from its top down to it. Empty if they are too many."""
        chain = [block]
        while (above := int(self._heap.object_above[chain[-1]])) >= 0:
            chain.append(above)
            if len(chain) > MOST_OBJECTS:
                return []
        return chain[::-1]

    def to(self, block: int, by: Reference | None = None) -> list[Step]:
        """Empty if no name leads there. The last step is `by` that reference, if one is given."""
        s, chain = self._heap, self._chain(block)
        if by:
            chain = self._chain(by.source if s.is_object[by.source] else s.above(by.source))
            chain += [block] * bool(chain)
        if not chain:
            return []
        steps, is_namespace, source = self._start(chain[0])
        steps += self._class_step(chain[0])
        for k, (holder, held) in enumerate(itertools.pairwise(chain)):
            if self._python and s.roles[holder] == s.roles[held] == PYTHON:
                reference = by if by and k == len(chain) - 2 else self._reference_to(held)
                name = self._name(self._python, chain[: k + 2], reference, is_namespace)
                is_roots = is_namespace and not steps and source == ROOTS
                if module := self._module_of(self._python, held, name, is_roots):
                    steps, is_namespace, source = [] if module == "__main__" else [ModuleName(module)], True, ""
                    continue
                if isinstance(name, Attribute):
                    name = name.name if is_roots else name._replace(source=source)
                is_namespace = name == Attribute("__dict__", source) or self._is_of_a_thread(chain[: k + 2])
                steps += [name] if name and not is_namespace else []
            else:
                steps += self._class_step(held)
                is_namespace = False
        return steps

    def _start(self, top: int) -> tuple[list[Step], bool, str]:
        """The root's name; whether the top is a namespace; and the source of its module."""
        s = self._heap
        if module := s.modules.get(s.address(top)):
            steps: list[Step] = [] if module.name in (ROOTS, "__main__") else [ModuleName(module.name)]
            return steps, True, ROOTS if module.name == ROOTS else module.path
        if s.family(top) == "frame":  # its variables have names of their own
            return [UNNAMED], False, ""
        places = s.tree.of_roots["place"][s.tree.of_roots["block"] == top][:MOST_OBJECTS].tolist()
        # The frames of calls that have returned lie above the others.
        names = [*map(self.of_a_root, places[:1]), *map(self._local_at, sorted(places))]
        return [next(filter(None, names), UNNAMED)], False, ""

    def of_a_root(self, place: int) -> str:
        """The global or the local variable at that place, if it has a name."""
        for stretch in self._heap.globals:
            if stretch.start <= place < stretch.end:
                return global_at(stretch, int(stretch.symbols_at(np.array([place]))[0]))
        return self._local_at(place)

    def _local_at(self, place: int) -> str:
        return (self._python and self._python.local_variable(place, self._code_type)) or ""

    def is_a_librarys(self, block: int) -> bool:
        """Whether it is the private state of installed code, which the user cannot empty."""
        s, chain = self._heap, self._chain(block)
        modules = [module for link in chain if (module := s.modules.get(s.address(link)))]
        if modules and is_installed(modules[-1].path) and not modules[-1].name.startswith(ROOTS):
            return True
        for holder, held in reversed(list(itertools.zip_longest(chain, chain[1:]))):
            if s.roles[holder] == CPP and s.roles[chain[0]] == PYTHON:
                return True
            home = s.class_of(holder).rpartition(".")[0] if s.roles[holder] == PYTHON else ""
            if held is not None and (is_of_a_library := self._installed.get(home)) is not None:
                last = next((step for step in reversed(self.to(block)) if isinstance(step, Attribute)), None)
                return is_of_a_library and last is not None and last.name.startswith("_")
        return bool(chain) and self.starts_in_a_library(chain[0])

    def starts_in_a_library(self, top: int) -> bool:
        s = self._heap
        if module := s.modules.get(s.address(top)):
            return is_installed(module.path)
        places = s.tree.tops["place"][s.tree.tops["block"] == top].tolist()
        libraries = [each.library for each in s.globals for place in places if each.start <= place < each.end]
        return any(is_installed(each.path) or each.path.startswith(SYSTEM_FOLDERS) for each in libraries)

    @functools.cached_property
    def _installed(self) -> dict[str, bool]:
        """For each module that has a file."""
        return {module.name: is_installed(module.path) for module in self._heap.modules.values() if module.path}

    def _class_step(self, block: int) -> list[Step]:
        s = self._heap
        name = s.class_of(block) if s.is_object[block] and s.roles[block] != PYTHON else ""
        return [Class(name)] if name and not name.startswith("std::") else []

    def _reference_to(self, block: int) -> Reference:
        """Its parent's."""
        s = self._heap
        parent = int(s.tree.parents[block])
        start, size, *_ = s.blocks[parent].tolist()
        words = np.frombuffer(self._copy.read(start, min(size, LARGEST_NAMESPACE)), "i8") & ~3
        return Reference(parent, int(start + WORD * np.argmax(words == s.address(block))))

    def _name(self, python: Objects, chain: list[int], reference: Reference, is_namespace: bool) -> Step:
        """Of the last link in the chain. Empty for one that has none, such as a cell's."""
        s, (holder, held), place = self._heap, chain[-2:], reference.place
        thing, is_in_itself = s.address(holder), reference.source == holder
        if is_namespace:
            return Attribute(python.key_in(thing, place))
        if s.family(held) == "cell" and len(chain) > 2 and s.family(chain[-3]) == "function":
            return f".{python.free_variable(s.address(chain[-3]), thing, place)}"
        if s.family(holder) in HAVE_FRAMES and (local := python.local_variable(place, self._code_type)):
            return Class(local)  # which likewise starts a name of its own
        if name := python.attribute(thing, place, is_in_itself):
            return "" if name == "__closure__" else Attribute(name)
        is_container = python.flags_of(thing) & (DICT | LIST | TUPLE) or s.family(holder) in CONTAINERS
        return UNNAMED if is_container else ""

    def _module_of(self, python: Objects, block: int, link: Step, is_roots: bool) -> str:
        """Empty unless the block holds globals. The functions of a notebook or of `exec` have those, and no module."""
        if not isinstance(link, Attribute) or self._heap.class_of(block) != "dict":
            return ""
        if is_roots:  # the worker has named each of these
            return "" if link.name == STATE else link.name
        if link.name != "__globals__":
            return ""
        # Any dict can have a "__name__" key, with the user's data under it.
        (name,) = python.own_texts(np.array([self._heap.address(block)]), "__name__")
        return name if any(module.name == name for module in self._heap.modules.values()) else "__main__"

    def _is_of_a_thread(self, chain: list[int]) -> bool:
        """A threading.local has a table with a namespace for each thread."""
        names = [self._heap.class_of(block) for block in chain[-3:]]
        return names == ["_thread._local", "dict", "dict"]

    @functools.cached_property
    def _code_type(self) -> int:
        codes = self._heap.objects_of("code")
        return self._heap.types.type_of(int(codes[0])) if len(codes) else -1

    def shown(self, paths: list[list[Step]]) -> list[list[str]]:
        attributes = {step for path in paths for step in path if isinstance(step, Attribute)}
        known = self._written_in_code(attributes)
        return [_joined(_text(step, known) for step in path) for path in paths]

    def _written_in_code(self, attributes: set[Attribute]) -> set[str]:
        names = {attribute.name for attribute in attributes if attribute.name.isidentifier()}
        if self._python is None or not names:
            return set()
        left = names - self._python.used_by(self._heap.objects_of("code"), names) - {"__self__", "__defaults__"}
        # The code of a module's own body is gone once it has run.
        own = [module.path for module in self._heap.modules.values() if not is_installed(module.path)]
        for source in dict.fromkeys([*(each.source for each in attributes if each.name in left), *own[:MOST_SOURCES]]):
            path = self._copy.libraries().root + source
            if left and source.endswith(".py") and os.path.isfile(path):
                left -= in_the_file(path, left)
        return names - left


def _text(step: Step, known: set[str]) -> str:
    if isinstance(step, Attribute):
        return f".{step.name}" if step.name in known else UNNAMED
    return step.name if isinstance(step, Class) else step


def _joined(texts: Iterable[str]) -> list[str]:
    """A module and its global are one name, and so is a link that repeats, as in a linked list."""
    path: list[str] = []
    for text, alike in itertools.groupby(texts):
        count = len(list(alike))
        path += [text] * (count if count <= MOST_REPEATS else 1)
    while path[:1] == [UNNAMED]:  # a name that starts in the middle of a path cannot be searched for
        path = list(itertools.dropwhile(lambda text: text[0] in ".[", path))
    if len(path) > 1 and path[1].startswith(".") and isinstance(path[0], ModuleName):
        path[:2] = [path[0] + path[1]]
    return [text.removeprefix("" if k else ".") for k, text in enumerate(path)]
