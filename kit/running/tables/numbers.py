"""Numbers as different countries write them, each perhaps with a unit after it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.core.errors import InputError

from .spellings import AS_SPELT, Spelling, spellings, texts_of

# All patterns here are for spellings, in which each digit is a 9. A spreadsheet puts ' before a number kept as text.
NUMBER = re.compile(
    r"\s*'?(?P<sign>[-+−]?)(?P<digits>[.,]?9(?:[9.,'’_ ]{0,40}9)?[.,]?)"
    r"(?:[eE](?P<exponent>[-+]?9{1,3}))?\s*(?P<unit>[A-Za-zµ%]{0,12})\s*"
)
WITH_DECIMAL_MARK = {
    ".": re.compile(r"(9*|9{1,3}([,'’_ ]999)+|9{1,2}(,99)+,999)(\.9*)?"),
    ",": re.compile(r"(9*|9{1,3}([.'’_ ]999)+)(,9*)?"),
}
OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Numbers:
    """The cells of a column that have one spelling."""

    rows: np.ndarray
    values: np.ndarray
    unit: str
    decimals: int = 0  # as they are written, where that is known


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(" ".join(cell.translate(AS_SPELT).split())) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells prove, if they prove one. 1,5 and 0,125 prove a comma, and 1,234 nothing."""
    proven = set()
    for spelling in spellings(pd.Series([cell for cell in cells if is_number(cell)], dtype=object)):
        match = NUMBER.fullmatch(spelling.text)
        if match is None:
            continue
        mark = _proven_mark(spelling, match)
        # Groups alone say nothing about other columns, because 192.168.100.101 has them too.
        if mark and mark in match["digits"]:
            proven.add(mark)
    if len(proven) == 1:
        return proven.pop()
    return None


def read_numbers(cells: pd.Series, heading: str, decimal: str | None, are_whole: bool = False) -> list[Numbers]:
    """The cells that hold a value. Their index gives the row in the file.

    `decimal` and `are_whole` settle what the column itself leaves open.
    """
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(dtype=float)
        rows = np.flatnonzero(np.isfinite(values))
        return [Numbers(rows, values[rows], "")]

    matches = []
    for spelling in spellings(texts_of(cells)):
        if spelling.is_empty():
            continue
        match = NUMBER.fullmatch(spelling.text)
        if not match or not _possible_marks(match):
            raise InputError(f"{_place(heading, spelling)}, which is not a number. Mend or remove that row.")
        matches.append((spelling, match))
    mark = _mark_of_column(matches, heading, decimal, are_whole)
    return [
        Numbers(spelling.rows, _values(spelling, match, mark), match["unit"], _decimals(match, mark))
        for spelling, match in matches
    ]


def _decimals(match: re.Match[str], mark: str) -> int:
    return 0 if match["exponent"] else len(match["digits"].partition(mark)[2])


def _place(heading: str, spelling: Spelling) -> str:
    return f"In row {spelling.cells.index[0]}, {heading} holds {spelling.example}"


def _possible_marks(match: re.Match[str]) -> list[str]:
    return [mark for mark, pattern in WITH_DECIMAL_MARK.items() if pattern.fullmatch(match["digits"])]


def _proven_mark(spelling: Spelling, match: re.Match[str]) -> str | None:
    possible = _possible_marks(match)
    if len(possible) == 1:
        return possible[0]
    for mark in possible:
        if mark in match["digits"]:
            has_no_whole = spelling.cells.str.match(r"\D*0*[.,]").any()
            if match["exponent"] or has_no_whole:  # neither 0.125 nor 1.125e9 counts thousands
                return mark
    return None


def _mark_of_column(
    matches: list[tuple[Spelling, re.Match[str]]], heading: str, decimal: str | None, are_whole: bool
) -> str:
    proofs = {_proven_mark(spelling, match): spelling.example for spelling, match in matches}
    if "." in proofs and "," in proofs:
        raise InputError(f"{heading} mixes decimal marks, in {proofs['.']} and {proofs[',']}. Use one throughout.")
    for mark in OTHER_MARK:
        if mark in proofs:
            return mark
    if decimal:
        return decimal
    for spelling, match in matches:
        for mark, other in OTHER_MARK.items():
            if mark not in match["digits"]:
                continue
            if are_whole and not match["unit"]:
                return other
            raise InputError(
                f"{_place(heading, spelling)}, where {mark!r} could mark decimals or thousands. "
                "Save it without thousands separators, or give one value another count of decimals, as in 1.2340."
            )
    return "."


def _values(spelling: Spelling, match: re.Match[str], mark: str) -> np.ndarray:
    plain = str.maketrans({**dict.fromkeys(f"{OTHER_MARK[mark]}'’_ \xa0\u202f"), mark: ".", "−": "-"})
    digits = spelling.cells.str.slice(match.start("sign"), max(match.end("digits"), match.end("exponent")))
    return pd.to_numeric(digits.str.translate(plain), errors="coerce").to_numpy(float)
