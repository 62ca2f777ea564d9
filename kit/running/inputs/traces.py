"""A CSV trace of real traffic, as people and spreadsheets save it: one row a request, one column a dimension."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kit.core.errors import InputError
from kit.core.units import MiB
from kit.running.tables.cells import DELIMITERS, ragged, read_cells, split_line
from kit.running.tables.numbers import read_numbers
from kit.running.tables.text import read_text

from .shapes import LARGEST_SIZE, Axis

# The whole trace is held in memory.
LARGEST_FILE = 256 * MiB
MOST_ROWS = 5_000_000
HEADER_WITHIN = 50  # lines; a title or comments may come first
LONGEST_HEADER = 100_000  # characters; the csv module refuses a cell not much longer
SPARE_CELLS = 8  # a spreadsheet may end a row with empty ones


class Header(NamedTuple):
    line_number: int
    delimiter: str
    cells: list[str]
    dimensions: dict[int, str]  # by column, for the columns that name one


def read_trace(path: Path, dimensions: Iterable[str]) -> tuple[Axis, list[str]]:
    """The rows, for the columns that name one of `dimensions`, and the names of the other columns."""
    text = read_text(path, "trace", LARGEST_FILE, MOST_ROWS)
    try:
        header = _header(text, list(dimensions))
        frame = _requests(text, header)
        sizes = [_sizes(frame[column], name) for column, name in header.dimensions.items()]
    except InputError as error:
        raise InputError(f"{path.name}: {error.args[0]}") from None
    ignored = [cell for column, cell in enumerate(header.cells) if cell and column not in header.dimensions]
    return Axis(tuple(header.dimensions.values()), list(zip(*sizes, strict=True))), ignored


def _header(text: str, dimensions: list[str]) -> Header:
    """The true header names the most dimensions, and then has the most cells. A title above it names fewer."""
    headers = _possible_headers(text, dimensions)
    best = max(headers, key=lambda header: (len(header.dimensions), len(header.cells)), default=None)
    if best is None:
        raise InputError(
            "It has no header that names a dimension of the model. "
            f"Start it with a row of names from: {', '.join(dimensions) or '(the model has no free dimension)'}."
        )
    if len(set(best.dimensions.values())) < len(best.dimensions):
        raise InputError(f"In row {best.line_number}, two columns name the same dimension. Remove one.")
    return best


def _possible_headers(text: str, dimensions: list[str]) -> Iterator[Header]:
    """Each of the first lines, split at each delimiter, if it then names a dimension."""
    loosely = {_loose_spelling(name): name for name in reversed(dimensions)}
    for line_number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for delimiter in "," + DELIMITERS:
            cells = split_line(line[:LONGEST_HEADER], delimiter)
            names = [cell if cell in dimensions else loosely.get(_loose_spelling(cell)) for cell in cells]
            # Words of a title can be dimension names too, so a space splits only a line that holds nothing else.
            if any(names) and (delimiter != " " or all(names)):
                yield Header(line_number, delimiter, cells, {k: name for k, name in enumerate(names) if name})


def _loose_spelling(name: str) -> str:
    """The same for `Batch Size` as for `batch_size`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _requests(text: str, header: Header) -> pd.DataFrame:
    width = len(header.cells)
    frame = read_cells(text.replace("\0", "?"), header.line_number, header.delimiter, width + SPARE_CELLS, None)
    first, column = frame[0].fillna(""), min(header.dimensions)
    # A full row is a comment only where a size was due. In another column, "# 12" may be a label.
    is_comment = first.str.startswith("# ") & (frame[width - 1].isna() | (column == 0))
    frame = frame[~is_comment & (frame[column].str.strip() != header.cells[column])]  # joined files repeat the header
    is_too_wide = frame.iloc[:, width:].notna().any(axis=1)
    if is_too_wide.any():
        raise ragged(header.delimiter, is_too_wide.idxmax())
    if frame.empty:
        raise InputError("It has a header and no rows. Add one row for each request.")
    return frame


def _sizes(cells: pd.Series, name: str) -> list[int]:
    sizes = np.full(len(cells), np.nan)
    for part in read_numbers(cells, name, None):
        sizes[part.rows] = np.nan if part.unit else part.values
    is_wrong = ~((sizes >= 0) & (sizes <= LARGEST_SIZE) & (sizes == sizes.round()))
    for row, cell in cells[is_wrong].fillna("").items():
        holds = f"holds {cell[:40]!r}" if cell else "is empty"
        raise InputError(f"In row {row}, {name} {holds}. A size must be a whole number from 0 to {LARGEST_SIZE:,}.")
    return list(sizes.astype(int).tolist())
