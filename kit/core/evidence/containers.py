"""What the count of Python's containers shows: which one holds the growth, and whether it says where it will stop."""

from __future__ import annotations

from dataclasses import dataclass

from kit.core.record.container import Container
from kit.core.record.entries import Containers, Reading
from kit.core.record.gauges import LEAST_COUNTED, LIVE
from kit.core.record.recording import Process
from kit.core.record.words import LAP, Phase
from kit.core.units import KiB

from .series import STEPS, Drift
from .trend import State, Trend

ESTIMATE_ERROR = 1 / 4  # of the size of an entry, which is worked out from a sample
WOBBLE = 4 * KiB  # live bytes differ by up to this much between any two readings
SIGNIFICANT = 1 / 10  # of the growth; a container that gained less may be a log that is about to be flushed
HOLDS_IT = 1 / 4  # containers that gained less of the growth than this are bystanders
HOLDS_ALL = 0.95  # of the growth, by a census
TURNS = 3  # times its bound, in steps. By then a ring has replaced all its entries, and any further growth is not that.
# numpy keeps up to 7 freed blocks of each size below 1 KiB, which is 3.5 MiB in all. These are its globals for that.
NUMPYS_CACHES = ("datacache", "dimcache")


def _gain(containers: list[Container]) -> float:
    return sum(container.added * container.entry_bytes for container in containers)


def _gain_in_arenas(containers: list[Container]) -> float:
    return sum(container.added * container.arena_bytes for container in containers)


def holder(counted: Containers | None) -> Container | None:
    """The container without a bound that gained most, if such containers hold much of the growth."""
    if counted is None:
        return None
    unbounded = [container for container in counted.grown if container.bound is None]
    gain = _gain(unbounded) + _gain_in_arenas(unbounded)
    if unbounded and gain >= HOLDS_IT * (counted.live_added - _gain(_bounded(counted))):
        return max(unbounded, key=lambda container: _gain([container]) + _gain_in_arenas([container]))
    return next((container for container in unbounded if container.keeps_graphs), None)


def name_of(container: Container) -> str:
    return container.name.removeprefix("__main__.")


def _bounded(counted: Containers) -> list[Container]:
    return [container for container in counted.grown if container.bound is not None]


def rate_with_arenas(counted: Containers | None) -> float:
    """Bytes a step that containers with no bound gained, if their entries keep an arena taken. Otherwise 0."""
    unbounded = [container for container in counted.grown if container.bound is None] if counted else []
    in_arenas = _gain_in_arenas(unbounded)
    if counted is None or not in_arenas or counted.live_added < (1 - ESTIMATE_ERROR) * _gain(unbounded):
        return 0  # entries that the ledger did not see come are old objects, which something else keeps too
    return (_gain(unbounded) + in_arenas) / counted.steps


def share_in_full_caches(process: Process, phase: Phase) -> float:
    """Of a phase's growth: what rings gained as larger entries replaced smaller ones, and what numpy keeps ready."""
    counted, readings = process.containers.get(phase), process.select(phase)
    steps = readings[-1].step - readings[0].step if readings else 0
    rings = [ring for ring in counted.full if steps <= TURNS * ring.entries] if counted else []
    return _share_of(process, phase, rings, NUMPYS_CACHES)


def _share_of(process: Process, phase: Phase, containers: list[Container], names: tuple[str, ...] = ()) -> float:
    """Of the growth that the phase's last census found."""
    named = [taken.census.held for taken in process.censuses if taken.census.phase == phase and taken.census.held]
    if not named or named[-1].growth <= 0:
        return 0
    wanted = {*names, *map(name_of, containers)}
    theirs = [each for each in named[-1].holders if "".join(each.path) in wanted]
    return min(1, sum(each.bytes for each in theirs) / named[-1].growth)


@dataclass(frozen=True)
class Filling:
    """Containers with a bound that were still filling. Rates are in bytes a step."""

    largest: Container
    rate: float
    arena_rate: float  # on top of that
    full_size: float
    steps_to_full: float
    explains_all: bool
    beside_unbounded: bool  # another container, with no bound, gained much too
    may_hold_more: bool  # than their estimate, and so perhaps all of the growth
    hidden_rate: float  # what else could have been growing, and gone unnoticed

    def drift(self, rate: float, now: Reading) -> Drift:
        """At this rate, until they are full."""
        trend = Trend(State.GROWING, now.step, rate * now.step, rate, rate, rate)
        return Drift(LIVE, trend, STEPS, until=now.step + self.steps_to_full)

    @property
    def is_sized(self) -> bool:
        return (
            self.explains_all or self.beside_unbounded or (not self.may_hold_more and self.full_size >= LEAST_COUNTED)
        )


def filling(process: Process, phase: Phase) -> Filling | None:
    counted = process.containers.get(phase)
    if counted is None or counted.live_added <= 0:
        return None
    bounded = _bounded(counted)
    gain = _gain(bounded)
    if not gain:
        return None
    others = _gain(counted.grown) - gain
    others_matter = others >= LIVE.floors["step"].rate * counted.steps
    is_near = abs(counted.live_added - gain) <= ESTIMATE_ERROR * gain + WOBBLE
    # What an entry holds in native code, only a census can tell.
    holds_all = any(c.is_opaque for c in bounded) and _share_of(process, phase, bounded) >= HOLDS_ALL
    explains_all = (is_near or holds_all) and not others_matter
    steps_to_full = max(((c.bound or 0) - c.entries) / c.added * counted.steps for c in bounded)
    if steps_to_full <= 0 and not explains_all:
        return None  # they are full, so whatever still grows is something else

    scale = counted.live_added / gain if explains_all else 1  # the ledger is more exact than the estimate
    return Filling(
        largest=bounded[0],
        rate=scale * gain / counted.steps,
        arena_rate=_gain_in_arenas(bounded) / counted.steps,
        full_size=sum((c.bound or 0) * (scale * c.entry_bytes + c.arena_bytes) for c in bounded),
        steps_to_full=steps_to_full,
        explains_all=explains_all,
        beside_unbounded=others_matter and others >= SIGNIFICANT * counted.live_added,
        may_hold_more=any(c.is_opaque and c.added * LAP >= counted.steps for c in bounded),  # else no even rise
        hidden_rate=(max(0, counted.live_added - gain) + ESTIMATE_ERROR * gain) / counted.steps,
    )
