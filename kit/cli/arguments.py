"""The commands' arguments. Nothing slow is imported here, so that `--help` is quick."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

import kit

from ..errors import InputError
from ..request import DICT_OPTIONS, FLAGS, Request

STATUS = (
    "Exit status: 0 memory is bounded, 1 a leak, a growing cache or over --max-peak, 2 wrong input, "
    "3 inconclusive or the program failed."
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parser() -> Parser:
    top = Parser(prog="python -m kit", description="Tell a memory leak from a cache, by experiment.", epilog=STATUS)
    top.add_argument("--version", action="version", version=f"leak-or-cache {kit.__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    def command(name: str, about: str) -> Parser:
        return commands.add_parser(name, help=about, description=about, allow_abbrev=False)

    sub = command("run", "Investigate a model, a workload file, or a server.")
    _request_options(sub)
    _result_options(sub)
    sub.add_argument("--out", metavar="FILE", help="where to write the recording (default: the kit's cache folder)")

    sub = command("watch", "Watch a command, or a running process, as it does its own work.")
    _watch_options(sub)
    _observing_options(sub)

    sub = command("read", "Read a log of memory that another tool wrote.")
    sub.add_argument("file", metavar="LOG")
    sub.add_argument("--column", metavar="NAME", help="the series to read, if the log has several")
    sub.add_argument("--unit", metavar="UNIT", help="that of its numbers, such as MiB, if the log does not say")
    sub.add_argument("--time-unit", metavar="UNIT", help="that of bare elapsed numbers: ms, s, min, h, d or step")
    sub.add_argument("--dates", metavar="ORDER", help="day-first or month-first, if its dates could be either")
    _observing_options(sub)

    sub = command("show", "Give the verdict of a recording.")
    sub.add_argument("file", metavar="FILE")
    _result_options(sub)

    sub = command("report", "Turn a recording into a page, a notebook, text for a bug tracker, or a reproducer.")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--out", required=True, action="append", help="a name ending in .html, .ipynb, .md or .py")
    sub.add_argument("--force", action="store_true", help="overwrite files that exist")

    sub = command("repeat", "Make a recording's run again, and say what differs.")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--yes", action="store_true", help="do not ask before running and installing")
    sub.add_argument("--target", help="where the model or workload file is now")
    sub.add_argument("--out", metavar="FILE", help="where to write the new recording")
    _result_options(sub)

    sub = command("remedies", "Try the settings that may save memory, and rank them.")
    _study_options(sub)

    sub = command("compare", "Run one schedule over several back ends, settings, variables or releases.")
    _study_options(sub)
    sub.add_argument(
        "--vary", required=True, action="append", metavar="WHAT=A,B",
        help="such as backend=openvino,mnn or set.enable_mem_pattern=true,false or env.MALLOC_ARENA_MAX=1,8 or "
        "with.openvino=2024.3.0,2025.4.0; repeat it for every combination",
    )  # fmt: skip

    sub = command("limit", "Work out a container's memory limit for a number of concurrent callers.")
    _request_options(sub)
    sub.add_argument("--given", metavar="SIZE", help="a limit that you have: say whether, or when, it is reached")
    sub.add_argument("--out", metavar="FOLDER", help="keep the recordings here")
    sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    sub = command("bisect", "Find the first release of a package at which a leak appears or goes.")
    _request_options(sub)
    sub.add_argument("--package", required=True, metavar="NAME")
    sub.add_argument("--from", dest="first", required=True, metavar="VERSION")
    sub.add_argument("--to", dest="last", required=True, metavar="VERSION")
    sub.add_argument("--out", metavar="FOLDER", help="keep the recordings here")
    sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")

    sub = command("notebooks", "Copy the notebooks and their data out of the package.")
    sub.add_argument("folder", metavar="FOLDER")

    sub = command("cache", "Show how much the kit's cache folder holds.")
    sub.add_argument("--clear", action="store_true", help="delete what can be rebuilt, which is all but the recordings")

    sub = command("doctor", "Say which back ends and samplers work here, and how to get the others.")
    sub.add_argument("--python", metavar="PATH", help="examine this environment instead")
    return top


def _request_options(sub: Parser) -> None:
    sub.add_argument(
        "target", metavar="TARGET", help="a model, demo:NAME, hf://ORG/REPO/PATH, a workload file or a server's client"
    )
    group = sub.add_argument_group("what to run")

    def single(flag: str, metavar: str, about: str) -> None:
        group.add_argument(flag, metavar=metavar, help=about)

    def repeatable(option: str, metavar: str, about: str) -> None:
        flag = FLAGS[option]
        group.add_argument(flag, dest=option, action="append", metavar=metavar, help=f"{about}; can be repeated")

    single("--backend", "NAME", "openvino (default), onnxruntime, onnxruntime-cuda, tensorrt, opencv or mnn")
    single("--shapes", "SPEC", "such as 'batch_size=1,5,32 height=32..640/32 x[2]=8..256', or a CSV trace")
    single("--schedule", "NAME", "random (default), fixed, alternate, cycle, ramp, spike or never-repeating")
    single("--values", "WHICH", "fresh for each input (default), or the same for each shape")
    single("--samples", "FOLDER", "real images or .npz files to feed")
    single("--python", "PATH", "run the worker in this environment")
    single("--max-memory", "SIZE", "the memory cap (default: the smaller of 4GiB and half the free memory)")
    repeatable("settings", "KEY=VALUE", "a setting of the back end")
    repeatable("env", "KEY=VALUE", "an environment variable for the worker")
    repeatable("feeds", "INPUT=VALUES", "such as ones, 0..255, 0.667,1,0.8, length:DIMENSION or a .npy file")
    repeatable("requirements", "REQUIREMENT", "run in an environment that has this, such as openvino==2024.3.0")
    group.add_argument("--seconds", type=float, metavar="N", help="a cap on the run (default: as it needs, up to 600)")
    group.add_argument("--steps", type=int, metavar="N", help="the length of the schedule")
    group.add_argument("--callers", type=int, metavar="N", help="threads that call at once (default: 1)")
    group.add_argument("--seed", type=int, metavar="N", help="for the schedule and the values (default: 0)")
    group.add_argument("--owner", action="store_true", help="also find who allocated what grew")
    group.add_argument("--schedule-only", action="store_true", help="measure just the schedule, with no verdict")

    server = sub.add_argument_group("a server, whose client TARGET is: a workload file or a .jsonl file of requests")
    server.add_argument("--program", metavar="COMMAND", help="start it so; {port} becomes a free port")
    server.add_argument("--pid", type=int, metavar="N", help="it is running already, as this process")
    server.add_argument("--url", metavar="URL", help="where it listens, unless COMMAND has {port}")
    server.add_argument("--census", action="store_true", help="with --pid, allow the short pauses of a census")


def _watch_options(sub: Parser) -> None:
    sub.add_argument("words", nargs="*", metavar="-- COMMAND", help="the program to start, and its arguments")
    sub.add_argument("--pid", type=int, metavar="N", help="watch this process instead, which is running already")
    sub.add_argument("--census", action="store_true", help="with --pid, allow the short pauses of a census")
    sub.add_argument(
        "--seconds", type=float, metavar="N", help="how long at most (with --pid: 60, or 15 with --census)"
    )
    sub.add_argument("--step-on", metavar="REGEX", help="count a step for each line of its output that matches")
    sub.add_argument("--owner", action="store_true", help="also find who allocated the blocks that are lost")
    sub.add_argument("--env", action="append", metavar="KEY=VALUE", help="a variable for it; can be repeated")
    sub.add_argument("--max-memory", metavar="SIZE", help="end it at this much")


def _observing_options(sub: Parser) -> None:
    sub.add_argument("--given", metavar="SIZE", help="a limit that you have: say when a rise would reach it")
    sub.add_argument("--out", metavar="FILE", help="where to write the recording (default: the kit's cache folder)")
    _result_options(sub)


def _study_options(sub: Parser) -> None:
    _request_options(sub)
    sub.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of each variant (default: 3)")
    sub.add_argument("--out", metavar="FOLDER", help="keep the recordings here")
    sub.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster whose scheduler is here")
    _output_options(sub)


def _output_options(sub: Parser) -> None:
    sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    sub.add_argument("--plot", metavar="FILE", help="save the figure, as .png, .svg or .pdf")
    sub.add_argument("--force", action="store_true", help="overwrite files that exist")


def _result_options(sub: Parser) -> None:
    _output_options(sub)
    sub.add_argument(
        "--fail-on", metavar="KIND", help="exit with 1 on this kind of verdict, or a worse one (default: growing-cache)"
    )
    sub.add_argument("--max-peak", metavar="SIZE", help="exit with 1 if memory peaks above this budget")
    sub.epilog = STATUS


def options_of(args: argparse.Namespace, mode: str = "run") -> dict[str, Any]:
    """The arguments of `investigate`, `watch` or `read_log` that were given."""
    options = {name: getattr(args, name) for name in Request.option_names(mode)}
    for name in options.keys() & DICT_OPTIONS:
        options[name] = _pairs(FLAGS[name], options[name] or [])
    return options


def _pairs(flag: str, entries: list[str]) -> dict[str, str]:
    pairs = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not equals:
            raise InputError(f"{flag} takes KEY=VALUE, not {entry!r}.")
        pairs[key] = value
    return pairs
