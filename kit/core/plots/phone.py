"""A chart for a page that may be read on a phone, where a wide picture would shrink until its words are dust."""

from __future__ import annotations

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from . import html
from .drawing import SMALL_FONT, description, keep_as_text, png

WIDTH, PANEL_HEIGHT, LEGEND_ROW = 4.2, 3.4, 0.2  # inches
TITLE = 36  # characters
BELOW_THE_LABELS = -0.6  # inches
MOST_LEVEL_LABELS = 6  # more, such as the names of the phases, fit only if they are turned


def chart_html(figure: Figure) -> str:
    """With a second picture, which a narrow screen chooses. The figure is left in that form."""
    wide, words = png(figure), description(figure)
    _narrow(figure)
    return html.image_with_a_narrow_form(wide, png(figure), words)


def _narrow(figure: Figure) -> None:
    panels = figure.axes
    shared = sum(len(legend.get_texts()) for legend in figure.legends)
    figure.set_size_inches(WIDTH, PANEL_HEIGHT * len(panels) + LEGEND_ROW * shared)
    figure.suptitle(textwrap.fill(figure.get_suptitle(), TITLE), parse_math=False, fontsize="medium")
    if len(panels) > 1:
        for axes, place in zip(panels, figure.add_gridspec(len(panels), 1), strict=False):  # type: ignore[call-overload]
            axes.set_subplotspec(place)
    for legend in list(figure.legends):
        labels = [textwrap.fill(text.get_text(), 2 * TITLE) for text in legend.get_texts()]
        legend.remove()
        look = {"loc": "outside lower center", "fontsize": SMALL_FONT, "frameon": False}
        keep_as_text(figure.legend(legend.legend_handles, labels, **look))  # type: ignore[call-overload]
    for axes in panels:
        _narrow_panel(axes, figure)


def _narrow_panel(axes: Axes, figure: Figure) -> None:
    title = axes._left_title  # type: ignore[attr-defined]
    title.set_text(textwrap.fill(" ".join(title.get_text().split()), TITLE))
    axes.xaxis.label.set_text(textwrap.fill(axes.get_xlabel(), TITLE + TITLE // 3))
    if len(axes.get_xticks()) > MOST_LEVEL_LABELS and axes.get_xscale() == "linear":
        axes.tick_params("x", labelrotation=90)
    for text in axes.texts:
        if text.get_gid() == "phase":
            text.set_rotation(90)
    if legend := axes.get_legend():
        labels = [text.get_text() for text in legend.get_texts()]
        below = axes.transAxes + ScaledTranslation(0, BELOW_THE_LABELS, figure.dpi_scale_trans)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        keep_as_text(axes.legend(legend.legend_handles, labels, ncols=2, fontsize=SMALL_FONT, frameon=False, **place))  # type: ignore[call-overload]
