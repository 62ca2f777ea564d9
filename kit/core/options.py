"""The options of a run, each declared once. The library, the command line, the workbench and messages all read this."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

RUN, WATCH, READ = "run", "watch", "read"
Size = "size"  # as the kind of an option: bytes, or text such as 2GiB


class Option(NamedTuple):
    kind: object  # str, int, float, bool, list, dict or Size
    label: str  # of its control in the workbench
    about: str
    example: str = ""  # of a value
    commands: tuple[str, ...] = (RUN,)
    flag: str = ""  # if it does not follow from the name


def _option(kind: object, label: str, about: str, example: str = "", *commands: str, **more: Any) -> Any:
    declared = {"option": Option(kind, label, about, example, commands or (RUN,), more.get("flag", ""))}
    if kind is list or kind is dict:
        return dataclasses.field(default_factory=kind, metadata=declared)
    return dataclasses.field(default=more.get("default", False if kind is bool else None), metadata=declared)


@dataclass(frozen=True)
class Options:
    target: str
    backend: str | None = _option(
        str, "Back end", "openvino (the default), onnxruntime, onnxruntime-cuda, tensorrt, opencv, mnn or torch"
    )
    shapes: str | None = _option(
        str, "Shapes as text", "the sizes of all dimensions, or a CSV trace", "batch_size=1,5,32 height=32..640/32"
    )
    schedule: str | None = _option(
        str, "Schedule", "random (the default), fixed, alternate, cycle, ramp, spike or never-repeating"
    )
    values: str = _option(str, "Values", "fresh for each input (the default), or the same", default="fresh")
    feeds: dict[str, str] = _option(dict, "Inputs", "the values of an input", "scales=0.667,1,0.8", flag="--feed")
    samples: str | None = _option(str, "Real samples", "a folder of images or .npz files to feed")
    settings: dict[str, Any] = _option(
        dict, "Settings", "a setting of the back end", "enable_mem_pattern=false", flag="--set"
    )
    env: dict[str, str] = _option(dict, "Environment variables", "for what is measured", "NAME=VALUE", RUN, WATCH)
    python: str | None = _option(str, "Another Python", "the path of an environment to run in")
    requirements: list[str] = _option(
        list, "Other releases", "run in an environment that has this", "openvino==2024.3.0", flag="--with"
    )
    seconds: float = _option(
        float, "Seconds, at most", "a cap on the time; without one, a run takes what it needs", "", RUN, WATCH,
        default=math.inf,
    )  # fmt: skip
    max_memory: int | None = _option(Size, "Memory cap", "end what is measured at this much", "2GiB", RUN, WATCH)
    max_gpu_memory: int | None = _option(
        Size, "GPU memory cap", "end what is measured at this much on any one GPU", "20GiB", RUN, WATCH
    )
    max_growth: int | None = _option(
        Size, "Most growth a call", "pass growth below this a call, and end as soon as that is known", "1KiB"
    )
    steps: int | None = _option(int, "Steps in the schedule", "the length of the schedule")
    callers: int = _option(int, "Callers at once", "threads that call at the same time", "2", default=1)
    calls: int = _option(
        int, "Calls to forecast", "how far the forecast looks; a million unless given", default=1_000_000
    )
    seed: int = _option(int, "Seed", "for the schedule and the values", "1", default=0)
    owner: bool = _option(bool, "Find the owner", "also find the code that allocated what grew", "", RUN, WATCH)
    schedule_only: bool = _option(bool, "Only the schedule", "measure memory and latency, with no verdict")
    program: str | None = _option(
        str, "Server's command", "start the server so; {port} becomes a free port", "uvicorn app:app --port {port}"
    )
    pid: int | None = _option(int, "Process id", "of a process that is running already", "", RUN, WATCH)
    url: str | None = _option(
        str, "Server's address", "where it listens, unless the command has {port}", "http://127.0.0.1:8000"
    )
    ready: str | None = _option(str, "Ready when it answers", "wait until this path answers with success", "/health")
    census: bool | None = _option(
        bool, "Take censuses", "also pause a process that has no ledger, as a debugger does; or else pause none", "",
        RUN, WATCH, default=None,
    )  # fmt: skip
    mode: str = RUN  # the command that it is for
    step_on: str | None = _option(
        str, "A step is a line with", "a regular expression; each line of output that matches is a step", "", WATCH
    )
    given: int | None = _option(
        Size,
        "A limit that you have",
        "say whether memory stays within this, or when it gets there",
        "2GiB",
        RUN,
        WATCH,
        READ,
    )
    column: str | None = _option(str, "Column", "the series to read, if the log has several", "", READ)
    unit: str | None = _option(str, "Unit", "that of its numbers, if the log does not say", "MiB", READ)
    dates: str | None = _option(str, "Order of dates", "day-first or month-first, if they could be either", "", READ)
    time_unit: str | None = _option(
        str, "Unit of time", "that of bare elapsed numbers: ms, s, min, h, d or step", "", READ
    )


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in dataclasses.fields(Options) if each.metadata
}
# These belong to a call, and are not recorded.
OPTIONS |= {
    "out": Option(str, "", "where to write the recording; by default in the kit's cache folder", commands=()),
    "overwrite": Option(bool, "Replace a file", "overwrite files that exist", commands=(), flag="--force"),
    "in_place": Option(bool, "", "call the function in this process, and not in a fresh one", commands=()),
    "yes": Option(bool, "", "do not ask before running and installing", commands=()),
}


def names_for(command: str) -> list[str]:
    return [name for name, option in OPTIONS.items() if command in option.commands]


def flag_of(name: str) -> str:
    return OPTIONS[name].flag or "--" + name.replace("_", "-")


def can_be_refused(name: str) -> bool:
    """Whether it is a switch for which False differs from leaving it out. Its flag then has a form with --no-."""
    return name in ("census", "in_place")


def help_for(name: str) -> str:
    option = OPTIONS[name]
    return f"{option.about}, such as {option.example}" if option.example else option.about


def listing(command: str) -> str:
    """For the end of a docstring."""
    return "\n    Options:\n" + "".join(f"    {name:15}{help_for(name)}\n" for name in names_for(command))
