"""From a TARGET, as the user wrote it, to a file on this machine."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path, PurePosixPath

from ..errors import InputError
from .demos import demo_file
from .graph import external_files

REMOTE = ("demo:", "hf://")


def is_local(target: str) -> bool:
    return not target.startswith(REMOTE)


def suffix_of(target: str) -> str:
    if target.startswith("demo:"):
        return ".onnx"
    if re.search(r"\.so(\.\d+)+$", target):  # a library with its version
        return ".so"
    return Path(target).suffix.lower()


def is_trace_path(spec: str) -> bool:
    return spec.lower().endswith((".csv", ".tsv", ".txt")) or os.path.isfile(os.path.expanduser(spec))


def locate(target: str) -> Path:
    if target.startswith("demo:"):
        return demo_file(target.removeprefix("demo:"))
    if target.startswith("hf://"):
        path = _download(target)
    else:
        path = Path(os.path.abspath(os.path.expanduser(target)))
    if not os.path.isfile(path):
        what = "is a folder" if os.path.isdir(path) else "does not exist"
        raise InputError(
            f"{target} {what}. Give a model file, a workload .py file, demo:convnet or hf://ORG/REPO/PATH."
        )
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
            while block := file.read(1 << 20):
                total.update(block)
    return total.hexdigest()


def _download(target: str) -> Path:
    parts = target.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"{target} names no file. Write it like hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx.")
    repository, _, revision = f"{parts[0]}/{parts[1]}".partition("@")
    name = PurePosixPath(parts[2])
    if name.suffix.lower() == ".py":
        raise InputError("The kit does not run code from the hub. Download the file, read it, and give its path.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    def fetch(file: PurePosixPath) -> Path:
        try:
            return Path(hf_hub_download(repository, str(file), revision=revision or None))
        except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
            raise InputError(
                f"{file} could not be fetched from {repository} on Hugging Face ({type(error).__name__}). "
                "Check the name and the network, log in if the model is private, or give the path of a local copy."
            ) from None

    path = fetch(name)
    for companion in companions(path):
        fetch(name.parent / companion)
    return path
