"""Cells that differ only in their digits, which pandas can read all at once.

A million cells have a few spellings, such as `99/99/9999 99:99` or `9.99 GiB`. A pattern is matched once for each.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

SEPARATOR = "\0"  # no table holds one
AS_SPELT = str.maketrans("012345678\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "9" * 9 + "  ")
LONGEST_QUOTE = 60  # characters of a cell that a message repeats
NO_VALUE = ("", "-", "--", "?", "n/a", "na", "nan", "null", "none", "undefined", "no data", "#n/a", "+inf", "inf")


class Spelling(NamedTuple):
    text: str  # with 9 for each digit, and plain spaces
    rows: np.ndarray
    cells: pd.Series

    @property
    def example(self) -> str:
        return repr(self.cells.iloc[0][:LONGEST_QUOTE])

    def is_empty(self) -> bool:
        word = self.text.strip().lower()
        if word.startswith("[") and "9" not in word:  # nvidia-smi's [N/A] and [Not Supported]
            return True
        return word in NO_VALUE


def texts_of(cells: pd.Series) -> pd.Series:
    """With "" for a missing cell."""
    return cells.astype(object).fillna("").astype(str).astype(object)


def spellings(texts: pd.Series) -> Iterator[Spelling]:
    if texts.empty:
        return
    spelt = SEPARATOR.join(texts.tolist()).translate(AS_SPELT).split(SEPARATOR)
    codes, different = pd.factorize(np.array(spelt, object))
    for text, rows in zip(different, rows_by_code(codes), strict=True):
        yield Spelling(text, rows, texts.iloc[rows])


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The rows that hold 0, those that hold 1, and so on."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])
