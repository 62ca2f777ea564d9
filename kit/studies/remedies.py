"""Which setting helps: each candidate is measured, since popular fixes can raise the peak."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from ..inputs.schedules import USUAL_BUCKETS
from ..measure.driver import Progress
from ..request import Request
from ..run import Place, Run
from ..runners import BACKENDS
from ..runners.base import Remedy
from ..units import size
from ..views import html
from .compare import Comparison, check_repeats, trial_seconds

AS_IT_IS = "as it is"
TRIM = Remedy("trim after each call", 'ctypes.CDLL("libc.so.6").malloc_trim(0)  # after each call', {"trim": True})
MALLOC = (
    Remedy(
        "fewer malloc arenas",
        "# In the environment, before the process starts: MALLOC_ARENA_MAX=2",
        env={"MALLOC_ARENA_MAX": "2"},
    ),
    Remedy(
        "fixed mmap threshold",
        "# In the environment, before the process starts: MALLOC_MMAP_THRESHOLD_=131072",
        env={"MALLOC_MMAP_THRESHOLD_": "131072"},
    ),
)
# The score adds up logarithms of ratios, with the peak at a weight of 1. So 5% of the peak pays for a step that is
# about a quarter slower, or for one more setting to change.
RESTING_WEIGHT, LATENCY_WEIGHT, EACH_CHANGE, CAVEAT = 0.25, 0.2, 0.05, 0.15
FINALISTS = 3
SLOWEST = 4  # a remedy may take this many times as long as the pilot


def _candidates(run: Run) -> list[Remedy]:
    """Those that fit the findings, less those that are in force already."""
    plan, request = run.info["plan"], run._recording.request
    kinds = {finding.kind for finding in run.verdict.findings}
    backend = BACKENDS.get(plan.get("backend", ""))
    found = list(backend.remedies) if backend else []
    if backend and not request.samples and any(count > USUAL_BUCKETS for _, _, count in plan["sizes"].values()):
        edges = {dim: sizes for dim, sizes in plan["buckets"].items() if plan["sizes"][dim][2] > USUAL_BUCKETS}
        code = (
            f"BUCKETS = {edges!r}\npadded = next(edge for edge in BUCKETS[dimension] if edge >= size)  # pad up to it"
        )
        warning = "Buckets need padding that the model tolerates, such as a mask; check its results."
        found.append(Remedy("shapes rounded to buckets", code, {"buckets": USUAL_BUCKETS}, warning=warning))
    # Malloc can only give back what has been freed, which does nothing for a cache that keeps growing.
    on_glibc = "glibc" in run.info["machine"].get("libc", "")
    if on_glibc and ("allocator-retention" in kinds or "growing-cache" not in kinds):
        found += [TRIM, *MALLOC, *([backend.caches_off + TRIM] if backend and backend.caches_off else [])]
    return [remedy for remedy in found if not remedy.is_part_of(plan["settings"], request.env)]


def _enough_steps(pilot: Run | None) -> int | None:
    """None if the whole schedule fits. Else what fitted, or fewer where growth already dwarfs the loaded model."""
    if pilot is None or pilot._recording.main.phases["schedule"]["ended"] == "done":
        return None
    readings = pilot._recording.main.select("schedule")
    plain = (r for r in readings if r["step"] >= 64 and r["rss"] > 5 * readings[0]["rss"])
    return int(next(plain, readings[-1])["step"])


def _growth(run: Run) -> float:
    """Live bytes for each new shape, late in the schedule. The median passes over an arena's few large stairs."""
    readings = run._recording.main.select("schedule")
    levels, shapes = (
        np.array([r.get(key, np.nan) for r in readings[len(readings) // 3 :]]) for key in ("live", "shapes")
    )
    return max(0.0, float(np.median(np.diff(levels) / np.maximum(1, np.diff(shapes))))) if len(levels) > 1 else np.nan


def _same_outputs(one: list[Any], other: list[Any]) -> bool:
    def same(a: dict[str, Any], b: dict[str, Any]) -> bool:
        x, y = np.array(a["values"]), np.array(b["values"])
        if a["shape"] != b["shape"] or x.dtype.kind != "f":
            return a == b
        return bool(np.allclose(x, y, rtol=1e-3, atol=1e-4 * np.nanmax(np.abs(x), initial=0), equal_nan=True))

    return len(one) == len(other) and all(map(same, one, other))


class Remedies:
    """`run` is the investigation as it is, `table` ranks what was tried, and `comparison` has every figure."""

    def __init__(self, run: Run, comparison: Comparison | None, tried: dict[str, Remedy]) -> None:
        self.run, self.comparison, self._tried = run, comparison, tried

    @property
    def table(self) -> pd.DataFrame:
        """Best first. `helps` marks those worth applying."""
        comparison = self.comparison
        if comparison is None or not comparison.runs[AS_IT_IS]:
            return pd.DataFrame(columns=["helps", "code"]).rename_axis("remedy")
        table = comparison.table.drop(columns="verdict").rename_axis("remedy")
        growth = pd.Series(
            {name: np.median([_growth(r) for r in runs]) for name, runs in comparison.runs.items() if runs}
        )
        table["growth_per_shape"] = growth
        is_growing = self.run.verdict.kind == "growing-cache"
        table["stops_growth"] = is_growing & (table["growth_per_shape"] < 0.2 * growth[AS_IT_IS])
        table = table.drop(AS_IT_IS)
        remedies = [self._tried[name] for name in table.index]
        table["outputs"] = [self._outputs(comparison, remedy) for remedy in remedies]
        table["raises_peak"] = table["peak_rss_change"] > 0
        table["code"], table["warning"] = [r.code for r in remedies], [r.warning for r in remedies]
        table["settings"], table["env"] = [dict(r.settings) for r in remedies], [dict(r.env) for r in remedies]

        peak, resting, latency = (
            table[f"{name}_change"].fillna(0) for name in ("peak_rss", "resting_rss", "median_ms")
        )
        gpu = table.filter(like="gpu_change").mean(axis=1).fillna(0)
        saved = -np.log1p(peak) - np.log1p(gpu) - RESTING_WEIGHT * np.log1p(resting)
        effort = [EACH_CHANGE * (len(r.settings) + len(r.env)) + CAVEAT * bool(r.warning) for r in remedies]
        table["score"] = saved - LATENCY_WEIGHT * np.log1p(latency.clip(lower=0)) - effort
        whole = table["steps"] >= comparison.table["steps"].iloc[0]
        table["helps"] = ((saved > 0) | table["stops_growth"]) & (table["outputs"] != "changed") & whole
        # A pair that saves no more than a part of it could only lead by the luck of a timing.
        for pair, part in itertools.permutations(remedies, 2):
            within = part.is_part_of(pair.settings, pair.env)
            if within and table.loc[part.name, "helps"] and saved[pair.name] <= saved[part.name] + EACH_CHANGE:
                table.loc[pair.name, "score"] = min(table["score"][pair.name], table["score"][part.name] - EACH_CHANGE)
        # Growth without a limit outweighs any saving on the way there.
        order = table.assign(cures=table["stops_growth"] & table["helps"], safe=~table["raises_peak"])
        return table.loc[order.sort_values(["helps", "cures", "safe", "score"], ascending=False, kind="stable").index]

    def _outputs(self, comparison: Comparison, remedy: Remedy) -> str:
        base, own = (
            runs[0]._recording.fingerprint if runs else None
            for runs in map(comparison.runs.get, (AS_IT_IS, remedy.name))
        )
        if not base or not own or "buckets" in remedy.settings:
            return "not checked"
        if not _same_outputs(base[0], base[1]):
            return "not checked: the model is random"
        return "unchanged" if all(map(_same_outputs, base, own)) else "changed"

    def _advice(self) -> list[tuple[str, str]]:
        """Pairs of words and the code that goes with them."""
        verdict, table = self.run.verdict, self.table
        if verdict.kind == "leak":
            lead = verdict.findings[0]
            owner = f"Its owner is {lead.owner_lines[0]}." if lead.owner else "Run it with --owner to find the owner."
            return [
                (f"This is a true leak, and no setting cures it. {owner} `bisect` can find a release without it.", "")
            ]
        advice = []
        for rank, (name, row) in enumerate(table[table["helps"].astype(bool)].head(3).iterrows(), 1):
            effects = ["stops the growth"] * bool(row["stops_growth"])
            for column, words in (
                ("peak_gpu", "the GPU's peak"),
                ("peak_rss", "the peak"),
                ("resting_rss", "resting RSS"),
            ):
                if (change := row.get(f"{column}_change")) and not pd.isna(change):
                    effects.append(
                        f"{'lowers' if change < 0 else 'RAISES'} {words} by {abs(change):.0%}, to {size(row[column])}"
                    )
            cost = row["median_ms_change"]
            before = self.comparison.table["median_ms"].iloc[0] if self.comparison else np.nan
            noise = f"{cost:+.0%}" if cost else "within the noise"
            effects.append(f"takes the median step from {before:.3g} to {row['median_ms']:.3g} ms ({noise})")
            advice.append(
                (
                    f"{rank}. {name}: {'; '.join(effects)}. Outputs: {row['outputs']}. {row['warning']}".strip(),
                    row["code"],
                )
            )
        if len(table) and (worse := list(table.index[table["raises_peak"]])):
            advice.append((f"These raise the peak: {', '.join(worse)}.", ""))
        if not table["helps"].any():
            advice.insert(
                0, ("Nothing that was tried saves memory beyond the noise." if len(table) else "Nothing was tried.", "")
            )
        if self.comparison and len(table) and verdict.kind in ("growing-cache", "inconclusive"):
            steps = self.comparison.table["steps"].iloc[0]
            advice.append((f"These figures are after {steps:,.0f} steps, and growth may go on. --steps sets that.", ""))
        return advice

    def to_dict(self) -> dict[str, Any]:
        table = self.table.reset_index().rename(columns={"remedy": "name"}).astype(object)
        return {
            **self.run.verdict.to_dict(),
            "baseline": self.comparison.to_dict()["variants"][0] if self.comparison else None,
            "remedies": table.where(table.notna(), None).to_dict("records"),
            "advice": [words for words, _ in self._advice()],
        }

    def __str__(self) -> str:
        advice = ["\n".join([words, *(f"    {line}" for line in code.splitlines())]) for words, code in self._advice()]
        return "\n\n".join(map(str, filter(None, [f"As it is: {self.run.verdict.headline}", *advice, self.comparison])))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        advice = "".join(html.text(words, "margin-top:.5em") + html.code(code) for words, code in self._advice())
        heading = html.text(f"As it is: {self.run.verdict.headline}", "font-weight:bold")
        return html.box(heading + advice, html.CALM) + (self.comparison._repr_html_() if self.comparison else "")


def remedies(
    target: Place,
    *,
    repeats: int = 3,
    executor: Executor | None = None,
    out: Place | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Remedies:
    """Investigate, then try what fits the findings, and rank it by memory saved against latency paid.

    Takes the options of `investigate`. Every candidate is run once, and the best few `repeats` times.
    """
    check_repeats(repeats)
    request = Request.of(target, **options).but(schedule_only=False)
    first = Comparison({AS_IT_IS: request}, executor, out, progress)
    run = first._one(AS_IT_IS, whole=True)
    assert run
    if run.verdict.kind == "leak" or first.errors:
        return Remedies(run, None, {})

    if not request.steps:  # every variant must run the same steps, so find how many fit when nothing is changed
        seconds = trial_seconds(run, request)
        pilot = Comparison({"pilot": request.but(seconds=seconds)}, executor, first.folder, progress)
        request = request.but(steps=_enough_steps(pilot._one("pilot", whole=False)), seconds=SLOWEST * seconds)
    tried = {remedy.name: remedy for remedy in _candidates(run)}
    variants = {name: request.but(settings=dict(r.settings), env=dict(r.env)) for name, r in tried.items()}
    comparison = Comparison({AS_IT_IS: request, **variants}, executor, first.folder, progress)
    comparison.judged[AS_IT_IS] = run
    result = Remedies(run, comparison, tried)
    comparison._measure([(name, False) for name in comparison.runs])
    table = result.table
    # One run cannot tell a slight rise of the peak from noise.
    doubtful = table.index[table["peak_rss_change"].between(0, 0.1, "neither")] if len(table) else []
    finalists = dict.fromkeys([AS_IT_IS, *table.index[:FINALISTS], *doubtful])
    comparison._measure([(name, False) for _ in range(repeats - 1) for name in finalists])
    return result
