"""The command line: `python -m kit`, or `leak-or-cache`."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator

from kit.core.errors import InputError
from kit.core.units import printable
from kit.core.wording import Interface, speaking_to

from .arguments import parser
from .statuses import UNDECIDED, WRONG_INPUT


@speaking_to(Interface.COMMAND_LINE)
def main(argv: list[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = parser().parse_args(argv or ["--help"])
        from . import commands  # only now, so that --help does not wait for numpy

        with _ended_as_by_ctrl_c():
            return int(getattr(commands, args.command)(args))
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return UNDECIDED
    except KeyboardInterrupt:
        return _fail("Interrupted.", UNDECIDED, argv)
    except InputError as error:
        return _fail(str(error), WRONG_INPUT, argv)
    except OSError as error:
        return _fail(f"{error}. Check the free space and the permissions.", UNDECIDED, argv)
    except Exception as error:  # Python's own exit status would be 1, which means a leak
        traceback.print_exc()
        return _fail(f"This is a bug in the kit ({error!r}). Please report it with the lines above.", UNDECIDED, argv)


@contextlib.contextmanager
def _ended_as_by_ctrl_c() -> Iterator[None]:
    """So that `timeout` or a closed terminal leaves a whole recording, and a watched program can end in good order."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]

    def interrupt(*_: object) -> None:
        for number in numbers:  # `timeout` sends two, and a second Ctrl-C would end the program's grace
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _fail(message: str, status: int, argv: list[str]) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    if "--json" in itertools.takewhile(lambda word: word != "--", argv):
        verdict = None if status == WRONG_INPUT else "inconclusive"
        print(json.dumps({"verdict": verdict, "findings": [], "error": message}))
    return status
