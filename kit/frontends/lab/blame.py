"""Which field an error belongs to."""

from __future__ import annotations

from collections.abc import Callable

from kit.core.errors import InputError

from .answers import Answers, Key

NEVER_BLANK = (Key("backend"), Key("program"), Key("pid"), Key("url"))  # that would only bring another error


def culprit(error: InputError, answers: Answers, check: Callable[[Answers], object]) -> Key:
    """The one whose blanking takes the error away, else one that it names, else the first, which is the target."""
    target, *others = answers
    for key in reversed(others):  # of two that clash, the later was likelier typed last
        if answers[key] and key not in NEVER_BLANK and not _fails_alike(error, answers | {key: ""}, check):
            return key
    return named_by(error, answers) or target


def named_by(error: InputError, answers: Answers) -> Key | None:
    return Key(error.option) if Key(error.option) in answers else None


def _fails_alike(error: InputError, answers: Answers, check: Callable[[Answers], object]) -> bool:
    try:
        check(answers)
    except InputError as other:
        return other.args == error.args
    return False
