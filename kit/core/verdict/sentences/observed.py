"""The evidence of a watch or a log, and what it means."""

from __future__ import annotations

import shlex

from kit.core.evidence import lost
from kit.core.evidence.course import DAY
from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import SECONDS
from kit.core.record.gauges import ANONYMOUS, GPU, LISTENING, LIVE, RSS, Judged
from kit.core.record.words import Phase
from kit.core.units import duration, roughly, size
from kit.core.verdict.amounts import milestone, quantity
from kit.core.verdict.findings import Finding
from kit.core.wording import elsewhere, option

from .caches import ALLOW_FOR_IT, UNTIL_A_TRIM
from .retries import OWN_FIGURE, SHARED_DEVICE
from .words import Words, gauge_and_trend, span


def watched_rise(rise: Finding, e: Evidence) -> Words:
    (gauge, trend), row = gauge_and_trend(rise), e.observed
    subject = "the memory in the log" if row.phase == Phase.LOG else gauge.subject
    length = span(rise, "step") if rise.per == "step" else duration(trend.span)
    manner = "with each day's cycle averaged out" if trend.by_days else "and had not stopped"
    evidence = [f"Over the last {length}, {subject} rose by {quantity(trend.rise, gauge.resource)}, {manner}."]
    if gauge in (LIVE, ANONYMOUS) and len(e.main.censuses) > lost.INTERVALS and not row.lost:
        evidence.append("No lost blocks piled up.")
    evidence.append("A cache that is still filling looks the same as a leak.")
    next_step = f"{SHARED_DEVICE} {OWN_FIGURE}" if gauge.others_move_it else _next_step(e, gauge)
    return Words(evidence, [_outlook(e, gauge, trend.rate), next_step], next_step)


def outlook_of_losses(e: Evidence) -> str:
    running = e.observed.losses.running(e.observed.axis, Phase.WATCH)
    return _outlook(e, LIVE, lost.total(running) / sum(interval.length(SECONDS) for interval in running))


def _outlook(e: Evidence, gauge: Judged, a_second: float) -> str:
    row, given = e.observed, e.recording.request.given
    text = f"That is {quantity(a_second * DAY, gauge.resource)} a day."
    if e.main.has_no_clock:
        text = "That is {} after {} steps.".format(*milestone(a_second, gauge.resource))
    if given is None or gauge.is_count or (gauge.resource == "gpu" and row.phase != Phase.LOG):
        return text
    last = row.lives[-1][-1]
    level = last.figures.get(RSS, last.figures.get(GPU, 0))
    if level >= given:
        return f"{text} At {size(level)}, it has reached {size(given)} already."
    fastest = max(a_second, *(row.trends[each].rate for each in (gauge, LIVE, ANONYMOUS) if each in row.trends), 0)
    left = (given - level) / fastest
    until = f"{roughly(left)} steps" if e.main.has_no_clock else duration(left)
    return f"{text} From {size(level)}, memory would reach {size(given)} in {until}."


def _next_step(e: Evidence, gauge: Judged) -> str:
    request = e.recording.request
    if e.observed.phase == Phase.LOG:
        census = elsewhere("A running process", "watch --pid PID --census")
        server = elsewhere("A server", 'run requests.jsonl --program "COMMAND"')
        return (
            f"A log cannot settle it. While the process is running, {census} looks for lost blocks. "
            f"For a server, {server} repeats the same requests."
        )
    if request.pid and not request.census and gauge.resource != "gpu":
        return f"To look for lost blocks, watch it again with {option('census')}."
    if not any(reading.figures.get(LISTENING) for reading in e.main.readings):
        workload = elsewhere("A workload file", "run WORKLOAD")
        return f"To settle it, put its loop in a workload file for {workload}, which repeats the work."
    server = elsewhere("A server", f"run requests.jsonl --program {shlex.quote(request.target)}")
    if request.pid:
        server = elsewhere("A server", f"run requests.jsonl --pid {request.pid} --url URL --census")
    return f"To settle it, repeat the same requests: {server}."


def free_in_a_census(retention: Finding, e: Evidence) -> Words:
    evidence = f"A census found {size(retention.amount)} that had been freed, and was still resident."
    return Words([evidence], [UNTIL_A_TRIM])


def watched_level(cache: Finding, e: Evidence) -> Words:
    from_its_start = "" if e.recording.request.pid else "It includes what the program took as it started."
    return Words(
        [f"Live heap memory rose by {size(cache.amount)}, and then levelled off."], [ALLOW_FOR_IT, from_its_start]
    )
