"""Which remedies are worth trying on a run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from ctypes.util import find_library

from kit.core.evidence.runtimes import is_in_a_runtime
from kit.core.record.gauges import GPU_RESERVED
from kit.core.record.header import ModelFacts
from kit.core.run import Run
from kit.core.runners import BACKENDS, torch
from kit.core.runners.base import Remedy
from kit.running.inputs.schedules import USUAL_BUCKETS

TRIM = Remedy("trim after each call", 'ctypes.CDLL("libc.so.6").malloc_trim(0)  # after each call', {"trim": True})
FEWER_ARENAS = Remedy.by_variables("fewer malloc arenas", MALLOC_ARENA_MAX="2")
FIXED_MMAP_THRESHOLD = Remedy.by_variables("fixed mmap threshold", MALLOC_MMAP_THRESHOLD_="131072")
ONEDNN_CACHE_OFF = Remedy.by_variables("oneDNN's cache off", ONEDNN_PRIMITIVE_CACHE_CAPACITY="0")
ALLOCATORS = {"jemalloc": ["jemalloc"], "tcmalloc": ["tcmalloc_minimal", "tcmalloc"]}


def candidates(run: Run, runs_here: bool = True) -> list[Remedy]:
    """Those that fit the findings, the holder and the libraries, less those that are in force already."""
    plan = run.recording.plan
    request = run.recording.request
    found: list[Remedy] = []
    caches_off = None
    if plan.model and plan.model.backend in BACKENDS:
        backend = BACKENDS[plan.model.backend]
        caches_off = backend.caches_off
        found += backend.remedies
        if not request.samples:  # they bring their own shapes
            found += _buckets(plan.model)
    else:
        found += _for_onednn(run)
    if any(GPU_RESERVED in reading for reading in run.recording.main.readings):
        found += torch.ON_THE_GPU
    if _malloc_can_help(run):
        found += _other_allocators(request.env) if runs_here else []
        found += [TRIM, FEWER_ARENAS, FIXED_MMAP_THRESHOLD]
        if caches_off:
            found.append(caches_off + TRIM)
    if request.is_of_a_server:  # which takes variables, and none of the worker's settings
        found = [remedy for remedy in found if not remedy.settings]
    return [remedy for remedy in found if not remedy.is_part_of(plan.settings, request.env)]


def _for_onednn(run: Run) -> list[Remedy]:
    """In code of the user's. A server does not say what it imported, so there the holder must show it."""
    imported = run.recording.main.start.versions
    if "openvino" in imported and "torch" not in imported:
        return [ONEDNN_CACHE_OFF]
    return [torch.CACHES_OFF] if "torch" in imported or is_in_a_runtime(run.recording) else []


def _other_allocators(env: Mapping[str, str]) -> list[Remedy]:
    """Those that are installed."""
    if "LD_PRELOAD" in env or "LD_PRELOAD" in os.environ:
        return []
    files = {name: next(filter(None, map(find_library, names)), None) for name, names in ALLOCATORS.items()}
    return [Remedy.by_variables(name, LD_PRELOAD=file) for name, file in files.items() if file]


def _buckets(model: ModelFacts) -> list[Remedy]:
    """One remedy, if some dimension takes more sizes than there would be buckets."""
    varied = {dimension for dimension, sizes in model.sizes.items() if sizes.distinct > USUAL_BUCKETS}
    if not varied:
        return []
    edges = {dimension: sizes for dimension, sizes in model.buckets.items() if dimension in varied}
    code = f"BUCKETS = {edges!r}\npadded = next(edge for edge in BUCKETS[dimension] if edge >= size)  # pad up to it"
    warning = "Buckets need padding that the model tolerates, such as a mask; check its results."
    return [Remedy("shapes rounded to buckets", code, {"buckets": USUAL_BUCKETS}, warning=warning)]


def _malloc_can_help(run: Run) -> bool:
    if "glibc" not in run.recording.machine.libc:
        return False
    # Malloc can only give back what has been freed, which does nothing for a cache that keeps growing.
    kinds = {finding.kind for finding in run.verdict.findings}
    is_filling = "growing-cache" in kinds or any(finding.ceiling for finding in run.verdict.findings)
    return "allocator-retention" in kinds or not is_filling
