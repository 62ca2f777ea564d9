"""Somebody's own program, as it runs: one that the kit starts under the ledger, or one that is running already."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence

import psutil

from kit.core.errors import InputError
from kit.core.request import Request
from kit.core.samplers.machine import portable
from kit.core.samplers.tree import WholeTree, living
from kit.running.heap.ledgers import Ledgers, SharedLedger
from kit.running.native import build
from kit.running.process.environments import FREE_THREADED, OTHER_ALLOCATORS, is_free_threaded, python_allocator
from kit.running.process.launch import Launched, Streams, inherited_descriptors

from .exits import Exits, Life

NO_LEDGER = "Bytes allocated and freed were not measured: {why}. Only what can be read from outside was judged."
GRACE = 30  # seconds that a program gets to end by itself, once it has been asked to; as Kubernetes gives


class Program:
    """One that is running already. It is only read."""

    is_ours = False
    ledgers: Ledgers | None = None
    notes: Sequence[str] = ()

    def __init__(self, pid: int) -> None:
        try:
            self.tree = WholeTree(pid)
            if self.has_ended():
                raise psutil.NoSuchProcess(pid)
            readable = self.tree.own[0]
            (getattr(readable, "num_handles", None) or readable.num_fds)()  # this takes the same right as the probes do
        except psutil.NoSuchProcess:
            raise InputError(f"No process has the id {pid}. It may have ended: check with `ps`.") from None
        except psutil.AccessDenied:
            raise InputError(f"Process {pid} is another user's. Run the kit as that user, or with sudo.") from None
        self.exits = Exits(self.tree)
        self._status: int | None = None

    def has_ended(self) -> bool:
        return living(self.tree.root) is None

    def status(self) -> int | None:
        """Its exit status, or the negative of the signal that ended it. None if that is not known, or not yet."""
        self.ended_workers()
        return self._status

    def ended_workers(self) -> list[Life]:
        """Its processes other than the first that have ended since this was last asked."""
        self.tree.find_children(at_once=not all(map(living, self.tree.members)))
        ended = self.exits.since_last_time()
        for first in [process for process in ended if process.pid == self._first_pid]:
            self._status = ended.pop(first).status
        return list(ended.values())

    @property
    def _first_pid(self) -> int:
        return int(self.tree.root.pid)

    @property
    def ledger(self) -> SharedLedger | None:
        return self.ledgers.library if self.ledgers else None

    def inherited_bytes(self, pids: Collection[int]) -> int:
        """Of live blocks that forks have copied, and that the sum over these processes would count again."""
        if self.ledgers is None:
            return 0
        allocated, freed, *_ = self.ledgers.inherited(pids)
        return allocated - freed

    def why_no_ledger(self) -> str:
        """A note, for one that was given the ledger and never used it."""
        return NO_LEDGER.format(why="the program has a malloc of its own, or the kit may not read its memory")

    def close(self, is_urgent: Callable[[], bool] = lambda: False) -> None:
        self.exits.close()


class StartedProgram(Program):
    """It runs until the last of its processes has ended, so a daemon is followed."""

    is_ours = True

    def __init__(
        self, command: Sequence[str], request: Request, variables: Mapping[str, str], streams: Streams, is_traced: bool
    ) -> None:
        """A server can be given helpers, and gets a session of its own. `is_traced` is for finding owners."""
        variables, is_server = {"ORT_DISABLE_TELEMETRY": "1", **variables}, request.is_of_a_server
        python = _python_of(command[0], variables)
        if python and is_free_threaded(python):
            self.notes = [FREE_THREADED]
        variables = python_allocator(request) | variables
        library = None
        try:
            library = self._ledger_for(command[0], variables, is_traced, with_helper=is_server)
            variables |= library.variables(variables)
        except InputError as why:
            self.notes = [NO_LEDGER.format(why=why)]
        self.launched = Launched(
            command, variables, streams, inherited_descriptors(), is_server, GRACE, shows_output=not is_server
        )
        keeper = self.launched.keeper
        self.tree = WholeTree(keeper.pid if keeper else self.launched.pid, is_keeper=keeper is not None)
        self.exits = Exits(self.tree)
        if library:
            self.ledgers = Ledgers(library, self.tree)

    def _ledger_for(
        self, name: str, variables: Mapping[str, str], with_tracing: bool, with_helper: bool
    ) -> SharedLedger:
        """Raises InputError with a clause that says why it cannot have one."""
        if portable():
            raise InputError("the ledger needs Linux with glibc")
        path = shutil.which(name, path=variables.get("PATH"))
        libraries = variables.get("LD_PRELOAD", "") + (_libraries_of(path, variables) if path else "")
        detours = [build.detours()] if OTHER_ALLOCATORS.search(libraries) else []
        return SharedLedger(build.ledger(with_tracing, with_helper), *detours)

    def has_ended(self) -> bool:
        return self.launched.poll_all() is not None

    def status(self) -> int | None:
        return self.launched.poll() or self.launched.poll_all()

    @property
    def _first_pid(self) -> int:
        return self.launched.pid

    def close(self, is_urgent: Callable[[], bool] = lambda: False) -> None:
        """Its processes are asked to end, and get their grace, unless it `is_urgent`."""
        try:
            self.launched.close(is_urgent)
        finally:
            super().close()
            if self.ledgers:
                self.ledgers.close()
                self.ledgers.library.scratch.close()


def _python_of(name: str, variables: Mapping[str, str]) -> str | None:
    """The interpreter, if the program is one, or is a script that names one in its first line."""
    path = shutil.which(name, path=variables.get("PATH"))
    candidates = [name]
    with contextlib.suppress(OSError), open(path or name, "rb") as file:
        if file.read(2) == b"#!":
            candidates += os.fsdecode(file.readline()).split()
    pythons = [word for word in candidates if re.fullmatch(r"python[\d.]*t?(\.exe)?", os.path.basename(word))]
    return shutil.which(pythons[-1], path=variables.get("PATH")) if pythons else None


def _libraries_of(path: str, variables: Mapping[str, str]) -> str:
    """As ldd lists them. Raises InputError for a program that the ledger would stop, or would not be loaded into."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        if not start.startswith(b"\x7fELF"):
            return ""  # a script
        if b"ld-musl" in start:
            raise InputError("the program uses musl, and the ledger needs glibc")
        libraries = os.fsdecode(subprocess.run(["ldd", path], capture_output=True, env=variables).stdout)
        if "libc.so.6" not in libraries:
            raise InputError("the program is linked statically")
        if "libasan" in libraries:
            raise InputError("the program is linked with a sanitizer's allocator")
        return libraries
    return ""
