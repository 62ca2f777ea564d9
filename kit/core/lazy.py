"""How a layer reaches a higher one: by the text of a module's path, which is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

KIT = __name__.partition(".")[0]  # the worker has the kit under another name
Value = TypeVar("Value")


def load(home: str) -> Any:
    """A home is written `.core.runners.mnn:BACKEND`, where the first dot is the kit. With no name, it is the module."""
    path, _, name = home.partition(":")
    module = importlib.import_module(path, KIT)
    return getattr(module, name) if name else module


class LazyTable(Mapping[str, Value]):
    """Its keys cost nothing. A value is imported when it is looked up, or when a loop over the values reaches it."""

    def __init__(self, homes: Mapping[str, str]) -> None:
        self.homes = homes

    def __getitem__(self, key: str) -> Value:
        return load(self.homes[key])

    def __contains__(self, key: object) -> bool:
        return key in self.homes

    def __iter__(self) -> Iterator[str]:
        return iter(self.homes)

    def __len__(self) -> int:
        return len(self.homes)
