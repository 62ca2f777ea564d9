"""Gives a worker its commands, writes what comes back to the recording, and enforces the limits."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from ..inputs.plan import Plan
from ..recording import Entry, Process, Recording, Writer
from ..units import size
from . import outside
from .process import Ended, Worker

WRITE_EVERY = 0.25  # seconds
KILL_ABOVE = 1.25  # times the cap: the worker stops itself between steps, so only a runaway step gets here


@dataclass(frozen=True)
class Progress:
    """How far a run has come. The recording keeps growing, so read it only during the call."""

    phase: str
    seconds: float
    steps: int
    recording: Recording | None


class Watch:
    """The clock and the limits of a run."""

    def __init__(self, seconds: float, cap: int, stop: threading.Event | None) -> None:
        self.seconds, self.cap, self._stop = seconds, cap, stop
        self._start = self._checked = time.monotonic()
        self.slowest = 0.0
        self.tick: Callable[[], None] = lambda: None

    def now(self) -> float:
        return time.monotonic() - self._start

    def __call__(self, worker: Worker) -> None:
        if self._stop and self._stop.is_set():
            raise Ended("stopped", "The run was stopped.")
        if time.monotonic() - self._checked < 0.02:
            return
        self._checked = time.monotonic()
        self.tick()
        silent = self._checked - worker.last_heard
        if self.now() > self.seconds and silent > max(5, self.seconds / 4, 3 * self.slowest):
            raise Ended(
                "hung", f"A call had not returned after {silent:.0f} s. If it is only slow, allow more seconds."
            )
        try:
            rss = worker.process.memory_info().rss
        except psutil.Error:
            return
        if rss + outside.held_by(worker.children) > self.cap:  # the exact figure is slow to read
            rss += outside.held_by(worker.children, own=True)
        if rss > KILL_ABOVE * self.cap:
            raise Ended("memory", f"One call took resident memory to {size(rss)}, past the cap of {size(self.cap)}.")


class Driver:
    def __init__(
        self, worker: Worker, plan: Plan, watch: Watch, writer: Writer, report: Callable[[Progress], None]
    ) -> None:
        self.worker, self.plan, self.watch, self._writer, self._report = worker, plan, watch, writer, report
        self.phase = "import"
        self.stage = "import"  # what the worker is doing, to explain a failure
        self._columns = ["input", "nanoseconds", *worker.info["columns"]]
        self.reading_seconds = 0.0
        self._rows: list[bytes] = []
        self._labels: dict[int, str | None] = {}
        self._running: tuple[Sequence[int], int] = ([0], 0)  # the inputs of the latest batch, and its first step
        self._written = self._searched = -math.inf
        watch.tick = self._tick

    @property
    def process(self) -> Process:
        return self._writer.recording.processes[-1]

    def start(self, role: str) -> None:
        """Import the workload. Both readings are trimmed, so that what the imports freed is never counted later."""
        info = {name: value for name, value in self.worker.info.items() if name != "columns"}
        before = self._measure(trim=True)
        reply: Entry = {}
        try:
            trim_each_step = bool(self.plan.settings.get("trim"))
            reply = self.worker.ask("imports", workload=self.plan.workload(), trim_each_step=trim_each_step)
        finally:
            self._writer.add("process", role=role, **info, versions=reply.get("versions", {}))
            self._writer.add("reading", phase="import", after="start", **before)
        for warning in reply["warnings"] if role == "main" else ():
            self._writer.add("note", text=warning)
        self.most_descriptors = 0.8 * outside.descriptor_limit(self.worker.process)
        self.read("import", trim=True)

    def load(self) -> None:
        self.stage, began = "load", self.watch.now()
        own = self.worker.ask("load", callers=self.plan.request.callers)["columns"]
        self.watch.slowest = max(self.watch.slowest, self.watch.now() - began)
        self._columns = ["input", "nanoseconds", *self.worker.info["columns"], *own]

    def teardown(self) -> None:
        self.stage = "teardown"
        self.worker.ask("teardown")

    def run(self, inputs: Sequence[int], laps: int, until: float, room: float) -> str | None:
        """Run until a time on the watch, in a share of the memory and descriptors that are left. Says what cut it."""
        self.stage = "step"
        used, descriptors = self.in_use(), self.process.readings[-1]["descriptors"]
        limits = {
            "seconds": until - self.watch.now(),
            "memory": used + room * (self.watch.cap - used - self.process.readings[-1].get("children_own", 0)),
            "descriptors": descriptors + 8 + room * (self.most_descriptors - descriptors),
        }
        self._labels = {i: self.plan.label(i) for i in inputs} if self.plan.backend else {}
        self._running = (inputs, self.process.count)
        items = [self.plan.item(i) for i in inputs]
        # Enough of a model's inputs to write a reproducer from the recording alone.
        unknown = [item for item in items if item[0] not in self.process.items] if self.plan.backend else []
        if unknown and (len(self.process.items) < 500 or self.phase in ("warm", "recheck")):
            self._writer.add("items", items=unknown[:500])
        try:
            return self.worker.ask("run", self._rows.extend, items=items, laps=laps, limits=limits)["cut"]
        finally:
            self._write_rows()

    def current_input(self) -> str:
        """Words for the input that the worker had reached, where they can be known."""
        inputs, start = self._running
        i = inputs[(self.process.count - start) % len(inputs)]
        return f" ({self._labels.get(i) or f'input {i}'})" if self.plan.request.callers == 1 else ""

    def fingerprint(self, inputs: Sequence[int]) -> None:
        reply = self.worker.ask("fingerprint", items=[self.plan.item(i) for i in inputs])
        self._writer.add("fingerprint", inputs=list(inputs), **reply)

    def read(self, after: str, trim: bool = False) -> Entry:
        began = self.watch.now()
        self._writer.add("reading", phase=self.phase, after=after, **self._measure(trim, search=after != "lap"))
        self.reading_seconds = self.watch.now() - began
        self._tick()
        return self.process.readings[-1]

    def finish(self, ended: str, **facts: Any) -> None:
        self._writer.add("phase", phase=self.phase, ended=ended, **facts)

    def in_use(self) -> float:
        last = self.process.readings[-1]
        return float(max(last.get("trimmed_rss") or last["rss"], last.get("live", 0)))

    def crowded(self) -> str | None:
        """A resource that a leak has nearly used up."""
        last = self.process.readings[-1]
        if self.in_use() + last.get("children_own", 0) > 0.95 * self.watch.cap:
            return "memory"
        if last["descriptors"] > min(0.95 * self.most_descriptors, 8192):
            return "descriptors"
        # The kernel allows 65,530 mappings by default.
        return "threads" if last["threads"] > 2000 else "mappings" if last.get("regions", 0) > 30_000 else None

    def _measure(self, trim: bool, search: bool = True) -> Entry:
        figures = self.worker.ask("read")
        if (status := figures.pop("gpu_status", None)) and status != self.process.gpu:
            self._writer.add("gpu", **status)
        # Finding children means reading every process of the machine, so it is not done for every lap.
        if self.watch.now() - self._searched > (0.02 if search else 0.25):
            self.worker.find_children()
            self._searched = self.watch.now()
        try:
            figures |= outside.read_outside(self.worker.process, self.worker.children, figures.get("malloc"))
            if trim and (trimmed := self.worker.ask("trim")).pop("trimmed"):
                trimmed |= outside.resident(self.worker.process)
                figures |= {f"trimmed_{name}": value for name, value in trimmed.items() if name != "peak"}
        except (psutil.Error, OSError, KeyError) as error:
            self.worker.ask("read")  # if the worker has died, this says how
            raise Ended("unreadable", f"The worker's figures could not be read ({error}).") from None
        return {"time": round(self.watch.now(), 4), **figures}

    def _tick(self) -> None:
        if self.watch.now() - self._written > WRITE_EVERY and self._writer.recording.processes:
            self._written = self.watch.now()
            self._write_rows()
            self._report(Progress(self.phase, self._written, self.process.count, self._writer.recording))

    def _write_rows(self) -> None:
        rows, self._rows[:] = list(self._rows), []
        if not rows:
            return
        numbers, outputs = zip(*(row.decode().split("\t") for row in rows), strict=True)
        cells, width = " ".join(numbers).split(), len(self._columns)
        columns: dict[str, list[Any]] = {
            name: [None if cell == "-" else int(cell) for cell in cells[k::width]]
            for k, name in enumerate(self._columns)
        }
        if self._labels:
            columns["shape"] = [self._labels[i] for i in columns["input"]]
        if any(outputs):
            columns["outputs"] = list(outputs)
        self.watch.slowest = max(self.watch.slowest, max(columns["nanoseconds"]) / 1e9)
        self._writer.add("steps", phase=self.phase, columns=columns)
