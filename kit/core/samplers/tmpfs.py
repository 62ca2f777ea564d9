"""Files whose pages are memory: memfds, and those on a tmpfs."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .mounts import mounts

BLOCK = 512  # the unit of st_blocks


class File(NamedTuple):
    device: int
    inode: int


def open_files(pids: Iterable[int]) -> dict[File, int]:
    """The bytes in each that these processes have open."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):  # it was closed meanwhile
                    status = os.stat(descriptor.path)
                    if status.st_dev in _devices() and stat.S_ISREG(status.st_mode):
                        found[File(status.st_dev, status.st_ino)] = status.st_blocks * BLOCK
    return found


def used_by_other_files(known: Mapping[File, int]) -> int:
    """In the places where programs leave such files. Any process may have written them."""
    total = 0
    for device, folder in _usual_folders().items():
        usage = os.statvfs(folder)
        total += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        total -= sum(size for file, size in known.items() if file.device == device)
    return total


@functools.cache
def _devices() -> set[int]:
    devices = {os.makedev(*mount.device) for mount in mounts() if mount.kind == "tmpfs"}
    with contextlib.suppress(OSError, AttributeError), open(os.memfd_create("probe")) as memfd:
        devices.add(os.fstat(memfd.fileno()).st_dev)  # all memfds share one, which is mounted nowhere
    return devices


@functools.cache
def _usual_folders() -> dict[int, str]:
    folders = {
        os.stat(folder).st_dev: folder for folder in ("/dev/shm", tempfile.gettempdir()) if os.path.isdir(folder)
    }
    return {device: folder for device, folder in folders.items() if device in _devices()}
