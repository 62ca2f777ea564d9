"""Calls a workload as a service would. Reproducer scripts carry a copy of these, so they use nothing from the kit."""

from __future__ import annotations

import gc
import queue
import sys
import threading
from collections import abc
from collections.abc import Callable, Sequence
from typing import Any


class Callers:
    """Threads that live as long as a load does, as a server's do. What they keep in thread-local storage stays."""

    def __init__(self, count: int) -> None:
        self._inboxes: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(count)]
        self._results: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._serve, args=(inbox,), daemon=True) for inbox in self._inboxes]
        for thread in self._threads:
            thread.start()

    def _serve(self, inbox: queue.SimpleQueue[Any]) -> None:
        for job in iter(inbox.get, None):
            failure = None
            try:
                job()
            except BaseException as error:
                failure = error
            del job  # it holds the state
            self._results.put(failure)

    def run(self, jobs: Sequence[Callable[[], object]]) -> None:
        """One job on each thread, all at once."""
        for inbox, job in zip(self._inboxes, jobs):
            inbox.put(job)
        for failure in [self._results.get() for _ in jobs]:
            if failure:
                raise failure

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            thread.join()


class Finisher:
    """Runs a generator or a coroutine to its end. Until then it has done none of its work."""

    def __init__(self) -> None:
        self._loop: Any = None
        self._starting = threading.Lock()

    def finish(self, result: Any, each: Callable[[Any], object] = id) -> Any:
        """The result itself, or what it awaits. What a generator yields goes to `each`."""
        if isinstance(result, (abc.Awaitable, abc.AsyncGenerator)):
            result = self._on_the_loop(self._finish_async(result, each))
        # Not any iterator: a file or a cursor may be the state itself, which reading would change.
        if not isinstance(result, (abc.Generator, map, filter)):
            return result
        for part in result:
            each(part)
        return None

    async def _finish_async(self, result: Any, each: Callable[[Any], object]) -> Any:
        while isinstance(result, abc.Awaitable):
            result = await result
        if not isinstance(result, abc.AsyncGenerator):
            return result
        async for part in result:
            each(part)
        return None

    def _on_the_loop(self, coroutine: Any) -> Any:
        """One loop for the whole process, on a thread of its own, so that its other tasks go on between steps."""
        import asyncio

        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
                self._thread.start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


def collect_garbage() -> None:
    """Collect only what the program's own collector would get to. If that is off, its cycles really do stay."""
    as_good_as_never = 1_000_000  # tuned services use thresholds of up to about 100,000
    thresholds = gc.get_threshold()
    if not gc.isenabled() or thresholds[0] == 0:
        return
    for generation, threshold in enumerate(thresholds):
        if threshold >= as_good_as_never:
            if generation:
                gc.collect(generation - 1)
            return
    gc.collect()


def clear_type_cache() -> None:
    """It fills slowly, and would pass for a small leak."""
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def live_by_psutil() -> int:
    """On Windows, `mmap_used` is the heap's own segments, which hold the same blocks again, and freed ones too."""
    import psutil

    heap = psutil.heap_info()
    if sys.platform == "win32":
        return int(heap.heap_used)
    return int(heap.heap_used + heap.mmap_used)
