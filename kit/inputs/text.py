"""The text of a file, however a program or a spreadsheet saved it."""

from __future__ import annotations

import codecs
from pathlib import Path

from ..errors import InputError
from ..units import size

SNIFFED_BYTES = 64  # enough to tell UTF-16 from UTF-8
ARCHIVE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip and .xlsx, .xls, gzip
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
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")  # what Excel writes on Windows
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip(END_OF_FILE_MARKS)
    if text.count("\n") > most_rows:
        raise InputError(f"{path.name} is above the limit of {most_rows:,} rows for a {what}. Use a part of it.")
    return text


def _encoding(data: bytes) -> str:
    """Not by charset-normalizer, which takes a log with a terminal's control codes for Chinese in UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Half the bytes of Latin text are zero in UTF-16, and none in UTF-8. A quarter lies between.
    start = data[:SNIFFED_BYTES]
    if start.count(0) <= len(start) // 4:
        return "utf-8-sig"
    if start[0] == 0:
        return "utf-16-be"
    return "utf-16-le"
