"""What a verdict is made of, and its forms as text and JSON."""

from __future__ import annotations

import copy
import textwrap
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypedDict

from kit.core.record.entries import Holder, Objects, Stack
from kit.core.record.gauges import COUNTED, Judged
from kit.core.record.words import Kind, Per, Resource
from kit.core.units import GiB, MiB, counted, duration, roughly, size
from kit.core.wording import worded

# In order of precedence: the verdict is the first kind that a run has.
KINDS: dict[Kind, str] = {
    "leak": "Doing the same work again keeps adding.",
    "inconclusive": "A leak can be neither shown nor ruled out.",
    "growing-cache": "The same inputs add nothing, but new ones still do.",
    "bounded-cache": "Memory rose, then levelled off.",
    "allocator-retention": "Memory was freed, but the allocator keeps it resident.",
    "one-time": "The first load leaves something behind, and later loads add nothing.",
    "steady": "Nothing grows.",
}
WHERE: dict[Resource, str] = {
    "heap": "on the heap",
    "mappings": "in mappings",
    "resident": "resident",
    "shared": "in shared memory",
    "gpu": "on the GPU",
}
MANY_HANDLES = 1000  # about where the usual limit on descriptors lies
RARE = 0.75  # a lower count for each step reads better as "one in so many"
MOST_SHOWN = 5  # classes of what grew
MATTERS = 32 * MiB  # a level that is not the verdict itself is left out of the short form below this
UNMEASURED = ("unmeasured", "not measured")  # a note that says so limits a verdict too much to be left out
TEXT_WIDTH = 100
HOUR = 3600  # seconds


def rank(kind: str) -> int:
    """The worst kind has the lowest."""
    return [str(known) for known in KINDS].index(kind)


def quantity(amount: float, resource: Resource) -> str:
    if resource not in COUNTED:
        return size(amount)
    if amount >= 100:
        return f"{amount:,.0f} {resource}"
    return f"{amount:.3g} {resource}"


def rate(amount: float, resource: Resource, per: Per | None) -> str:
    words = quantity(amount, resource)
    if resource in COUNTED:
        singular = resource.removesuffix("s")
        if per and 0 < amount < RARE:
            return f"one {singular} in {roughly(1 / amount)} {per}s"
        if amount == 1:
            words = f"1 {singular}"
    if per is None:
        return words
    if per == "input":
        return f"{words} an input"
    return f"{words} a {per}"


def milestone(amount: float, resource: Resource) -> tuple[str, str]:
    """A level that hurts, and how many times `amount` it takes to get there."""
    if resource in COUNTED:
        return f"{MANY_HANDLES:,} {resource}", roughly(max(1, MANY_HANDLES / amount))
    if resource == "mappings":
        return "1 GiB of address space", roughly(max(1, GiB / amount))
    return "1 GiB", roughly(max(1, GiB / amount))


class Estimate(NamedTuple):
    amount: float
    low: float
    high: float

    @classmethod
    def exactly(cls, amount: float) -> Estimate:
        return cls(amount, amount, amount)


class Horizon(TypedDict):
    """How far a run looked."""

    steps: int
    repeats: int
    inputs: int
    shapes: int
    loads: int
    seconds: float


