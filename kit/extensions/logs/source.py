"""What each format's reader hands on: the series in a file, before one is chosen and its cells become bytes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.running.privacy.harmless import words_of_series

from .headings import without_labels

CUT_OFF = "The last line seems to be cut off, and was left out."


@dataclass(frozen=True)
class Dialect:
    """The habits of the tool that wrote a log."""

    format: str
    usual: str = ""  # a pattern for the heading of the column to read if none is named
    unit: str = ""  # of a size that states none
    time_unit: str = ""  # of an elapsed time that states none
    base: int | None = None  # the bytes in its kB, if that is known
    decimal: str | None = None  # its decimal mark, if that is known
    dates: str | None = None  # its order of day and month, if that is known
    is_gpu: bool = False
    follows_a_process: bool = False  # after a restart, its log ends or names another


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    headings: list[str]
    columns: list[pd.Series]
    notes: list[str]


@dataclass(frozen=True)
class Series:
    """Some rows of one column. The arrays cover the whole column, so that many series can share them."""

    name: str
    heading: str
    seconds: np.ndarray  # NaN where a row has no time
    cells: pd.Series
    rows: np.ndarray
    is_usual: bool = True  # whether it may be read without being named
    processes: np.ndarray | None = None  # a number that changes with the process

    @property
    def measure(self) -> str:
        """What notes call it, such as `Private Bytes`. They are recorded, and its name may hold a host or a pod."""
        return words_of_series(without_labels(self.heading).rpartition("\\")[2]) or "its series"


@dataclass(frozen=True)
class Source:
    dialect: Dialect
    series: list[Series]
    notes: list[str]
    counts_steps: bool = False  # in place of the seconds


def whole_lines(text: str) -> tuple[list[str], list[str]]:
    """The lines of a tool that ends each with a newline, and a note if the last has none."""
    *lines, rest = text.split("\n")
    if rest.strip():
        return lines, [CUT_OFF]
    return lines, []
