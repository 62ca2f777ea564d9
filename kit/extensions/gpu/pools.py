"""Caching allocators on the GPU. Each takes large pieces from the driver and keeps them, so NVML cannot see inside.

One is read only if the measured process has imported it and started it. Another, such as CuPy's, takes one more row.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from ...core.torch_gpu import torch_uses_a_gpu
from ...running.worker.code_names import KIT
from ...running.worker.frames import Frame, telling_frames
from ...running.worker.replies import Allocation

# Pinned bytes are free, and lie in a piece that also has a live block. So no call can give them back.
FIGURES = ("gpu_allocated", "gpu_freed", "gpu_live", "gpu_reserved", "gpu_pinned")
Row = TypeVar("Row")


class Pool(NamedTuple):
    module: str
    has_started: Callable[[], bool]
    figures: Callable[[Any], Iterator[tuple[int, ...]]]  # FIGURES, for each device
    blocks: Callable[[Any], Iterator[tuple[int, list[Frame]]]]  # live ones, with their frames from the first call on


def _torch_figures(cuda: Any) -> Iterator[tuple[int, ...]]:
    for device in range(cuda.device_count()):
        stats = cuda.memory_stats_as_nested_dict(device)
        live, reserved, pinned = (stats[f"{name}_bytes"]["all"] for name in ("allocated", "reserved", "inactive_split"))
        yield live["allocated"], live["freed"], live["current"], reserved["current"], pinned["current"]


def _torch_blocks(cuda: Any) -> Iterator[tuple[int, list[Frame]]]:
    cuda.memory._record_memory_history(enabled="state", context="state", stacks="python")
    for segment in cuda.memory._snapshot()["segments"]:
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield (
                    block["size"],
                    [(each["name"], each["filename"], each["line"]) for each in block.get("frames", [])],
                )


POOLS = [Pool("torch.cuda", torch_uses_a_gpu, _torch_figures, _torch_blocks)]


def _started() -> list[tuple[Pool, Any]]:
    return [(pool, sys.modules[pool.module]) for pool in POOLS if pool.has_started()]


def _unless_refused(rows: Iterator[Row]) -> list[Row]:
    """PyTorch raises when another allocator, such as RMM, is plugged in. NVML's figure is then judged whole."""
    with contextlib.suppress(RuntimeError):
        return list(rows)
    return []


def figures() -> dict[str, int]:
    """Over all pools and devices. It is empty if none has started."""
    rows = [row for pool, module in _started() for row in _unless_refused(pool.figures(module))]
    return dict(zip(FIGURES, map(sum, zip(*rows))))


def live_blocks() -> list[Allocation]:
    """By where they were allocated, for those that are younger than the first call of this."""
    found: Counter[tuple[str, ...]] = Counter()
    for pool, module in _started():
        for size, frames in _unless_refused(pool.blocks(module)):
            found[telling_frames([frame for frame in frames if not frame[1].startswith(KIT + os.sep)])] += size
    return [Allocation(None, None, list(frames), size, False) for frames, size in found.items() if frames]
