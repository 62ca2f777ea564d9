"""The kinds of thing that the kit can investigate. Each is one class, and is listed here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from . import lazy
from .function import Function, is_function
from .options import READ, WATCH, Options


class TargetKind(NamedTuple):
    home: str  # of its class
    # Whether a request is for this kind. Without such a rule, the class is imported and asked if it takes the file.
    is_chosen_by: Callable[[Options], bool] | None = None

    def load(self) -> Any:
        return lazy.load(self.home)


def _names_a_server(request: Options) -> bool:
    return bool(request.program or request.pid or request.url or request.ready)


def _is_in_place(request: Options) -> bool:
    return isinstance(request.target, Function) and request.target.caller is not None


def _names_a_torch_module(request: Options) -> bool:
    return is_function(request.target) and bool(request.shapes or request.backend == "torch")


# The first that fits is chosen. An extension that is known by its file comes last, so that a model never imports it.
TARGETS = {
    "watched": TargetKind(".extensions.programs.watched:Watched", lambda request: request.mode == WATCH),
    "log": TargetKind(".extensions.logs.target:LogFile", lambda request: request.mode == READ),
    "server": TargetKind(".extensions.programs.server:Server", _names_a_server),
    "in place": TargetKind(".extensions.in_place.target:InPlace", _is_in_place),
    "module": TargetKind(".extensions.functions.torch_module:ModuleTarget", _names_a_torch_module),
    "function": TargetKind(".extensions.functions.target:FunctionTarget", lambda request: is_function(request.target)),
    "workload": TargetKind(".running.targets.workload:WorkloadFile"),
    "native": TargetKind(".running.targets.native:NativeFile"),
    "model": TargetKind(".running.targets.model:ModelFile"),
    "requests": TargetKind(".extensions.programs.server:Server"),
}
