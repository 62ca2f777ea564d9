"""Compiles the kit's C for this machine, once."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from .. import cache
from ..errors import InputError, last_lines

HERE = Path(__file__).parent
CENSUS_FILES = ["census.h", "census.c", "memory.c", "heap.c", "decoys.c", "pools.c", "reach.c", "kinds.c", "tree.c"]
LEDGER_FILES = ["ledger.h", "ledger.c"]
LEDGER_FLAGS = ["-shared", "-fPIC", "-fno-builtin", "-fno-plt", "-pthread"]
COMPILERS = ("cc", "gcc", "clang")


def ledger(with_tracing: bool = False, with_helper: bool = False) -> Path:
    """Raises InputError with a clause that says why it cannot be had."""
    files = list(LEDGER_FILES)
    if with_tracing:
        files += ["trace.c", "python.c"]
    if with_helper:
        files += ["helper.c"]
    parts = [f"-DWITH_TRACING={with_tracing:d}", f"-DWITH_HELPER={with_helper:d}"]
    return _built("ledger", "ledger.so", files, LEDGER_FLAGS + parts)


def census() -> Path:
    """Likewise."""
    return _built("census", "census", CENSUS_FILES, [])


def _built(name: str, product: str, files: list[str], flags: list[str]) -> Path:
    if platform.libc_ver()[0] != "glibc":
        raise InputError(f"the {name} needs Linux with glibc")
    cache.require_executable()
    sources = [HERE / file for file in files]

    def build(folder: Path) -> None:
        compiler = _compiler(name)
        units = [source for source in sources if source.suffix == ".c"]
        done = subprocess.run([*compiler, "-O2", *flags, *units, "-o", folder / product], capture_output=True)
        if cache.is_about_space(done.stderr.decode(errors="replace")):
            raise InputError(f"the disk is too full to build the {name}. {cache.make_room().rstrip('.')}")
        if done.returncode:
            reason = last_lines(done.stderr.decode(errors="replace"), 1)
            raise InputError(f"{compiler[0]} could not build the {name} ({reason}). Install the C library's headers")

    key = ([source.read_bytes() for source in sources], flags, platform.machine(), platform.libc_ver())
    return cache.built(name, key, build) / product


def _compiler(name: str) -> list[str]:
    chosen = os.environ.get("CC")
    for command in [chosen] if chosen else COMPILERS:
        words = shlex.split(command)
        if words and shutil.which(words[0]):
            return words
    raise InputError(f"no C compiler was found to build the {name}. Install gcc or clang, or set CC")
