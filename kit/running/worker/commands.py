"""What the parent can ask of the worker. Each public method is one command."""

from __future__ import annotations

import contextlib
import gc
import os
import platform
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...core.gpu import GPU_CODE
from ...core.lazy import LazyTable, load
from ...core.protocol.batch import Limits
from ...core.runners import BACKENDS
from ...core.wording import Interface, speak_to
from . import containers, replies
from .calling import Callers, collect_garbage
from .followed import Followed
from .samplers import Samplers
from .steps import Loop
from .workloads import Workload

WORKLOADS: LazyTable[Callable[..., Workload]] = LazyTable(
    {
        "file": ".running.worker.workloads:FileWorkload",
        "function": ".extensions.functions.workloads:FunctionWorkload",
        "model": ".running.worker.workloads:ModelWorkload",
        "module": ".extensions.functions.workloads:ModuleWorkload",
        "native": ".running.worker.native_workload:NativeWorkload",
        "requests": ".extensions.programs.client:RequestsWorkload",
    }
)
SERVER_SAMPLERS = ".extensions.programs.client:ServerSamplers"  # for a workload that is the client of a server
SAMPLED_VALUES = 64  # of each output: enough to notice a change, and too few to give a model away


class Commands:
    make_samplers: Callable[[bool], Samplers] = Samplers

    def __init__(self, channel: int, named: dict[str, Any]) -> None:
        """The workload's roots are put into `named`, where a census finds them."""
        self._channel, self._named = channel, named
        self._states: list[Any] = []
        self._workload: Workload | None = None
        self._callers: Callers | None = None

    def start(self, portable: bool, interface: str) -> replies.Started:
        speak_to(Interface(interface))
        self._samplers = samplers = self.make_samplers(portable)
        return replies.Started(os.getpid(), platform.python_version(), samplers.heap, samplers.columns)

    def inspect(self, backend: str, question: str | None, arguments: list[Any]) -> replies.Inspected:
        """Call one function of a back end, or else give its version. The parent ends this process afterwards."""
        version = BACKENDS[backend].import_runtime()
        BACKENDS[backend].check()
        if question is None:
            return replies.Inspected(version)
        return replies.Inspected(getattr(BACKENDS[backend], question)(*arguments))

    def imports(self, kind: str, arguments: dict[str, Any], trim_each_step: bool) -> replies.Imported:
        reply = self._take_on(WORKLOADS[kind](**arguments), trim_each_step)
        # With the imported objects out of the collector's sight, a collection takes microseconds.
        collect_garbage()
        gc.freeze()
        return reply

    def _take_on(self, workload: Workload, trim_each_step: bool) -> replies.Imported:
        self._workload = workload
        self._loop = Loop(workload, self._samplers, self._channel, trim_each_step)
        workload.gpu_figures()  # if the imports loaded CUDA, starting NVML is counted with them
        warnings = list(workload.warnings)
        if not self._samplers.sees_cxx():
            warnings.append("C++ allocations bypass malloc here, and show only in RSS.")
        return replies.Imported(_versions(), warnings, workload.can_reload, workload.tells_sizes)

    def load(self, callers: int) -> replies.Loaded:
        assert self._workload
        self._states = [self._workload.setup()]
        self._states += [self._workload.for_caller(self._states[0]) for _ in range(callers - 1)]
        self._named.update(reversed(self._roots()), states=self._states)
        if callers > 1:
            self._callers = Callers(callers)
        return replies.Loaded(list(self._workload.figures(self._states[0])))

    def follow(self, followed: list[Any], portable: bool) -> replies.Loaded:
        """From now on, each step reports the figures of a server."""
        assert self._workload
        samplers = load(SERVER_SAMPLERS)(Followed(*followed), portable)
        self._workload.ignore_gpu()
        self._loop = Loop(self._workload, samplers, self._channel, trim_each_step=False)
        return replies.Loaded(samplers.columns)

    def run(self, items: list[Any], laps: int, limits: list[float]) -> replies.Ran:
        assert self._workload
        cut = self._loop.run(self._states, self._callers, items, laps, Limits(*limits))
        return replies.Ran(cut, self._workload.sent_again)

    def sizes(self, inputs: list[int], seconds: float) -> replies.Sized:
        """Of as many as those seconds allow."""
        assert self._workload
        sizes, until = [], time.monotonic() + seconds
        with self._samplers.uncounted():
            for i in inputs:
                sizes.append(self._workload.size(i))
                if time.monotonic() > until:
                    break
        return replies.Sized(sizes)

    def teardown(self) -> replies.Done:
        assert self._workload
        if self._callers:
            self._callers.close()
            self._callers = None
        distinct = {id(state): state for state in reversed(self._states)}
        for state in distinct.values():
            self._workload.teardown(state)
        self._states = []
        self._named.update(state=None, states=None)
        return replies.Done()

    def count_containers(self) -> replies.Counted:
        lengths = {}
        # Any object may be met, and a fault in looking at one must not end the run.
        with self._samplers.uncounted(), contextlib.suppress(Exception):
            lengths = containers.count(self._roots())
        return replies.Counted(list(lengths), list(lengths.values()))

    def grown_containers(self, ids: list[int], lengths: list[int]) -> replies.Grown:
        assert self._workload
        grown = []
        with self._samplers.uncounted(), contextlib.suppress(Exception):
            grown = containers.grown(self._roots(), dict(zip(ids, lengths)), self._workload.variables())
        return replies.Grown(grown)

    def _roots(self) -> list[tuple[str, Any]]:
        assert self._workload
        return self._workload.roots(self._states)

    def peers(self) -> replies.Connected:
        assert self._workload
        return replies.Connected(self._workload.peers())

    def track(self, path: str) -> replies.Done:
        from .stacks import Window

        self._window = Window(path)
        return replies.Done()

    def kept(self) -> replies.Kept:
        return replies.Kept(self._window.close())

    def pool_blocks(self) -> replies.Kept:
        collect_garbage()
        return replies.Kept(GPU_CODE["pools"].live_blocks())

    def sample_outputs(self, items: list[Any]) -> replies.Sampled:
        """To tell whether a setting changes them."""
        assert self._workload
        calls = [self._workload.step(self._states[0], self._workload.make(item)) for item in items]
        return replies.Sampled([[_sample(output) for output in outputs] for outputs in calls])

    def read(self) -> replies.Read:
        # The heap is read first, so that looking at the GPU leaves no trace in it.
        figures = self._samplers.reading()
        if self._workload is None:
            return replies.Read(figures)
        figures["python_threads"] = threading.active_count() - 1  # less this one
        if self._callers:
            figures["python_threads"] -= len(self._states)
        figures.update({key: value for key, value in self._workload.gpu_figures().items() if value is not None})
        return replies.Read(figures, self._workload.gpu_status())

    def trim(self) -> replies.Trimmed:
        if not self._samplers.trim():
            return replies.Trimmed(None)
        return replies.Trimmed(self._samplers.footprint())


