"""The command line. Each command is a few lines over the library."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import kit

from .errors import InputError

if TYPE_CHECKING:
    from .run import Run

NO_LEAK, LEAK, WRONG_INPUT, UNDECIDED = range(4)
STATUS = "Exit status: 0 no leak, 1 leak, 2 wrong input, 3 inconclusive or the run broke."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parser() -> Parser:
    top = Parser(prog="python -m kit", description="Tell a memory leak from a cache, by experiment.", epilog=STATUS)
    top.add_argument("--version", action="version", version=f"leak-or-cache {kit.__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(action: Any, about: str) -> Any:
        sub = commands.add_parser(action.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(action=action)
        return sub

    sub = command(run, "Investigate a model or a workload file.")
    _request_options(sub)
    _result_options(sub)
    sub.add_argument("--out", metavar="FILE", help="where to write the recording (default: the kit's cache folder)")

    sub = command(show, "Give the verdict of a recording.")
    sub.add_argument("file", metavar="FILE")
    _result_options(sub)

    sub = command(doctor, "Say which back ends and samplers work here, and how to get the others.")
    sub.add_argument("--python", metavar="PATH", help="examine this environment instead")
    return top


def _request_options(sub: Any) -> None:
    sub.add_argument("target", metavar="TARGET", help="a model file, demo:NAME, hf://ORG/REPO/PATH or a workload .py file")
    group = sub.add_argument_group("what to run")
    for flag, metavar, about in (
        ("--backend", "NAME", "openvino (default), onnxruntime, onnxruntime-cuda, tensorrt, opencv or mnn"),
        ("--shapes", "SPEC", "such as 'batch_size=1,5,32 height=32..640/32 x[2]=8..256', or a CSV trace"),
        ("--schedule", "NAME", "random (default), fixed, alternate, cycle, ramp, spike or never-repeating"),
        ("--values", "WHICH", "fresh for each input (default), or the same for each shape"),
        ("--samples", "FOLDER", "real images or .npz files to feed"),
        ("--python", "PATH", "run the worker in this environment"),
        ("--max-memory", "SIZE", "the memory cap (default: the smaller of 4GiB and half the free memory)"),
    ):
        group.add_argument(flag, metavar=metavar, help=about)
    for flag, name, metavar, about in (
        ("--set", "settings", "KEY=VALUE", "a setting of the back end"),
        ("--env", "env", "KEY=VALUE", "an environment variable for the worker"),
        ("--feed", "feeds", "INPUT=VALUES", "such as ones, 0..255, 0.667,1,0.8, length:DIMENSION or a .npy file"),
        ("--with", "requirements", "REQUIREMENT", "run in an environment that has this, such as openvino==2024.3.0"),
    ):
        group.add_argument(flag, dest=name, action="append", metavar=metavar, help=f"{about}; can be repeated")
    group.add_argument("--seconds", type=float, metavar="N", help="the time budget (default: 60)")
    group.add_argument("--steps", type=int, metavar="N", help="the length of the schedule")
    group.add_argument("--callers", type=int, metavar="N", help="threads that call at once (default: 1)")
    group.add_argument("--seed", type=int, metavar="N", help="for the schedule and the values (default: 0)")
    group.add_argument("--owner", action="store_true", help="also find who allocated what grew")
    group.add_argument("--schedule-only", action="store_true", help="measure just the schedule, with no verdict")


def _result_options(sub: Any) -> None:
    sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    sub.add_argument("--plot", metavar="FILE", help="save the figure, as .png, .svg or .pdf")
    sub.add_argument("--fail-on", metavar="KIND", help="exit with 1 on this kind of verdict, or a worse one")
    sub.add_argument("--force", action="store_true", help="overwrite files that exist")
    sub.epilog = STATUS


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `investigate` that were given."""
    import dataclasses

    from .request import FLAGS, Request

    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(Request)[1:]}
    for name in ("settings", "env", "feeds"):
        for pair in options[name] or ():
            if "=" not in pair:
                raise InputError(f"{FLAGS[name]} takes KEY=VALUE, not {pair!r}.")
        options[name] = dict(pair.split("=", 1) for pair in options[name] or ())
    return options


def _check_result_options(args: argparse.Namespace) -> None:
    """Before the run, so that a slip does not cost a minute."""
    from .recording import refuse_existing
    from .run import check_kind

    if args.fail_on:
        check_kind(args.fail_on)
    if args.plot:
        refuse_existing(Path(args.plot), args.force)
        if Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{args.plot} must end in .png, .svg or .pdf.")


def run(args: argparse.Namespace) -> int:
    from .views.terminal import ProgressLine

    _check_result_options(args)
    with ProgressLine() as progress:
        made = kit.investigate(args.target, out=args.out, overwrite=args.force, progress=progress, **_options(args))
    return _present(made, args)


def show(args: argparse.Namespace) -> int:
    _check_result_options(args)
    return _present(kit.load(args.file), args)


def _present(made: Run, args: argparse.Namespace, **more: Any) -> int:
    from .recording import create
    from .run import is_as_bad
    from .views import terminal

    if args.plot:
        with create(Path(args.plot), args.force) as file:
            made.plot().savefig(file, format=Path(args.plot).suffix[1:].lower())
    if args.json:
        print(json.dumps({**terminal.as_json(made), **more}))
    else:
        print(terminal.summary(made) + (f"\nFigure: {args.plot}" if args.plot else ""))
    if made.verdict.kind == "inconclusive":
        return UNDECIDED
    return LEAK if is_as_bad(made.verdict, args.fail_on or "leak") else NO_LEAK


def doctor(args: argparse.Namespace) -> int:
    from .experiment.doctor import examine

    for name, works, detail in examine(args.python):
        print(f"{'yes' if works else 'no':4}{name:18}{detail}")
    return 0


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = parser().parse_args(argv or ["--help"])
        return int(args.action(args))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return UNDECIDED
    except KeyboardInterrupt:
        return _fail("Interrupted.", UNDECIDED, argv)
    except InputError as error:
        return _fail(str(error), WRONG_INPUT, argv)
    except OSError as error:
        return _fail(f"{error}. Check the free space and the permissions.", UNDECIDED, argv)
    except Exception as error:  # Python's own exit status would be 1, which means a leak
        import traceback

        traceback.print_exc()
        return _fail(f"This is a bug in the kit ({error!r}). Please report it with the lines above.", UNDECIDED, argv)


def _fail(message: str, status: int, argv: list[str]) -> int:
    from .units import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    if "--json" in argv:
        print(json.dumps({"verdict": None if status == WRONG_INPUT else "inconclusive", "findings": [], "error": message}))
    return status
