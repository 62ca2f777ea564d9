"""What a verdict is made of, and its forms as text and JSON."""

from __future__ import annotations

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

from ..units import counted, roughly, size

# In order of precedence: the verdict is the first kind that a run has.
KINDS = {
    "leak": "Doing the same work again keeps adding.",
    "inconclusive": "A leak can be neither shown nor ruled out.",
    "growing-cache": "The same inputs add nothing, but new ones still do.",
    "bounded-cache": "Memory rose, then levelled off.",
    "allocator-retention": "Memory was freed, but the allocator keeps it resident.",
    "one-time": "The first load leaves something behind, and later loads add nothing.",
    "steady": "Nothing grows.",
}
COUNTED = ("descriptors", "threads")


def quantity(amount: float, resource: str) -> str:
    return (
        f"{amount:,.{0 if amount >= 100 else 3}{'f' if amount >= 100 else 'g'}} {resource}"
        if resource in COUNTED
        else size(amount)
    )


def rate(amount: float, resource: str, per: str | None) -> str:
    if per and resource in COUNTED and 0 < amount < 0.75:
        return f"one {resource[:-1]} in {roughly(1 / amount)} {per}s"
    words = quantity(amount, resource).replace("1 " + resource, "1 " + resource[:-1]) if amount == 1 else None
    return (words or quantity(amount, resource)) + (f" {'an' if per == 'input' else 'a'} {per}" if per else "")


@dataclass(frozen=True)
class Finding:
    """One thing that grew, or one reason for doubt. `amount` is for each `per`, or in all where that is None."""

    kind: str
    resource: str
    per: str | None
    amount: float  # bytes, or a count of descriptors or threads
    low: float
    high: float
    evidence: str
    meaning: str
    owner: str | None = None
    stacks: list[dict[str, Any]] = field(default_factory=list)
    freed_by_teardown: bool | None = None  # None where it does not apply, or could not be told
    needs_shape_change: bool | None = None
    held_by: str | None = None  # "model" or "process"
    phase: str | None = None  # where the evidence comes from

    @property
    def amount_text(self) -> str:
        return rate(self.amount, self.resource, self.per)

    @property
    def headline(self) -> str:
        if self.kind == "inconclusive" and not self.amount:
            return "inconclusive"
        where = {"heap": "on the heap", "mappings": "in mappings", "resident": "resident", "gpu": "on the GPU"}
        low, high = (quantity(end, self.resource).removesuffix(f" {self.resource}") for end in (self.low, self.high))
        spread = f" ({low} to {high})" if low != high else ""
        return f"{self.kind}: {self.amount_text} {where.get(self.resource, '')}".strip() + spread

    @property
    def owner_lines(self) -> list[str]:
        def called(stack: dict[str, Any]) -> str:
            return f", called from {stack['python']}" if stack.get("function") and stack.get("python") else ""

        return [f"{s['name']}{called(s)}: {rate(s['bytes'], self.resource, self.per)}" for s in self.stacks]


@dataclass(frozen=True, eq=False)
class Verdict:
    """The findings, worst first, and how far the run looked. It compares equal to the name of its kind."""

    findings: list[Finding]
    horizon: dict[str, float]  # steps, repeats, inputs, shapes, loads, seconds
    limits: dict[str, float]  # the smallest steady leak a step that would have shown, for each resource
    notes: list[str]

    @property
    def kind(self) -> str:
        return self.findings[0].kind if self.findings else "steady"

    @property
    def headline(self) -> str:
        return self.findings[0].headline if self.findings else "steady"

    @property
    def reach(self) -> str:
        """How far the run looked, and how closely."""
        h = self.horizon
        text = (
            f"The run covered {counted(h['steps'], 'step')} ({h['repeats']:,.0f} of them judged as repeats), "
            f"{counted(h['inputs'], 'input')} and {counted(h['loads'], 'load')} in {h['seconds']:.0f} s."
        )
        resource = next((name for name in ("heap", "resident") if name in self.limits), None)
        if resource is None:
            return f"{text} That is too little to rule out a leak of any size."
        seen = f"{size(self.limits[resource])} a step" + (" in resident memory" if resource == "resident" else "")
        if "gpu" in self.limits:
            seen += f", or {size(self.limits['gpu'])} a step on the GPU"
        return f"{text} The smallest leak that it could have seen is {seen}. It says nothing of what starts later."

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.kind,
            "findings": [asdict(finding) for finding in self.findings],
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

    def __str__(self) -> str:
        def wrap(text: str, indent: str = "") -> str:
            return "\n".join(
                textwrap.fill(line, 100, initial_indent=indent, subsequent_indent=indent, break_long_words=False)
                for line in text.splitlines()
            )

        parts = [f"Verdict: {self.kind}. {KINDS[self.kind]}"]
        for finding in self.findings:
            lines = [finding.evidence, finding.meaning, *(f"Owner: {line}" for line in finding.owner_lines)]
            parts.append("\n".join([f"* {finding.headline}", *(wrap(line, "  ") for line in lines if line)]))
        return "\n\n".join([*parts, "\n".join(map(wrap, [self.reach, *self.notes]))])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from ..views.html import verdict_html

        return verdict_html(self)
