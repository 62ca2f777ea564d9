"""The verdict where the kit could not repeat the work: on a program that it watched, or on a log.

Only lost blocks make a leak here. Any other rise may be a cache that is still filling, so it leaves the question open.
"""

from __future__ import annotations

import itertools
import shlex
from dataclasses import replace
from functools import cached_property

import numpy as np

from kit.core.evidence import lost
from kit.core.evidence.course import DAY, FEWEST_POINTS, Course, course, rising_through
from kit.core.evidence.series import EXPLAINS, NEARLY_ALL, SECONDS
from kit.core.record import gauges
from kit.core.record.entries import Reading
from kit.core.record.gauges import (
    ANONYMOUS,
    COUNTED,
    GPU,
    GPU_DEVICE,
    LEAST_COUNTED,
    LEAST_RESIDENT,
    LISTENING,
    LIVE,
    RSS,
    Judged,
)
from kit.core.record.recording import Recording
from kit.core.record.words import Ending, Mark, Per, Phase, Resource
from kit.core.units import counted, duration, roughly, size

from .doubts import CHECK_NVML, OWN_FIGURE, SHARED_DEVICE, SUSPICIOUS_BLOCKS, longer_than
from .failures import failure
from .findings import Estimate, Finding, Horizon, Verdict, milestone, quantity, rank
from .leaks import by_census
from .notes import gpu_notes
from .reach import unseen_on_the_gpu

LAST_BEFORE_EXIT = 1 / 3  # of the readings, in which a program that ends may be freeing what it held
LONG_ENOUGH = 1 / 2  # of the longest stretch between restarts; a shorter one may still be warming up
MUCH_OF_RSS = 1 / 10  # less free memory than this share is no reason for what anybody sees
USED_UP = 1 / 2  # of its seconds; a watch that ended sooner was not ended by them
CLIENT = "requests.jsonl"


class Observed:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.request, self.main = recording, recording.request, recording.main
        self.is_log = self.request.mode == "read"
        self.lost = lost.Lost(self.main)

    @cached_property
    def stretches(self) -> list[list[Reading]]:
        """The readings of each process, from one restart to the next."""
        readings = list({reading.time: reading for reading in self.main.readings}.values())
        end = self.main.phases.get(Phase.WATCH)
        if readings and end and end.ended == Ending.EXITED:
            late = int((1 - LAST_BEFORE_EXIT) * len(readings))
            levels = [reading.figures.get(LIVE, reading.rss) for reading in readings[late:]]
            readings = readings[: len(readings) - int(np.argmax(levels[::-1]))]
        starts = [k for k, reading in enumerate(readings) if k == 0 or reading.after == Mark.START]
        return [readings[start:end] for start, end in itertools.pairwise([*starts, len(readings)])]

    @cached_property
    def judged(self) -> list[list[Reading]]:
        """The latest stretch that is long, and before it the very latest, which may be a new release."""
        lengths = [stretch[-1].time - stretch[0].time for stretch in self.stretches]
        long = [k for k, length in enumerate(lengths) if length >= LONG_ENOUGH * max(lengths)]
        return [self.stretches[k] for k in sorted({*long[-1:], *range(len(lengths))[-1:]})]

    @cached_property
    def courses(self) -> dict[Judged, Course]:
        found: dict[Judged, Course] = {}
        for stretch, gauge in itertools.product(self.judged, gauges.JUDGED):
            if gauge.is_everyones or gauge.of_children or (gauge in found and found[gauge].rate):
                continue
            if (seen := self._course(gauge, stretch)) and (gauge not in found or seen.rate):
                found[gauge] = seen
        return found

    def _course(self, gauge: Judged, stretch: list[Reading]) -> Course | None:
        readings = [reading for reading in stretch if reading.level(gauge) is not None]
        if gauge.resource == "gpu" and readings:  # it has no figure until it is used
            stretch = [reading for reading in stretch if reading.time >= readings[0].time]
        if len(readings) < NEARLY_ALL * len(stretch):
            return None
        x = np.array([reading.time for reading in readings])
        y = np.array([reading.level(gauge) for reading in readings], float)
        wanders = gauge in (ANONYMOUS, GPU, GPU_DEVICE)
        return course(x, y, gauge.floors["second"], wanders, has_days=not self.main.has_no_clock)

    @property
    def seconds(self) -> float:
        readings = self.main.readings
        if not readings or self.main.has_no_clock:
            return 0
        return readings[-1].time - readings[0].time if self.is_log else readings[-1].time


