"""A finding: one thing that grew, or one reason for doubt. A verdict is made of these."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, TypedDict

from kit.core.evidence.lost import Piling
from kit.core.evidence.series import Axis
from kit.core.evidence.trend import Trend
from kit.core.record.entries import Holder, Objects, Stack
from kit.core.record.gauges import Judged
from kit.core.record.words import Kind, Per, Phase, Resource
from kit.core.units import counted, size

from .amounts import WHERE, count_of, number, quantity, rate

# In order of precedence: the verdict is the first kind that a run has.
KINDS: dict[Kind, str] = {
    "leak": "Doing the same work again keeps adding.",
    "inconclusive": "A leak can be neither shown nor ruled out.",
    "growing-cache": "The same inputs add nothing, but new ones still do.",
    "bounded-cache": "Memory rose, and has levelled off or will.",
    "allocator-retention": "Memory was freed, but the allocator keeps it resident.",
    "one-time": "The first load leaves something behind, and later loads add nothing.",
    "steady": "Nothing grows.",
}
MOST_SHOWN = 5  # classes of what grew


def rank(kind: str) -> int:
    """The worst kind has the lowest."""
    return [str(known) for known in KINDS].index(kind)


class Basis(Enum):
    """What a finding rests on. It chooses the sentences."""

    # Leaks
    RISE_ON_REPEATS = auto()
    RISE_BY_THE_CLOCK = auto()
    RISE_BY_THE_LOAD = auto()
    LOST_BLOCKS = auto()  # the curves alone did not show it
    LOST_THROUGHOUT = auto()  # likewise, and it took the repeats and the new inputs together
    # Caches
    RISE_ON_NEW_INPUTS = auto()
    RISE_ON_OUTPUT_SHAPES = auto()  # then those are what `per` counts
    RISE_ON_GUESSED_SHAPES = auto()  # until the kit's own shapes ran out
    RISE_BENEATH = auto()  # in the control, with the runtime's caches full
    TABLE_BESIDE_A_BUFFER = auto()
    LEVEL = auto()
    DECLARED_BOUND = auto()
    GARBAGE = auto()
    # Memory that stays behind
    TRIM = auto()
    PINNING = auto()
    GPU_RESERVE = auto()
    FIRST_LOAD = auto()
    # Doubts
    FAILURE = auto()
    BROKEN_RUN = auto()
    GAP = auto()  # in a row of the table
    UNCLEAR_RISE = auto()
    FALL = auto()
    RISE_AGAIN = auto()
    UNPROVED_LOSSES = auto()
    LOSSES_OR_A_RING = auto()
    UNSUPPORTED_CACHE = auto()
    SLIGHT_CACHE = auto()
    UNTRIMMED_CREEP = auto()
    UNREAD_GPU = auto()
    # Of a watch or a log
    WATCHED_RISE = auto()
    WATCHED_LEVEL = auto()
    FREE_IN_A_CENSUS = auto()
    STANDING_LOSS = auto()
    SINGLE_CENSUS = auto()


class Estimate(NamedTuple):
    amount: float
    low: float
    high: float

    @classmethod
    def exactly(cls, amount: float) -> Estimate:
        return cls(amount, amount, amount)

    @classmethod
    def within(cls, amount: float, share: float) -> Estimate:
        return cls(amount, (1 - share) * amount, (1 + share) * amount)

    @classmethod
    def roughly(cls, amount: float) -> Estimate:
        """For growth that has no even pace."""
        return cls(amount, amount / 2, amount * 2)

    @classmethod
    def of(cls, trend: Trend) -> Estimate:
        return cls(trend.rate, min(trend.low, trend.rate), max(trend.high, trend.rate))


Cause = Literal["capacity", "shapes", "declared"]


class Ceiling(NamedTuple):
    """Where a cache that is still growing will stop."""

    cause: Cause
    axis: Axis  # what fills it
    until: float  # so many of those, from the first on
    rate: float  # bytes for each
    taken: float  # bytes, so far
    size: float  # and once it is full
    is_shown: bool = True  # if not, it is good enough for the forecast, and not for an all-clear
    likely: float = math.inf  # the shapes of its outputs will probably run out after so many, though nothing says so


class Share(TypedDict):
    """One holder's. It is a dict, because users find it in `Finding.holders`."""

    name: str
    path: list[str]
    share: float  # of the growth
    shared_with: list[str]  # others that hold the same, and must let go too


