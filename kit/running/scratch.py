"""Temporary folders that go with their owner, or with the kit, however it ends."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

from .cache import allows_programs

PREFIX = "leak-or-cache-"
OTHER_PLACES = ("/tmp", "/var/tmp", "/dev/shm")
# Its input closes when the kit is gone. A signal for all of a job's processes must not take it along.
JANITOR = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$0"'


class Scratch:
    def __init__(self, for_any_user: bool = False) -> None:
        """Only the user can read it. One `for_any_user` holds code for a program that may drop its privileges."""
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=_place(for_any_user)))
        if for_any_user:
            self.path.chmod(0o755)
        janitor = None
        if sys.platform != "win32" and (shell := shutil.which("sh", path=os.defpath)):
            command, nowhere = [shell, "-c", JANITOR, str(self.path)], subprocess.DEVNULL
            janitor = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env={}, start_new_session=True
            )
        self._remove = weakref.finalize(self, _remove, self.path, janitor)

    def close(self) -> None:
        self._remove()


def _remove(path: Path, janitor: subprocess.Popen[bytes] | None) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if janitor:
        janitor.kill()
        janitor.communicate()


def _place(for_any_user: bool) -> str | None:
    """The usual one, unless code cannot be loaded from there."""
    for place in map(Path, (tempfile.gettempdir(), *OTHER_PLACES)):
        if os.access(place, os.W_OK) and allows_programs(place) and (not for_any_user or _suits_preloading(place)):
            return str(place)
    return None


def _suits_preloading(place: Path) -> bool:
    """LD_PRELOAD is a list, with spaces or colons between its paths."""
    is_open = all(folder.stat().st_mode & stat.S_IXOTH for folder in (place, *place.parents))
    return is_open and not set(str(place)) & set(" :")
