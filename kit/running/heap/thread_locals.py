"""Where each thread keeps the thread-local variables of each library, found as a debugger finds them.

It takes x86-64, and glibc 2.34 or later. Elsewhere those variables count as a part of the thread's stack.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .copy import WORD, Copy
from .libraries import Globals, Library

# --- Offsets in glibc's records
FIRST_LINK = WORD  # in the loader's record for debuggers
DYNAMIC_SECTION, NEXT_LINK = 2 * WORD, 3 * WORD  # in a link of its list of libraries
TABLE, ITSELF = WORD, 2 * WORD  # in a thread's control block
SLOT = 2 * WORD  # of that table. Its length comes one slot before it.
FIELDS, ITS_OFFSET = ("l_tls_modid", "l_tls_offset"), 8  # of a link; glibc publishes a description of each
MOST_LINKS = 4096
LEDGER = "ledger.so"  # its thread-locals are copies of registers, and count with the stack


def thread_locals(copy: Copy) -> Iterator[Globals]:
    threads = _threads(copy)
    tables = copy.words(threads + TABLE)
    lengths = copy.words(tables - SLOT)
    for library, slot, below in _places(copy):
        starts = threads - below if below > 0 else copy.words(tables[slot <= lengths] + slot * SLOT)
        for start in starts[starts > 0].tolist():  # the other threads have not used them
            yield from library.thread_locals_at(start)


def _threads(copy: Copy) -> np.ndarray:
    """A register leads to each one's control block, which holds its own address twice."""
    values = np.unique(np.array(copy.registers, "u8")).astype("i8")
    values = values[values > 0]
    return np.asarray(values[(copy.words(values) == values) & (copy.words(values + ITSELF) == values)])


def _places(copy: Copy) -> Iterator[tuple[Library, int, int]]:
    """Each library that has any, with its slot in a thread's table. Or they lie so far below its control block."""
    libraries = copy.libraries()
    loader = libraries.address_of("_r_debug", "ld-")
    fields = [libraries.address_of(f"_thread_db_link_map_{name}", "libc.so") for name in FIELDS]
    offsets = [int.from_bytes(copy.read(field + ITS_OFFSET, 4), "little") for field in fields if field]
    link = copy.word(loader + FIRST_LINK) if loader and len(offsets) == len(FIELDS) else 0
    for _ in range(MOST_LINKS):
        if not 0 < link < 2**62:
            return
        section, link, slot, below = copy.words(link + np.array([DYNAMIC_SECTION, NEXT_LINK, *offsets])).tolist()
        library = libraries.holding(section)
        if 0 < slot < MOST_LINKS and library and library.name != LEDGER:
            yield library, slot, below
