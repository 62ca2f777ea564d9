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
OBJECT, FUNCTION, THREAD_LOCAL, INDIRECT_FUNCTION = 1, 2, 6, 10  # types of symbol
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


class Symbols:
    def __init__(self, table: np.ndarray, names: bytes) -> None:
        self._table, self._names = table[np.argsort(table["start"], kind="stable")], names

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """A number for each, or -1 unless a symbol covers it. The nearest one before it would blame a bystander."""
        table, offsets = self._table, offsets.astype("u8")
        if not len(table):
            return np.full(len(offsets), -1)
        at = np.searchsorted(table["start"], offsets, "right") - 1
        return np.where(offsets - table["start"][at] < table["size"][at], at, -1)

    def name(self, number: int) -> str:
        if number < 0:
            return ""
        start = int(self._table["name"][number])
        name = self._names[start : self._names.find(b"\0", start)].decode(errors="replace").partition("@")[0]
        return (name.startswith("_Z") and demangled(name)) or name

    def start_of(self, name: str) -> int | None:
        places = [found.start() for found in re.finditer(name.encode() + rb"[\0@]", self._names)]
        return next(iter(self._table["start"][np.isin(self._table["name"], places)].tolist()), None)


class Globals(NamedTuple):
    """A stretch of a library's variables."""

    library: Library
    start: int
    end: int
    origin: int  # from which their symbols count
    are_thread_local: bool = False

    def symbols_at(self, addresses: np.ndarray) -> np.ndarray:
        return self.library.symbols(self.are_thread_local).at(addresses - self.origin)

    def name(self, symbol: int) -> str:
        return self.library.symbols(self.are_thread_local).name(symbol)


class Library:
    """Or a program."""

    def __init__(self, path: str, parts: list[Mapping]) -> None:
        self.name, self.path, self.parts = os.path.basename(path), path, parts

    @functools.cached_property
    def _file(self) -> _File:
        try:
            return _file_at(self.path, os.stat(self.path).st_mtime_ns)
        except (OSError, ELFError):
            return _File("")

    @property
    def _bias(self) -> int:
        return self.parts[0].start - self._file.start

    @property
    def _has_stale_words(self) -> bool:
        """The interpreter's and the C library's globals are full of them."""
        return bool(INTERPRETER.search(self.name)) or self.name.startswith(("libc.so", "ld-", "ledger.so"))

    @property
    def globals(self) -> list[Globals]:
        if self._has_stale_words:
            return []
        return [Globals(self, start + self._bias, end + self._bias, self._bias) for start, end in self._file.data]

    def thread_locals_at(self, start: int) -> list[Globals]:
        if self._has_stale_words:
            return []
        return [Globals(self, start, start + self._file.thread_local_size, start, are_thread_local=True)]

    def symbols(self, thread_local: bool = False) -> Symbols:
        return _symbols(self._file, thread_local)

    def function_at(self, address: int) -> str:
        symbols = self.symbols()
        return symbols.name(symbols.at(np.array([address - self._bias]))[0])

    def address_of(self, name: str) -> int | None:
        start = self.symbols().start_of(name)
        return None if start is None else start + self._bias

    def read(self, address: int, length: int) -> bytes:
        """As the file has it."""
        for part in self.parts:
            if part.start <= address < part.end:
                with contextlib.suppress(OSError), open(self.path, "rb") as file:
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

    def address_of(self, symbol: str, file_prefix: str) -> int | None:
        return next((library.address_of(symbol) for library in self if library.name.startswith(file_prefix)), None)


class _File:
    def __init__(self, path: str) -> None:
        self.path, self.start, self.data, self.thread_local_size = path, 0, [], 0
        if path:
            with open(path, "rb") as file:
                elf = ELFFile(file)
                file.seek(elf["e_phoff"])  # its own list of segments would read every section too
                headers = [elf.structs.Elf_Phdr.parse_stream(file) for _ in range(elf["e_phnum"])]
            loaded = [header for header in headers if header.p_type == "PT_LOAD"]
            # By the first alone. In a wheel's library, those that were added later lie elsewhere in the file.
            self.start = loaded[0].p_vaddr - loaded[0].p_offset if loaded else 0
            self.data = [(each.p_vaddr, each.p_vaddr + each.p_memsz) for each in loaded if each.p_flags & WRITABLE]
            self.thread_local_size = sum(header.p_memsz for header in headers if header.p_type == "PT_TLS")


@functools.lru_cache(512)
def _symbols(of: _File, thread_local: bool) -> Symbols:
    """A stripped file has only those that it exports."""
    table, names = np.empty(0, SYMBOL), b""
    with contextlib.suppress(OSError, ELFError, ValueError), open(of.path, "rb") as file:
        elf = ELFFile(file)
        if section := elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym"):
            table, names = np.frombuffer(section.data(), SYMBOL), elf.get_section(section["sh_link"]).data()
    types = [THREAD_LOCAL] if thread_local else [OBJECT, FUNCTION, INDIRECT_FUNCTION]
    return Symbols(table[(table["size"] > 0) & np.isin(table["info"] & 15, types)], names)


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
