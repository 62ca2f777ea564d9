"""Small tables and figures over several runs."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from ..measure.doctor import check_backend
from ..run import Run
from ..units import KiB, MiB
from ..views.overlay import overlay
from ..views.tables import SIGHTS


def available(backend: str) -> bool:
    """Whether a back end can run here. If not, it prints why."""
    works, detail = check_backend(backend)
    if not works:
        print(f"Not run here. {detail}")
    return works


def verdicts(runs: Mapping[str, Run]) -> pd.DataFrame:
    rows = {
        name: (run.verdict.kind, run.verdict.findings[0].amount_text if run.verdict.findings else "")
        for name, run in runs.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["verdict", "amount"])


def side_by_side(runs: Mapping[str, Run], *phases: str) -> Figure:
    return overlay({name: run._recording for name, run in runs.items()}, phases)


def load_costs(runs: Mapping[str, Run]) -> pd.DataFrame:
    """What is left after each teardown and a trim: by the first load, and on average by each later one."""
    rows = {}
    for name, run in runs.items():
        levels = run.readings.query("after in ('import', 'teardown')")[["trimmed_rss", "live"]]
        first, later = levels.diff().iloc[1], levels.diff().iloc[2:].mean()
        rows[name] = {
            "loads": len(levels) - 1,
            "first: RSS (MiB)": first["trimmed_rss"] / MiB,
            "first: live (MiB)": first["live"] / MiB,
            "each later: RSS (KiB)": later["trimmed_rss"] / KiB,
            "each later: live (KiB)": later["live"] / KiB,
            "leaks on load": any(f.kind == "leak" and f.per == "load" for f in run.verdict.findings),
        }
    return pd.DataFrame.from_dict(rows, "index").round(1)


def timings(runs: Mapping[str, Run]) -> pd.DataFrame:
    """How long each kind of step takes against an immediate repeat of the same shape: the median over the shapes."""
    rows = {}
    for name, run in runs.items():
        by_shape = run.steps[1:].pivot_table("seconds", "shape", "sight", "median").dropna()
        ratios = by_shape.div(by_shape["immediate repeat"], axis=0).median()
        rows[name] = {"repeat (ms)": 1000 * by_shape["immediate repeat"].median()}
        rows[name] |= {f"{sight} (times a repeat)": ratios[sight] for sight in SIGHTS[::2]}
    return pd.DataFrame.from_dict(rows, "index").round(2)
