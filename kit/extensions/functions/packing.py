"""A Python function as a target. It is pickled, so that a fresh worker can call it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import marshal
import math
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from types import CodeType
from typing import Any, NamedTuple

from kit.core.errors import InputError
from kit.core.function import PREFIX, Function
from kit.core.protocol.progress import ipython
from kit.running.worker.containers import LruCache

from .module_state import Survey

DEEPEST_CULPRIT = 6  # names within names; the outer ones are enough to find it by
DEEPEST_PART = 3  # of an input, whose size is added up
WAY_OUT = "Make it inside the function, on its first call, or write a workload file whose setup() makes it."


def describe(function: Callable[..., object], inputs: list[object] | None) -> Function:
    """What the protocol must know of it, wherever it is called."""
    name = _name(function)
    described = Function(PREFIX + name)
    described.takes_argument = _takes_argument(function, name, has_inputs=inputs is not None)
    described.settings, described.inputs = {}, None
    described.length = None if inputs is None else len(inputs)
    sizes = list(map(_size, inputs or ()))
    described.sizes = sizes if any(sizes) else []
    return described


def pack(function: Callable[..., object], inputs: object) -> Function:
    given = listed(inputs)
    packed = describe(function, given)
    packed.is_torch_module = isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ()))
    packed.settings = {"mode": _gradient_mode()} if packed.is_torch_module else {}
    packed.path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    packed.python = sys.version_info[:2]
    with _sent_whole_unless_importable(function) as sent_whole:
        packed.pickled = _pickled(function, _name(function), WAY_OUT)
        survey = Survey(function, _dumps, sent_whole)
        packed.module_parts = pickle.dumps([tuple(part) for part in survey.parts])
        packed.module_pickles = bytes(survey.pickles)
        if given is not None:
            packed.inputs = _pickled(given, "inputs", "Give plain data, such as texts, arrays or paths.")
    return packed


def _size(given: object, depth: int = 0) -> int:
    """Its bytes or its length. That of a batch or a record is the sum of its parts'."""
    if isinstance(nbytes := getattr(given, "nbytes", None), int):
        return nbytes
    if isinstance(given, dict | list | tuple) and depth < DEEPEST_PART:
        parts = given.values() if isinstance(given, dict) else given
        return sum(_size(part, depth + 1) or 1 for part in parts)
    return len(given) if isinstance(given, Sized) else 0


def _gradient_mode() -> str:
    """That of the calling thread, by the name of PyTorch's context for it."""
    torch = sys.modules["torch"]
    if torch.is_inference_mode_enabled():
        return "inference_mode"
    return "enable_grad" if torch.is_grad_enabled() else "no_grad"


def _name(function: object) -> str:
    if isinstance(function, functools.partial):
        return _name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _takes_argument(function: Callable[..., object], name: str, has_inputs: bool) -> bool:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True  # a built-in with no signature to check
    with contextlib.suppress(TypeError):
        signature.bind(0)
        return True
    if not has_inputs:
        with contextlib.suppress(TypeError):
            signature.bind()
            return False
    raise InputError(f"{name}{signature} cannot be called with one input. Wrap it, as in `lambda x: {name}(x, ...)`.")


def listed(inputs: Any) -> list[object] | None:
    if inputs is None:
        return None
    if isinstance(inputs, str | bytes | Mapping) or not hasattr(inputs, "__len__") or hasattr(inputs, "columns"):
        raise InputError(f"inputs must be a sequence, such as a list, and not {type(inputs).__name__}.")
    if len(inputs) == 0:
        raise InputError("inputs is empty. Give at least one, or leave it out.")
    if hasattr(inputs, "__iter__"):
        return list(inputs)
    return [inputs[k] for k in range(len(inputs))]


