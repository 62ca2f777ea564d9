"""The files that a process has mapped, and the names in them: of functions, of globals and of C++ classes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

SYMBOL = np.dtype([("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("start", "u8"), ("size", "u8")])
OBJECT, FUNCTION, INDIRECT_FUNCTION = 1, 2, 10  # types of symbol
WRITABLE = 2
MANGLED = re.compile(r"[\w$.]{2,1000}", re.ASCII)
INTERPRETER = re.compile(r"libpython|libffi|_ctypes\.|^python[\d.]*$")


class Mapping(NamedTuple):
    start: int
    end: int
    rights: str
    offset: int  # in its file
    path: str


def mappings(pid: int, of: str = "") -> list[Mapping]:
    """All of them, or those of one file."""
    found = []
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n")[:-1]:
        if of not in line:
            continue
        span, rights, offset, _device, _inode, *path = line.split(maxsplit=5)
        start, end = (int(place, 16) for place in span.split("-"))
        found.append(Mapping(start, end, rights, int(offset, 16), "".join(path)))
    return found


class Library:
    """Or a program."""

    def __init__(self, path: str, parts: list[Mapping]) -> None:
        self.name, self._path, self.parts = os.path.basename(path), path, parts

    @functools.cached_property
    def _file(self) -> _File:
        try:
            return _file_at(self._path, os.stat(self._path).st_mtime_ns)
        except (OSError, ELFError):
            return _File("")

    @property
    def _bias(self) -> int:
        return self.parts[0].start - self._file.start

    @property
    def data(self) -> list[range]:
        """Where its globals lie. Those of the interpreter and of the C library are full of stale words."""
        if INTERPRETER.search(self.name) or self.name.startswith(("libc.so", "ld-", "ledger.so")):
            return []
        return [range(start + self._bias, end + self._bias) for start, end in self._file.data]

    def symbols_at(self, addresses: np.ndarray) -> np.ndarray:
        """A number for each, or -1 unless a symbol covers it. The nearest one before it would blame a bystander."""
        table, _ = self._file.symbols
        if not len(table):
            return np.full(len(addresses), -1)
        addresses = addresses.astype("u8") - np.uint64(self._bias)
        at = np.searchsorted(table["start"], addresses, "right") - 1
        return np.where(addresses - table["start"][at] < table["size"][at], at, -1)

    def symbol(self, number: int) -> str:
        table, names = self._file.symbols
        if number < 0:
            return ""
        start = int(table["name"][number])
        name = names[start : names.find(b"\0", start)].decode(errors="replace").partition("@")[0]
        return (name.startswith("_Z") and demangled(name)) or name

    def read(self, address: int, length: int) -> bytes:
        """As the file has it."""
        for part in self.parts:
            if part.start <= address < part.end:
                with contextlib.suppress(OSError), open(self._path, "rb") as file:
                    file.seek(part.offset + address - part.start)
                    return file.read(length)
        return b""


class Libraries(list[Library]):
    def __init__(self, pid: int, regions: list[Mapping]) -> None:
        self.root = f"/proc/{pid}/root"
        with contextlib.suppress(OSError):
            if os.path.samefile(self.root, "/"):  # then they can be read after it has ended
                self.root = ""
        of_code = dict.fromkeys(region.path for region in regions if "x" in region.rights and region.path[:1] == "/")
        super().__init__(Library(self.root + path, [each for each in regions if each.path == path]) for path in of_code)

    def holding(self, address: int) -> Library | None:
        return next((library for library in self if library.parts[0].start <= address < library.parts[-1].end), None)


class _File:
    def __init__(self, path: str) -> None:
        self._path, self.start, self.data = path, 0, []
        if path:
            with open(path, "rb") as file:
                elf = ELFFile(file)
                file.seek(elf["e_phoff"])  # its own list of segments would read every section too
                headers = [elf.structs.Elf_Phdr.parse_stream(file) for _ in range(elf["e_phnum"])]
            loaded = [header for header in headers if header.p_type == "PT_LOAD"]
            self.start = min((header.p_vaddr - header.p_offset for header in loaded), default=0)
            self.data = [(each.p_vaddr, each.p_vaddr + each.p_memsz) for each in loaded if each.p_flags & WRITABLE]

    @functools.cached_property
    def symbols(self) -> tuple[np.ndarray, bytes]:
        """In order of address, and their names. A stripped file has only those that it exports."""
        with contextlib.suppress(OSError, ELFError, ValueError), open(self._path, "rb") as file:
            elf = ELFFile(file)
            if section := elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym"):
                table = np.frombuffer(section.data(), SYMBOL)
                table = table[np.isin(table["info"] & 15, (OBJECT, FUNCTION, INDIRECT_FUNCTION)) & (table["size"] > 0)]
                return table[np.argsort(table["start"], kind="stable")], elf.get_section(section["sh_link"]).data()
        return np.empty(0, SYMBOL), b""


@functools.lru_cache(512)
def _file_at(path: str, changed: int) -> _File:
    return _File(path)


def demangled(name: str) -> str:
    """Empty unless it is a mangled name."""
    if not MANGLED.fullmatch(name):
        return ""
    library = _cpp_library()
    made = library["__cxa_demangle"]
    made.restype = ctypes.c_void_p
    place = made(name.encode(), None, None, None)
    text = ctypes.string_at(place).decode() if place else ""
    ctypes.CDLL(None).free(ctypes.c_void_p(place))
    return re.sub(r"\(anonymous namespace\)::|__cxx11::|\[abi:\w+\]", "", text)


@functools.cache
def _cpp_library() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")  # which numpy needs too