@dataclass(frozen=True)
class Finding:
    """One thing that grew, or one reason for doubt. `amount` is for each `per`, or in all where that is None."""

    kind: Kind
    resource: Resource
    per: Per | None
    amount: float  # bytes, or a count of descriptors or threads
    low: float
    high: float
    evidence: str
    meaning: str
    owner: str | None = None
    stacks: list[Stack] = field(default_factory=list)
    freed_by_teardown: bool | None = None  # None where it does not apply, or could not be told
    needs_shape_change: bool | None = None
    held_by: str | None = None  # "model" or "process"
    phase: str | None = None  # where the evidence comes from
    lost: bool | None = None  # for a heap leak: whether nothing points to it; None if no census was made
    holder: str | None = None  # what holds the growth, by a name that can be searched for
    holder_path: list[str] = field(default_factory=list)  # from a root
    objects: list[Objects] = field(default_factory=list)  # what grew, the largest first
    advice: str = ""

    # For the kit's own use, and not in the JSON.
    gauge: Judged | None = field(default=None, repr=False, compare=False)
    brief: str = field(default="", repr=False)  # it, in a line or two
    shares: list[tuple[Holder, float]] = field(default_factory=list, repr=False)  # of the growth
    pins: float = field(default=0, repr=False)  # bytes of freed memory, for each `per`
    still_to_fill: float = field(default=0, repr=False)  # of a declared bound
    asks_for: int | None = field(default=None, repr=False)  # the seconds that should settle a doubt
    rests_on_census: bool = field(default=False, repr=False)  # the curves alone did not show it
    in_children: bool = field(default=False, repr=False)
    per_output_shape: bool = field(default=False, repr=False)  # then that is what `per` counts
    ran_out_of_guesses: bool = field(default=False, repr=False)  # it grew until the kit's own shapes ran out

    @classmethod
    def about(
        cls, gauge: Judged, kind: Kind, per: Per | None, estimate: Estimate, evidence: str, meaning: str, **facts: Any
    ) -> Finding:
        return cls(kind, gauge.resource, per, *estimate, evidence, meaning, gauge=gauge, **facts)

    @property
    def has_no_plateau(self) -> bool:
        """A leak, a growing cache, or retention that keeps rising."""
        return self.per is not None and self.kind != "inconclusive"

    @property
    def amount_text(self) -> str:
        if self.per_output_shape:
            return f"{quantity(self.amount, self.resource)} a new output shape"
        return rate(self.amount, self.resource, self.per)

    @property
    def headline(self) -> str:
        if self.kind == "inconclusive" and not self.amount:
            return "inconclusive"
        text = f"{self.kind}: {self.amount_text} {WHERE.get(self.resource, '')}".strip()
        low = quantity(self.low, self.resource).removesuffix(f" {self.resource}")
        high = quantity(self.high, self.resource).removesuffix(f" {self.resource}")
        if low == high:
            return text
        return f"{text} ({low} to {high})"

    @property
    def owner_lines(self) -> list[str]:
        lines = []
        for stack in self.stacks:
            who = stack["name"]
            if stack["function"] and stack["python"]:
                who += f", called from {stack['python']}"
            lines.append(f"{who}: {rate(stack['bytes'], self.resource, self.per)}")
        return lines

    @property
    def detail_lines(self) -> list[str]:
        lines = [f"Held by {' -> '.join(holder.names)}: {share:.0%}" for holder, share in self.shares]
        lines += [f"Grew: {count_of(each)}, {size(each['bytes'])}" for each in self.objects[:MOST_SHOWN]]
        for stack, line in zip(self.stacks, self.owner_lines, strict=True):
            lines += [f"Owner: {line}", *(f"  through {frame}" for frame in stack.get("frames", [])[1:])]
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {part.name: copy.deepcopy(getattr(self, part.name)) for part in fields(self) if part.repr}


