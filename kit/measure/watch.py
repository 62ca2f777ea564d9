"""Watches a program whose work the kit cannot steer: readings at an even pace, and a census now and then."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import threading
import time
from collections.abc import Callable
from typing import IO

from ..record.entries import Note, Owner, PhaseEnd, ProcessStart, Reading, Steps
from ..record.file import Writer
from ..record.gauges import LIVE, Gauge
from ..record.words import Ending, HeapSampler, Mark, Outcome, Phase
from ..units import KiB, size
from ..verdict import lost
from ..verdict.series import SECONDS
from . import probes
from .budget import Budget, Ended
from .census import CensusTaker
from .gpu import GpuProbes
from .inspection import MOST_FAILURES, no_census_note
from .owners import ranked
from .pause import NoCensus
from .program import Program
from .progress import Progress
from .tracing import Tracer

# Seconds between readings: this, or this share of the time so far, so that a day's recording stays small.
SHORTEST_REST, REST_SHARE = 0.05, 1 / 300
# Readings take a core from the program. So once the first seconds are drawn finely, they get a hundredth of the time.
TIMES_A_READING, EARLY_REST_SHARE = 100, 1 / 30
REPORT_EVERY, CHECK_EVERY = 0.25, 0.05  # seconds
FIRST_CENSUS = 0.25  # seconds; sooner, a program that the kit started is still being linked
PAUSED_SHARE = 0.04  # of the time watched, at most, apart from the first census
# The next census comes after this share of the time so far. While it is losing, a proof needs them more closely.
WHILE_HEALTHY, WHILE_LOSING = 1 / 2, 1 / 8
SHORTEST_INTERVAL = 0.3  # seconds, in which even a slow program does some work
# The walk takes a core. So between a healthy program's censuses, at least the first of these times its cost passes.
# The second passes if that leaves time for so many censuses.
TIMES_THE_COST, UNHURRIED_TIMES_THE_COST, FEWEST_CENSUSES = 8, 24, 8
PIPE_SIZE, LONGEST_LINE = 64 * KiB, 64 * KiB


class Lines:
    """Passes a program's output on, and notes when a line of it matches."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._times: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._last, self._count = time.monotonic_ns(), 0
        self._threads: list[threading.Thread] = []

    def follow(self, pipe: IO[bytes] | None, to: int) -> None:
        assert pipe
        self._threads.append(threading.Thread(target=self._read, args=(pipe, to), daemon=True))
        self._threads[-1].start()

    def _read(self, pipe: IO[bytes], to: int) -> None:
        pending = b""
        with pipe:
            while chunk := pipe.read(PIPE_SIZE):
                *lines, pending = (pending[-LONGEST_LINE:] + chunk).split(b"\n")
                for line in lines:
                    if self._pattern.search(line.decode(errors="replace").rstrip("\r")):
                        self._times.put(time.monotonic_ns())
                with contextlib.suppress(OSError):  # nobody is reading, and the program must not notice
                    while chunk:
                        chunk = chunk[os.write(to, chunk) :]

    def finish(self) -> None:
        for thread in self._threads:
            thread.join(timeout=1)

    def take_steps(self) -> Steps | None:
        """Each is a new input, for all that the kit knows. Its time is that since the line before."""
        nanoseconds = []
        for _ in range(self._times.qsize()):
            now = self._times.get()
            nanoseconds.append(max(0, now - self._last))
            self._last = now
        if not nanoseconds:
            return None
        self._count += len(nanoseconds)
        return Steps(Phase.WATCH, list(range(self._count - len(nanoseconds), self._count)), nanoseconds, {})


