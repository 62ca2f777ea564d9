"""Finds the Python containers that grew, and names them as the user would: `app.TRACES`, or `state.log`."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import gc
import io
import itertools
import os
import queue
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...core.record.container import Container
from .code_names import KIT, is_installed, module_of, written_in_code
from .replies import STATE

LruCache: Any = type(functools.lru_cache(1)(id))
SIZED = (dict, list, set, collections.deque, bytearray, array.array)
SEQUENCES: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque)
LEAVES = (str, bytes, int, float, type(None), types.CodeType, types.BuiltinFunctionType, types.ModuleType)
LEAVES += (types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType, property)  # type: ignore[assignment]

# The search runs inside the measured process, so it is bounded to take a few megabytes and well under a second.
MOST_OBJECTS, DEEPEST, MOST_ITEMS = 60_000, 10, 64
LONGEST_NAMESPACE = 2000  # a dict up to this length, with text for keys, may hold attributes, and is searched whole
SHOWN = 20  # containers
SAMPLE = 64  # entries are measured, after as many whose shared parts are then known
MOST_PARTS = 20_000  # objects in those entries
LINK_OF_LRU = 56  # bytes that the cache adds to each entry
ADDRESSES = range(1 << 22, 1 << 48)
PLAIN_MODULES = ("builtins", "collections", "datetime", "decimal", "re")  # whose objects know their own size
UNNAMED = "[...]"  # in place of a key, which is the user's data


class Found(NamedTuple):
    thing: Any
    parent: Found | None
    name: str = ""  # of a root


def count(roots: list[tuple[str, Any]]) -> dict[int, int]:
    """The length of each container that is not empty, by its id."""
    return {id(found.thing): length for found in _search(roots) if (length := _length(found.thing))}


def grown(roots: list[tuple[str, Any]], before: dict[int, int], variables: Iterable[str] = ()) -> list[Container]:
    """Those that are longer than `count` found them, the largest gain in bytes first. Then those that are full.

    The names of `variables` may be shown, although no function or file has them.
    """
    gains = []
    kept_anyway: dict[int, Any] = {}  # by a container with no bound. Those entries cost one with a bound nothing.
    changed = [found for found in _search(roots) if _added(found, before) > 0 or _is_full(found)]
    for found in sorted(changed, key=lambda found: _bound(found) is not None):
        with contextlib.suppress(RuntimeError):  # another thread changed it meanwhile
            bound = _bound(found)
            parts = {} if bound is None else dict(kept_anyway)
            shared = len(parts)
            entry = _entry(found.thing, parts)
            own_parts = list(parts.values())[shared:]
            is_opaque, keeps_graphs = any(map(_is_opaque, own_parts)), any(map(_has_a_graph, own_parts))
            added = max(0, _added(found, before))
            gain = Container("", _length(found.thing), added, entry.own, bound, is_opaque, entry.in_arena, keeps_graphs)
            gains.append((gain, found, _path(found)))
            if bound is None:
                kept_anyway.update(parts)
    gains = sorted(gains, key=lambda each: -each[0].added * each[0].entry_bytes)[:SHOWN]

    attributes = {part for _, _, path in gains for part in path if isinstance(part, Attribute)}
    modules = [module.thing for some in _modules() for module in some]
    around = [thing for _, found, _ in gains for thing in _code_around(found)]
    known = written_in_code({each.name for each in attributes}, modules, around).union(variables)
    for gain, _, path in gains:
        gain.name = "".join(_shown(part, known) for part in path)
    return [gain for gain, _, _ in gains]


def _added(found: Found, before: dict[int, int]) -> int:
    """Nothing if it was empty, or is itself a new entry."""
    length = _length(found.thing)
    return length and length - before.get(id(found.thing), length)


def _is_full(found: Found) -> bool:
    length = _length(found.thing)
    return length > 0 and length == _bound(found)


def _length(thing: Any) -> int:
    """By the built-in type, so that none of the user's code runs."""
    kind = type(thing)
    if kind is LruCache:
        return int(thing.cache_info().currsize)
    if kind in (io.BytesIO, io.StringIO) and not thing.closed:
        return int(thing.tell())
    if not issubclass(kind, SIZED):
        return 0
    return next(sized for sized in SIZED if issubclass(kind, sized)).__len__(thing)


def _bound(found: Found) -> int | None:
    if type(found.thing) is LruCache:
        return found.thing.cache_info().maxsize
    owner = found.parent
    while owner and type(owner.thing) is dict:
        owner = owner.parent
    if owner and issubclass(type(owner.thing), queue.Queue) and owner.thing.queue is found.thing:
        return owner.thing.maxsize if owner.thing.maxsize > 0 else None
    if issubclass(type(found.thing), collections.deque):
        return found.thing.maxlen
    return None


# --- The search


