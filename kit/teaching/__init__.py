"""What the bundled notebooks use, beyond the kit's public functions. It changes along with them."""

from pathlib import Path

from kit.running.inputs.files import locate

from .primer import memory_in_a_picture
from .quiz import Quiz

__all__ = ["Quiz", "demo_model", "memory_in_a_picture"]


def demo_model(name: str) -> Path:
    """The ONNX file of `demo:NAME`."""
    return locate(f"demo:{name}")
