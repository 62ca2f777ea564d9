"""The worker's commands, in a process that must afterwards be as it was."""

from __future__ import annotations

import contextlib
import gc
import inspect
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from kit.core.protocol.progress import ipython
from kit.running.worker import replies
from kit.running.worker.calling import collect_garbage
from kit.running.worker.code_names import names_in
from kit.running.worker.commands import Commands
from kit.running.worker.samplers import Samplers
from kit.running.worker.workloads import UsersCode

from . import small_objects

FROZEN_BY_PYTHON = 1000  # objects at most, in 3.12. More were frozen by the program, and must stay so.
ONLY_IN_RSS = "Python's objects of up to 512 bytes are not counted here, so a leak of those shows only in RSS."


class Stopped(BaseException):
    """The caller's event was set."""


class SamplersWithPools(Samplers):
    """A worker gives all of Python's objects to malloc. This process was not started so."""

    def __init__(self, portable: bool) -> None:
        self.counts_pools = not portable and small_objects.can_be_read()
        super().__init__(portable)

    def _pools(self) -> small_objects.Pools:
        return small_objects.read() if self.counts_pools else small_objects.Pools(0, 0)

    def _live(self) -> int:
        return self._pools().live + super()._live()

    def footprint(self) -> dict[str, int]:
        return {gauge: amount + self._pools().taken for gauge, amount in super().footprint().items()}


class CallersFunction(UsersCode):
    def __init__(
        self, function: Callable[..., object], takes_argument: bool, inputs: list[object] | None, stop: threading.Event
    ) -> None:
        super().__init__(hears_peers=False)
        self._function, self._takes_argument, self._inputs, self._stop = function, takes_argument, inputs, stop

    def setup(self) -> None:
        return None

    def make(self, item: list[Any]) -> Any:
        if self._stop.is_set():
            raise Stopped
        return item[0] if self._inputs is None else self._inputs[item[0]]

    def step(self, state: None, argument: Any) -> Any:
        return self._function(argument) if self._takes_argument else self._function()

    def roots(self, states: list[Any]) -> list[tuple[str, Any]]:
        """The notebook's variables come first, so that a holder is named by one of those."""
        found: list[tuple[str, Any]] = [("__main__", _notebooks_variables())]
        if inspect.ismethod(self._function):
            return [*found, ("self", self._function.__self__)]
        return [*found, (getattr(self._function, "__name__", "function"), self._function)]

    def variables(self) -> set[str]:
        cells = ipython().history_manager.input_hist_raw if ipython() else []
        in_its_code = names_in(self._function.__code__) if inspect.isfunction(self._function) else set()
        return in_its_code | (_notebooks_variables().keys() & set(re.findall(r"\w+", "\n".join(cells))))

    def close(self) -> None:
        self._finisher.close()


def _notebooks_variables() -> dict[str, Any]:
    """Without IPython's own, such as `_` and `Out`, which refer to whatever a cell has shown."""
    shell = ipython()
    if shell is None:
        return vars(sys.modules["__main__"])
    hidden = shell.user_ns_hidden
    return {name: value for name, value in list(shell.user_ns.items()) if hidden.get(name, hidden) is not value}


class InPlaceCommands(Commands):
    make_samplers = SamplersWithPools
    _samplers: SamplersWithPools

    def __init__(self, channel: int, function: CallersFunction, undo: contextlib.ExitStack) -> None:
        """Each change to the process is put on `undo`."""
        super().__init__(channel, named={})
        self._function, self._undo = function, undo
        self._threads_before = threading.active_count() - 1
        undo.callback(function.close)

    def start(self, portable: bool, interface: str) -> replies.Started:
        started = super().start(portable, interface)
        self._undo.callback(self._samplers.close)
        collect_garbage()
        if gc.get_freeze_count() < FROZEN_BY_PYTHON:  # or each reading would walk all of the notebook's objects
            self._undo.callback(gc.unfreeze)
            gc.freeze()
        return started

    def imports(self, kind: str, arguments: dict[str, Any], trim_each_step: bool) -> replies.Imported:
        imported = self._take_on(self._function, trim_each_step)
        if not self._samplers.counts_pools:
            imported.warnings.append(ONLY_IN_RSS)
        return imported

    def load(self, callers: int) -> replies.Loaded:
        loaded = super().load(callers)
        if self._callers:
            self._undo.callback(self._callers.close)
        return loaded

    def read(self) -> replies.Read:
        read = super().read()
        if "python_threads" in read.figures:
            read.figures["python_threads"] = max(0, read.figures["python_threads"] - self._threads_before)
        return read
