"""Two recordings side by side, such as before and after a fix."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import pandas as pd

from kit.core.errors import InputError
from kit.core.evidence.lost import INTERVALS
from kit.core.plots import html
from kit.core.plots.drawing import Picture, figure_html
from kit.core.plots.overlay import overlay
from kit.core.protocol.inputs import LAP
from kit.core.record.recording import service_peak
from kit.core.run import Run
from kit.core.saving import PathLike, write
from kit.core.units import size
from kit.core.verdict.evidence import FEWEST_LOADS, FEWEST_NEW, Evidence
from kit.core.verdict.findings import Finding, Verdict
from kit.core.verdict.reach import limits_beside_steps
from kit.core.wording import worded

from .table import json_rows

GONE, STILL_THERE, NOT_SHOWN, NEW = "gone", "still there", "not shown to be gone", "new"


class Change:
    """`table` has a row for before and for after, and `findings` says what became of each."""

    def __init__(self, before: Run, after: Run) -> None:
        self.before, self.after = before, after
        self._runs = {"before": before, "after": after}
        earlier, later = _that_matter(before.verdict), _that_matter(after.verdict)
        self.findings = [(each, _fate(each, after)) for each in earlier]
        self.findings += [(each, NEW) for each in later if not _like(each, before.verdict)]

    @property
    def table(self) -> pd.DataFrame:
        """Amounts are in bytes. `growth` is that of the first finding that has a rate, for each `per`."""
        rows = {}
        for name, run in self._runs.items():
            lead = next((finding for finding in run.verdict.findings if finding.per), None)
            growth = {"growth": lead.amount if lead else 0, "per": lead and lead.per, "holder": lead and lead.holder}
            rows[name] = {"verdict": run.verdict.kind, **growth, "peak": service_peak(run.recording.main)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("run")

    @property
    def summary(self) -> str:
        lines = [f"Before: {self.before.verdict.headline}. After: {self.after.verdict.headline}."]
        for finding, fate in self.findings:
            what = finding.headline.partition(" (")[0] + (f", held by {finding.holder}" if finding.holder else "")
            now = _like(finding, self.after.verdict) if fate == STILL_THERE else None
            lines.append(f"{fate.capitalize()}: {what}." + (f" It is now {now.amount_text}." if now else ""))
        earlier, later = (service_peak(run.recording.main) for run in self._runs.values())
        if earlier and later:
            lines.append(f"The peak went from {size(earlier)} to {size(later)} ({later / earlier - 1:+.0%}).")
        return "\n".join(lines)

    def plot(self) -> Picture:
        return overlay({name: run.recording for name, run in self._runs.items()})

    def to_dict(self) -> dict[str, Any]:
        findings = [{**finding.to_dict(), "fate": fate} for finding, fate in self.findings]
        verdicts = {name: run.verdict.to_dict() for name, run in self._runs.items()}
        answer = {"verdict": self.after.verdict.kind, "summary": self.summary, "findings": findings}
        return {**answer, **verdicts, "table": json_rows(self.table)}

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """One page (.html), or text for a pull request (.md)."""
        path = Path(path).expanduser()
        makers = {
            ".html": lambda: html.page("Before and after", f"<h1>Before and after</h1>{self._repr_html_()}"),
            ".md": lambda: (
                "## Memory, before and after\n\n" + "".join(f"    {line}\n" for line in str(self).splitlines())
            ),
        }
        if path.suffix.lower() not in makers:
            raise InputError(f"{path.name} must end in .html or .md, as it is a report of two recordings.")
        write(path, makers[path.suffix.lower()]().encode(errors="replace"), overwrite)
        return path

    def __str__(self) -> str:
        reaches = [
            f"{name.capitalize()}: {run.verdict.short_reach.removeprefix('Verdict: ')}"
            for name, run in self._runs.items()
        ]
        return worded("\n".join([self.summary, "", *reaches]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        first, _, rest = self.summary.partition("\n")
        words = html.text(first, "font-size:1.25em;font-weight:bold") + html.text(rest, "font-size:1.1em")
        verdicts = [
            html.text(name.capitalize(), "font-weight:bold;margin-top:.8em") + html.verdict_html(run.verdict)
            for name, run in self._runs.items()
        ]
        accent = html.ACCENTS.get(self.after.verdict.kind, html.CALM)
        return html.box(words, accent) + figure_html(self.plot()) + "".join(verdicts)


def _that_matter(verdict: Verdict) -> list[Finding]:
    return [each for k, each in enumerate(verdict.findings) if each.amount and (each.per or k == 0)]


def _like(finding: Finding, verdict: Verdict) -> Finding | None:
    """A rise that could not be judged may be any kind."""
    for other in verdict.findings:
        is_same_kind = other.kind == finding.kind or "inconclusive" in (other.kind, finding.kind)
        is_same_growth = (other.resource, other.per) == (finding.resource, finding.per)
        has_another_holder = finding.holder and other.holder and finding.holder != other.holder
        if (
            other.amount
            and is_same_kind
            and is_same_growth
            and not (has_another_holder and other.amount < finding.low / 2)
        ):
            return other
    return None


def _fate(finding: Finding, after: Run) -> str:
    if _like(finding, after.verdict):
        return STILL_THERE
    return GONE if _would_have_shown(finding, after) else NOT_SHOWN


def _would_have_shown(finding: Finding, run: Run) -> bool:
    verdict = run.verdict
    if verdict.kind == "inconclusive":
        return False
    if finding.per is None:
        return finding.kind != "one-time" or verdict.horizon["loads"] >= FEWEST_LOADS
    if verdict.is_observed and finding.per != "second":  # its limits are in another unit, so only censuses can tell
        return bool(finding.lost) and finding.per != "load" and len(run.recording.main.censuses) > INTERVALS
    if finding.per == "input" and verdict.horizon["inputs"] < LAP + FEWEST_NEW:
        return False
    return _smallest_seen(finding, run) <= finding.amount


def _smallest_seen(finding: Finding, run: Run) -> float:
    """The limit of the run, in the unit of the finding."""
    limits = run.verdict.limits
    if not run.verdict.is_observed and finding.per in ("second", "load"):
        limits = limits_beside_steps(Evidence(run.recording), finding.per)
    if finding.resource == "heap" and "heap" not in limits:
        return limits.get("resident", math.inf)
    return limits.get(finding.resource, math.inf)
