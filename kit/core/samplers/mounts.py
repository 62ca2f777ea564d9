"""The file systems that a process can see, from its mountinfo."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    device: tuple[int, int]  # major and minor
    root: str  # the folder of the file system that is mounted
    place: Path
    kind: str
    options: list[str]


def mounts(process: Path = Path("/proc/self")) -> list[Mount]:
    found = []
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        where, _, what = line.partition(" - ")
        numbers, root, place = where.split()[2:5]
        kind, *_, options = what.split()
        major, minor = map(int, numbers.split(":"))
        found.append(Mount((major, minor), _unescaped(root), Path(_unescaped(place)), kind, options.split(",")))
    return found


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
