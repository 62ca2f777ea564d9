"""What a workload is, and two kinds of it: the user's own Python file, and a model on a runner."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import numbers
import os
import sys
import types
from typing import Any

from ...core.errors import InputError
from ...core.gpu import GPU_CODE, NO_GPU, NO_NVML, has_nvml, uses_cuda
from ...core.runners import BACKENDS
from ...core.runners.base import Model
from ...core.torch_gpu import torch_uses_a_gpu
from .calling import Finisher
from .peers import Peers
from .replies import STATE, Gpu

MOST_OUTPUTS = 32  # a step that returns an ever longer list must not make every step look new
LARGEST_SIZE = 2**63  # of an input; a recording holds no larger figure
DEEPEST_OUTPUT = 2  # lists within lists; deeper ones hold data, not tensors


class StepFailed(Exception):
    """Its message is the kit's own, and is recorded. The `answer` that the step got may hold the user's data."""

    answer = ""


class Workload:
    """What the worker runs. The figures of the GPU are here, where there is one."""

    warnings: list[str] = []
    sent_again = 0  # requests
    tells_sizes = False
    _nvml: Any = None
    _pools: Any = None  # the module that reads the GPU's allocators
    _gpu_columns: tuple[str, ...] = ()

    def setup(self) -> Any:
        raise NotImplementedError

    def for_caller(self, state: Any) -> Any:
        """The state for one more thread."""
        return state

    def make(self, item: list[Any]) -> Any:
        """The argument of `step`, which is made before the clock starts."""
        return item[0]

    def step(self, state: Any, argument: Any) -> Any:
        raise NotImplementedError

    def size(self, i: int) -> float:
        """Of an input, if it `tells_sizes`."""
        raise NotImplementedError

    def finish(self, outputs: Any) -> str:
        """Do what is left of a step, and give the shapes of its outputs."""
        return shapes_of(outputs)

    def teardown(self, state: Any) -> None:
        raise NotImplementedError

    @property
    def can_reload(self) -> bool:
        return True

    def roots(self, states: list[Any]) -> list[tuple[str, Any]]:
        """Where to look for containers besides the modules, each with its name."""
        return [(STATE, state) for state in states]

    def variables(self) -> set[str]:
        """Names that the user typed, in code that has no file."""
        return set()

    def peers(self) -> list[str]:
        return []

    def figures(self, state: Any) -> dict[str, int | None]:
        """Read after every step. It has the same keys each time, though CUDA or a pool may start later."""
        if not self._gpu_columns:
            return {}
        return {**dict.fromkeys(self._gpu_columns), **self.gpu_figures()}

    def gpu_figures(self) -> dict[str, int | None]:
        if self._pools is None and torch_uses_a_gpu():  # its allocator can be read even where NVML is missing
            self._pools = GPU_CODE["pools"]
        of_nvml = self._nvml.figures() if self._nvml is not None else {}
        of_pools = self._pools.figures() if self._pools else {}
        return {**of_nvml, **of_pools}

    def _add_gpu_columns(self) -> None:
        """The GPU's code is imported now, or a step would be charged for it."""
        self._pools, self._start_nvml = GPU_CODE["pools"], GPU_CODE["nvml"]
        self._gpu_columns = (*self._pools.FIGURES, "gpu", "gpu_device")

    def ignore_gpu(self) -> None:
        self._nvml = None
        self._gpu_columns = ()

    def gpu_status(self) -> Gpu | None:
        if self._nvml is None:
            return None
        return Gpu(self._nvml.name, self._nvml.problem, uses_cuda(), self._nvml.advice)


class UsersCode(Workload):
    def __init__(self, hears_peers: bool = True) -> None:
        self._is_measured = True
        if has_nvml():
            self._add_gpu_columns()
            with contextlib.suppress(ImportError):
                importlib.import_module("pynvml")  # now, or a step would be charged for it
        self._finisher, self._peers = Finisher(), Peers()
        if hears_peers:
            self._peers.listen()

    def finish(self, outputs: Any) -> str:
        if outputs is None:
            return ""
        parts: list[str] = []

        def note(part: Any) -> None:
            if len(parts) < MOST_OUTPUTS:
                parts.append(shapes_of(part))

        note(self._finisher.finish(outputs, note))
        return " ".join(filter(None, parts))

    def gpu_figures(self) -> dict[str, int | None]:
        # Starting NVML can load CUDA's driver, so it waits until the user's code has done that.
        if self._gpu_columns and self._nvml is None and uses_cuda():
            self._nvml = self._start_nvml()
            self._nvml.choose(None)
        return super().gpu_figures()

    def ignore_gpu(self) -> None:
        super().ignore_gpu()
        self._is_measured = False

    def gpu_status(self) -> Gpu | None:
        if self._nvml:
            return super().gpu_status()
        if self._nvml is not None:
            return Gpu("", self._nvml.problem or NO_GPU, is_used=True, advice=self._nvml.advice)
        if self._is_measured and not self._gpu_columns and uses_cuda():
            return Gpu("", NO_NVML, is_used=True)
        return None

    def peers(self) -> list[str]:
        return sorted(self._peers.addresses)


