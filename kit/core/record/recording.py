"""A recording in memory: its entries, sorted by process and joined into columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kit.core.request import Request

from .entries import (
    Census,
    Containers,
    End,
    Entry,
    Exit,
    Fingerprint,
    GpuStatus,
    Item,
    Items,
    Largest,
    Note,
    Owner,
    PhaseEnd,
    ProcessStart,
    Reading,
    Steps,
)
from .gauges import ALLOCATED, CHILDREN_OWN, FREED, LINES, LIVE, PEAK, SHARED, Gauge
from .header import Header
from .words import Ability, Mark, Phase, Role

# Work counts as a repeat from its third sighting, because runtimes also allocate on the second.
UNSETTLED_SIGHTINGS = 2


class Column:
    """One value for each step. It doubles its room as it fills, so that a live run can read it at any time."""

    def __init__(self, missing: float | str) -> None:
        self._missing = missing
        self._values = np.empty(0, object if isinstance(missing, str) else float)

    def put(self, start: int, values: Sequence[Any]) -> None:
        self._make_room(start + len(values))
        self._values[start : start + len(values)] = np.array(values, self._values.dtype)

    def first(self, count: int) -> np.ndarray:
        self._make_room(count)
        values = self._values[:count]
        values.flags.writeable = False
        return values

    def _make_room(self, count: int) -> None:
        room = len(self._values)
        if count > room:
            more = np.full(max(room, count - room), self._missing, self._values.dtype)
            self._values = np.concatenate([self._values, more])


class Taken(NamedTuple):
    """A census, and the reading at which it was taken."""

    census: Census
    reading: Reading


class Process:
    """What was measured of one process."""

    def __init__(self, start: ProcessStart) -> None:
        self.start = start
        self.readings: list[Reading] = []
        self.phases: dict[Phase, PhaseEnd] = {}  # those that finished
        self.censuses: list[Taken] = []
        self.containers: dict[Phase, Containers] = {}
        self.largest: Largest | None = None
        self.exits: list[Exit] = []
        self.items: dict[int, Item] = {}  # a model's early inputs
        self.gpu: GpuStatus | None = None
        self.count = 0  # of the steps that have a row
        self.has_shapes = self.has_outputs = False

        self._figures: dict[Gauge, Column] = {}
        self._inputs, self._nanoseconds, self._sightings = Column(np.nan), Column(np.nan), Column(np.nan)
        self._phases, self._shapes, self._outputs = Column(""), Column(""), Column("")
        self._inputs_seen: set[int] = set()
        self._times_seen: dict[object, int] = {}
        self._unsettled = self._loads = 0

    def add_steps(self, steps: Steps) -> None:
        at = self.count
        self._inputs.put(at, steps.inputs)
        self._nanoseconds.put(at, steps.nanoseconds)
        self._phases.put(at, [steps.phase.value] * len(steps.inputs))
        self._sightings.put(at, self._count_sightings(steps))
        for gauge, values in steps.figures.items():
            self._figures.setdefault(gauge, Column(np.nan)).put(at, values)
        if steps.shapes:
            self._shapes.put(at, steps.shapes)
            self.has_shapes = True
        if steps.outputs:
            self._outputs.put(at, steps.outputs)
            self.has_outputs = True
        self.count += len(steps.inputs)

    def _count_sightings(self, steps: Steps) -> list[int]:
        works: Iterable[object] = steps.shapes or steps.inputs
        if steps.outputs:
            works = zip(works, steps.outputs, strict=True)
        sightings = []
        for i, work in zip(steps.inputs, works, strict=True):
            before = self._times_seen.get(work, 0)
            self._times_seen[work] = before + 1
            sightings.append(before)
            if before < UNSETTLED_SIGHTINGS or i not in self._inputs_seen:
                self._unsettled += 1
                self._inputs_seen.add(i)
        return sightings

    def add_reading(self, reading: Reading) -> None:
        placed = replace(
            reading,
            step=int(reading.figures.get(LINES, self.count)),
            inputs=len(self._inputs_seen),
            shapes=len(self._times_seen),
            unsettled=self._unsettled,
            loads=self._loads,
        )
        self.readings.append(placed)
        if reading.after == Mark.TEARDOWN:
            self._loads += 1

    @property
    def steps_made(self) -> int:
        """In a long watch, the later ones have no row."""
        return max(self.count, self.readings[-1].step if self.readings else 0)

    @property
    def has_no_clock(self) -> bool:
        """It is a log that counts its steps, and the time of each reading is that count."""
        return bool(self.readings) and self.readings[0].phase == Phase.LOG and LINES in self.readings[0]

    @property
    def step_gauges(self) -> list[Gauge]:
        """Those that were read after every step."""
        return list(self._figures)

    def column(self, gauge: Gauge) -> np.ndarray:
        """The gauge after each step; NaN where it was not measured."""
        if gauge is LIVE:
            return self.column(ALLOCATED) - self.column(FREED)
        return self._figures.get(gauge, Column(np.nan)).first(self.count)

    @property
    def inputs(self) -> np.ndarray:
        return self._inputs.first(self.count)

    @property
    def nanoseconds(self) -> np.ndarray:
        return self._nanoseconds.first(self.count)

    @property
    def sightings(self) -> np.ndarray:
        """For each step, how often its input shapes and output shapes had come together before."""
        return self._sightings.first(self.count)

    @property
    def shapes(self) -> np.ndarray:
        return self._shapes.first(self.count)

    @property
    def outputs(self) -> np.ndarray:
        return self._outputs.first(self.count)

    @property
    def phase_names(self) -> np.ndarray:
        return self._phases.first(self.count)

    def during(self, phase: Phase) -> np.ndarray:
        """For each step, whether it belongs to the phase."""
        return np.asarray(self.phase_names == phase.value)

    def can(self, ability: Ability) -> bool:
        return ability in self.start.abilities

    def lap(self, phase: Phase) -> list[int]:
        """The inputs that a phase replayed, if it finished."""
        if phase not in self.phases:
            return []
        return self.phases[phase].lap

    def select(self, phase: Phase | None = None, after: Mark | None = None) -> list[Reading]:
        return [r for r in self.readings if phase in (None, r.phase) and after in (None, r.after)]

    def first(self, after: Mark) -> Reading | None:
        return next((reading for reading in self.readings if reading.after == after), None)


def peak(readings: Iterable[Reading]) -> int:
    """The true peak of RSS by the last of these readings, or failing that the highest that was read."""
    return max((int(reading.figures.get(PEAK) or reading.rss) for reading in readings), default=0)


def first_load(process: Process) -> list[Reading]:
    """Later loads are the experiment's, not a service's."""
    return [reading for reading in process.readings if reading.phase != Phase.RELOAD]


def service_peak(process: Process) -> int:
    """What a container must hold: the first load's peak, with the children's memory and that in memfd and tmpfs."""
    readings = first_load(process)
    return peak(readings) + int(max(map(held_elsewhere, readings), default=0))


def held_elsewhere(reading: Reading) -> float:
    """Memory that counts against a container's limit, and is not in the RSS of the process itself."""
    return reading.figures.get(CHILDREN_OWN, 0) + reading.figures.get(SHARED, 0)


