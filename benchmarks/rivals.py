"""Three other ways to ask "is it a leak?" of a workload file. Usage: rivals.py NAME FILE; prints leak or no leak.

Each replays inputs 0 to 31, which is the kindest way to use them: a cache of shapes then fills during the warm-up.
"""

from __future__ import annotations

import gc
import itertools
import runpy
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

WARM_UP, STEPS = 1000, 10_000


def repeat(call: Callable[[], None], times: int) -> None:
    for _ in range(times):
        call()
    gc.collect()


def rss(call: Callable[[], None]) -> bool:
    """The script in most bug reports: warm up, then see whether RSS rises by more than a threshold."""
    import psutil

    repeat(call, WARM_UP)
    before = psutil.Process().memory_info().rss
    repeat(call, STEPS)
    return bool(psutil.Process().memory_info().rss - before > 1 << 20)


def psleak(call: Callable[[], None]) -> bool:
    """With its defaults, which check memory, descriptors and threads."""
    import psleak

    case = psleak.MemoryLeakTestCase()
    try:
        case.execute(call)
    except psleak.Error:
        return True
    return False


def memray(call: Callable[[], None]) -> bool:
    """As pytest-memray's limit_leaks does: many calls, and a limit on what any one stack leaves behind."""
    import memray

    repeat(call, WARM_UP)
    with tempfile.TemporaryDirectory() as scratch:
        capture = Path(scratch, "capture")
        with memray.Tracker(capture, native_traces=True, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS):
            repeat(call, STEPS)
        return any(record.size > 16 * STEPS for record in memray.FileReader(capture).get_leaked_allocation_records())


RIVALS = {"rss": rss, "psleak": psleak, "memray": memray}

if __name__ == "__main__":
    workload = runpy.run_path(sys.argv[2])
    state, inputs = workload["setup"](), itertools.cycle(range(32))
    print("leak" if RIVALS[sys.argv[1]](lambda: workload["step"](state, next(inputs))) else "no leak")
