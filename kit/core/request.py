"""What to measure: one value that the library, the command line, the workbench and recordings all share."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .errors import InputError, unknown
from .function import PREFIX, Function, is_function
from .options import OPTIONS, RUN, Options, Size, flag_of, names_for
from .target_kinds import TARGETS
from .units import MiB, parse_size
from .wording import option

TargetLike = str | os.PathLike[str] | Callable[..., object]

FUNCTIONS = {"run": "investigate", "watch": "watch", "read": "read_log"}
DICT_OPTIONS = [name for name, option in OPTIONS.items() if option.kind is dict]
VALUE_CHOICES = ("fresh", "same")
# A run that is given no seconds has these for looking, and up to LONGEST_RUN in all to get its least evidence.
USUAL_SECONDS, LONGEST_RUN = 60, 600

# Far beyond any real use, so that a slip of the keyboard is refused before it fills the memory.
MOST_STEPS = 10**7
MOST_CALLERS = 256
MOST_CALLS = 10**12
LARGEST_SEED = 2**63
LARGEST_PID = 2**31 - 1
SMALLEST_GROWTH = 64  # bytes a call: the finest limit that resident memory can be held to
SMALLEST_MEMORY_CAP = 16 * MiB  # Python alone takes about this much
SMALLEST_GPU_CAP = 16 * MiB  # less than any context of CUDA's
LONGEST_INLINE_ARGUMENTS = 70  # characters; a longer call is easier to read with one argument a line


@dataclass(frozen=True)
class Request(Options):
    @classmethod
    def of(cls, target: object, **options: Any) -> Request:
        """A checked request, from values as a person would pass them."""
        inputs = options.pop("inputs", None)
        if callable(target):
            target = TARGETS["function"].load().pack(target, inputs)
        elif inputs is not None:
            raise InputError("inputs go with a function. For a model, give shapes, feeds or samples.")
        known = names_for(options.get("mode", RUN))
        if not known:
            raise unknown("command", str(options["mode"]), FUNCTIONS)
        for name in options.keys() - {"mode"}:
            if name not in known:
                raise unknown("option", name, known)
        given = {}
        for name, value in {"target": target, **options}.items():
            if value is not None:
                given[name] = _normalized(name, value)
        if not given.get("target"):
            raise InputError("Name a model or a workload file to investigate, such as demo:convnet.")
        if isinstance(target, Function) and target.settings:
            given["settings"] = {**target.settings, **given.get("settings", {})}
        request = cls(**given)
        request._check_numbers(has_seconds="seconds" in given)
        request._check_texts()
        if "seconds" in given:
            return request
        return dataclasses.replace(request, seconds=request._usual_seconds())

    def _usual_seconds(self) -> float:
        """An experiment and a watch with censuses end when they have their evidence, and a command at its own end."""
        return USUAL_SECONDS if self.mode == "watch" and self.pid and not self.census else math.inf

    def _check_numbers(self, has_seconds: bool) -> None:
        if has_seconds and not (isinstance(self.seconds, int | float) and 0 < self.seconds < math.inf):
            raise InputError(f"seconds must be a number above 0, not {self.seconds!r}.")
        if self.steps is not None:
            _check_whole_number("steps", self.steps, 1, MOST_STEPS)
        if self.pid is not None:
            _check_whole_number("pid", self.pid, 1, LARGEST_PID)
        _check_whole_number("callers", self.callers, 1, MOST_CALLERS)
        _check_whole_number("calls", self.calls, 1, MOST_CALLS)
        _check_whole_number("seed", self.seed, 0, LARGEST_SEED)
        if self.max_growth is not None and (self.max_growth < SMALLEST_GROWTH or self.schedule_only):
            raise InputError(
                f"{option('max_growth')} takes {SMALLEST_GROWTH} B or more, and the whole experiment. "
                "Drop it, or raise it.",
                option="max_growth",
            )
        if self.max_memory is not None and self.max_memory < SMALLEST_MEMORY_CAP:
            raise InputError(f"A memory cap of {self.max_memory} bytes cannot hold Python. Add a unit, as in 512MiB.")
        if self.max_gpu_memory is not None and self.max_gpu_memory < SMALLEST_GPU_CAP:
            raise InputError(
                f"A GPU memory cap of {self.max_gpu_memory} bytes cannot hold CUDA. Add a unit, as in 20GiB.",
                option="max_gpu_memory",
            )

    def _check_texts(self) -> None:
        if self.values not in VALUE_CHOICES:
            raise unknown("choice of values", self.values, VALUE_CHOICES)
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise InputError(f"{name!r} cannot be set as an environment variable. Write NAME=VALUE.")
        if self.program is not None:
            split_command(self.program)
        try:
            re.compile(self.step_on or "")
        except re.error as error:
            raise InputError(
                f"{option('step_on')} takes a regular expression, and this one is not ({error}).", option="step_on"
            ) from None
        for pin in self.requirements:
            if not pin.strip() or pin.lstrip().startswith("-"):
                raise InputError(f"{pin!r} is not a requirement. Write it like openvino==2024.3.0.")

    @property
    def seconds_to_look(self) -> float:
        """What an experiment goes by, where it looks further than its least evidence."""
        return self.seconds if math.isfinite(self.seconds) else USUAL_SECONDS

    @property
    def longest_seconds(self) -> float:
        """The cap on a whole experiment."""
        return self.seconds if math.isfinite(self.seconds) else LONGEST_RUN

    @property
    def is_of_a_server(self) -> bool:
        return self.mode == "run" and bool(self.program or self.pid)

    @property
    def step_word(self) -> str:
        """What one step is called, throughout its answer."""
        if self.is_of_a_server:
            return "request"
        return "call" if self.mode == RUN else "step"

    def options(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        defaults = dataclasses.asdict(Request(self.target, seconds=self._usual_seconds()))
        return {name: value for name, value in dataclasses.asdict(self).items() if value != defaults[name]}

    def but(self, **changes: Any) -> Request:
        """A variant. Settings, variables and feeds add to this request's own."""
        options = self.options()
        for name in DICT_OPTIONS:
            if isinstance(changes.get(name), dict):
                changes[name] = {**options.get(name, {}), **changes[name]}
        variant = Request.of(**{"target": self.target, **options, **changes})
        old, new = self.target, variant.target
        if isinstance(old, Function) and isinstance(new, Function) and new.inputs is None:
            new.inputs, new.length, new.sizes = old.inputs, old.length, old.sizes
        return variant

    def as_code(self) -> str:
        options = self.options()
        function = FUNCTIONS[options.pop("mode", "run")]
        if self.mode == "watch" and self.pid:
            return call_text(f"run = kit.{function}", options.pop("pid"), options)
        return call_text(f"run = kit.{function}", self.target, options)

    def as_command(self) -> str:
        target = self.target
        if is_function(target):
            return self.as_code()  # no command can name it
        if target.startswith("-"):  # or it would be read as a flag
            target = f"./{target}"
        flags = []
        for name, value in self.options().items():
            if name != "mode":
                flags += _command_words(name, value)
        if self.mode != "watch":
            return shlex.join(["python", "-m", "kit", self.mode, target, *flags])
        command = "" if self.pid else f" -- {self.target}"
        return shlex.join(["python", "-m", "kit", "watch", *flags]) + command


