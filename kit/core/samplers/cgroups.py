"""What the limits of a container leave. Any group above the process's own may have one, in either version."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .mounts import mounts


class Version(NamedTuple):
    limit: str  # the file that holds it
    held: tuple[str, ...]  # the lines of memory.stat for what the kernel cannot drop


FIRST = Version("memory.limit_in_bytes", ("total_rss", "total_shmem"))
SECOND = Version("memory.max", ("anon", "shmem"))


def room(process: Path = Path("/proc/self"), viewer: Path = Path("/proc/self")) -> float:
    """In bytes. Infinite if there is no limit. The groups are sought among the mounts of `viewer`."""
    least = math.inf
    with contextlib.suppress(OSError):
        for folder, version in _groups(process, viewer):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                least = min(least, int((folder / version.limit).read_text()) - _held(folder, version))
    return least


def _held(folder: Path, version: Version) -> int:
    with contextlib.suppress(OSError):
        figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(figures.get(name, 0)) for name in version.held)
    return 0


def _groups(process: Path, viewer: Path) -> Iterator[tuple[Path, Version]]:
    """The folder of the process's own group, and of each above it that is in sight."""
    own = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            own[SECOND] = PurePosixPath(group)
        elif "memory" in controllers.split(","):
            own[FIRST] = PurePosixPath(group)
    for version, root, mount in _mounts(viewer):
        inside = PurePosixPath()
        if version in own and own[version].is_relative_to(root):
            inside = own[version].relative_to(root)
        for level in (inside, *inside.parents):
            yield viewer / "root" / mount.relative_to("/") / level, version


def _mounts(process: Path) -> Iterator[tuple[Version, str, Path]]:
    """Each with the group at its root, which in a container may be the container's own."""
    for mount in mounts(process):
        if mount.kind == "cgroup2":
            yield SECOND, mount.root, mount.place
        elif mount.kind == "cgroup" and "memory" in mount.options:
            yield FIRST, mount.root, mount.place
