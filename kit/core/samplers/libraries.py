"""Tells from outside whether a process has loaded a library, such as CUDA's driver."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

import psutil

from kit.core.gpu import has_nvml
from kit.core.runners.base import CUDA_DRIVER

from .outside import UNREADABLE


def has_loaded_cuda(process: psutil.Process) -> bool:
    if sys.platform == "win32" and not has_nvml():
        return False  # the driver always brings NVML there, and listing a process's libraries is slow
    with contextlib.suppress(*UNREADABLE):
        return has_loaded(process, CUDA_DRIVER)
    return False


def has_loaded(process: psutil.Process, library: str) -> bool:
    """On Linux, in any version: `libcuda.so.1` is a link to a file such as `libcuda.so.580.65`."""
    if sys.platform == "linux":
        stem, suffix, _ = library.partition(".so")
        return os.fsencode(f"/{stem}{suffix}") in Path(f"/proc/{process.pid}/maps").read_bytes()
    if sys.platform == "win32":
        return any(os.path.basename(region.path).lower() == library for region in process.memory_maps())
    return False  # macOS has no CUDA
