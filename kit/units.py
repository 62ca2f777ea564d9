"""Sizes and counts, read from people and written for them."""

from __future__ import annotations

import re

from .errors import InputError

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30


def parse_size(text: str | int) -> int:
    """Bytes in `512M`, `2GiB` or `1.5 GB`. A lone letter is binary, as it is for Docker."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])(i?)(b?)|b?)\s*", str(text).lower())
    if not match:
        raise InputError(f"{text!r} is not a size. Write it like 512MiB or 2GiB.")
    number, prefix, binary, byte = match.groups()
    base = 1000 if byte and not binary else 1024
    return int(float(number) * base ** ("kmgt".index(prefix) + 1 if prefix else 0))


def size(amount: float) -> str:
    """Bytes, to about three figures."""
    for unit, scale in (("GiB", GiB), ("MiB", MiB), ("KiB", KiB)):
        if abs(amount) >= scale:
            value = amount / scale
            return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"
    return f"{amount:.0f} B"


def roughly(number: float) -> str:
    """A count to two figures, with the large ones in words."""
    for word, scale in (("billion", 1e9), ("million", 1e6)):
        if number >= scale:
            return f"{float(f'{number / scale:.2g}'):,g} {word}"
    return f"{float(f'{number:.2g}'):,g}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def printable(text: str) -> str:
    """Names come from other people's files, and must not be able to steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