@dataclass(frozen=True)
class Finding:
    """One thing that grew, or one reason for doubt. `amount` is for each `per`, or in all where that is None."""

    kind: Kind
    resource: Resource
    per: Per | None
    amount: float  # bytes, or a count of descriptors or threads
    low: float
    high: float
    evidence: str = ""
    meaning: str = ""
    owner: str | None = None
    stacks: list[Stack] = field(default_factory=list)
    freed_by_teardown: bool | None = None  # None where it does not apply, or could not be told
    needs_shape_change: bool | None = None
    held_by: str | None = None  # "model" or "process"
    phase: str | None = None  # where the evidence comes from
    lost: bool | None = None  # for a heap leak: whether nothing points to it; None if no census was made
    holder: str | None = None  # what holds the growth, by a name that can be searched for
    holder_path: list[str] = field(default_factory=list)  # from a root
    holders: list[Share] = field(default_factory=list)  # that one and the others, the largest first
    objects: list[Objects] = field(default_factory=list)  # what grew, the largest first
    counted_over: int = 0  # the steps in which the censuses counted those
    advice: str = ""

    # For the kit's own use, and not in the JSON.
    gauge: Judged | None = field(default=None, repr=False, compare=False)
    basis: Basis | None = field(default=None, repr=False)
    question: Phase | None = field(default=None, repr=False)  # of a doubt: the row that it is about
    cache: Finding | None = field(default=None, repr=False)  # of a doubt: the one that had too little evidence
    trend: Trend | None = field(default=None, repr=False)
    piling: Piling | None = field(default=None, repr=False)
    shares: list[tuple[Holder, float]] = field(default_factory=list, repr=False)  # of the growth
    pins: float = field(default=0, repr=False)  # bytes of freed memory, for each `per`
    ceiling: Ceiling | None = field(default=None, repr=False)
    in_arena: bool = field(default=False, repr=False)  # its amount is what it keeps taken, and not the ledger's slope
    asks_for: int | None = field(default=None, repr=False)  # the seconds that should settle a doubt
    is_unheld: bool = field(default=False, repr=False)  # no strong reference leads to most of it
    in_children: bool = field(default=False, repr=False)
    step_word: str = field(default="step", repr=False)

    @classmethod
    def about(
        cls, gauge: Judged, kind: Kind, per: Per | None, estimate: Estimate, basis: Basis, **facts: Any
    ) -> Finding:
        return cls(kind, gauge.resource, per, *estimate, gauge=gauge, basis=basis, **facts)

    @classmethod
    def doubt(cls, gauge: Judged, basis: Basis, **facts: Any) -> Finding:
        """One that has no amount."""
        return cls.about(gauge, "inconclusive", None, Estimate.exactly(0), basis, **facts)

    @property
    def has_no_plateau(self) -> bool:
        """A leak, a growing cache, or retention that keeps rising."""
        return self.per is not None and self.kind != "inconclusive"

    @property
    def is_by_the_call(self) -> bool:
        """Whether it is memory on the host that each call adds. The forecast says where that leads."""
        return self.per in ("step", "input") and self.resource in WHERE and self.resource != "gpu"

    @property
    def amount_text(self) -> str:
        if self.basis is Basis.RISE_ON_OUTPUT_SHAPES and self.per:
            return f"{quantity(self.amount, self.resource)} a new output shape"
        return self.rate_of(self.amount)

    def rate_of(self, amount: float) -> str:
        return rate(amount, self.resource, self.per, self.step_word if self.per == "step" else "")

    @property
    def title(self) -> str:
        if self.kind == "inconclusive" and not self.amount:
            return "inconclusive"
        return f"{self.kind}: {self.amount_text} {WHERE.get(self.resource, '')}".strip()

    @property
    def headline(self) -> str:
        """The title, with the range of the amount."""
        low, high = number(self.low, self.resource), number(self.high, self.resource)
        return self.title if low == high else f"{self.title} ({low} to {high})"

    @property
    def owner_lines(self) -> list[str]:
        lines = []
        for stack in self.stacks:
            who = stack["name"]
            if stack["function"] and stack["python"]:
                who += f", called from {stack['python']}"
            lines.append(f"{who}: {self.rate_of(stack['bytes'])}")
        return lines

    @property
    def detail_lines(self) -> list[str]:
        lines = [f"Held by {' -> '.join(holder.names)}: {share:.0%}" for holder, share in self.shares]
        grew = "Counted by the last census"
        if self.counted_over:
            grew = f"Grew in {counted(self.counted_over, self.step_word)}"
        lines += [f"{grew}: {count_of(each)}, {size(each['bytes'])}" for each in self.objects[:MOST_SHOWN]]
        for stack, line in zip(self.stacks, self.owner_lines, strict=True):
            lines += [f"Owner: {line}", *(f"  through {frame}" for frame in stack.get("frames", [])[1:])]
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {part.name: copy.deepcopy(getattr(self, part.name)) for part in fields(self) if part.repr}
