"""The entries of a recording, in the order in which a run writes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

from .container import Container
from .gauges import RSS, Figures, Gauge
from .words import Ability, Ending, HeapSampler, Mark, Outcome, Phase, Role

# Every subject could do all of these before subjects said what they can do.
USUAL_ABILITIES = (Ability.REPLAY, Ability.NEW_INPUTS, Ability.TRIM, Ability.RELOAD)


@dataclass(frozen=True)
class ProcessStart:
    """The entries up to the next of these belong to one process."""

    role: Role = Role.MAIN
    python: str | None = None
    heap: HeapSampler | None = None
    versions: dict[str, str] = field(default_factory=dict)
    abilities: tuple[Ability, ...] = USUAL_ABILITIES
    cache_share: float = 0  # of a control: how much of their capacities the runtime's caches had
    is_in_place: bool = False  # it is the process that called the kit, with all else that this holds


@dataclass(frozen=True)
class Steps:
    """A batch of steps, with one value in each column for each step. A figure of None was not measured."""

    phase: Phase
    inputs: Sequence[int]
    nanoseconds: Sequence[float]
    figures: Mapping[Gauge, Sequence[float | None]]
    shapes: Sequence[str] | None = None
    outputs: Sequence[str] | None = None


@dataclass(frozen=True)
class Reading:
    """The slower figures, taken between batches of steps."""

    phase: Phase
    after: Mark
    time: float
    figures: Figures
    trimmed: Figures = field(default_factory=dict)  # those that a trim changes, read again after one

    # How far the process had come. The file does not hold these: they follow from the entries before.
    step: int = 0
    inputs: int = 0  # distinct ones
    shapes: int = 0  # distinct ones, of the inputs and the outputs together
    unsettled: int = 0  # steps that were not yet repeats
    loads: int = 0  # that had been torn down before

    def __contains__(self, gauge: Gauge) -> bool:
        return gauge in self.figures

    def __getitem__(self, gauge: Gauge) -> float:
        return self.figures[gauge]

    @property
    def rss(self) -> float:
        return self.figures[RSS]

    def level(self, gauge: Gauge, trimmed: bool = False) -> float | None:
        """The gauge's figure, or its stand-in's. With `trimmed`, the one after the trim if there is one."""
        if gauge not in self.figures and gauge.stand_in:
            gauge = gauge.stand_in
        if trimmed and gauge in self.trimmed:
            return self.trimmed[gauge]
        if gauge in self.figures and gauge.less:
            return self.figures[gauge] - self.figures.get(gauge.less, 0)
        return self.figures.get(gauge)


@dataclass(frozen=True)
class PhaseEnd:
    phase: Phase
    ended: Ending
    lap: list[int] = field(default_factory=list)  # the inputs, if the phase replayed some


class Cohort(NamedTuple):
    """Lost blocks that were allocated between one census and the one before it."""

    census: int  # its place among the process's censuses, from 0
    bytes: int
    blocks: int
    alike: int = 0  # bytes that all blocks of the sizes that were lost gained meanwhile, whether or not they look lost


@dataclass(frozen=True)
class Losses:
    young: int = 0  # blocks that look lost, of all that were allocated since the first census
    # Blocks that have looked lost at two censuses. Those of this census's own cohort have had no second look.
    cohorts: list[Cohort] = field(default_factory=list)


UNNAMED = "[...]"  # in a path, in place of a key, which is the user's data
FEW_BLOCKS = 4  # no more than these are a buffer or an arena, and not entries
MOST_OBJECTS, MOST_HOLDERS = 12, 8  # are recorded


class Objects(TypedDict):
    """Those of one class. It is a dict, because users find it in `Finding.objects`."""

    type: str
    count: int
    bytes: int


@dataclass(frozen=True)
class Holder:
    path: list[str]  # from a root. It is empty if nothing with a name holds these bytes.
    bytes: int
    objects: list[Objects]
    type: str = ""  # its own, if it is a Python object
    entries: int | None = None
    entry_type: str = ""  # of those of its new entries that retain most
    partners: list[list[str]] = field(
        default_factory=list
    )  # the paths of others that hold the same, and must let go too
    is_a_librarys: bool = False  # it is a library's own state
    is_unheld: bool = False  # no root leads to these bytes

    @property
    def names(self) -> list[str]:
        return names_in(self.path)


def names_in(path: list[str]) -> list[str]:
    """With each attribute joined to the name before it."""
    starts = [k for k, name in enumerate(path) if k == 0 or not name.startswith((".", "["))]
    return ["".join(path[start:end]) for start, end in itertools.pairwise([*starts, len(path)])]


@dataclass(frozen=True)
class Held:
    """What grew since an earlier census, and what holds it."""

    since: int  # that one's place among the censuses
    growth: int
    holders: list[Holder]
    lost: list[Objects]  # of all that were allocated since the first census
    large: list[Holder] = field(default_factory=list)  # if there is no earlier one: the largest Python containers


def largest_first(objects: Iterable[Objects]) -> list[Objects]:
    """With those of one class added up."""
    sums: dict[str, Objects] = {}
    for each in objects:
        total = sums.setdefault(each["type"], Objects(type=each["type"], count=0, bytes=0))
        total["count"] += each["count"]
        total["bytes"] += each["bytes"]
    return sorted(sums.values(), key=lambda each: -each["bytes"])[:MOST_OBJECTS]


def merged(holders: Iterable[Holder]) -> list[Holder]:
    """With those of one path added up, the largest first."""
    sums: dict[tuple[str, ...], Holder] = {}
    for each in holders:
        if other := sums.get(tuple(each.path)):
            objects = largest_first(each.objects + other.objects)
            each = replace(max(each, other, key=lambda one: one.bytes), bytes=each.bytes + other.bytes, objects=objects)
        sums[tuple(each.path)] = each
    return sorted(sums.values(), key=lambda each: -each.bytes)[:MOST_HOLDERS]


@dataclass(frozen=True)
class Census:
    """A walk of the heap, at the reading before it. A block is lost if nothing points to it."""

    phase: Phase
    live: int
    lost: int
    free_resident: int
    pause: float  # seconds
    own: Losses
    children: Losses
    held: Held | None = None  # only some censuses look for that
    held_in_children: Held | None = None


@dataclass(frozen=True)
class Containers:
    """The Python containers that grew over the last steps of a phase, up to the reading before."""

    phase: Phase
    steps: int
    live_added: float  # in those steps
    grown: list[Container]
    full: list[Container] = field(default_factory=list)  # those at their bound, which can still get larger entries


@dataclass(frozen=True)
class Largest:
    """The size of the largest input that is known, whether or not it could then be tried."""

    size: float
    label: str  # which names it for people
    among: int  # so many inputs had a known size


@dataclass(frozen=True)
class Exit:
    """The end of a watched program, or of a worker of it that did not end well."""

    time: float
    status: int | None  # or the negative of a signal; None if the kernel did not say
    is_worker: bool = False


class Item(NamedTuple):
    """All that it takes to make one of a model's inputs."""

    i: int
    shapes: list[list[int]]
    number: int  # seeds its values, or picks its sample


