"""Leak or Cache: tell a memory leak from an allocator's cache, by experiment.

run = kit.investigate("model.onnx", backend="openvino", shapes="batch_size=1..8 sequence_length=8..128")
run.verdict, run.steps, run.plot()
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .lab.workbench import workbench
    from .run import Run, assert_no_leak, investigate, load
    from .studies.bisect import bisect
    from .studies.compare import compare
    from .studies.limit import memory_limit
    from .studies.remedies import remedies
    from .verdict.findings import Finding, Verdict

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "InputError",
    "Run",
    "Verdict",
    "assert_no_leak",
    "bisect",
    "compare",
    "investigate",
    "load",
    "memory_limit",
    "remedies",
    "workbench",
]

# Imported on first use, so that `import kit` and `--help` do not wait for numpy.
_HOMES = {
    "run": ("Run", "assert_no_leak", "investigate", "load"),
    "studies.bisect": ("bisect",),
    "studies.compare": ("compare",),
    "studies.limit": ("memory_limit",),
    "studies.remedies": ("remedies",),
    "verdict.findings": ("Finding", "Verdict"),
    "lab.workbench": ("workbench",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module 'kit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
