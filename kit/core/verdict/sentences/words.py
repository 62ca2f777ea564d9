"""What the sentences of all findings share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kit.core.evidence.levels import Evidence
from kit.core.evidence.trend import Trend
from kit.core.record.gauges import ANONYMOUS, Judged
from kit.core.record.words import Phase, Role
from kit.core.units import counted
from kit.core.verdict.amounts import milestone, quantity
from kit.core.verdict.findings import Finding

OCCASIONS: dict[str | None, str] = {
    Phase.REPLAY: "While the same inputs were replayed",
    Phase.RECHECK: "While the new inputs were run again",
    Role.CONTROL: "With the runtime's caches too small to hide it, and the same inputs replayed",
    Phase.NEW_INPUTS: "As new inputs came",
    Phase.WATCH: "While it was watched",
}


class Words(NamedTuple):
    """Each sequence holds sentences, the most needed first. An empty one is left out."""

    evidence: Sequence[str]
    meaning: Sequence[str]
    advice: str = ""  # if the finding's basis gives it, and not what holds the growth
    asks_for: int | None = None  # the seconds that the advice names


def subject(e: Evidence, gauge: Judged) -> str:
    """Only live bytes can tell that resident memory lies outside them."""
    if gauge is ANONYMOUS and e.main.start.heap:
        return f"{gauge.subject} outside malloc's live blocks"
    return gauge.subject


def gauge_and_trend(finding: Finding) -> tuple[Judged, Trend]:
    assert finding.gauge and finding.trend
    return finding.gauge, finding.trend


def rose(e: Evidence, finding: Finding) -> str:
    """Such as "live heap memory rose by 3 MiB"."""
    gauge, trend = gauge_and_trend(finding)
    return f"{subject(e, gauge)} rose by {quantity(trend.rise, gauge.resource)}"


def span(finding: Finding, unit: str = "") -> str:
    """In steps, unless another unit is given."""
    return counted(gauge_and_trend(finding)[1].span, unit or finding.step_word)


def projection(finding: Finding, unit: str) -> str:
    """A sentence, for what the forecast of RSS does not cover."""
    if finding.is_by_the_call or finding.per is None:
        return ""
    level, count = milestone(finding.amount, finding.resource)
    return f"That is {level} after {count} {unit}s."


def joined(sentences: Sequence[str]) -> str:
    return " ".join(filter(None, sentences))
