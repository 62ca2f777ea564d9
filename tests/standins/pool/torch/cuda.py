"""The allocator. A block goes into the first piece that has room, and NVML's stand-in sees only the pieces.

With STANDIN_PLUGGED, it refuses questions as PyTorch does when another allocator is plugged in.
"""

import ctypes
import gc
import os
import sys
import traceback
from types import SimpleNamespace

pieces, totals, history = [], {"allocated": 0, "freed": 0}, []


class Block:
    def __init__(self, size, piece):
        self.size, self.piece = size, piece
        self.frames = traceback.extract_stack(sys._getframe(4))[::-1] if history else ()


def allocate(size):
    piece = next((piece for piece in pieces if piece.size - piece.used >= size), None)
    if piece is None:
        pieces.append(piece := SimpleNamespace(size=size, used=0))
        ctypes.CDLL("libcuda.so.1")
        ctypes.CDLL("libnvidia-ml.so.1").standin_add(ctypes.c_longlong(size))
    piece.used += size
    totals["allocated"] += size
    return Block(size, piece)


def free(block):
    block.piece.used -= block.size
    totals["freed"] += block.size


def is_initialized():
    return bool(pieces)


def device_count():
    return 1


def _refuse_if_plugged(call):
    if "STANDIN_PLUGGED" in os.environ:
        raise RuntimeError(f"CUDAPluggableAllocator does not yet support {call}.")


def memory_stats_as_nested_dict(device):
    _refuse_if_plugged("getDeviceStats")
    figures = {
        "allocated_bytes": {**totals, "current": totals["allocated"] - totals["freed"]},
        "reserved_bytes": {"current": sum(piece.size for piece in pieces)},
        "inactive_split_bytes": {"current": sum(piece.size - piece.used for piece in pieces if piece.used)},
    }
    return {name: {"all": values} for name, values in figures.items()}


def _snapshot():
    _refuse_if_plugged("snapshot")

    def described(block):
        frames = [{"name": each.name, "filename": each.filename, "line": each.lineno} for each in block.frames]
        return {"state": "active_allocated", "size": block.size, "frames": frames}

    blocks = [each for each in gc.get_objects() if type(each) is Block]
    return {"segments": [{"blocks": list(map(described, blocks))}]}


memory = SimpleNamespace(_record_memory_history=lambda **options: history.append(options), _snapshot=_snapshot)
