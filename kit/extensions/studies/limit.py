"""How much memory a container needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.protocol.progress import Progress
from kit.core.record.entries import Reading
from kit.core.record.gauges import PEAK
from kit.core.record.recording import Process, first_load, peak, service_peak
from kit.core.record.words import Ending, Mark, Per, Phase, Resource
from kit.core.request import Request, TargetLike
from kit.core.run import Run
from kit.core.saving import PathLike
from kit.core.units import MiB, counted, parse_size, roughly, size
from kit.core.verdict.findings import Basis, Finding
from kit.core.wording import option
from kit.running.gates import peak_of

from .jobs import Jobs, failure, schedule_alone, trial_seconds

MARGIN = 1.2  # other traffic lays an arena out differently, and makes other calls coincide
ROUNDED_TO = 8 * MiB  # a finer limit would claim more than the runs can tell

# How long a run of other traffic is.
VISITS = 3  # to each shape, since runtimes still allocate on the second
FEWEST_STEPS = 256  # so that the callers' calls get to coincide
MOST_STEPS = 5000  # so that a huge pool of shapes does not hold the study up
# A model that got through fewer steps is too slow for the whole ramp, and gets a shorter one.
STEPS_FOR_A_WHOLE_RAMP = 128

# These overlap, so only the first of them is counted. Mappings are address space, which a limit does not count.
MEMORY: tuple[Resource, ...] = ("heap", "resident", "shared")


@dataclass(frozen=True, repr=False)
class Limit:
    bytes: int | None  # None where there is no plateau
    peak: int | None
    callers: int
    reached_after: float | None  # when the given limit is reached, in the unit of the finding's `per`
    explanation: str
    run: Run

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.run.verdict.to_dict(),
            "limit": self.bytes,
            "peak": self.peak,
            "callers": self.callers,
            "reached_after": self.reached_after,
            "explanation": self.explanation,
        }

    def __repr__(self) -> str:
        return self.explanation

    def _repr_html_(self) -> str:
        accent = html.CALM if self.bytes else html.ACCENTS["leak"]
        return html.box(html.text(self.explanation), accent)


def memory_limit(
    target: TargetLike,
    *,
    given: str | int | None = None,
    executor: Executor | None = None,
    out: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Limit:
    """A limit that holds for `callers` threads calling at once, from the true peak. Takes the options of `investigate`.

    Where memory has no plateau there is no limit, and the result says when the `given` one would be reached.
    """
    request = Request.of(target, **options)
    callers = request.callers
    room = None if given is None else parse_size(given)

    jobs = Jobs(executor, out, progress)
    run = jobs.run("one caller", request.but(callers=1, schedule_only=False))
    if run.verdict.kind == "inconclusive":
        doubt = run.verdict.findings[0]
        return _no_limit(run, callers, f"No limit can be given. {doubt.evidence} {doubt.meaning}")
    if unbounded := [
        each for each in run.verdict.findings if each.has_no_plateau and each.basis is not Basis.RISE_ON_GUESSED_SHAPES
    ]:
        return _without_a_plateau(run, unbounded, callers, room)

    peaks = [peak_of(run)]
    refusal = f"No limit can be given for {counted(callers, 'caller')}."
    for number, traffic in enumerate(_other_traffic(run, request), 1):
        try:
            trial = jobs.run(f"traffic {number}", schedule_alone(traffic))
        except InputError as error:
            return _no_limit(run, callers, f"{refusal} {error}")
        flaw = _flaw(trial, traffic)
        if flaw is not None:
            return _no_limit(run, callers, f"{refusal} {flaw}")
        peaks.append(service_peak(trial.recording.main))
    return _from_peaks(run, callers, peaks, room)


def _no_limit(run: Run, callers: int, explanation: str, reached_after: float | None = None) -> Limit:
    return Limit(None, None, callers, reached_after, explanation, run)


def _other_traffic(run: Run, request: Request) -> list[Request]:
    """The schedule with two other seeds, and then a ramp, which ends with every caller on the largest shapes."""
    model = run.recording.plan.model
    length = run.recording.main.select(Phase.SCHEDULE)[-1].step
    request = request.but(seconds=trial_seconds(run, request))

    if model is None:
        longer = request.but(steps=max(length, FEWEST_STEPS))
    elif model.schedule == "never-repeating":
        longer = request
    else:
        longer = request.but(steps=max(length, FEWEST_STEPS, min(VISITS * model.pool, MOST_STEPS)))
    traffic = [longer.but(seed=request.seed + 1), longer.but(seed=request.seed + 2)]

    if model and model.schedule in ("random", "cycle", "never-repeating"):
        ramp = request.but(schedule="ramp")
        if length < STEPS_FOR_A_WHOLE_RAMP:
            ramp = ramp.but(steps=max(2 * request.callers, length))
        traffic.append(ramp)
    return traffic


def _flaw(trial: Run, request: Request) -> str | None:
    """Why the trial's peak cannot be trusted."""
    why = failure(trial)
    if why is not None:
        return why
    ended = trial.recording.main.phases[Phase.SCHEDULE].ended
    missed_the_largest_shapes = ended == Ending.TIME and request.schedule == "ramp"
    if ended == Ending.GPU_MEMORY:
        return f"A run was cut short for lack of GPU memory. Raise {option('max_gpu_memory')}."
    if ended == Ending.MEMORY or missed_the_largest_shapes:
        return f"A run was cut short for lack of {ended}. Raise {option('max_memory')} or {option('seconds')}."
    return None


