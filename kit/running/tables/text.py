"""The text of a file, however a program or a spreadsheet saved it."""

from __future__ import annotations

import re
from pathlib import Path

import charset_normalizer

from kit.core.errors import InputError
from kit.core.units import size

ARCHIVE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip and .xlsx, .xls, gzip
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")  # `docker stats` writes these even into a file
END_OF_FILE_MARKS = "\x1a\0"  # DOS's mark, and padding


def read_text(path: Path, what: str, largest: int, most_rows: int) -> str:
    """The text, with plain newlines. `what` is the file's name in messages, such as "trace"."""
    try:
        if path.stat().st_size > largest:
            raise InputError(f"{path.name} is above the limit of {size(largest)} for a {what}. Use a part of it.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"The {what} {path} cannot be read ({error.strerror}). Check the path.") from None
    if data.startswith(ARCHIVE_STARTS):
        raise InputError(f"{path.name} is a spreadsheet or an archive. Save the {what} as CSV.")
    readings = charset_normalizer.from_bytes(TERMINAL_CODE.sub(b"", data), cp_isolation=ENCODINGS)
    if not readings:
        raise InputError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save the {what} in one of those.")
    text = str(min(readings, key=lambda reading: reading.encoding != "utf_8"))
    text = text.replace("\ufeff", "")  # each of several joined files may have a byte order mark
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip(END_OF_FILE_MARKS)
    if text.count("\n") > most_rows:
        raise InputError(f"{path.name} is above the limit of {most_rows:,} rows for a {what}. Use a part of it.")
    return text
