"""A subject is the running thing that is measured. It says what it can do, and the experiment asks for no more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from kit.core.record.container import Container
from kit.core.record.entries import Entry, Fingerprint, ProcessStart
from kit.core.record.gauges import Figures
from kit.core.record.words import Ability, Ending, Phase, Resource, Role
from kit.core.samplers import outside
from kit.core.samplers.tree import Tree

from .batch import Limits
from .budget import Ended
from .census_source import CensusSource


class Site(NamedTuple):
    """Where blocks are allocated."""

    function: str | None
    library: str | None
    frames: tuple[str, ...]  # of Python, from the user's line inwards


class Subject(ABC):
    """Any method may raise Ended."""

    abilities: tuple[Ability, ...]
    tree: Tree
    probes: Sequence[outside.Probe] = outside.OUTSIDE  # in the order in which they read

    @abstractmethod
    def census_taker(self, consent: bool | None) -> CensusSource:
        """`consent` is the option `census`."""

    def resident(self) -> Figures:
        return outside.resident(self.tree, {})

    def huge_pages(self) -> Figures:
        return outside.huge_pages(self.tree)

    def descriptor_limit(self) -> float:
        return outside.descriptor_limit(self.tree.own[0])

    def describe(self, role: Role) -> ProcessStart:
        return ProcessStart(role, abilities=self.abilities)

    def start(self) -> list[str]:
        """Do what comes before loading, and is not judged. Returns warnings."""
        return []

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def run(self, inputs: Sequence[int], laps: int, limits: Limits) -> Ending | None:
        """Returns the limit that cut it short, if any."""

    @abstractmethod
    def take_entries(self, phase: Phase) -> list[Entry]:
        """The steps that it has made since it was last asked, and anything else for the recording."""

    def sizes(self, inputs: Sequence[int]) -> list[float]:
        """Of as many of these, from the first on, as it can soon tell."""
        return []

    def reset_peak(self) -> bool:
        """Make the kernel count the true peak of RSS afresh. False if the kit cannot, or may not."""
        return False

    def trim(self) -> Figures | None:
        """With Ability.TRIM. Returns what only the inside can tell of the result, or None if it could not."""
        raise NotImplementedError

    def teardown(self) -> None:
        """With Ability.RELOAD."""
        raise NotImplementedError

    def count_containers(self) -> dict[int, int]:
        """The length of each of its Python containers, by its id, if it can be asked."""
        return {}

    def grown_containers(self, lengths: dict[int, int]) -> list[Container]:
        return []

    def peers(self) -> set[str]:
        """The ports and socket paths that its steps connected to, even if they have been closed again."""
        return set()

    def fingerprint(self, inputs: list[int]) -> Fingerprint | None:
        """A sample of the outputs, if it has any that may be kept."""
        return None

    def kept_during(self, work: Callable[[], object], resource: Resource) -> Counter[Site]:
        """In a traced subject: the bytes, of one resource, that the work allocated and did not free."""
        raise NotImplementedError

    def explain(self, ended: Ended, phase: Phase, steps: int) -> Exception:
        """The error to raise after so many steps: an InputError if the fault is the user's, or else an Ended."""
        return ended

    def close(self) -> None:
        """Leave nothing that it started."""
        self.tree.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
