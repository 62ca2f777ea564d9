"""Tells the names that code has from names that data gave. `setattr` can make an attribute of a telephone number."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
import tokenize
import types
from collections.abc import Iterable, Iterator
from typing import Any

KIT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
STANDARD_LIBRARY = os.path.dirname(os.__file__)
INSTALLED = re.compile(r"-packages|/lib(64)?/python3\.\d+t?/")
NO_MODULE = "<globals>"
DEEPEST = 4  # from a module to a class, a descriptor, a wrapper and the function inside that


def is_installed(path: str) -> bool:
    """In this Python or in another."""
    return path.startswith(STANDARD_LIBRARY) or INSTALLED.search(path) is not None


def module_of(function: types.FunctionType, claimed: object) -> str:
    """The name that it claims for its module, if a module or its own file has that name.

    Under `exec`, the claim is whatever some dict had under "__name__", which may be the user's data.
    """
    if not isinstance(claimed, str):
        return NO_MODULE
    path = os.path.splitext(function.__code__.co_filename)[0].removesuffix(os.sep + "__init__")
    is_its_file = (os.sep + path).endswith(os.sep + claimed.replace(".", os.sep))
    return claimed if claimed in sys.modules or is_its_file else NO_MODULE


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that it uses, and that the functions within it do."""
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return set(code.co_names).union(*map(names_in, inner))


def written_in_code(names: set[str], namespaces: Iterable[dict[str, Any]], things: Iterable[Any]) -> set[str]:
    """Those of the names that code uses: in or around these things, or else in these modules, in their order."""
    left = set(names)
    for function in _functions_in(list(things)):
        left -= names_in(function.__code__)
    for namespace in namespaces:
        if not left:
            break
        for function in _functions_in(list(namespace.values())):
            left -= names_in(function.__code__)
        left -= _in_the_source(namespace, left)
    return names - left


def _functions_in(level: list[Any]) -> Iterator[types.FunctionType]:
    """By their types and the collector alone, so that none of the user's code runs."""
    seen = set()
    for _ in range(DEEPEST):
        below: list[Any] = []
        for thing in level:
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            kind = type(thing)
            if kind is types.FunctionType:
                yield thing
                below += gc.get_referents(*(thing.__closure__ or ()))
            elif issubclass(kind, type):
                for base in type.__getattribute__(thing, "__mro__"):
                    below += type.__getattribute__(base, "__dict__").values()
            elif kind in (property, staticmethod, classmethod, types.MethodType):
                below += gc.get_referents(thing)
        level = below


def _in_the_source(namespace: dict[str, Any], names: set[str]) -> set[str]:
    """The code of a module's own body is gone once it has run."""
    path = namespace.get("__file__")
    if isinstance(path, str) and names and (names & namespace.keys() or not is_installed(path)):
        return in_the_file(path, names)
    return set()


def in_the_file(path: str, names: set[str]) -> set[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError, tokenize.TokenError), open(path, "rb") as file:
        return names & {token.string for token in tokenize.tokenize(file.readline) if token.type == tokenize.NAME}
    return set()
