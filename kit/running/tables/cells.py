"""The cells of a table whose first line and delimiter are known."""

from __future__ import annotations

import csv
import io
import re

import pandas as pd

from kit.core.errors import InputError

DELIMITERS = "\t;|, "  # the rarest in a cell comes first
MOST_CELLS = 100_000_000  # each takes at least 8 bytes, even if it is missing
WIDE_ROW = re.compile(r"in line (\d+)")  # as pandas names one


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def read_cells(text: str, first_line: int, delimiter: str, width: int, decimal: str | None) -> pd.DataFrame:
    """From that line on, counted from 0, and indexed by the row as a spreadsheet numbers it.

    Without a `decimal` mark, every cell stays text, since pandas would take 1.024 for about one.
    """
    body = text.split("\n", first_line)[-1] if text.count("\n") >= first_line else ""
    if width * body.count("\n") > MOST_CELLS:
        raise InputError(f"It is above the limit of {MOST_CELLS:,} cells. Export fewer columns.")
    is_text = decimal in (None, delimiter)
    try:
        frame = pd.read_csv(
            io.BytesIO(f"\n{body}".encode()),  # after a first line of nothing, no cell is taken for an index
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width),
            dtype=object if is_text else None,
            decimal="." if is_text else decimal,
            keep_default_na=not is_text,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except (ValueError, OverflowError) as error:
        line = WIDE_ROW.search(str(error))
        raise ragged(delimiter, line and first_line + int(line[1]) - 1) from None
    frame.index += first_line
    return frame.dropna(how="all")


def ragged(delimiter: str, row: int | None = None) -> InputError:
    return InputError(
        f"{f'Row {row}' if row else 'A row'} has more cells than the header, or a quote that never closes. "
        f"Mend that row, and quote cells that hold {delimiter!r}."
    )
