"""Small helpers for widgets, which the parts of the workbench share."""

from __future__ import annotations

from html import escape

import ipywidgets as w

from ..views import html


def labelled(label: str, control: w.Widget, hint: str = "") -> w.HBox:
    """The label is HTML, because a widget's own description would be typeset as mathematics."""
    control.layout.width = "300px"
    control.layout.flex = "none"
    control.add_class("kit-control")
    name = w.HTML(
        f'<div style="overflow-wrap:anywhere">{escape(label)}</div>', layout={"width": "200px", "flex": "none"}
    )
    row = w.HBox([name, control, w.HTML(html.text(hint, f"margin:.4em .6em;{html.MUTED}"))])
    row.add_class("kit-row")
    return row


def set_shown(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def typed(control: w.Widget) -> str:
    return str(control.value).strip()
