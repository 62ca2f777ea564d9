"""One schedule over several variants, each run in a fresh process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.plots.drawing import Picture
from kit.core.protocol.progress import Progress
from kit.core.request import Request, TargetLike
from kit.core.run import Run, load
from kit.core.saving import PathLike

from . import display
from .change import Change
from .choice import recommendation
from .jobs import Job, Jobs, Results, check_repeats
from .page import Advice, Page, Study
from .table import Row, as_frame, json_rows, rows_of


class Comparison(Study):
    """`table` has a row for each variant, `runs` the repeats of its schedule, and `judged` its whole experiment."""

    def __init__(self, results: Results, folder: Path) -> None:
        self._results = results
        self.runs = results.trials
        self.judged = results.judged
        self.errors = results.errors
        self.interrupted = results.interrupted
        self.folder = folder

    @cached_property
    def _rows(self) -> list[Row]:
        return rows_of(self._results)

    @property
    def table(self) -> pd.DataFrame:
        """Medians of the repeats, in bytes and milliseconds. For each figure, `_spread` is the range of the repeats,
        and `_change` the difference from the first variant as a share of it: 0 if it lies within the noise."""
        return as_frame(self._rows)

    def plot(self) -> Picture:
        return display.as_picture(self._results)

    @property
    def recommendation(self) -> str:
        return recommendation(self._rows)

    def to_dict(self) -> dict[str, Any]:
        answer = {"recommendation": self.recommendation, "variants": json_rows(self.table)}
        return {**answer, "interrupted": self.interrupted, "recordings": str(self.folder)}

    def table_as_html(self) -> str:
        return display.as_html(self._rows, self._results)

    def table_as_text(self) -> str:
        return display.as_text(self._rows, self._results)

    def page_with(self, title: str, advice: list[Advice]) -> Page:
        return display.as_page(title, advice, self._rows, self._results)

    def _page(self, subject: str) -> Page:
        return self.page_with(f"A comparison on {subject}", [Advice(self.recommendation)])

    def __str__(self) -> str:
        return f"{self.table_as_text()}\n\n{self.recommendation}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html.box(html.text(self.recommendation), html.CALM) + self.table_as_html()


def compare(
    target: TargetLike | Sequence[Run | PathLike],
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    repeats: int = 3,
    verdicts: bool = True,
    executor: Executor | None = None,
    files: Iterable[PathLike] = (),
    out: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Any:
    """Run one schedule over variants, such as {"default": {}, "no arena": {"settings": {...}}}.

    Or, given a list of two runs or recordings and nothing else, set the later one against the earlier.

    Each variant changes some options of `investigate`. Its schedule is run `repeats` times, interleaved with the
    others, and with `verdicts` it gets the whole experiment once. Runs go one at a time, unless you give an `executor`
    or a Dask client; `files` then travel with a workload file. Recordings are kept in the folder `out`.
    """
    if isinstance(target, Sequence) and not isinstance(target, str):
        if len(target) != 2 or variants or options:
            raise InputError("Give just two runs or recordings, the earlier first. They take no variants or options.")
        return Change(*(each if isinstance(each, Run) else load(each) for each in target))
    check_repeats(repeats)
    _check_variants(variants)
    assert variants
    base = Request.of(target, **options)
    requests = {str(label): base.but(**changes) for label, changes in variants.items()}

    one_round = [Job.trial(label, request) for label, request in requests.items()]
    batch = one_round * repeats
    if verdicts and not base.schedule_only:
        batch += [Job.experiment(label, request) for label, request in requests.items()]

    jobs = Jobs(executor, out, progress, files)
    results = Results.awaiting(requests)
    jobs.run_all(batch, results)
    return Comparison(results, jobs.folder).kept_in(jobs.folder, base)


def _check_variants(variants: object) -> None:
    if not isinstance(variants, Mapping) or not variants or not all(isinstance(v, Mapping) for v in variants.values()):
        raise InputError('Give the variants as a dict of names and options, such as {"mnn": {"backend": "mnn"}}.')
