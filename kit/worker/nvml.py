"""GPU memory, from NVML. A figure that is unknown is None, never zero."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from typing import Any

from ..runners.base import CUDA_DRIVER


class Nvml:
    """`gpu` is this process's own figure. Where there is none, `gpu_device` is the whole device's."""

    def __init__(self) -> None:
        self._devices: list[Any] = []
        self.problem = ""
        self.name = ""
        try:
            import pynvml
        except ImportError:
            self.problem = "nvidia-ml-py is not installed"
            return
        self._nvml = pynvml
        self._processes = pynvml.nvmlDeviceGetComputeRunningProcesses_v3
        with self._noting_errors():
            pynvml.nvmlInit()
            self._devices = [pynvml.nvmlDeviceGetHandleByIndex(k) for k in range(pynvml.nvmlDeviceGetCount())]

    def __bool__(self) -> bool:
        return bool(self._devices)

    def choose(self, pci_id: str | None) -> None:
        """By its PCI id, because NVML and CUDA number the devices differently."""
        if self._devices:
            with self._noting_errors():
                if pci_id:
                    self._devices = [self._nvml.nvmlDeviceGetHandleByPciBusId(pci_id)]
                names = ", ".join(str(self._nvml.nvmlDeviceGetName(device)) for device in self._devices)
                self.name = f"{names}, driver {self._nvml.nvmlSystemGetDriverVersion()}"

    def figures(self) -> dict[str, int | None]:
        own = whole = None
        with self._noting_errors():
            # A process is listed once it has a context. In a container it may have another id there, or none.
            used = [p.usedGpuMemory for device in self._devices for p in self._listed(device) if p.pid == os.getpid()]
            own = sum(used) if used and all(used) else None
            if own is None and len(self._devices) == 1 and _uses_cuda():
                whole = self._nvml.nvmlDeviceGetMemoryInfo(self._devices[0]).used
        return {"gpu": own, "gpu_device": whole}

    def _listed(self, device: Any) -> list[Any]:
        nvml = self._nvml
        try:
            return list(self._processes(device))
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_NoPermission):
            return []
        except nvml.NVMLError_FunctionNotFound:
            older = getattr(nvml, "nvmlDeviceGetComputeRunningProcesses_v2", None)  # some drivers lack the newer call
            self._processes = older if older and self._processes is not older else lambda device: []
            return self._listed(device)

    @contextlib.contextmanager
    def _noting_errors(self) -> Any:
        try:
            yield
        except self._nvml.NVMLError as error:
            self.problem = f"NVML said: {error}"


def has_nvml() -> bool:
    try:
        ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def _uses_cuda() -> bool:
    """Without this, other people's work on the GPU would be charged to a workload that never touches it."""
    try:
        ctypes.CDLL(CUDA_DRIVER, getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return True