def _dumps(thing: object, largest: float = math.inf) -> bytes:
    import cloudpickle

    class Limited(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > largest:
                raise OverflowError("it is too large")
            return super().write(data)

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: object) -> Any:
            # cloudpickle would drop the name of the code's file, which an owner's line needs.
            if isinstance(part, CodeType):
                return marshal.loads, (marshal.dumps(_with_cell_names(part)),)
            if isinstance(part, LruCache) and part.__module__ == "__main__":  # it would go by a name that is not there
                return _as_an_empty_cache(part)
            return super().reducer_override(part)

    pickled = Limited()
    Pickler(pickled).dump(thing)
    return pickled.getvalue()


def _as_an_empty_cache(cached: Any) -> tuple[Any, ...]:
    """For pickle. `functools.lru_cache` takes the function in a second call, which `operator.call` makes."""
    decorator = _Called(functools.lru_cache, tuple(cached.cache_parameters().values()))
    return operator.call, (decorator, cached.__wrapped__)


class _Called(NamedTuple):
    """It is unpickled as the result of this call."""

    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def cell_of(path: str) -> str | None:
    """A notebook's cell has a temporary file for its name, and the user knows it as `In[3]`."""
    shell = ipython()
    label = shell and shell.compile.format_code_name(path)
    return str(label[1]) if label else None


def _with_cell_names(code: CodeType) -> CodeType:
    cell = cell_of(code.co_filename)
    if cell is None:
        return code
    inner = tuple(_with_cell_names(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=cell, co_consts=inner)


@contextlib.contextmanager
def _sent_whole_unless_importable(function: object) -> Iterator[str | None]:
    """A function of a module goes by its name. That fails for one loaded by its path, whose name this gives."""
    import cloudpickle

    module = sys.modules.get(getattr(function, "__module__", None) or "")
    if module is None or module.__name__ == "__main__" or _can_be_found(module.__name__):
        yield None
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield module.__name__
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _can_be_found(module: str) -> bool:
    package = module.partition(".")[0]
    finders: list[Any] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return any(finder.find_spec(package, None) for finder in finders)


def _pickled(thing: object, name: str, way_out: str) -> bytes:
    try:
        return _dumps(thing)
    except Exception as error:  # any object's own code may run
        name, culprit = _culprit(name, thing)
        what = f"{name}, of type {type(culprit).__name__}"
        message = f"{what}, cannot be sent to another process ({error}). {way_out}"
        raise InputError(message, option="in_place") from None


def _culprit(name: str, thing: object) -> tuple[str, object]:
    """The innermost named part that cannot be pickled."""
    seen = {id(thing)}
    for _ in range(DEEPEST_CULPRIT):
        parts = ((label, part) for label, part in _parts(name, thing) if id(part) not in seen)
        found = next(((label, part) for label, part in parts if not _can_be_pickled(part)), None)
        if found is None:
            break
        name, thing = found
        seen.add(id(thing))
    return name, thing


def _can_be_pickled(thing: object) -> bool:
    try:
        _dumps(thing)
    except Exception:
        return False
    return True


def _parts(name: str, thing: Any) -> list[tuple[str, object]]:
    if inspect.ismethod(thing):
        return [("self", thing.__self__), (name, thing.__func__)]
    if isinstance(thing, functools.partial):
        arguments = [(f"argument {k} of {name}", part) for k, part in enumerate(thing.args, 1)]
        return [(name, thing.func), *arguments, *thing.keywords.items()]
    if inspect.isfunction(thing):
        used = inspect.getclosurevars(thing)
        defaults = [(each.name, each.default) for each in inspect.signature(thing).parameters.values()]
        return [*used.nonlocals.items(), *used.globals.items(), *defaults]
    if isinstance(thing, dict):
        return [(f"{name}[{key!r}]", part) for key, part in thing.items()]
    if isinstance(thing, list | tuple):
        return [(f"{name}[{k}]", part) for k, part in enumerate(thing)]
    attributes = getattr(thing, "__dict__", {})
    return [(f"{name}.{key}", part) for key, part in attributes.items() if not key.startswith("_")]
