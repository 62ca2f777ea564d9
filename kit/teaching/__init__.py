"""What the bundled notebooks use, beyond the kit's public functions. It changes along with them."""

from .quiz import Quiz
from .shelf import Shelf
from .summaries import available, load_costs, side_by_side, timings, verdicts

__all__ = ["Quiz", "Shelf", "available", "load_costs", "side_by_side", "timings", "verdicts"]
