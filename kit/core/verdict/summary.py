"""The answer in three lines: what grows and how fast, what holds it, and what to do."""

from __future__ import annotations

import re

from kit.core.record.entries import FEW_BLOCKS
from kit.core.record.gauges import COUNTED
from kit.core.record.recording import Recording
from kit.core.record.words import Mark
from kit.core.units import GiB, duration, roughly, size

from .findings import KINDS, MANY_HANDLES, WHERE, Finding, count_of, milestone, plural_of
from .holders import name_of

MOST_WORDS = 60
NEARLY_ALL = 0.8  # a holder with this share is given without one
MOST_SHARES = 3
RESTART_AT = 0.6  # of the way to the limit


def summary_of(findings: list[Finding], recording: Recording) -> str:
    if not findings:
        return f"Steady: {KINDS['steady'].lower()}"
    lead = findings[0]
    lines = [first_line(lead, recording), cause(lead), lead.advice]
    is_by_the_request = (lead.kind, lead.per) == ("leak", "step") and recording.request.is_of_a_server
    if is_by_the_request and (calls := _times_to_the_limit(lead, recording)):
        lines[2] += f" Until then, restart each worker after {roughly(RESTART_AT * calls)} requests."
    return "\n".join(filter(None, _within_the_limit(lines)))


def _within_the_limit(lines: list[str]) -> list[str]:
    """Later sentences go first, and then the ends of the first ones."""
    sentences = [re.split(r"(?<=[.)`]\.) |(?<=\w\.) (?=[A-Z])", line) for line in lines]
    while sum(len(sentence.split()) for line in sentences for sentence in line) > MOST_WORDS:
        line = max(sentences, key=lambda line: (len(line) > 1, len(" ".join(line).split())))
        line[-1:] = [] if len(line) > 1 else [" ".join(line[0].split()[:-2]) + " ..."]
    return [" ".join(line) for line in sentences]


def first_line(finding: Finding, recording: Recording) -> str:
    kind = finding.kind.replace("-cache", " cache").replace("-retention", " retention").capitalize()
    if finding.kind == "inconclusive" and not finding.amount:
        return f"{kind}: {finding.evidence}"
    unit = "request" if recording.request.is_of_a_server else "step" if recording.request.mode != "run" else "call"
    units = {"step": unit, "input": "new shape" if recording.plan.model else "new input", "load": "load"}
    amount = finding.amount_text.replace("step", unit).replace("an input", f"for each {units['input']}")
    if finding.resource not in ("heap", *COUNTED):
        amount += f", {WHERE[finding.resource]}"
    if finding.kind == "inconclusive":
        amount = f"still rising by {amount}"
    times = _times_to_the_limit(finding, recording)
    if times is None:
        return f"{kind}: {amount}."
    given = recording.request.given if finding.resource not in COUNTED else None
    if not times:
        return f"{kind}: {amount}, and it has reached {size(given or 0)} already."
    after = duration(times) if finding.per == "second" else f"{roughly(times)} {units[str(finding.per)]}s"
    effect = f"reaches {size(given)}" if given else f"adds {milestone(finding.amount, finding.resource)[0]}"
    if finding.pins:
        effect = f"pins {size(finding.pins)} of freed memory and so {effect}"
    return f"{kind}: {amount}, which {effect} after {after}."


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


def cause(finding: Finding) -> str:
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
    return " ".join(sentences)


def _contents(finding: Finding) -> str:
    if not finding.shares:
        return ""
    holder = finding.shares[0][0]
    if (holder.entries or 0) > FEW_BLOCKS and holder.entry_type:  # with fewer, the growth is inside an entry
        kind = holder.type.rpartition(".")[2]
        article = "an" if kind.lower().startswith(tuple("aeio")) else "a"
        return f", {article} {kind} of {holder.entries:,} {plural_of(holder.entry_type)}"
    return f", which gained {count_of(holder.objects[0])}" if holder.objects else ""
