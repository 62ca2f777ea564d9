"""The series that --column names, or the only one that it could name."""

from __future__ import annotations

from kit.core.errors import InputError
from kit.core.wording import option

from .headings import words
from .sizes import unit_named
from .source import Series

MOST_LISTED = 20  # a screenful; pidstat and perfmon can log hundreds
LONGEST_NAME = 300  # characters; a Prometheus series with all of its labels can be much longer


def choose(series: list[Series], wanted: str | None) -> Series:
    if not series:
        raise InputError("It has times, but no sizes beside them. Check what was logged.")
    column = option("column", placeholder="NAME")
    matches = series
    if wanted is not None:
        matches = _matches(series, wanted)
        if not matches:
            raise InputError(f"It has no series {wanted!r}. Give {column}, one of: {_names(series)}.", option="column")
        if len(matches) == 1:
            return matches[0]
    usual = [one for one in matches if one.is_usual]
    if len(usual) == 1:
        return usual[0]
    if not usual and wanted is None:
        raise InputError(
            f"None of its series is known to be memory in use: {_names(series)}. If one is, give {column}.",
            option="column",
        )
    others = [one for one in matches if not one.is_usual]
    raise InputError(
        f"It is unclear which series is the memory to judge. Give {column}, with a name or some words "
        f"that only it has: {_names(usual + others)}.",
        option="column",
    )


def listed(names: list[str]) -> str:
    text = ", ".join(f"'{name[:LONGEST_NAME]}'" for name in names[:MOST_LISTED])
    if len(names) > MOST_LISTED:
        return f"{text} and {len(names) - MOST_LISTED:,} more"
    return text


def _names(series: list[Series]) -> str:
    return listed([one.name for one in series])


def _matches(series: list[Series], wanted: str) -> list[Series]:
    exact = [one for one in series if one.name == wanted]
    asked = words(wanted)
    if exact or not asked:
        return exact
    alike = [one for one in series if asked in (words(one.name), _without_unit(one.name))]
    return alike or [one for one in series if set(asked) <= set(words(one.name))]


def _without_unit(name: str) -> list[str]:
    return [word for word in words(name) if not unit_named(word)]