def _search(roots: list[tuple[str, Any]]) -> Iterator[Found]:
    """Breadth first, so that each gets its shortest name: the user's modules and the roots, then libraries."""
    own, libraries = _modules()
    own += [Found(thing, None, name) for name, thing in roots]
    identity = object.__hash__  # id() would wake every audit hook
    seen = {identity(found.thing) for found in own + libraries} | {identity(sys.modules)}
    for level in (own, libraries):
        for _ in range(DEEPEST):
            yield from level
            below = []
            for found in itertools.takewhile(lambda _: len(seen) < MOST_OBJECTS, level):
                for thing in _inside(found.thing):
                    if identity(thing) not in seen and _is_worth_a_look(thing):
                        seen.add(identity(thing))
                        below.append(Found(thing, found))
            level = below


def _modules() -> tuple[list[Found], list[Found]]:
    own, libraries = [], []
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), types.ModuleType) or name == "__mp_main__":  # another name for __main__
            continue
        namespace = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
        path = namespace.get("__file__")
        if not isinstance(path, str) or path.startswith(KIT + os.sep):
            continue
        if is_installed(path):
            libraries.append(Found(namespace, None, name))
        else:
            own.append(Found(namespace, None, name))
    return own[::-1], libraries  # a module that was imported later is the likelier to have defined what both name


def _is_worth_a_look(thing: Any) -> bool:
    kind = type(thing)
    if kind is types.FunctionType:
        return bool(thing.__closure__ or _inside(thing))
    if kind is tuple:
        return gc.is_tracked(thing) or any(type(item) is bytearray for item in thing[:MOST_ITEMS])
    if issubclass(kind, type):
        return gc.is_tracked(thing)
    return not issubclass(kind, LEAVES) and (gc.is_tracked(thing) or _length(thing) > 0)


def _inside(thing: Any) -> list[Any]:
    """Not by `vars`, which would give each instance a dict that it did not have."""
    kind = type(thing)
    if kind is types.FunctionType:
        defaults = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        attributes = [part for part in gc.get_referents(thing) if type(part) is dict and "__name__" not in part]
        return [*(thing.__closure__ or ()), *[part for part in defaults if type(part) in SIZED], *attributes]
    if kind is LruCache:
        return []
    if issubclass(kind, (dict, *SEQUENCES)):
        with contextlib.suppress(RuntimeError):  # another thread changed it meanwhile
            if issubclass(kind, dict):
                return list(itertools.islice(dict.values(thing), _items_to_search(thing)))
            sequence = next(each for each in SEQUENCES if issubclass(kind, each))
            return list(itertools.islice(sequence.__iter__(thing), MOST_ITEMS))
    return gc.get_referents(thing)[:LONGEST_NAMESPACE]


def _items_to_search(table: dict[Any, Any]) -> int:
    first_key = next(dict.__iter__(table), None)
    if isinstance(first_key, str) and dict.__len__(table) <= LONGEST_NAMESPACE:
        return LONGEST_NAMESPACE
    return MOST_ITEMS


# --- Names


class Attribute(NamedTuple):
    """Or a global. It is shown only if some code has that name."""

    name: str


def _path(found: Found) -> list[str | Attribute]:
    parent, thing = found.parent, found.thing
    if parent is None:
        return [found.name]
    holder = parent.thing
    if type(holder) is types.FunctionType:
        return [f"{module_of(holder, holder.__module__)}.{holder.__qualname__}{_part_of_function(holder, thing)}"]
    if _is_thread_locals(parent):
        return _path(parent)
    if _is_namespace(parent):
        return [*_path(parent), _attribute(_key_of(holder, thing))]
    if issubclass(type(holder), dict):
        return [*_path(parent), UNNAMED]
    if issubclass(type(holder), (list, tuple)):
        return [*_path(parent), f"[{_key_of(dict(enumerate(_inside(holder))), thing)}]"]
    attribute = _key_of(_attributes(holder), thing)
    if attribute is None:
        return _path(parent)  # its own dict, a cell, or some other link that has no name
    return [*_path(parent), _attribute(attribute)]


def _attribute(name: object) -> str | Attribute:
    return Attribute(name) if type(name) is str else UNNAMED


def _code_around(found: Found | None) -> Iterator[Any]:
    """The classes and functions on the way to it, and those of the namespace where that starts."""
    while found:
        yield from (found.thing, type(found.thing))
        if found.parent is None and type(found.thing) is dict:
            yield from list(found.thing.values())[:LONGEST_NAMESPACE]
        found = found.parent


def _shown(part: str | Attribute, known: set[str]) -> str:
    if isinstance(part, str):
        return part
    return f".{part.name}" if part.name in known else UNNAMED


def _is_namespace(found: Found) -> bool:
    """Whether it is the dict of a module, a class or an instance."""
    if type(found.thing) is not dict:
        return False
    if found.parent is None:
        return found.name != STATE
    holder = found.parent.thing
    if _is_thread_locals(found.parent):
        return True
    is_container = issubclass(type(holder), (*SIZED, tuple, types.CellType, types.FunctionType))
    return not is_container and _key_of(_attributes(holder), found.thing) is None


def _is_thread_locals(found: Found) -> bool:
    """The table, inside a threading.local, of each thread's own attributes."""
    return found.parent is not None and issubclass(type(found.parent.thing), threading.local)


