"""The forecast, in words."""

from __future__ import annotations

import itertools

import numpy as np

from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import INPUTS, SHAPES, Axis
from kit.core.record.gauges import SIZE
from kit.core.record.recording import Recording
from kit.core.record.words import Ending, Phase
from kit.core.units import counted, roughly, size
from kit.core.verdict.findings import Ceiling
from kit.core.verdict.forecast import Forecast, has_tried_the_largest
from kit.core.wording import option

from .words import joined


def call(recording: Recording) -> str:
    return recording.request.step_word


def calls(count: float, recording: Recording) -> str:
    return f"{roughly(count)} {call(recording)}{'s' * (round(count) != 1)}"


def what_fills(axis: Axis, recording: Recording) -> str:
    return "shape" if axis is SHAPES else "input" if axis is INPUTS else call(recording)


def where_it_stops(ceiling: Ceiling, forecast: Forecast, recording: Recording) -> str:
    """Such as "near 740 MiB, after about 2,500 shapes"."""
    count = f"about {roughly(min(ceiling.until, ceiling.likely))}"
    if ceiling.cause == "shapes":
        count = f"all {ceiling.until:,.0f}"
    return f"near {size(forecast.curve.plateau)}, after {count} {what_fills(ceiling.axis, recording)}s"


def outlook(forecast: Forecast | None, e: Evidence) -> str:
    if forecast is None:
        return ""
    recording, callers = e.recording, e.recording.request.callers
    at_once = f", {callers} at once" if callers > 1 else ""
    peak = f"{size(forecast.peak)} ({size(forecast.low)} to {size(forecast.high)})"
    start = f"Forecast: RSS peaks at {peak} over {calls(forecast.calls, recording)}{at_once}"
    endings = {True: "and levels off", False: "and goes on rising", None: "if it goes on as it did"}
    ending = endings[forecast.levels_off] if forecast.per_call or forecast.levels_off else "as far as the run got"
    if forecast.levels_off and forecast.curve.plateau > 1.01 * forecast.peak:
        ending = f"and later levels off near {size(forecast.curve.plateau)}"
    on_the_host = "That leaves the GPU's memory out." if e.main.gpu and e.main.gpu.is_used else ""
    return joined([f"{start}, {ending}.", on_the_host, inputs_tried(e), against_the_limit(forecast, e)])


def inputs_tried(e: Evidence) -> str:
    main, plan = e.main, e.recording.plan
    tried = counted(main.readings[-1].inputs, "input")
    if main.has_shapes and plan.model:
        tried = f"{e.table.new_inputs.input_shapes:,} of {counted(plan.model.pool, 'shape')}"
        tried += " that it guessed" * bool(plan.model.guessed_shapes)
    elif plan.count:
        tried = f"{main.readings[-1].inputs:,} of {counted(plan.count, 'input')}"
    if main.largest is None:
        return f"The run tried {tried}, and a larger one may take more."
    if has_tried_the_largest(main):
        of_which = "" if main.has_shapes or plan.count else f" of the {main.largest.among:,} whose sizes it asked for"
        return f"The run tried {tried}, including the largest{of_which}."
    ended = main.phases.get(Phase.LARGEST)
    ways_out = {Ending.MEMORY: f" Raise {option('max_memory')}.", Ending.TIME: f" Give more {option('seconds')}."}
    times = main.largest.size / max(1, np.nanmax(main.column(SIZE), initial=0))
    text = f"The run tried {tried}, but not the largest ({main.largest.label}), which is {times:,.1f} times their size."
    return text + (ways_out.get(ended.ended, "") if ended else "")


def against_the_limit(forecast: Forecast, e: Evidence) -> str:
    given, after = e.recording.request.given, forecast.reaches_given_after
    if given is None:
        return ""
    if after is None or after > forecast.calls:
        return f"That {'is within' if forecast.high <= given else 'leaves little margin to'} {size(given)}."
    when = f" after {calls(after, e.recording)}" if after else ""
    return joined([f"It passes {size(given)}{when}.", _size_that_fits(forecast, given, e)])


def _size_that_fits(forecast: Forecast, given: int, e: Evidence) -> str:
    """Between two rungs, the peak is taken to rise evenly. It usually rises later than that."""
    rungs = forecast.curve.rungs
    peaks = list(itertools.accumulate((forecast.curve.at_a_rung(rung, forecast.calls) for rung in rungs), max))
    fitting = [rung for rung, peak in zip(rungs, peaks, strict=True) if peak <= given]
    if not fitting:
        return ""
    if e.main.has_shapes:
        return f"Shapes up to {e.main.shapes[fitting[-1].step]} fit."
    largest = float(np.interp(given, peaks, [rung.size for rung in rungs]))
    if e.recording.plan.count and e.recording.request.is_of_a_server:
        return f"Requests of up to about {size(largest)} fit."
    return f"Inputs fit up to a size of about {roughly(largest)}."
