"""The machine that a run is made on."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from pathlib import Path

import psutil

from ..record.header import Machine

# These decide which kernels a runtime generates, and some leaks come with just one of them.
CPU_FEATURES = re.compile(r"\b(?:avx2|avx512f|avx512_bf16|amx_tile|sve)\b")
# Variables that change how memory is used, and are inherited without the user thinking of them.
RELEVANT = re.compile(r"MALLOC_|GLIBC_TUNABLES|OMP_|ONEDNN_|DNNL_|MKL_|OPENBLAS_|TBB_|CUDA_(VISIBLE|MODULE)|OPENCV_")


def describe() -> Machine:
    cpu, info = platform.processor(), ""
    with contextlib.suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
    if name := re.search(r"^model name\s*: (.*)", info, re.MULTILINE):
        cpu = name[1]
    return Machine(
        system=f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}",
        libc=" ".join(platform.libc_ver()).strip(),
        cpu=cpu,
        cpu_features=sorted(set(CPU_FEATURES.findall(info))),
        cores=os.cpu_count(),
        memory=psutil.virtual_memory().total,
    )


def inherited_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if RELEVANT.match(name)}


def free_memory() -> int:
    """Free memory, which inside a container is what its limit leaves."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        left = int((group / "memory.max").read_text())
        if held := re.search(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE):
            left -= int(held[1])
        free = min(free, left)
    return int(free)
