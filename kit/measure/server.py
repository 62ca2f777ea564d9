"""A server as a subject. The kit's worker is its client, and is not measured."""

from __future__ import annotations

import contextlib
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

import msgspec

from ..errors import InputError
from ..record.entries import Entry, ProcessStart
from ..record.gauges import RSS, Figures
from ..record.words import Ability, Ending, HeapSampler, Outcome, Phase, Resource, Role
from ..units import MiB
from ..worker.replies import Container
from ..worker.steps import Limits
from . import probes
from .budget import Budget, Ended
from .census import census_program
from .gpu import GpuProbes
from .output import Output
from .pause import NoCensus
from .program import Program
from .subject import Site, Subject
from .tracing import Tracer
from .walk import walk
from .worker_subject import WorkerSubject

LONGEST_START = 120  # seconds, or the budget if that is more; a large model takes its time
# One worker may answer while another is still loading, so the run begins once RSS has stood still for a moment.
STILL_SECONDS, STILL_BYTES, LONGEST_SETTLING = 0.5, MiB, 30
POLL = 0.05  # seconds
OF_THE_GROWTH = 0.9  # the sizes that make up this share of it are traced; the rest come and go


def await_start(program: Program, output: Output, url: str | None, budget: Budget) -> None:
    """Raises InputError. The wait is not taken from the budget."""
    with budget.paused():
        deadline = time.monotonic() + max(LONGEST_START, budget.seconds)
        while url and not answers(url):
            _wait(program, output, budget)
            if time.monotonic() > deadline:
                raise InputError(f"The program did not answer at {url}. Does it listen there?{output.quoted()}")
        deadline, level, since = time.monotonic() + LONGEST_SETTLING, -math.inf, time.monotonic()
        while time.monotonic() < min(deadline, since + STILL_SECONDS):
            _wait(program, output, budget)
            with contextlib.suppress(*probes.UNREADABLE):
                rss = probes.resident(program.tree, {})[RSS]
                if abs(rss - level) > STILL_BYTES:
                    level, since = rss, time.monotonic()


def _wait(program: Program, output: Output, budget: Budget) -> None:
    time.sleep(POLL)
    program.tree.find_children()
    if ending := program.ending():
        raise InputError(f"The program {ending} as it started.{output.quoted()}")
    budget.check(program.tree, silent_for=0)


def answers(url: str) -> bool:
    parts = urlsplit(url)
    usual_port = 443 if parts.scheme == "https" else 80
    try:
        socket.create_connection((parts.hostname, parts.port or usual_port), timeout=1).close()
    except OSError:
        return False
    return True


class ServerSubject(Subject):
    def __init__(self, program: Program, output: Output | None, client: WorkerSubject, budget: Budget) -> None:
        self._program, self._output, self._client, self._budget = program, output, client, budget
        self.tree, self._ledgers = program.tree, program.ledgers
        self._notes = list(program.notes)
        self.abilities = (Ability.REPLAY, Ability.NEW_INPUTS)
        self._gpu = GpuProbes()
        outside = (*probes.OUTSIDE, self._gpu.of_program)
        self.probes = (self._check_running, *outside)
        if self._ledgers:
            self._ledgers.refresh()
            if not self._ledgers.pages:
                self._ledgers = None
                self._notes.append(program.why_no_ledger())
        if self._ledgers:
            self.abilities += (Ability.TRIM,)
            self.probes = (self._check_running, self._ledgers.settle, self._ledgers.counts, *outside)
        self._followed: tuple[list[int], list[str]] | None = None

    def ledger_in(self, pid: int) -> int | None:
        return self._program.ledger_in(pid)

    def describe(self, role: Role) -> ProcessStart:
        return ProcessStart(role, heap=HeapSampler.LEDGER if self._ledgers else None, abilities=self.abilities)

    def _check_running(self, tree: object, known: Figures) -> Figures:
        if self._program.ending():
            raise Ended(Outcome.EXITED, "It stopped answering.")
        return {}

    def start(self) -> list[str]:
        return self._notes + self._client.start()

    def load(self) -> None:
        self._client.load()

    def run(self, inputs: Sequence[int], laps: int, limits: Limits) -> Ending | None:
        pages = [self._ledgers.path(pid) for pid in self._ledgers.pages] if self._ledgers else []
        followed = [process.pid for process in self.tree.own], pages
        if followed != self._followed:
            self._followed = followed
            self._client.follow(self.tree, *followed, has_ledger=self._ledgers is not None)
        return self._client.run(inputs, laps, limits._replace(descriptors=math.inf))  # those would be the client's

    def take_entries(self, phase: Phase) -> list[Entry]:
        return self._gpu.take_entries() + self._client.take_entries(phase)

    def trim(self) -> Figures | None:
        assert self._ledgers
        return self._ledgers.trim()

    def count_containers(self) -> dict[int, int]:
        """Each process keeps its own count."""
        if self._ledgers is None:
            return {}
        self._ledgers.run_guest("count")
        return dict.fromkeys(self._ledgers.pages, 1)

    def grown_containers(self, lengths: dict[int, int]) -> list[Container]:
        assert self._ledgers
        grown = [each for answer in self._ledgers.run_guest("grown").values() for each in answer]
        by_name: dict[str, Container] = {}
        for one in msgspec.convert(grown, list[Container]):
            if other := by_name.get(one.name):  # in another worker
                bound = one.bound and one.bound + (other.bound or 0)
                one = replace(one, entries=one.entries + other.entries, added=one.added + other.added, bound=bound)
            by_name[one.name] = one
        return sorted(by_name.values(), key=lambda container: -container.added * container.entry_bytes)

    def kept_during(self, work: Callable[[], object], resource: Resource) -> Counter[Site]:
        """The work is done three times: to see which sizes pile up, to sample those, and to free what is replaced."""
        if self._ledgers is None or resource != "heap":
            raise InputError("In a program, only the heap that the ledger counts can be traced")
        before = self._bytes_by_size()
        work()
        gains = self._bytes_by_size() - before
        sizes, total = [], 0
        for size, gain in gains.most_common():
            if total < OF_THE_GROWTH * gains.total():
                sizes.append(size)
                total += gain
        tracer = Tracer(self._ledgers)
        tracer.trace(sizes)
        work()
        tracer.only_follow_frees()
        work()
        self._ledgers.settle(self.tree, {})
        tracer.keep(lambda pid, address: True)
        tracer.forget()
        return Counter({site: round(share * total) for site, share in tracer.shares().items()})

    def _bytes_by_size(self) -> Counter[int]:
        assert self._ledgers
        self._ledgers.settle(self.tree, {})
        found: Counter[int] = Counter()
        for pid in self._ledgers.pages:
            try:
                sizes = Counter(walk(census_program(), pid, self._budget.cap).blocks["size"].tolist())
            except NoCensus as why:
                raise InputError(f"No census could be made, since {why}") from None
            found.update({size: size * count for size, count in sizes.items()})
        return found

    def explain(self, ended: Ended, phase: Phase, steps: int) -> Exception:
        """What the server printed may hold requests, so it is shown only where no recording is kept."""
        time.sleep(POLL)  # a server that is dying drops its connections first
        text = str(self._client.explain(ended, phase, steps))
        if ending := self._program.ending():
            return Ended(Outcome.EXITED, f"The program {ending} after {steps:,} steps, in the {phase} phase.")
        if steps or ended.how != Outcome.RAISED:
            return Ended(ended.how, text)
        if self._output:
            text += f"\nThe program is running.{self._output.quoted()}"
        return InputError(text)

    def close(self) -> None:
        self._client.close()
        self._program.close()
