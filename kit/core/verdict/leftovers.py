"""Findings of memory that stays behind, unused: what the allocator retains, and what a first load leaves."""

from __future__ import annotations

from kit.core.evidence.series import EXPLAINS, change
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import (
    ANONYMOUS,
    GARBAGE,
    GPU,
    GPU_LIVE,
    GPU_PINNED,
    GPU_RESERVED,
    LEAST_RESIDENT,
    LIVE,
    MALLOC,
    SCRATCH,
    Judged,
)
from kit.core.record.recording import Process
from kit.core.record.words import Mark, Phase
from kit.core.units import MiB, counted, size

from .caches import kept_by_process
from .evidence import FEWEST_LOADS, Evidence
from .findings import Estimate, Finding
from .pinning import rising_retention, witness

LEAST_SPARE_ON_THE_GPU = 32 * MiB  # PyTorch reserves 20 MiB for its first tensor of 1 MiB
WITH_HEADERS = 4 / 3  # the smallest blocks take so many times their size


def leftover_findings(e: Evidence) -> list[Finding]:
    retention = _retention(e, witness(e))
    found = [
        rising_retention(e, gave_much_back=retention is not None) or retention,
        _retention_on_the_gpu(e),
        *(_one_time(e, gauge) for gauge in gauges.JUDGED),
    ]
    return [finding for finding in found if finding]


def _given_back(reading: Reading) -> float:
    """By its trim, less what the kit itself had left."""
    lowered = (reading.level(ANONYMOUS) or 0) - (reading.level(ANONYMOUS, trimmed=True) or 0)
    return lowered - reading.figures.get(SCRATCH, 0)


def _retention(e: Evidence, process: Process) -> Finding | None:
    readings = [reading for reading in process.readings if reading.phase != Phase.IMPORT]
    most = max(readings, key=_given_back, default=None)
    if most is None:
        return None
    # What the kit's own collection freed would still be live in a service.
    garbage = max(reading.figures.get(GARBAGE, 0) for reading in readings if reading.time <= most.time)
    amount = _given_back(most) - garbage
    if most.after == Mark.TEARDOWN:  # a leak that it freed has been reported as that
        amount -= min(e.leaked(LIVE, e.loaded), max(0, change(LIVE, most, e.loaded) or 0)) * WITH_HEADERS
    if amount < max(LEAST_RESIDENT, EXPLAINS * garbage):
        return None
    when = "after teardown" if most.after == Mark.TEARDOWN else f"in the {most.phase} phase"
    if most.after == Mark.LOADED:
        when = "while the model was loaded"
    evidence = f"A trim {when} lowered RSS by {size(amount)}. That memory had been freed already."
    meaning = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."
    return Finding.about(ANONYMOUS, "allocator-retention", None, Estimate.exactly(amount), evidence, meaning)


def _retention_on_the_gpu(e: Evidence) -> Finding | None:
    readings = [reading for reading in e.while_loaded if GPU_RESERVED in reading]
    most = max(readings, key=lambda reading: reading[GPU_RESERVED] - reading[GPU_LIVE], default=None)
    if most is None or (amount := most[GPU_RESERVED] - most[GPU_LIVE]) < LEAST_SPARE_ON_THE_GPU:
        return None
    pinned = most[GPU_PINNED]
    evidence = (
        f"The GPU's allocator had reserved {size(most[GPU_RESERVED])}, of which {size(most[GPU_LIVE])} was live. "
        f"empty_cache() would give {size(amount - pinned)} back, and tensors that are kept pin {size(pinned)}."
    )
    meaning = "nvidia-smi counts it as used. This process can use it again, and no other can."
    advice = f"It is free, and torch.cuda.empty_cache() gives {size(amount - pinned)} of it back to other processes."
    if pinned >= EXPLAINS * amount:
        advice = (
            f"Tensors that are kept pin {size(pinned)} of it. Keep them on the CPU, or set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    estimate = Estimate.exactly(amount)
    return Finding.about(GPU_LIVE, "allocator-retention", None, estimate, evidence, meaning, advice=advice)


def _one_time(e: Evidence, gauge: Judged) -> Finding | None:
    if gauge.least_one_time is None or len(e.teardowns) < FEWEST_LOADS:
        return None
    left = _left_by_first_load(e, gauge)
    if left is None or gauge not in e.loads or not e.loads[gauge].flat:
        return None
    amount = left - (kept_by_process(e, gauge) or 0)
    if amount < gauge.least_one_time:
        return None
    evidence = (
        f"The first teardown left {size(amount)} more than the imports did. "
        f"{counted(len(e.teardowns) - 1, 'further load')} levelled off there."
    )
    meaning = "The process pays it once, as for a kernel library, a thread pool or a GPU's context."
    return Finding.about(gauge, "one-time", None, Estimate.exactly(amount), evidence, meaning)


def _left_by_first_load(e: Evidence, gauge: Judged) -> float | None:
    left = change(gauge, e.imported, e.torn_down)
    if left is None and gauge is GPU:
        return e.teardowns[0].level(GPU)  # a process is not listed until it has a context
    if left is not None and gauge is ANONYMOUS:
        # Not the pages that a few live blocks pin inside malloc.
        inside = [change(part, e.imported, e.torn_down) or 0 for part in (MALLOC, LIVE)]
        return left - max(0, *inside)
    return left