@dataclass(frozen=True, eq=False)
class Verdict:
    """The findings, worst first, and how far the run looked. It compares equal to the name of its kind."""

    findings: list[Finding]
    horizon: Horizon
    limits: dict[Resource, float]  # the smallest steady leak a step that would have shown
    notes: list[str]
    is_observed: bool = False  # the kit did not steer the work, and the limits are by the second
    summary: str = ""  # the kind, the size, the cause and the next action, in at most 60 words
    said: str = ""  # by code that failed. Only the run itself has it, since it may hold the user's data.

    @property
    def kind(self) -> Kind:
        if not self.findings:
            return "steady"
        return self.findings[0].kind

    @property
    def headline(self) -> str:
        if not self.findings:
            return "steady"
        return self.findings[0].headline

    @property
    def reach(self) -> str:
        """How far the run looked, and how closely."""
        if self.is_observed:
            return self._reach_in_time
        h = self.horizon
        text = (
            f"The run covered {counted(h['steps'], 'step')} ({h['repeats']:,.0f} of them judged as repeats), "
            f"{counted(h['inputs'], 'input')} and {counted(h['loads'], 'load')} in {h['seconds']:.0f} s."
        )
        on_host = {
            resource: limit for resource, limit in self.limits.items() if resource in WHERE and resource != "gpu"
        }
        if not on_host.keys() & {"heap", "resident"}:
            return f"{text} That is too little to rule out a leak of any size."
        weakest = max(on_host, key=lambda resource: on_host[resource])
        seen = [f"{size(on_host[weakest])} a step"]
        if on_host.get("heap", on_host[weakest]) < on_host[weakest]:
            seen[0] += f" ({size(on_host['heap'])} on the heap)"
        if "gpu" in self.limits:
            seen.append(f"{size(self.limits['gpu'])} a step on the GPU")
        if "descriptors" in self.limits:
            seen.append(rate(self.limits["descriptors"], "descriptors", "step"))
        return (
            f"{text} The smallest leak that it could have seen is {', or '.join(seen)}. "
            "It says nothing of other inputs, or of what starts later."
        )

    @property
    def _reach_in_time(self) -> str:
        seconds, steps = self.horizon["seconds"], self.horizon["steps"]
        has_clock = bool(seconds or not steps)
        spans = [duration(seconds)] * has_clock + [counted(steps, "step")] * bool(steps)
        text = f"The readings cover {' and '.join(spans)}"
        in_bytes = [limit for resource, limit in self.limits.items() if resource in WHERE]
        if in_bytes and rank(self.kind) > rank("inconclusive"):
            slowest = f"{size(max(in_bytes) * HOUR)} an hour" if has_clock else f"{size(max(in_bytes))} a step"
            text += f". The slowest rise that they could have shown is {slowest}"
        return f"{text}. They say nothing of other work, or of what starts later."

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.kind,
            "summary": self.summary,
            "findings": [finding.to_dict() for finding in self.findings],
            "horizon": self.horizon,
            "smallest_leak": self.limits,
            "notes": self.notes,
        }

    def __eq__(self, other: object) -> bool:
        # So that `run.verdict != "leak"` cannot pass by accident.
        if isinstance(other, str):
            return self.kind == other
        return isinstance(other, Verdict) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.kind)

    @property
    def briefs(self) -> list[str]:
        """What the short form says after the summary."""
        lead = self.findings[0] if self.findings else None
        others = [
            f for f in self.findings[1:] if not (lead and f.holder and (f.kind, f.holder) == (lead.kind, lead.holder))
        ]
        lines = [f.brief for f in others if f.per or f.kind == "inconclusive" or f.amount >= MATTERS]
        if (
            self.kind == "inconclusive"
            and not self.findings[0].amount
            and self.findings[0].evidence not in self.summary
        ):
            lines.insert(0, self.findings[0].evidence)
        return lines + [note for note in self.notes if any(words in note for words in UNMEASURED)]

    @property
    def short_reach(self) -> str:
        if self.is_observed:
            return f"Verdict: {self.kind}. {self.reach.rpartition(' They say')[0]}"
        h = self.horizon
        work = f"{counted(h['steps'], 'step')} and {counted(h['inputs'], 'input')}"
        text = f"Verdict: {self.kind}, after {work} in {h['seconds']:.0f} s."
        limits = [limit for resource, limit in self.limits.items() if resource in WHERE]
        if limits and rank(self.kind) > rank("inconclusive"):
            on_the_heap = self.limits.get("heap", max(limits))
            finer = f", or of {size(on_the_heap)} on the heap," if on_the_heap < max(limits) else ""
            text += f" A leak of {size(max(limits))} a step{finer} would have shown."
        return text

    @property
    def details(self) -> str:
        """The evidence for each finding, the limits and the notes."""
        parts = []
        for finding in self.findings:
            lines = _wrapped([finding.evidence, finding.meaning, *finding.detail_lines], "  ")
            parts.append(f"* {finding.headline}\n{lines}")
        return "\n\n".join([*parts, _wrapped([self.reach, *self.notes], "")])

    def __str__(self) -> str:
        parts = [_wrapped([self.summary], ""), _wrapped(self.briefs, ""), self.said, _wrapped([self.short_reach], "")]
        return "\n\n".join(filter(None, parts))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from kit.core.plots.html import verdict_html

        return verdict_html(self)


def _wrapped(paragraphs: list[str], indent: str) -> str:
    wrapper = textwrap.TextWrapper(TEXT_WIDTH, indent, indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) for paragraph in paragraphs for line in worded(paragraph).splitlines())


def count_of(objects: Objects) -> str:
    return f"{objects['count']:,} {plural_of(objects['type']) if objects['count'] > 1 else objects['type']}"


def plural_of(name: str) -> str:
    """A count of `bytes` would read as a size."""
    return "bytes objects" if name == "bytes" else name.replace("block of", "blocks of")
