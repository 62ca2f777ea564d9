"""The figure of one run: which panels it has, and where each one goes."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from ..errors import unknown
from ..record.recording import Recording
from ..record.words import Mark
from ..verdict.findings import Verdict
from . import observed, questions, timeline
from .drawing import FULL_WIDTH, Picture, absent, picture

WIDE_HEIGHT, NARROW_HEIGHT, HEADING_HEIGHT, ONE_PANEL_WIDTH = 2.2, 2.7, 0.35, 6.5  # inches
NARROW_IN_A_ROW = 2
LONGEST_SUBJECT = 50  # characters, which leaves the heading room for the verdict

Rows = list[list[str]]  # the names of panels


def draw(recording: Recording, verdict: Verdict, names: Sequence[str]) -> Picture:
    """These panels, or with no names the usual ones."""
    known = [*observed.PANELS] if verdict.is_observed else [*timeline.PANELS, *questions.PANELS]
    for name in names:
        if name not in known:
            raise unknown("panel", name, known)
    if verdict.is_observed:
        chosen = list(dict.fromkeys(names)) or observed.usual_panels(recording.main)
        return observed.draw(recording, verdict, chosen, _heading(recording, verdict))
    chosen = list(dict.fromkeys(names)) or _usual_panels(recording, verdict)

    # The wide panels share a part of the figure, so that their phases line up.
    wide = [name for name in chosen if name in timeline.PANELS]
    narrow = [name for name in chosen if name in questions.PANELS]
    wide_rows = [[name] for name in wide]
    narrow_rows = [narrow[k : k + NARROW_IN_A_ROW] for k in range(0, len(narrow), NARROW_IN_A_ROW)]
    groups = [rows for rows in (wide_rows, narrow_rows) if rows]
    heights = [_height(rows) for rows in groups]

    width: float = FULL_WIDTH
    if len(narrow) == 1 and not wide:
        width = ONE_PANEL_WIDTH
    made = picture(sum(heights) + HEADING_HEIGHT, width)
    made.suptitle(_heading(recording, verdict), fontsize=11, parse_math=False, color="#444444")
    parts = made.subfigures(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    panels: dict[str, Axes] = {}
    for part, rows in zip(parts, groups, strict=True):
        panels |= _add_axes(part, rows)

    _fill(panels, recording, verdict)
    for name in wide[:-1]:
        panels[name].set_xlabel("")  # the lowest one labels the axis for all
    return made


def _usual_panels(recording: Recording, verdict: Verdict) -> list[str]:
    if recording.main.censuses:
        growth = ["census", "shapes", "loads"]
    elif _is_about_loads(verdict):
        growth = ["loads"]
    else:
        growth = ["shapes"]
    panels = ["cumulative", "gap", "per-step", "rss", "replay", *growth, "time", "account"]
    first_step = recording.main.first(Mark.FIRST_STEP)
    if first_step and any(gauge in first_step for gauge in timeline.gpu_gauges()):
        panels.append("gpu")
    return panels


def _is_about_loads(verdict: Verdict) -> bool:
    if not verdict.findings:
        return False
    lead = verdict.findings[0]
    return lead.per == "load" or lead.kind == "one-time"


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
            panels[name] = part.add_subplot(grid[r, c])
    return panels


def _fill(panels: dict[str, Axes], recording: Recording, verdict: Verdict) -> None:
    shared_axis = timeline.Timeline(recording.main)
    for name, axes in panels.items():
        if not recording.main.count:
            absent(axes, name, questions.NO_STEPS)
        elif name in timeline.PANELS:
            timeline.PANELS[name](axes, shared_axis)
        else:
            questions.PANELS[name](axes, recording, verdict)
