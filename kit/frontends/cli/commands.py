"""What each command does: a few lines over the library.

The studies are reached through `kit`, which imports them on first use. So `run` does not wait for pandas.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import kit
from kit.core.errors import InputError
from kit.core.run import Run
from kit.core.saving import refuse_existing, write
from kit.core.units import parse_size, printable, size
from kit.core.verdict.growth_limit import Side
from kit.frontends.reports import terminal
from kit.frontends.reports.terminal import ProgressLine
from kit.running import cache as cache_folder
from kit.running.doctor import examine
from kit.running.gates import UNBOUNDED, against_max_growth, check_kind, is_as_bad, over_budget, peak_of
from kit.running.investigate import Interrupted

from .arguments import FOR_GAPS, options_named, options_of
from .statuses import BOUNDED, DONE, GROWS, UNDECIDED, WRONG_INPUT

BUNDLED_FOLDERS = ("notebooks", "data")
AS_A_DEBUGGER = (
    "--census stops the process now and then, as a debugger does. The kit avoids threads that are in long reads or "
    "writes, but one that begins such a call just then can see it return early."
)
DASK_TIMEOUT = 10  # seconds; a wrong address should fail soon


def run(args: Namespace) -> int:
    _check_outputs(args)
    made = _measure(partial(kit.investigate, args.target, **options_of(args)), args)
    return _present(made, args)


def watch(args: Namespace) -> int:
    _check_outputs(args)
    options = options_of(args, "watch")
    pid = options.pop("pid")
    if args.max_peak and pid is None:  # a command cannot be run again for its peak, so Python keeps its own allocator
        options["env"].setdefault("PYTHONMALLOC", os.environ.get("PYTHONMALLOC", "default"))
    if pid is not None and args.words:
        raise InputError("Give either a command or --pid, and not both.")
    with _output_on_standard_error(args.json):
        made = _measure(partial(kit.watch, args.words if pid is None else pid, **options), args)
    return _present(made, args)


def read(args: Namespace) -> int:
    _check_outputs(args)
    return _present(kit.read_log(args.file, out=args.out, overwrite=args.overwrite, **options_of(args, "read")), args)


def show(args: Namespace) -> int:
    _check_outputs(args)
    return _present(kit.load(args.file), args)


def report(args: Namespace) -> int:
    made = _to_report_on(args)
    for name in args.out:
        refuse_existing(Path(name), args.overwrite)
    for name in args.out:
        print(f"Wrote {made.report(name, overwrite=args.overwrite)}")
    return DONE


def _to_report_on(args: Namespace) -> Any:
    if args.later:
        return kit.compare([args.file, args.later])
    if not os.path.isdir(args.file):
        return kit.load(args.file)
    from kit.extensions.studies.page import KeptStudy  # only now, so that `run` imports no extension

    return KeptStudy.open(Path(args.file))


def repeat(args: Namespace) -> int:
    earlier = kit.load(args.file)
    _check_outputs(args)
    given = {name: value for name, value in options_named(args, FOR_GAPS).items() if value}
    with _output_on_standard_error(args.json):
        made = _measure(partial(earlier.repeat, yes=args.yes, target=args.target, **given), args)
    differences = made.differences(earlier).to_dict("index")
    return _present(made, args, [_differences_text(differences)], {"differences": differences})


def compare(args: Namespace) -> int:
    from kit.extensions.studies.variants import variants_of  # only now, so that `run` imports no extension

    _check_outputs(args)
    if bool(args.later) == bool(args.vary):
        raise InputError("Give either two recordings, the earlier first, or a target and --vary.")
    if args.later:
        change = kit.compare([args.target, args.later])
        _output(str(change), change.to_dict(), args, change.plot)
        return _status(change.after)
    variants = variants_of(args.vary, args.requirements or [])
    with _study_options(args) as options:
        result = kit.compare(args.target, variants, **options)
    _output(str(result), result.to_dict(), args, result.plot)

    if result.errors and not any(result.folder.glob("*")):
        return WRONG_INPUT  # nothing could even start
    statuses = {_status(judged) for judged in result.judged.values()}
    if GROWS in statuses:
        return GROWS
    if UNDECIDED in statuses or result.interrupted or result.errors:
        return UNDECIDED
    return BOUNDED


def remedies(args: Namespace) -> int:
    _check_outputs(args)
    with _study_options(args) as options:
        result = kit.remedies(args.target, **options)
    _output(str(result), result.to_dict(), args, result.plot)
    if result.comparison and result.comparison.interrupted:
        return UNDECIDED
    return _status(result.run)


def limit(args: Namespace) -> int:
    with ProgressLine() as progress:
        result = kit.memory_limit(args.target, out=args.out, progress=progress, **options_of(args))
    _output(str(result), result.to_dict(), args)
    return _status(result.run)


def bisect(args: Namespace) -> int:
    with ProgressLine() as progress:
        options = {"out": args.out, "progress": progress, **options_of(args)}
        result = kit.bisect(args.target, args.package, args.first, args.last, **options)
    _output(str(result), result.to_dict(), args)
    if result.first_changed is None:
        return UNDECIDED
    return DONE


def notebooks(args: Namespace) -> int:
    package = Path(kit.__file__).parent
    source = package / "bundled"
    if not source.exists():  # a checkout, and not a wheel
        source = package.parent
    folder = Path(args.folder).expanduser()
    for name in BUNDLED_FOLDERS:
        if (folder / name).exists():
            raise InputError(f"{folder / name} already exists. Choose another folder.")
    for name in BUNDLED_FOLDERS:
        shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns(".*", "__pycache__", "report"))
    print(f"The notebooks are in {folder / 'notebooks'}. Open them with `jupyter lab`.")
    return DONE


def doctor(args: Namespace) -> int:
    for name, works, detail in examine(args.python):
        answer = "yes" if works else "no"
        print(f"{answer:5}{name:18}{detail}", flush=True)
    return DONE


def cache(args: Namespace) -> int:
    if args.clear:
        print(f"Cleared {size(cache_folder.clear())}. The recordings were kept.")
    sizes = cache_folder.sizes()
    print(f"{cache_folder.home()} holds {size(sum(sizes.values()))}.")
    for name, amount in sizes.items():
        print(f"  {name:14}{size(amount):>10}  {'can be rebuilt' if name in cache_folder.REBUILT else 'is kept'}")
    return DONE


def _check_outputs(args: Namespace) -> None:
    """Before the run, so that a slip does not cost a minute."""
    if getattr(args, "fail_on", None):  # the studies have neither flag
        check_kind(args.fail_on)
    if getattr(args, "max_peak", None):
        parse_size(args.max_peak)
    if args.plot:
        refuse_existing(Path(args.plot), args.overwrite)
        if Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{args.plot} must end in .png, .svg or .pdf.")


def _measure(make_run: Callable[..., Run], args: Namespace) -> Run:
    """After Ctrl-C, this gives what was measured."""
    if getattr(args, "census", None) and args.pid:
        print(AS_A_DEBUGGER, file=sys.stderr, flush=True)
    try:
        with ProgressLine() as progress:
            return make_run(out=args.out, overwrite=args.overwrite, progress=progress)
    except Interrupted as interrupted:
        return interrupted.run


@contextlib.contextmanager
def _output_on_standard_error(is_wanted: bool) -> Iterator[None]:
    """So that what a program prints stays out of the JSON."""
    kept = os.dup(1)
    if is_wanted:
        os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


@contextlib.contextmanager
def _study_options(args: Namespace) -> Iterator[dict[str, Any]]:
    with ProgressLine() as progress, _dask_client(args.dask) as client:
        yield {"repeats": args.repeats, "out": args.out, "progress": progress, "executor": client, **options_of(args)}


def _dask_client(address: str | None) -> contextlib.AbstractContextManager[Any]:
    if not address:
        return contextlib.nullcontext()
    try:
        from distributed import Client

        return Client(address, timeout=DASK_TIMEOUT)
    except ImportError:
        raise InputError("--dask needs Dask. Install it with `pip install distributed`.") from None
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {address}. Check the address.") from None


def _differences_text(differences: dict[str, dict[str, str]]) -> str:
    if not differences:
        return "Nothing differs from the recording."
    lines = [f"  {name}: {row['then']} -> {row['now']}" for name, row in differences.items()]
    return "\n".join(["What differs from the recording:", *lines])


def _present(made: Run, args: Namespace, more_text: Sequence[str] = (), more_data: dict[str, Any] | None = None) -> int:
    paragraphs, data = [terminal.text_of(made, args.verbose), *more_text], terminal.as_json(made) | (more_data or {})
    if args.json and made.verdict.said:
        print(printable(made.verdict.said), file=sys.stderr)
    if most := made.recording.request.max_growth:
        side, sentence = against_max_growth(made, most)
        paragraphs.append(sentence)
        data["growth_against_limit"] = side.value
    excess = ""
    if args.max_peak:
        excess = over_budget(made, parse_size(args.max_peak))
        data |= {"peak": peak_of(made), "over_budget": bool(excess)}
    _output("\n\n".join([*paragraphs, excess]).rstrip(), data, args, made.plot)
    return GROWS if excess else _status(made, args.fail_on)


def _output(text: str, data: dict[str, Any], args: Namespace, plot: Callable[[], Any] | None = None) -> None:
    """The text comes first, since drawing takes seconds. The JSON comes last, so its reader finds the figure there."""
    if not args.json:
        print(printable(text), flush=True)
    if plot and args.plot:
        path = Path(args.plot)
        drawn = io.BytesIO()
        plot().savefig(drawn, format=path.suffix.removeprefix(".").lower())
        write(path, drawn.getvalue(), args.overwrite)
        if not args.json:
            print(printable(f"Figure: {args.plot}"), flush=True)
    if args.json:
        print(json.dumps(data), flush=True)


def _status(made: Run, fail_on: str | None = None) -> int:
    if most := made.recording.request.max_growth:
        return {Side.BELOW: BOUNDED, Side.ABOVE: GROWS, Side.UNKNOWN: UNDECIDED}[against_max_growth(made, most)[0]]
    if made.verdict.kind == "inconclusive":
        return UNDECIDED
    if is_as_bad(made.verdict, fail_on or UNBOUNDED):
        return GROWS
    return BOUNDED
