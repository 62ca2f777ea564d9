"""Gives each finding the objects that grew, and what holds them. A wrong name is worse than none."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from kit.core.evidence import containers
from kit.core.evidence.clock import phase_before_idle
from kit.core.evidence.series import INPUTS, LOADS, SECONDS, SHAPES, STEPS
from kit.core.record.entries import FEW_BLOCKS, Held, Holder, Objects, largest_first, merged, names_in
from kit.core.record.gauges import GPU_LIVE
from kit.core.record.recording import Process, Recording, Taken
from kit.core.record.words import Phase, Role

from .findings import Basis, Finding, Share

AXES = {axis.per: axis for axis in (STEPS, INPUTS, LOADS, SECONDS)}
FILL_CACHES = (Phase.SCHEDULE, Phase.WARM, Phase.NEW_INPUTS, Phase.RECHECK)
LEAST_SEEN = 1 / 4  # of what a finding added meanwhile must show between two censuses, or they are of something else
LEAST_SHARE = 1 / 10  # of that growth; a holder with less is a bystander
TENSOR = re.compile(r"^torch\.Tensor$|c10::(Tensor|Storage)Impl")
NO_NAME = "a global in "  # and then its library
ONEDNN, ONEDNNS_CACHE = "dnnl::impl::", "oneDNN's cache of kernels"
LIKE_SIZE = 1 / 5  # a container is taken for a cache that filled before the first census if their sizes are so near


def with_holders(findings: list[Finding], recording: Recording) -> list[Finding]:
    """What a leak's holders gained is left out of a cache's growth. If that is nearly all of it, there is no cache."""
    named: list[Finding] = []
    for finding in findings:
        leaks = [holder.path for each in named if each.kind == "leak" for holder, _ in each.shares]
        if finding.holder:  # the count of containers named it, and a census may know what it holds
            by_a_census = _with_holder(replace(finding, holder=None), recording, [])
            named.append(by_a_census if by_a_census.holder == finding.holder else finding)
        elif not (leaks and finding.kind == "growing-cache"):
            named.append(_with_holder(finding, recording, []))
        elif not _is_the_leaks(finding, recording.main, leaks):
            named.append(_with_holder(finding, recording, leaks))
    return named


def _without(held: Held, paths: list[list[str]]) -> Held:
    others = [holder for holder in held.holders if holder.path not in paths]
    growth = held.growth - sum(holder.bytes for holder in held.holders if holder.path in paths)
    return replace(held, growth=max(1, growth), holders=others)


def _is_the_leaks(cache: Finding, process: Process, leaks: list[list[str]]) -> bool:
    readings = process.select(Phase.NEW_INPUTS)
    claimed = cache.amount * (readings[-1].inputs - readings[0].inputs) if readings and not process.has_shapes else 0
    return any(_without(held, leaks).growth < LEAST_SEEN**2 * claimed for held, _ in _comparisons(cache, process))


def _with_holder(finding: Finding, recording: Recording, left_out: list[list[str]]) -> Finding:
    if finding.gauge is GPU_LIVE and finding.kind != "allocator-retention":
        return _with_holder_of_tensors(finding, recording.main)
    if finding.resource not in ("heap", "resident") or finding.kind in ("allocator-retention", "one-time"):
        return finding
    process = recording.control if finding.phase == Role.CONTROL and recording.control else recording.main
    if finding.lost:
        lost = [held.lost for taken in process.censuses if (held := _held_at(taken, finding))]
        return replace(finding, objects=lost[-1] if lost else [])

    pairs = _comparisons(finding, process)
    comparisons = [held for held, _ in pairs]
    is_filling = finding.kind == "growing-cache" or finding.ceiling is not None
    if is_filling:  # a buffer that follows the largest shape may have grown far more beside it
        most = (finding.ceiling.rate if finding.ceiling else finding.amount) * process.readings[-1].inputs / LEAST_SEEN
        left_out = left_out + [path for held in comparisons for path in _buffers_above(most, held)]
    comparisons = [_without(held, left_out) for held in comparisons]
    objects = largest_first(each for held in comparisons for holder in held.holders for each in holder.objects)
    shares = shares_in(comparisons)
    if recording.plan.model:
        shares = [(_from_its_first_class(holder), share) for holder, share in shares]
    if is_filling:
        shares = [each for each in shares if not _is_a_buffer(each[0])] or shares
    if not comparisons and finding.basis is Basis.LEVEL:
        shares = _filled_before_the_first_census(finding, process)
    holders = [holder for held in comparisons for holder in held.holders]
    is_unheld = bool(holders) and max(holders, key=lambda holder: holder.bytes).is_unheld
    finding = replace(finding, is_unheld=is_unheld, counted_over=sum(steps for _, steps in pairs))
    if shares:
        return _held_by(finding, shares, objects)
    # The worker's own search knows less, so it speaks only where no census did.
    if (
        not comparisons
        and not _is_of_children(finding)
        and (container := containers.holder(process.containers.get(_phase_of(finding, process))))
    ):
        name = containers.name_of(container)
        return replace(finding, holder=name, holder_path=[name], objects=objects)
    return replace(finding, objects=objects)


def _held_by(finding: Finding, shares: list[tuple[Holder, float]], objects: list[Objects]) -> Finding:
    first = shares[0][0]
    holders = [
        Share(name=name_of(each), path=each.path, share=share, shared_with=partners_of(each)) for each, share in shares
    ]
    return replace(
        finding, holder=name_of(first), holder_path=first.path, holders=holders, objects=objects, shares=shares
    )


def _filled_before_the_first_census(cache: Finding, process: Process) -> list[tuple[Holder, float]]:
    large = [holder for taken in process.censuses if (held := _held_at(taken, cache)) for holder in held.large]
    alike = [holder for holder in large if abs(holder.bytes - cache.amount) <= LIKE_SIZE * cache.amount]
    return [(holder, min(1, holder.bytes / cache.amount)) for holder in alike] if len(alike) == 1 else []


def _is_of_children(finding: Finding) -> bool:
    return finding.in_children or bool(finding.gauge and finding.gauge.of_children)


def _held_at(taken: Taken, finding: Finding) -> Held | None:
    return taken.census.held_in_children if _is_of_children(finding) else taken.census.held


def _is_a_buffer(holder: Holder) -> bool:
    return bool(holder.objects) and holder.objects[0]["count"] <= FEW_BLOCKS


def _buffers_above(most: float, held: Held) -> list[list[str]]:
    return [holder.path for holder in held.holders if _is_a_buffer(holder) and holder.bytes > most]


def _with_holder_of_tensors(finding: Finding, process: Process) -> Finding:
    """A census sees the tensors, and not their data. So a holder's share goes by how many it gained."""
    phases = FILL_CACHES if finding.per is None else (_phase_of(finding, process),)
    comparisons = [held for taken in process.censuses if (held := taken.census.held) and taken.census.phase in phases]
    holders = [holder for holder in merged(each for held in comparisons for each in held.holders) if holder.path]
    counts = [
        max((each["count"] for each in holder.objects if TENSOR.search(each["type"])), default=0) for holder in holders
    ]
    shares = [(holder, count / sum(counts)) for holder, count in zip(holders, counts, strict=True) if count]
    if not shares:
        return finding
    shares.sort(key=lambda each: -each[1])
    return _held_by(finding, shares, shares[0][0].objects)


