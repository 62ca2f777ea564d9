"""Somebody's own program, as it runs: one that the kit starts under the ledger, or one that is running already."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from ..errors import InputError
from ..native import build
from .environments import FREE_THREADED, OTHER_ALLOCATORS, is_free_threaded, portable
from .launch import Launched, Stream, how_it_ended
from .ledgers import Ledgers
from .tree import WholeTree

NO_LEDGER = "Bytes allocated and freed were not measured: {why}. Only what can be read from outside was judged."
GRACE, POLL = 2, 0.02  # seconds that a program gets to end by itself, once it has been asked to


class Program:
    """One that is running already. It is only read."""

    is_ours = False
    ledgers: Ledgers | None = None
    notes: Sequence[str] = ()

    def __init__(self, pid: int) -> None:
        try:
            self.tree = WholeTree(pid)
            if self.ending():
                raise psutil.NoSuchProcess(pid)
            if sys.platform == "win32":  # these take the same right as the probes do
                self.tree.root.num_handles()
            else:
                self.tree.root.open_files()
        except psutil.NoSuchProcess:
            raise InputError(f"No process has the id {pid}. It may have ended: check with `ps`.") from None
        except psutil.AccessDenied:
            raise InputError(f"Process {pid} is another user's. Run the kit as that user, or with sudo.") from None

    def ending(self) -> str | None:
        """How it ended, as the end of a sentence. None while it is running."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.tree.root.is_running() and self.tree.root.status() != psutil.STATUS_ZOMBIE:
                return None
        return "ended"

    def ledger_in(self, pid: int) -> int | None:
        if self.ledgers is None or pid not in self.ledgers.pages:
            return None
        return int(self.ledgers.pages[pid].address)

    def why_no_ledger(self) -> str:
        """A note, for one that was given the ledger and never used it."""
        return NO_LEDGER.format(why="the program has a malloc of its own, or did not load the ledger")

    def close(self) -> None:
        pass


class StartedProgram(Program):
    is_ours = True

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        streams: tuple[Stream, Stream, Stream],
        with_helper: bool,
        in_own_session: bool = True,
    ) -> None:
        """`with_helper` adds a thread to each process, which can trim it and look into its Python."""
        self._folder = Path(tempfile.mkdtemp(prefix="leak-or-cache-"))
        variables = {"PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1", **variables}
        python = _python_of(command[0], variables)
        if python and is_free_threaded(python):
            self.notes = [FREE_THREADED]
        else:  # small Python objects would bypass malloc
            variables.setdefault("PYTHONMALLOC", "malloc")
        has_ledger = True
        try:
            variables |= self._with_ledger(command[0], variables, with_helper)
        except InputError as why:
            self.notes, has_ledger = [NO_LEDGER.format(why=why)], False
        try:
            self.launched = Launched(command, variables, streams, in_own_session=in_own_session)
        except InputError:
            shutil.rmtree(self._folder)
            raise
        try:
            self.tree = WholeTree(self.launched.pid, self.launched.keeper)
        except psutil.NoSuchProcess:
            self.close()
            raise InputError(f"{command[0]} ended at once. Run it by itself, to see why.") from None
        if has_ledger:
            self.ledgers = Ledgers(self._folder, self.tree)

    def _with_ledger(self, name: str, variables: Mapping[str, str], with_helper: bool) -> dict[str, str]:
        """The variables that give it the ledger. Raises InputError with a clause that says why it cannot have it."""
        if portable():
            raise InputError("the ledger needs Linux with glibc")
        preloaded = variables.get("LD_PRELOAD", "")
        if OTHER_ALLOCATORS.search(preloaded):
            raise InputError("another allocator is preloaded")
        if path := shutil.which(name, path=variables.get("PATH")):
            _check_linking(path, variables)
        ledger = str(build.program_ledger())
        if set(ledger) & set(" :"):  # which LD_PRELOAD cannot hold
            ledger = str(shutil.copy(ledger, self._folder / "ledger.so"))
        added = {"LD_PRELOAD": f"{ledger} {preloaded}".strip(), "LEAK_OR_CACHE_PAGES": str(self._folder)}
        if with_helper:
            added["LEAK_OR_CACHE_HELPER"] = "1"
        return added

    def ending(self) -> str | None:
        status = self.launched.poll()
        if status is None:
            return None
        return how_it_ended(status)

    def ask_to_end(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.tree.root.terminate()
        deadline = time.monotonic() + GRACE
        while not self.ending() and time.monotonic() < deadline:
            time.sleep(POLL)

    def close(self) -> None:
        self.launched.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _python_of(name: str, variables: Mapping[str, str]) -> str | None:
    """The interpreter, if the program is one, or is a script that names one in its first line."""
    path = shutil.which(name, path=variables.get("PATH"))
    candidates = [name]
    with contextlib.suppress(OSError), open(path or name, "rb") as file:
        if file.read(2) == b"#!":
            candidates += os.fsdecode(file.readline()).split()
    pythons = [word for word in candidates if re.fullmatch(r"python[\d.]*t?(\.exe)?", os.path.basename(word))]
    return shutil.which(pythons[-1], path=variables.get("PATH")) if pythons else None


def _check_linking(path: str, variables: Mapping[str, str]) -> None:
    """The ledger would stop a program for another C library, and would replace an allocator that it is linked with."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        if not start.startswith(b"\x7fELF"):
            return  # a script
        if b"ld-musl" in start:
            raise InputError("the program uses musl, and the ledger needs glibc")
        libraries = os.fsdecode(subprocess.run(["ldd", path], capture_output=True, env=variables).stdout)
        if "libc.so.6" not in libraries:
            raise InputError("the program is linked statically")
        if OTHER_ALLOCATORS.search(libraries) or "libasan" in libraries:
            raise InputError("the program is linked with another allocator")
