"""The kit's own Python worker as a subject. It runs a model or a workload file."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any

import msgspec

from kit.core.errors import InputError, last_lines
from kit.core.gpu import GPU_CODE
from kit.core.protocol.batch import Limits
from kit.core.protocol.budget import Budget, Ended
from kit.core.protocol.inputs import Inputs
from kit.core.protocol.subject import Site
from kit.core.record import gauges
from kit.core.record.container import Container
from kit.core.record.entries import USUAL_ABILITIES, Entry, Fingerprint, GpuStatus, OutputSample, ProcessStart, Steps
from kit.core.record.format import by_gauge
from kit.core.record.gauges import Figures, Gauge
from kit.core.record.words import Ability, Ending, HeapSampler, Outcome, Phase, Resource, Role
from kit.core.runners.base import Backend
from kit.core.samplers import machine, outside
from kit.core.samplers.libraries import has_loaded_cuda
from kit.core.samplers.machine import portable
from kit.core.samplers.tree import Tree
from kit.core.wording import option

from . import waiting
from .heap.ledgers import live_in_children
from .process.conversation import Conversation, Raised, Reply
from .process.environments import Environment
from .process.worker import Worker
from .process_subject import ProcessSubject, kept_in_pools
from .scratch import Scratch
from .worker import replies
from .worker.followed import Followed

LONGEST_CONVERSION = 4 * 3600  # seconds; building an engine can take hours
LONGEST_SIZING, SIZED_AT_ONCE = 1, 2048  # seconds, and inputs
QUOTED_LINES = 5  # of a runtime's error


@dataclass(frozen=True)
class Job:
    kind: str  # a key of kit.running.worker.commands.WORKLOADS
    arguments: dict[str, Any]
    backend: Backend | None = None  # knows what its runtime's errors mean
    name: str = "The workload"  # in a message, if it has no back end
    outputs_may_be_kept: bool = False
    abilities: tuple[Ability, ...] = USUAL_ABILITIES
    guesses: str = ""  # what the kit chose for it, in words
    step_word: str = "call"


class Stage(Enum):
    """What the worker is doing, as the words for failing at it."""

    READ = "cannot read the model"
    IMPORT = "could not be imported"
    LOAD = "failed to load"
    STEP = "failed on"
    SIZE = "failed in input_size"
    TEARDOWN = "failed in teardown"


class WorkerSubject(ProcessSubject):
    def __init__(
        self, worker: Conversation, job: Job, inputs: Inputs, callers: int, trim_each_step: bool = False
    ) -> None:
        self.sent_again = 0  # requests
        self._job, self._inputs, self._callers, self._trim_each_step = job, inputs, callers, trim_each_step
        self.abilities = job.abilities
        self._worker = worker
        self.tree = self._worker.tree
        self._childrens_gpu: Any = None  # the GPU's probes, once a child has loaded CUDA
        self.probes: tuple[outside.Probe, ...] = (self._read_inside, *outside.OUTSIDE, self._read_childrens_gpu)
        if self._worker.ledger:
            self.ledger = self._worker.ledger
            self.probes += (partial(live_in_children, self.ledger),)
        self._stage = Stage.IMPORT
        self._versions: dict[str, str] = {}
        self._tells_sizes = False
        self._columns = self._worker.started.columns
        self._gpu: GpuStatus | None = None
        self._gpu_recorded: GpuStatus | None = None
        self._batch: Sequence[int] = [0]  # the inputs of the latest one
        self._done_of_batch = 0
        self._labels: dict[int, str] = {}

    def follow(self, server: Tree, followed: Followed) -> None:
        """Be the client of a server. From now on the steps have its figures, and the memory cap is on it."""
        self._columns = self._worker.ask("follow", replies.Loaded, followed=followed, portable=portable()).columns
        self._worker.measured = server

    def describe(self, role: Role) -> ProcessStart:
        started = self._worker.started
        heap = HeapSampler(started.heap) if started.heap else None
        return ProcessStart(role, started.python, heap, self._versions, self.abilities)

    def start(self) -> list[str]:
        job = {"kind": self._job.kind, "arguments": self._job.arguments}
        imported = self._worker.ask("imports", replies.Imported, **job, trim_each_step=self._trim_each_step)
        self._versions, self._tells_sizes = imported.versions, imported.tells_sizes
        if not imported.can_reload:
            self.abilities = tuple(ability for ability in self.abilities if ability != Ability.RELOAD)
        return imported.warnings

    def load(self) -> None:
        self._stage = Stage.LOAD
        loaded = self._worker.ask("load", replies.Loaded, callers=self._callers)
        self._columns = [*self._worker.started.columns, *loaded.columns]

    def run(self, inputs: Sequence[int], laps: int, limits: Limits) -> Ending | None:
        self._stage = Stage.STEP
        self._batch, self._done_of_batch = inputs, 0
        if self._inputs.has_shapes:
            self._labels = {i: self._inputs.label(i) for i in inputs}
        items = [self._inputs.item(i) for i in inputs]
        self._worker.rows_to_come = len(inputs) * laps
        ran = self._worker.ask("run", replies.Ran, items=items, laps=laps, limits=limits)
        self.sent_again = ran.sent_again
        return Ending(ran.cut) if ran.cut else None

    def sizes(self, inputs: Sequence[int]) -> list[float]:
        """They are asked for a few at a time, so that the question does not weigh in the worker's memory."""
        sizes: list[float] = []
        until, before, self._stage = time.monotonic() + LONGEST_SIZING, self._stage, Stage.SIZE
        while self._tells_sizes and len(sizes) < len(inputs) and (seconds := until - time.monotonic()) > 0:
            some = list(inputs[len(sizes) : len(sizes) + SIZED_AT_ONCE])
            sizes += self._worker.ask("sizes", replies.Sized, inputs=some, seconds=seconds).sizes
        self._stage = before
        return sizes

    @property
    def steps_of_batch(self) -> int:
        return self._done_of_batch + len(self._worker.rows)

    def take_entries(self, phase: Phase) -> list[Entry]:
        entries: list[Entry] = []
        gpu = self._gpu
        if self._childrens_gpu and not (gpu and gpu.is_used):
            gpu = self._childrens_gpu.status or gpu
        if gpu and gpu != self._gpu_recorded:
            self._gpu_recorded = gpu
            entries.append(gpu)
        rows = list(self._worker.rows)
        self._worker.rows.clear()
        if rows:
            self._done_of_batch += len(rows)
            entries.append(self._steps(phase, rows))
        return entries

    def _steps(self, phase: Phase, rows: list[bytes]) -> Steps:
        """A row is an input, its nanoseconds and its gauges, then a tab and the shapes of its outputs."""
        numbers, outputs = zip(*(row.decode().split("\t") for row in rows), strict=True)
        cells = msgspec.json.decode(f"[{' '.join(numbers).replace(' ', ',')}]")  # many times quicker than `int`
        width = 2 + len(self._columns)
        inputs = cells[0::width]
        figures: dict[Gauge, list[int | None]] = {}
        for k, key in enumerate(self._columns, 2):
            figures[gauges.BY_KEY[key]] = cells[k::width]
        steps = Steps(phase, inputs, cells[1::width], figures)
        if self._labels:
            steps = replace(steps, shapes=[self._labels[i] for i in inputs])
        if any(outputs):
            steps = replace(steps, outputs=outputs)
        return steps

    def _read_inside(self, tree: Tree, known: Figures) -> Figures:
        read = self._ask_to_measure("read", replies.Read)
        if read.gpu:
            self._gpu = GpuStatus(read.gpu.device, read.gpu.problem, read.gpu.is_used, read.gpu.advice)
        return by_gauge(read.figures)

    def _read_childrens_gpu(self, tree: Tree, known: Figures) -> Figures:
        if self._childrens_gpu is None:
            if not any(map(has_loaded_cuda, tree.children)):
                return {}
            self._childrens_gpu = GPU_CODE["probes"]()
        return self._childrens_gpu.of_children(tree, known)

    def trim(self) -> Figures | None:
        figures = self._ask_to_measure("trim", replies.Trimmed).figures
        if figures is None:
            return None
        return by_gauge(figures)

    def _ask_to_measure(self, command: str, reply_type: type[Reply]) -> Reply:
        """What goes wrong here is no fault of the workload's."""
        try:
            return self._worker.ask(command, reply_type)
        except Raised as raised:
            raise Ended(Outcome.UNREADABLE, f"The process's figures could not be read ({raised.said}).") from None

    def teardown(self) -> None:
        self._stage = Stage.TEARDOWN
        self._worker.ask("teardown", replies.Done)

    def count_containers(self) -> dict[int, int]:
        counted = self._worker.ask("count_containers", replies.Counted)
        return dict(zip(counted.ids, counted.lengths, strict=True))

    def grown_containers(self, lengths: dict[int, int]) -> list[Container]:
        before = {"ids": list(lengths), "lengths": list(lengths.values())}
        return self._worker.ask("grown_containers", replies.Grown, **before).containers

    def peers(self) -> set[str]:
        return set(self._worker.ask("peers", replies.Connected).addresses)

    def fingerprint(self, inputs: list[int]) -> Fingerprint | None:
        if not self._job.outputs_may_be_kept:
            return None
        sampled = self._worker.ask("sample_outputs", replies.Sampled, items=[self._inputs.item(i) for i in inputs])
        outputs = [[OutputSample(sample.shape, sample.values) for sample in call] for call in sampled.outputs]
        return Fingerprint(outputs, inputs)

    def kept_during(self, work: Callable[[], object], resource: Resource) -> Counter[Site]:
        if resource == "gpu":
            return kept_in_pools(lambda: self._worker.ask("pool_blocks", replies.Kept).allocations, work)
        with closing(Scratch()) as scratch:
            self._worker.ask("track", replies.Done, path=str(scratch.path / "capture"))
            work()
            kept = self._worker.ask("kept", replies.Kept)
        wanted = [allocation for allocation in kept.allocations if allocation.is_mapping == (resource == "mappings")]
        return Counter({Site(a.function, a.library, tuple(a.frames)): a.bytes for a in wanted})

    def explain(self, ended: Ended, phase: Phase, steps: int) -> Exception:
        """A model that never ran, or a file that cannot be imported, is wrong input. Later, the run broke."""
        if ended.how == Outcome.UNREADABLE:
            return ended
        backend = self._job.backend
        what = f"{backend.name if backend else self._job.name} {self._stage.value}"
        if self._stage is Stage.LOAD and steps:
            what += " again"
        if self._stage is Stage.STEP:
            what += f" {self._job.step_word} {steps + 1:,}{self._current_input()}, in the {phase} phase"
        if backend:  # a runtime's words are about the model, and its maintainers will ask for them
            ended = _with_its_words(ended)
        if not isinstance(ended, Raised):
            return Ended(ended.how, f"{what}. {ended}", ended.said)
        text = _in_our_words(ended, self._worker, backend, what, self._stage)
        if self._stage is Stage.STEP and self._job.guesses:
            text += f"\n{self._job.guesses}"
        could_not_begin = backend or self._stage is Stage.IMPORT or ended.failure.missing_module
        if could_not_begin and not steps:
            option_to_change = "requirements" if ended.failure.missing_module else ended.failure.option
            return InputError(text, ended.said, option_to_change)
        return Ended(Outcome.RAISED, text, ended.said)

    def _current_input(self) -> str:
        if self._callers > 1:
            return ""  # several were under way
        return f" ({self._inputs.label(self._batch[self._done_of_batch % len(self._batch)])})"

    def close(self) -> None:
        self._worker.close()


