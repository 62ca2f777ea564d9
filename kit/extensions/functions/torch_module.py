"""A PyTorch nn.Module with shapes. It travels as a function does, and is run as a model is."""

from __future__ import annotations

import inspect
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.core.errors import InputError
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.core.runners.base import Backend
from kit.running.inputs import files
from kit.running.inputs.graph import Input, Signature
from kit.running.inputs.shapes import parse_spec
from kit.running.targets.model import ModelFile
from kit.running.worker_subject import Job

from .target import FunctionTarget, function_of, sent, write_function

OF_INTEGERS = ("ids", "mask", "tokens")  # endings of an input's name


class ModuleTarget(ModelFile):
    def locate(self) -> Path:
        self._function = function_of(self.request)
        if not self._function.is_torch_module:
            raise InputError(
                "A function chooses its own runtime and inputs, so drop the shapes option and the back end."
            )
        if self._function.inputs:
            raise InputError("Give either inputs, to call the module with, or shapes, for the kit to make them.")
        return write_function(self._function, self.scratch)

    def choose_backend(self) -> Backend:
        if self.request.backend not in (None, "torch"):
            raise InputError(
                f"{self.request.backend} cannot run an nn.Module. Export it to ONNX, or drop the back end."
            )
        return BACKENDS["torch"]

    def read_signature(self) -> Signature:
        """A module declares nothing, so its inputs are those that the shapes name."""
        module = pickle.loads(self._function.pickled)
        first = next(iter(inspect.signature(module.forward).parameters), "x")
        if not self.request.shapes or files.is_trace_path(self.request.shapes):
            raise InputError(
                f"Give the shapes of its inputs, like {first}:1x3x64x64 or "
                f"'{first}[0]=1 {first}[1]=3 {first}[2]=32..256 {first}[3]=32..256'.",
                option="shapes",
            )
        dimensions = [name for axis in parse_spec(self.request.shapes) for name in axis.names]
        if unplaced := [name for name in dimensions if "[" not in name]:
            raise InputError(
                f"A module has no name for {unplaced[0]}. Give its place, like {first}[1].", option="shapes"
            )
        names = dict.fromkeys(name.partition("[")[0] or first for name in dimensions)
        return Signature(tuple(_input(name, module, is_first=k == 0) for k, name in enumerate(names)))

    def packages(self) -> list[tuple[str, ...]]:
        return [("cloudpickle",), *super().packages()]

    def job(self) -> Job:
        job = super().job()
        function = sent(self._function, self.scratch, self.environment.python)
        return replace(job, kind="module", arguments={**job.arguments, "function": function})

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        return FunctionTarget.hazards(request)

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        return []


def _input(name: str, module: Any, is_first: bool) -> Input:
    """The first is taken for indices if the first layer with weights is a table."""
    layer = next((each for each in module.modules() if next(each.parameters(recurse=False), None) is not None), None)
    rows = getattr(layer, "num_embeddings", None) if is_first else None
    return Input(name, "int64" if rows or name.endswith(OF_INTEGERS) else "float32", None, table_rows=rows)
