"""Small tables and figures over several runs."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import change
from kit.core.plots.overlay import overlay
from kit.core.plots.tables import SIGHTS
from kit.core.record.gauges import LIVE
from kit.core.record.words import Mark
from kit.core.run import Run
from kit.core.units import KiB, MiB, size
from kit.core.verdict.account import census_account
from kit.frontends.reports.terminal import part_text
from kit.running.doctor import check_backend


def available(backend: str) -> bool:
    """Whether a back end can run here. If not, it prints why."""
    works, detail = check_backend(backend)
    if not works:
        print(f"Not run here. {detail}")
    return works


def verdicts(runs: Mapping[str, Run]) -> pd.DataFrame:
    rows = {}
    for name, run in runs.items():
        amount = ""
        if run.verdict.findings:
            amount = run.verdict.findings[0].amount_text
        rows[name] = (run.verdict.kind, amount)
    return pd.DataFrame.from_dict(rows, "index", columns=["verdict", "amount"])


def side_by_side(runs: Mapping[str, Run], *phases: str) -> Figure:
    return overlay({name: run.recording for name, run in runs.items()}, phases)


def load_costs(runs: Mapping[str, Run]) -> pd.DataFrame:
    """What is left after each teardown and a trim: by the first load, and on average by each later one."""
    rows = {}
    for name, run in runs.items():
        unloaded = run.readings["after"].isin([Mark.IMPORT.value, Mark.TEARDOWN.value])
        left = run.readings.loc[unloaded, ["trimmed_rss", "live"]].diff().iloc[1:]  # a row for each load
        first = left.iloc[0]
        later = left.iloc[1:].mean()
        rows[name] = {
            "loads": len(left),
            "first: RSS (MiB)": first["trimmed_rss"] / MiB,
            "first: live (MiB)": first["live"] / MiB,
            "each later: RSS (KiB)": later["trimmed_rss"] / KiB,
            "each later: live (KiB)": later["live"] / KiB,
            "leaks on load": any(f.kind == "leak" and f.per == "load" for f in run.verdict.findings),
        }
    return pd.DataFrame.from_dict(rows, "index").round(1)


def after_teardown(runs: Mapping[str, Run]) -> pd.DataFrame:
    """The live bytes that the first load added, those that its teardown left, and how many of those are lost."""
    rows = {}
    for name, run in runs.items():
        e = Evidence(run.recording)
        rows[name] = {
            "verdict": run.verdict.kind,
            "while loaded": size(change(LIVE, e.imported, e.loaded) or 0),
            "after teardown": size(change(LIVE, e.imported, e.torn_down) or 0),
            "of which lost": part_text((census_account(run.recording) or {}).get("lost")),
        }
    return pd.DataFrame.from_dict(rows, "index")


def timings(runs: Mapping[str, Run]) -> pd.DataFrame:
    """How long each kind of step takes against an immediate repeat of the same shape: the median over the shapes."""
    first_sight, repeat, later_return = SIGHTS
    rows = {}
    for name, run in runs.items():
        steps = run.steps[1:]  # the very first also pays for the runtime's start
        by_shape = steps.pivot_table(values="seconds", index="shape", columns="sight", aggfunc="median").dropna()
        ratios = by_shape.div(by_shape[repeat], axis=0).median()
        rows[name] = {
            "repeat (ms)": 1000 * by_shape[repeat].median(),
            f"{first_sight} (times a repeat)": ratios[first_sight],
            f"{later_return} (times a repeat)": ratios[later_return],
        }
    return pd.DataFrame.from_dict(rows, "index").round(2)
