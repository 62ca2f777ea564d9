"""The recording: gzip-compressed JSON lines, flushed entry by entry. docs/recording-format.md describes it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .errors import InputError
from .request import Request
from .units import GiB, MiB, size

FORMAT, VERSION = "leak-or-cache", 1
LARGEST, LARGEST_ENTRY = 2 * GiB, 64 * MiB  # unpacked; a step takes about 80 bytes
TEXT_COLUMNS = ("shape", "outputs")
MAKE_ROOM = "Free some space, or choose another place with --out."
GZIP = 16 + zlib.MAX_WBITS

Entry = dict[str, Any]


@dataclass
class Process:
    """What one worker measured. A recording has the main one, and perhaps a control with the caches off."""

    info: Entry
    readings: list[Entry] = field(default_factory=list)
    phases: dict[str, Entry] = field(default_factory=dict)  # how each finished phase ended
    items: dict[int, list[Any]] = field(default_factory=dict)  # how a model's early inputs were made
    gpu: dict[str, str] = field(default_factory=dict)  # the device, and any problem in reading it
    count: int = 0
    _batches: list[tuple[str, dict[str, np.ndarray]]] = field(default_factory=list)
    _joined: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)
    _inputs: set[int] = field(default_factory=set)
    _sightings: dict[object, int] = field(default_factory=dict)
    _unsettled: int = 0

    def add_steps(self, phase: str, given: dict[str, list[Any]]) -> None:
        inputs = given["input"]
        columns = {name: np.array(values, object if name in TEXT_COLUMNS else float) for name, values in given.items()}
        if "nanoseconds" not in columns or any(values.shape != (len(inputs),) for values in columns.values()):
            raise ValueError("columns are missing, or differ in length")
        if not (np.isfinite(columns["input"]).all() and np.isfinite(columns["nanoseconds"]).all()):
            raise ValueError("a step lacks its input or its time")
        if any(not isinstance(text, str) for name in TEXT_COLUMNS for text in set(given.get(name, ()))):
            raise ValueError("a shape is not text")

        # Work counts as a repeat from its third sighting, because runtimes also allocate on the second.
        keys = given.get("shape", inputs)
        sightings, seen, known = [], self._sightings, self._inputs
        for i, key in zip(
            inputs, zip(keys, given["outputs"], strict=True) if "outputs" in given else keys, strict=True
        ):
            before = seen.get(key, 0)
            seen[key] = before + 1
            sightings.append(before)
            if before < 2 or i not in known:
                self._unsettled += 1
                known.add(i)
        columns["sighting"] = np.array(sightings, float)
        self._batches.append((phase, columns))
        self.count += len(inputs)

    def add_reading(self, entry: Entry) -> None:
        for name, value in entry.items():
            if not (isinstance(value, str) if name in ("phase", "after") else _is_number(value)):
                raise ValueError(f"{name} cannot be {value!r}")
        if not {"phase", "after", "time", "rss"} <= entry.keys():
            raise ValueError("a reading is incomplete")
        so_far = {"step": self.count, "inputs": len(self._inputs), "shapes": len(self._sightings)}
        self.readings.append({**entry, **so_far, "unsettled": self._unsettled})

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, columns in self._batches for name in columns))

    def column(self, name: str) -> np.ndarray:
        """One value for each step; NaN, or empty text, where it was not measured."""
        if name == "live":
            return self.column("allocated") - self.column("freed")
        text = name in (*TEXT_COLUMNS, "phase")
        done, values = self._joined.get(name, (0, np.empty(0, object if text else float)))
        batches = self._batches[done:]
        if batches:
            parts = [values]
            for phase, columns in batches:
                filler = phase if name == "phase" else "" if text else np.nan
                parts.append(columns[name] if name in columns else np.full(len(columns["input"]), filler, values.dtype))
            values = np.concatenate(parts)
            self._joined[name] = (done + len(batches), values)
        return values

    def select(self, phase: str | None = None, after: str | None = None) -> list[Entry]:
        return [r for r in self.readings if phase in (None, r["phase"]) and after in (None, r["after"])]

    def peak(self, readings: list[Entry] | None = None) -> int:
        """The true peak of RSS by then, or failing that the highest that was read."""
        return max((int(r.get("peak") or r["rss"]) for r in readings or self.readings), default=0)

    def first(self, after: str) -> Entry | None:
        return next((reading for reading in self.readings if reading["after"] == after), None)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 2**63


class Recording:
    def __init__(self, header: Entry) -> None:
        self.header = header
        self.request = Request.of(**header["request"])
        self.plan: Entry = {**header["plan"]}
        self.machine: Entry = {**header["machine"]}
        self.processes: list[Process] = []
        self.notes: list[str] = []
        self.owners: list[Entry] = []
        self.fingerprint: list[Any] | None = None
        self.end: Entry | None = None

    @property
    def main(self) -> Process:
        return self.processes[0] if self.processes else Process({})

    @property
    def control(self) -> Process | None:
        return self.processes[1] if len(self.processes) > 1 else None

    def add(self, kind: str, entry: Entry) -> None:
        if kind == "process":
            self.processes.append(Process({**entry, "versions": dict(entry.get("versions", {}))}))
        elif kind == "steps":
            self.processes[-1].add_steps(str(entry["phase"]), entry["columns"])
        elif kind == "reading":
            self.processes[-1].add_reading(entry)
        elif kind == "phase":
            self.processes[-1].phases[str(entry["phase"])] = {**entry, "ended": str(entry["ended"])}
        elif kind == "items":
            self.processes[-1].items.update({int(item[0]): item[1:] for item in entry["items"]})
        elif kind == "gpu":
            self.processes[-1].gpu = {name: str(entry[name]) for name in ("device", "problem")}
        elif kind == "fingerprint":
            self.fingerprint = list(entry["outputs"])
        elif kind == "note":
            self.notes.append(str(entry["text"]))
        elif kind == "owner":
            stacks = [
                {**stack, "name": str(stack["name"]), "bytes": float(stack["bytes"])} for stack in entry["stacks"]
            ]
            self.owners.append({"kind": str(entry["kind"]), "per": entry["per"], "stacks": stacks})
        elif kind == "end":
            self.end = {"how": str(entry["how"]), "detail": str(entry["detail"]), "seconds": float(entry["seconds"])}
            self.end["complete"] = bool(entry.get("complete")) or entry["how"] == "finished"
        # Other kinds come from a later release, and are safe to pass over.


class Writer:
    """Appends to a new file, and keeps the same entries in memory for the experiment to steer by."""

    def __init__(self, path: Path, header: Entry, overwrite: bool) -> None:
        self.path = path
        self.recording = Recording(header)
        # What is overwritten is only set aside until the first step, in case the run is refused.
        self._replaced = path.rename(path.with_name(f".{path.name}.replaced")) if overwrite and path.is_file() else None
        self._file = create(path, overwrite)
        self._packer = zlib.compressobj(3, wbits=GZIP)
        try:
            self._write({"format": FORMAT, "version": VERSION, **header})
        except DiskError as error:
            self.discard()
            raise InputError(str(error)) from None

    def add(self, kind: str, /, **entry: Any) -> None:
        self.recording.add(kind, entry)
        self._write({"type": kind, **entry})
        if self._replaced and kind in ("steps", "end"):
            self._replaced.unlink()
            self._replaced = None

    def _write(self, entry: Entry) -> None:
        line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
        self._put(self._packer.compress(line) + self._packer.flush(zlib.Z_SYNC_FLUSH))

    def _put(self, data: bytes) -> None:
        while data and not self._file.closed:
            try:
                data = data[self._file.write(data) :]
            except OSError as error:
                self._file.close()  # nothing after a gap could be read
                raise DiskError(f"{self.path.name} could not be written ({error.strerror}). {MAKE_ROOM}") from None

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


class DiskError(Exception):
    pass


def create(path: Path, overwrite: bool) -> BinaryIO:
    """Open a file for the user, without replacing one unasked."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, "wb" if overwrite else "xb", buffering=0)
    except OSError as error:
        refuse_existing(path, overwrite)
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another place.") from None


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file inside it.") from None
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or overwrite it with --force.") from None


