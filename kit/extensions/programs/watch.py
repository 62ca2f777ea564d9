"""Watches a program whose work the kit cannot steer: readings at an even pace, and a census now and then."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

import psutil

from kit.core.evidence import lost
from kit.core.evidence.observed import Observed
from kit.core.evidence.series import SECONDS, change
from kit.core.protocol.budget import Budget, Ended
from kit.core.protocol.censuses import WORTH_A_NAME, Censuses
from kit.core.protocol.progress import Progress
from kit.core.record.entries import Exit, Note, Owner, PhaseEnd, ProcessStart, Reading
from kit.core.record.file import Writer
from kit.core.record.gauges import ANONYMOUS, GPU, LEAST_RESIDENT, LINES, LIVE, RSS, Gauge
from kit.core.record.recording import Process
from kit.core.record.statuses import how_it_ended
from kit.core.record.words import Ending, HeapSampler, Mark, Outcome, Phase
from kit.core.request import LONGEST_RUN
from kit.core.samplers import machine, outside
from kit.core.units import MiB, size
from kit.core.wording import option
from kit.extensions.gpu.guard import GpuGuard
from kit.extensions.gpu.probes import GpuProbes
from kit.running.heap.census import CensusTaker
from kit.running.heap.tracing import Tracer
from kit.running.owners import ranked

from .program import Program
from .relay import Relay

# Seconds between readings: this, or this share of the time so far, so that a day's recording stays small.
SHORTEST_REST, REST_SHARE = 0.05, 1 / 300
# Readings take a core from the program. So once the first seconds are drawn finely, they get a hundredth of the time.
TIMES_A_READING, EARLY_REST_SHARE = 100, 1 / 30
REPORT_EVERY, CHECK_EVERY = 0.25, 0.05  # seconds
FIRST_CENSUS = 0.25  # seconds; sooner, a program that the kit started is still being linked
PAUSED_SHARE = 0.04  # of the time watched, at most, apart from the first census
# The rest after a census, as a share of the time so far. While blocks are being lost, the last interval must be short
# enough to show whether that has stopped.
WHILE_HEALTHY, WHILE_LOSING = 1 / 2, 1 / 8
SHORTEST_INTERVAL = 0.3  # seconds, in which even a slow program does some work
# The walk takes a core. So this many times its cost passes, if that leaves time for so many censuses.
UNHURRIED_TIMES_THE_COST, FEWEST_CENSUSES = 24, 8
NAMES_APART = 1.5  # times the time so far
LISTENERS_APART = 4  # likewise
CENSUS_SECONDS = 15  # at least, for a running process: enough for a proof, and soon enough for somebody who is waiting
USUAL_LENGTH = 60  # seconds, of a watch whose end is not known
MOST_EXITS = 100  # of workers are recorded
# The machine is about to run out once it has less free than this, and than this share of what the program holds.
RESERVE, RESERVE_SHARE = 256 * MiB, 1 / 32


class Watch:
    def __init__(
        self, program: Program, relay: Relay | None, budget: Budget, writer: Writer, report: Callable[[Progress], None]
    ) -> None:
        self._program, self._relay, self._budget = program, relay, budget
        self._writer, self._report, self._reported = writer, report, 0.0
        taker = CensusTaker(program, can_tear_down=False, consent=writer.recording.request.census)
        self._censuses = Censuses(taker, budget.now, writer.add)
        self._census_due = FIRST_CENSUS
        self._usual_length = USUAL_LENGTH if program.is_ours else CENSUS_SECONDS
        self._censuses_judged, self._has_enough = 0, False
        self._reading_seconds = 0.0  # of the kit's own processor time
        self._live = self._listeners_due = 0.0
        self._tracer: Tracer | None = None
        self._gpu = GpuProbes()
        self._gpu_guard = GpuGuard(writer.recording.request.max_gpu_memory)
        self._probes = [*outside.OUTSIDE, self._gpu.of_program]
        if program.ledgers:
            self._probes.append(program.ledgers.counts)

    def run(self, finds_owner: bool) -> str:
        """Until the program ends, or there is a reason to end it. Returns a sentence that says which."""
        try:
            ended, sentence = self._watch(finds_owner)
        except Exception as error:
            is_stop = isinstance(error, Ended) and error.how == Outcome.STOPPED
            while self._program.is_ours and not is_stop and not self._reason_to_end():  # the fault is not the program's
                self._budget.check_stop()
                time.sleep(CHECK_EVERY)
            raise
        self._writer.add(PhaseEnd(Phase.WATCH, ended))
        return sentence

    def _watch(self, finds_owner: bool) -> tuple[Ending, str]:
        program, now = self._program, self._budget.now
        self._writer.add(ProcessStart(heap=HeapSampler.LEDGER if program.ledgers else None, abilities=()))
        for note in program.notes:
            self._writer.add(Note(note))
        if finds_owner and program.ledgers:
            self._tracer = Tracer(program.ledgers)
            self._probes.append(self._tracer.leave_out)
        try:
            while True:
                self._note_exits()
                if self._read() and now() >= self._census_due:
                    self._census()
                for_its_cost = min(TIMES_A_READING * self._reading_seconds, EARLY_REST_SHARE * now())
                if reason := self._rest(max(SHORTEST_REST, REST_SHARE * now(), for_its_cost)):
                    self._note_exits()
                    return reason
        finally:
            self._finish()

    def _reason_to_end(self) -> tuple[Ending, str] | None:
        program, budget = self._program, self._budget
        if program.has_ended():
            return Ending.EXITED, f"The program {how_it_ended(program.status())} after {budget.now():.1f} s."
        if budget.now() >= budget.seconds:
            return Ending.TIME, "The time was up, and the program was " + (
                "ended." if program.is_ours else "left running."
            )
        if not program.is_ours:
            return (Ending.ANSWERED, "The program was left running.") if self._has_its_censuses() else None
        program.tree.find_children()
        if self._live > budget.cap or outside.held_above(program.tree, budget.cap):
            return Ending.MEMORY, f"The program was ended at the memory cap of {size(budget.cap)}."
        if self.is_running_out():
            return Ending.MEMORY, "The program was ended, since the machine was about to run out of memory."
        if why := self._gpu_guard.why_to_end(self._gpu.cards(), [process.pid for process in program.tree.own]):
            return Ending.GPU_MEMORY, why
        return None

    def _has_its_censuses(self) -> bool:
        """A running process with no time limit is watched until it has censuses to compare, and losses their proof."""
        now, process = self._budget.now(), self._writer.recording.main
        if math.isfinite(self._budget.seconds) or now < CENSUS_SECONDS:
            return False
        if now > LONGEST_RUN or (now > USUAL_LENGTH and not process.censuses) or self._censuses.has_given_up:
            return True
        if len(process.censuses) != self._censuses_judged:
            self._censuses_judged = len(process.censuses)
            row = Observed(process, Phase.WATCH)
            is_unproved = self._is_losing() and not (row.lost or row.lost_or_a_ring)
            self._has_enough = len(process.censuses) > 1 and not is_unproved
        return self._has_enough

    def is_running_out(self, part: float = 1) -> bool:
        """Whether less than this part of the reserve is free, and the program is the reason."""
        free = machine.free_memory()
        if free > part * RESERVE or psutil.swap_memory().free > RESERVE:
            return False
        return outside.held_above(self._program.tree, free / (part * RESERVE_SHARE)) is not None

    def _note_exits(self) -> None:
        """Its own end, and that of each worker which crashed. Where the kernel does not say, of each that had grown."""
        exits, now = self._writer.recording.main.exits, round(self._budget.now(), 4)
        for life in self._program.ended_workers():
            may_have_crashed = life.status is None and life.last_rss - life.first_rss >= LEAST_RESIDENT
            if (life.crashed or may_have_crashed) and len(exits) < MOST_EXITS:
                self._writer.add(Exit(now, life.status, is_worker=True))
        status = self._program.status()
        if (status or self._program.has_ended()) and all(earlier.is_worker for earlier in exits):
            self._writer.add(Exit(now, status))

    def _read(self) -> bool:
        """Whether it could. One process may just be handing over to another."""
        tree, began = self._program.tree, time.thread_time()
        figures: dict[Gauge, float] = {}
        for probe in self._probes:
            with contextlib.suppress(*outside.UNREADABLE):
                figures |= probe(tree, figures)
        if RSS not in figures or self._program.has_ended():
            return False
        if self._budget.now() >= self._listeners_due:
            self._listeners_due = LISTENERS_APART * self._budget.now()
            with contextlib.suppress(*outside.UNREADABLE):
                figures |= outside.listening(tree)
        if self._relay and self._relay.count:
            figures[LINES] = self._relay.count
            if steps := self._relay.take_steps():
                self._writer.add(steps)
        for entry in self._gpu.take_entries():
            self._writer.add(entry)
        self._writer.add(Reading(Phase.WATCH, Mark.WAIT, round(self._budget.now(), 4), figures))
        self._live = figures.get(LIVE, 0)
        self._reading_seconds = time.thread_time() - began
        return True

    def _rest(self, seconds: float) -> tuple[Ending, str] | None:
        now, recording = self._budget.now, self._writer.recording
        until = min(now() + seconds, self._budget.seconds)
        while True:
            if now() - self._reported > REPORT_EVERY:
                self._reported = now()
                self._report(Progress(Phase.WATCH.value, now(), recording.main.steps_made, recording))
            self._budget.check_stop()
            time.sleep(max(0, min(CHECK_EVERY, until - now())))
            if (reason := self._reason_to_end()) or now() >= until:
                return reason

    def _census(self) -> None:
        now, seconds, process = self._budget.now, self._budget.seconds, self._writer.recording.main
        if not self._censuses.take(Phase.WATCH, self._wants_names(process)):
            self._census_due = now() + max(SHORTEST_INTERVAL, self._censuses.cost / PAUSED_SHARE)
            return
        is_losing = self._is_losing()
        longest = (seconds - now()) / 2  # which leaves time for one more, to give the losses their second look
        rest = max(SHORTEST_INTERVAL, min((WHILE_LOSING if is_losing else WHILE_HEALTHY) * now(), longest))
        if is_losing:
            self._trace_losses()
        else:
            unhurried = UNHURRIED_TIMES_THE_COST * self._censuses.cost
            rest = max(rest, min(unhurried, min(seconds, self._usual_length) / FEWEST_CENSUSES, longest))
        if sum(bool(taken.census.held) for taken in process.censuses) == 1:
            rest = min(rest, max(SHORTEST_INTERVAL, longest))  # it takes a second one to say what grew
        pauses = [taken.census.pause for taken in process.censuses]
        self._census_due = max(now() + rest, (sum(pauses) + pauses[-1]) / PAUSED_SHARE)

    def _is_losing(self) -> bool:
        return bool(lost.Lost(self._writer.recording.main, provisional=True).running(SECONDS, Phase.WATCH))

    def _wants_names(self, process: Process) -> bool:
        """Now and then while memory rises, since the program may end at any time."""
        if not process.censuses:
            return not self._program.is_ours  # a large one may have time for only two
        named = [taken.reading for taken in process.censuses if taken.census.held]
        since, last = named[-1] if named else process.censuses[0].reading, process.readings[-1]
        rise = max(change(gauge, since, last) or 0 for gauge in (LIVE, ANONYMOUS))
        if len(process.censuses) > 1:  # it may rise into pages that are resident already
            rise = max(rise, process.censuses[-1].census.live - process.censuses[-2].census.live)
        return rise >= WORTH_A_NAME and (len(named) < 2 or last.time >= NAMES_APART * since.time)

    def _trace_losses(self) -> None:
        if self._tracer is None:
            return
        lost_blocks = {pid: history.lost_blocks() for pid, history in self._censuses.taker.own.items()}
        addresses = {pid: set(blocks["start"].tolist()) for pid, blocks in lost_blocks.items()}
        self._tracer.keep(lambda pid, address: address in addresses.get(pid, ()))
        self._tracer.trace({size for blocks in lost_blocks.values() for size in blocks["size"].tolist()})

    def _finish(self) -> None:
        process = self._writer.recording.main
        self._censuses.note_what_is_missing(process)
        if self._program.ledgers and process.readings and not any(LIVE in each for each in process.readings):
            self._writer.add(Note(self._program.why_no_ledger()))
        has_gpu_cap = self._writer.recording.request.max_gpu_memory is not None
        if has_gpu_cap and process.gpu and not any(GPU in each for each in process.readings):
            self._writer.add(
                Note(f"NVML gave no figure for the program, so {option('max_gpu_memory')} could not be applied.")
            )
        if self._tracer is None:
            return
        axis = lost.axis_of_watch(process)
        if piling := lost.Lost(process).piling(axis, Phase.WATCH):
            kept = {site: share * piling.rate for site, share in self._tracer.shares().items()}
            self._writer.add(Owner("leak", axis.per, ranked(kept), "heap"))
