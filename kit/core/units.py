"""Sizes and counts, read from people and written for them."""

from __future__ import annotations

import re

from .errors import InputError

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

SIZE = re.compile(r"\s*(?P<number>\d{1,15}(?:\.\d{1,9})?)\s*(?:(?P<prefix>[kmgt])(?P<ending>i?b?)|b?)\s*")
POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
FEWEST_OF_A_UNIT = 2  # 90 minutes reads better than 1.5 hours
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the newline


def parse_size(text: str | int) -> int:
    """Bytes in `512M`, `2GiB` or `1.5 GB`. A lone letter is binary, as it is for Docker."""
    match = SIZE.fullmatch(str(text).lower())
    if not match:
        raise InputError(f"{text!r} is not a size. Write it like 512MiB or 2GiB.")
    number = float(match["number"])
    if not match["prefix"]:
        return int(number)
    base = 1000 if match["ending"] == "b" else 1024
    return int(number * base ** POWERS[match["prefix"]])


def size(amount: float) -> str:
    """Bytes, to about three figures."""
    for unit, scale in (("GiB", GiB), ("MiB", MiB), ("KiB", KiB)):
        if abs(amount) >= scale:
            return f"{_three_figures(amount / scale)} {unit}"
    return f"{amount:.0f} B"


def _three_figures(number: float) -> str:
    if abs(number) >= 100:
        return f"{number:,.0f}"
    if abs(number) >= 10:
        return f"{number:.1f}"
    return f"{number:.2f}"


def roughly(number: float) -> str:
    """A count to two figures, with the large ones in words."""
    for word, scale in (("billion", 1e9), ("million", 1e6)):
        if number >= scale:
            return f"{_two_figures(number / scale)} {word}"
    return _two_figures(number)


def _two_figures(number: float) -> str:
    rounded = float(f"{number:.2g}")  # back to a number, or 1,200 would be written 1.2e+03
    return f"{rounded:,g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The name of the unit that suits so long a time, and the seconds in it."""
    for name, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= FEWEST_OF_A_UNIT * length:
            return name, length
    return "seconds", 1


def duration(seconds: float) -> str:
    name, length = time_unit(seconds)
    return f"{roughly(seconds / length)} {name}"


def counted(number: float, noun: str) -> str:
    if round(number) == 1:
        return f"1 {noun}"
    return f"{number:,.0f} {noun}s"


def printable(text: str) -> str:
    """Names come from other people's files, and must not be able to steer a terminal."""
    return CONTROL_CHARACTER.sub("?", text)