def _from_peaks(run: Run, callers: int, peaks: list[int], room: int | None) -> Limit:
    highest = max(peaks)
    still_to_fill = sum(finding.still_to_fill for finding in run.verdict.findings)
    limit = math.ceil(MARGIN * (highest + still_to_fill) / ROUNDED_TO) * ROUNDED_TO
    peak_text = size(highest)
    if PEAK not in run.recording.main.readings[-1]:
        peak_text += " (sampled between calls, so perhaps too low)"
    if still_to_fill:
        peak_text += f", {size(still_to_fill)} for a buffer that was still filling"
    text = (
        f"Set the limit to {limit // MiB} MiB for {counted(callers, 'caller')} at once. That is the highest "
        f"peak of RSS in {len(peaks)} runs, {peak_text}, and {MARGIN - 1:.0%} more. It covers Python, the "
        "runtime and the model on these shapes; add what the rest of your service needs."
    )
    model = run.recording.plan.model
    guessed = model.guessed_shapes if model else []
    if guessed:
        text += (
            f" The kit guessed these shapes, and the limit is for them alone: {' '.join(guessed)}. "
            "One larger request can take far more, so give the shapes that you serve."
        )
    if room is not None:
        text += f" A limit of {size(room)} {_how_it_fares(room, limit, highest + still_to_fill, bool(guessed))}."
    return Limit(limit, highest, callers, None, text, run)


def _how_it_fares(room: int, limit: int, highest: float, is_guessed: bool) -> str:
    if room >= limit and is_guessed:
        return "holds for the guessed shapes, which says nothing of yours"
    if room >= limit:
        return "is enough"
    if room >= highest:
        return "leaves too little margin"
    return "would be exceeded"


def _without_a_plateau(run: Run, unbounded: list[Finding], callers: int, room: int | None) -> Limit:
    lead = unbounded[0]
    text = f"No limit is safe, because memory has no plateau ({lead.kind}: {lead.amount_text})."
    growth = _growth_of_memory([finding for finding in unbounded if finding.kind == lead.kind])
    if growth is None and lead.resource == "mappings":
        text += " That is address space, so it does not tell when a limit on memory is reached."
    if growth is None:
        return _no_limit(run, callers, text)
    if room is None:
        return _no_limit(run, callers, f"{text} Give a limit to learn when it is reached.")

    main = run.recording.main
    beyond = [reading for reading in first_load(main) if peak([reading]) >= room]
    if beyond:
        tense = "was"
        after, unit = _count_at(beyond[0], growth.per, main)
    else:
        tense = "would be"
        # Count on from the end of the first load, where the other caches have filled and the level is known.
        after, unit = _count_at(main.first(Mark.LOADED) or main.readings[-1], growth.per, main)
        after += max(0, room - service_peak(run.recording.main)) / (growth.amount + growth.pins)
    text += f" With one caller, {size(room)} {tense} reached after about {roughly(after)} {unit}."
    return _no_limit(run, callers, text, after)


def _growth_of_memory(findings: list[Finding]) -> Finding | None:
    for resource in MEMORY:
        for finding in findings:
            if finding.resource == resource:
                return finding
    return None


def _count_at(reading: Reading, per: Per | None, process: Process) -> tuple[float, str]:
    """How many of what the growth goes by there had been at a reading of the first load, and their name."""
    if per == "second":
        return reading.time, "seconds"
    if per == "step":
        return reading.step, "calls"
    if per == "input" and process.has_shapes:
        return reading.shapes, "distinct shapes"
    if per == "input":
        return reading.inputs, "distinct inputs"
    return 1, "loads"
