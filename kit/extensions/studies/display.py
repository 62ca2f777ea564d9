"""A comparison as text, as HTML and as a picture."""

from __future__ import annotations

import math

from kit.core.plots import html
from kit.core.plots.drawing import Picture
from kit.core.plots.overlay import overlay
from kit.core.record.words import Phase
from kit.core.run import Run

from .jobs import Results
from .page import Advice, Page, files_of, grid_lines
from .table import Figure, Row, Summary, shown_figures


def as_text(rows: list[Row], results: Results) -> str:
    return "\n".join([*grid_lines(_grid(rows)), "", *_remarks(rows, results)])


def as_page(title: str, advice: list[Advice], rows: list[Row], results: Results) -> Page:
    return Page(
        title, advice, _grid(rows), _remarks(rows, results), files_of(_first_repeats(results)), [Phase.SCHEDULE]
    )


def as_html(rows: list[Row], results: Results) -> str:
    remarks = html.text("\n".join(_remarks(rows, results)), html.MUTED)
    return html.table(_grid(rows)) + html.plain(remarks)


def as_picture(results: Results) -> Picture:
    return overlay({label: run.recording for label, run in _first_repeats(results).items()}, [Phase.SCHEDULE])


def _first_repeats(results: Results) -> dict[str, Run]:
    return {label: runs[0] for label, runs in results.trials.items() if runs}


def _grid(rows: list[Row]) -> list[list[str]]:
    shown = shown_figures(rows)
    grid = [["", "verdict", *(figure.heading for figure in shown)]]
    for row in rows:
        cells = [_cell(figure, row.figures[figure], is_baseline=row is rows[0]) for figure in shown]
        grid.append([row.label, _verdict_cell(row), *cells])
    return grid


def _verdict_cell(row: Row) -> str:
    if row.verdict:
        return row.verdict
    if row.error is not None:
        return "failed"
    return "-"


def _cell(figure: Figure, summary: Summary, is_baseline: bool) -> str:
    if math.isnan(summary.median):
        return "-"
    text = figure.in_words(summary.median)
    if summary.median and not math.isnan(summary.spread):
        text += f" ±{summary.spread / 2 / summary.median:.0%}"
    if is_baseline or math.isnan(summary.change):
        return text
    return f"{text} ({summary.change_in_words})"


def _remarks(rows: list[Row], results: Results) -> list[str]:
    remarks = ["± is half the range of the repeats. Changes are from the first row."]
    lengths = {row.steps for row in rows if row.repeats}
    if len(lengths) > 1:
        remarks.append("A limit cut some schedules short, so their memory is not comparable. Give fewer steps.")
    for label, error in results.errors.items():
        remarks.append(f"{label} failed: {error}")
    if results.interrupted:
        remarks.append("The comparison was interrupted. These are the runs that it finished.")
    return remarks
