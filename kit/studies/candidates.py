"""Which remedies are worth trying on a run."""

from __future__ import annotations

from ..inputs.schedules import USUAL_BUCKETS
from ..record.header import ModelFacts
from ..run import Run
from ..runners import BACKENDS
from ..runners.base import Remedy

TRIM = Remedy("trim after each call", 'ctypes.CDLL("libc.so.6").malloc_trim(0)  # after each call', {"trim": True})
FEWER_ARENAS = Remedy(
    "fewer malloc arenas",
    "# In the environment, before the process starts: MALLOC_ARENA_MAX=2",
    env={"MALLOC_ARENA_MAX": "2"},
)
FIXED_MMAP_THRESHOLD = Remedy(
    "fixed mmap threshold",
    "# In the environment, before the process starts: MALLOC_MMAP_THRESHOLD_=131072",
    env={"MALLOC_MMAP_THRESHOLD_": "131072"},
)


def candidates(run: Run) -> list[Remedy]:
    """Those that fit the findings, less those that are in force already."""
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
    if _malloc_can_help(run):
        found += [TRIM, FEWER_ARENAS, FIXED_MMAP_THRESHOLD]
        if caches_off:
            found.append(caches_off + TRIM)
    if request.is_of_a_server:  # which takes variables, and none of the worker's settings
        found = [remedy for remedy in found if not remedy.settings]
    return [remedy for remedy in found if not remedy.is_part_of(plan.settings, request.env)]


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
    return "allocator-retention" in kinds or "growing-cache" not in kinds
