"""What the targets that run in the kit's own Python worker share."""

from __future__ import annotations

import copy
import sys
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

from kit.core.errors import InputError
from kit.core.protocol.budget import Budget
from kit.core.protocol.subject import Subject
from kit.core.runners.base import Remedy
from kit.core.wording import option
from kit.running.process.environments import Environment, can_import, environment
from kit.running.process.worker import Worker
from kit.running.worker_subject import Job, WorkerSubject

from .base import Target


class PythonTarget(Target):
    @abstractmethod
    def job(self) -> Job:
        """What the worker is to import and run."""

    def packages(self) -> list[tuple[str, ...]]:
        """Those that its environment must have, each with its alternatives."""
        if self.request.owner and sys.platform != "win32":
            return [("memray",)]
        return []

    @cached_property
    def environment(self) -> Environment:
        return environment(self.request, self.packages())

    def prepare(self) -> list[str]:
        if self.request.owner and sys.platform != "win32" and not can_import(self.environment, "memray"):
            python = self.environment.python
            raise InputError(
                f"Finding the owner needs memray. Run `{python} -m pip install memray`, or drop {option('owner')}.",
                option="owner",
            )
        return self.environment.notes

    def open(self, budget: Budget) -> Subject:
        job, trim_each_step = self.job(), bool(self.settings.get("trim"))
        return WorkerSubject(Worker(self.environment, budget), job, self.inputs, self.request.callers, trim_each_step)

    def changed_by(self, remedy: Remedy) -> Target | None:
        changed = copy.copy(self)
        changed.settings = {**self.settings, **remedy.settings}
        changed.request = replace(self.request, env={**self.request.env, **remedy.env})
        changed.environment = replace(self.environment, variables={**self.environment.variables, **remedy.env})
        return changed

    def as_deployed(self) -> Target | None:
        if "PYTHONMALLOC" in self.request.env:
            return None
        deployed = copy.copy(self)
        deployed.request = replace(self.request, schedule_only=True)
        deployed.environment = environment(deployed.request, self.packages())
        return deployed

    def open_traced(self, budget: Budget) -> Subject:
        if sys.platform == "win32":
            raise InputError("memray, which traces allocations, does not run on Windows")
        unledgered = replace(self.environment, ledger=None)  # memray must be the one that wraps malloc
        job = self.job()
        return WorkerSubject(Worker(unledgered, budget), job, self.inputs, self.request.callers)
