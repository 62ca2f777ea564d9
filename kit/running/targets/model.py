"""A model, which the kit runs on one of its back ends, with inputs that it makes."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.core.errors import InputError, unknown
from kit.core.protocol.batch import Limits
from kit.core.protocol.budget import Budget
from kit.core.record.entries import Item
from kit.core.record.header import PlanFacts
from kit.core.record.recording import Process
from kit.core.request import Request
from kit.core.runners import BACKENDS, backends_that_load
from kit.core.runners.base import Backend, Model, Setting, Settings
from kit.running import cache
from kit.running.inputs import files, graph, hub
from kit.running.inputs.model import ModelInputs
from kit.running.inputs.narrowing import OneItem, narrow
from kit.running.process.conversation import Raised
from kit.running.process.packages import package_name
from kit.running.process.worker import Worker
from kit.running.worker_subject import Job, WorkerSubject, inspect

from .base import TRIM, Target, parse_settings
from .python import PythonTarget

BUCKETS = {"buckets": Setting("Round each dimension up to one of this many sizes, as padding would", int)}
CHECKED = {"device", "provider"}  # only the runtime knows which values these can take
UNMEASURED = "The memory of {device} itself was not measured, so this verdict is of the host's memory alone."


class ModelFile(PythonTarget):
    path: Path
    backend: Backend
    inputs: ModelInputs

    @classmethod
    def takes(cls, request: Request) -> bool:
        return any(backends_that_load(files.suffix_of(request.target)))

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.backend = self.choose_backend()
        self._parse_settings()
        files.check_companions(self.path)
        self._is_onnx = self.path.suffix.lower() == ".onnx"
        self._signature = self.read_signature()
        self.inputs = ModelInputs(request, self._signature, self.settings.get("buckets"))
        self.runnable = self.path  # or its conversion
        self._facts: PlanFacts | None = None

    def choose_backend(self) -> Backend:
        return choose_backend(self.request, self.path)

    def read_signature(self) -> graph.Signature:
        if self._is_onnx:
            return graph.read_onnx(self.path)
        return graph.from_description(self._ask("describe", str(self.path), self.settings))

    def _parse_settings(self) -> None:
        backend = self.backend
        given = [name for name in self.request.settings if name not in {*backend.settings, *backend.variables}]
        opened = {name: setting for name in given if (setting := backend.open_setting(name))}
        known = {**backend.settings, **opened, **TRIM, **BUCKETS}
        self.settings = parse_settings(self.request, known, backend.variables)
        if backend.check_settings and (opened or self.request.settings.keys() & CHECKED):
            self._ask("check_settings", self._runner_settings())

    def packages(self) -> list[tuple[str, ...]]:
        others = [(name,) for name in self.backend.also_needs(self.settings)]
        return [*super().packages(), self.backend.packages, *others]

    def prepare(self) -> list[str]:
        if self._is_onnx:
            self.runnable = files.as_plain_files(self.path)
        if self.backend.convert and self._is_onnx:
            self.runnable = self._converted()
        device = self.backend.unmeasured_device(self.settings)
        return super().prepare() + ([UNMEASURED.format(device=device)] if device else [])

    def _converted(self) -> Path:
        model, settings = self._model(), self._runner_settings()
        key: list[object] = [self.facts().sha256, self.backend.name, self._ask(None)]
        if self.backend.builds_for:
            key += [self._ask("builds_for", settings), settings, model["inputs"]]
        folder = cache.built("converted", key, lambda to: self._ask("convert", model, settings, str(to)))
        return folder / f"model{self.backend.suffixes[-1]}"

    def _ask(self, question: str | None, *arguments: Any) -> Any:
        return inspect(self.environment, self.backend, question, *arguments)

    def _model(self) -> Model:
        return Model(path=str(self.runnable), inputs=self.inputs.recipes, outputs=list(self._signature.outputs))

    def _runner_settings(self) -> Settings:
        return {name: value for name, value in self.settings.items() if self.backend.setting(name)}

    def facts(self) -> PlanFacts:
        self._facts = self._facts or super().facts()  # a large model is slow to hash
        return replace(self._facts, model=self.inputs.facts(self.backend.name))

    def with_guesses_that_work(self, failed: Process, budget: Budget) -> tuple[Target, str] | None:
        first = int(failed.inputs[0])
        shape, seed = self.inputs.schedule.shape(first), self.inputs.item(first).number
        trial, guessed = OneItem(), self.inputs.guessed_sizes
        with WorkerSubject(Worker(self.environment, budget), self.job(), trial, callers=1) as subject:
            subject.start()
            subject.load()

            def works(item: Item) -> bool:
                trial.next = item
                try:
                    subject.run([0], 1, Limits(budget.seconds, budget.cap, math.inf))
                except Raised:
                    return False
                return True

            narrowed = narrow(self.inputs.space, guessed, shape, seed, works)
        if narrowed is None:
            return None
        again = copy.copy(self)
        again.inputs = ModelInputs(self.request, self._signature, self.settings.get("buckets"), narrowed)
        return again, narrowed.note(guessed)

    def job(self) -> Job:
        arguments = {
            "backend": self.backend.name,
            "model": self._model(),
            "settings": self._runner_settings(),
            "seed": self.request.seed,
        }
        # Outputs could give the user's own data away.
        own_data = self.request.samples or any(value.endswith(".npy") for value in self.request.feeds.values())
        return Job(
            "model", arguments, self.backend, outputs_may_be_kept=not own_data, guesses=self.inputs.guesses_in_words()
        )

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        lines = [f"It downloads {request.target}."] if hub.is_address(request.target) else []
        if files.suffix_of(request.target) == ".pt2":
            lines.append(f"It loads {request.target}, and such a file can run code.")
        for name, value in request.settings.items():
            settings = [backend.setting(name) for backend in BACKENDS.values()]
            if any(setting and setting.values is str for setting in settings):
                lines.append(f"It sets {name}={value}. Such a setting can load native code, or overwrite a file.")
        return lines

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        if not files.is_local(request.target):
            return []
        path = files.locate(request.target)
        return [path, *(path.parent / name for name in files.companions(path))]

    @classmethod
    def check_package(cls, request: Request, package: str) -> None:
        if files.suffix_of(request.target) != ".onnx":
            files.locate(request.target)
            return  # only a runtime can read it, and none is installed yet
        chosen = cls(request).backend.name
        homes = [backend.name for backend in BACKENDS.values() if _is_provided(backend, [package])]
        if homes and chosen not in homes:
            raise InputError(f"The {chosen} back end does not use {package}. Choose {homes[0]}.")


def _is_provided(backend: Backend, requirements: list[str]) -> bool:
    return not set(map(package_name, backend.packages)).isdisjoint(map(package_name, requirements))


def choose_backend(request: Request, path: Path) -> Backend:
    suffix = path.suffix.lower()
    usual = next(backends_that_load(suffix))
    if request.backend is None and not request.requirements:
        return usual
    if request.backend is None:
        pinned = (backend for backend in backends_that_load(suffix) if _is_provided(backend, request.requirements))
        return next(pinned, usual)
    if request.backend not in BACKENDS:
        raise unknown("back end", request.backend, BACKENDS)
    if suffix not in BACKENDS[request.backend].suffixes:
        raise InputError(f"{request.backend} cannot load {path.name}. Use {usual.name}, or the model's ONNX file.")
    return BACKENDS[request.backend]
