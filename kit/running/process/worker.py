"""One worker process: starting it, saying why it ended, and making sure that nothing of it is left."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from kit.core.errors import InputError, last_lines
from kit.core.protocol.budget import Budget, Ended
from kit.core.record import statuses
from kit.core.record.words import Outcome
from kit.core.samplers.tree import Tree
from kit.running.heap.ledgers import SharedLedger
from kit.running.worker import replies

from .conversation import Conversation
from .environments import PYTHON_ALLOCATOR, Environment
from .launch import Launched
from .output import Output

START = Path(__file__).parent.parent / "worker" / "start.py"
FATAL = "Fatal Python error"  # how Python's report of a crash begins


class Worker(Conversation):
    def __init__(self, environment: Environment, budget: Budget, passed: Sequence[int] = ()) -> None:
        """It gets the `passed` descriptors."""
        variables = dict(environment.variables)
        self._preloaded: SharedLedger | None = None
        if libraries := [library for library in (environment.ledger, environment.detours) if library]:
            self._preloaded = SharedLedger(*libraries)
            variables |= self._preloaded.variables(variables)
        if environment.ledger:
            self.ledger = self._preloaded
        elif PYTHON_ALLOCATOR in variables:
            variables.setdefault("PYTHONMALLOC", variables[PYTHON_ALLOCATOR])
        streams = (subprocess.PIPE, subprocess.PIPE, subprocess.PIPE)
        self._launched = Launched([environment.python, str(START)], variables, streams, passed)
        self._output = Output(self._launched.stderr)
        try:
            assert self._launched.stdin and self._launched.stdout
            super().__init__(self._launched.stdin, self._launched.stdout, budget)
            self.tree = self.measured = Tree(self._launched.pid, self._launched.keeper)
            self.started = self._start(environment)
            # On Windows the process that we started is only a launcher.
            self.tree = self.measured = Tree(self.started.pid, self._launched.keeper)
        except psutil.NoSuchProcess:
            self._launched.close()
            raise InputError(f"{environment.python} ended at once. Give the path of a Python interpreter.") from None
        except BaseException:
            self._launched.close()
            raise

    def _start(self, environment: Environment) -> replies.Started:
        try:
            while replies.HELLO not in self._pending:
                self._pending += self._receive()
            self._pending = self._pending.partition(replies.HELLO)[2]
            return self._ask_to_start()
        except Ended as ended:
            if ended.how not in (Outcome.RAISED, Outcome.EXITED):
                raise
            raise InputError(
                f"The worker could not start in {environment.python}. {ended} {ended.said}\n"
                "It needs Python 3.9 or later, numpy and psutil."
            ) from None

    def printed(self) -> str:
        return self._output.text()

    def _is_gone(self) -> bool:
        return self._launched.poll() is not None

    def _why_gone(self) -> Ended:
        code, output = self._launched.poll() or 0, self.printed()
        if fault := statuses.fault(code):
            return _crash(fault, output)
        if code >= 0 and f"{FATAL}: Aborted" in output:  # on Windows, abort() only gives a status
            return _crash("Aborted", output)
        if code >= 0:
            return Ended(Outcome.EXITED, f"The worker exited with status {code}.", _last_printed(output, 3))
        name = signal.strsignal(-code) or f"signal {-code}"
        if sys.platform != "win32" and -code in (signal.SIGKILL, signal.SIGTERM):
            return Ended(Outcome.KILLED, f"The worker was killed from outside ({name}), perhaps for lack of memory.")
        return _crash(name, output)

    def close(self) -> None:
        if sys.platform == "darwin":  # where no keeper can adopt its children
            self.tree.kill()
        self._launched.close()
        if self._preloaded:
            self._preloaded.scratch.close()


def _crash(name: str, output: str) -> Ended:
    """With the frame that Python's report of the fault gives, and the last lines before that."""
    before, _, report = output.replace("Windows fatal exception", FATAL).partition(FATAL)
    frames = [line.strip() for line in report.partition("Current thread")[2].splitlines() if "File " in line]
    return Ended(Outcome.CRASHED, " ".join([f"The worker crashed ({name}).", *frames[:1]]), _last_printed(before, 2))


def _last_printed(output: str, count: int) -> str:
    said = last_lines(output, count)
    return said and f"It last printed: {said}"