class FileWorkload(UsersCode):
    def __init__(self, path: str) -> None:
        """Import the file as Python would run a script: its folder comes first on the path."""
        super().__init__()
        sys.path.insert(0, os.path.dirname(path))
        sys.argv = [path]
        # Under its own name, so that child processes can import and unpickle what it defines.
        name = os.path.splitext(os.path.basename(path))[0]
        module = types.ModuleType("__workload__" if name in sys.modules else name)
        module.__file__ = path
        sys.modules[module.__name__] = module
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec", dont_inherit=True), module.__dict__)
        self._setup = _function(module, "setup")
        self._step = _function(module, "step", "state", "i")
        self._teardown = None
        if hasattr(module, "teardown"):
            self._teardown = _function(module, "teardown", "state")
        self.tells_sizes = callable(getattr(module, "input_size", None))
        if self.tells_sizes:
            self._input_size = _function(module, "input_size", "i")

    def size(self, i: int) -> float:
        size = self._input_size(i)
        if not isinstance(size, numbers.Real) or not 0 <= float(size) < LARGEST_SIZE:
            raise InputError(f"input_size({i}) must return a number of 0 or more, such as the length of that input.")
        return float(size)

    def setup(self) -> Any:
        state = self._setup()
        if inspect.iscoroutine(state):
            state = self._finisher.finish(state)
        self._peers.addresses.clear()  # what loading fetched is not what the steps talk to
        return state

    def step(self, state: Any, i: int) -> Any:
        return self._step(state, i)

    def teardown(self, state: Any) -> None:
        if self._teardown:
            self._finisher.finish(self._teardown(state))


def _function(module: types.ModuleType, name: str, *parameters: str) -> Any:
    function: Any = getattr(module, name, None)
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise InputError(f"The workload file must define a function {name}({', '.join(parameters)}).") from None
    except ValueError:
        pass  # a built-in with no signature to check
    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if is_generator and name != "step":
        raise InputError(f"{name}() must not `yield`. Return the state from setup(), and clean up in teardown(state).")
    return function


class ModelWorkload(Workload):
    def __init__(self, backend: str, model: Model, settings: dict[str, Any], seed: int) -> None:
        from .arrays import fill_numpys_cache, make_feeds

        self._backend = BACKENDS[backend]
        self._backend.import_runtime()
        self._why_one_load = self._backend.loads_once.get(os.path.splitext(model["path"])[1].lower())
        self.warnings = self._backend.check() + ([self._why_one_load] if self._why_one_load else [])
        for module in filter(None, self._backend.also_needs(settings).values()):
            importlib.import_module(module)
        if self._backend.pci_id or self._backend.is_on_a_gpu(settings):
            self._add_gpu_columns()
            self._nvml = self._start_nvml()
        self._model, self._settings, self._seed, self._make_feeds = model, settings, seed, make_feeds
        importlib.import_module("numpy.random")  # or the first step would be charged for it
        fill_numpys_cache(model["inputs"])

    @property
    def can_reload(self) -> bool:
        return not self._why_one_load

    def setup(self) -> Any:
        runner = self._backend.runner(self._model, self._settings)
        if self._nvml and not self._nvml.name:
            self._nvml.choose(self._backend.pci_id(self._settings) if self._backend.pci_id else None)
        return runner

    def gpu_figures(self) -> dict[str, int | None]:
        if self._backend.device_bytes is None:
            return super().gpu_figures()
        allocated, freed = self._backend.device_bytes()
        return {**super().gpu_figures(), "gpu_allocated": allocated, "gpu_freed": freed, "gpu_live": allocated - freed}

    def make(self, item: list[Any]) -> Any:
        _, shapes, number = item
        return self._make_feeds(self._model["inputs"], shapes, number, self._seed)

    def step(self, runner: Any, feeds: Any) -> Any:
        return runner.infer(feeds)

    def for_caller(self, runner: Any) -> Any:
        if hasattr(runner, "for_caller"):
            return runner.for_caller()
        return self.setup()

    def figures(self, runner: Any) -> dict[str, int | None]:
        if hasattr(runner, "figures"):
            return {**runner.figures(), **super().figures(runner)}
        return super().figures(runner)

    def teardown(self, runner: Any) -> None:
        if hasattr(runner, "close"):
            runner.close()


def shapes_of(outputs: Any, depth: int = 0) -> str:
    """The shapes of the arrays that a step returned, such as `1x8x384 1x384`."""
    if outputs is None:
        return ""
    shape = getattr(outputs, "shape", None)
    if isinstance(shape, (tuple, list)):
        return "x".join([str(int(extent)) for extent in shape]) or "scalar"
    if isinstance(outputs, (bytes, bytearray)):
        return str(len(outputs))
    if hasattr(outputs, "values") and hasattr(outputs, "keys"):
        outputs = [value for value, _ in zip(outputs.values(), range(MOST_OUTPUTS))]
    if isinstance(outputs, (list, tuple)) and depth < DEEPEST_OUTPUT:
        return " ".join(filter(None, [shapes_of(output, depth + 1) for output in outputs[:MOST_OUTPUTS]]))
    return ""
