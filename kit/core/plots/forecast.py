"""The panels of the forecast: where RSS will go, and how its peak goes with the size of an input."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from kit.core.record.gauges import RSS
from kit.core.record.recording import Recording
from kit.core.record.words import Phase
from kit.core.units import roughly, size
from kit.core.verdict.forecast import Forecast
from kit.core.verdict.sentences.forecast import call, calls
from kit.core.verdict.verdict import Verdict

from .drawing import BLUE, GREY, HALF_TITLE, POINTS, RED, Unit, absent, colour_of, legend, style, thin, unit_for

HEADROOM = 1.15  # of the highest line, so that the legend has a place
DWARFS = 20  # times the measured curve, which only a logarithmic axis then shows


def forecast(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question, foretold = "How high will it go?", verdict.forecast
    if foretold is None:
        absent(axes, question, "This recording cannot support a forecast.")
        return
    made, measured = _measured(recording, foretold)
    ahead = np.geomspace(min(made[-1], foretold.calls), max(made[-1] * 10, foretold.calls), POINTS // 4)
    usual, low, high = np.array([foretold.curve.at(count) for count in ahead]).T
    unit = unit_for(high)
    axes.plot(*thin(made, measured / unit.bytes), color=colour_of(RSS), label="measured")
    axes.plot(ahead, usual / unit.bytes, "--", color=BLUE, label="forecast of the peak")
    axes.fill_between(ahead, low / unit.bytes, high / unit.bytes, color=BLUE, alpha=0.2, linewidth=0, label="its range")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _finish(axes, recording, unit, max(high.max(), measured.max()))
    if high.max() > DWARFS * measured.max():
        axes.set_ylim(measured.min() / 2 / unit.bytes, 2 * axes.get_ylim()[1])
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axes.minorticks_off()
    answer = f"{size(foretold.peak)} in {calls(foretold.calls, recording)}"
    if foretold.levels_off:
        answer = f"It levels off near {size(foretold.curve.plateau)}"
    x_label = f"{call(recording)}s{_each_new(recording, foretold)} (log scale)"
    style(axes, f"{question} {answer}", f"RSS ({unit.name})", x_label, HALF_TITLE)


def _each_new(recording: Recording, foretold: Forecast) -> str:
    if not foretold.curve.is_by_new_work:
        return ""
    return ", each on a new shape" if recording.main.has_shapes else ", each on a new input"


def _measured(recording: Recording, foretold: Forecast) -> tuple[np.ndarray, np.ndarray]:
    """RSS over the first load. If it grows with new work, the run's repeats take up no room on the axis."""
    main = recording.main
    steps = np.flatnonzero(~main.during(Phase.RELOAD))
    counts = np.cumsum(main.sightings[steps] == 0) if foretold.curve.is_by_new_work else steps + 1
    return counts.astype(float), main.column(RSS)[steps]


def size_panel(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question = "What do larger inputs take?"
    rungs = verdict.forecast.curve.rungs if verdict.forecast else []
    if not rungs:
        absent(axes, question, "The sizes of the inputs are not known, or none was tried.")
        return
    sizes, peaks = np.array([rung.size for rung in rungs]), np.array([rung.peak for rung in rungs])
    unit, callers = unit_for(peaks), recording.request.callers
    axes.plot(
        sizes, peaks / unit.bytes, "o-", color=colour_of(RSS), label="peak" + f", {callers} at once" * (callers > 1)
    )
    axes.axhline(rungs[0].rest / unit.bytes, color=GREY, linestyle=":", label="at rest")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _finish(axes, recording, unit, peaks.max())
    measure = " (elements)" if recording.main.has_shapes else ""
    answer = f"{size(peaks[-1])} at a size of {roughly(sizes[-1])}"
    style(axes, f"{question} {answer}", f"peak of RSS ({unit.name})", f"size of the input{measure}", HALF_TITLE)


def _finish(axes: Axes, recording: Recording, unit: Unit, highest: float) -> None:
    """With the user's limit, unless that would flatten the curves."""
    given = recording.request.given
    if given and given <= 4 * highest:
        axes.axhline(given / unit.bytes, color=RED, linewidth=1, label="your limit")
        highest = max(highest, given)
    axes.set_ylim(0, HEADROOM * highest / unit.bytes)
    legend(axes, loc="best")
