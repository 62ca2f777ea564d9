"""A target is what the user named. It plans itself from the request, and opens a subject to be measured."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from ..errors import InputError, unknown
from ..inputs import files
from ..inputs.base import Inputs
from ..measure.budget import Budget
from ..measure.subject import Subject
from ..record.header import PlanFacts
from ..request import Request
from ..runners.base import Backend, Setting, Settings

TRIM = {"trim": Setting("Ask malloc to give free pages back after each call", bool)}


class Target(ABC):
    suffixes: ClassVar[tuple[str, ...]]  # of the files that it takes
    backend: Backend | None = None

    def __init__(self, request: Request) -> None:
        """Check the request, and settle all that can be settled quickly. Raises InputError."""
        self.request = request
        self.path = files.locate(request.target)
        self.inputs = Inputs(request.steps)
        self.settings: Settings = {}

    def prepare(self) -> list[str]:
        """Install, convert or build what it needs, which may be slow. Returns notes for the reader."""
        return []

    def facts(self) -> PlanFacts:
        return PlanFacts(files.digest(self.path), self.settings)

    @abstractmethod
    def open(self, budget: Budget) -> Subject:
        """Start a fresh process."""

    def open_traced(self, budget: Budget) -> Subject:
        """Start one in which `kept_during` works."""
        raise InputError("This kind of target cannot be traced.")

    def without_caches(self) -> Target | None:
        """The same with its runtime's caches off, if it has any that are on."""
        return None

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


def parse_settings(request: Request, known: Mapping[str, Setting], variables: Mapping[str, str]) -> Settings:
    """`variables` are those of the environment that users may take for settings."""
    for name in request.env:
        if name in known:
            raise InputError(f"{name} does nothing as an environment variable. Give it as a setting, with --set.")
    settings = {name: setting.default for name, setting in known.items() if setting.default is not None}
    for name, value in request.settings.items():
        if name in variables:
            raise InputError(f"{name} is an environment variable, not a setting. Give it with --env.")
        if name not in known:
            raise unknown("setting", name, known)
        settings[name] = known[name].parse(name, value)
    return settings
