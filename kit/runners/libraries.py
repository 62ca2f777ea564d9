"""Native libraries that a process has loaded already."""

from __future__ import annotations

import ctypes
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
