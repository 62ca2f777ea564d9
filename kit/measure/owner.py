"""The owner run: a separate worker under memray, which names who allocated what the verdict found."""

from __future__ import annotations

import itertools
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..inputs.plan import Plan
from ..recording import Recording
from ..verdict.findings import Finding
from .process import Worker

Stack = tuple[str | None, str | None, str | None]  # function, library, Python line
SHOWN, ATTEMPTS = 5, 3


class OwnerSearch:
    def __init__(self, worker: Worker, plan: Plan, recording: Recording, seconds: float, cap: int) -> None:
        self._worker, self._plan, self._seconds, self._cap = worker, plan, seconds, cap
        self._main = recording.main

    def find(self, finding: Finding) -> list[dict[str, Any]]:
        """The stacks that hold most, in bytes for each step, input or load; for a bounded cache, in all."""
        phase = self._main.phases.get(finding.phase or "replay", {})
        lap = phase.get("lap") or self._main.phases.get("replay", {}).get("lap") or [0]
        fresh = (i for i in self._plan.new_inputs(self._plan.length) if i is not None)
        self._worker.ask("imports", workload=self._plan.workload(), trim_each_step=False)
        self._worker.ask("load", callers=1)
        self._run([0])

        def new_inputs(count: int) -> int:
            inputs = list(itertools.islice(fresh, count)) or lap
            return self._run(inputs)

        def loads(count: int) -> int:
            for _ in range(count):
                self._worker.ask("teardown")
                self._worker.ask("load", callers=1)
                self._run(lap[:4])
            return count

        if finding.kind == "bounded-cache":
            steps = min(self._main.count, 20_000)
            kept, _ = self._window(lambda: self._run(lap, max(3, steps // len(lap))) + new_inputs(min(steps, 2000)))
            return _ranked(kept)

        # Let the caches settle, and learn how much work fits in the time.
        began = time.monotonic()
        step_seconds = 4 * (self._run(lap, 3) ** -1) * (time.monotonic() - began) + 2e-5  # memray slows the steps
        fits = min(self._seconds / 12 / step_seconds, 10_000, self._cap / 32 / finding.amount)
        if finding.per == "load":
            return self._difference(loads, 1)
        if finding.per == "input":
            return self._difference(new_inputs, max(4, int(fits)))
        laps = max(1, int(fits / len(lap)))
        self._run(lap, laps)
        return self._difference(lambda count: self._run(lap, count), laps)

    def _difference(self, work: Callable[[int], int], short: int) -> list[dict[str, Any]]:
        """Blocks that are merely replaced weigh the same in a short window and a long one. What is kept does not."""
        attempts, until = [], time.monotonic() + self._seconds
        for _ in range(ATTEMPTS):
            few, few_done = self._window(lambda: work(short))
            many, many_done = self._window(lambda: work(4 * short))
            gains, extra = many - few, max(1, many_done - few_done)
            # A replaced block changes stack when another thread does the work. One's loss is then a false gain.
            moved = (few - many).total() / max(gains.values()) if gains else math.inf
            attempts.append((moved, Counter({stack: amount / extra for stack, amount in gains.items()})))
            if moved < 0.25 or time.monotonic() > until:
                break
        return _ranked(min(attempts, key=lambda attempt: attempt[0])[1])

    def _window(self, work: Callable[[], int]) -> tuple[Counter[Stack], int]:
        with tempfile.TemporaryDirectory() as scratch:
            self._worker.ask("track", path=str(Path(scratch, "capture")))
            done = work()
            stacks = self._worker.ask("kept")["stacks"]
        return Counter({(s["function"], s["library"], s["python"]): s["bytes"] for s in stacks}), done

    def _run(self, inputs: list[int], laps: int = 1) -> int:
        rows: list[bytes] = []
        limits = {"seconds": self._seconds / 2, "memory": 0.9 * self._cap, "descriptors": math.inf}
        self._worker.ask("run", rows.extend, items=[self._plan.item(i) for i in inputs], laps=laps, limits=limits)
        return len(rows)


def _ranked(kept: Counter[Stack]) -> list[dict[str, Any]]:
    top = [(stack, amount) for stack, amount in kept.most_common(SHOWN) if amount > 0]
    return [
        {"name": _name(*stack), "function": stack[0], "library": stack[1], "python": stack[2], "bytes": amount}
        for stack, amount in top
        if amount >= top[0][1] / 50
    ]


def _name(function: str | None, library: str | None, line: str | None) -> str:
    if function:
        return f"{function} in {library}" if library else function
    return line or "a native thread, in code without symbols"