def _sample(output: Any) -> replies.Sample:
    import numpy as np

    array = output
    if not hasattr(output, "ravel"):  # a sequence or a map, such as scikit-learn's ZipMap gives
        parts = [part.ravel() for part in _arrays_in(output)]
        array = np.concatenate(parts) if parts else np.empty(0)
    values = array.ravel()[:: array.size // SAMPLED_VALUES + 1]
    plain_type = float if array.dtype.kind in "fiub" or "float" in array.dtype.name else str
    return replies.Sample(list(array.shape), values.astype(plain_type).tolist())


def _arrays_in(output: Any) -> Iterator[Any]:
    import numpy as np

    if isinstance(output, dict):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, (list, tuple)):
        for part in output:
            yield from _arrays_in(part)
    elif output is not None:
        yield np.asarray(output)


def _versions() -> dict[str, str]:
    """The installed packages that have been imported. importlib.metadata would take most of a second over this."""
    imported = {name.encode() for name, module in list(sys.modules.items()) if module is not None}
    found: dict[str, str] = {}
    for record in (path for entry in sys.path for path in Path(entry).glob("*.dist-info/RECORD")):
        name, _, version = record.parent.stem.replace("_", "-").rpartition("-")
        with contextlib.suppress(OSError):
            if imported & set(re.findall(rb"^\w+(?=/|\.py,)", record.read_bytes(), re.MULTILINE)):
                found.setdefault(name.lower(), version)
    return dict(sorted(found.items()))
