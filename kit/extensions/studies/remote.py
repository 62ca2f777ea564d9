"""A run that can be sent to another machine: its files go with it, and its recording comes back."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kit.core.errors import InputError
from kit.core.request import Request
from kit.core.samplers import machine
from kit.core.wording import Interface, speaking_to, spoken_to
from kit.running.execute import conduct
from kit.running.inputs.files import is_trace_path
from kit.running.inputs.samples import sample_files
from kit.running.targets import kind_of

SAMPLES = "samples"  # their folder in a parcel


@dataclass(frozen=True)
class Parcel:
    request: Request  # as the user wrote it, for the recording
    local: Request  # with each path relative to the folder that the files are unpacked in
    files: dict[str, bytes]
    variables: dict[str, str]  # those that a local run would inherit, and that change how memory is used
    interface: Interface  # the sender's, for which messages name options


def pack(request: Request, extra: Iterable[Path], contents: dict[Path, bytes]) -> Parcel:
    """`extra` files go beside the target. `contents` keeps what was read, so that variants share one copy."""
    sources: dict[str, Path] = {}  # by their names in the parcel
    local = request

    own_files = kind_of(request).files(request)
    if own_files:
        target, *companions = own_files
        for path in companions:
            sources[f"target/{path.relative_to(target.parent).as_posix()}"] = path
        for path in extra:
            sources[f"target/{path.name}"] = path
        local = replace(local, target=f"target/{target.name}")
        sources[local.target] = target

    if request.shapes and is_trace_path(request.shapes):
        sources["trace.csv"] = Path(request.shapes).expanduser()
        local = replace(local, shapes="trace.csv")

    if request.samples:
        for path in sample_files(request.samples):
            sources[f"{SAMPLES}/{path.name}"] = path
        local = replace(local, samples=SAMPLES)

    feeds = dict(request.feeds)
    array_inputs = [name for name, value in feeds.items() if value.endswith(".npy")]
    for number, name in enumerate(array_inputs):
        feeds[name] = f"feed-{number}.npy"
        sources[feeds[name]] = Path(request.feeds[name]).expanduser()

    files = {name: _read_once(path, contents) for name, path in sources.items()}
    return Parcel(request, replace(local, feeds=feeds), files, machine.variables_to_send(), spoken_to())


def _read_once(path: Path, contents: dict[Path, bytes]) -> bytes:
    if path not in contents:
        try:
            contents[path] = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    return contents[path]


def run_parcel(parcel: Parcel, number: int) -> bytes:
    """Runs wherever the executor puts it. `number` keeps a scheduler from taking two repeats for one task."""
    with tempfile.TemporaryDirectory(prefix=f"run-{number}-") as scratch:
        folder = Path(scratch)
        request = _unpack(parcel, folder)
        with machine.as_on_the_sender(parcel.variables), speaking_to(parcel.interface):
            _, path = conduct(request, folder / "recording", False, None, None, recorded_as=parcel.request)
        return path.read_bytes()


def _unpack(parcel: Parcel, folder: Path) -> Request:
    """Write the files out, and give the request that names them there."""
    for name, content in parcel.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    def here(name: str) -> str:
        if name in parcel.files or name == SAMPLES:
            return str(folder / name)
        return name

    local = parcel.local
    return replace(
        local,
        target=here(local.target),
        shapes=local.shapes and here(local.shapes),
        samples=local.samples and here(local.samples),
        feeds={name: here(value) for name, value in local.feeds.items()},
    )
