"""A CSV trace of real traffic, as people and spreadsheets save it: one row a request, one column a dimension."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..units import MiB, size
from .shapes import LARGEST_SIZE, Axis

LARGEST_FILE, MOST_ROWS = 256 * MiB, 5_000_000
HEADER_WITHIN = 50  # lines


def read_trace(path: Path, dimensions: Iterable[str]) -> tuple[Axis, list[str]]:
    """The rows, for the columns that name one of `dimensions`, and the names of the other columns."""
    text, dimensions = _text(path), list(dimensions)
    try:
        delimiter, line, header, columns = _header(text, dimensions, path)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows, sizes, shared = [], dict[str, int](), dict[tuple[int, ...], tuple[int, ...]]()
        for cells in reader:
            if reader.line_num <= line or not "".join(cells).strip() or cells == header:
                continue
            if cells[0].startswith("# ") and len(cells) < len(header) + (0 in columns.values()):
                continue  # a comment; with no space it may be a spreadsheet's #N/A
            where = f"{path.name}, row {reader.line_num}"
            if "".join(cells[len(header) :]).strip():
                raise InputError(f"{where} has more cells than the header. Quote cells that hold {delimiter!r}.")
            for name, place in columns.items():
                cell = cells[place] if place < len(cells) else ""
                if cell not in sizes:
                    sizes[cell] = _size(cell, f"{where}: {name}")
            row = tuple(sizes[cells[place]] for place in columns.values())
            rows.append(shared.setdefault(row, row))
    except csv.Error as error:
        raise InputError(f"{path.name} is not a CSV file ({error}). Save it as CSV again.") from None
    if not rows:
        raise InputError(f"{path.name} has a header and no rows. Add one row for each request.")
    ignored = [cell.strip() for place, cell in enumerate(header) if place not in columns.values() and cell.strip()]
    return Axis(tuple(columns), rows), ignored


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path.name} is above the limit of {size(LARGEST_FILE)} for a trace. Use a part of it.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"The trace {path} cannot be read ({error.strerror}). Check the path.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{path.name} is a spreadsheet or an archive. Save the trace as CSV.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[:64].count(0) > len(data[:64]) // 4:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
    if text.count("\n") > MOST_ROWS:
        raise InputError(f"{path.name} is above the limit of {MOST_ROWS:,} rows for a trace. Use a part of it.")
    return text


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _header(text: str, dimensions: list[str], path: Path) -> tuple[str, int, list[str], dict[str, int]]:
    """The delimiter and the line that name the most dimensions; a title above the header names fewer."""
    best: tuple[str, int, list[str], list[tuple[str, int]]] = ("", 0, [], [])
    loose = {_plain(name): name for name in reversed(dimensions)}
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for delimiter in ",;\t| ":
            # Words of a title can be dimension names too, so a space splits only a line that holds nothing else.
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() if cell.strip() in dimensions else loose.get(_plain(cell)) for cell in cells]
            found = [(name, place) for place, name in enumerate(names) if name]
            if delimiter == " " and len(found) < len(cells):
                continue
            if found and (len(found), len(cells)) > (len(best[3]), len(best[2])):
                best = (delimiter, number, cells, found)
    delimiter, number, cells, found = best
    if not found:
        raise InputError(
            f"{path.name} has no header that names a dimension of the model. "
            f"Start it with a row of names from: {', '.join(dimensions) or '(the model has no free dimension)'}."
        )
    if len(dict(found)) < len(found):
        raise InputError(f"{path.name}, row {number}: two columns name the same dimension. Remove one.")
    return delimiter, number, cells, dict(found)


def _size(cell: str, where: str) -> int:
    text = unicodedata.normalize("NFKC", cell).strip().lstrip("'+")
    if not text:
        raise InputError(f"{where} is empty. Fill it in, or remove the row.")
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", text):
        whole, fraction = text[:-4], text[-3:]
        raise InputError(f"{where} is {text!r}, which could be {whole}{fraction} or about {whole}. Write plain digits.")
    if re.fullmatch(r"[0-9]{1,3}([ '_][0-9]{3})+|[0-9]{1,3}(,[0-9]{3})+\.0+|[0-9]{1,3}(\.[0-9]{3})+,0+", text):
        text = re.sub(r"[.,]0+$|[ '_.,]", "", text)
    if re.fullmatch(r"[0-9]{1,20}([.,][0-9]{0,20})?([eE]\+?[0-9]{1,2})?", text):
        number = float(text.replace(",", "."))
        if number.is_integer() and number <= LARGEST_SIZE:
            return int(number)
    raise InputError(f"{where} is {cell[:40]!r}. A size must be a whole number from 0 to {LARGEST_SIZE:,}.")
