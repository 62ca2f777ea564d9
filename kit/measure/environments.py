"""Where the worker runs: its interpreter, its packages and its variables."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from .. import cache
from ..errors import InputError
from ..native import build
from ..request import Request

WORKER_NEEDS = [("numpy",), ("psutil",)]
LONGEST_COMPLAINT = 600  # characters of uv's, which can list every release that it tried
OTHER_ALLOCATORS = re.compile(r"[^\s:]*(?:jemalloc|tcmalloc|mimalloc|tbbmalloc_proxy|snmalloc|libhoard)[^\s:]*")


@dataclass(frozen=True)
class Environment:
    python: str
    variables: dict[str, str]
    ledger: Path | None
    notes: list[str]


def portable() -> bool:
    """Whether psutil is the only sampler, as on Windows and macOS. The variable lets Linux try that path."""
    return sys.platform != "linux" or os.environ.get("LEAK_OR_CACHE_SAMPLERS") == "psutil"


def package_name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return requirement  # a path or an address, which uv takes too


def environment(request: Request, needed: list[tuple[str, ...]]) -> Environment:
    """`needed` lists the packages that an environment made by the kit must have, each with its alternatives."""
    python = _find_python(request.python)
    if request.requirements:
        pinned = set(map(package_name, request.requirements))
        missing = [names[0] for names in WORKER_NEEDS + needed if pinned.isdisjoint(map(package_name, names))]
        python = _make_environment(python, [*request.requirements, *missing])

    variables, notes = dict(os.environ), []
    if python != sys.executable:
        for name in ("PYTHONPATH", "PYTHONHOME"):
            variables.pop(name, None)
    if inherited := OTHER_ALLOCATORS.search(variables.get("LD_PRELOAD", "")):
        variables["LD_PRELOAD"] = OTHER_ALLOCATORS.sub("", variables["LD_PRELOAD"]).strip(": ")
        if "LD_PRELOAD" not in request.env:
            notes.append(
                f"{Path(inherited.group()).name} was taken out of LD_PRELOAD, because it would blind the ledger. "
                "To measure with it, by resident memory alone, name it in --env LD_PRELOAD=..."
            )
    # Small Python objects would bypass malloc, and several real leaks in bindings are just those.
    variables |= {"PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "MPLBACKEND": "agg"}
    variables |= request.env

    try:
        ledger = _ledger(request)
    except InputError as why_not:
        ledger = None
        notes.append(f"Bytes allocated and freed were not measured: {why_not}.")
    else:
        with contextlib.suppress(InputError):  # the first census says why
            build.census()  # now, so that compiling it takes nothing from the budget
    return Environment(python, variables, ledger, notes)


def can_import(where: Environment, module: str) -> bool:
    command = [where.python, "-c", f"import {module}"]
    return subprocess.run(command, env=where.variables, capture_output=True).returncode == 0


def _ledger(request: Request) -> Path:
    if OTHER_ALLOCATORS.search(request.env.get("LD_PRELOAD", "")):
        raise InputError("another allocator is preloaded")
    if portable():
        raise InputError("the ledger needs Linux with glibc")
    return build.ledger()


def _find_python(given: str | None) -> str:
    if not given:
        return sys.executable
    path = Path(given).expanduser()
    for candidate in (path / "bin" / "python", path / "Scripts" / "python.exe", path):
        if found := shutil.which(candidate):
            return os.path.abspath(found)  # not resolved: a virtual environment is known by its link
    raise InputError(f"{given} is not a Python interpreter. Give the path of one, or of a virtual environment.")


def _uv(*arguments: str, given: str = "") -> str | None:
    """uv's complaint, if it failed."""
    from uv import find_uv_bin

    done = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, input=given.encode())
    if done.returncode == 0:
        return None
    return " ".join(done.stderr.decode(errors="replace").split())[:LONGEST_COMPLAINT]


def _make_environment(base: str, requirements: list[str]) -> str:
    inside = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def install(folder: Path) -> None:
        for arguments in (
            ["venv", "--no-project", "--allow-existing", "--relocatable", "--python", base, str(folder)],
            ["pip", "install", "--compile-bytecode", "--python", str(folder / inside), "--", *requirements],
        ):
            complaint = _uv(*arguments)
            if complaint is not None:
                raise InputError(
                    f"{' '.join(requirements)} could not be installed: {complaint}\n"
                    "Check the names and versions. An old release may need an older Python, given with --python."
                )

    return str(cache.built("environments", (os.path.realpath(base), sorted(requirements)), install) / inside)


def releases(package: str, first: str, last: str, python: str | None) -> list[str]:
    """Those that have a wheel for this Python, oldest first. Asking uv for ever older ones honours the user's index."""
    options = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", ":all:", "--python", _find_python(python)]
    found: list[str] = []
    upper_bound = f"<={last}"
    with tempfile.TemporaryDirectory() as scratch:
        while True:
            pins = Path(scratch, f"{len(found)}.txt")
            wanted = f"{package}>={first},{upper_bound}"
            complaint = _uv("pip", "compile", *options, "--output-file", str(pins), "-", given=wanted)
            if complaint is not None:
                break
            found.insert(0, pins.read_text().partition("==")[2].split()[0])
            upper_bound = f"<{found[0]}"
    if len(found) > 1:
        return found
    message = (
        f"Fewer than two releases of {package} from {first} to {last} can be installed. Check the name, and give "
        "the older version first."
    )
    if not found:
        message += f" {complaint}"
    raise InputError(message)