def judge_observed(recording: Recording) -> Verdict:
    o = Observed(recording)
    leak, rising = _leak(o), _rising(o)
    findings = rising
    if leak:
        findings = [leak, *(finding for finding in rising if _is_besides(o, finding, leak))]
    if failed := failure(recording):
        findings = [failed, *findings]
    if not findings:
        findings = [doubt] if (doubt := _doubt(o)) else _levels(o)
    findings.sort(key=lambda finding: rank(finding.kind))
    horizon = Horizon(steps=o.main.steps_made, repeats=0, inputs=0, shapes=0, loads=0, seconds=o.seconds)
    limits: dict[Resource, float] = {g.resource: c.limit for g, c in o.courses.items() if np.isfinite(c.limit)}
    if "gpu" in limits and o.seconds:  # a leak inside an arena shows only once that is full
        limits["gpu"] = max(limits["gpu"], max(map(unseen_on_the_gpu, o.main.readings)) / o.seconds)
    return Verdict(findings, horizon, limits, _notes(o), is_observed=True)


def _leak(o: Observed) -> Finding | None:
    axis = lost.axis_of_watch(o.main)
    piling = o.lost.piling(axis, Phase.WATCH)
    if piling is None:
        return None
    running = o.lost.running(axis, Phase.WATCH)
    a_second = piling.bytes / sum(interval.length(SECONDS) for interval in running)
    return by_census(piling, axis.per, "While it was watched", Phase.WATCH.value, outlook=_outlook(o, LIVE, a_second))


def _is_besides(o: Observed, rising: Finding, leak: Finding) -> bool:
    """Whether a rise is more than the leak itself."""
    if rising.resource not in ("heap", "resident"):
        return True
    a_second = leak.amount * (o.main.steps_made / o.seconds if leak.per == "step" else 1)
    return EXPLAINS * rising.amount > a_second


def _rising(o: Observed) -> list[Finding]:
    rising = {gauge: seen for gauge, seen in o.courses.items() if seen.rate}
    if LIVE in rising and ANONYMOUS in rising and rising[LIVE].rate >= EXPLAINS * rising[ANONYMOUS].rate:
        del rising[ANONYMOUS]
    if LIVE not in o.courses and ANONYMOUS not in rising and (reachable := _reachable_rise(o)):
        rising[LIVE] = reachable
    return [_still_rising(o, gauge, seen) for gauge, seen in rising.items()]


def _reachable_rise(o: Observed) -> Course | None:
    """Live bytes can rise into pages that are resident already, and without the ledger only the censuses show it."""
    censuses = o.main.censuses[-lost.INTERVALS - 1 :]
    rises = np.diff([taken.census.live for taken in censuses])
    if rises[1:].sum() < LIVE.floors["second"].total or rises.min() <= 0:  # the first alone may be a start-up
        return None
    times = np.array([taken.reading.time for taken in censuses])
    span = float(times[-1] - times[0])
    return rising_through(times, np.cumsum([0, *rises]), span, float(rises.sum()) / span)


