"""A server as a subject. The kit's worker is its client, and is not measured."""

from __future__ import annotations

import contextlib
import http.client
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from urllib.parse import quote, urlsplit

import msgspec

from kit.core.errors import InputError
from kit.core.protocol.batch import Limits
from kit.core.protocol.budget import Budget, Ended
from kit.core.protocol.census_source import NoCensus
from kit.core.protocol.subject import Site
from kit.core.record.container import Container
from kit.core.record.entries import Entry, Note, ProcessStart
from kit.core.record.gauges import LIVE, OVERLAP, RSS, Figures
from kit.core.record.statuses import how_it_ended
from kit.core.record.words import Ability, Ending, HeapSampler, Outcome, Phase, Resource, Role
from kit.core.request import Request
from kit.core.samplers import outside
from kit.core.units import MiB, counted, size
from kit.core.wording import option
from kit.extensions.gpu.probes import GpuProbes
from kit.running.heap.census import walk_checked
from kit.running.heap.ledgers import SIZE_CLASSES, SIZE_STEP
from kit.running.heap.tracing import Tracer
from kit.running.process.output import Output
from kit.running.process_subject import ProcessSubject, kept_in_pools
from kit.running.worker.followed import Followed
from kit.running.worker.replies import Allocation
from kit.running.worker_subject import WorkerSubject

from .client import LONGEST_LOADING
from .helpers import YOUNGEST, Helpers
from .ports import destination_of
from .program import Program
from .requests import AS_THEY_ARE
from .serving import Work

LONGEST_START = 120  # seconds, or the budget if that is more; a large model takes its time
# One worker may answer while another is still loading, so the run begins once RSS has stood still for a moment.
STILL_SECONDS, STILL_BYTES, LONGEST_SETTLING = 0.5, MiB, 30
NO_SUCH_PATH = (404, 405)
POLL = 0.05  # seconds
OF_THE_GROWTH = 0.9  # the sizes that make up this share of it are traced; the rest come and go
LONGEST_DYING = 0.5  # seconds; a process drops its connections before it has ended
RESTARTS = "A restart hides what grew. If it is by design, as with gunicorn's --max-requests, switch that off."


def await_start(program: Program, output: Output, url: str | None, ready: str | None, budget: Budget) -> None:
    """Raises InputError. The wait is not taken from the budget."""
    with budget.paused():
        deadline = time.monotonic() + max(LONGEST_START, budget.seconds)
        while url and not answers(url):
            _wait(program, output, budget)
            if time.monotonic() > deadline:
                raise InputError(f"The program did not answer at {url}. Does it listen there?", output.quoted())
        deadline = time.monotonic() + max(LONGEST_LOADING, budget.seconds)
        while url and ready and (status := _status_of(url, ready)) not in range(200, 300):
            _wait(program, output, budget)
            if time.monotonic() > deadline or status in NO_SUCH_PATH:
                said = f"answered with status {status}" if status else "gave no answer"
                raise InputError(
                    f"The server {said} at the path of {option('ready')}. Check that path.", output.quoted(), "ready"
                )
        deadline, level, since = time.monotonic() + LONGEST_SETTLING, -math.inf, time.monotonic()
        while time.monotonic() < min(deadline, since + STILL_SECONDS):
            _wait(program, output, budget)
            with contextlib.suppress(*outside.UNREADABLE):
                rss = outside.resident(program.tree, {})[RSS]
                if abs(rss - level) > STILL_BYTES:
                    level, since = rss, time.monotonic()


def _wait(program: Program, output: Output, budget: Budget) -> None:
    time.sleep(POLL)
    program.tree.find_children()
    if program.status() or program.has_ended():
        raise InputError(f"The program {how_it_ended(program.status())} as it started.", output.quoted())
    budget.check(program.tree, silent_for=0)


def _status_of(url: str, path: str) -> int | None:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(kind(parts.netloc, timeout=1)) as link,
    ):
        link.request("GET", parts.path.rstrip("/") + quote(path, AS_THEY_ARE))
        return link.getresponse().status
    return None


def answers(url: str) -> bool:
    return destination_of(url) is not None


class Died(Ended):
    """Its message is a sentence without an end."""

    def __init__(self, how: Outcome, what: str, advice: str = "") -> None:
        super().__init__(how, what)
        self.advice = advice