def shares_in(comparisons: list[Held]) -> list[tuple[Holder, float]]:
    """The holders that have a name, each with its share of the growth. The largest comes first."""
    growth = sum(held.growth for held in comparisons)
    holders = merged(holder for held in comparisons for holder in held.holders)
    shares = [(holder, min(1, holder.bytes / growth)) for holder in holders if holder.path]
    return [(holder, share) for holder, share in shares if share >= LEAST_SHARE]


def _from_its_first_class(holder: Holder) -> Holder:
    """The Python names before that are those of the kit's own runner."""

    def classes(path: list[str]) -> list[str]:
        return list(itertools.dropwhile(lambda name: "::" not in name, path)) or path

    return replace(holder, path=classes(holder.path), partners=list(map(classes, holder.partners)))


def _phase_of(finding: Finding, process: Process) -> Phase:
    if finding.phase == Role.CONTROL:
        return Phase.REPLAY
    if finding.phase == Phase.IDLE:
        return phase_before_idle(process)
    return Phase(finding.phase or Phase.LOAD)


def _comparisons(finding: Finding, process: Process) -> list[tuple[Held, int]]:
    """Those of two censuses between which the finding's growth came, each with the steps between them."""
    pairs = [
        (held, process.censuses[held.since].reading, taken)
        for taken in process.censuses
        if (held := _held_at(taken, finding)) and held.growth > 0 and 0 <= held.since < len(process.censuses)
    ]
    if finding.per is None or finding.basis is Basis.RISE_ON_GUESSED_SHAPES:
        found = [(held, end.reading.step - start.step) for held, start, end in pairs if end.census.phase in FILL_CACHES]
        so_far = finding.ceiling.taken if finding.ceiling else finding.amount
        is_seen = sum(held.growth for held, _ in found) >= LEAST_SEEN * so_far
        return found if is_seen and finding.kind != "inconclusive" and finding.basis is not Basis.GARBAGE else []
    for held, start, end in reversed(pairs):
        if end.census.phase == _phase_of(finding, process):
            position = SHAPES.position if finding.basis is Basis.RISE_ON_OUTPUT_SHAPES else AXES[finding.per].position
            on_the_heap = finding.trend.rate if finding.in_arena and finding.trend else finding.amount
            if finding.kind == "leak" and finding.trend:  # a buffer that came once may dwarf all that has leaked
                leaked = max(finding.amount, finding.trend.rate) * position(end.reading)
                held = _without(held, _buffers_above(leaked / LEAST_SEEN, held))
            is_seen = held.growth >= LEAST_SEEN * on_the_heap * (position(end.reading) - position(start))
            return [(held, end.reading.step - start.step)] if is_seen else []
    return []


def name_of(holder: Holder) -> str:
    return _name(holder.path, holder.objects)


def partners_of(holder: Holder) -> list[str]:
    names = dict.fromkeys(_name(path, holder.objects) for path in holder.partners)
    return [name for name in names if name != name_of(holder)]


def _name(path: list[str], objects: list[Objects]) -> str:
    """The Python name, or the global; and the innermost C++ class, if the path goes on into one."""
    names = names_in(path)
    are_kernels = sum(each["bytes"] * (1 if ONEDNN in each["type"] else -1) for each in objects) > 0
    if len(names) == 1 and names[0].startswith(NO_NAME) and are_kernels:
        return ONEDNNS_CACHE
    if len(names) > 1 and (names[0].startswith(NO_NAME) or "::" in names[0] or "<locals>" in names[-1]):
        return names[-1]
    return " -> ".join(dict.fromkeys([names[0], names[-1]]))
