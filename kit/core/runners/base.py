"""What the kit knows of a back end. Both the parent and the worker read this, so it imports no runtime."""

from __future__ import annotations

import ctypes
import importlib
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict, Union

from ..errors import InputError, unknown
from ..wording import option

Settings = dict[str, Any]
CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
BOOLEANS = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}
WHOLE_NUMBER = re.compile(r"[0-9]{1,19}")  # as many digits as a 64-bit integer has
RELEASE_NUMBERS = re.compile(r"\d+(\.\d+)*")
UNBOUNDED = 2**31 - 1  # as the limit of a size
PCI_ID_BYTES = 32  # room for an id like 0000:3B:00.0

Dimension = Union[int, str]  # a size, or the name of a free dimension


class _RecipeBasics(TypedDict):
    name: str
    dtype: str
    kind: str  # one of those that kit.running.worker.arrays makes
    args: list[Any]
    why: str  # the reason for these values, in words


class Recipe(_RecipeBasics, total=False):
    """How to make the array for one input. It is a plain dict, so that a reproducer can hold it as a literal."""

    smallest: list[int]
    usual: list[int]
    largest: list[int]
    channels_last: bool  # for images
    dims: list[Dimension]  # in a recording


class Model(TypedDict):
    path: str
    inputs: list[Recipe]
    outputs: list[str]


class _DescribedInputBasics(TypedDict):
    name: str
    dtype: str
    dims: list[Dimension | None] | None  # None for a nameless free one, or for the whole list if even the rank is free


class DescribedInput(_DescribedInputBasics, total=False):
    is_shape: bool  # the model reads its values as a shape
    limits: list[tuple[int, int]]  # the least and the most for each dimension
    steps: list[int]  # between the sizes that each dimension takes
    table_rows: int  # its values index a table with this many rows
    resizable: bool  # the declared sizes are only defaults


class Description(TypedDict):
    """What a runtime says of a model in its own format."""

    inputs: list[DescribedInput]


class Runner(Protocol):
    """One loaded model. A runner uses nothing from the kit, because reproducer scripts carry a copy of its source.

    It may also have any of these methods:

        figures()      the runtime's own memory figures, in bytes
        for_caller()   a runner for one more thread; without it, the model is loaded again
        close()        frees what dropping the runner would not
    """

    def __init__(self, model: Model, settings: Settings) -> None: ...

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        """The outputs as arrays, in order. It raises if the call failed in any way."""


@dataclass(frozen=True)
class Setting:
    about: str
    values: type | tuple[str, ...]  # bool, int, str, or the allowed words
    default: Any = None  # None leaves the choice to the runtime
    words: tuple[str, ...] = ()  # that it takes in place of a whole number

    def parse(self, name: str, given: object) -> Any:
        text = str(given).strip()
        if isinstance(self.values, tuple):
            for word in self.values:
                if word.lower() == text.lower():
                    return word
            raise unknown(f"value of {name} called", text, self.values)
        if self.values is bool:
            if text.lower() not in BOOLEANS:
                raise InputError(f"{name} takes true or false, not {text!r}.")
            return BOOLEANS[text.lower()]
        if text.upper() in self.words:
            return text.upper()
        if self.values is int:
            if not WHOLE_NUMBER.fullmatch(text):
                raise InputError(f"{name} takes {' or '.join(['a whole number', *self.words])}, not {text!r}.")
            return int(text)
        return text


@dataclass(frozen=True)
class Remedy:
    """A change that may save memory, with the lines that make it in the user's own code."""

    name: str
    code: str
    settings: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    warning: str = ""

    @classmethod
    def by_variables(cls, name: str, **env: str) -> Remedy:
        words = " ".join(f"{key}={value}" for key, value in env.items())
        return cls(name, f"# In the environment, before the process starts: {words}", env=env)

    def is_part_of(self, settings: Mapping[str, Any], env: Mapping[str, str]) -> bool:
        return self.settings.items() <= settings.items() and self.env.items() <= env.items()

    def __add__(self, other: Remedy) -> Remedy:
        return Remedy(
            f"{self.name} + {other.name}",
            f"{self.code}\n{other.code}",
            {**self.settings, **other.settings},
            {**self.env, **other.env},
            f"{self.warning} {other.warning}".strip(),
        )


@dataclass(frozen=True)
class Capacity:
    """The most entries that one of a runtime's caches will hold."""

    name: str
    usual: int
    code: str  # that sets it, with the word ENTRIES in place of the number
    is_a_variable: bool = True  # of the environment; otherwise it is a setting
    least: int = 0

    def in_force(self, settings: Mapping[str, Any], env: Mapping[str, str]) -> int:
        given = str((env if self.is_a_variable else settings).get(self.name, ""))
        return int(given) if WHOLE_NUMBER.fullmatch(given) else self.usual

    def at(self, entries: int, name: str = "") -> Remedy:
        entries = max(self.least, entries)
        name, code = name or f"{self.name}={entries}", self.code.replace("ENTRIES", str(entries))
        if self.is_a_variable:
            return Remedy(name, code, env={self.name: str(entries)})
        return Remedy(name, code, {self.name: entries})


