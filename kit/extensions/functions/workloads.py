"""The workloads that come as a pickle: a function, and a PyTorch module."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import pickle
import sys
from typing import Any

from ...core.errors import InputError
from ...running.worker.code_names import module_of, names_in
from ...running.worker.workloads import ModelWorkload, UsersCode
from . import module_state

MOST_NAMED = 8


def _take_in(folder: str, path: list[str], python: list[int]) -> tuple[Any, list[str]]:
    """The function, with its modules as the caller had them; and warnings."""
    if list(sys.version_info[:2]) != python:
        raise InputError(
            f"A function can only be sent to the Python that it came from, {python[0]}.{python[1]}. "
            "For another one, write a workload file."
        )
    sys.path[:] = dict.fromkeys(path + sys.path)
    handles = module_state.handles()
    try:
        function = _unpickled(os.path.join(folder, "function"))
    except (AttributeError, TypeError, pickle.UnpicklingError) as error:
        message = "The function cannot be put together again in another process. Write a workload file for it."
        raise InputError(message, f"{type(error).__name__}: {error}", option="in_place") from None
    parts = [module_state.Part(*part) for part in _unpickled(os.path.join(folder, "parts"))]
    with open(os.path.join(folder, "pickles"), "rb") as pickles:
        names = ", ".join(module_state.adopt(parts, pickles, handles)[:MOST_NAMED])
    return function, [f"These were not as importing leaves them, so the function got your values: {names}."] * bool(
        names
    )


class ModuleWorkload(ModelWorkload):
    """An nn.Module. Its runner unpickles it again for each load."""

    def __init__(self, function: dict[str, Any], **model: Any) -> None:
        super().__init__(**model)
        _, self.warnings = _take_in(**function)


class FunctionWorkload(UsersCode):
    def __init__(
        self,
        folder: str,
        name: str,
        takes_argument: bool,
        gradient_mode: str | None,
        path: list[str],
        python: list[int],
    ) -> None:
        super().__init__()
        self._name, self._takes_argument = name, takes_argument
        self._function, self.warnings = _take_in(folder, path, python)
        self._context = getattr(sys.modules["torch"], gradient_mode) if gradient_mode else contextlib.nullcontext
        self._namespaces = _namespaces_without_a_module()
        self._inputs = None
        if os.path.exists(os.path.join(folder, "inputs")):
            self._inputs = _unpickled(os.path.join(folder, "inputs"))

    def setup(self) -> None:
        return None

    def make(self, item: list[Any]) -> Any:
        if self._inputs is None:
            return item[0]
        return self._inputs[item[0]]

    def step(self, state: None, argument: Any) -> Any:
        with self._context():
            if self._takes_argument:
                return self._function(argument)
            return self._function()

    def variables(self) -> set[str]:
        return names_in(self._function.__code__) if inspect.isfunction(self._function) else set()

    def roots(self, states: list[Any]) -> list[tuple[str, Any]]:
        if inspect.ismethod(self._function):
            return [*self._namespaces, ("self", self._function.__self__)]
        return [*self._namespaces, (self._name, self._function)]


def _unpickled(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def _namespaces_without_a_module() -> list[tuple[str, Any]]:
    """The globals of functions from a notebook come in a dict of their own."""
    found = {}
    for function in filter(lambda thing: type(thing) is type(_unpickled), gc.get_objects()):
        namespace = function.__globals__
        name = namespace.get("__name__")
        module = sys.modules.get(name)
        if isinstance(name, str) and (module is None or object.__getattribute__(module, "__dict__") is not namespace):
            found[id(namespace)] = (module_of(function, name), namespace)
    return list(found.values())
