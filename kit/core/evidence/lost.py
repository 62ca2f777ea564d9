"""What the censuses show: whether blocks that nothing points to keep piling up.

A cache can be reached, or it could never be used. So such blocks are a leak, whatever the inputs were. An interval is
the work between two censuses, and its losses are the blocks that it allocated and that were later found lost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from kit.core.record.entries import Census, Cohort, Losses, Reading
from kit.core.record.recording import Process, Taken
from kit.core.record.words import Mark, Phase
from kit.core.units import KiB

from .series import SECONDS, SHAPES, STEPS, Axis
from .trend import State, Trend

INTERVALS = 3  # running, must each lose something. Things that start lazily do so in one or two.
FEWEST_BLOCKS = 4  # in those; a stale pointer that is overwritten can uncover one or two
SHORT_INTERVAL = 1 / 2  # of one that lost something. Stale pointers can hide all that so short a one lost.
LEAST_LATE_RATE = 1 / 4  # of the rate before; a last interval below this shows losses that are dying out
KEPT_SHARE = 3 / 4  # if the blocks that look lost gain less of an interval's than this, older ones are being freed
LEAST_GAIN = 1 / 4  # of the losses, for all blocks of their sizes; a full ring gains nothing, and a leak all of them
FEWEST_USED_AGAIN = 4  # blocks that show a ring at work; a healthy runtime may have one or two in disguise
FEWEST_BESIDE_A_RING = 16  # lost blocks, since the count of a ring's own wavers by a few
FEWEST_FOR_A_RATE = 8  # blocks in an interval; a ring shows a few new ones at every census
EVEN_PACE = 1 / 2  # the slowest interval against the fastest; a ring is uncovered in fits and starts
MOSTLY_REPEATS = 1 / 2  # of the work, for the rest to be taken to lose as fast
SEEN_SHARE = 1 / 2  # a range allows for a census that saw only this share of the loss
HARMLESS = 256 * KiB  # healthy processes hold up to about 100 kB that looks lost
# Stale pointers can hide most of the lost blocks. If they would have to hide more than this, other blocks are growing.
MOST_HIDDEN = 15 / 16
# Growth is taken for lost if the census accounts for this share of it.
FOUND_SHARE = 1 / 3
# The ledger gives the size of a loss if its rate is no lower than this share of the census's.
LEDGER_AGREES = 0.9
# Blocks of the lost sizes also come and go for other reasons, so their gain can be off by this share.
ALIKE_ERROR = 0.1


@dataclass(frozen=True)
class Interval:
    start: Reading
    end: Reading
    bytes: float
    blocks: int
    alike: float = 0  # bytes that all blocks of the lost sizes gained
    used_again: int = 0  # older blocks that it freed or wrote to, though they had looked lost twice

    def length(self, axis: Axis) -> float:
        return axis.position(self.end) - axis.position(self.start)

    @property
    def is_repeat(self) -> bool:
        return self.end.phase != Phase.WATCH and self.end.unsettled == self.start.unsettled


@dataclass(frozen=True)
class Piling:
    """Losses in several intervals running, along some axis. Stale pointers hide a part of them."""

    bytes: float
    blocks: int
    span: float
    alike: float  # bytes that all blocks of those sizes gained
    whole: float | None  # the bytes with the hidden part, if they are known
    outlived_teardown: bool  # otherwise there was none to test them by
    has_stopped: bool = False  # later work lost no more

    @property
    def rate(self) -> float:
        return (self.whole or self.bytes) / self.span


class Lost:
    """The losses of a process, or of its children together."""

    def __init__(self, process: Process, in_children: bool = False, provisional: bool = False) -> None:
        """Blocks count once they have been lost at two censuses, or if `provisional` at the first."""
        self._in_children, self._provisional = in_children, provisional
        self._censuses = [taken for taken in process.censuses if taken.census.phase != Phase.RELOAD]
        if in_children:  # they may end with the teardown, and take their losses along
            self._censuses = [taken for taken in self._censuses if taken.reading.after != Mark.TEARDOWN]

    def _losses(self, census: Census) -> Losses:
        return census.children if self._in_children else census.own

    def intervals(self, *phases: Phase) -> list[Interval]:
        """By the last census, so that what was freed later, or at teardown, was never lost."""
        if not self._censuses:
            return []
        last = self._losses(self._censuses[-1].census)
        cohorts = {cohort.census: cohort for cohort in last.cohorts}
        known = self._censuses
        if len(known) - 1 in cohorts and not self._provisional:
            known = known[:-1]  # its own losses have had no second look
        found = []
        for number in range(1, len(known)):
            earlier, later = known[number - 1], known[number]
            if later.census.phase not in phases:
                continue
            cohort = cohorts.get(number)
            blocks = self._net_of_freed(cohort) if cohort else 0
            if cohort and blocks > 0:
                lost_bytes = cohort.bytes * blocks / cohort.blocks
                used_again = self._used_again(number)
                found.append(Interval(earlier.reading, later.reading, lost_bytes, blocks, cohort.alike, used_again))
            else:
                found.append(Interval(earlier.reading, later.reading, 0, 0))
        return found

    def _net_of_freed(self, cohort: Cohort) -> int:
        """How many of an interval's blocks were added to the older ones, and did not just take their places.

        A full ring of disguised pointers has new blocks that look lost too, but never more of them in all.
        """
        before, after, last = (self._losses(self._censuses[k].census) for k in (cohort.census - 1, cohort.census, -1))
        gain = after.young - before.young
        if gain >= KEPT_SHARE * cohort.blocks:
            return min(gain, cohort.blocks)
        # Stale pointers can hide older blocks just then. A longer view shows that they were not freed.
        lost_since = sum(other.blocks for other in last.cohorts if other.census >= cohort.census)
        if last.young - before.young >= KEPT_SHARE * lost_since:
            return cohort.blocks
        # They can also uncover some, so a small gain counts only if all blocks of these sizes gained too.
        return min(gain, round(cohort.alike * cohort.blocks / cohort.bytes))

    def _used_again(self, number: int) -> int:
        before, after = (self._losses(self._censuses[k].census) for k in (number - 1, number))
        left = {cohort.census: cohort.blocks for cohort in after.cohorts}
        seen_twice = [cohort for cohort in before.cohorts if cohort.census < number - 1]
        return sum(max(0, cohort.blocks - left.get(cohort.census, 0)) for cohort in seen_twice)

    def so_far(self) -> list[tuple[Taken, float]]:
        """Each census of the first load, and the bytes allocated by then that turned out to be lost."""
        if not self._censuses:
            return []
        cohorts = self._losses(self._censuses[-1].census).cohorts
        return [
            (taken, sum(cohort.bytes for cohort in cohorts if cohort.census <= number))
            for number, taken in enumerate(self._censuses)
            if taken.reading.after != Mark.TEARDOWN
        ]

    def with_standing(self) -> list[tuple[Taken, float]]:
        """As `so_far`, and with what was lost before the first census, if that is more than healthy processes have."""
        standing = min((taken.census.lost for taken in self._censuses), default=0)
        if standing < HARMLESS:
            standing = 0
        return [(taken, standing + amount) for taken, amount in self.so_far()]

    def running(self, axis: Axis, *phases: Phase) -> list[Interval]:
        """The last intervals of these phases, as far back as each of them lost something."""
        intervals = [interval for interval in self.intervals(*phases) if interval.length(axis) > 0]
        running: list[Interval] = []
        for k, interval in reversed(list(enumerate(intervals))):
            if interval.blocks:
                running.insert(0, interval)
                continue
            neighbours = running[:1] or intervals[max(0, k - 1) : k]
            if not any(interval.length(axis) < SHORT_INTERVAL * other.length(axis) for other in neighbours):
                break
        return running

    def piling(self, axis: Axis, *phases: Phase) -> Piling | None:
        running = self.running(axis, *phases)
        if _may_be_a_ring(running, axis):
            return None
        return self._piling(running, axis)

    def latest(self, axis: Axis, *phases: Phase) -> Piling | None:
        """The losses of the last intervals, however few those are."""
        running = self.running(axis, *phases)
        if not running or running[-1].blocks < FEWEST_BESIDE_A_RING or _may_be_a_ring(running, axis):
            return None
        return piling_of(running, axis, self._has_seen_teardown)

    @property
    def _has_seen_teardown(self) -> bool:
        return self._censuses[-1].reading.after == Mark.TEARDOWN

    def piled(self, axis: Axis, *phases: Phase) -> Piling | None:
        """The first losses that went on for several intervals, even if they then stopped.

        Things that start lazily can lose a block here and there, so each of these intervals must lose several.
        """
        intervals = [interval for interval in self.intervals(*phases) if interval.length(axis) > 0]
        for are_many, group in groupby(intervals, lambda interval: interval.blocks >= FEWEST_FOR_A_RATE):
            run = list(group)
            run = run[: max(INTERVALS, len(run) - 1)]  # they stopped within the last, whose pace is too low
            if are_many and not _may_be_a_ring(run, axis) and (piling := self._piling(run, axis)):
                return replace(piling, has_stopped=True)
        return None

    def in_doubt(self, axis: Axis, *phases: Phase) -> Piling | None:
        """Losses that would be a proof, if a full ring could not look the same."""
        running = self.running(axis, *phases)
        if not _may_be_a_ring(running, axis):
            return None
        return self._piling(running, axis)

    def _piling(self, running: Sequence[Interval], axis: Axis) -> Piling | None:
        if len(running) < INTERVALS:
            return None
        blocks = sum(interval.blocks for interval in running)
        span = sum(interval.length(axis) for interval in running)
        last = running[-1]
        rate_before = (blocks - last.blocks) / (span - last.length(axis))
        if blocks < FEWEST_BLOCKS or last.blocks / last.length(axis) < LEAST_LATE_RATE * rate_before:
            return None
        first, later = running[0], span - running[0].length(axis)
        has_a_pace = min(interval.blocks for interval in running[1:]) >= FEWEST_FOR_A_RATE
        if has_a_pace and first.blocks / first.length(axis) < EVEN_PACE * (blocks - first.blocks) / later:
            running = running[1:]  # it began within that one
        return piling_of(running, axis, self._has_seen_teardown)


def piling_of(intervals: Sequence[Interval], axis: Axis, outlived_teardown: bool = False) -> Piling:
    blocks, span = sum(each.blocks for each in intervals), sum(each.length(axis) for each in intervals)
    return Piling(total(intervals), blocks, span, _alike(intervals), _whole(intervals, axis), outlived_teardown)


def _may_be_a_ring(intervals: Sequence[Interval], axis: Axis) -> bool:
    """More of a full ring looks lost as stale pointers to it are overwritten, but blocks of its size gain nothing.

    Nor do they if a cache drains beside a leak. Then the losses keep pace with the work, and none is used again.
    """
    later = intervals[1:] or intervals  # the ring may have filled in the first
    has_gained = sum(interval.alike for interval in later) >= LEAST_GAIN * total(later)
    for last in intervals[-1:]:  # or in any but the last
        has_gained &= last.blocks < FEWEST_BESIDE_A_RING or last.alike >= LEAST_GAIN * last.bytes
    if sum(interval.used_again for interval in intervals) >= FEWEST_USED_AGAIN:
        return not has_gained or sum(interval.blocks for interval in intervals) < FEWEST_BESIDE_A_RING
    if has_gained:
        return False
    rates = [interval.blocks / interval.length(axis) for interval in intervals if interval.blocks >= FEWEST_FOR_A_RATE]
    return len(rates) < INTERVALS or min(rates) < EVEN_PACE * max(rates)


def total(intervals: Sequence[Interval]) -> float:
    return sum(interval.bytes for interval in intervals)


def _alike(intervals: Sequence[Interval]) -> float:
    return max(total(intervals), sum(interval.alike for interval in intervals))


def with_hidden(intervals: Sequence[Interval]) -> float | None:
    """All that was lost, if that can be told. No cache grows on repeats, so it is all blocks of the lost sizes."""
    alike = _alike(intervals)
    if all(interval.is_repeat for interval in intervals) and alike - total(intervals) <= MOST_HIDDEN * alike:
        return alike
    return None


def _whole(intervals: Sequence[Interval], axis: Axis) -> float | None:
    """If most of the work was repeated, the rest is taken to have lost as fast."""
    repeats = [interval for interval in intervals if interval.is_repeat]
    if not repeats:
        return None
    share = sum(interval.length(axis) for interval in repeats) / sum(interval.length(axis) for interval in intervals)
    if share < MOSTLY_REPEATS or (in_repeats := with_hidden(repeats)) is None:
        return None
    return max(total(intervals), in_repeats / share)


def axis_of(phase: Phase) -> Axis:
    """In a model's schedule, only a step on a new shape is new work."""
    return SHAPES if phase == Phase.SCHEDULE else STEPS


