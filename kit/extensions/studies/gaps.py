"""Filling in what a recording leaves out, so that its run can be made again."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import shlex
import sys
from dataclasses import replace
from typing import Any

from kit.core.errors import InputError
from kit.core.options import WATCH, flag_of
from kit.core.request import Request, split_command
from kit.core.units import printable
from kit.core.wording import option
from kit.running.privacy.harmless import HIDDEN
from kit.running.privacy.scrubber import options_with_gaps


def with_all_values(request: Request, original: Request | None) -> Request:
    """A run that was made in this process still has its `original` request. For any other, the user is asked."""
    return replace(request, **{name: _whole_option(name, request, original) for name in options_with_gaps(request)})


def somebody_can_answer() -> bool:
    return "ipykernel" in sys.modules or (sys.stdin is not None and sys.stdin.isatty())


def _whole_option(name: str, request: Request, original: Request | None) -> Any:
    value, known = getattr(request, name), original and getattr(original, name)
    if isinstance(value, dict):
        missing = [key for key, item in value.items() if HIDDEN in str(item)]
        return value | {key: known[key] if known and key in known else _entry(name, key) for key in missing}
    if known:
        return known
    named = "--target" if name == "target" else option(name)
    way_out = f"Give the whole of it with {named}, or in Python as run.repeat({name}=...)."
    if name == "program" or (name == "target" and request.mode == WATCH):
        return shlex.join(_whole_words(split_command(value), f"the command `{value}`", way_out))
    if isinstance(value, list):
        return _whole_words(value, f"`{flag_of(name)} {' '.join(value)}`", way_out)
    return _answer(f"the value of {named}", way_out)


def _entry(name: str, key: str) -> str:
    if name != "env":
        return _answer(f"the value of {key}", f"Give it with {option(name)}, or as run.repeat({name}=...).")
    if key in os.environ:
        return os.environ[key]
    return _answer(f"the value of {key}", "Set it, and try again.")


def _whole_words(words: list[str], whole: str, way_out: str) -> list[str]:
    def filled(word: str, number: int) -> str:
        return re.sub(re.escape(HIDDEN), lambda _: _answer(f"a value in word {number} of {whole}", way_out), word)

    return [filled(word, number) for number, word in enumerate(words, 1)]


def _answer(what: str, way_out: str) -> str:
    what = printable(what).replace("\n", "?")  # the recording may be a stranger's
    if somebody_can_answer():
        with contextlib.suppress(EOFError, NotImplementedError, OSError):
            return getpass.getpass(f"The recording leaves out {what}. Give it: ")
    raise InputError(f"The recording leaves out {what}, which may be private. {way_out}")
