"""The folder for what the kit builds once and keeps: the ledger, demo models, environments."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from kit.core.errors import InputError

# What `clear` deletes. Whatever else is in the folder may be the user's.
REBUILT = ("census", "converted", "demos", "environments", "images", "ledger", "models")


def home() -> Path:
    # Unix's place on every system, because that is where users' recordings already are.
    usual = Path(os.environ.get("XDG_CACHE_HOME", "").strip() or "~/.cache", "leak-or-cache").expanduser()
    return Path(os.environ.get("LEAK_OR_CACHE_HOME") or usual).absolute()


def folder(name: str) -> Path:
    try:
        (home() / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(error) from None
    return home() / name


def _unwritable(error: OSError) -> InputError:
    way_out = "Set LEAK_OR_CACHE_HOME to a folder that it can."
    if is_about_space(str(error)):
        way_out = f"{make_room()}."
    return InputError(f"The kit cannot write to {home()} ({error.strerror}). {way_out}")


def allows_programs(place: Path) -> bool:
    return not (hasattr(os, "ST_NOEXEC") and os.statvfs(place).f_flag & os.ST_NOEXEC)


def require_executable() -> None:
    """Raises InputError with a clause, for what the kit builds here and then runs."""
    if not allows_programs(folder("")):
        raise InputError(f"the cache folder, {home()}, is mounted noexec. Set LEAK_OR_CACHE_HOME to one that is not")


def is_about_space(complaint: str) -> bool:
    return any(words in complaint.lower() for words in ("no space left", "quota exceeded", "not enough space"))


def make_room() -> str:
    """Without a full stop, since some messages are clauses."""
    return "Free some space, as `python -m kit cache --clear` does, or set LEAK_OR_CACHE_HOME to another disk"


def built(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this key. It appears whole or not at all, so runs can race for it."""
    assert kind in REBUILT
    final = folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    if not final.exists():
        try:
            with tempfile.TemporaryDirectory(dir=final.parent, prefix="draft-", ignore_cleanup_errors=True) as draft:
                build(Path(draft))
                os.rename(draft, final)
        except OSError as error:
            if is_about_space(str(error)):
                raise _unwritable(error) from None
            if not final.exists():
                raise
    return final


def sizes() -> dict[str, int]:
    """The bytes in each of its folders."""
    return {path.name: _size(path) for path in sorted(home().glob("*")) if path.is_dir()}


def _size(top: Path) -> int:
    total = 0
    for parent, _, names in os.walk(top):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def clear() -> int:
    """Returns the bytes that went. Only folders with the names that `built` gives are deleted."""
    before = sum(sizes().values())
    for kind in REBUILT:
        for path in (home() / kind).glob("*"):
            if re.fullmatch(r"[0-9a-f]{16}|draft-\w+", path.name):
                shutil.rmtree(path, ignore_errors=True)
    return before - sum(sizes().values())
