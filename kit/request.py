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
    def of(cls, target: object, **options: Any) -> Request:
        """A checked request, from values as a person would pass them."""
        known = [option.name for option in dataclasses.fields(cls)][1:]
        for name in options.keys() - set(known):
            raise unknown("option", name, known)
        given = {name: value for name, value in {"target": target, **options}.items() if value is not None}
        for name in given.keys() & {"target", "backend", "shapes", "schedule", "values", "samples", "python"}:
            if not isinstance(given[name], str | os.PathLike):
                raise InputError(f"{name} must be text or a path, not {type(given[name]).__name__}.")
            given[name] = os.fspath(given[name])
        for name in given.keys() & {"settings", "env", "feeds"}:
            if not isinstance(given[name], dict):
                raise InputError(f"{name} must be a dict of names and values.")
            given[name] = {str(key): _plain(value, name) for key, value in given[name].items()}
        if "requirements" in given:
            pins = given["requirements"]
            given["requirements"] = [str(pin) for pin in (pins if isinstance(pins, list | tuple) else [pins])]
        if "max_memory" in given:
            given["max_memory"] = parse_size(given["max_memory"])
        if not given.get("target"):
            raise InputError("Name a model or a workload file to investigate, such as demo:convnet.")
        request = cls(**given)
        request._check()
        return request

    def _check(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 < self.seconds < math.inf:
            raise InputError(f"seconds must be a number above 0, not {self.seconds!r}.")
        for name, low, high in (("steps", 1, 10**7), ("callers", 1, 256), ("seed", 0, 2**63)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and low <= value <= high):
                raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
        if self.max_memory is not None and self.max_memory < 16 * MiB:
            raise InputError(f"A memory cap of {self.max_memory} bytes cannot hold Python. Add a unit, as in 512MiB.")
        if self.values not in ("fresh", "same"):
            raise unknown("choice of values", self.values, ("fresh", "same"))
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise InputError(f"{name!r} cannot be set as an environment variable. Write NAME=VALUE.")
        for pin in self.requirements:
            if not pin.strip() or pin.lstrip().startswith("-"):
                raise InputError(f"{pin!r} is not a requirement. Write it like openvino==2024.3.0.")

    def options(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        plain = dataclasses.asdict(Request(self.target))
        return {name: value for name, value in dataclasses.asdict(self).items() if value != plain[name]}

    def but(self, **changes: Any) -> Request:
        """A variant. Settings, variables and feeds add to this request's own."""
        options = self.options()
        for name in changes.keys() & {"settings", "env", "feeds"}:
            if isinstance(changes[name], dict):
                changes[name] = {**options.get(name, {}), **changes[name]}
        return Request.of(**{"target": self.target, **options, **changes})

    def as_code(self) -> str:
        return call_text("run = kit.investigate", self.target, self.options())

    def as_command(self) -> str:
        words = ["python", "-m", "kit", "run", f"./{self.target}" if self.target.startswith("-") else self.target]
        for name, value in self.options().items():
            flag = FLAGS.get(name, "--" + name.replace("_", "-"))
            if value is True:
                words.append(flag)
                continue
            entries = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else value
            for entry in map(str, entries if isinstance(entries, list) else [entries]):
                words += [f"{flag}={entry}"] if entry.startswith("-") else [flag, entry]
        return shlex.join(words)


def call_text(head: str, target: str, options: dict[str, Any]) -> str:
    arguments = [repr(target), *(f"{name}={value!r}" for name, value in options.items())]
    if sum(map(len, arguments)) < 70:
        return f"{head}({', '.join(arguments)})"
    return f"{head}(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def _plain(value: object, option: str) -> Any:
    if option == "settings" and isinstance(value, bool | int):
        return value
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