class Watch:
    def __init__(
        self, program: Program, lines: Lines | None, budget: Budget, writer: Writer, report: Callable[[Progress], None]
    ) -> None:
        self._program, self._lines, self._budget = program, lines, budget
        self._writer, self._report, self._reported = writer, report, 0.0
        self._taker = CensusTaker(program.tree, budget.cap, program.ledger_in, can_tear_down=False)
        self._census_due, self._failures, self._paused = FIRST_CENSUS, 0, 0.0
        self._reading_seconds = 0.0  # of the kit's own processor time
        self._tracer: Tracer | None = None
        self._gpu = GpuProbes()
        self._probes = [*probes.OUTSIDE, self._gpu.of_program]
        if program.ledgers:
            self._probes.append(program.ledgers.counts)

    def run(self, takes_censuses: bool, finds_owner: bool) -> str:
        """Until the program ends or the time is up. Returns a sentence that says which."""
        program, now = self._program, self._budget.now
        self._writer.add(ProcessStart(heap=HeapSampler.LEDGER if program.ledgers else None, abilities=()))
        for note in program.notes:
            self._writer.add(Note(note))
        if finds_owner and program.ledgers:
            self._tracer = Tracer(program.ledgers)
        try:
            while now() < self._budget.seconds and (reading := self._read()):
                if max(reading.rss, reading.figures.get(LIVE, 0)) > self._budget.cap and program.is_ours:
                    self._writer.add(PhaseEnd(Phase.WATCH, Ending.MEMORY))
                    return f"The program was ended at the memory cap of {size(self._budget.cap)}."
                if takes_censuses and now() >= self._census_due and self._failures < MOST_FAILURES:
                    self._census()
                for_its_cost = min(TIMES_A_READING * self._reading_seconds, EARLY_REST_SHARE * now())
                self._rest(max(SHORTEST_REST, REST_SHARE * now(), for_its_cost))
        finally:
            self._finish()
        if ending := program.ending():
            self._writer.add(PhaseEnd(Phase.WATCH, Ending.EXITED))
            return f"The program {ending} after {now():.1f} s."
        self._writer.add(PhaseEnd(Phase.WATCH, Ending.TIME))
        return "The time was up, and the program was " + ("ended." if program.is_ours else "left running.")

    def _read(self) -> Reading | None:
        """None once the program has ended."""
        tree, began = self._program.tree, time.thread_time()
        tree.find_children()
        figures: dict[Gauge, float] = {}
        try:
            for probe in self._probes:
                figures |= probe(tree, figures)
        except probes.UNREADABLE as error:
            time.sleep(CHECK_EVERY)  # its end may not have been heard of yet
            if self._program.ending():
                return None
            raise Ended(Outcome.UNREADABLE, f"The process's figures could not be read ({error}).") from None
        if self._program.ending():
            return None
        if self._lines and (steps := self._lines.take_steps()):
            self._writer.add(steps)
        for entry in self._gpu.take_entries():
            self._writer.add(entry)
        reading = Reading(Phase.WATCH, Mark.WAIT, round(self._budget.now(), 4), figures)
        self._writer.add(reading)
        self._reading_seconds = time.thread_time() - began
        return reading

    def _rest(self, seconds: float) -> None:
        now, recording = self._budget.now, self._writer.recording
        until = min(now() + seconds, self._budget.seconds)
        while now() < until and not self._program.ending():
            if now() - self._reported > REPORT_EVERY:
                self._reported = now()
                self._report(Progress(Phase.WATCH.value, now(), recording.main.count, recording))
            self._budget.check_stop()
            time.sleep(max(0, min(CHECK_EVERY, until - now())))

    def _census(self) -> None:
        now = self._budget.now
        began = now()
        try:
            census = self._taker.take(Phase.WATCH)
        except NoCensus as why:
            if not self._program.ending():
                self._failures += 1
            if self._failures == MOST_FAILURES:
                self._writer.add(no_census_note(self._writer.recording.main, why))
            self._census_due = now() + max(SHORTEST_INTERVAL, (now() - began) / PAUSED_SHARE)
            return
        self._failures = 0
        self._writer.add(census)
        self._paused += census.pause
        is_losing = bool(lost.Lost(self._writer.recording.main, provisional=True).running(SECONDS, Phase.WATCH))
        # The next must leave time for the one after it, which gives its losses their second look.
        longest = (self._budget.seconds - now()) / 2
        if is_losing:
            rest = min(WHILE_LOSING * now(), longest)
            self._trace_losses()
        else:
            cost = now() - began
            unhurried = min(UNHURRIED_TIMES_THE_COST * cost, self._budget.seconds / FEWEST_CENSUSES)
            wanted = max(WHILE_HEALTHY * now(), unhurried)
            rest = max(min(wanted, longest), TIMES_THE_COST * cost)
        self._census_due = max(now() + max(SHORTEST_INTERVAL, rest), (self._paused + census.pause) / PAUSED_SHARE)

    def _trace_losses(self) -> None:
        if self._tracer is None:
            return
        lost_blocks = {pid: history.lost_blocks() for pid, history in self._taker.own.items()}
        addresses = {pid: set(blocks["start"].tolist()) for pid, blocks in lost_blocks.items()}
        self._tracer.keep(lambda pid, address: address in addresses.get(pid, ()))
        self._tracer.trace({size for blocks in lost_blocks.values() for size in blocks["size"].tolist()})

    def _finish(self) -> None:
        process = self._writer.recording.main
        if self._program.ledgers and process.readings and not any(LIVE in each for each in process.readings):
            self._writer.add(Note(self._program.why_no_ledger()))
        if self._tracer is None:
            return
        axis = lost.axis_of_watch(process)
        if piling := lost.Lost(process).piling(axis, Phase.WATCH):
            kept = {site: share * piling.rate for site, share in self._tracer.shares().items()}
            self._writer.add(Owner("leak", axis.per, ranked(kept), "heap"))