def read(path: Path) -> Recording:
    """Everything up to the last whole entry. Nothing in the file is ever run."""
    try:
        with open(path, "rb") as file:
            return _parse(_lines(file, path), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def _parse(lines: Iterator[bytes], path: Path) -> Recording:
    first = next(lines, b"")
    try:
        header = json.loads(first)
        version = int(header["version"]) if header["format"] == FORMAT else 0
        recording = Recording(header) if version == VERSION else None
    except MALFORMED:
        version, recording = 0, None
    if version > VERSION:
        raise InputError(f"{path} has format version {version}, which is newer than this kit. Upgrade the kit.")
    if recording is None:
        raise InputError(f"{path} is not a recording. Make one with `python -m kit run TARGET --out FILE`.")
    for number, line in enumerate(lines, 2):
        try:
            entry = json.loads(line)
            recording.add(entry.pop("type"), entry)
        except MALFORMED:
            recording.notes.append(f"Entry {number} of the recording is damaged. Only the entries before it were read.")
            break
    return recording


def _lines(file: BinaryIO, path: Path) -> Iterator[bytes]:
    # A recording that somebody unpacked opens as well.
    unpacker = zlib.decompressobj(GZIP) if file.read(2) == b"\x1f\x8b" else None
    file.seek(0)
    pending, total = bytearray(), 0
    while chunk := file.read(1 << 12):  # small, so that damage costs little and a chunk unpacks to 4 MiB at most
        try:
            data = unpacker.decompress(chunk) if unpacker else chunk
        except zlib.error:
            return
        total += len(data)
        pending += data
        if total > LARGEST or len(pending) > LARGEST_ENTRY or os.fstat(file.fileno()).st_size > LARGEST:
            raise InputError(
                f"{path} is too large to be a recording: the limit is {size(LARGEST)} unpacked, "
                f"and {size(LARGEST_ENTRY)} for one entry."
            )
        if b"\n" in data:
            *whole, pending = pending.split(b"\n")
            yield from map(bytes, whole)
