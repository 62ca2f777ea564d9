"""Builds a workload file in C or C++, with the variables that `make` would use."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kit.core.errors import InputError


class Language(NamedTuple):
    compiler: str  # the variable that names it
    usual_compiler: str
    flags: str  # the variable that holds them


C, CXX = Language("CC", "cc", "CFLAGS"), Language("CXX", "c++", "CXXFLAGS")
LANGUAGES = {".c": C, ".cc": CXX, ".cpp": CXX, ".cxx": CXX}
SUFFIXES = (*LANGUAGES, ".so", ".dylib", ".dll")


def build(source: Path, folder: Path, variables: Mapping[str, str]) -> Path:
    """A shared library in the folder. It is not optimised unless the flags say so, as that can remove a leak."""
    language = LANGUAGES[source.suffix.lower()]
    library = folder / f"{source.stem}.so"
    compiler = _words(variables, language.compiler) or [language.usual_compiler]
    command = [*compiler, "-shared", "-fPIC", "-g", "-pthread", *_words(variables, language.flags), str(source)]
    if sys.platform == "linux":
        command.append("-Wl,--no-undefined")  # so that a library that was left out is the linker's error, and now
    command += ["-o", str(library), *_words(variables, "LDFLAGS")]
    try:
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise InputError(
            f"{compiler[0]} cannot be started ({error.strerror}). Install a compiler, or set {language.compiler}."
        ) from None
    if done.returncode:
        raise InputError(
            f"{source.name} could not be built. Give include paths in {language.flags}, and libraries in LDFLAGS.",
            f"{shlex.join(command)}\n{done.stdout.decode(errors='replace').rstrip()}",
        )
    return library


def _words(variables: Mapping[str, str], name: str) -> list[str]:
    try:
        return shlex.split(variables.get(name, ""))
    except ValueError:
        raise InputError(f"{name} has a quotation mark that is not closed.") from None
