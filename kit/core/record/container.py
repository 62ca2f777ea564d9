"""A Python container that grew. The worker makes these, and a recording keeps them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Container:
    name: str
    entries: int
    added: int  # since they were counted
    entry_bytes: float  # an estimate
    bound: int | None  # the most entries that it says it will hold
    is_opaque: bool = True  # its entries may hold more than Python can tell
    arena_bytes: float = 0  # what an entry also keeps taken in a runtime's own memory, where malloc may not see it
    keeps_graphs: bool = False  # its entries are tensors with PyTorch's autograd graph, whose size Python cannot tell
