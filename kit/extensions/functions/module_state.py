"""Takes the caller's changes to its modules along to the worker, which imports those modules afresh.

The caller describes each value that the function can reach, and pickles it. The worker describes its own in the same
way, and replaces those that differ. So what cannot be pickled, such as a lock, is in the way only if it has changed.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import enum
import functools
import hashlib
import importlib
import itertools
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import psutil

from ...core.errors import InputError
from ...running.worker.code_names import KIT, STANDARD_LIBRARY, is_installed, names_in

PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum, PurePath)
SEQUENCES = (list, tuple, collections.deque)
DEEPEST, MOST_ITEMS, MOST_PARTS = 6, 256, 20_000
LARGEST_PICKLE, LARGEST_TOTAL = 16 << 20, 128 << 20  # bytes; a larger value is a model, which a load should make
LOWEST_ADDRESS, ROUND = 1 << 32, 1 << 20
ATTRIBUTE, ITEM, CELL = "attribute", "item", "cell"


class Part(NamedTuple):
    module: str
    path: tuple[tuple[str, Any], ...]  # from the module, each step with its kind
    name: str  # for people. It has no key, since those are data.
    look: str
    pickled_at: int | None  # in the file of pickles


class Survey:
    """The caller's side. `dumps` pickles a value, and raises if that fails or takes more than so many bytes."""

    def __init__(self, function: object, dumps: Callable[[object, int], bytes], sent_whole: str | None) -> None:
        self.parts: list[Part] = []
        self.pickles = bytearray()
        self._dumps, self._home = dumps, getattr(function, "__globals__", None)
        self._names: set[str] = set()  # that the code so far uses
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._seen: dict[int, object] = {}

        self._visit(function, None, 0)
        done: set[tuple[int, str]] = set()
        while due := self._globals_in_use() - done:
            done |= due
            for key, name in sorted(due):
                namespace = self._namespaces[key]
                module, root = namespace.get("__name__"), None
                is_imported = getattr(sys.modules.get(module or ""), "__dict__", None) is namespace
                if is_imported and module not in ("__main__", sent_whole) and not name.startswith("__"):
                    root = Part(str(module), ((ATTRIBUTE, name),), f"{module}.{name}", "", None)
                self._visit(namespace[name], root, 0)

    def _globals_in_use(self) -> set[tuple[int, str]]:
        return {(key, name) for key, namespace in self._namespaces.items() for name in self._names & namespace.keys()}

    def _visit(self, thing: Any, part: Part | None, depth: int) -> None:
        """Without a `part`, it travels inside the function's own pickle, and only its code is of interest."""
        if part and len(self.parts) < MOST_PARTS:
            self.parts.append(part._replace(look=_look(thing), pickled_at=self._pickled(thing)))
        key = id(thing) if part else -id(thing)
        if isinstance(thing, PLAIN) or key in self._seen:
            return
        self._seen[key] = thing
        self._note_code(thing)
        if depth == DEEPEST:
            return
        for kind, step, inner in itertools.islice(self._inside(thing), MOST_ITEMS):
            name = f".{step}" if kind == ATTRIBUTE and step in self._names else "[...]"
            self._visit(
                inner, part and part._replace(path=(*part.path, (kind, step)), name=part.name + name), depth + 1
            )

    def _pickled(self, thing: object) -> int | None:
        with contextlib.suppress(Exception):  # any object's own code may run
            start = len(self.pickles)
            self.pickles += self._dumps(thing, LARGEST_PICKLE if start < LARGEST_TOTAL else ROUND >> 10)
            return start
        return None

    def _note_code(self, thing: Any) -> None:
        if isinstance(thing, types.ModuleType) and self._is_own(vars(thing)):
            self._namespaces[id(vars(thing))] = vars(thing)
        elif isinstance(thing, types.FunctionType) and self._is_own(thing.__globals__):
            self._namespaces[id(thing.__globals__)] = thing.__globals__
            names = names_in(thing.__code__) | {each for each in thing.__code__.co_consts if isinstance(each, str)}
            self._names |= names
            for other in [*(thing.__defaults__ or ()), *map(sys.modules.get, names)]:  # it may import those
                self._visit(other, None, 0)
        elif isinstance(thing, functools.partial):
            self._visit([thing.func, *thing.args, *thing.keywords.values()], None, 0)
        elif isinstance(thing, (types.MethodType, staticmethod, classmethod)):
            self._visit([thing.__func__, getattr(thing, "__self__", None)], None, 0)
        elif isinstance(thing, property):
            self._visit(thing.fget, None, 0)
        self._visit(_attributes(thing).get("__wrapped__"), None, 0)
        kind = thing if isinstance(thing, type) else type(thing)
        for base in filter(self._is_own_class, kind.__mro__):
            if base is not thing and (module := sys.modules.get(base.__module__)):
                self._names.add(base.__name__)  # for the attributes of the class itself
                self._visit([module, base], None, 0)

    def _inside(self, thing: Any) -> Iterator[tuple[str, Any, Any]]:
        if isinstance(thing, dict):
            yield from ((ITEM, key, value) for key, value in list(dict.items(thing)) if type(key) in (str, int))
        elif isinstance(thing, SEQUENCES):
            yield from ((ITEM, k, value) for k, value in enumerate(list(itertools.islice(thing, MOST_ITEMS))))
        elif isinstance(thing, types.FunctionType):
            for k, cell in enumerate(thing.__closure__ or ()):
                with contextlib.suppress(ValueError):  # it is empty
                    if self._is_own(thing.__globals__):
                        yield CELL, k, cell.cell_contents
        elif not isinstance(thing, types.ModuleType):
            is_own = self._is_own_class(thing if isinstance(thing, type) else type(thing))
            is_own |= isinstance(thing, (types.SimpleNamespace, argparse.Namespace))
            for name, value in _attributes(thing).items():
                # A library's objects hold ids and handles, so only their switches count, and a logger's level.
                is_switch = not name.startswith("_") and (type(value) is bool or name == "level")
                is_code = isinstance(value, (types.FunctionType, staticmethod, classmethod, property))
                if is_switch or (is_own and (is_code or not name.startswith(("__", "_abc_")))):
                    yield ATTRIBUTE, name, value

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        path = namespace.get("__file__")
        if not isinstance(path, str):
            return namespace.get("__name__") == "__main__" or namespace is self._home
        if namespace is self._home:  # the user's service may well be installed
            return "-packages" in path or not path.startswith(STANDARD_LIBRARY)
        return not (is_installed(path) or path.startswith(KIT + os.sep))

    def _is_own_class(self, kind: type) -> bool:
        return self._is_own(getattr(sys.modules.get(kind.__module__), "__dict__", {}))


