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
from ..run import Place, Run, load
from ..studies.compare import Comparison
from ..studies.travel import Parcel


class Shelf(Executor):
    """An executor that hands back the stored recording of a run, and measures only what it does not have.

    With `fresh` it measures everything. `make notebooks` sets RESTOCK, which also replaces what is stored.
    """

    def __init__(self, folder: Place, fresh: bool = False) -> None:
        self._folder, self._restock = Path(folder), bool(os.environ.get("LEAK_OR_CACHE_RESTOCK"))
        self._fresh, self._asked = fresh or self._restock, Counter[str]()
        if self._restock:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir(parents=True)
        stored = None if self._fresh else min(self._folder.glob("*.recording"), default=None)
        if stored is None:
            print("Everything below is measured afresh, on this machine.")
        else:
            info = load(stored).info
            print(
                f"The runs below are loaded from {folder}.\nThey were recorded on {info['created'][:10]}, on "
                f"{info['machine']['cores']} cores of {info['machine']['cpu']}. Set FRESH = True to measure them here."
            )

    def submit(self, measure: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        parcel: Parcel = arguments[0]
        command = parcel.request.as_command()
        self._asked[command] += 1
        key = hashlib.sha256(command.encode()).hexdigest()[:8]
        # Each repeat of a run has a recording of its own. A cell that is run again goes round them again.
        stored = 0 if self._fresh else len(list(self._folder.glob(f"{key}-*.recording")))
        number = (self._asked[command] - 1) % stored + 1 if stored else self._asked[command]
        path = self._folder / f"{key}-{number}.recording"
        future: Future[bytes] = Future()
        try:
            if self._fresh or not path.exists():
                if not self._fresh:
                    print(f"Not stored, so measuring: {command}")
                content = measure(*arguments)
                if self._restock:
                    path.write_bytes(content)
                    with open(self._folder / "commands.txt", "a") as index:
                        print(f"{command} --out {path.name}", file=index)
            else:
                content = path.read_bytes()
            future.set_result(content)
        except ValueError as error:
            future.set_exception(error)
        return future

    def investigate(self, target: Place, **options: Any) -> Run:
        """As `kit.investigate`."""
        run = Comparison({"run": Request.of(target, **options)}, self)._one("run", whole=True)
        assert run
        return run
