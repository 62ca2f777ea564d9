"""Files that the kit writes for the user. None replaces another unasked."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from typing import BinaryIO

from .errors import InputError
from .wording import option

PathLike = str | os.PathLike[str]


def create(path: Path, overwrite: bool) -> BinaryIO:
    """Open it for writing, with no buffer."""
    mode = "wb" if overwrite else "xb"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, mode, buffering=0)  # type: ignore[return-value]
    except OSError as error:
        refuse_existing(path, overwrite)
        raise _unwritable(path, error) from None


def write(path: Path, content: bytes, overwrite: bool) -> None:
    """All of it or nothing, so that a full disk does not cost the file that was there."""
    refuse_existing(path, overwrite)
    if path.exists() and not path.is_file():  # such as a pipe
        path.write_bytes(content)
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written ({error.strerror}). Choose another place.")


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file inside it.") from None
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"{path} already exists. Choose another name, or overwrite it with {option('overwrite')}."
        ) from None