def _attributes(thing: Any) -> dict[str, Any]:
    found: dict[Any, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(vars(thing) if isinstance(thing, type) else object.__getattribute__(thing, "__dict__"))
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            with contextlib.suppress(AttributeError):
                if isinstance(slot, types.MemberDescriptorType):
                    found[name] = slot.__get__(thing)
    return {name: value for name, value in found.items() if isinstance(name, str)}


def _look(thing: Any) -> str:
    """Equal in two processes unless the value differs. What is inside it has parts of its own."""
    facts: list[object] = [type(thing).__module__, type(thing).__qualname__]
    if isinstance(thing, PLAIN):
        facts.append(hex(thing) if type(thing) is int else repr(thing))
    elif isinstance(thing, (types.FunctionType, types.BuiltinFunctionType, type)):
        facts += [thing.__module__, thing.__qualname__, getattr(getattr(thing, "__code__", None), "co_name", None)]
    elif isinstance(thing, types.ModuleType):
        facts.append(thing.__name__)
    elif isinstance(thing, (dict, set, frozenset)):
        facts += [len(thing), *sorted(repr(key) for key in list(thing) if type(key) in (str, int))]
    elif isinstance(thing, tuple):  # whose items cannot be replaced one by one
        facts += map(_look, thing[:MOST_ITEMS])
    elif isinstance(thing, SEQUENCES):
        facts += [len(thing), getattr(thing, "maxlen", None)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def handles() -> set[int]:
    """Numbers that mean something to this process alone."""
    own = psutil.Process()
    found = {own.pid, *(child.pid for child in own.children())}
    with contextlib.suppress(psutil.Error, OSError):
        found |= {each.laddr.port for each in own.net_connections("inet") if each.laddr}
        found |= set(map(int, os.listdir("/dev/fd")[:-1]))  # the last is the listing's own
    return found


def adopt(parts: list[Part], pickles: IO[bytes], handles_before: set[int]) -> list[str]:
    """The worker's side. Returns the names of what it changed, or raises InputError."""
    modules = {part.module: importlib.import_module(part.module) for part in parts}
    own_handles = handles() - handles_before | {os.getpid()}
    changed: list[Part] = []
    for part in parts:
        if any(part.module == other.module and part.path[: len(other.path)] == other.path for other in changed):
            continue  # it came with that
        holder = functools.reduce(_follow, part.path[:-1], modules[part.module])
        fresh = _follow(holder, part.path[-1])
        if _look(fresh) == part.look or _is_a_handle(fresh, own_handles):
            continue
        try:
            if part.pickled_at is None:
                raise pickle.PicklingError
            pickles.seek(part.pickled_at)
            _put(holder, part.path[-1], fresh, pickle.load(pickles))
        except Exception:
            raise InputError(
                f"{part.name} is not as importing {part.module} leaves it, and is too large to be sent to another "
                "process, or cannot be. Make that change inside the function, or in the setup() of a workload file.",
                option="in_place",
            ) from None
        changed.append(part)
    return list(dict.fromkeys(part.name for part in changed))


def _follow(holder: Any, step: tuple[str, Any]) -> Any:
    """Ellipsis, if nothing is there."""
    kind, key = step
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        if kind == CELL:
            return holder.__closure__[key].cell_contents
        if kind == ATTRIBUTE:
            return _attributes(holder)[key]
        return dict.get(holder, key, ...) if isinstance(holder, dict) else holder[key]
    return ...


def _put(holder: Any, step: tuple[str, Any], fresh: Any, value: Any) -> None:
    """A container is changed in place, since others may refer to it."""
    kind, key = step
    is_alike = type(fresh) is type(value) and getattr(fresh, "maxlen", None) == getattr(value, "maxlen", None)
    if is_alike and isinstance(fresh, (dict, set)):
        fresh.clear()
        fresh.update(value)
    elif is_alike and isinstance(fresh, (list, collections.deque)):
        fresh.clear()
        fresh.extend(value)
    elif kind == CELL:
        holder.__closure__[key].cell_contents = value
    elif kind == ITEM:
        holder[key] = value
    elif isinstance(holder, type):
        setattr(holder, key, value)
    else:
        object.__setattr__(holder, key, value)  # which a frozen record allows too


def _is_a_handle(value: Any, own_handles: set[int]) -> bool:
    """Or an address. The caller's would mean something else here."""
    return type(value) is int and (value in own_handles or (value >= LOWEST_ADDRESS and value % ROUND != 0))
