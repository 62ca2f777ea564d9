"""The caller's side: it starts the conductor, and does what that asks until the run is over."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from unittest import mock

from kit.core.errors import InputError
from kit.core.protocol.progress import Progress, ipython
from kit.core.record import file
from kit.core.record.recording import Recording
from kit.core.record.words import Outcome
from kit.core.request import Request
from kit.core.wording import option, spoken_to
from kit.extensions.functions import packing
from kit.running.worker.serve import failure

from . import conductor
from .conductor import DONE, PROGRESS, REFUSED, Order
from .inside import CallersFunction, InPlaceCommands, Stopped

FOR_ANOTHER_PROCESS = ("env", "python", "requirements", "backend", "shapes", "program", "pid", "url")
KITS_PARENT = str(Path(__file__).parents[3])


def cannot_heed(options: dict[str, Any]) -> str | None:
    """The first of these options that only a fresh process could."""
    return next((name for name in FOR_ANOTHER_PROCESS if options.get(name)), None)


def conduct(
    function: object,
    options: dict[str, Any],
    out: Path | None,
    overwrite: bool,
    progress: Callable[[Progress], None] | None,
    stop: threading.Event | None,
) -> tuple[Recording, Path]:
    if not callable(function):
        raise InputError(f"Only a function can be measured in place. For a file, drop {option('in_place')}.")
    if name := cannot_heed(options):
        raise InputError(f"{option(name)} needs a fresh process, so drop either that or {option('in_place')}.")
    options = dict(options)
    inputs = packing.listed(options.pop("inputs", None))
    described = packing.describe(function, inputs)
    described.caller = os.getpid()
    request = Request.of(described, **options)

    stop = threading.Event() if stop is None else stop
    with _started(Order(request, out, overwrite, spoken_to())) as (commands, answers):
        workload = CallersFunction(function, described.takes_argument, inputs, stop)
        name, result = _serve(commands, answers, workload, progress or (lambda _: None))
    if name == REFUSED:
        raise InputError(**result)
    path = Path(result["path"])
    recording = file.read(path)
    recording.unwritten.said = result["said"]
    return recording, path


@contextlib.contextmanager
def _started(order: Order) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The conductor has its own session, so that Ctrl-C reaches only the caller."""
    command = [sys.executable, "-P", "-m", conductor.__name__]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([KITS_PARENT, *map(str, sys.path)])}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, start_new_session=True) as process:
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps(order).hex().encode() + b"\n")
        process.stdin.flush()
        yield process.stdout, process.stdin


def _serve(
    commands: IO[bytes], answers: IO[bytes], workload: CallersFunction, report: Callable[[Progress], None]
) -> tuple[str, dict[str, Any]]:
    """Returns the conductor's last message."""
    how = Outcome.INTERRUPTED
    try:
        with contextlib.ExitStack() as undo:
            worker = InPlaceCommands(answers.fileno(), workload, undo)
            for line in commands:
                name, arguments = json.loads(line)
                if name in (DONE, REFUSED):
                    return name, arguments
                if name == PROGRESS:
                    report(Progress(**arguments, recording=None))
                else:
                    _write(answers, json.dumps(_reply(worker, name, arguments), default=vars) + "\n")
                del line, arguments
    except Stopped:
        how = Outcome.STOPPED
    except (KeyboardInterrupt, BrokenPipeError):  # the second, if the conductor gave up on a call
        pass
    with contextlib.suppress(OSError):
        _write(answers, f"{conductor.LEAVING}{how}")
    answers.close()
    return _last_message(commands)


def _reply(worker: InPlaceCommands, name: str, arguments: dict[str, Any]) -> object:
    try:
        with _without_printing():
            return getattr(worker, name)(**arguments)
    except (Exception, SystemExit) as error:
        return failure(error, lambda path: packing.cell_of(path) or os.path.basename(path))


def _write(answers: IO[bytes], text: str) -> None:
    """Past the pipe's buffer, as the rows of the steps are."""
    data = text.encode()
    while data:
        data = data[os.write(answers.fileno(), data) :]


def _last_message(commands: IO[bytes]) -> tuple[str, dict[str, Any]]:
    for line in commands:
        if line.startswith((f'["{DONE}"'.encode(), f'["{REFUSED}"'.encode())):
            name, arguments = json.loads(line)
            return name, arguments
    raise RuntimeError("The process that conducted the run ended without a result.")


@contextlib.contextmanager
def _without_printing() -> Iterator[None]:
    """IPython keeps all that a cell prints, which would be a leak of its own. Other threads are still heard."""
    with contextlib.ExitStack() as undo:
        for stream in (sys.stdout, sys.stderr) if ipython() else ():
            undo.enter_context(mock.patch.object(stream, "write", _deaf_to_this_thread(stream.write)))
        yield


def _deaf_to_this_thread(write: Callable[[str], int]) -> Callable[[str], int]:
    this = threading.get_ident()
    return lambda text: len(text) if threading.get_ident() == this else write(text)
