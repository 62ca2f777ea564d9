"""The figure of one run: which panels it has, and where each one goes."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from kit.core.errors import unknown
from kit.core.record.gauges import ALLOCATED, RSS, Gauge
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Mark, Phase
from kit.core.verdict.verdict import Verdict

from . import questions, timeline
from .drawing import FULL_WIDTH, Picture, absent, gpu_gauges, picture
from .holder import cause_in
from .spans import Clock, Timeline

WIDE_HEIGHT, NARROW_HEIGHT, HEADING_HEIGHT, ONE_PANEL_WIDTH = 2.2, 2.7, 0.35, 6.5  # inches
NARROW_IN_A_ROW, USUAL_PANELS = 2, 4
LONGEST_SUBJECT = 50  # characters, which leaves the heading room for the verdict
HEADING_LETTERS = 11  # in an inch
OF_A_WATCH = ("rss", "gap", "gpu", "cumulative", "census", "holder", "objects")

Rows = list[list[str]]  # the names of panels


def draw(recording: Recording, verdict: Verdict, names: Sequence[str], with_heading: bool = True) -> Picture:
    """These panels, or with no names the usual ones."""
    known = OF_A_WATCH if verdict.is_observed else [*timeline.PANELS, *questions.PANELS]
    for name in names:
        if name not in known:
            raise unknown("panel", name, known)
    chosen = list(dict.fromkeys(names)) or usual_panels(recording, verdict)
    heading = _heading(recording, verdict) if with_heading else ""

    # Wide panels in a row share a part of the figure, so that their phases line up.
    groups = [_rows(list(alike)) for _, alike in itertools.groupby(chosen, timeline.PANELS.__contains__)]
    heights = [_height(rows) for rows in groups]
    width: float = FULL_WIDTH
    if len(chosen) == 1 and is_narrow(chosen[0]):
        width = ONE_PANEL_WIDTH
    made = picture(sum(heights) + HEADING_HEIGHT, width)
    made.suptitle(
        textwrap.fill(heading, round(HEADING_LETTERS * width)), fontsize=11, parse_math=False, color="#444444"
    )
    parts = made.subfigures(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    panels: dict[str, Axes] = {}
    for part, rows in zip(parts, groups, strict=True):
        panels |= _add_axes(part, rows)

    _fill(panels, recording, verdict)
    for name, below in itertools.pairwise(chosen):
        if name in timeline.PANELS and below in timeline.PANELS:
            panels[name].set_xlabel("")  # the lowest one labels the axis for all
    return made


def so_far(recording: Recording) -> Picture:
    """Quick to draw, because it is drawn again and again while something is being measured."""
    span = Clock(recording.processes[-1], None)
    names = _along_the_clock(span.process) if recording.request.mode == "watch" else _of_a_run(span.process)
    made = picture(WIDE_HEIGHT * len(names))
    made.suptitle("So far", fontsize=11, color="#444444")
    for axes, name in zip(made.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
        timeline.PANELS[name](axes, span)
    return made


def _of_a_run(process: Process) -> list[str]:
    return sorted(_along_the_clock(process), key=lambda name: name != "cumulative")


def is_narrow(name: str) -> bool:
    return name in questions.PANELS


def _along_the_clock(process: Process) -> list[str]:
    """Those that have something to show."""
    needs: dict[str, Sequence[Gauge]] = {"rss": [RSS], "cumulative": [ALLOCATED], "gpu": gpu_gauges()}
    return [name for name, gauges in needs.items() if Clock(process, None).measured(*gauges)] or ["rss"]


def cause_panels(verdict: Verdict) -> list[str]:
    finding = cause_in(verdict)
    if finding is None or finding is not verdict.findings[0]:
        return []
    return ["holder"] * bool(finding.holder) + ["objects"] * bool(finding.objects)


def usual_panels(recording: Recording, verdict: Verdict) -> list[str]:
    """What decides the verdict, what holds the growth, how high it will go, and what was allocated and freed."""
    deciding, *others = evidence_panels(recording, verdict)
    over_time = [name for name in ("cumulative", "gpu", "rss", "gap") if name in others]
    ahead = [name for name in ("forecast", "replay", "census") if name in others]
    chosen = [deciding, *cause_panels(verdict)[:1], *ahead[:1], *over_time][:USUAL_PANELS]
    return sorted(chosen, key=lambda name: is_narrow(name) != is_narrow(deciding))


def evidence_panels(recording: Recording, verdict: Verdict) -> list[str]:
    """The one that decides the verdict comes first. One about a phase that did not run is left out."""
    main = recording.main
    if verdict.is_observed:
        names = _along_the_clock(main) + ["census"] * (len(main.censuses) > 1)
        if verdict.kind in ("leak", "allocator-retention"):
            names.sort(key=lambda name: name != "census")
        return names

    was_measured = {
        "replay": len(main.select(Phase.REPLAY, Mark.LAP)) > 1,
        "forecast": verdict.forecast is not None,
        "census": len(main.censuses) > 1,
        "shapes": True,
        "loads": len(main.select(after=Mark.TEARDOWN)) > 1,
        "account": True,
        "time": True,
        "size": verdict.forecast is not None and len(verdict.forecast.curve.rungs) > 1,
    }
    narrow = [name for name, has_data in was_measured.items() if has_data]
    wide = ["cumulative", "gap", "per-step", "rss"] if ALLOCATED in main.step_gauges else ["gap", "rss"]
    first_step = main.first(Mark.FIRST_STEP)
    if first_step and any(gauge in first_step for gauge in gpu_gauges()):
        wide.append("gpu")
    deciding = _deciding_panel(verdict)
    if deciding == "gap" and "cumulative" in wide:  # which has that too
        deciding = "cumulative"
    narrow.sort(key=lambda name: (name != deciding, name != "forecast"))
    if deciding not in narrow:
        return sorted(wide, key=lambda name: name != deciding) + narrow
    return narrow[:NARROW_IN_A_ROW] + wide + narrow[NARROW_IN_A_ROW:]


def _deciding_panel(verdict: Verdict) -> str:
    if not verdict.findings:
        return "replay"
    lead = verdict.findings[0]
    if lead.per == "load" or lead.kind == "one-time":
        return "loads"
    if lead.lost and lead.piling:
        return "census"
    if lead.kind == "inconclusive" and lead.per == "input":
        return "shapes"
    if lead.kind in ("leak", "inconclusive"):
        return "replay"
    if lead.resource == "gpu":
        return "gpu"
    if lead.kind == "allocator-retention":
        return "account"
    if lead.phase == Phase.REPLAY:  # a buffer that filled as the same work went on
        return "replay"
    if lead.kind == "bounded-cache" and not lead.ceiling:
        return "gap"
    return "shapes"


def _rows(alike: list[str]) -> Rows:
    in_a_row = 1 if alike[0] in timeline.PANELS else NARROW_IN_A_ROW
    return [alike[k : k + in_a_row] for k in range(0, len(alike), in_a_row)]


def _height(rows: Rows) -> float:
    if rows[0][0] in timeline.PANELS:
        return WIDE_HEIGHT * len(rows)
    return NARROW_HEIGHT * len(rows)


def _heading(recording: Recording, verdict: Verdict) -> str:
    subject = recording.request.target.rpartition("/")[2]
    if recording.plan.model:
        subject += f" on {recording.plan.model.backend}"
    outcome = verdict.headline
    if recording.request.schedule_only:
        outcome = "the schedule alone"
    return f"{subject[-LONGEST_SUBJECT:]}: {outcome}"


def _add_axes(part: SubFigure, rows: Rows) -> dict[str, Axes]:
    grid = part.add_gridspec(len(rows), len(rows[0]))
    panels = {}
    for r, row in enumerate(rows):
        for c, name in enumerate(row):
            panels[name] = part.add_subplot(grid[r, c] if len(row) > 1 else grid[r, :])
    return panels


def _fill(panels: dict[str, Axes], recording: Recording, verdict: Verdict) -> None:
    span = (Clock if verdict.is_observed else Timeline)(recording.main, verdict)
    for name, axes in panels.items():
        if not (recording.main.count or verdict.is_observed):
            absent(axes, name, questions.NO_STEPS)
        elif name in timeline.PANELS:
            timeline.PANELS[name](axes, span)
        else:
            questions.PANELS[name](axes, recording, verdict)