def scaled(capacities: Sequence[Capacity], share: float, settings: Mapping[str, Any], env: Mapping[str, str]) -> Remedy:
    """Each at this share of what it has now."""
    first, *others = (each.at(round(share * each.in_force(settings, env))) for each in capacities)
    return sum(others, first)


@dataclass(frozen=True)
class Backend:
    name: str
    module: str
    packages: tuple[str, ...]  # distributions that provide the module; the first is the one to install
    oldest: str
    suffixes: tuple[str, ...]
    runner: type[Runner]
    settings: Mapping[str, Setting]
    # For a name that is not among those: the setting, if the runtime may know the name. `check_settings` asks it.
    open_setting: Callable[[str], Setting | None] = lambda name: None
    # With these settings, the device whose own memory the kit cannot read.
    unmeasured_device: Callable[[Settings], str | None] = lambda settings: None
    variables: Mapping[str, str] = field(default_factory=dict)  # environment variables that matter, and why
    known_errors: Mapping[str, str] = field(default_factory=dict)  # a pattern in the runtime's words, and ours
    known_load_errors: Mapping[str, str] = field(default_factory=dict)  # likewise, but only while a model is loaded
    if_unreadable: str = ""  # advice for a model that cannot be read, where the error is not a known one
    caches_off: Remedy | None = None
    capacities: tuple[Capacity, ...] = ()  # if each of its caches has one
    remedies: tuple[Remedy, ...] = ()
    # Packages that these settings need as well, each with a module to import before measuring.
    also_needs: Callable[[Settings], dict[str, str | None]] = lambda settings: {}
    loads_once: Mapping[str, str] = field(default_factory=dict)  # files with these endings, and a note on why
    helpers: tuple[type, ...] = ()  # classes that the runner uses, which a reproducer must carry too

    # The rest are called in a worker.
    check: Callable[[], list[str]] = list  # refuses a machine that cannot run it, and returns warnings
    check_settings: Callable[[Settings], None] | None = None  # refuses those that the runtime does not know
    describe: Callable[[str, Settings], Description] | None = None  # the inputs of the runtime's own format
    convert: Callable[[Model, Settings, str], str] | None = None  # ONNX into the last of `suffixes`
    builds_for: Callable[[Settings], str] | None = None  # names the device, if a conversion fits only it and the shapes
    pci_id: Callable[[Settings], str | None] | None = None  # marks a GPU back end
    is_on_a_gpu: Callable[[Settings], bool] = lambda settings: False  # for one that can be on either
    device_bytes: Callable[[], tuple[int, int]] | None = None  # allocated and freed on the GPU, if it counts them

    def setting(self, name: str) -> Setting | None:
        return self.settings.get(name) or self.open_setting(name)

    def import_runtime(self) -> str:
        """In the worker only. Returns the runtime's version."""
        if self.pci_id:
            _require_driver(self.name)
        try:
            module = importlib.import_module(self.module)
        except ImportError as error:
            package = shlex.quote(self.packages[0])
            if not (isinstance(error, ModuleNotFoundError) and error.name == self.module):
                raise InputError(
                    f"The {self.name} back end is installed, and cannot be imported ({error!r}). "
                    "An old release may need an older numpy or setuptools, "
                    f"which can be named in {option('requirements')}."
                ) from None
            raise InputError(
                f"The {self.name} back end cannot be imported ({error}). "
                f"Install it with `pip install {package}`, or name it in {option('requirements')}."
            ) from None
        version = _version_of(module)
        numbers = release(version)
        if numbers and numbers < release(self.oldest):
            raise InputError(
                f"{self.packages[0]} {version} is too old for the {self.name} back end, which needs {self.oldest} "
                "or later. A workload file can drive any release."
            )
        return version

    def explain(self, error: str, is_loading: bool) -> str:
        """Our words for an error that we know, or nothing."""
        known = {**self.known_errors, **self.known_load_errors} if is_loading else self.known_errors
        for pattern, advice in known.items():
            match = re.search(pattern, error, re.DOTALL)
            if match:
                return match.expand(advice)
        return ""


def _version_of(module: Any) -> str:
    if getattr(module, "__version__", None):
        return str(module.__version__)
    if hasattr(module, "version"):  # MNN
        return str(module.version())
    return ""


def _require_driver(backend: str) -> None:
    try:
        ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        raise InputError(
            f"The {backend} back end needs an NVIDIA GPU, and no driver was found ({CUDA_DRIVER}). "
            "Use a machine where `nvidia-smi` works, or a CPU back end."
        ) from None


def release(version: str) -> tuple[int, ...]:
    """`(2024, 3, 0)` for `2024.3.0-16041`. It is empty if the version does not start with a number."""
    match = RELEASE_NUMBERS.match(version)
    if not match:
        return ()
    return tuple(int(number) for number in match.group().split("."))
