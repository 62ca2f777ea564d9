"""The commands' arguments. Nothing slow is imported here, so that `--help` is quick."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

import kit
from kit.core.errors import InputError
from kit.core.options import OPTIONS, READ, RUN, WATCH, Size, can_be_refused, flag_of, help_for, names_for
from kit.core.request import pairs_of

METAVARS: dict[object, str] = {int: "N", float: "N", dict: "KEY=VALUE", Size: "SIZE"}
# With these, `repeat` is given what a recording leaves out.
FOR_GAPS = ("program", "url", "ready", "step_on", "column", "requirements", "settings")
# The options of a run, as its help lists them.
GROUPS = {
    "a model and its inputs": ("backend", "shapes", "schedule", "steps", "values", "feeds", "samples", "seed"),
    "a server": ("program", "pid", "url", "ready"),
    "where and how it runs": ("settings", "env", "python", "requirements", "callers"),
    "what to find out": ("given", "calls", "max_growth", "owner", "census", "schedule_only"),
    "caps on the run": ("seconds", "max_memory", "max_gpu_memory"),
}
STATUS = (
    "Exit status: 0 memory is bounded, 1 a leak, a growing cache, or over --given or --max-peak, 2 wrong input, "
    "3 inconclusive or the program failed."
)


Container = argparse._ActionsContainer  # a parser, or a group of its options


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. {self.usage or f'See `{self.prog} --help`'}.")


def parser() -> Parser:
    top = Parser(prog="python -m kit", description="Tell a memory leak from a cache, by experiment.", epilog=STATUS)
    top.add_argument("--version", action="version", version=f"leak-or-cache {kit.__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    def command(name: str, about: str) -> Parser:
        return commands.add_parser(name, help=about, description=about, allow_abbrev=False)

    sub = command("run", "Investigate a model, a workload file, or a server.")
    _request_options(sub)
    _result_options(sub, "out")

    sub = command("watch", "Watch a command, or a running process, as it does its own work.")
    sub.add_argument("words", nargs="*", metavar="-- COMMAND", help="the program to start, and its arguments")
    _add(sub, *names_for(WATCH))
    _result_options(sub, "out")

    sub = command("read", "Read a log of memory that another tool wrote.")
    sub.add_argument("file", metavar="LOG")
    _add(sub, *names_for(READ))
    _result_options(sub, "out")

    sub = command("show", "Give the verdict of a recording.")
    sub.add_argument("file", metavar="FILE")
    _result_options(sub)

    sub = command("report", "Turn a recording into a page, a notebook, text for a bug tracker, or a reproducer.")
    sub.add_argument("file", metavar="FILE", help="a recording, or the folder of a study")
    sub.add_argument("later", nargs="?", metavar="LATER", help="a second recording, to set against the first")
    sub.add_argument("--out", required=True, action="append", help="a name ending in .html, .ipynb, .md or .py")
    _add(sub, "overwrite")

    sub = command("repeat", "Make a recording's run again, and say what differs.")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--target", help="where the model or workload file is now, or the whole command to watch")
    _add(sub, *FOR_GAPS, "yes")
    _result_options(sub, "out")

    sub = command("remedies", "Try the settings that may save memory, and rank them.")
    _study_options(sub)

    sub = command("compare", "Run one schedule over several back ends, settings, variables or releases.")
    _study_options(sub)
    sub.add_argument("later", nargs="?", metavar="LATER", help="a recording, to set against an earlier one as TARGET")
    sub.add_argument(
        "--vary", action="append", metavar="WHAT=A,B",
        help="such as backend=openvino,mnn or set.enable_mem_pattern=true,false or env.MALLOC_ARENA_MAX=1,8 or "
        "with.openvino=2024.3.0,2025.4.0; repeat it for every combination",
    )  # fmt: skip

    sub = command("limit", "Work out a container's memory limit for a number of concurrent callers.")
    _request_options(sub)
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


def cell_parser() -> Parser:
    usage = "A cell takes the options of `kit.investigate`, as flags. Its value is the run, to plot or to assert on"
    cell = Parser(usage=usage, allow_abbrev=False, add_help=False)
    _add(cell, *names_for(RUN), "in_place", "out", "overwrite")
    return cell


def _request_options(sub: Parser) -> None:
    sub.add_argument(
        "target", metavar="TARGET", help="a model, demo:NAME, hf://ORG/REPO/PATH, a workload file or a server's client"
    )
    for title, names in GROUPS.items():
        _add(sub.add_argument_group(title), *names)


def _add(sub: Container, *names: str) -> None:
    for name in names:
        kind = OPTIONS[name].kind
        form: dict[str, Any] = {"metavar": METAVARS.get(kind), "help": help_for(name)}
        if kind is bool:
            action = argparse.BooleanOptionalAction if can_be_refused(name) else "store_true"
            form = {"action": action, "help": help_for(name)}
        elif kind in (list, dict):
            form |= {"action": "append", "help": f"{help_for(name)}; can be repeated"}
        elif kind in (int, float):
            form["type"] = kind
        sub.add_argument(flag_of(name), dest=name, **form)


def _study_options(sub: Parser) -> None:
    _request_options(sub)
    sub.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of each variant (default: 3)")
    sub.add_argument("--out", metavar="FOLDER", help="keep the recordings here")
    sub.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster whose scheduler is here")
    _output_options(sub.add_argument_group("the result"))


def _output_options(sub: Container) -> None:
    sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    sub.add_argument("--plot", metavar="FILE", help="save the figure, as .png, .svg or .pdf")
    _add(sub, "overwrite")


def _result_options(command: Parser, *more: str) -> None:
    sub = command.add_argument_group("the result")
    _add(sub, *more)
    _output_options(sub)
    sub.add_argument(
        "--fail-on", metavar="KIND", help="exit with 1 on this kind of verdict, or a worse one (default: growing-cache)"
    )
    sub.add_argument("--max-peak", metavar="SIZE", help="exit with 1 if memory will peak above this budget")
    sub.add_argument("--verbose", action="store_true", help="print the evidence, the limits and the account of RSS too")
    command.epilog = STATUS


def options_of(args: argparse.Namespace, command: str = RUN) -> dict[str, Any]:
    """The arguments of `investigate`, `watch` or `read_log` that were given."""
    return options_named(args, names_for(command))


def options_named(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in names}
    for name in options:
        if OPTIONS[name].kind is dict:
            options[name] = pairs_of(options[name] or [], name)
    return options
