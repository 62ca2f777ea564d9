"""The folder for what the kit builds once and keeps: the ledger, demo models, environments."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from platformdirs.unix import Unix

from .errors import InputError


def folder(name: str) -> Path:
    # Unix's place on every system, because that is where users' recordings already are.
    home = Path(os.environ.get("LEAK_OR_CACHE_HOME") or Unix("leak-or-cache").user_cache_dir)
    try:
        (home / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The kit cannot write to {home} ({error.strerror}). Set LEAK_OR_CACHE_HOME to a folder that it can."
        ) from None
    return (home / name).absolute()


def built(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this key. It appears whole or not at all, so runs can race for it."""
    final = folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    if not final.exists():
        draft = Path(tempfile.mkdtemp(dir=final.parent, prefix="draft-"))
        try:
            build(draft)
            draft.rename(final)
        except OSError:
            if not final.exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return final
