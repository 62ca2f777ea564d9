"""Sentences about a run. Each is made from the run's own figures, and says so if they do not bear it out."""

from __future__ import annotations

from IPython.display import display

from kit.core.plots import html

DOUBT = "The runs above do not bear this out, so go by them and not by this text:"


def say(sentences: str, holds: object = True) -> None:
    words = " ".join(sentences.split())
    shown = html.plain(html.text(words), "font-family:var(--jp-content-font-family);font-size:14px;margin:.4em 0")
    if not holds:
        shown = html.box(html.text(DOUBT, "font-weight:bold") + html.text(words, "opacity:.7"), html.ACCENTS["leak"])
    display({"text/html": shown, "text/plain": words if holds else f"{DOUBT} {words}"}, raw=True)
