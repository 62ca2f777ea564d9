"""Probes for the GPU memory of processes that the kit has no code in: a program, or a workload's children."""

from __future__ import annotations

from collections.abc import Collection

import psutil

from kit.core.gpu import NO_GPU, NO_NVML, has_nvml
from kit.core.record.entries import Entry, GpuStatus
from kit.core.record.gauges import GPU, GPU_CHILDREN, GPU_DEVICE, Figures
from kit.core.samplers.libraries import has_loaded_cuda
from kit.core.samplers.tree import Tree

from .nvml import Card, Nvml


class GpuProbes:
    """They ask NVML only once a process has loaded CUDA, so work on the CPU is never charged with a busy GPU."""

    def __init__(self) -> None:
        self._nvml: Nvml | None = None
        self._is_used = False
        self._recorded: GpuStatus | None = None

    def of_program(self, tree: Tree, known: Figures) -> Figures:
        if nvml := self._nvml_for(tree.own):
            used = nvml.bytes_of([process.pid for process in tree.own])
            if used is not None:
                return {GPU: used}
            return _whole_devices(nvml)
        return {}

    def of_children(self, tree: Tree, known: Figures) -> Figures:
        if nvml := self._nvml_for(tree.children):
            used = nvml.bytes_of([child.pid for child in tree.children])
            if used is not None:
                return {GPU_CHILDREN: used}
            if GPU not in known:  # where NVML lists the parent, a child that it leaves out holds nothing
                return _whole_devices(nvml)
        return {}

    def cards(self) -> dict[int, Card]:
        """It is empty until a reading has found that a process loaded CUDA."""
        return self._nvml.cards() if self._nvml else {}

    @property
    def status(self) -> GpuStatus | None:
        """None until a process has loaded CUDA."""
        if not self._is_used:
            return None
        if self._nvml is None:
            return GpuStatus("", NO_NVML, is_used=True)
        if not self._nvml:
            return GpuStatus("", self._nvml.problem or NO_GPU, is_used=True, advice=self._nvml.advice)
        return GpuStatus(self._nvml.name, self._nvml.problem, is_used=True, advice=self._nvml.advice)

    def take_entries(self) -> list[Entry]:
        """The status, if it has changed since this was last called."""
        status = self.status
        if status is None or status == self._recorded:
            return []
        self._recorded = status
        return [status]

    def _nvml_for(self, processes: Collection[psutil.Process]) -> Nvml | None:
        if not self._is_used and any(has_loaded_cuda(process) for process in processes):
            self._is_used = True
            if has_nvml():
                self._nvml = Nvml()
                self._nvml.choose(None)
        return self._nvml


def _whole_devices(nvml: Nvml) -> Figures:
    used = nvml.bytes_of_devices()
    if used is None:
        return {}
    return {GPU_DEVICE: used}
