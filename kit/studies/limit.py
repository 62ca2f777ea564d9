"""How much memory a container needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ..measure.driver import Progress
from ..request import Request
from ..run import Place, Run
from ..units import MiB, counted, parse_size, roughly, size
from ..views import html
from .compare import Comparison, trial_seconds

# Other traffic lays an arena out differently, and makes other calls coincide.
MARGIN = 1.2


@dataclass(frozen=True, repr=False)
class Limit:
    bytes: int | None  # None where there is no plateau
    peak: int | None
    callers: int
    reached_after: float | None  # when the given limit is reached, in the unit of the finding's `per`
    explanation: str
    run: Run

    def to_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("peak", "callers", "reached_after", "explanation")}
        return {**self.run.verdict.to_dict(), "limit": self.bytes, **own}

    def __repr__(self) -> str:
        return self.explanation

    def _repr_html_(self) -> str:
        return html.box(html.text(self.explanation), html.CALM if self.bytes else html.ACCENTS["leak"])


def _peak(run: Run) -> int:
    """Of the first load, with the children's memory. Later loads are the experiment's, not a service's."""
    main = run._recording.main
    readings = [reading for reading in main.readings if reading["phase"] != "reload"]
    return main.peak(readings) + max((reading.get("children_own", 0) for reading in readings), default=0)


def memory_limit(
    target: Place,
    *,
    given: str | int | None = None,
    executor: Executor | None = None,
    out: Place | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Limit:
    """A limit that holds for `callers` threads calling at once, from the true peak. Takes the options of `investigate`.

    Where memory has no plateau there is no limit, and the result says when the `given` one would be reached.
    """
    request = Request.of(target, **options)
    room = None if given is None else parse_size(given)

    first = Comparison({"one caller": request.but(callers=1, schedule_only=False)}, executor, out, progress)
    run = first._one("one caller", whole=True)
    assert run
    if run.verdict.kind in ("leak", "inconclusive", "growing-cache"):
        return _refusal(run, request.callers, room)

    plan, peaks = run.info["plan"], [_peak(run)]
    length = run._recording.main.select("schedule")[-1]["step"]
    steps = (
        {}
        if plan.get("schedule") == "never-repeating"
        else {"steps": max(length, min(3 * plan.get("pool", 0), 5000), 256)}
    )
    trials: list[dict[str, Any]] = [{"seed": request.seed + k, **steps} for k in (1, 2)]
    if plan.get("schedule") in ("random", "cycle", "never-repeating"):
        # A ramp ends with every caller on the largest shapes at once.
        trials.append({"schedule": "ramp", **({} if length >= 128 else {"steps": max(2 * request.callers, length)})})
    seconds = trial_seconds(run, request)
    variants = {f"traffic {k}": request.but(seconds=seconds, **changes) for k, changes in enumerate(trials, 1)}
    traffic = Comparison(variants, executor, first.folder, progress)
    for label in variants:
        trial = traffic._one(label, whole=False)
        ended = trial._recording.main.phases["schedule"]["ended"] if trial else ""
        if trial is None or ended == "memory" or (ended == "time" and variants[label].schedule == "ramp"):
            cut = f"A run was cut short for lack of {ended}. Raise --max-memory or --seconds."
            why = traffic.errors.get(label) or cut
            text = f"No limit can be given for {counted(request.callers, 'caller')}. {why}"
            return Limit(None, None, request.callers, None, text, run)
        peaks.append(_peak(trial))

    peak = max(peaks)
    limit = math.ceil(MARGIN * peak / (8 * MiB)) * 8 * MiB
    sampled = "" if "peak" in run._recording.main.readings[-1] else " (sampled between calls, so perhaps too low)"
    text = (
        f"Set the limit to {limit // MiB} MiB for {counted(request.callers, 'caller')} at once. That is the highest "
        f"peak of RSS in {len(peaks)} runs, {size(peak)}{sampled}, and {MARGIN - 1:.0%} more. It covers Python, the "
        "runtime and the model on these shapes; add what the rest of your service needs."
    )
    if room is not None:
        verdict = "is enough" if room >= limit else "leaves too little margin" if room >= peak else "would be exceeded"
        text += f" A limit of {size(room)} {verdict}."
    return Limit(limit, peak, request.callers, None, text, run)


def _refusal(run: Run, callers: int, room: int | None) -> Limit:
    lead = run.verdict.findings[0]
    if lead.kind == "inconclusive":
        return Limit(None, None, callers, None, f"No limit can be given. {lead.evidence} {lead.meaning}", run)
    text = f"No limit is safe, because memory has no plateau: a {lead.kind} of {lead.amount_text}."
    # The heap, mappings and resident memory overlap, so one of them is counted, and address space last.
    kindred = {finding.resource: finding for finding in reversed(run.verdict.findings) if finding.kind == lead.kind}
    growth = next((kindred[name] for name in ("heap", "resident", "mappings") if name in kindred), None)
    if room is None or growth is None:
        return Limit(None, None, callers, None, text + " Give a limit to learn when it is reached." * bool(growth), run)

    # Count on from the end of the first load, where the other caches have filled and the level is known.
    main = run._recording.main
    new = ("shapes", "distinct shapes") if "shape" in main.names() else ("inputs", "distinct inputs")
    counter, unit = {"step": ("step", "calls"), "input": new}.get(growth.per or "", ("", "loads"))
    passed = next((r for r in main.readings if main.peak([r]) >= room and r["phase"] != "reload"), None)
    after = (passed or main.first("loaded") or main.readings[-1]).get(counter, 1)
    after += 0 if passed else max(0, room - _peak(run)) / growth.amount
    text += (
        f" With one caller, {size(room)} {'was' if passed else 'would be'} reached after about {roughly(after)} {unit}."
    )
    return Limit(None, None, callers, after, text, run)