def _attributes(thing: Any) -> dict[Any, Any]:
    attributes = {}
    with contextlib.suppress(AttributeError, TypeError):
        attributes.update(object.__getattribute__(thing, "__dict__"))
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items():
            with contextlib.suppress(AttributeError, ValueError):
                if type(slot) is types.MemberDescriptorType:
                    attributes[name] = slot.__get__(thing)
    return attributes


def _key_of(table: dict[Any, Any], thing: Any) -> Any:
    return next((key for key, value in dict.items(table) if value is thing), None)


def _part_of_function(function: types.FunctionType, thing: Any) -> str:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        if cell is thing:
            return f".{name}"
    if thing is function.__dict__:
        return ".__dict__"
    return " (a default argument)"


# --- The size of an entry


class Entry(NamedTuple):
    """In bytes."""

    own: float
    in_arena: float = 0

    def plus(self, own: float) -> Entry:
        return Entry(self.own + own, self.in_arena)


def _entry(container: Any, seen: dict[int, Any]) -> Entry:
    """What one more entry costs: its place in the container, and the objects that only it refers to.

    The objects that were measured are left in `seen`, by their ids.
    """
    if type(container) is LruCache:
        return _lru_entry(container, seen)
    length = _length(container)
    newest: Iterable[Any] = ()
    if issubclass(type(container), dict):
        newest = reversed(dict.items(container))
    elif issubclass(type(container), (list, collections.deque)):
        newest = ((entry,) for entry in reversed(container))
    elif issubclass(type(container), set):
        newest = ((entry,) for entry in container)
    return _marginal(list(itertools.islice(newest, 2 * SAMPLE)), seen).plus(sys.getsizeof(container) / length)


def _lru_entry(cache: Any, seen: dict[int, Any]) -> Entry:
    parts = gc.get_referents(cache)
    length = _length(cache)
    table = next((part for part in parts[::-1] if type(part) is dict and len(part) == length), {})
    if cache.cache_info().maxsize is None:
        return _entry(table, seen) if table else Entry(0)
    # A bounded one gives the collector the key and the result of each link in turn, and the link's type if it has one.
    links = [part for part in parts[: 6 * SAMPLE] if not isinstance(part, type)]
    entries = list(zip(links[0::2], links[1::2]))[: min(length, 2 * SAMPLE)]
    return _marginal(entries, seen).plus(sys.getsizeof(table) / length + LINK_OF_LRU)


def _marginal(entries: list[tuple[Any, ...]], seen: dict[int, Any]) -> Entry:
    """The later half, without what it shares with the earlier."""
    half = len(entries) // 2
    _deep_bytes(entries[:half], seen)
    shared = _lent_by_a_runtime(seen.values())
    own = _deep_bytes(entries[half:], seen)
    count = max(1, len(entries) - half)
    return Entry(own / count, (_lent_by_a_runtime(seen.values()) - shared) / count)


def _lent_by_a_runtime(things: Iterable[Any]) -> int:
    """The data of arrays that do not own it, and keep it from being freed by a capsule, as ONNX Runtime's do."""
    arrays = [thing for thing in things if _is_an_array(thing) and type(thing.base).__name__ == "PyCapsule"]
    return sum({each.__array_interface__["data"][0]: each.nbytes for each in arrays}.values())


def _is_an_array(thing: Any) -> bool:
    return type(thing) is getattr(sys.modules.get("numpy"), "ndarray", None)


def _deep_bytes(entries: list[tuple[Any, ...]], seen: dict[int, Any]) -> int:
    pending = [part for entry in entries for part in entry]
    total, most = 0, len(seen) + MOST_PARTS // 2
    while pending and len(seen) < most:
        thing = pending.pop()
        is_static = thing is None or (type(thing) in (int, bool) and -5 <= thing <= 256)
        if id(thing) in seen or is_static or issubclass(type(thing), (type, types.ModuleType, types.FunctionType)):
            continue
        seen[id(thing)] = thing
        total += _block_bytes(thing)
        pending += [thing.base] if _is_an_array(thing) else gc.get_referents(thing)
    return total


def _is_opaque(thing: Any) -> bool:
    """A number that may be an address, an object of a native library, or one that has something to free."""
    kind = type(thing)
    if kind is int:
        return thing in ADDRESSES
    is_native = any(
        type(vars(base).get("__new__")) is types.BuiltinFunctionType and base.__module__ not in PLAIN_MODULES
        for base in kind.__mro__
    )
    return is_native or hasattr(kind, "__del__") or kind.__name__ in ("PyCapsule", "memoryview")


def _has_a_graph(thing: Any) -> bool:
    return type(thing) is getattr(sys.modules.get("torch"), "Tensor", None) and thing.grad_fn is not None


def _block_bytes(thing: Any) -> int:
    """As malloc rounds it. A tensor's data may lie outside what Python counts."""
    own = sys.getsizeof(thing, 0)
    if hasattr(type(thing), "nbytes") and type(thing).__module__ != "numpy":
        with contextlib.suppress(Exception):
            own = max(own, int(thing.nbytes))
    return max(24, (own + 23) // 16 * 16 - 8)
