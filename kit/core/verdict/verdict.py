"""The whole answer of a run, and its forms as text and JSON."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Any, TypedDict

from kit.core.record.words import Kind, Resource

from .findings import Finding, rank
from .forecast import Forecast

TEXT_WIDTH = 100


class Horizon(TypedDict):
    """How far a run looked."""

    steps: int
    repeats: int
    inputs: int
    shapes: int
    loads: int
    seconds: float


@dataclass(frozen=True, eq=False)
class Verdict:
    """The findings, worst first, and how far the run looked. It compares equal to the name of its kind."""

    findings: list[Finding]
    horizon: Horizon
    limits: dict[Resource, float]  # the smallest steady leak a step that would have shown
    notes: list[str]
    is_observed: bool = False  # the kit did not steer the work, and the limits are by the second
    forecast: Forecast | None = None
    summary_lines: list[str] = field(default_factory=list)  # the kind and the size, the cause, and the next action
    briefs: list[str] = field(default_factory=list)  # what the short form says after the summary
    reach: str = ""  # how far the run looked, and how closely
    short_reach: str = ""
    outlook: str = ""  # the forecast, in words
    step_word: str = "step"
    said: str = ""  # by code that failed. Only the run itself has it, since it may hold the user's data.

    @property
    def kind(self) -> Kind:
        if not self.findings:
            return "steady"
        return self.findings[0].kind

    @property
    def is_still_rising(self) -> bool:
        """Whether memory may have been, as the run ended."""
        return rank(self.kind) <= rank("growing-cache") or any(finding.ceiling for finding in self.findings)

    @property
    def title(self) -> str:
        return self.findings[0].title if self.findings else "steady"

    @property
    def headline(self) -> str:
        return self.findings[0].headline if self.findings else "steady"

    @property
    def summary(self) -> str:
        return "\n".join(self.summary_lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.kind,
            "summary": self.summary,
            "forecast": self.forecast and self.forecast.to_dict(),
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
    def details(self) -> str:
        """The evidence for each finding, the limits and the notes."""
        parts = []
        for finding in self.findings:
            lines = _wrapped([finding.evidence, finding.meaning, *finding.detail_lines], "  ")
            parts.append(f"* {finding.headline}\n{lines}")
        return "\n\n".join([*parts, _wrapped([self.reach, *self.notes], "")])

    def __str__(self) -> str:
        parts = [_wrapped([self.summary], ""), _wrapped(self.briefs, ""), self.said, _wrapped([self.outlook], "")]
        return "\n\n".join(filter(None, [*parts, _wrapped([f"Verdict: {self.short_reach}"], "")]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from kit.core.plots.html import verdict_html

        return verdict_html(self)


def _wrapped(paragraphs: list[str], indent: str) -> str:
    wrapper = textwrap.TextWrapper(TEXT_WIDTH, indent, indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) for paragraph in paragraphs for line in paragraph.splitlines())
