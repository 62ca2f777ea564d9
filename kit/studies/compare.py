"""One schedule over several variants, each run in a fresh process."""

from __future__ import annotations

import itertools
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .. import cache
from ..errors import InputError
from ..measure.driver import Progress
from ..recording import create
from ..request import Request
from ..run import Place, Run, investigate, load
from ..units import MiB, size
from ..views import html
from ..views.overlay import overlay
from ..views.tables import sights
from . import travel

# For each figure, the least difference that counts even when the repeats agree: a share, and an amount.
NOISE = {
    "resting_rss": (0.02, MiB),
    "peak_rss": (0.02, MiB),
    "peak_gpu": (0.02, 2 * MiB),
    "resting_gpu": (0.02, 2 * MiB),
    "median_ms": (0.05, 0),
    "p95_ms": (0.1, 0),
    "first_sight_ms": (0.1, 0),
}
HEADINGS = ("resting RSS", "true peak", "GPU peak", "GPU at rest", "median step", "95th percentile", "first sight")


def figures(run: Run) -> dict[str, float]:
    """Of the schedule alone. The first step is left out of the timings, as it belongs to loading."""
    main = run._recording.main
    last, within = main.select("schedule")[-1], main.column("phase") == "schedule"
    within[0] = main.count == 1
    milliseconds = main.column("nanoseconds")[within] / 1e6
    first_sights = milliseconds[sights(main)[within] == 0]
    gpu = next((main.column(name) for name in ("gpu", "gpu_live") if name in last), np.full(1, np.nan))[: last["step"]]
    return {
        "steps": last["step"],
        "peak_gpu": np.fmax.reduce(gpu),  # between calls: NVML keeps no high-water mark
        "resting_gpu": gpu[-1],
        "resting_rss": last["rss"],
        "peak_rss": last.get("peak", np.nan),
        "median_ms": float(np.median(milliseconds)),
        "p95_ms": float(np.percentile(milliseconds, 95)),
        "first_sight_ms": float(np.median(first_sights)) if len(first_sights) else np.nan,
    }


