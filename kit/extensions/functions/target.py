"""A Python function, which a fresh worker gets as a pickle."""

from __future__ import annotations

import sys
import sysconfig
from pathlib import Path

from kit.core.errors import InputError
from kit.core.function import PREFIX, Function
from kit.core.protocol.inputs import Inputs, Listed
from kit.core.record.words import Ability
from kit.core.request import Request
from kit.core.runners.torch import MODE
from kit.running.targets.base import TRIM, parse_settings, refuse_model_options
from kit.running.targets.python import PythonTarget
from kit.running.worker_subject import Job

from . import packing

INSTALLED = ("stdlib", "platstdlib", "purelib", "platlib")


class FunctionTarget(PythonTarget):
    pack = staticmethod(packing.pack)  # a request calls this, as soon as it is given a function

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.function = function_of(request)
        refuse_model_options(request, "A function")
        self.settings = parse_settings(request, {**TRIM, "mode": MODE} if self.function.is_torch_module else TRIM, {})
        self.inputs = inputs_of(self.function, request.steps)

    def locate(self) -> None:
        return None

    def packages(self) -> list[tuple[str, ...]]:
        return [("cloudpickle",), *super().packages()]

    def prepare(self) -> list[str]:
        write_function(self.function, self.scratch)
        return super().prepare()

    def job(self) -> Job:
        arguments = {
            "name": self.function.removeprefix(PREFIX),
            "takes_argument": self.function.takes_argument,
            "gradient_mode": self.settings.get("mode"),
            **sent(self.function, self.scratch, self.environment.python),
        }
        return Job("function", arguments, abilities=abilities_of(self.function))

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        return [f"It calls {function_of(request).removeprefix(PREFIX)}."]

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        return []


def inputs_of(function: Function, steps: int | None) -> Inputs:
    if not function.takes_argument:
        return Listed(steps, 1)
    if function.length:
        return Listed(steps, function.length, function.sizes)
    return Inputs(steps)


def abilities_of(function: Function) -> tuple[Ability, ...]:
    """It has no load of its own. Unpickling it again would measure the pickle, and not the user's program."""
    if function.takes_argument:
        return Ability.REPLAY, Ability.TRIM, Ability.NEW_INPUTS
    return Ability.REPLAY, Ability.TRIM


def function_of(request: Request) -> Function:
    if not isinstance(request.target, Function):
        raise InputError(
            f"A recording does not hold the code of {request.target}. "
            "Give the function again, in Python: run.repeat(target=FUNCTION), with its inputs= if it had any."
        )
    return request.target


def write_function(function: Function, folder: Path) -> Path:
    """By file, so that a large model does not pass through the worker's heap as text."""
    (folder / "function").write_bytes(function.pickled)
    (folder / "parts").write_bytes(function.module_parts)
    (folder / "pickles").write_bytes(function.module_pickles)
    if function.inputs:
        (folder / "inputs").write_bytes(function.inputs)
    return folder / "function"


def sent(function: Function, folder: Path, python: str) -> dict[str, object]:
    """What a worker needs to take it in. Another environment must get its own packages, and not the caller's."""
    installed = [] if python == sys.executable else [sysconfig.get_path(name) for name in INSTALLED]
    path = [entry for entry in function.path if not any(map(Path(entry).is_relative_to, installed))]
    return {"folder": str(folder), "path": path, "python": function.python}
