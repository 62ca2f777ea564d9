"""What a run tells its caller while it is going."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kit.core.record.recording import Recording
from kit.core.units import counted, roughly

IN_A_LOG = "leak-or-cache: "  # starts each line of progress in a file that a watched program may write to as well


@dataclass(frozen=True)
class Progress:
    """How far a run has come. The recording keeps growing, so read it only during the call."""

    phase: str
    seconds: float
    steps: int
    recording: Recording | None
    seconds_left: float | None = None  # about how long it expects to go on
    so_far: str = ""  # the answer, if there is one already and it is only looking longer

    @property
    def work_done(self) -> str:
        """Such as "1,200 calls", or nothing."""
        word = self.recording.request.step_word if self.recording else "call"
        return counted(self.steps, word) if self.steps else ""

    @property
    def time_left(self) -> str:
        return f"about {roughly(math.ceil(self.seconds_left))} s to go in this phase" if self.seconds_left else ""


def ipython() -> Any:
    """The shell that runs the caller's cells, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


@contextlib.contextmanager
def shown_in_a_notebook(given: Callable[[Progress], None] | None) -> Iterator[Callable[[Progress], None] | None]:
    """The caller's own, if there is one. Otherwise, in a cell, a line that goes when the work is done."""
    if given or not hasattr(ipython(), "kernel") or threading.current_thread() is not threading.main_thread():
        yield given
        return
    from IPython.display import DisplayHandle

    line, is_shown = DisplayHandle(), False

    def show(progress: Progress) -> None:
        nonlocal is_shown
        text = ", ".join(filter(None, [f"Measuring: {progress.phase}", progress.work_done]))
        (line.update if is_shown else line.display)({"text/plain": text}, raw=True)
        is_shown = True

    try:
        yield show
    finally:
        if is_shown:
            line.update({"text/plain": ""}, raw=True)
