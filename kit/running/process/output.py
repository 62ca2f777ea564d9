"""The end of what a process prints."""

from __future__ import annotations

import threading
import time
from typing import IO

from kit.core.errors import last_lines
from kit.core.units import KiB

KEPT, QUOTED_LINES = 8 * KiB, 12
LAST_WORDS = 0.05  # seconds, for what may still be in the pipe


class Output:
    def __init__(self, pipe: IO[bytes] | None) -> None:
        self._end = b""
        if pipe:
            threading.Thread(target=self._read, args=(pipe,), daemon=True).start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(KEPT):
                self._end = (self._end + chunk)[-KEPT:]

    def text(self) -> str:
        time.sleep(LAST_WORDS)
        return self._end.decode(errors="replace")

    def quoted(self) -> str:
        return quoted(self.text())


def quoted(text: str) -> str:
    said = last_lines(text, QUOTED_LINES)
    return f"It last printed:\n{said}" if said else "It printed nothing."
