"""GPU memory, from NVML. A figure that is unknown is None, never zero."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ...core.wording import option

ASK_FOR_ACCESS = (
    "Run it as a user who may read the GPU, so that `nvidia-smi` shows its memory. Under MIG, the process or its "
    "container must be given an instance, which `nvidia-smi -L` then lists."
)


class Card(NamedTuple):
    """The memory of one GPU, or of one MIG instance, at one moment."""

    used: int
    free: int
    by_process: dict[int, int | None]

    def held_by(self, pids: Collection[int]) -> int:
        return sum(self.by_process.get(pid) or 0 for pid in pids)


class Nvml:
    """`gpu` is this process's own figure. Where there is none, `gpu_device` is that of the whole devices.

    Starting NVML can load CUDA's driver. From then on, `uses_cuda` says nothing about the rest of this process.
    """

    def __init__(self) -> None:
        self._devices: list[Any] = []
        self.problem = ""
        self.advice = ""  # for that problem, where its cause is known
        self.name = ""
        try:
            import pynvml
        except ImportError:
            self.problem = "nvidia-ml-py is not installed"
            self.advice = (
                f"Install nvidia-ml-py in the environment that is measured, or add it with {option('requirements')}."
            )
            return
        self._nvml = pynvml
        self._list_processes = pynvml.nvmlDeviceGetComputeRunningProcesses_v3
        with self._noting_errors():
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with self._noting_errors():  # one that cannot be read must not blind the kit to the others
                    for device in self._parts_of(pynvml.nvmlDeviceGetHandleByIndex(index)):
                        self._processes_on(device)
                        self._devices.append(device)

    def __bool__(self) -> bool:
        return bool(self._devices)

    def choose(self, pci_id: str | None) -> None:
        """By its PCI id, because NVML and CUDA number the devices differently."""
        if self._devices:
            with self._noting_errors():
                if pci_id:
                    self._devices = self._parts_of(self._nvml.nvmlDeviceGetHandleByPciBusId(pci_id))
                names = ", ".join(str(self._nvml.nvmlDeviceGetName(device)) for device in self._devices)
                self.name = f"{names}, driver {self.driver()}"

    def driver(self) -> str:
        """Its version, if that can be read."""
        if self._devices:
            with self._noting_errors():
                return str(self._nvml.nvmlSystemGetDriverVersion())
        return ""

    def bytes_of(self, pids: Collection[int]) -> int | None:
        """Of other processes together."""
        with self._noting_errors():
            return self._bytes_of(pids)
        return None

    def bytes_of_devices(self) -> int | None:
        with self._noting_errors():
            return self._bytes_of_devices()
        return None

    def cards(self) -> dict[int, Card]:
        """Those that can be read now, each under a number that stays the same."""
        cards = {}
        for number, device in enumerate(self._devices):
            with self._noting_errors():
                memory = self._nvml.nvmlDeviceGetMemoryInfo(device)
                by_process = {process.pid: process.usedGpuMemory for process in self._processes_on(device)}
                cards[number] = Card(memory.used, memory.free, by_process)
        return cards

    def figures(self) -> dict[str, int | None]:
        own = None
        whole = None
        if not self._devices:
            return {"gpu": own, "gpu_device": whole}
        with self._noting_errors():
            own = self._bytes_of([os.getpid()])
            if own is None:
                whole = self._bytes_of_devices()
        return {"gpu": own, "gpu_device": whole}

    def _parts_of(self, device: Any) -> list[Any]:
        """Its MIG instances, or else itself. A GPU that is split so answers only to a privileged user."""
        nvml = self._nvml
        try:
            places = nvml.nvmlDeviceGetMaxMigDeviceCount(device)
        except nvml.NVMLError:
            return [device]
        instances = []
        for place in range(places):
            with contextlib.suppress(nvml.NVMLError):  # the place is empty, or another container's
                instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(device, place))
        return instances or [device]

    def _bytes_of_devices(self) -> int:
        return sum(self._nvml.nvmlDeviceGetMemoryInfo(device).used for device in self._devices)

    def _bytes_of(self, pids: Collection[int]) -> int | None:
        # A process is listed once it has a context. In a container it may have another id there, or none.
        used = []
        for device in self._devices:
            for process in self._processes_on(device):
                if process.pid in pids:
                    used.append(process.usedGpuMemory)
        if not used or not all(used):  # some drivers list a process without its figure
            return None
        return sum(used)

    def _processes_on(self, device: Any) -> list[Any]:
        nvml = self._nvml
        if self._list_processes is None:
            return []
        try:
            return list(self._list_processes(device))
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_NoPermission):
            return []
        except nvml.NVMLError_FunctionNotFound:
            # Some drivers lack the newer call, and some the older one too.
            older = getattr(nvml, "nvmlDeviceGetComputeRunningProcesses_v2", None)
            if self._list_processes is older:
                self._list_processes = None
            else:
                self._list_processes = older
            return self._processes_on(device)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except self._nvml.NVMLError as error:
            self.problem = f"NVML said: {error}"
            self.advice = ASK_FOR_ACCESS if isinstance(error, self._nvml.NVMLError_NoPermission) else ""
