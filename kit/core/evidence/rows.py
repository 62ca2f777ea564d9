"""One row of the evidence table: what a question showed of each gauge, or why it has no answer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cached_property

from kit.core.record.entries import Reading
from kit.core.record.gauges import Judged
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Phase, Resource, Role

from . import containers
from .containers import Filling
from .lost import FOUND_SHARE, Lost, Piling, total, with_hidden
from .series import STEPS, Axis, Trends
from .trend import Trend

CAPS = (Ending.MEMORY, Ending.GPU_MEMORY, Ending.DESCRIPTORS, Ending.THREADS, Ending.MAPPINGS)

Stretch = tuple[Axis, Sequence[Phase]]  # work over which lost blocks may pile up


class Gap(Enum):
    """Why a question has no answer."""

    NO_WAY = "the target gives no way to ask it"
    TOO_LITTLE = "too little of its work was done"
    CAPPED = "a cap on some resource ended it"


class Row:
    axis: Axis = STEPS
    needs: Ability | None = None

    def __init__(self, process: Process, phase: Phase, is_provisional: bool) -> None:
        """A row that `is_provisional` takes the latest census at its word, to steer a run that is still going."""
        self.process, self.phase = process, phase
        self.losses = Lost(process, provisional=is_provisional)
        self.childrens_losses = Lost(process, in_children=True, provisional=is_provisional)

    @cached_property
    def readings(self) -> list[Reading]:
        return self.process.select(self.phase)

    @cached_property
    def trends(self) -> Trends:
        """For each gauge that was measured. What an earlier row explains has been taken out."""
        raise NotImplementedError

    @property
    def growing(self) -> Trends:
        return {gauge: trend for gauge, trend in self.trends.items() if trend.growing}

    @property
    def source(self) -> str:
        """A finding gives this as its `phase`."""
        return Role.CONTROL.value if self.process.start.role == Role.CONTROL else self.phase.value

    @property
    def ended(self) -> Ending | None:
        end = self.process.phases.get(self.phase)
        return end.ended if end else None

    # --- Whether it is an answer, and how fine a one

    @property
    def has_enough(self) -> bool:
        return True

    @property
    def gap(self) -> Gap | None:
        if self.needs and not self.process.can(self.needs):
            return Gap.NO_WAY
        if not self.has_enough:
            return Gap.TOO_LITTLE
        return Gap.CAPPED if self.ended in CAPS else None

    def limit(self, gauge: Judged) -> float:
        """The smallest steady rise along the axis that would have shown."""
        return self.trends[gauge].limit if gauge in self.trends else math.inf

    # --- What the censuses and the counts of containers add

    @property
    def stretches(self) -> list[Stretch]:
        return [(self.axis, [self.phase])]

    @cached_property
    def lost(self) -> Piling | None:
        """Blocks that nothing points to, if they piled up."""
        return first_of(self.losses.piling(axis, *phases) for axis, phases in self.stretches)

    @cached_property
    def lost_in_children(self) -> Piling | None:
        return self.childrens_losses.piling(self.axis, self.phase)

    @cached_property
    def lost_or_a_ring(self) -> Piling | None:
        """Losses that would be a proof, if a full ring of disguised pointers could not look the same."""
        families = (self.losses, self.childrens_losses)
        return first_of(family.in_doubt(axis, *phases) for family in families for axis, phases in self.stretches)

    def is_lost(self, heap: Trend, share: float = FOUND_SHARE) -> bool | None:
        """Whether nothing points to this share of the heap's growth. None if no census covers the row."""
        intervals = self.losses.intervals(self.phase)
        if not intervals:
            return None
        steps = sum(interval.length(STEPS) for interval in intervals)
        return (with_hidden(intervals) or total(intervals)) > share * heap.rate * min(steps, heap.span)

    @cached_property
    def filling(self) -> Filling | None:
        """Containers that declare a bound, and had not reached it."""
        return containers.filling(self.process, self.phase)


def first_of(pilings: Iterable[Piling | None]) -> Piling | None:
    return next(filter(None, pilings), None)


def by_resource(limits: Iterable[tuple[Judged, float]]) -> dict[Resource, float]:
    """The weakest limit among each resource's gauges."""
    found: dict[Resource, float] = {}
    for gauge, limit in limits:
        if math.isfinite(limit) and not gauge.is_everyones:
            found[gauge.resource] = max(limit, found.get(gauge.resource, 0))
    return found
