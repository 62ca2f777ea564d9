"""Files that the kit writes for the user. None replaces another unasked."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

PathLike = str | os.PathLike[str]


def create(path: Path, overwrite: bool) -> BinaryIO:
    """Open it for writing, with no buffer."""
    mode = "wb" if overwrite else "xb"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, mode, buffering=0)  # type: ignore[return-value]
    except OSError as error:
        refuse_existing(path, overwrite)
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another place.") from None


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file inside it.") from None
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or overwrite it with --force.") from None
