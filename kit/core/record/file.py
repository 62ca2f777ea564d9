"""A recording on disk: lines in a gzip stream that is flushed after each, so that a crash loses nothing."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kit.core.errors import InputError
from kit.core.saving import create
from kit.core.units import GiB, KiB, MiB, size
from kit.core.wording import option

from . import format
from .entries import End, Entry, Note, Reading, Steps
from .header import Header
from .recording import Recording
from .words import Phase

LARGEST, LARGEST_ENTRY = 2 * GiB, 64 * MiB  # unpacked; a step takes about 80 bytes
CHUNK = 4 * KiB  # small, so that damage costs little and a chunk unpacks to 4 MiB at most
GZIP, GZIP_MAGIC = 16 + zlib.MAX_WBITS, b"\x1f\x8b"
QUICK_PACKING = 3  # the run shares its cores with the writer


class DiskError(Exception):
    pass


class Writer:
    """Appends to a new file, and keeps the same entries in memory for the experiment to steer by."""

    def __init__(self, path: Path, header: Header, overwrite: bool) -> None:
        self.path = path
        self.recording = Recording(header)
        # What is overwritten is only set aside until something is measured, in case the run is refused or called off.
        self._replaced: Path | None = None
        if overwrite and path.is_file():
            self._replaced = path.rename(path.with_name(f".{path.name}.replaced"))
        self._file = create(path, overwrite)
        self._packer = zlib.compressobj(QUICK_PACKING, wbits=GZIP)
        try:
            self._write(format.header_line(header))
        except DiskError as error:
            self.discard()
            raise InputError(str(error)) from None

    @property
    def can_put_back(self) -> bool:
        """Whether `discard` would bring back a file that was overwritten."""
        return self._replaced is not None

    def add(self, entry: Entry) -> None:
        self.recording.add(entry)
        self._write(format.entry_line(entry))
        if self._replaced and _is_a_result(entry):
            self._replaced.unlink()
            self._replaced = None

    def _write(self, line: bytes) -> None:
        self._put(self._packer.compress(line) + self._packer.flush(zlib.Z_SYNC_FLUSH))

    def _put(self, data: bytes) -> None:
        while data and not self._file.closed:
            try:
                data = data[self._file.write(data) :]
            except OSError as error:
                self._file.close()  # nothing after a gap could be read
                raise DiskError(
                    f"{self.path.name} could not be written ({error.strerror}). "
                    f"Free some space, or choose another place with {option('out')}."
                ) from None

    def close(self) -> None:
        self._put(self._packer.flush())
        self._file.close()

    def discard(self) -> None:
        """Nothing was measured, so leave the name free for the next try."""
        self._file.close()
        if self.path.is_file():
            self.path.unlink()
        if self._replaced:
            self._replaced.rename(self.path)


def _is_a_result(entry: Entry) -> bool:
    if isinstance(entry, Reading):
        return entry.phase not in (Phase.IMPORT, Phase.LOAD)
    return isinstance(entry, Steps | End)


def read(path: Path) -> Recording:
    """Everything up to the last whole entry. Nothing in the file is ever run."""
    try:
        with open(path, "rb") as file:
            lines = (line for line in _lines(file, path) if line.strip())
            recording = Recording(_read_header(next(lines, b""), path))
            _read_entries(lines, recording)
            return recording
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def _read_header(line: bytes, path: Path) -> Header:
    try:
        return format.parse_header(line)
    except format.LaterVersion as version:
        message = f"{path} has format version {version}, which is newer than this kit. Upgrade the kit."
    except format.MALFORMED:
        message = f"{path} is not a recording. Choose a file that a run wrote, which ends in .recording."
    raise InputError(message)


def _read_entries(lines: Iterator[bytes], recording: Recording) -> None:
    for number, line in enumerate(lines, 2):
        try:
            if entry := format.parse_entry(line):
                recording.add(entry)
        except format.MALFORMED:
            if line.endswith(b"\n"):  # otherwise it was still being written
                recording.add(
                    Note(f"Entry {number} of the recording is damaged. Only the entries before it were read.")
                )
            return


def _lines(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """Each with its newline, which the last may lack."""
    pending = bytearray()
    total = 0
    for data in _unpacked(file):
        total += len(data)
        pending += data
        if max(total, os.fstat(file.fileno()).st_size) > LARGEST or len(pending) > LARGEST_ENTRY:
            raise InputError(
                f"{path} is too large to be a recording: the limit is {size(LARGEST)} unpacked, "
                f"and {size(LARGEST_ENTRY)} for one entry."
            )
        if b"\n" in data:
            *whole, pending = pending.split(b"\n")
            yield from (bytes(line) + b"\n" for line in whole)
    yield bytes(pending)


def _unpacked(file: BinaryIO) -> Iterator[bytes]:
    """A recording that somebody unpacked opens as well."""
    is_packed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    file.seek(0)
    unpacker = zlib.decompressobj(GZIP)
    while chunk := file.read(CHUNK):
        if is_packed:
            try:
                chunk = unpacker.decompress(chunk)
            except zlib.error:
                return
        yield chunk
