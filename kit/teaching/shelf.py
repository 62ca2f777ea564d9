"""Long experiments, kept as recordings, so that a notebook runs in seconds unless it is asked to measure."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from ..request import Request
from ..run import Run, load
from ..saving import PathLike
from ..studies.jobs import Jobs
from ..studies.travel import Parcel

KEY_LENGTH = 8  # hex digits of a command's hash; the stored recordings are named by them


class Shelf(Executor):
    """An executor that hands back the stored recording of a run, and measures only what it does not have.

    With `fresh` it measures everything. `make notebooks` sets RESTOCK, which also replaces what is stored.
    """

    def __init__(self, folder: PathLike, fresh: bool = False) -> None:
        self._folder = Path(folder)
        self._restock = bool(os.environ.get("LEAK_OR_CACHE_RESTOCK"))
        self._fresh = fresh or self._restock
        self._times_asked = Counter[str]()
        if self._restock:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir(parents=True)

        stored = sorted(self._folder.glob("*.recording"))
        if self._fresh or not stored:
            print("Everything below is measured afresh, on this machine.")
            return
        header = load(stored[0]).recording.header
        date, _, _ = str(header.created).partition("T")
        print(
            f"The runs below are loaded from {folder}.\nThey were recorded on {date}, on "
            f"{header.machine.cores} cores of {header.machine.cpu}. Set FRESH = True to measure them here."
        )

    def submit(self, measure: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        parcel: Parcel = arguments[0]
        future: Future[bytes] = Future()
        try:
            future.set_result(self._fetch(parcel.request.as_command(), lambda: measure(*arguments)))
        except ValueError as error:
            future.set_exception(error)
        return future

    def _fetch(self, command: str, measure: Callable[[], bytes]) -> bytes:
        path = self._next_path(command)
        if not self._fresh:
            if path.exists():
                return path.read_bytes()
            print(f"Not stored, so measuring: {command}")
        content = measure()
        if self._restock:
            path.write_bytes(content)
            with open(self._folder / "commands.txt", "a") as index:
                print(f"{command} --out {path.name}", file=index)
        return content

    def _next_path(self, command: str) -> Path:
        """Each repeat of a run has a recording of its own. A cell that is run again goes round them again."""
        key = hashlib.sha256(command.encode()).hexdigest()[:KEY_LENGTH]
        earlier = self._times_asked[command]
        self._times_asked[command] += 1
        stored = list(self._folder.glob(f"{key}-*.recording"))
        if stored and not self._fresh:
            earlier %= len(stored)
        return self._folder / f"{key}-{earlier + 1}.recording"

    def investigate(self, target: PathLike, **options: Any) -> Run:
        """As `kit.investigate`."""
        return Jobs(executor=self).run("run", Request.of(target, **options))
