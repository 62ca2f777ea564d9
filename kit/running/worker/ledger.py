"""Reads the ledger of another process, through a descriptor of its memory."""

from __future__ import annotations

import os

SLOTS, WORDS_IN_A_SLOT, COUNTERS = 512, 8, 4  # as in ledger.h
SIZE = SLOTS * WORDS_IN_A_SLOT * 8


def totals(memory: int, slots: int) -> list[int]:
    """Bytes allocated and freed, and then blocks. Raises OSError once it has ended, or has become another program."""
    content = os.pread(memory, SIZE, slots)
    if len(content) < SIZE:
        raise ProcessLookupError
    words = memoryview(content).cast("q")
    return [sum(words[k::WORDS_IN_A_SLOT]) for k in range(COUNTERS)]
