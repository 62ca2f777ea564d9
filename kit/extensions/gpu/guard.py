"""When a watched command is ended for its GPU memory. Only NVML's figure for its own processes can be the reason."""

from __future__ import annotations

from collections.abc import Collection

from kit.core.units import MiB, size
from kit.core.wording import option

from .nvml import Card

# A card is about to run out once it has less free than this, and than this share of what the program holds there.
RESERVE, RESERVE_SHARE = 256 * MiB, 1 / 32


class GpuGuard:
    def __init__(self, cap: int | None) -> None:
        """A `cap` that the user gave takes the place of the rule for a card that is running out."""
        self._cap = cap
        self._held: dict[int, int] = {}  # on each card, at the look before

    def why_to_end(self, cards: dict[int, Card], pids: Collection[int]) -> str | None:
        before = self._held
        self._held = {number: card.held_by(pids) for number, card in cards.items()}
        if self._cap:
            is_over = any(held > self._cap for held in self._held.values())
            return f"The program was ended at the GPU memory cap of {size(self._cap)}." if is_over else None
        for number, held in self._held.items():
            card = cards[number]
            is_growing = held > before.get(number, held)
            is_shared = any(pid not in pids for pid in card.by_process)  # alone, it can starve nobody
            if is_growing and is_shared and card.free < min(RESERVE, RESERVE_SHARE * held):
                return (
                    "The program was ended, since a GPU that others use was about to run out of memory. "
                    f"To let it take more, give {option('max_gpu_memory')}."
                )
        return None