class Comparison:
    """`table` has a row for each variant, `runs` the repeats of its schedule, and `judged` its whole experiment."""

    def __init__(
        self,
        variants: dict[str, Request],
        executor: Any = None,
        out: Place | None = None,
        progress: Callable[[Progress], None] | None = None,
        files: Iterable[Place] = (),
    ) -> None:
        self._requests, self._progress, self._files = variants, progress, [Path(file) for file in files]
        self._executor: Executor | None = executor.get_executor() if hasattr(executor, "get_executor") else executor
        self.folder = Path(out or tempfile.mkdtemp(prefix="comparison-", dir=cache.folder("recordings"))).expanduser()
        self.runs: dict[str, list[Run]] = {label: [] for label in variants}
        self.judged: dict[str, Run] = {}
        self.errors: dict[str, str] = {}
        self.interrupted = False

    def _measure(self, jobs: Sequence[tuple[str, bool]]) -> None:
        """Each job is a variant, and whether to run the whole experiment on it."""
        try:
            if not self.interrupted:
                self._measure_here(jobs) if self._executor is None else self._send(self._executor, jobs)
        except KeyboardInterrupt:
            self.interrupted = True

    def _one(self, label: str, whole: bool) -> Run | None:
        """One more run, for a study that cannot go on without it. None if a schedule broke."""
        self._measure([(label, whole)])
        if self.interrupted:
            raise KeyboardInterrupt
        if whole and label not in self.judged:
            raise InputError(self.errors[label])
        return self.judged[label] if whole else next(reversed(self.runs[label]), None)

    def _request(self, label: str, whole: bool) -> Request:
        return self._requests[label].but(**({} if whole else {"schedule_only": True, "owner": False}))

    def _measure_here(self, jobs: Sequence[tuple[str, bool]]) -> None:
        for number, (label, whole) in enumerate(jobs, 1):

            def report(progress: Progress, name: str = f"{number} of {len(jobs)}, {label}") -> None:
                if self._progress:
                    self._progress(
                        Progress(f"{name}: {progress.phase}", progress.seconds, progress.steps, progress.recording)
                    )

            if label not in self.errors:
                try:
                    request = self._request(label, whole)
                    run = investigate(request.target, out=self._name(label), progress=report, **request.options())
                    self._keep(label, whole, run)
                except InputError as error:
                    self.errors[label] = str(error)

    def _send(self, executor: Executor, jobs: Sequence[tuple[str, bool]]) -> None:
        contents: dict[Path, bytes] = {}
        futures = {}
        try:
            for label, whole in jobs:
                try:
                    parcel = travel.pack(self._request(label, whole), self._files, contents)
                    futures[executor.submit(travel.run_parcel, parcel, next(_NUMBERS))] = (label, whole)
                except InputError as error:
                    self.errors[label] = str(error)
            for done, future in enumerate(as_completed(futures), 1):
                label, whole = futures[future]
                try:
                    content = future.result()
                except Exception as error:  # the run's own, or the executor's for a worker that it lost
                    self.errors[label] = str(error) if isinstance(error, InputError) else repr(error)
                    continue
                path = self._name(label)
                with create(path, False) as file:
                    file.write(content)
                self._keep(label, whole, load(path))
                if self._progress:
                    self._progress(Progress(f"{done} of {len(futures)} runs are back", 0, 0, None))
        finally:
            for future in futures:
                future.cancel()

    def _name(self, label: str) -> Path:
        stem = re.sub(r"[^\w.=+]+", "-", label).strip("-.")[:80] or "variant"
        return next(path for k in itertools.count(1) if not (path := self.folder / f"{stem}-{k}.recording").exists())

    def _keep(self, label: str, whole: bool, run: Run) -> None:
        end = run.info["end"] or {"how": "", "detail": "The recording has no end."}
        if whole:
            self.judged[label] = run
        elif end["how"] == "finished":
            self.runs[label].append(run)
        if end["how"] != "finished" and run.verdict.kind != "leak":
            self.errors[label] = end["detail"]

    @property
    def table(self) -> pd.DataFrame:
        """Medians of the repeats, in bytes and milliseconds. For each figure, `_spread` is the range of the repeats,
        and `_change` the difference from the first variant as a share of it: 0 if it lies within the noise."""
        samples = {
            label: pd.DataFrame(map(figures, runs), columns=["steps", *NOISE]) for label, runs in self.runs.items()
        }
        base, rows = next(iter(samples.values())), {}
        shown = [
            name for name in NOISE if "gpu" not in name or any(own[name].notna().any() for own in samples.values())
        ]
        for label, own in samples.items():
            row: dict[str, Any] = {"verdict": self.judged[label].verdict.kind if label in self.judged else None}
            row |= {"repeats": len(own), **own[["steps", *shown]].astype(float).median()}
            for name in shown:
                share, amount = NOISE[name]
                row[f"{name}_spread"] = own[name].max() - own[name].min() if len(own) > 1 else np.nan
                row[f"{name}_change"] = _change(base[name].astype(float), own[name].astype(float), share, amount)
            rows[label] = {**row, "error": self.errors.get(label)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("variant")

    def plot(self) -> Figure:
        return overlay({label: runs[0]._recording for label, runs in self.runs.items() if runs}, ["schedule"])

    def _cells(self) -> list[list[str]]:
        def cell(row: Any, name: str, is_base: bool) -> str:
            if pd.isna(row[name]):
                return "-"
            words = size if not name.endswith("ms") else lambda ms: f"{ms:.3g} ms" if ms < 1000 else f"{ms:,.0f} ms"
            spread, change = row[f"{name}_spread"], row[f"{name}_change"]
            text = words(row[name]) + ("" if pd.isna(spread) else f" ±{spread / 2 / row[name]:.0%}")
            return text + ("" if is_base or pd.isna(change) else f" ({change:+.0%})" if change else " (same)")

        table = self.table
        headings = {name: heading for name, heading in zip(NOISE, HEADINGS, strict=True) if name in table}
        rows = [["", "verdict", *headings.values()]]
        for k, (label, row) in enumerate(table.iterrows()):
            verdict = row["verdict"] if isinstance(row["verdict"], str) else "failed" if label in self.errors else "-"
            rows.append([str(label), verdict, *(cell(row, name, k == 0) for name in headings)])
        return rows

    def _remarks(self) -> list[str]:
        remarks = [
            "± is half the range of the repeats. A change from the first row inside the noise is called the same."
        ]
        if self.table["steps"].dropna().nunique() > 1:
            remarks.append("A limit cut some schedules short, so their memory is not comparable. Give fewer steps.")
        remarks += [f"{label} failed: {error}" for label, error in self.errors.items()]
        return remarks + ["The comparison was interrupted. These are the runs that it finished."] * self.interrupted

    def to_dict(self) -> dict[str, Any]:
        table = self.table.reset_index().astype(object)
        rows = table.where(table.notna(), None).to_dict("records")
        return {"variants": rows, "interrupted": self.interrupted, "recordings": str(self.folder)}

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
        ]
        return "\n".join([*lines, "", *self._remarks()])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html.table(self._cells()) + html.plain(html.text("\n".join(self._remarks()), html.MUTED))


