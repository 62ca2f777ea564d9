"""Experiments that are kept as recordings, so that a notebook runs in seconds unless it is asked to measure."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kit.core.request import Request
from kit.core.run import Run, load
from kit.core.saving import PathLike
from kit.extensions.studies.remote import Parcel
from kit.running.inputs.files import is_local, is_trace_path
from kit.running.investigate import investigate

INDEX = "index.json"
DIGEST_LENGTH = 12  # hex digits
LONGEST_NAME = 80  # characters, which keeps a whole path inside what Windows allows


@dataclass(frozen=True)
class Stored:
    file: str
    command: str  # that made it
    sources: str  # a digest of the files that it ran. When one of them changes, the recording is stale.


class Shelf(Executor):
    """An executor that hands back the stored recording of a run, and measures only what it does not have.

    With `fresh` it measures everything. `make notebooks` sets RESTOCK, which stores what had to be measured.
    """

    def __init__(self, folder: PathLike, fresh: bool = False) -> None:
        self._folder, self._fresh = Path(folder), fresh
        self._restock = bool(os.environ.get("LEAK_OR_CACHE_RESTOCK"))
        self._times_asked = Counter[str]()
        self._used: set[str] = set()
        self._stored: list[Stored] = []
        if (self._folder / INDEX).exists():
            self._stored = [Stored(**entry) for entry in json.loads((self._folder / INDEX).read_text())]

        if fresh or not self._stored:
            print("Everything below is measured afresh, on this machine.")
            return
        header = load(self._folder / self._stored[0].file).recording.header
        date, _, _ = str(header.created).partition("T")
        print(
            f"The runs below are loaded from {folder}.\nThey were recorded on {date}, on "
            f"{header.machine.cores} cores of {header.machine.cpu}. Set FRESH = True to measure them here."
        )

    def investigate(
        self, target: PathLike, *, expect: str | None = None, sources: Iterable[PathLike] = (), **options: Any
    ) -> Run:
        """As `kit.investigate`. The text relies on the verdict `expect`. `sources` are other files that it runs."""
        request = Request.of(target, **options)
        digest = _digest([*_files_of(request), *sources])
        return self._run(request.as_command(), name_of(request), digest, lambda: investigate(target, **options), expect)

    def keep(self, measure: Callable[[], Run], expect: str, sources: Iterable[PathLike]) -> Run:
        """Likewise, for a function of the notebook that makes a run in its own way. An edit to it counts too."""
        digest = _digest(sources, _code_of(measure))
        return self._run(f"{measure.__name__}()", measure.__name__, digest, measure, expect)

    def unused(self) -> list[str]:
        """The recordings that nothing has asked for."""
        return sorted({path.name for path in self._folder.glob("*.recording")} - self._used)

    def _run(self, command: str, name: str, digest: str, measure: Callable[[], Run], expect: str | None) -> Run:
        stored = self._find(command, digest)
        if stored and not self._fresh:
            run = load(stored)
        else:
            run = measure()
            if expect in (None, run.verdict.kind):
                self._store(command, name, digest, run.path.read_bytes())
        if expect not in (None, run.verdict.kind):
            print(f"The text below does not hold: it expects {expect} of {name}, which gave {run.verdict.kind}.")
        return run

    def submit(self, measure: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        parcel: Parcel = arguments[0]
        command, digest = parcel.request.as_command(), _digest(_files_of(parcel.request))
        stored = self._find(command, digest)
        future: Future[bytes] = Future()
        try:
            if stored and not self._fresh:
                future.set_result(stored.read_bytes())
            else:
                future.set_result(measure(*arguments))
                self._store(command, name_of(parcel.request), digest, future.result())
        except ValueError as error:
            future.set_exception(error)
        return future

    def _find(self, command: str, digest: str) -> Path | None:
        """Each repeat of a run has a recording of its own. A cell that is run again goes round them again."""
        earlier = self._times_asked[command]
        self._times_asked[command] += 1
        alike = [entry for entry in self._stored if entry.command == command]
        current = [entry for entry in alike if entry.sources == digest]
        if current and (earlier < len(current) or not self._restock):
            file = current[earlier % len(current)].file
            self._used.add(file)
            return self._folder / file
        if not self._fresh:
            print(f"{'Its code has changed' if alike else 'Not stored'}, so measuring: {command}")
        return None

    def _store(self, command: str, name: str, digest: str, content: bytes) -> None:
        if not self._restock:
            return
        for stale in [entry for entry in self._stored if entry.command == command and entry.sources != digest]:
            (self._folder / stale.file).unlink()
            self._stored.remove(stale)
        files = itertools.chain([f"{name}.recording"], (f"{name}-{k}.recording" for k in itertools.count(2)))
        file = next(file for file in files if not (self._folder / file).exists())
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / file).write_bytes(content)
        self._stored.append(Stored(file, command, digest))
        self._used.add(file)
        (self._folder / INDEX).write_text(json.dumps(list(map(asdict, self._stored)), indent=1) + "\n")


def name_of(request: Request) -> str:
    """Such as `keypoints_openvino=2024.3.0_request=new`. The index has the whole command."""
    words = [Path(request.target.removeprefix("demo:")).stem, request.backend, *request.requirements, request.schedule]
    for name, value in (request.settings | request.env).items():
        words.append(f"{name.lower().removesuffix('_capacity')}={value}")
    if request.values == "same":
        words.append("same-values")
    if request.callers > 1:
        words.append(f"{request.callers}-callers")
    kept = [re.sub(r"[^\w.=-]+", "-", word.replace("==", "=")) for word in words if word]
    while len(kept) > 1 and len("_".join(kept)) > LONGEST_NAME:
        del kept[0]  # the model and the back end, which the notebook's other runs share
    name = "_".join(kept)[:LONGEST_NAME]
    return f"{name}_trial" if request.schedule_only else name


def _files_of(request: Request) -> list[str]:
    files = [request.target] if is_local(request.target) else []
    if request.shapes and is_trace_path(request.shapes):
        files.append(request.shapes)
    return files


def _code_of(function: Callable[..., object]) -> list[str]:
    """Its source, and the notebook's own values and functions that it uses."""
    parts = [inspect.getsource(function)]
    used = inspect.getclosurevars(function)
    for name, value in sorted({**used.globals, **used.nonlocals}.items()):
        if isinstance(value, str | int | float | dict | list | tuple | Path):
            parts.append(json.dumps([name, value], default=lambda part: Path(str(part)).as_posix()))
        elif inspect.isfunction(value) and value.__module__ == "__main__" and value is not function:
            parts.append(inspect.getsource(value))
    return parts


def _digest(files: Iterable[PathLike], code: Iterable[str] = ()) -> str:
    """Whatever line endings a checkout gave them."""
    contents = [Path(file).read_bytes().replace(b"\r\n", b"\n") for file in files]
    contents += [part.encode() for part in code]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:DIGEST_LENGTH] if contents else ""
