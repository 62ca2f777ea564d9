"""HTML for notebooks, the workbench and reports. Every piece of text passes through `escape`."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from html import escape

from kit.core.verdict.verdict import Verdict

CALM, NEUTRAL = "#009E73", "#888888"
ACCENTS = {"leak": "#D55E00", "inconclusive": NEUTRAL, "growing-cache": "#E69F00"}
MUTED = "opacity:.75;font-size:.92em"
CELL = "text-align:left;padding:.15em 1.2em .15em 0;vertical-align:top"
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; overflow-wrap: anywhere;
  max-width: 1000px; margin: 2em auto; padding: 0 1em }}
td {{ min-width: 4.8em }} td:first-child {{ min-width: 6em }}
h2 {{ margin-top: 1.5em }}
</style></head><body>{body}</body></html>
"""


def plain(content: str, look: str = "") -> str:
    """The classes keep MathJax away from `$`."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{look}">{content}</div>'


def box(content: str, accent: str) -> str:
    """Colours are inherited or translucent, to suit both themes."""
    look = f"border-left:5px solid {accent};background:{accent}14;padding:.6em 1em;margin:.4em 0;line-height:1.45"
    return plain(content, f"{look};max-width:62em;overflow-wrap:anywhere")


def text(words: str, look: str = "") -> str:
    return f'<div style="white-space:pre-wrap;line-height:1.45;{look}">{escape(words)}</div>'


def code(words: str) -> str:
    return text(words, "font-family:monospace;font-size:.92em")


def error_html(message: str) -> str:
    return box(text(message), ACCENTS["leak"])


def fold(title: str, content: str) -> str:
    return (
        f'<details style="margin-top:.5em"><summary style="cursor:pointer">{escape(title)}</summary>{content}</details>'
    )


def verdict_html(verdict: Verdict) -> str:
    first, *rest = verdict.summary_lines
    parts = [text(first, "font-size:1.25em;font-weight:bold"), text("\n".join(rest), "font-size:1.1em")]
    parts += [text(brief, "margin-top:.5em") for brief in verdict.briefs]
    if verdict.said:
        parts.append(plain(code(verdict.said), "margin-top:.6em"))
    if verdict.outlook:
        parts.append(text(verdict.outlook, "margin-top:.6em"))
    parts.append(text(f"Verdict: {verdict.short_reach}", f"margin-top:.6em;{MUTED}"))
    details = []
    for finding in verdict.findings:
        details.append(text(finding.headline, "font-weight:bold;margin-top:.6em"))
        details.append(text(f"{finding.evidence} {finding.meaning}"))
        details += map(code, finding.detail_lines)
    details.append(text("\n".join([verdict.reach, *verdict.notes]), f"margin-top:.6em;{MUTED}"))
    return box("".join(parts) + fold("The evidence and the limits", "".join(details)), ACCENTS.get(verdict.kind, CALM))


def table(rows: Iterable[Iterable[object]]) -> str:
    body = ""
    for row in rows:
        cells = "".join(f'<td style="{CELL}">{escape(str(value))}</td>' for value in row)
        body += f"<tr>{cells}</tr>"
    return plain(f'<table style="margin-left:0;line-height:1.4">{body}</table>', "overflow-x:auto")


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def image(png: bytes, description: str, look: str) -> str:
    return f'<img class="kit-figure" src="{_address(png)}" alt="{escape(description)}" style="{look}">'


def image_with_a_narrow_form(wide: bytes, narrow: bytes, description: str) -> str:
    source = f'<source media="(max-width: 640px)" srcset="{_address(narrow)}">'
    return f"<picture>{source}{image(wide, description, 'max-width:100%')}</picture>"


def page(title: str, body: str) -> str:
    """One file, with no script, which needs no network."""
    return PAGE.format(title=escape(title), body=body)