def _still_rising(o: Observed, gauge: Judged, seen: Course) -> Finding:
    subject = gauge.subject
    if o.is_log:
        subject = "the memory in the log"
    per: Per = "step" if o.main.has_no_clock else "second"
    span = counted(seen.span, "step") if per == "step" else duration(seen.span)
    evidence = f"Over the last {span}, {subject} rose by {quantity(seen.rise, gauge.resource)}"
    evidence += ", with each day's cycle averaged out." if seen.by_days else ", and had not stopped."
    if gauge in (LIVE, ANONYMOUS) and len(o.main.censuses) > lost.INTERVALS and not _leak(o):
        evidence += " No lost blocks piled up."
    evidence += " A cache that is still filling looks the same as a leak."
    next_step = f"{SHARED_DEVICE} {OWN_FIGURE}" if gauge.others_move_it else _next_step(o, gauge)
    meaning = f"{_outlook(o, gauge, seen.rate)} {next_step}"
    estimate = Estimate(seen.rate, seen.low, seen.high)
    phase = Phase.LOG if o.is_log else Phase.WATCH
    return Finding.about(gauge, "inconclusive", per, estimate, evidence, meaning, phase=phase.value, advice=next_step)


def _outlook(o: Observed, gauge: Judged, a_second: float) -> str:
    text = f"That is {quantity(a_second * DAY, gauge.resource)} a day."
    if o.main.has_no_clock:
        text = "That is {} after {} steps.".format(*milestone(a_second, gauge.resource))
    given = o.request.given
    if given is None or gauge.resource in COUNTED or (gauge.resource == "gpu" and not o.is_log):
        return text
    last = o.stretches[-1][-1]
    level = last.figures.get(RSS, last.figures.get(GPU, 0))
    if level >= given:
        return f"{text} At {size(level)}, it has reached {size(given)} already."
    fastest = max(a_second, *(o.courses[each].rate for each in (gauge, LIVE, ANONYMOUS) if each in o.courses), 0)
    left = (given - level) / fastest
    until = f"{roughly(left)} steps" if o.main.has_no_clock else duration(left)
    return f"{text} From {size(level)}, memory would reach {size(given)} in {until}."


def _next_step(o: Observed, gauge: Judged) -> str:
    experiment = f"python -m kit run {CLIENT}"
    if o.is_log:
        return (
            "A log cannot settle it. While the process is running, `python -m kit watch --pid PID --census` looks for "
            f'lost blocks. For a server, `{experiment} --program "COMMAND"` repeats the same requests.'
        )
    if o.request.pid and not o.request.census and gauge.resource != "gpu":
        return f"To look for lost blocks, run `python -m kit watch --pid {o.request.pid} --census`."
    if not any(reading.figures.get(LISTENING) for reading in o.main.readings):
        return "To settle it, put its loop in a workload file for `python -m kit run WORKLOAD`, which repeats the work."
    where = (
        f"--pid {o.request.pid} --url URL --census" if o.request.pid else f"--program {shlex.quote(o.request.target)}"
    )
    return f"To settle it, repeat the same requests: `{experiment} {where}`."