_NUMBERS = itertools.count()


def _change(base: pd.Series, own: pd.Series, share: float, amount: float) -> float:
    if base.isna().all() or own.isna().all():
        return np.nan
    difference = own.median() - base.median()
    noise = max(share * base.median(), amount, base.max() - base.min(), own.max() - own.min())
    return 0.0 if abs(difference) <= noise else float(difference / base.median())


def variants_of(terms: list[str], pins: list[str]) -> dict[str, dict[str, Any]]:
    """Every combination of the values that `--vary` lists."""
    axes = []
    for term in terms:
        what, _, values = term.partition("=")
        group, _, key = what.partition(".")
        if not values or group not in (("set", "env", "with") if key else ("backend", "schedule", "values", "python")):
            raise InputError(
                f"{term!r} cannot be varied. Write backend=A,B or schedule=A,B or values=A,B or python=A,B "
                "or set.KEY=A,B or env.KEY=A,B or with.PACKAGE=A,B."
            )
        axes.append([(group, key, value.strip()) for value in values.split(",")])
    variants: dict[str, dict[str, Any]] = {}
    for combination in itertools.product(*axes):
        changes = variants[" ".join(f"{key}={value}" if key else value for _, key, value in combination)] = {}
        for group, key, value in combination:
            if group == "with":
                changes.setdefault("requirements", list(pins)).append(f"{key}=={value}")
            elif key:
                changes.setdefault("settings" if group == "set" else group, {})[key] = value
            else:
                changes[group] = value
    return variants


def trial_seconds(run: Run, request: Request) -> float:
    """For one more run of the schedule: half the budget, on top of what this run took to reach its first result."""
    first = run._recording.main.first("first step")
    return request.seconds / 2 + (math.ceil(first["time"]) if first else 0)


def check_repeats(repeats: int) -> None:
    if not isinstance(repeats, int) or not 1 <= repeats <= 100:
        raise InputError(f"repeats must be a whole number from 1 to 100, not {repeats!r}.")


def compare(
    target: Place,
    variants: Mapping[str, Mapping[str, Any]],
    *,
    repeats: int = 3,
    verdicts: bool = True,
    executor: Executor | None = None,
    files: Iterable[Place] = (),
    out: Place | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Comparison:
    """Run one schedule over variants, such as {"default": {}, "no arena": {"settings": {...}}}.

    Each variant changes some options of `investigate`. Its schedule is run `repeats` times, interleaved with the
    others, and with `verdicts` it gets the whole experiment once. Runs go one at a time, unless you give an `executor`
    or a Dask client; `files` then travel with a workload file. Recordings are kept in the folder `out`.
    """
    check_repeats(repeats)
    if not isinstance(variants, Mapping) or not variants or not all(isinstance(v, Mapping) for v in variants.values()):
        raise InputError('Give the variants as a dict of names and options, such as {"mnn": {"backend": "mnn"}}.')
    base = Request.of(target, **options)
    requests = {str(label): base.but(**changes) for label, changes in variants.items()}
    comparison = Comparison(requests, executor, out, progress, files)
    whole = [(label, True) for label in requests] if verdicts and not base.schedule_only else []
    comparison._measure([(label, False) for _ in range(repeats) for label in requests] + whole)
    return comparison
