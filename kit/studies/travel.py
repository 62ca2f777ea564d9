"""A run that can be sent to another machine: its files go with it, and its recording comes back."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..inputs.files import companions, is_local, locate
from ..inputs.plan import is_trace_path
from ..inputs.samples import sample_files
from ..measure.conduct import conduct
from ..request import Request

CODE = (".py", ".so", ".pyd", ".dll", ".dylib")


@dataclass(frozen=True)
class Parcel:
    request: Request  # as the user wrote it, for the recording
    local: Request  # with each path relative to the folder that the files are unpacked in
    files: dict[str, bytes]


def pack(request: Request, extra: Iterable[Path], read: dict[Path, bytes]) -> Parcel:
    """`read` keeps the files' contents from one parcel to the next, so that variants share one copy."""
    files: dict[str, bytes] = {}

    def add(path: Path, name: str) -> str:
        try:
            files[name] = read[path] = read[path] if path in read else path.read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
        return name

    local = request
    if is_local(request.target):
        path = locate(request.target)
        beside = _code_beside(path.parent) if path.suffix == ".py" else [path.parent / n for n in companions(path)]
        for part in beside:
            add(part, f"target/{part.relative_to(path.parent).as_posix()}")
        for part in extra:
            add(part, f"target/{part.name}")
        local = replace(local, target=add(path, f"target/{path.name}"))
    if request.shapes and is_trace_path(request.shapes):
        local = replace(local, shapes=add(Path(request.shapes).expanduser(), "trace.csv"))
    if request.samples:
        for part in sample_files(request.samples):
            add(part, f"samples/{part.name}")
        local = replace(local, samples="samples")
    arrays = {name: Path(value).expanduser() for name, value in request.feeds.items() if value.endswith(".npy")}
    moved = {name: add(path, f"feed-{k}.npy") for k, (name, path) in enumerate(arrays.items())}
    return Parcel(request, replace(local, feeds=request.feeds | moved), files)


def _code_beside(folder: Path) -> list[Path]:
    """What a workload file can import from its own folder."""
    found = [path for path in folder.iterdir() if path.suffix in CODE and path.is_file()]
    for package in folder.glob("*/__init__.py"):
        found += [path for path in package.parent.rglob("*") if path.suffix in CODE]
    return found


def run_parcel(parcel: Parcel, number: int) -> bytes:
    """Runs wherever the executor puts it. `number` keeps a scheduler from taking two repeats for one task."""
    with tempfile.TemporaryDirectory(prefix=f"run-{number}-") as scratch:
        folder, local = Path(scratch), parcel.local
        for name, content in parcel.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

        def here(name: str) -> str:
            return str(folder / name) if name in parcel.files or name == "samples" else name

        local = replace(
            local,
            target=here(local.target),
            shapes=local.shapes and here(local.shapes),
            samples=local.samples and here(local.samples),
            feeds={name: here(value) for name, value in local.feeds.items()},
        )
        return conduct(local, folder / "recording", False, None, None, recorded_as=parcel.request)[1].read_bytes()
