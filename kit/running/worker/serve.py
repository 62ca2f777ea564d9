"""The worker's side of the conversation: one JSON command a line in, step rows and one JSON reply out."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import traceback
import types
from collections.abc import Callable

from ...core.errors import COLOUR, InputError
from .code_names import KIT, is_installed
from .commands import Commands
from .replies import HELLO, ROOTS, Failed
from .workloads import StepFailed


def failure(error: BaseException, name_of_file: Callable[[str], str] = os.path.basename) -> Failed:
    """What went wrong, and the last line of the user's own code on the way there."""
    if isinstance(error, InputError):
        return Failed(error.args[0], error.said, is_wrong_input=True, option=error.option)
    if isinstance(error, StepFailed):
        return Failed(str(error), text=error.answer)
    name = type(error).__name__
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_the_users(frame.filename)]
    if own:
        name += f" ({name_of_file(own[-1].filename)}, line {own[-1].lineno})"
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return Failed(name, text=f"{type(error).__name__}: {COLOUR.sub('', str(error)).strip()}", missing_module=missing)


def _is_the_users(path: str) -> bool:
    return path == sys.argv[0] or not (path.startswith((KIT + os.sep, "<frozen")) or is_installed(path))


def serve() -> None:
    # The standard streams become private, so that a workload can neither read commands nor print into replies.
    commands = os.fdopen(os.dup(0), "rb")
    channel = os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    faulthandler.enable()
    replies = os.fdopen(channel, "wb")
    replies.write(HELLO)
    replies.flush()

    named = vars(sys.modules.setdefault(ROOTS, types.ModuleType(ROOTS)))
    worker, pid = Commands(channel, named), os.getpid()
    for line in commands:
        name, arguments = json.loads(line)
        try:
            reply = getattr(worker, name)(**arguments)
        except BaseException as error:  # sys.exit() in a workload is a fault like any other
            reply = failure(error)
        if os.getpid() != pid:
            break
        replies.write(json.dumps(reply, default=vars).encode() + b"\n")
        replies.flush()
        del reply, arguments
    os._exit(0)  # without waiting for threads that the workload left behind
