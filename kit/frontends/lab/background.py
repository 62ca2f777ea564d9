"""Slow work, off the kernel's thread, so that other cells and the Stop button keep working."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from kit.core.errors import InputError
from kit.core.wording import Interface, speaking_to


class Background:
    """One action at a time, in order."""

    def __init__(self, show_problem: Callable[[str], None]) -> None:
        self._show_problem = show_problem
        self._pool = ThreadPoolExecutor(1)
        self._latest: Future[None] | None = None

    def do(self, action: Callable[[], None]) -> None:
        self._latest = self._pool.submit(self._guarded, action)

    def wait(self) -> None:
        while self._latest and not self._latest.done():
            self._latest.result()

    @speaking_to(Interface.WORKBENCH)
    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (InputError, OSError) as error:
            self._show_problem(str(error))
        except Exception as error:  # in a thread, it would otherwise vanish
            self._show_problem(f"This is a bug in the kit: {error!r}. Please report it.")
