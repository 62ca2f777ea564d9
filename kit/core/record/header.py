"""What a recording says before anything is measured: what was asked, what was planned, and on which machine."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from kit.core.request import Request
from kit.core.runners.base import Recipe, Settings


class Sizes(NamedTuple):
    """Those that one dimension takes."""

    low: int
    high: int
    distinct: int


@dataclass(frozen=True)
class ModelFacts:
    backend: str
    schedule: str
    pool: int  # how many input shapes the run may use
    sizes: dict[str, Sizes]
    buckets: dict[str, list[int]]  # the sizes that the remedy of buckets would round up to
    inputs: list[Recipe]
    outputs: list[str]
    guesses: list[str]  # sentences for people
    trace_sha256: str | None = None
    chosen_sizes: list[str] = field(default_factory=list)  # terms such as `width=64`, where the user gave none

    @property
    def guessed_shapes(self) -> list[str]:
        """The ranges of sizes that the kit chose, such as `batch_size=1..4`."""
        return [term for term in self.chosen_sizes if ".." in term or "," in term.rpartition("=")[2]]


@dataclass(frozen=True)
class PlanFacts:
    sha256: str | None = None
    settings: Settings = field(default_factory=dict)
    max_memory: int | None = None
    inherited: dict[str, str] = field(default_factory=dict)  # variables that affect memory
    count: int | None = None  # of the inputs, if the user gave only so many
    model: ModelFacts | None = None  # where the kit itself runs a model and makes its inputs


@dataclass(frozen=True)
class Machine:
    system: str = ""
    libc: str = ""
    cpu: str = ""
    cpu_features: list[str] = field(default_factory=list)
    cores: int | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Header:
    kit: str | None
    created: str | None
    request: Request
    plan: PlanFacts
    machine: Machine
    later_options: tuple[str, ...] = ()  # of the request, which only a later release knows
    is_screened: bool = False  # whether all that is not known to be harmless was hidden; early releases hid less
