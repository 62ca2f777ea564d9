"""A target is what the user named. It plans itself from the request, and opens a subject to be measured."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from kit.core.errors import InputError, unknown
from kit.core.protocol.budget import Budget, usual_cap
from kit.core.protocol.inputs import Inputs
from kit.core.protocol.progress import Progress
from kit.core.protocol.subject import Subject
from kit.core.record.file import Writer
from kit.core.record.header import PlanFacts
from kit.core.record.recording import Process
from kit.core.request import Request
from kit.core.runners.base import Backend, Remedy, Setting, Settings
from kit.core.wording import option
from kit.running.inputs import files
from kit.running.scratch import Scratch

FOR_MODELS = ("backend", "shapes", "schedule", "values", "feeds", "samples")
TRIM = {"trim": Setting("Ask malloc to give free pages back after each call", bool)}


class Planned:
    """What every kind has."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that it takes
    backend: Backend | None = None

    @classmethod
    def takes(cls, request: Request) -> bool:
        return files.suffix_of(request.target) in cls.suffixes

    def __init__(self, request: Request) -> None:
        """Check the request, and settle all that can be settled quickly. Raises InputError."""
        self.request = request
        self.running = request.pid  # the process to measure, if the kit does not start it
        self.seconds_to_look = request.seconds_to_look
        self.path = self.locate()
        self.inputs = Inputs(request.steps)
        self.settings: Settings = {}

    def locate(self) -> Path | None:
        """Its file, if it is one."""
        return files.locate(self.request.target)

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    @property
    def scratch(self) -> Path:
        """A folder that only the user can read, and that goes when the target does."""
        return self._scratch.path

    def prepare(self) -> list[str]:
        """Install, convert or build what it needs, which may be slow. Returns notes for the reader."""
        return []

    def usual_cap(self) -> int | None:
        """The memory cap, if it has one that the request did not ask for."""
        return usual_cap()

    def facts(self) -> PlanFacts:
        digest = files.digest(self.path) if self.path else None
        return PlanFacts(digest, self.settings, count=self.inputs.count)

    # The rest are for the studies, which need them before anything is planned.

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        """What a user must be told before repeating a stranger's run."""
        return []

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        """What another machine needs to run it: the target, and then what belongs with it in its folder."""
        return [files.locate(request.target)]

    @classmethod
    def check_package(cls, request: Request, package: str) -> None:
        """Raise InputError now, if the request would fail on every release of the package."""
        cls(request)


class Target(Planned, ABC):
    """One on which the kit runs the experiment."""

    @abstractmethod
    def open(self, budget: Budget) -> Subject:
        """Start a fresh process."""

    def open_traced(self, budget: Budget) -> Subject:
        """Start one in which `kept_during` works."""
        raise InputError("This kind of target cannot be traced.")

    def changed_by(self, remedy: Remedy) -> Target | None:
        """The same with these settings and variables too, if the kit starts it."""
        return None

    def with_guesses_that_work(self, failed: Process, budget: Budget) -> tuple[Target, str] | None:
        """After a step of that process failed: the same without the guesses that make it fail, and a note on those."""
        return None

    def as_deployed(self) -> Target | None:
        """The same with Python's own allocator, if the kit replaces that."""
        return None


class ObservedTarget(Planned, ABC):
    """One whose work the kit cannot steer."""

    def usual_cap(self) -> None:
        return None

    @abstractmethod
    def observe(self, writer: Writer, budget: Budget, report: Callable[[Progress], None]) -> str:
        """Record what there is to see. Returns a sentence on how it ended."""


def refuse_model_options(request: Request, what: str) -> None:
    for name in FOR_MODELS:
        if name in request.options():
            raise InputError(f"{what} chooses its own runtime and inputs, so drop the {name} option.")


def parse_settings(request: Request, known: Mapping[str, Setting], variables: Mapping[str, str]) -> Settings:
    """`variables` are those of the environment that users may take for settings."""
    for name in request.env:
        if name in known:
            raise InputError(
                f"{name} does nothing as an environment variable. Give it as a setting, with {option('settings')}."
            )
    settings = {name: setting.default for name, setting in known.items() if setting.default is not None}
    for name, value in request.settings.items():
        if name in variables:
            raise InputError(f"{name} is an environment variable, not a setting. Give it with {option('env')}.")
        if name not in known:
            raise unknown("setting", name, known)
        settings[name] = known[name].parse(name, value)
    return settings
