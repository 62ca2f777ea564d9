"""The owner run: a separate, traced subject, which names who allocated what the verdict found."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from kit.core.protocol.batch import Limits
from kit.core.protocol.gpu_cap import GpuCap
from kit.core.protocol.inputs import Inputs
from kit.core.protocol.subject import Site, Subject
from kit.core.record.entries import Stack, Steps
from kit.core.record.recording import Process
from kit.core.record.words import Phase
from kit.core.verdict.findings import Finding

SHOWN = 5  # stacks
LEAST_SHOWN = 1 / 50  # of the largest stack's bytes

WARM_LAPS = 3  # as in the experiment
TRACING_SLOWS, TRACING_SECONDS = 4, 2e-5  # a traced step takes so many times as long, and a fixed time more
LONG_WINDOW = 4  # times the short one
SHORT_WINDOW_TIME = 1 / 12  # of the search's seconds: warming up and both windows take six of these, and half is spare
SHORT_WINDOW_ROOM = 1 / 32  # of the cap, likewise for up to three attempts
LONGEST_WINDOW, SHORTEST_WINDOW = 2500, 4  # steps; so many show a leak that comes once in a thousand
STEPS_IN_A_LOAD = 4  # enough for what a first call sets up
FILLING_REPEATS, FILLING_INPUTS = 20_000, 2000  # at most, to fill a bounded cache as the experiment did
BATCH_TIME, BATCH_ROOM = 1 / 2, 0.9  # no single batch may take more of the seconds, or of the cap

ATTEMPTS = 3
LITTLE_MOVED = 1 / 4  # of the largest gain; if less than this moved between stacks, that gain is real


class OwnerSearch:
    def __init__(self, subject: Subject, inputs: Inputs, main: Process, seconds: float, cap: int, gpu: GpuCap) -> None:
        self._subject, self._inputs, self._main = subject, inputs, main
        self._seconds, self._cap, self._gpu = seconds, cap, gpu

    def find(self, finding: Finding) -> Mapping[Site, float]:
        """What each site keeps, in bytes for each step, input, load or second; for a bounded cache, in all."""
        self._lap = self._main.lap(Phase(finding.phase or Phase.REPLAY)) or self._main.lap(Phase.REPLAY) or [0]
        self._new = (i for i in self._inputs.new(self._lap) if i is not None)
        self._resource = finding.resource
        self._subject.start()
        self._subject.load()
        self._run([0])
        if finding.kind == "bounded-cache":
            return self._subject.kept_during(self._fill, self._resource)

        fits = self._warm_up(finding)
        if finding.per == "second":
            return self._difference(self._wait, max(1, int(SHORT_WINDOW_TIME * self._seconds)))
        if finding.per == "load":
            return self._difference(self._loads, 1)
        if finding.per == "input":
            # Beyond the work that the experiment saw, the shapes may have run out, or the cache be full.
            seen = self._main.readings[-1].shapes // (1 + LONG_WINDOW)
            return self._difference(self._new_inputs, max(SHORTEST_WINDOW, min(fits, seen)))
        laps = max(1, fits // len(self._lap))
        self._laps(laps)
        return self._difference(self._laps, laps)

    def _warm_up(self, finding: Finding) -> int:
        """Let the caches settle. Returns how many steps fit in a short window."""
        began = time.monotonic()
        steps = max(1, self._laps(WARM_LAPS))
        step_seconds = TRACING_SLOWS * (time.monotonic() - began) / steps + TRACING_SECONDS
        in_time = SHORT_WINDOW_TIME * self._seconds / step_seconds
        in_room = SHORT_WINDOW_ROOM * self._cap / finding.amount
        return int(min(in_time, in_room, LONGEST_WINDOW))

    def _fill(self) -> None:
        steps = min(self._main.count, FILLING_REPEATS)
        self._laps(max(WARM_LAPS, steps // len(self._lap)))
        self._new_inputs(min(steps, FILLING_INPUTS))

    def _wait(self, seconds: int) -> int:
        time.sleep(seconds)
        return seconds

    def _laps(self, count: int) -> int:
        return self._run(self._lap, count)

    def _new_inputs(self, count: int) -> int:
        return self._run(list(itertools.islice(self._new, count)) or self._lap)

    def _loads(self, count: int) -> int:
        for _ in range(count):
            self._subject.teardown()
            self._subject.load()
            self._run(self._lap[:STEPS_IN_A_LOAD])
        return count

    def _run(self, inputs: list[int], laps: int = 1) -> int:
        """Returns how many steps it made."""
        on_the_gpu = BATCH_ROOM * self._gpu.room(self._subject.tree)
        self._subject.run(
            inputs, laps, Limits(BATCH_TIME * self._seconds, BATCH_ROOM * self._cap, math.inf, on_the_gpu)
        )
        entries = self._subject.take_entries(Phase.REPLAY)
        return sum(len(entry.inputs) for entry in entries if isinstance(entry, Steps))

    def _difference(self, work: Callable[[int], int], short: int) -> Mapping[Site, float]:
        """Blocks that are merely replaced weigh the same in a short window and a long one. What is kept does not."""
        until = time.monotonic() + self._seconds
        best: dict[Site, float] = {}
        least_moved = math.inf
        for _ in range(ATTEMPTS):
            few, few_done = self._window(work, short)
            many, many_done = self._window(work, LONG_WINDOW * short)
            gains = many - few
            # A replaced block changes stack when another thread does the work. One's loss is then a false gain.
            if gains and (moved := (few - many).total() / max(gains.values())) < least_moved:
                least_moved = moved
                best = {site: amount / max(1, many_done - few_done) for site, amount in gains.items()}
            if least_moved < LITTLE_MOVED or time.monotonic() > until:
                break
        return best

    def _window(self, work: Callable[[int], int], count: int) -> tuple[Counter[Site], int]:
        """What the work kept, and how much of it was done."""
        done: list[int] = []
        kept = self._subject.kept_during(lambda: done.append(work(count)), self._resource)
        return kept, done[0]


def ranked(kept: Mapping[Site, float]) -> list[Stack]:
    """A line's stacks stand together, the heaviest line's first. Among many small ones, chance would pick the first."""
    by_line: dict[object, float] = defaultdict(float)
    for site, amount in kept.items():
        by_line[site.frames[:1] or site] += max(0, amount)
    least = LEAST_SHOWN * max(kept.values(), default=0)
    sites = [site for site in kept if kept[site] > 0 and kept[site] >= least]
    sites.sort(key=lambda site: (-by_line[site.frames[:1] or site], -kept[site]))
    return [_stack(site, kept[site]) for site in sites[:SHOWN]]


def _stack(site: Site, amount: float) -> Stack:
    line, frames = next(iter(site.frames), None), list(site.frames)
    return Stack(
        name=_name(site), function=site.function, library=site.library, python=line, bytes=amount, frames=frames
    )


def _name(site: Site) -> str:
    if site.function and site.library:
        return f"{site.function} in {site.library}"
    return site.function or next(iter(site.frames), "") or "a native thread, in code without symbols"
