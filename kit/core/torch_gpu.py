"""Whether PyTorch has started its GPU allocator. This runs inside users' servers too, so it imports next to nothing."""

from __future__ import annotations

import sys
from typing import Any


def torch_uses_a_gpu() -> bool:
    cuda: Any = sys.modules.get("torch.cuda")
    return hasattr(cuda, "memory_stats_as_nested_dict") and cuda.is_initialized()  # another thread may be importing it
