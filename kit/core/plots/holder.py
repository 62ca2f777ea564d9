"""The panels of the cause: the path to what holds the growth, and the growth by class."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes

from kit.core.record.entries import names_in
from kit.core.record.recording import Recording
from kit.core.units import counted, size
from kit.core.verdict.findings import Finding
from kit.core.verdict.sentences.cause import in_the_users_words
from kit.core.verdict.verdict import Verdict

from .drawing import GREEN, GREY, HALF_TITLE, LABEL_FONT, RED, SMALL_FONT, absent, style

MOST_BOXES, MOST_BARS = 6, 6
LONGEST_BOX, LONGEST_LABEL = 58, 60  # characters


def cause_in(verdict: Verdict) -> Finding | None:
    return next((finding for finding in verdict.findings if finding.objects or finding.holder), None)


def holder(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question, finding = "What holds it?", cause_in(verdict)
    if finding is None or not finding.holder:
        absent(axes, question, "Nothing points to it." if finding and finding.lost else "No holder was found.")
        return
    names = list(finding.holder_path)
    if finding.holder not in " -> ".join(names_in(names)) and len(names) == 1:
        names.append(finding.holder)  # a global with no name is known by what it holds
    names[0] = in_the_users_words(names[0], recording)
    if len(names) > MOST_BOXES:
        names[2 : 3 - MOST_BOXES] = [f"{len(names) - MOST_BOXES + 1} more"]
    share = ""
    if finding.shares:
        first, part = finding.shares[0]
        share = f" This path has {part:.0%} of the growth"
        if first.type:
            names[-1] += f"  ({first.type}{'' if first.entries is None else f' of {first.entries:,}'})"
    style(axes, question + share, width=HALF_TITLE)
    axes.set(xlim=(0, 1), ylim=(max(len(names), 4) - 0.5, -0.5))
    axes.set_axis_off()
    above = None
    for row, name in enumerate(names):
        colour = RED if row == len(names) - 1 else GREY
        box = {"boxstyle": "round,pad=0.3", "edgecolor": colour, "facecolor": f"{colour}18"}
        look: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "fontsize": LABEL_FONT,
            "family": "monospace",
            "parse_math": False,
        }
        made = axes.text(0.5, row, _cut(name, LONGEST_BOX), bbox=box, in_layout=False, **look)
        if above:
            arrow = {"arrowstyle": "->", "color": GREY, "shrinkA": 3, "shrinkB": 3}
            axes.annotate("", (0.5, 1), (0.5, 0), xycoords=made, textcoords=above, arrowprops=arrow)
        above = made


def objects(axes: Axes, recording: Recording, verdict: Verdict) -> None:
    question, finding = "What grew?", cause_in(verdict)
    if finding is None or not finding.objects:
        absent(axes, question, "No two censuses looked at that.")
        return
    shown = finding.objects[:MOST_BARS]
    largest = max(1, shown[0]["bytes"])
    for row, each in enumerate(shown):
        axes.barh(row + 0.22, each["bytes"] / largest, 0.34, color=RED if finding.lost else GREEN)
        label = f"{size(each['bytes'])} in {each['count']:,} × {_cut(each['type'], LONGEST_LABEL)}"
        axes.text(0, row - 0.02, label, va="bottom", fontsize=SMALL_FONT, parse_math=False, in_layout=False)
    if finding.counted_over:
        question = f"What grew in {counted(finding.counted_over, finding.step_word)}?"
    style(axes, f"{question} The largest part: {_cut(shown[0]['type'], HALF_TITLE)}", width=HALF_TITLE)
    axes.set(xlim=(0, 1), ylim=(max(len(shown), 4) - 0.5, -0.6))
    axes.set_axis_off()


def _cut(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 1]}…"
