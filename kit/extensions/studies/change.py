"""Two recordings side by side, such as before and after a fix."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import pandas as pd

from kit.core.errors import InputError
from kit.core.evidence.levels import Evidence
from kit.core.evidence.lost import INTERVALS
from kit.core.evidence.table import FEWEST_LOADS, FEWEST_NEW
from kit.core.plots import html
from kit.core.plots.drawing import Picture
from kit.core.plots.overlay import overlay
from kit.core.plots.phone import chart_html
from kit.core.record.gauges import COUNTED
from kit.core.record.recording import service_peak
from kit.core.run import Run
from kit.core.saving import PathLike, write
from kit.core.units import size
from kit.core.verdict.findings import Finding
from kit.core.verdict.reach import limits
from kit.core.verdict.verdict import Verdict

from .same_work import why_other_work
from .table import json_rows

GONE, STILL_THERE, NOT_SHOWN, NEW = "gone", "still there", "not shown to be gone", "new"


class Change:
    """`table` has a row for before and for after, and `findings` says what became of each."""

    def __init__(self, before: Run, after: Run) -> None:
        self.before, self.after = before, after
        self._runs = {"before": before, "after": after}
        earlier, later = _that_matter(before.verdict), _that_matter(after.verdict)
        self._other_work = why_other_work(before.recording, after.recording)
        self.findings = [(each, self._fate(each)) for each in earlier]
        self.findings += [(each, NEW) for each in later if not _like(each, before.verdict)]

    def _fate(self, finding: Finding) -> str:
        if _like(finding, self.after.verdict):
            return STILL_THERE
        return GONE if not self._other_work and _would_have_shown(finding, self.after) else NOT_SHOWN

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
            what = finding.title + (f", held by {finding.holder}" if finding.holder else "")
            now = _like(finding, self.after.verdict) if fate == STILL_THERE else None
            lines.append(
                f"{fate.capitalize()}: {what}." + (f" It is now {_as_it_is_now(now, finding)}." if now else "")
            )
        if self._other_work and any(fate == NOT_SHOWN for _, fate in self.findings):
            lines.append(f"The two runs did not do the same work: {self._other_work}.")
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
        reaches = [f"{name.capitalize()}: {run.verdict.short_reach}" for name, run in self._runs.items()]
        return "\n".join([self.summary, "", *reaches])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        first, _, rest = self.summary.partition("\n")
        words = html.text(first, "font-size:1.25em;font-weight:bold") + html.text(rest, "font-size:1.1em")
        verdicts = [
            html.text(name.capitalize(), "font-weight:bold;margin-top:.8em") + html.verdict_html(run.verdict)
            for name, run in self._runs.items()
        ]
        accent = html.ACCENTS.get(self.after.verdict.kind, html.CALM)
        return html.box(words, accent) + chart_html(self.plot()) + "".join(verdicts)


def _as_it_is_now(now: Finding, before: Finding) -> str:
    return now.amount_text + (f", held by {now.holder}" if now.holder and now.holder != before.holder else "")


def _that_matter(verdict: Verdict) -> list[Finding]:
    return [each for k, each in enumerate(verdict.findings) if each.amount and (each.per or k == 0)]


def _like(finding: Finding, verdict: Verdict) -> Finding | None:
    """However much smaller it is, and whatever holds it. A rise that could not be judged may be any kind."""
    for other in verdict.findings:
        is_same_kind = other.kind == finding.kind or "inconclusive" in (other.kind, finding.kind)
        is_same_growth = (other.resource, other.per) == (finding.resource, finding.per)
        is_same_leak = other.kind == finding.kind == "leak" and (other.resource == "gpu") == (finding.resource == "gpu")
        is_in_bytes = not {other.resource, finding.resource} & set(COUNTED)
        if other.amount and (
            (is_same_kind and is_same_growth) or (is_same_leak and is_in_bytes and other.per == finding.per)
        ):
            return other
    return None


def _would_have_shown(finding: Finding, run: Run) -> bool:
    """By the row of the later run's table that is about the same question."""
    e = Evidence(run.recording)
    if run.verdict.kind == "inconclusive":
        return False
    if finding.per is None:
        return finding.kind != "one-time" or len(e.table.loads.readings) >= FEWEST_LOADS
    if e.is_observed and finding.per != "second":  # its limits are in another unit, so only censuses can tell
        return bool(finding.lost) and finding.per != "load" and len(e.main.censuses) > INTERVALS
    new = e.table.new_inputs
    if finding.per == "input" and not (
        new.has_enough_new_work or (new.out_of_shapes and new.input_shapes >= FEWEST_NEW)
    ):
        return False
    seen = limits(e, finding.per)
    stand_in = "resident" if finding.resource == "heap" else finding.resource
    return seen.get(finding.resource, seen.get(stand_in, math.inf)) <= finding.amount
