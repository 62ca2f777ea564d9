"""Where the worker runs: its interpreter, its variables, and the ledger built for this machine."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .. import cache
from ..errors import InputError
from ..inputs.plan import package_name
from ..request import Request

LEDGER_SOURCE = Path(__file__).parent.parent / "worker" / "ledger.c"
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


def environment(request: Request, needed: list[tuple[str, ...]]) -> Environment:
    """`needed` lists the packages that an environment made by the kit must have, each with its alternatives."""
    python = _find_python(request.python) if request.python else sys.executable
    if request.requirements:
        pinned = set(map(package_name, request.requirements))
        missing = [
            names[0] for names in [("numpy",), ("psutil",), *needed] if not pinned & set(map(package_name, names))
        ]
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

    ledger, why_not = build_ledger()
    if OTHER_ALLOCATORS.search(request.env.get("LD_PRELOAD", "")):
        ledger, why_not = None, "another allocator is preloaded"
    if ledger is None:
        notes.append(f"Bytes allocated and freed were not measured: {why_not}.")
    return Environment(python, variables, ledger, notes)


def build_ledger() -> tuple[Path | None, str]:
    """The ledger's library, or why there is none."""
    if portable() or platform.libc_ver()[0] != "glibc":
        return None, "the ledger needs Linux with glibc"

    def build(folder: Path) -> None:
        names = [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]
        compiler = next((words for words in map(shlex.split, names) if words and shutil.which(words[0])), None)
        if compiler is None:
            raise InputError("no C compiler was found to build the ledger. Install gcc or clang, or set CC")
        flags = ["-O2", "-shared", "-fPIC", "-fno-builtin", "-fno-plt", "-pthread"]
        done = subprocess.run([*compiler, *flags, LEDGER_SOURCE, "-o", folder / "ledger.so"], capture_output=True)
        if done.returncode:
            reason = last_lines(done.stderr.decode(errors="replace"), 1)
            raise InputError(f"{compiler[0]} could not build the ledger ({reason}). Install the C library's headers")

    try:
        key = (LEDGER_SOURCE.read_bytes(), platform.machine(), platform.libc_ver())
        return cache.built("ledger", key, build) / "ledger.so", ""
    except InputError as error:
        return None, str(error)


def _find_python(given: str) -> str:
    place = Path(given).expanduser()
    for candidate in (place / "bin" / "python", place / "Scripts" / "python.exe", place):
        if found := shutil.which(candidate):
            return os.path.abspath(found)  # not resolved: a virtual environment is known by its link
    raise InputError(f"{given} is not a Python interpreter. Give the path of one, or of a virtual environment.")


def _uv(*arguments: str, given: str = "") -> tuple[str | None, str]:
    """What uv printed, or None if it failed, and its complaint."""
    from uv import find_uv_bin

    done = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, input=given.encode())
    said = " ".join(done.stderr.decode(errors="replace").split())[:600]
    return None if done.returncode else done.stdout.decode(errors="replace"), said


def _make_environment(base: str, requirements: list[str]) -> str:
    inside = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def build(folder: Path) -> None:
        for arguments in (
            ["venv", "--no-project", "--allow-existing", "--relocatable", "--python", base, str(folder)],
            ["pip", "install", "--compile-bytecode", "--python", str(folder / inside), "--", *requirements],
        ):
            printed, said = _uv(*arguments)
            if printed is None:
                raise InputError(
                    f"{' '.join(requirements)} could not be installed: {said}\n"
                    "Check the names and versions. An old release may need an older Python, given with --python."
                )

    return str(cache.built("environments", (os.path.realpath(base), sorted(requirements)), build) / inside)


def releases(package: str, first: str, last: str, python: str | None) -> list[str]:
    """Those that have a wheel for this Python, oldest first. Asking uv for ever older ones honours the user's index."""
    base = _find_python(python) if python else sys.executable
    found: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        while True:
            wanted = f"{package}>={first},{f'<{found[0]}' if found else f'<={last}'}"
            pins = Path(scratch, f"{len(found)}.txt")
            options = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", ":all:", "--python", base]
            printed, said = _uv("pip", "compile", *options, "--output-file", str(pins), "-", given=wanted)
            if printed is None:
                break
            found.insert(0, pins.read_text().partition("==")[2].split()[0])
    if len(found) < 2:
        raise InputError(
            f"Fewer than two releases of {package} from {first} to {last} can be installed. Check the name, and give "
            f"the older version first.{'' if found else f' {said}'}"
        )
    return found


def last_lines(text: str, count: int) -> str:
    return "\n".join([line.strip()[:400] for line in text.splitlines() if line.strip()][-count:])
