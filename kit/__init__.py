"""Leak or Cache: tell a memory leak from an allocator's cache, by experiment.

run = kit.investigate("model.onnx", backend="openvino", shapes="batch_size=1..8 sequence_length=8..128")
run.verdict, run.steps, run.plot()
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from .core.errors import InputError

if TYPE_CHECKING:
    from .core.run import Run, load
    from .core.verdict.findings import Finding
    from .core.verdict.verdict import Verdict
    from .extensions.programs.observe import read_log, watch
    from .extensions.studies.bisect import bisect
    from .extensions.studies.compare import compare
    from .extensions.studies.limit import memory_limit
    from .extensions.studies.remedies import remedies
    from .frontends.lab.workbench import workbench
    from .running.gates import assert_no_leak
    from .running.investigate import investigate

__version__ = "0.3.0"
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
    "read_log",
    "remedies",
    "watch",
    "workbench",
]

# Imported on first use, so that `import kit` and `--help` do not wait for numpy.
_HOMES = {
    "core.run": ("Run", "load"),
    "core.verdict.findings": ("Finding",),
    "core.verdict.verdict": ("Verdict",),
    "running.investigate": ("investigate",),
    "running.gates": ("assert_no_leak",),
    "extensions.programs.observe": ("read_log", "watch"),
    "extensions.studies.bisect": ("bisect",),
    "extensions.studies.compare": ("compare",),
    "extensions.studies.limit": ("memory_limit",),
    "extensions.studies.remedies": ("remedies",),
    "frontends.lab.workbench": ("workbench",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module 'kit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Adds the cell magic. `%load_ext kit` calls this, and so does `import kit` in a notebook."""

    def leak_or_cache(line: str, cell: str) -> Any:
        """Investigate the cell as one step, on the input number `i`. Takes the flags of `python -m kit run`."""
        return importlib.import_module(".frontends.lab.magic", __name__).run_cell(shell, line, cell)

    shell.register_magic_function(leak_or_cache, "cell")


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
