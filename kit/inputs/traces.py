"""A CSV trace of real traffic, as people and spreadsheets save it: one row a request, one column a dimension."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..units import MiB
from .shapes import LARGEST_SIZE, Axis
from .text import read_text

# The whole trace is held in memory.
LARGEST_FILE = 256 * MiB
MOST_ROWS = 5_000_000

HEADER_WITHIN = 50  # lines; a title or comments may come first
LONGEST_HEADER = 100_000  # characters; the csv module refuses a cell not much longer
DELIMITERS = ",;\t| "
LONGEST_QUOTE = 40  # characters of a bad cell that a message repeats

NOT_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
# 1,024 and 1.024 are each a thousand in some countries, and about one in others.
AMBIGUOUS_NUMBER = re.compile(r"(?P<whole>[1-9][0-9]{0,2})[.,](?P<fraction>[0-9]{3})")
GROUPED_NUMBER = re.compile(
    r"[0-9]{1,3}([ '_][0-9]{3})+"  # 1 024
    r"|[0-9]{1,3}(,[0-9]{3})+\.0+"  # 1,024.00
    r"|[0-9]{1,3}(\.[0-9]{3})+,0+"  # 1.024,00
)
ZERO_FRACTION_OR_GROUP_SIGN = re.compile(r"[.,]0+$|[ '_.,]")
DECIMAL_NUMBER = re.compile(r"[0-9]{1,20}([.,][0-9]{0,20})?([eE]\+?[0-9]{1,2})?")


@dataclass(frozen=True)
class Header:
    line_number: int
    delimiter: str
    cells: list[str]
    dimensions: dict[int, str]  # by column, for the columns that name one

    def score(self) -> tuple[int, int]:
        """The true header names the most dimensions, and then has the most cells. A title above it names fewer."""
        return len(self.dimensions), len(self.cells)


def read_trace(path: Path, dimensions: Iterable[str]) -> tuple[Axis, list[str]]:
    """The rows, for the columns that name one of `dimensions`, and the names of the other columns."""
    text = read_text(path, "trace", LARGEST_FILE, MOST_ROWS)
    try:
        header = _header(text, list(dimensions), path)
        rows = _rows(text, header, path)
    except csv.Error as error:
        raise InputError(f"{path.name} is not a CSV file ({error}). Save it as CSV again.") from None
    if not rows:
        raise InputError(f"{path.name} has a header and no rows. Add one row for each request.")

    ignored = []
    for column, cell in enumerate(header.cells):
        if column not in header.dimensions and cell.strip():
            ignored.append(cell.strip())
    return Axis(tuple(header.dimensions.values()), rows), ignored


def _rows(text: str, header: Header, path: Path) -> list[tuple[int, ...]]:
    # A long trace repeats itself, so each different cell is parsed once, and equal rows share one tuple.
    parsed: dict[str, int] = {}
    shared: dict[tuple[int, ...], tuple[int, ...]] = {}
    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=header.delimiter, skipinitialspace=True)
    for cells in reader:
        if reader.line_num <= header.line_number or not _is_request(cells, header):
            continue
        where = f"{path.name}, row {reader.line_num}"
        if not _is_blank(cells[len(header.cells) :]):
            raise InputError(f"{where} has more cells than the header. Quote cells that hold {header.delimiter!r}.")
        sizes = []
        for column, name in header.dimensions.items():
            cell = cells[column] if column < len(cells) else ""
            if cell not in parsed:
                parsed[cell] = _size(cell, f"{where}: {name}")
            sizes.append(parsed[cell])
        row = tuple(sizes)
        rows.append(shared.setdefault(row, row))
    return rows


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _is_request(cells: list[str], header: Header) -> bool:
    if _is_blank(cells):
        return False
    if cells == header.cells:  # files that were joined repeat it
        return False
    return not _is_comment(cells, header)


def _is_comment(cells: list[str], header: Header) -> bool:
    if not cells[0].startswith("# "):  # with no space it may be a spreadsheet's #N/A
        return False
    if len(cells) == len(header.cells):
        # A full row is a comment only where a size was due. In another column, "# 12" may be a label.
        return 0 in header.dimensions
    return len(cells) < len(header.cells)


def _loose_spelling(name: str) -> str:
    """The same for `Batch Size` as for `batch_size`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return NOT_LETTER_OR_DIGIT.sub("", folded)


def _header(text: str, dimensions: list[str], path: Path) -> Header:
    best = max(_possible_headers(text, dimensions), key=Header.score, default=None)
    if best is None:
        raise InputError(
            f"{path.name} has no header that names a dimension of the model. "
            f"Start it with a row of names from: {', '.join(dimensions) or '(the model has no free dimension)'}."
        )
    if len(set(best.dimensions.values())) < len(best.dimensions):
        raise InputError(f"{path.name}, row {best.line_number}: two columns name the same dimension. Remove one.")
    return best


def _possible_headers(text: str, dimensions: list[str]) -> Iterator[Header]:
    """Each of the first lines, split at each delimiter, if it then names a dimension."""
    by_loose_spelling: dict[str, str] = {}
    for name in dimensions:
        by_loose_spelling.setdefault(_loose_spelling(name), name)

    lines = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    for line_number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            reader = csv.reader([line[:LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
            cells = next(reader, [])
            named = _named_columns(cells, dimensions, by_loose_spelling)
            # Words of a title can be dimension names too, so a space splits only a line that holds nothing else.
            if delimiter == " " and len(named) < len(cells):
                continue
            if named:
                yield Header(line_number, delimiter, cells, named)


def _named_columns(cells: list[str], dimensions: list[str], by_loose_spelling: dict[str, str]) -> dict[int, str]:
    named = {}
    for column, cell in enumerate(cells):
        name = cell.strip()
        if name not in dimensions:
            name = by_loose_spelling.get(_loose_spelling(cell), "")
        if name:
            named[column] = name
    return named


def _size(cell: str, where: str) -> int:
    text = unicodedata.normalize("NFKC", cell).strip()
    text = text.lstrip("'+")  # a spreadsheet puts ' before a number that it keeps as text
    if not text:
        raise InputError(f"{where} is empty. Fill it in, or remove the row.")
    ambiguous = AMBIGUOUS_NUMBER.fullmatch(text)
    if ambiguous:
        whole, fraction = ambiguous.groups()
        raise InputError(f"{where} is {text!r}, which could be {whole}{fraction} or about {whole}. Write plain digits.")
    if GROUPED_NUMBER.fullmatch(text):
        text = ZERO_FRACTION_OR_GROUP_SIGN.sub("", text)
    if DECIMAL_NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if number.is_integer() and number <= LARGEST_SIZE:
            return int(number)
    raise InputError(f"{where} is {cell[:LONGEST_QUOTE]!r}. A size must be a whole number from 0 to {LARGEST_SIZE:,}.")
