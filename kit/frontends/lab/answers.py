"""The workbench's one state: what its fields hold. The run and the code both come from the request that it gives."""

from __future__ import annotations

import contextlib
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from kit.core import wording
from kit.core.errors import InputError
from kit.core.options import OPTIONS, Size
from kit.core.request import Request, pairs_of, split_words
from kit.core.runners import BACKENDS, backends_that_load
from kit.core.runners.base import Backend, Remedy
from kit.core.units import GiB, MiB
from kit.extensions.programs.observe import watch_request
from kit.running.inputs.files import suffix_of
from kit.running.targets.model import ModelFile, choose_backend

from .fields import Value


class Source(StrEnum):
    """What the user has."""

    MODEL = "A model"
    WORKLOAD = "A workload file"
    SERVER = "A server"
    COMMAND = "A command"
    PROCESS = "A running process"
    LOG = "A log of memory"
    RECORDING = "A recording"


class Key(NamedTuple):
    """Of a field. It is an option of the request, or one entry of `shapes`, `feeds` or `settings`."""

    option: str
    entry: str = ""


Answers = dict[Key, Value]

# Each source has its own field for the target, so that what was typed for one is still there after a look at another.
TARGETS = {source: Key("target", source.name) for source in Source}
OF_A_WORKER = (
    "seconds",
    "owner",
    "given",
    "calls",
    "max_growth",
    "max_memory",
    "max_gpu_memory",
    "env",
    "callers",
    "steps",
    "seed",
    "schedule_only",
    "python",
)
SHOWN: dict[Source, tuple[str, ...]] = {
    Source.MODEL: ("backend", "shapes", "schedule", "values", "samples", "requirements", *OF_A_WORKER),
    Source.WORKLOAD: ("requirements", *OF_A_WORKER),
    Source.SERVER: ("program", "pid", "url", "ready", "census", *OF_A_WORKER),
    Source.COMMAND: ("step_on", "seconds", "owner", "given", "max_memory", "max_gpu_memory", "env"),
    Source.PROCESS: ("census", "seconds", "given"),
    Source.LOG: ("column", "unit", "time_unit", "dates", "given"),
    Source.RECORDING: (),
}
MORE_SETTINGS = Key("settings")  # those that have no field of their own, as KEY=VALUE


def request_of(source: Source, answers: Answers, target: object = None) -> Request:
    """`answers` are those of the fields that the source shows. `target` stands for one that no text can give."""
    options: dict[str, Any] = {}
    for option in SHOWN[source]:
        if value := answers.get(Key(option)):
            options[option] = _parsed(option, value)
    target = target or answers[TARGETS[source]]
    if source is Source.PROCESS:
        pid = _parsed("pid", str(target))
        if not isinstance(pid, int):
            raise InputError(f"A process id is a whole number, not {target!r}.")
        return watch_request(pid, **options)
    if source is Source.COMMAND:
        return watch_request(target, **options)
    if source is Source.LOG:
        return Request.of(target, mode="read", **options)

    terms = [f"{_quoted(name)}={sizes}" for name, sizes in _entries(answers, "shapes").items()]
    options.setdefault("shapes", " ".join(terms) or None)
    options["feeds"] = _entries(answers, "feeds")
    options["settings"] = _entries(answers, "settings") | pairs_of(
        _words(str(answers.get(MORE_SETTINGS, ""))), "settings"
    )
    if source is Source.SERVER and not (options.get("program") or options.get("pid")):
        program, pid = wording.option("program"), wording.option("pid")
        raise InputError(
            f"Say which server to measure: give {program}, or {pid} if it is running already.",
            option="program",
        )
    return Request.of(target, **options)


def source_of(request: Request) -> Source:
    if request.mode == "read":
        return Source.LOG
    if request.mode == "watch":
        return Source.PROCESS if request.pid else Source.COMMAND
    if request.is_of_a_server or suffix_of(request.target) == ".jsonl":
        return Source.SERVER
    if suffix_of(request.target) == ".recording":
        return Source.RECORDING
    return Source.MODEL if ModelFile.takes(request) else Source.WORKLOAD


def answers_of(request: Request) -> Answers:
    """What the fields must hold to give this request."""
    source = source_of(request)
    answers: Answers = {TARGETS[source]: request.target}
    for option, value in request.options().items():
        if option == "pid" and source is Source.PROCESS:
            answers[TARGETS[source]] = str(value)
        elif option in ("settings", "feeds"):
            answers |= {Key(option, name): str(entry) for name, entry in value.items()}
        elif option != "mode":
            answers[Key(option)] = _as_typed(option, value)
    if source is Source.MODEL:
        with contextlib.suppress(InputError):  # a recording may name a back end that this release lacks
            answers[Key("backend")] = choose_backend(request, Path(f"any{suffix_of(request.target)}")).name
    return answers


def with_remedy(answers: Answers, remedy: Remedy) -> Answers:
    """The fields that it changes."""
    variables = pairs_of(_words(str(answers.get(Key("env"), ""))), "env") | dict(remedy.env)
    more = pairs_of(_words(str(answers.get(MORE_SETTINGS, ""))), "settings")
    settings: Answers = {Key("settings", name): str(value) for name, value in (more | dict(remedy.settings)).items()}
    return {**settings, MORE_SETTINGS: "", Key("env"): _as_typed("env", variables)}


def backends_for(target: str) -> list[Backend]:
    """Those that can load it. All of them, until its name says which."""
    able = list(backends_that_load(suffix_of(target)))
    return able or list(BACKENDS.values())


def _parsed(option: str, value: Value) -> object:
    """What is no number is passed on as text, for the request to refuse in its own words."""
    if OPTIONS[option].kind in (int, float):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(value)
    if option == "requirements":
        return _words(str(value))
    if option == "env":
        return pairs_of(_words(str(value)), "env")
    return value


def _as_typed(option: str, value: Any) -> Value:
    if isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return shlex.join(f"{name}={entry}" for name, entry in value.items())
    if isinstance(value, list):
        return shlex.join(value)
    if OPTIONS[option].kind is Size:
        for unit, name in ((GiB, "GiB"), (MiB, "MiB")):
            if value % unit == 0:
                return f"{value // unit}{name}"
    return str(value)


def _entries(answers: Answers, option: str) -> dict[str, Value]:
    return {key.entry: value for key, value in answers.items() if key.option == option and key.entry and value}


def _words(text: str) -> list[str]:
    try:
        return split_words(text)
    except ValueError:
        raise InputError(f"{text} has a quotation mark that is not closed.") from None


def _quoted(dimension: str) -> str:
    """As the `shapes` option takes it."""
    if dimension.replace("[", "").replace("]", "").isidentifier():
        return dimension
    if '"' in dimension:
        return f"'{dimension}'"
    return f'"{dimension}"'