@dataclass(frozen=True)
class Items:
    items: list[Item]


@dataclass(frozen=True)
class GpuStatus:
    device: str
    problem: str
    is_used: bool = False  # the process has loaded CUDA's driver
    advice: str = ""  # for the problem, where its cause is known


@dataclass(frozen=True)
class OutputSample:
    shape: list[int]
    values: list[Any]  # numbers, or text


@dataclass(frozen=True)
class Fingerprint:
    """A sample of each output of a few calls. The first two calls have the same input."""

    outputs: list[list[OutputSample]]
    inputs: list[int] = field(default_factory=list)


class Stack(TypedDict):
    """A place that allocates. It is a dict, because users find it in `Finding.stacks`."""

    name: str
    function: str | None
    library: str | None
    python: str | None
    bytes: float
    frames: NotRequired[list[str]]  # of Python, from that line to the innermost


@dataclass(frozen=True)
class Owner:
    """The stacks for the finding of this `kind`, `per` and `resource`."""

    kind: str
    per: str | None
    stacks: list[Stack]
    resource: str | None = None  # the first release searched the heap and the mappings as one
    failure: str = ""  # why the search broke off
    traced: float = 0  # the bytes of all its stacks, of which only the first are kept


@dataclass(frozen=True)
class Note:
    text: str
    is_detail: bool = False  # it does not limit the verdict, so the short form leaves it out


@dataclass(frozen=True)
class End:
    how: Outcome
    detail: str
    seconds: float
    complete: bool = False  # the experiment was, whatever befell the search for the owner


Entry = (
    ProcessStart
    | Steps
    | Reading
    | PhaseEnd
    | Census
    | Containers
    | Largest
    | Exit
    | Items
    | GpuStatus
    | Fingerprint
    | Owner
    | Note
    | End
)
