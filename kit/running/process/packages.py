"""Environments that the kit makes with uv, and the releases that a package has."""

from __future__ import annotations

import configparser
import contextlib
import datetime
import hashlib
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import platformdirs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from kit.core.errors import InputError
from kit.core.wording import option
from kit.running import cache, waiting

LONGEST_COMPLAINT = 600  # characters of uv's, which can list every release that it tried
# A release can break on later ones of these, though it does not say so. It gets those that were out this long after it.
COMPANIONS, OF_ITS_TIME = ("numpy", "setuptools"), datetime.timedelta(days=30)
# TensorRT's own packages are stubs with no wheels. Its bindings have the same releases.
TENSORRT = re.compile(r"(tensorrt(?:-lean|-dispatch)?)(-cu\d+)?")
NOT_A_SOURCE = re.compile(r"\..*|build|dist|out|venv|__pycache__|.*\.(egg-info|recording)")  # of a local project
UV_INDEX_VARIABLES = {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE"}


class Unsatisfiable(InputError):
    """The index answered, and has nothing that fits."""


def package_name(requirement: str) -> str:
    with contextlib.suppress(InvalidWheelFilename, InvalidVersion):
        return parse_wheel_filename(os.path.basename(requirement))[0]
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return requirement  # a folder or an address, which uv takes too


def make_environment(base: str, asked: list[str], needed: list[str]) -> str:
    """Its interpreter. The user `asked` for some packages, and the worker `needed` the others."""
    inside = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def install(folder: Path) -> None:
        doing = f"installing {' '.join(asked)}"
        try:
            _uv(doing, "venv", "--no-project", "--allow-existing", "--relocatable", "--python", base, str(folder))
            command = ["pip", "install", "--compile-bytecode", "--python", str(folder / inside)]
            if companions := _companions(doing, asked, str(folder / inside)):
                with contextlib.suppress(Unsatisfiable):  # then something else that is needed cannot do with them
                    floors = _newest(doing, needed, str(folder / inside))
                    _uv(doing, *command, "--", *asked, *needed, *companions, *floors)
                    return
            _uv(doing, *command, "--", *asked, *needed)
        except InputError as error:
            way_out = (
                f"Check the names and versions. An old release may need an older Python, given with {option('python')}."
            )
            if cache.is_about_space(error.args[0]):
                way_out = f"{cache.make_room()}."
            raise InputError(
                f"{' '.join(asked + needed)} could not be installed. {way_out}", error.args[0], "requirements"
            ) from None

    try:
        cache.require_executable()
    except InputError as why:
        raise InputError(f"{' '.join(asked)} cannot be installed: {why}.") from None
    key = (os.path.realpath(base), sorted(asked + needed), sorted(map(_content, asked)), COMPANIONS)
    return str(cache.built("environments", key, install) / inside)


def _content(requirement: str) -> str:
    """A digest of a local wheel or project, whose name stays the same when it is built again."""
    location = requirement.rpartition("@")[2].strip()
    if location.startswith("file:"):
        location = url2pathname(urlsplit(location).path)
    elif os.path.lexists(requirement):
        location = requirement
    path = Path(re.sub(r"\[[\w,. -]*\]$", "", location))
    if os.path.isfile(path):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if os.path.isdir(path) and not re.fullmatch(r"[\w-]+", location):  # a bare name is a package's
        return hashlib.sha256(repr(sorted(_sources(path.absolute()))).encode()).hexdigest()
    return ""


def _sources(project: Path) -> Iterator[tuple[str, int]]:
    """Its files, with the time at which each was changed."""
    for parent, folders, names in os.walk(project):
        folders[:] = [folder for folder in folders if not NOT_A_SOURCE.fullmatch(folder)]
        for path in (os.path.join(parent, name) for name in names if not NOT_A_SOURCE.fullmatch(name)):
            yield path, os.lstat(path).st_mtime_ns


def _companions(doing: str, asked: list[str], python: str) -> list[str]:
    """Pins, for the newest release that was asked for by its version. None if the index gives no dates."""
    pinned = [requirement for requirement in asked if re.search(r"==|<|~=", requirement)]
    names = [name for name in COMPANIONS if name not in map(package_name, asked)]
    with contextlib.suppress(InputError):
        wheels = [wheel for each in _resolved(doing, pinned, python) for wheel in each.get("wheels", [])]
        if dates := [wheel["upload-time"] for wheel in wheels if "upload-time" in wheel]:
            until = (max(dates) + OF_ITS_TIME).date().isoformat()
            found = [pin for name in names for pin in _as_of(doing, name, until, python)]
            return [f"{each['name']}<={each['version']}" for each in found]
    return []


def _newest(doing: str, needed: list[str], python: str) -> list[str]:
    """Pins that keep uv from going back to an older runtime, to suit the companions of something else."""
    others = [name for name in needed if name not in COMPANIONS]
    with contextlib.suppress(Unsatisfiable):  # one has no wheel
        return [f"{each['name']}>={each['version']}" for each in _resolved(doing, others, python)]
    return []


def _as_of(doing: str, name: str, date: str, python: str) -> list[dict[str, Any]]:
    """Its newest release by that date. If this Python is later than that, its oldest for this Python."""
    try:
        return _resolved(doing, [name], python, "--exclude-newer", date)
    except Unsatisfiable:
        return _resolved(doing, [f"{name}>0"], python, "--resolution", "lowest")


def releases(package: str, first: str, last: str, python: str) -> list[str]:
    """Those that have a wheel for this Python, oldest first. Asking uv for ever older ones honours the user's index."""
    listed = package
    if tensorrt := TENSORRT.fullmatch(canonicalize_name(package)):
        listed = f"{tensorrt[1]}{tensorrt[2] or '-cu12'}-bindings"
    found: list[str] = []
    upper_bound, complaint = _up_to(last), ""
    while not complaint:
        try:
            [newest] = _resolved(f"listing the releases of {package}", [f"{listed}>={first},{upper_bound}"], python)
        except Unsatisfiable as error:
            complaint = error.args[0]
        except InputError as error:
            raise InputError(f"The releases of {package} could not be listed: {error.args[0]}") from None
        else:
            found.insert(0, newest["version"])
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


def _up_to(last: str) -> str:
    """4.10 takes in 4.10.0.84."""
    if not re.fullmatch(r"\d+(\.\d+)*", last):
        return f"<={last}"
    *numbers, final = Version(last).release
    return "<" + ".".join(map(str, [*numbers, final + 1]))


def _resolved(doing: str, requirements: list[str], python: str, *options: str) -> list[dict[str, Any]]:
    """The packages themselves, as a lock file describes them."""
    if not requirements:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        wanted, lock = Path(scratch, "wanted.txt"), Path(scratch, "pylock.toml")
        wanted.write_text("\n".join(requirements), encoding="utf-8")
        command = ["pip", "compile", "--no-deps", "--only-binary", ":all:", "--python", python, *options]
        _uv(doing, *command, "--output-file", str(lock), str(wanted))
        return list(tomllib.loads(lock.read_text(encoding="utf-8")).get("packages", []))


def _uv(doing: str, *arguments: str) -> None:
    """Raises InputError with uv's complaint."""
    from uv import find_uv_bin

    done = waiting.run([find_uv_bin(), "--quiet", *arguments], lambda: doing, {**os.environ, **_index_of_pip()})
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        # uv also finds "no solution" if the index turns it away.
        is_answer = "No solution found" in complaint and not re.search(r"could not be queried|offline", complaint)
        raise (Unsatisfiable if is_answer else InputError)(complaint[:LONGEST_COMPLAINT])


def _index_of_pip() -> dict[str, str]:
    """uv does not read pip's settings. So it is given pip's sources, unless it has been given an index of its own."""
    uv_files = [Path("uv.toml"), platformdirs.user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")]
    if UV_INDEX_VARIABLES & os.environ.keys() or any(b"index" in _bytes_of(path) for path in uv_files):
        return {}
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    for_the_user = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
    for_all = [platformdirs.site_config_path("pip", appauthor=False), Path("/etc")]
    folders = [*for_all, Path.home() / ".pip", Path.home() / ".config" / "pip", for_the_user, Path(sys.prefix)]
    settings = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        settings.read([*(folder / name for folder in folders), os.environ.get("PIP_CONFIG_FILE", "")])

    def setting(key: str) -> str:
        in_a_file = settings.get("install", key, fallback=settings.get("global", key, fallback=""))
        return os.environ.get(f"PIP_{key.upper().replace('-', '_')}", in_a_file)

    links = [link for link in setting("find-links").split() if "://" in link or os.path.exists(link)]
    variables = {"UV_DEFAULT_INDEX": setting("index-url"), "UV_FIND_LINKS": ",".join(links)}
    if settings.BOOLEAN_STATES.get(setting("no-index").lower()):  # uv has no variable for that, so it gets an empty one
        return _unless_empty(variables | {"UV_DEFAULT_INDEX": cache.folder("no-index").as_uri()})
    # An extra index comes first, so a private name is fetched from there. A release that it lacks comes from the next.
    extra = {"UV_INDEX": " ".join(setting("extra-index-url").split()), "UV_INDEX_STRATEGY": "unsafe-first-match"}
    return _unless_empty(variables | extra)


def _unless_empty(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value and name not in os.environ}


def _bytes_of(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""