@dataclass
class Unwritten:
    """The user's own, which a run knows as it ends. No file gets any of it."""

    said: str = ""  # by code that failed: the text of its exception, or its last output
    env: dict[str, str] = field(default_factory=dict)  # as it was given
    request: Request | None = None  # likewise, if this process made the run


class Recording:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.request, self.plan, self.machine = header.request, header.plan, header.machine
        self.processes: list[Process] = []
        self.notes: list[str] = []
        self.details: list[str] = []  # the notes that do not limit the verdict
        self.owners: list[Owner] = []
        self.fingerprint: Fingerprint | None = None
        self.end: End | None = None
        self.unwritten = Unwritten()

    @property
    def main(self) -> Process:
        return self._in_role(Role.RETRY) or self._in_role(Role.MAIN) or Process(ProcessStart())

    @property
    def control(self) -> Process | None:
        return self._in_role(Role.CONTROL)

    @property
    def deployed(self) -> Process | None:
        """If it got to its end."""
        process = self._in_role(Role.DEPLOYED)
        return process if process and Phase.LEFT_ALONE in process.phases else None

    def _in_role(self, role: Role) -> Process | None:
        return next((process for process in self.processes if process.start.role == role), None)

    def add(self, entry: Entry) -> None:
        match entry:
            case ProcessStart():
                self.processes.append(Process(entry))
            case Steps():
                self.processes[-1].add_steps(entry)
            case Reading():
                self.processes[-1].add_reading(entry)
            case PhaseEnd():
                self.processes[-1].phases[entry.phase] = entry
            case Census():
                self.processes[-1].censuses.append(Taken(entry, self.processes[-1].readings[-1]))
            case Containers():
                self.processes[-1].containers[entry.phase] = entry
            case Largest():
                self.processes[-1].largest = entry
            case Exit():
                self.processes[-1].exits.append(entry)
            case Items():
                self.processes[-1].items.update({item.i: item for item in entry.items})
            case GpuStatus():
                self.processes[-1].gpu = entry
            case Fingerprint():
                self.fingerprint = entry
            case Owner():
                self.owners.append(entry)
            case Note():
                (self.details if entry.is_detail else self.notes).append(entry.text)
            case End():
                self.end = entry
