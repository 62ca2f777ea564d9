"""One file for each back end, holding all that the kit knows of it."""

from __future__ import annotations

from collections.abc import Iterator

from ..lazy import LazyTable
from .base import Backend

# The first that takes a file is its default. Those for a GPU come last, so that a search seldom has to import them.
BACKENDS: LazyTable[Backend] = LazyTable(
    {
        "openvino": ".core.runners.openvino:BACKEND",
        "onnxruntime": ".core.runners.onnxruntime:BACKEND",
        "opencv": ".core.runners.opencv:BACKEND",
        "mnn": ".core.runners.mnn:BACKEND",
        "torch": ".core.runners.torch:BACKEND",
        "onnxruntime-cuda": ".extensions.gpu.onnxruntime_cuda:BACKEND",
        "tensorrt": ".extensions.gpu.tensorrt:BACKEND",
    }
)


def backends_that_load(suffix: str) -> Iterator[Backend]:
    """Each is imported only when the search reaches it."""
    return (backend for backend in BACKENDS.values() if suffix in backend.suffixes)


def model_suffixes() -> tuple[str, ...]:
    """The endings of the files that any back end loads. This imports them all."""
    return tuple({suffix for backend in BACKENDS.values() for suffix in backend.suffixes})
