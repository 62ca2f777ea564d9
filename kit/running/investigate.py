"""`investigate`, which makes a run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kit.core.errors import InputError
from kit.core.options import RUN, listing
from kit.core.protocol.progress import Progress, shown_in_a_notebook
from kit.core.record.words import Outcome
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.saving import PathLike
from kit.core.target_kinds import TARGETS

from .execute import conduct


class Interrupted(KeyboardInterrupt):
    """Ctrl-C still ends the caller's program, and says where the measurements are."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"What was measured is kept: kit.load({str(run.path)!r})")
        self.run = run

    def _render_traceback_(self) -> list[str]:
        return [f"Interrupted. {self}", self.run.verdict.summary]


def investigate(
    target: TargetLike,
    *,
    in_place: bool | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Run:
    """Run the experiment in a fresh process, and return what it found.

    target         a model file, `demo:NAME`, `hf://ORG/REPO/PATH`, a workload file in Python, C or C++, or a function
    inputs         for a function: a sequence of its arguments. Without one, it gets the input's number
    in_place       True calls a function in this process. Unless it is False, so is one that cannot be sent
    out            where to write the recording; by default in the kit's cache folder
    overwrite      replace `out` if it exists
    progress       called a few times a second with an object that has `phase`, `seconds` and `steps`
    stop           an event that ends the run, and keeps what was measured

    Raises `InputError` if something given is wrong. A run that breaks does not raise: its verdict says so.
    """
    with shown_in_a_notebook(progress) as report:
        if not in_place:
            try:
                return make_run(Request.of(target, **options), out, overwrite, report, stop)
            except InputError as error:
                cannot_be_sent = error.option == "in_place" and callable(target)
                if in_place is False or not cannot_be_sent or _in_place().cannot_heed(options):
                    raise
        return _kept(Run(*_in_place().conduct(target, options, _path(out), overwrite, report, stop)))


investigate.__doc__ = f"{investigate.__doc__}{listing(RUN)}"


def make_run(
    request: Request,
    out: PathLike | None,
    overwrite: bool,
    progress: Callable[[Progress], None] | None,
    stop: threading.Event | None,
) -> Run:
    return _kept(Run(*conduct(request, _path(out), overwrite, progress, stop)))


def _in_place() -> Any:
    return TARGETS["in place"].load()


def _path(out: PathLike | None) -> Path | None:
    return None if out is None else Path(out).expanduser()


def _kept(run: Run) -> Run:
    if run.recording.end and run.recording.end.how == Outcome.INTERRUPTED:
        raise Interrupted(run)
    return run
