"""From a TARGET, as the user wrote it, to a file on this machine."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from kit.core.errors import InputError
from kit.core.units import MiB, size
from kit.running import cache, waiting
from kit.running.native.workloads import SUFFIXES as NATIVE_SUFFIXES

from . import hub
from .demos import demo_file
from .graph import external_files

BLOCK = 4 * MiB
CODE = (".py", ".pt2", *NATIVE_SUFFIXES)


def is_local(target: str) -> bool:
    return not target.startswith("demo:") and not hub.is_address(target)


def suffix_of(target: str) -> str:
    if target.startswith("demo:"):
        return ".onnx"
    if hub.is_address(target):
        target = target.partition("?")[0]
    if re.search(r"\.so(\.\d+)+$", target):  # a library with its version
        return ".so"
    return Path(target).suffix.lower()


def is_trace_path(spec: str) -> bool:
    return spec.lower().endswith((".csv", ".tsv", ".txt")) or os.path.isfile(os.path.expanduser(spec))


def existing(name: str, way_out: str) -> Path:
    """The error gives the whole path, as the kit may be running in another folder than the user expects."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. {way_out}")
    if not os.path.isfile(path):
        raise InputError(f"{path} does not exist. {way_out}")
    return path


def locate(target: str) -> Path:
    if target.startswith("demo:"):
        return demo_file(target.removeprefix("demo:"))
    if hub.is_address(target):
        path = _download(target)
    else:
        path = existing(target, "Give a model file, a workload .py file, demo:convnet or hf://ORG/REPO/PATH.")
    try:
        with open(path, "rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{target} cannot be read ({error.strerror}). Check its permissions.") from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.")
    if not start and path.suffix != ".py":
        raise InputError(f"{path.name} is empty. Download or export it again.")
    return path


def companions(path: Path) -> list[str]:
    """The files of weights that belong to a model, relative to its folder."""
    if path.suffix.lower() == ".xml":
        return [path.with_suffix(".bin").name]
    if path.suffix.lower() == ".onnx":
        return external_files(path)
    return []


def check_companions(path: Path) -> None:
    for name in companions(path):
        if not (path.parent / name).is_file():
            raise InputError(f"{path.name} keeps its weights in {name}, which is missing. Put it beside the model.")


def digest(path: Path) -> str:
    """The SHA-256 of a file, followed by the files that belong to it."""
    total = hashlib.sha256()
    for part in (path, *(path.parent / name for name in companions(path))):
        with open(part, "rb") as file:
            while block := file.read(BLOCK):
                total.update(block)
    return total.hexdigest()


def as_plain_files(path: Path) -> Path:
    """The model with its weights really in its folder. Runtimes refuse links there, as in the hub's cache."""
    parts = [Path(path.name), *map(Path, companions(path))]
    if len(parts) == 1 or not any(_is_linked(path.parent, part) for part in parts):
        return path

    def copy(folder: Path) -> None:
        for part in parts:
            (folder / part).parent.mkdir(parents=True, exist_ok=True)
            with open(path.parent / part, "rb") as source, open(folder / part, "wb") as copied:
                while block := source.read(BLOCK):
                    copied.write(block)
                    waiting.tell(f"copying {part} ({size(copied.tell())} so far)")

    sources = [(path.parent / part).resolve() for part in parts]
    key = [(part, source, source.stat().st_mtime_ns) for part, source in zip(parts, sources, strict=True)]
    return cache.built("models", key, copy) / path.name


def _is_linked(folder: Path, part: Path) -> bool:
    return (folder / part).resolve() != folder.resolve() / part or (folder / part).stat().st_nlink > 1


def _download(target: str) -> Path:
    file = hub.parse(target)
    name = PurePosixPath(file.name)
    if suffix_of(file.name) in CODE:
        raise InputError("The kit does not run code from the hub. Download the file, read it, and give its path.")
    path = hub.fetch(file)
    for companion in companions(path):
        hub.fetch(replace(file, name=str(name.parent / companion)))
    return path
