"""The hook for the GPU: the signs that one may be in use, and the code to load once there is such a sign."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from .lazy import LazyTable
from .runners.base import CUDA_DRIVER
from .runners.libraries import if_loaded

NVML_LIBRARY = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
NO_NVML, NO_GPU = "NVIDIA's management library was not found", "NVML lists no GPU"

GPU_CODE: LazyTable[Any] = LazyTable(
    {
        "cap": ".extensions.gpu.cap:NvmlCap",
        "nvml": ".extensions.gpu.nvml:Nvml",
        "pools": ".extensions.gpu.pools",
        "probes": ".extensions.gpu.probes:GpuProbes",
    }
)


def has_nvml() -> bool:
    try:
        ctypes.CDLL(NVML_LIBRARY)
    except OSError:
        return False
    return True


def uses_cuda() -> bool:
    """Without this, other people's work on the GPU would be charged to a workload that never touches it."""
    return if_loaded(CUDA_DRIVER) is not None
