"""The worker's side of the conversation: one JSON command a line in, step rows and one JSON reply out."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import json
import os
import platform
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from ..errors import InputError

HELLO = b"\nleak-or-cache worker\n"


class Commands:
    """Each public method is one command."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._states: list[Any] = []
        self._workload: Any = None

    def start(self, portable: bool, preload: str | None, ledger_descriptor: int | None) -> dict[str, Any]:
        from .samplers import Samplers

        # Children must not inherit the ledger.
        os.environ.pop("LD_PRELOAD", None)
        if preload:
            os.environ["LD_PRELOAD"] = preload
        if ledger_descriptor is not None:
            os.close(ledger_descriptor)
        self._samplers = Samplers(portable)
        return {
            "pid": os.getpid(),
            "python": platform.python_version(),
            "heap": self._samplers.heap,
            "columns": self._samplers.columns,
        }

    def inspect(self, backend: str, question: str | None, arguments: list[Any]) -> dict[str, Any]:
        """Call one function of a back end, or else give its version. The parent ends this process afterwards."""
        from ..runners import BACKENDS

        version = BACKENDS[backend].import_runtime()
        BACKENDS[backend].check()
        return {"result": getattr(BACKENDS[backend], question)(*arguments) if question else version}

    def imports(self, workload: dict[str, Any], trim_each_step: bool) -> dict[str, Any]:
        from .steps import Loop
        from .workloads import FileWorkload, ModelWorkload

        self._workload = FileWorkload(**workload) if "path" in workload else ModelWorkload(**workload)
        after_step = self._samplers.trim if trim_each_step else None
        self._loop = Loop(self._workload, self._samplers, self._channel, after_step)
        blind = [] if self._samplers.sees_cxx() else ["C++ allocations bypass malloc here, and show only in RSS."]
        reply = {"versions": _versions(), "warnings": [*self._workload.warnings, *blind]}
        # With the imported objects out of the collector's sight, a collection takes microseconds.
        gc.collect()
        gc.freeze()
        return reply

    def load(self, callers: int) -> dict[str, Any]:
        self._states = [self._workload.setup()]
        self._states += [self._workload.for_caller(self._states[0]) for _ in range(callers - 1)]
        return {"columns": list(self._workload.figures(self._states[0]))}

    def run(self, items: list[Any], laps: int, limits: dict[str, float]) -> dict[str, Any]:
        return {"cut": self._loop.run(self._states, items, laps, limits)}

    def teardown(self) -> dict[str, Any]:
        for state in {id(state): state for state in reversed(self._states)}.values():
            self._workload.teardown(state)
        self._states = []
        return {}

    def track(self, path: str) -> dict[str, Any]:
        from .stacks import Window

        self._window = Window(path)
        return {}

    def kept(self) -> dict[str, Any]:
        return {"stacks": self._window.close()}

    def fingerprint(self, items: list[Any]) -> dict[str, Any]:
        """A sample of each output's values, to tell whether a setting changes them."""
        calls = [self._workload.step(self._states[0], self._workload.make(item)) for item in items]
        return {"outputs": [[_sample(output) for output in outputs] for outputs in calls]}

    def read(self) -> dict[str, Any]:
        # The heap is read first, so that looking at the GPU leaves no trace in it.
        reading: dict[str, Any] = self._samplers.reading()
        if self._workload:
            reading.update({name: n for name, n in self._workload.gpu_figures().items() if n is not None})
            reading["gpu_status"] = self._workload.gpu_status()
        return reading

    def trim(self) -> dict[str, Any]:
        return {"trimmed": self._samplers.trim(), **self._samplers.footprint()}


def _sample(array: Any) -> dict[str, Any]:
    values = array.ravel()[:: array.size // 64 + 1]
    return {"shape": array.shape, "values": values.astype(float if array.dtype.kind in "fiub" else str).tolist()}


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


def _account(error: BaseException) -> dict[str, Any]:
    """What went wrong, and the last line of the user's own code on the way there."""
    kit = os.path.dirname(os.path.dirname(__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith((kit, "<"))]
    own = [frame for frame in frames if frame.filename == sys.argv[0]]
    where = f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    if isinstance(error, InputError):
        return {"error": str(error), "input": True}
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return {"error": f"{type(error).__name__}: {str(error).strip()}{where}", "missing": missing}


def serve() -> None:
    # The standard streams become private, so that a workload can neither read commands nor print into replies.
    commands, channel = os.fdopen(os.dup(0), "rb"), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    faulthandler.enable()
    replies = os.fdopen(channel, "wb")
    replies.write(HELLO)
    replies.flush()

    worker, pid = Commands(channel), os.getpid()
    for line in commands:
        name, arguments = json.loads(line)
        try:
            reply = getattr(worker, name)(**arguments)
        except BaseException as error:  # sys.exit() in a workload is a fault like any other
            reply = _account(error)
        if os.getpid() != pid:
            break
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
        del reply, arguments
    os._exit(0)  # without waiting for threads that the workload left behind