def inspect(environment: Environment, backend: Backend, question: str | None = None, *arguments: Any) -> Any:
    """Ask the runtime about a model, or else for its version, in a process that is then thrown away."""
    budget = Budget(LONGEST_CONVERSION, machine.free_memory())
    if question == "convert":
        budget.meanwhile = lambda: waiting.tell(f"converting the model ({budget.now():.0f} s so far)")
    with Worker(replace(environment, ledger=None), budget) as worker:
        try:
            asked = {"backend": backend.name, "question": question, "arguments": arguments}
            return worker.ask("inspect", replies.Inspected, **asked).result
        except Ended as ended:
            what = f"{backend.name} {Stage.READ.value}"
            raise InputError(_in_our_words(_with_its_words(ended), worker, backend, what, Stage.READ)) from None


def _with_its_words(ended: Ended) -> Ended:
    if isinstance(ended, Raised):
        return Raised(replace(ended.failure, error=ended.said or ended.failure.error, text=""))
    return Ended(ended.how, f"{ended} {ended.said}".strip())


def _in_our_words(ended: Ended, worker: Conversation, backend: Backend | None, what: str, stage: Stage) -> str:
    failure = ended.failure if isinstance(ended, Raised) else None
    if failure and failure.is_wrong_input:
        return failure.error
    # Runtimes wrap an error in the places that it passed through, and put the cause last.
    lines = [line for line in str(ended).splitlines() if line.strip("> ") and "Exception from src" not in line]
    text = f"{what}: " + last_lines("\n".join(lines), QUOTED_LINES)
    if failure and failure.missing_module:
        ways = f"or add its package with {option('requirements')}, or choose an environment with {option('python')}"
        return f"{text}\nInstall {failure.missing_module}, {ways}."
    if backend is None:
        return text
    output = worker.printed()
    if advice := backend.explain(f"{ended}\n{output}", is_loading=stage is Stage.LOAD):
        return f"{text}\n{advice}"
    if stage is Stage.READ and backend.if_unreadable:
        return f"{text}\n{backend.if_unreadable}"
    if failure and (said := last_lines(output, 2)):
        text += f"\n{said}"
    return f"{text}\nCheck the shapes and the guessed values against what the model takes, or try another back end."
