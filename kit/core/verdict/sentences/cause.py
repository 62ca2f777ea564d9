"""The line of a summary that says what holds the growth, in the user's own words."""

from __future__ import annotations

import re
from collections import defaultdict

from kit.core.evidence.levels import Evidence
from kit.core.function import is_function
from kit.core.record.entries import FEW_BLOCKS, Holder
from kit.core.record.recording import Recording
from kit.core.verdict.amounts import count_of, plural_of
from kit.core.verdict.findings import Finding

NEARLY_ALL = 0.8  # a holder with this share is given without one
MOST_SHARES, MOST_PARTNERS = 3, 2
TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<.*>")
STATE = re.compile(r"^state(?=$|[.\[])\.?(.*)")  # the kit's own name for what `setup` returned


def cause(finding: Finding, e: Evidence) -> list[str]:
    sentences, where = [], ", in a child process" * finding.in_children

    def named(name: str) -> str:
        first, arrow, rest = name.partition(" -> ")
        return _plain(in_the_users_words(first, e.recording) + arrow + rest)

    if len(finding.holders) > 1 or any(each["share"] < NEARLY_ALL for each in finding.holders):
        by_name: dict[str, float] = defaultdict(float)  # two may differ only in a template's arguments
        for each in finding.holders:
            by_name[named(each["name"])] += each["share"]
        largest = sorted(by_name, key=by_name.__getitem__, reverse=True)[:MOST_SHARES]
        shares = [f"{name} ({by_name[name]:.0%})" for name in largest]
        sentences.append(f"Held by {', '.join(shares)}{where}.")
    elif finding.holder:
        contents = _contents(finding.shares[0][0]) if finding.shares else ""
        sentences.append(f"Held by {named(finding.holder)}{contents}{where}.")
    elif finding.objects:
        start = "No holder was found for"
        if finding.lost or finding.is_unheld:
            start = "Nothing points to" if finding.lost else "No strong reference leads to"
        sentences.append(f"{start} the {_plain(count_of(finding.objects[0]))}{where}.")
    elif _needed_a_census(finding) and len(e.main.censuses) <= 1:
        sentences.append("No holder is named, because that takes censuses, and none was made.")
    if finding.holders and (others := list(dict.fromkeys(map(named, finding.holders[0]["shared_with"])))):
        are_listed = set(others) <= {named(each["name"]) for each in finding.holders}
        shared = f"It shares that with {' and '.join(others[:MOST_PARTNERS])}, which must let go too."
        sentences[0] += f" {'They share it, so each must let go.' if are_listed else shared}"
    if finding.owner:
        line = finding.stacks[0]["python"] if finding.stacks[0]["function"] else None
        sentences.append(f"Allocated by {finding.owner}{f', called from {line}' if line else ''}.")
    return sentences


def _needed_a_census(finding: Finding) -> bool:
    return finding.kind in ("leak", "growing-cache") and finding.resource in ("heap", "resident")


def in_the_users_words(name: str, recording: Recording) -> str:
    request = recording.request
    has_a_setup = request.mode == "run" and not request.is_of_a_server and not is_function(request.target)
    return STATE.sub(_of_setup, name) if has_a_setup else name


def _of_setup(match: re.Match[str]) -> str:
    rest = match[1]
    part = "an item" if rest.startswith("[") else rest
    return f"{part} of what setup() returned" if part else "what setup() returned"


def _plain(name: str) -> str:
    """A template's arguments are left to the details."""
    return TEMPLATE_ARGUMENTS.sub("", name)


def kind_of(holder: Holder) -> str:
    """Such as "list"."""
    return holder.type.rpartition(".")[2].removeprefix("_").removesuffix("_wrapper")


def _contents(holder: Holder) -> str:
    kind, gained = kind_of(holder), _plain(count_of(holder.objects[0])) if holder.objects else ""
    if kind == "lru_cache" and holder.objects:
        kept = _plain(plural_of(holder.objects[0]["type"]))
        return f", an lru_cache whose {holder.entries or 0:,} entries keep {kept} alive"
    if (holder.entries or 0) > FEW_BLOCKS:  # with fewer, the growth is inside an entry
        article = "an" if kind.lower().startswith(tuple("aeio")) else "a"
        return f", {article} {kind} of {holder.entries:,} {plural_of(holder.entry_type) or 'entries'}"
    return f", which gained {gained}" if gained else ""