def pairs_of(words: list[str], name: str) -> dict[str, str]:
    pairs = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"{option(name)} takes KEY=VALUE, not {word!r}.")
        pairs[key] = value
    return pairs


def split_words(text: str) -> list[str]:
    """Raises ValueError. On Windows a backslash is part of a path, and escapes nothing."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)


def split_command(command: str) -> list[str]:
    """As a shell would. No shell runs it."""
    try:
        words = split_words(command)
    except ValueError:
        raise InputError("The command has a quotation mark that is not closed.") from None
    if not words or "\0" in command:
        raise InputError("The command is empty, or is not text. Give a program and its arguments.")
    return words


def call_text(head: str, target: str | int, options: dict[str, Any]) -> str:
    arguments = [repr(target)]
    if isinstance(target, str) and is_function(target):
        arguments = [target.removeprefix(PREFIX)]
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    if sum(map(len, arguments)) < LONGEST_INLINE_ARGUMENTS:
        return f"{head}({', '.join(arguments)})"
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"{head}(\n{lines})"


def _command_words(option: str, value: object) -> list[str]:
    flag = flag_of(option)
    if value is True:
        return [flag]
    if value is False:
        return [flag.replace("--", "--no-")]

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
    if option == "program" and isinstance(value, list | tuple):
        return shlex.join(map(str, value))
    kind = OPTIONS[option].kind if option in OPTIONS else str
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{option} must be text or a path, not {type(value).__name__}.")
        return os.fspath(value)
    if kind is dict:
        if not isinstance(value, dict):
            raise InputError(f"{option} must be a dict of names and values.")
        return {str(key): _normalized_entry(option, item) for key, item in value.items()}
    if kind is list:
        if isinstance(value, list | tuple):
            return [str(pin) for pin in value]
        return [str(value)]
    if kind is Size:
        return parse_size(value)
    return value


def _normalized_entry(option: str, value: object) -> bool | int | str:
    """A value in one of the dicts, as text. Only a setting may stay a bool or a whole number."""
    if option == "settings" and isinstance(value, bool | int):
        return value
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