def axis_of_watch(process: Process) -> Axis:
    """Steps, if its output marked any."""
    return STEPS if process.count else SECONDS


def streak(process: Process, phase: Phase) -> int:
    """How many of the latest intervals of a phase seem to have lost something, in the process or in its children."""
    families = (Lost(process, in_children, provisional=True) for in_children in (False, True))
    return max(len(family.running(axis_of(phase), phase)) for family in families)


def lost_in_reloads(process: Process) -> float | None:
    """Bytes that the later loads allocated and lost, if a census was made after them."""
    later = [number for number, taken in enumerate(process.censuses) if taken.census.phase == Phase.RELOAD]
    if not later:
        return None
    return sum(cohort.bytes for cohort in process.censuses[-1].census.own.cohorts if cohort.census in later)


def trend_of(piling: Piling, curve: Trend | None = None) -> Trend:
    """The ledger's `curve`, if that rose evenly and as fast. Otherwise the census's own.

    The range of that starts at the blocks that were seen to be lost, and takes in all others of their sizes.
    """
    if curve and curve.too_short and LEDGER_AGREES * piling.rate <= curve.rate <= piling.rate / FOUND_SHARE:
        # In so small a rise, the odd object that comes or goes can shift every lap alike.
        low, high = min(curve.low, piling.rate), max(curve.high, piling.rate)
        return replace(curve, state=State.GROWING, too_short=False, low=low, high=high)
    most = max((1 + ALIKE_ERROR) * (piling.whole or piling.alike), piling.bytes / SEEN_SHARE)
    low, high = piling.bytes / piling.span, most / piling.span
    return Trend(State.GROWING, piling.span, piling.rate * piling.span, piling.rate, low, high, by_census=True)
