"""The kit's C, compiled: as a wheel brought it, or else for this machine, once."""

from __future__ import annotations

import hashlib
import itertools
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from kit.core.errors import InputError, last_lines
from kit.running import cache

HERE = Path(__file__).parent
BROUGHT = HERE / "built"  # by a wheel: a folder for the glibc that it was built on, and in that one for each part
CENSUS_FILES = ["census.h", "census.c", "memory.c", "heap.c", "decoys.c", "pools.c", "reach.c", "kinds.c", "tree.c"]
LEDGER_FILES = ["ledger.h", "ledger.c", "barrier.c", "python_allocator.c", "entry_points.c", "rebind.c"]
LIBRARY_FLAGS = ["-shared", "-fPIC", "-fno-builtin", "-fno-plt", "-pthread", "-ldl"]
COMPILERS = ("cc", "gcc", "clang")


class Part(NamedTuple):
    name: str
    product: str
    files: list[str]
    flags: list[str]

    @property
    def digest(self) -> str:
        key = ([(HERE / file).read_bytes() for file in self.files], self.flags, platform.machine())
        return hashlib.sha256(repr(key).encode()).hexdigest()[:16]

    def compile_in(self, folder: Path) -> None:
        compiler = _compiler(self.name)
        units = [HERE / file for file in self.files if file.endswith(".c")]
        done = subprocess.run([*compiler, "-O2", *units, *self.flags, "-o", folder / self.product], capture_output=True)
        complaint = done.stderr.decode(errors="replace")
        if cache.is_about_space(complaint):
            raise InputError(f"the disk is too full to build the {self.name}. {cache.make_room()}")
        if done.returncode:
            failure = f"{compiler[0]} could not build the {self.name} ({last_lines(complaint, 1)})"
            raise InputError(f"{failure}. Install the C library's headers")


CENSUS = Part("census", "census", CENSUS_FILES, [])
DETOURS = Part("ledger", "detours.so", ["detours.c"], [*LIBRARY_FLAGS, "-fexceptions"])


def _ledger(with_tracing: bool, with_helper: bool) -> Part:
    files = [*LEDGER_FILES, *["trace.c", "python.c"] * with_tracing, *["helper.c"] * with_helper]
    flags = [*LIBRARY_FLAGS, f"-DWITH_TRACING={with_tracing:d}", f"-DWITH_HELPER={with_helper:d}"]
    return Part("ledger", "ledger.so", files, flags)


def ledger(with_tracing: bool = False, with_helper: bool = False) -> Path:
    """Raises InputError with a clause that says why it cannot be had, as do the next two."""
    return _built(_ledger(with_tracing, with_helper))


def detours() -> Path:
    return _built(DETOURS)


def census() -> Path:
    return _built(CENSUS)


def all_for_a_wheel(folder: Path) -> None:
    for part in (CENSUS, DETOURS, *itertools.starmap(_ledger, itertools.product([False, True], repeat=2))):
        place = folder / _glibc(part) / part.digest
        place.mkdir(parents=True)
        part.compile_in(place)


def _built(part: Part) -> Path:
    glibc, digest = _glibc(part), part.digest
    for brought in BROUGHT.glob(f"*/{digest}/{part.product}"):
        if _numbers(brought.parent.parent.name) <= _numbers(glibc):  # on an older one it would not load
            return brought
    cache.require_executable()
    return cache.built(part.name, (digest, glibc), part.compile_in) / part.product


def _glibc(part: Part) -> str:
    name, version = platform.libc_ver()
    if name != "glibc":
        raise InputError(f"the {part.name} needs Linux with glibc")
    return version


def _numbers(version: str) -> list[int]:
    return list(map(int, version.split(".")))


def _compiler(name: str) -> list[str]:
    chosen = os.environ.get("CC")
    for command in [chosen] if chosen else COMPILERS:
        words = shlex.split(command)
        if words and shutil.which(words[0]):
            return words
    raise InputError(
        f"no C compiler was found to build the {name}. Install gcc or clang, or a wheel that was built with one"
    )
