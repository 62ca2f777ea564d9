"""From the terms of `--vary` to the variants that `compare` takes."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from kit.core.errors import InputError, unknown
from kit.core.runners import BACKENDS

PLAIN_OPTIONS = ("backend", "schedule", "values", "python")  # written backend=A,B
KEYED_OPTIONS = {"set": "settings", "env": "env", "with": "requirements"}  # written set.KEY=A,B


class Choice(NamedTuple):
    """One of the values that a term lists."""

    option: str  # of `investigate`
    key: str  # the setting, variable or package; empty for a plain option
    value: str

    @property
    def label(self) -> str:
        if self.key:
            return f"{self.key}={self.value}"
        return self.value


def variants_of(terms: list[str], pins: list[str]) -> dict[str, dict[str, Any]]:
    """Every combination of the values that `--vary` lists. `pins` are the requirements that all variants share."""
    axes = [_choices(term) for term in terms]
    variants = {}
    for combination in itertools.product(*axes):
        label = " ".join(choice.label for choice in combination)
        variants[label] = _changes(combination, pins)
    return variants


def _choices(term: str) -> list[Choice]:
    what, _, values = term.partition("=")
    word, _, key = what.partition(".")
    if values and key and word in KEYED_OPTIONS:
        option = KEYED_OPTIONS[word]
    elif values and not key and word in PLAIN_OPTIONS:
        option = word
    else:
        raise InputError(
            f"{term!r} cannot be varied. Write backend=A,B or schedule=A,B or values=A,B or python=A,B "
            "or set.KEY=A,B or env.KEY=A,B or with.PACKAGE=A,B."
        )
    choices = [Choice(option, key, value.strip()) for value in values.split(",")]
    for choice in choices:
        if option == "backend" and choice.value not in BACKENDS:
            raise unknown("back end", choice.value, BACKENDS)
    return choices


def _changes(combination: tuple[Choice, ...], pins: list[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for option, key, value in combination:
        if option == "requirements":
            changes.setdefault(option, list(pins)).append(f"{key}=={value}")
        elif key:
            changes.setdefault(option, {})[key] = value
        else:
            changes[option] = value
    return changes
