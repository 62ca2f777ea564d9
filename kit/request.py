"""What to measure: one value that the library, the command line, the workbench and recordings all share."""

from __future__ import annotations

import dataclasses
import math
import os
import shlex
from dataclasses import dataclass, field
from typing import Any

from .errors import InputError, unknown
from .units import MiB, parse_size

FLAGS = {"settings": "--set", "env": "--env", "feeds": "--feed", "requirements": "--with"}
TEXT_OPTIONS = ("target", "backend", "shapes", "schedule", "values", "samples", "python")
DICT_OPTIONS = ("settings", "env", "feeds")
VALUE_CHOICES = ("fresh", "same")

# Far beyond any real use, so that a slip of the keyboard is refused before it fills the memory.
MOST_STEPS = 10**7
MOST_CALLERS = 256
LARGEST_SEED = 2**63
SMALLEST_MEMORY_CAP = 16 * MiB  # Python alone takes about this much
LONGEST_INLINE_ARGUMENTS = 70  # characters; a longer call is easier to read with one argument a line


@dataclass(frozen=True)
class Request:
    """The options of `kit.investigate`, which documents them."""

    target: str
    backend: str | None = None
    shapes: str | None = None
    schedule: str | None = None
    values: str = "fresh"
    feeds: dict[str, str] = field(default_factory=dict)
    samples: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    requirements: list[str] = field(default_factory=list)
    seconds: float = 60
    max_memory: int | None = None
    steps: int | None = None
    callers: int = 1
    seed: int = 0
    owner: bool = False
    schedule_only: bool = False

    @classmethod
    def option_names(cls) -> list[str]:
        return [option.name for option in dataclasses.fields(cls) if option.name != "target"]

    @classmethod
    def of(cls, target: object, **options: Any) -> Request:
        """A checked request, from values as a person would pass them."""
        known = cls.option_names()
        for name in options:
            if name not in known:
                raise unknown("option", name, known)
        given = {}
        for name, value in {"target": target, **options}.items():
            if value is not None:
                given[name] = _normalized(name, value)
        if not given.get("target"):
            raise InputError("Name a model or a workload file to investigate, such as demo:convnet.")
        request = cls(**given)
        request._check_numbers()
        request._check_texts()
        return request

    def _check_numbers(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 < self.seconds < math.inf:
            raise InputError(f"seconds must be a number above 0, not {self.seconds!r}.")
        if self.steps is not None:
            _check_whole_number("steps", self.steps, 1, MOST_STEPS)
        _check_whole_number("callers", self.callers, 1, MOST_CALLERS)
        _check_whole_number("seed", self.seed, 0, LARGEST_SEED)
        if self.max_memory is not None and self.max_memory < SMALLEST_MEMORY_CAP:
            raise InputError(f"A memory cap of {self.max_memory} bytes cannot hold Python. Add a unit, as in 512MiB.")

    def _check_texts(self) -> None:
        if self.values not in VALUE_CHOICES:
            raise unknown("choice of values", self.values, VALUE_CHOICES)
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise InputError(f"{name!r} cannot be set as an environment variable. Write NAME=VALUE.")
        for pin in self.requirements:
            if not pin.strip() or pin.lstrip().startswith("-"):
                raise InputError(f"{pin!r} is not a requirement. Write it like openvino==2024.3.0.")

    def options(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        defaults = dataclasses.asdict(Request(self.target))
        return {name: value for name, value in dataclasses.asdict(self).items() if value != defaults[name]}

    def but(self, **changes: Any) -> Request:
        """A variant. Settings, variables and feeds add to this request's own."""
        options = self.options()
        for name in DICT_OPTIONS:
            if isinstance(changes.get(name), dict):
                changes[name] = {**options.get(name, {}), **changes[name]}
        return Request.of(**{"target": self.target, **options, **changes})

    def as_code(self) -> str:
        return call_text("run = kit.investigate", self.target, self.options())

    def as_command(self) -> str:
        target = self.target
        if target.startswith("-"):  # or it would be read as a flag
            target = f"./{target}"
        words = ["python", "-m", "kit", "run", target]
        for name, value in self.options().items():
            words += _command_words(name, value)
        return shlex.join(words)


def call_text(head: str, target: str, options: dict[str, Any]) -> str:
    arguments = [repr(target)]
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    if sum(map(len, arguments)) < LONGEST_INLINE_ARGUMENTS:
        return f"{head}({', '.join(arguments)})"
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"{head}(\n{lines})"


def _command_words(option: str, value: object) -> list[str]:
    flag = FLAGS.get(option, "--" + option.replace("_", "-"))
    if value is True:
        return [flag]

    if isinstance(value, dict):
        entries = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, list):
        entries = [str(item) for item in value]
    else:
        entries = [str(value)]

    words = []
    for entry in entries:
        if entry.startswith("-"):  # as a word of its own, it would be read as a flag
            words.append(f"{flag}={entry}")
        else:
            words += [flag, entry]
    return words


def _check_whole_number(option: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{option} must be a whole number from {low} to {high:,}, not {value!r}.")


def _normalized(option: str, value: Any) -> Any:
    """The value of an option in the form that a request keeps."""
    if option in TEXT_OPTIONS:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{option} must be text or a path, not {type(value).__name__}.")
        return os.fspath(value)
    if option in DICT_OPTIONS:
        if not isinstance(value, dict):
            raise InputError(f"{option} must be a dict of names and values.")
        return {str(key): _normalized_entry(option, item) for key, item in value.items()}
    if option == "requirements":
        if isinstance(value, list | tuple):
            return [str(pin) for pin in value]
        return [str(value)]
    if option == "max_memory":
        return parse_size(value)
    return value


def _normalized_entry(option: str, value: object) -> bool | int | str:
    """A value in one of the dicts, as text. Only a setting may stay a bool or a whole number."""
    if option == "settings" and isinstance(value, bool | int):
        return value
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
