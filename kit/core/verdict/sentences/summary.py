"""The answer in a few lines: what grows and how fast, what holds it, and what to do."""

from __future__ import annotations

from collections.abc import Sequence

from kit.core.record.entries import FEW_BLOCKS
from kit.core.record.gauges import COUNTED
from kit.core.record.recording import Recording
from kit.core.record.words import Kind, Mark
from kit.core.units import GiB, duration, roughly, size
from kit.core.verdict.amounts import MANY_HANDLES, WHERE, count_of, milestone, plural_of, rate
from kit.core.verdict.findings import Basis, Finding
from kit.core.verdict.holders import name_of

from .words import joined

MOST_WORDS = 60
NEARLY_ALL = 0.8  # a holder with this share is given without one
MOST_SHARES = 3
RESTART_AT = 0.6  # of the way to the limit
TITLES: dict[Kind, str] = {
    "leak": "Leak",
    "inconclusive": "Inconclusive",
    "growing-cache": "Growing cache",
    "bounded-cache": "Bounded cache",
    "allocator-retention": "Allocator retention",
    "one-time": "One-time",
}

Line = Sequence[str]  # its sentences, the most needed first


def lines_of(finding: Finding, evidence: Line, recording: Recording) -> list[Line]:
    """A doubt that has no amount is told by its evidence."""
    first = [f"{TITLES[finding.kind]}: {evidence[0]}", *evidence[1:]]
    if finding.amount or finding.kind != "inconclusive":
        first = [_first_line(finding, recording)]
    return [first, _cause(finding), [finding.advice]]


def restart_advice(finding: Finding, recording: Recording) -> str:
    is_by_the_request = (finding.kind, finding.per) == ("leak", "step") and recording.request.is_of_a_server
    calls = _times_to_the_limit(finding, recording) if is_by_the_request else None
    return f"Until then, restart each worker after {roughly(RESTART_AT * calls)} requests." if calls else ""


def within_the_limit(lines: Sequence[Line]) -> list[str]:
    """Later sentences go first, and then the ends of the first ones."""
    kept = [[sentence for sentence in line if sentence] for line in lines if any(line)]
    while sum(len(joined(line).split()) for line in kept) > MOST_WORDS:
        line = max(kept, key=lambda line: (len(line) > 1, len(joined(line).split())))
        if len(line) > 1:
            line.pop()
        else:
            line[0] = " ".join([*line[0].split()[:-2], "..."])
    return [joined(line) for line in kept]


def _first_line(finding: Finding, recording: Recording) -> str:
    request = recording.request
    step = "request" if request.is_of_a_server else "call" if request.mode == "run" else "step"
    units = {"step": step, "input": "new shape" if recording.plan.model else "new input", "load": "load"}
    unit = units.get(str(finding.per), "")
    amount = rate(finding.amount, finding.resource, finding.per, unit)
    if finding.basis is Basis.RISE_ON_OUTPUT_SHAPES:
        amount = finding.amount_text
    if finding.resource not in ("heap", *COUNTED):
        amount += f", {WHERE[finding.resource]}"
    if finding.kind == "inconclusive":
        amount = f"still rising by {amount}"
    start, times = f"{TITLES[finding.kind]}: {amount}", _times_to_the_limit(finding, recording)
    if times is None:
        return f"{start}."
    given = request.given if finding.resource not in COUNTED else None
    if not times:
        return f"{start}, and it has reached {size(given or 0)} already."
    after = duration(times) if finding.per == "second" else f"{roughly(times)} {unit}{'s' * (round(times) != 1)}"
    effect = f"reaches {size(given)}" if given else f"adds {milestone(finding.amount, finding.resource)[0]}"
    if finding.pins:
        effect = f"pins {size(finding.pins)} of freed memory and so {effect}"
    return f"{start}, which {effect} after {after}."


def _times_to_the_limit(finding: Finding, recording: Recording) -> float | None:
    """In the unit of its `per`. Without a limit of the user's, it is to a level that hurts."""
    if finding.per is None or finding.amount <= 0:
        return None
    given, main, amount = recording.request.given, recording.main, finding.amount + finding.pins
    if finding.resource in COUNTED or given is None:
        return max(1, (MANY_HANDLES if finding.resource in COUNTED else GiB) / amount)
    start = main.first(Mark.FIRST_STEP) or main.readings[-1]
    level = start.level(finding.gauge) if finding.resource == "gpu" and finding.gauge else start.rss
    return max(0, given - (level or 0)) / amount


def _cause(finding: Finding) -> Line:
    sentences = []
    if finding.shares and finding.shares[0][1] < NEARLY_ALL:
        shares = [f"{name_of(holder)} ({share:.0%})" for holder, share in finding.shares[:MOST_SHARES]]
        sentences.append(f"Held by {', '.join(shares)}.")
    elif finding.holder:
        sentences.append(f"Held by {finding.holder}{_contents(finding)}.")
    elif finding.objects:
        start = "Nothing points to the" if finding.lost else "No holder was found for the"
        sentences.append(f"{start} {count_of(finding.objects[0])}.")
    if finding.owner:
        line = finding.stacks[0]["python"] if finding.stacks[0]["function"] else None
        sentences.append(f"Allocated by {finding.owner}{f', called from {line}' if line else ''}.")
    return sentences


def _contents(finding: Finding) -> str:
    if not finding.shares:
        return ""
    holder = finding.shares[0][0]
    if (holder.entries or 0) > FEW_BLOCKS and holder.entry_type:  # with fewer, the growth is inside an entry
        kind = holder.type.rpartition(".")[2]
        article = "an" if kind.lower().startswith(tuple("aeio")) else "a"
        return f", {article} {kind} of {holder.entries:,} {plural_of(holder.entry_type)}"
    return f", which gained {count_of(holder.objects[0])}" if holder.objects else ""
