"""Probes for the GPU memory of processes that the kit has no code in: a program, or a workload's children."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Collection
from pathlib import Path

import psutil

from kit.core.record.entries import Entry, GpuStatus
from kit.core.record.gauges import GPU, GPU_CHILDREN, GPU_DEVICE, Figures
from kit.core.runners.base import CUDA_DRIVER
from kit.core.samplers.outside import UNREADABLE
from kit.core.samplers.tree import Tree

from .nvml import NO_GPU, NO_NVML, Card, Nvml, has_nvml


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
