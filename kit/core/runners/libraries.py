"""Looks at native libraries without loading them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys


def if_loaded(name: str) -> ctypes.CDLL | None:
    """It never loads one: a GPU's driver takes memory, and would count as being used."""
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        return ctypes.CDLL(name, handle=handle) if (handle := find(name)) else None
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def holds(library: str | os.PathLike[str], text: bytes) -> bool:
    """Whether its file has these bytes anywhere, such as the name of a symbol."""
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
