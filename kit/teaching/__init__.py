"""What the bundled notebooks use, beyond the kit's public functions. It changes along with them."""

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
    "side_by_side",
    "timings",
    "under_traffic",
    "verdicts",
    "with_openvino",
]
