"""What the bundled notebooks use, beyond the kit's public functions. It changes along with them."""

from kit.core.units import size

from .claims import say
from .primer import memory_in_a_picture
from .programs import under_traffic, with_openvino
from .quiz import Quiz
from .stored_runs import Shelf
from .summaries import after_teardown, available, load_costs, side_by_side, timings, verdicts

__all__ = [
    "Quiz",
    "Shelf",
    "after_teardown",
    "available",
    "load_costs",
    "memory_in_a_picture",
    "say",
    "side_by_side",
    "size",
    "timings",
    "under_traffic",
    "verdicts",
    "with_openvino",
]