class ServerSubject(ProcessSubject):
    def __init__(
        self,
        program: Program,
        output: Output | None,
        open_client: Callable[[Sequence[int]], WorkerSubject],
        request: Request,
        work: Work | None,
    ) -> None:
        """Once it is ready. The client must get the descriptors that `open_client` is given."""
        self._program, self._output = program, output
        self.tree, self.ledger, self._ledgers = program.tree, program.ledger, program.ledgers
        self._may_pause, self._is_the_users, self._work = request.census is not False, bool(request.pid), work
        self._notes = list(program.notes)
        self.abilities = (Ability.REPLAY, Ability.NEW_INPUTS)
        self._gpu = GpuProbes()
        self._helpers: Helpers | None = None
        self._links: Sequence[socket.socket] = ()
        self._followed: Followed | None = None
        self._at_the_start: dict[int, tuple[float, float | None]] = {}
        self._overlap = self._sent_again = 0
        program.ended_workers()  # those were part of its start
        self._first_workers = set(program.exits.lives)
        self._departure: str | None = None  # of a worker that ended well, and has not been replaced so far

        plain = (*outside.OUTSIDE, self._note_overlap, self._gpu.of_program)
        self.probes = (self._check_running, *plain)
        if self._ledgers:
            self._ledgers.refresh()
            if not self._ledgers.by_pid:
                self._ledgers = None
                self._notes.append(program.why_no_ledger())
        if self._ledgers:
            self._helpers = helpers = Helpers(self._ledgers)
            self._links = socket.socketpair()
            self.abilities += (Ability.TRIM,)
            self.probes = (self._check_running, helpers.settle, self._ledgers.counts, *plain, helpers.leave_out)
        self._client = open_client([link.fileno() for link in self._links[1:]])

    def inherited_bytes(self, pids: Collection[int]) -> int:
        return self._program.inherited_bytes(pids)

    def describe(self, role: Role) -> ProcessStart:
        return ProcessStart(role, heap=HeapSampler.LEDGER if self._ledgers else None, abilities=self.abilities)

    def _check_running(self, tree: object, known: Figures) -> Figures:
        if death := self._death():
            raise death
        return {}

    def _death(self) -> Died | None:
        """Of the program or a worker. The sums fall with it, so nothing can be judged across one."""
        program, before = self._program, set(self._program.exits.lives)
        ended = program.ended_workers()
        if program.status() or program.has_ended():
            return Died(Outcome.EXITED, f"The program {how_it_ended(program.status())}")
        gone = before - program.exits.lives.keys()
        for life in ended:
            if life.crashed:
                return Died(Outcome.CRASHED, f"A worker of the server died: it {how_it_ended(life.status)}")
            if life.seconds >= YOUNGEST or gone & self._first_workers:
                self._departure = f"A worker of the server {how_it_ended(life.status)}"
                self._first_workers = before
        if self._departure and program.exits.lives.keys() - self._first_workers:
            return Died(Outcome.EXITED, f"{self._departure} and was replaced", RESTARTS)
        return None

    def _note_overlap(self, tree: object, known: Figures) -> Figures:
        self._overlap = int(known.get(OVERLAP, 0))
        return {}

    def start(self) -> list[str]:
        return self._notes + self._client.start()

    def load(self) -> None:
        self._at_the_start = self._levels()
        self._client.load()

    def run(self, inputs: Sequence[int], laps: int, limits: Limits) -> Ending | None:
        followed = Followed([process.pid for process in self.tree.own], self._overlap, None, [], [])
        ledgers = list(self._ledgers.by_pid.values()) if self._ledgers else []
        if self._ledgers:
            slots = [ledger.directory.slots for ledger in ledgers]
            followed = followed._replace(
                link=self._links[1].fileno(), slots=slots, inherited=self._ledgers.inherited(self._ledgers.by_pid)
            )
        if followed != self._followed:
            self._followed = followed
            for ledger in ledgers:
                socket.send_fds(self._links[0], [b"."], [ledger.memory.fileno()])
            self._client.follow(self.tree, followed)
        limits = limits._replace(descriptors=math.inf)  # those would be the client's
        if self._work is None:
            return self._client.run(inputs, laps, limits)
        with self._work.timed():
            ending = self._client.run(inputs, laps, limits)
        self._work.check(self._client.steps_of_batch)
        return ending

    def sizes(self, inputs: Sequence[int]) -> list[float]:
        return self._client.sizes(inputs)

    def reset_peak(self) -> bool:
        return not self._is_the_users and super().reset_peak()

    def take_entries(self, phase: Phase) -> list[Entry]:
        entries = self._gpu.take_entries() + self._client.take_entries(phase)
        if phase == Phase.TEARDOWN and self._client.sent_again > self._sent_again:
            self._sent_again = self._client.sent_again
            requests = counted(self._sent_again, "request")
            entries.append(Note(f"The server closed the connection without reading {requests}. Each was sent again."))
        if phase == Phase.TEARDOWN and len(self._at_the_start) > 1:
            entries.append(Note(self._each_process(), is_detail=True))
            self._at_the_start = {}
        return entries

    def _levels(self) -> dict[int, tuple[float, float | None]]:
        """The RSS and the live bytes of each process."""
        levels: dict[int, tuple[float, float | None]] = {}
        for process in self.tree.own:
            with contextlib.suppress(*outside.UNREADABLE):
                ledger = self._ledgers.by_pid.get(process.pid) if self._ledgers else None
                totals = ledger.totals() if ledger else None
                levels[process.pid] = process.memory_info().rss, totals[0] - totals[1] if totals else None
        return levels

    def _each_process(self) -> str:
        lines = ["Each of the server's processes, from the first request to the last:"]
        for number, (pid, (rss, live)) in enumerate(sorted(self._levels().items()), 1):
            first_rss, first_live = self._at_the_start.get(pid, (0, 0))
            on_the_heap = "" if live is None else f", live {size(first_live or 0)} to {size(live)}"
            lines.append(f"Process {number}: RSS {size(first_rss)} to {size(rss)}{on_the_heap}.")
        return "\n".join(lines)

    def trim(self) -> Figures | None:
        assert self._helpers
        return self._helpers.trim()

    def count_containers(self) -> dict[int, int]:
        """Each process keeps its own count."""
        if self._helpers is None:
            return {}
        return dict(enumerate(map(len, self._helpers.answers("count"))))

    def grown_containers(self, lengths: dict[int, int]) -> list[Container]:
        assert self._helpers
        grown = [each for answer in self._helpers.answers("grown") for each in answer]
        by_name: dict[str, Container] = {}
        for one in msgspec.convert(grown, list[Container]):
            if other := by_name.get(one.name):  # in another worker
                bound = one.bound and one.bound + (other.bound or 0)
                one = replace(one, is_opaque=one.is_opaque or other.is_opaque)
                one = replace(one, entries=one.entries + other.entries, added=one.added + other.added, bound=bound)
            by_name[one.name] = one
        return sorted(by_name.values(), key=lambda container: -container.added * container.entry_bytes)

    def kept_during(self, work: Callable[[], object], resource: Resource) -> Counter[Site]:
        """The work is done three times: to see which sizes pile up, to sample those, and to free what is replaced."""
        if self._ledgers is None or self._helpers is None or resource == "mappings":
            raise InputError("In a program, only what the ledger or PyTorch counts can be traced")
        if resource == "gpu":
            return kept_in_pools(self._pool_blocks, work)
        before = self._bytes_by_size()
        work()
        gains = self._bytes_by_size() - before
        sizes: list[int] = []
        total = 0
        for length, gain in gains.most_common():
            if total < OF_THE_GROWTH * gains.total():
                sizes += [length] if length else range(0, SIZE_CLASSES * SIZE_STEP, SIZE_STEP)
                total += gain
        tracer = Tracer(self._ledgers)
        tracer.trace(sizes)
        work()
        tracer.only_follow_frees()
        work()
        self._helpers.settle(self.tree, {})
        tracer.keep(lambda pid, address: True)
        tracer.forget()
        return Counter({site: round(share * total) for site, share in tracer.shares().items()})

    def _pool_blocks(self) -> list[Allocation]:
        assert self._helpers
        self._helpers.settle(self.tree, {})
        return msgspec.convert(
            [each for answer in self._helpers.answers("pool_blocks") for each in answer], list[Allocation]
        )

    def _bytes_by_size(self) -> Counter[int]:
        """Without a census, as under another allocator, all are under the size 0."""
        assert self._ledgers and self._helpers
        self._helpers.settle(self.tree, {})
        if self._may_pause:
            with contextlib.suppress(NoCensus):
                walks = [walk_checked(pid, ledger=ledger) for pid, ledger in self._ledgers.by_pid.items()]
                sizes = Counter(length for done in walks for length in done.blocks["size"].tolist())
                return Counter({length: length * count for length, count in sizes.items()})
        return Counter({0: int(self._ledgers.counts(self.tree, {}).get(LIVE, 0))})

    def explain(self, ended: Ended, phase: Phase, steps: int) -> Exception:
        """What the server printed may hold requests, so it is shown and not recorded."""
        death = ended if isinstance(ended, Died) else self._await_death()
        printed = self._output.quoted() if self._output else ""
        if death:
            return Ended(
                death.how, f"{death} after {steps:,} requests, in the {phase} phase. {death.advice}".strip(), printed
            )
        text = self._client.explain(ended, phase, steps).args[0]
        said = f"{ended.said}\n{printed}".strip()
        if steps or ended.how != Outcome.RAISED:
            return Ended(ended.how, text, said)
        return InputError(f"{text}\nThe program is running.", said)

    def _await_death(self) -> Died | None:
        deadline = time.monotonic() + LONGEST_DYING
        while not (death := self._death()) and time.monotonic() < deadline:
            time.sleep(POLL)
        return death

    def close(self) -> None:
        self._client.close()
        for link in self._links:
            link.close()
        self._program.close()