def _doubt(o: Observed) -> Finding | None:
    def unsure(why: str, remedy: str) -> Finding:
        return Finding.about(LIVE, "inconclusive", None, Estimate.exactly(0), why, remedy)

    end, longer = o.recording.end, "Watch it for longer"
    if o.seconds >= USED_UP * o.request.seconds:  # otherwise the time was not what ended it
        longer += f", with --seconds {longer_than(o.recording)}"
    if end is None:
        return unsure("The recording has no end: the run was cut off, or is still going.", "What it holds is kept.")
    if not end.complete:
        return unsure(end.detail, "What was measured until then is kept.")
    if Phase.WATCH in o.main.phases and o.main.phases[Phase.WATCH].ended in (Ending.MEMORY, Ending.GPU_MEMORY):
        return unsure(end.detail, "So its memory was not seen to be bounded. Watch it where it has more.")
    if not o.courses.keys() & {LIVE, ANONYMOUS, GPU}:
        most = max(map(len, o.stretches), default=0)
        why = f"One process gave only {counted(most, 'reading')}, and a trend takes {FEWEST_POINTS}."
        if o.is_log:
            return unsure(why, "Give a longer log, or one with closer readings.")
        return unsure(why, "Give it more work, or watch it for longer.")
    if o.main.gpu and not o.courses.keys() & {GPU, GPU_DEVICE}:
        why = "It loaded CUDA, but there were too few readings of its GPU memory."
        if o.main.gpu.problem:
            return unsure(f"{why} {o.main.gpu.problem}.", o.main.gpu.advice or CHECK_NVML)
        return unsure(why, f"{longer}.")
    running = o.lost.running(SECONDS, Phase.WATCH)
    latest = lost.Lost(o.main, provisional=True).running(SECONDS, Phase.WATCH)
    are_many = sum(interval.blocks for interval in running or latest) >= SUSPICIOUS_BLOCKS
    if are_many or o.lost.in_doubt(lost.axis_of_watch(o.main), Phase.WATCH):
        why = f"A census found {size(lost.total(running or latest))} in new blocks that nothing points to."
        return unsure(f"{why} It could not tell whether they keep piling up.", f"{longer}, while it is busy.")
    if len(o.main.censuses) > 1 and (standing := min(t.census.lost for t in o.main.censuses[-2:])) >= LEAST_RESIDENT:
        why = f"Nothing points to {size(standing)} of its heap, but no more was lost while it was watched."
        return unsure(why, f"It may have lost that once, or lose more whenever it works. {longer}, while it is busy.")
    return None


def _levels(o: Observed) -> list[Finding]:
    found = []
    if o.main.censuses:
        census, reading = o.main.censuses[-1]
        if census.free_resident >= max(LEAST_RESIDENT, MUCH_OF_RSS * reading.rss):
            evidence = f"A census found {size(census.free_resident)} that had been freed, and was still resident."
            meaning = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."
            estimate = Estimate.exactly(census.free_resident)
            found.append(Finding.about(ANONYMOUS, "allocator-retention", None, estimate, evidence, meaning))
    live = [reading[LIVE] for reading in o.stretches[-1] if LIVE in reading]
    live = live or [taken.census.live for taken in o.main.censuses]
    rise = float(np.median(live[len(live) // 2 :]) - live[0]) if live else 0
    # What a program took and freed again is no cache, however much it holds besides.
    if rise >= LEAST_COUNTED and not (found and found[0].amount > rise):
        evidence = f"Live heap memory rose by {size(rise)}, and then levelled off."
        meaning = "Allow for it in the memory limit. It includes what the program took as it started."
        if o.request.pid:
            meaning = "Allow for it in the memory limit."
        found.append(Finding.about(LIVE, "bounded-cache", None, Estimate.exactly(rise), evidence, meaning))
    return found


def _notes(o: Observed) -> list[str]:
    notes = [*o.recording.notes, *gpu_notes(o.main, is_whole_device=GPU_DEVICE in o.courses)]
    if len(o.stretches) > 1:
        restarts = counted(len(o.stretches) - 1, "restart")
        notes.append(f"It shows {restarts}, or sudden falls like one. No trend was drawn across those.")
    if len(o.main.censuses) == 1:
        notes.append("There was time for only one census, which cannot show whether lost blocks pile up.")
    if o.request.step_on and not o.main.count:
        notes.append(
            "No line of its output matched --step-on while it ran, so amounts are by the second. "
            "Check the pattern, and that the program flushes each line."
        )
    end = o.recording.end
    if end and end.detail and end.complete and not failure(o.recording):
        notes.append(end.detail)
    return notes


def with_owners(verdict: Verdict, recording: Recording) -> Verdict:
    findings = []
    for finding in verdict.findings:
        stacks = next((owner.stacks for owner in recording.owners if owner.kind == finding.kind), [])
        if stacks:
            finding = replace(finding, owner=stacks[0]["name"], stacks=stacks)
        elif finding.kind == "leak":
            why = "none of the blocks that it sampled was lost. It needs the ledger, and some seconds after the proof"
            finding = replace(finding, meaning=f"{finding.meaning} The search found no owner: {why}.")
        findings.append(finding)
    return replace(verdict, findings=findings)
