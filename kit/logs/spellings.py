"""Cells that differ only in their digits, read all at once.

A million cells have a few spellings, such as `99/99/9999 99:99` or `9.99 GiB`. A pattern is matched once for each
spelling, and NumPy then takes the digits from the same places in all of its cells.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

ALL_NINES = str.maketrans("012345678", "9" * 9)
SEPARATOR = "\0"  # no log holds one
LONGEST_QUOTE = 60  # characters of a cell that a message repeats
NO_VALUE = ("", "-", "--", "?", "n/a", "na", "nan", "null", "none", "undefined", "no data", "#n/a", "+inf", "inf")


@dataclass(frozen=True)
class Spelling:
    text: str  # with 9 for each digit, and plain spaces
    example: str  # the first cell, quoted
    rows: np.ndarray
    starts: np.ndarray  # of each cell in `characters`
    characters: np.ndarray

    def number(self, span: tuple[int, int]) -> np.ndarray:
        """The digits in this part of each cell, as one whole number. A group that did not match gives 0."""
        total = np.zeros(len(self.rows))
        for place in range(*span):
            if self.text[place] == "9":
                total *= 10
                total += self.characters[place:][self.starts] - ord("0")
        return total

    def is_empty(self) -> bool:
        word = self.text.strip().lower()
        if word.startswith("[") and "9" not in word:  # nvidia-smi's [N/A] and [Not Supported]
            return True
        return word in NO_VALUE


def texts_of(cells: pd.Series) -> list[str]:
    """The cells as text, with "" for a missing one."""
    values = cells.to_numpy(dtype=object, na_value="")
    if pd.api.types.infer_dtype(values) == "string":
        return values.tolist()
    return [str(value) for value in values]


def spellings(texts: list[str]) -> Iterator[Spelling]:
    if not texts:
        return
    joined = SEPARATOR.join(texts)
    characters = np.frombuffer(joined.encode("ascii", "replace"), np.uint8)  # one byte a character
    codes, different = _spelling_codes(joined)
    lengths = np.array([len(text) + 1 for text in different])[codes]
    starts = np.cumsum(lengths) - lengths
    for text, rows in zip(different, rows_by_code(codes), strict=True):
        plain = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{NARROW NO-BREAK SPACE}", " ")
        yield Spelling(plain, repr(texts[rows[0]][:LONGEST_QUOTE]), rows, starts[rows], characters)


def _spelling_codes(joined: str) -> tuple[np.ndarray, list[str]]:
    nines = joined.translate(ALL_NINES) + SEPARATOR
    first = nines[: nines.index(SEPARATOR) + 1]
    count = len(nines) // len(first)
    if nines == first * count:  # the usual case, in which there is no need to split
        return np.zeros(count, int), [first[:-1]]
    codes, different = pd.factorize(np.array(nines.split(SEPARATOR)[:-1], object))
    return codes, different.tolist()


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The rows that hold 0, those that hold 1, and so on."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])
