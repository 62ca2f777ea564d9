"""What the worker answers to each command. The parent reads these back from JSON, and checks their types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...core.record.container import Container

ROOTS = "_leak_or_cache.roots"  # a module that has the state under its name, for a census to find
STATE = "state"  # that name. Any other dict among the roots holds the globals of some code.
HELLO = b"\nleak-or-cache worker\n"  # ends whatever the interpreter printed as it started


@dataclass
class Done:
    pass


@dataclass
class Failed:
    """In place of any other reply."""

    error: str  # which may be recorded, as an exception's type and line may
    text: str = ""  # the exception's own, which may hold the user's data
    is_wrong_input: bool = False  # then `error` is already worded for the user
    missing_module: str | None = None
    option: str = ""  # the one to change, for wrong input


@dataclass
class Started:
    pid: int
    python: str
    heap: str | None  # what measures live bytes
    columns: list[str]  # the gauges of each step's row


@dataclass
class Inspected:
    result: Any


@dataclass
class Imported:
    versions: dict[str, str]
    warnings: list[str]
    can_reload: bool
    tells_sizes: bool


@dataclass
class Sized:
    sizes: list[float]


@dataclass
class Loaded:
    columns: list[str]  # the runtime's own gauges, which follow the others in a row


@dataclass
class Ran:
    cut: str | None  # the limit that ended it early
    sent_again: int = 0  # requests, so far


@dataclass
class Gpu:
    device: str
    problem: str
    is_used: bool
    advice: str = ""


@dataclass
class Read:
    figures: dict[str, int]
    gpu: Gpu | None = None


@dataclass
class Trimmed:
    figures: dict[str, int] | None  # None if there was no way to ask


@dataclass
class Sample:
    shape: list[int]
    values: list[Any]


@dataclass
class Sampled:
    outputs: list[list[Sample]]


@dataclass
class Allocation:
    function: str | None
    library: str | None
    frames: list[str]
    bytes: int
    is_mapping: bool


@dataclass
class Kept:
    allocations: list[Allocation]


@dataclass
class Counted:
    ids: list[int]  # of containers
    lengths: list[int]


@dataclass
class Grown:
    containers: list[Container]


@dataclass
class Connected:
    addresses: list[str]
