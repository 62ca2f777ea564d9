"""What each command does: a few lines over the library."""

from __future__ import annotations

import contextlib
import json
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kit

from ..errors import InputError
from ..recording import create, refuse_existing
from ..run import Interrupted, Run, check_kind, is_as_bad
from ..units import printable
from ..views import terminal
from ..views.terminal import ProgressLine
from . import LEAK, NO_LEAK, UNDECIDED, WRONG_INPUT
from .arguments import options_of


def run(args: Namespace) -> int:
    made = _measured(args, lambda **own: kit.investigate(args.target, **own, **options_of(args)))
    return _present(made, args)


def show(args: Namespace) -> int:
    _check_outputs(args)
    return _present(kit.load(args.file), args)


def report(args: Namespace) -> int:
    made = kit.load(args.file)
    for name in args.out:
        refuse_existing(Path(name), args.force)
    for name in args.out:
        print(f"Wrote {made.report(name, overwrite=args.force)}")
    return 0


def repeat(args: Namespace) -> int:
    earlier = kit.load(args.file)
    made = _measured(args, lambda **own: earlier.repeat(yes=args.yes, target=args.target, **own))
    rows = made.differences(earlier).to_dict("index")
    lines = [f"  {name}: {row['then']} -> {row['now']}" for name, row in rows.items()]
    text = "\n".join(["What differs from the recording:", *lines]) if lines else "Nothing differs from the recording."
    return _present(made, args, text, differences=rows)


def compare(args: Namespace) -> int:
    from ..studies.compare import variants_of

    _check_outputs(args)
    variants = variants_of(args.vary, args.requirements or [])
    with _study(args) as own:
        result = kit.compare(args.target, variants, **own)
    _print(result, args, result.plot)
    statuses = set(map(_status, result.judged.values()))
    if result.errors and not any(result.folder.glob("*")):
        return WRONG_INPUT  # nothing could even start
    return LEAK if LEAK in statuses else UNDECIDED if result.interrupted or result.errors or any(statuses) else NO_LEAK


def remedies(args: Namespace) -> int:
    _check_outputs(args)
    with _study(args) as own:
        result = kit.remedies(args.target, **own)
    _print(result, args, result.comparison.plot if result.comparison else result.run.plot)
    return UNDECIDED if result.comparison and result.comparison.interrupted else _status(result.run)


def limit(args: Namespace) -> int:
    with ProgressLine() as progress:
        result = kit.memory_limit(args.target, given=args.given, out=args.out, progress=progress, **options_of(args))
    _print(result, args)
    return _status(result.run) or (NO_LEAK if result.bytes else UNDECIDED)


def bisect(args: Namespace) -> int:
    with ProgressLine() as progress:
        own = {"out": args.out, "progress": progress, **options_of(args)}
        result = kit.bisect(args.target, args.package, args.first, args.last, **own)
    _print(result, args)
    return 0 if result.first_changed else UNDECIDED


def notebooks(args: Namespace) -> int:
    package, folder = Path(kit.__file__).parent, Path(args.folder).expanduser()
    source = package / "bundled" if (package / "bundled").exists() else package.parent  # a wheel, or a checkout
    for name in ("notebooks", "data"):
        if (folder / name).exists():
            raise InputError(f"{folder / name} already exists. Choose another folder.")
    for name in ("notebooks", "data"):
        shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    print(f"The notebooks are in {folder / 'notebooks'}. Open them with `jupyter lab`.")
    return 0


def doctor(args: Namespace) -> int:
    from ..measure.doctor import examine

    for name, works, detail in examine(args.python):
        print(f"{'yes' if works else 'no':5}{name:18}{detail}", flush=True)
    return 0


def _check_outputs(args: Namespace) -> None:
    """Before the run, so that a slip does not cost a minute."""
    if getattr(args, "fail_on", None):
        check_kind(args.fail_on)
    if args.plot:
        refuse_existing(Path(args.plot), args.force)
        if Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{args.plot} must end in .png, .svg or .pdf.")


def _measured(args: Namespace, measure: Callable[..., Run]) -> Run:
    _check_outputs(args)
    try:
        with ProgressLine() as progress:
            return measure(out=args.out, overwrite=args.force, progress=progress)
    except Interrupted as interrupted:
        return interrupted.run


@contextlib.contextmanager
def _study(args: Namespace) -> Iterator[dict[str, Any]]:
    with contextlib.ExitStack() as stack:
        own = {"repeats": args.repeats, "out": args.out, "progress": stack.enter_context(ProgressLine())}
        if args.dask:
            try:
                from distributed import Client

                own["executor"] = stack.enter_context(Client(args.dask, timeout=10))
            except ImportError:
                raise InputError("--dask needs Dask. Install it with `pip install distributed`.") from None
            except (OSError, ValueError):
                raise InputError(f"No Dask scheduler answers at {args.dask}. Check the address.") from None
        yield {**own, **options_of(args)}


def _present(made: Run, args: Namespace, more_text: str = "", **more: Any) -> int:
    text = "\n\n".join(filter(None, [terminal.summary(made), more_text]))
    _output(text, {**terminal.as_json(made), **more}, args, made.plot)
    return _status(made, args.fail_on or "leak")


def _print(result: Any, args: Namespace, plot: Callable[[], Any] | None = None) -> None:
    _output(str(result), result.to_dict(), args, plot)


def _output(text: str, data: dict[str, Any], args: Namespace, plot: Callable[[], Any] | None) -> None:
    if plot and args.plot:
        figure = plot()
        with create(Path(args.plot), args.force) as file:
            figure.savefig(file, format=Path(args.plot).suffix[1:].lower())
        text += f"\nFigure: {args.plot}"
    print(json.dumps(data) if args.json else printable(text), flush=True)


def _status(made: Run, fail_on: str = "leak") -> int:
    if made.verdict.kind == "inconclusive":
        return UNDECIDED
    return LEAK if is_as_bad(made.verdict, fail_on) else NO_LEAK
