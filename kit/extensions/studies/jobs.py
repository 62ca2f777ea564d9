"""Making the runs of a study, here or on an executor, and keeping their recordings."""

from __future__ import annotations

import itertools
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kit.core.errors import InputError
from kit.core.protocol.progress import Progress, shown_in_a_notebook
from kit.core.record.words import Mark, Outcome
from kit.core.request import Request
from kit.core.run import Run, load
from kit.core.saving import PathLike, write
from kit.running import cache
from kit.running.investigate import investigate

from . import remote

LONGEST_STEM = 80  # of a recording's name, to stay well inside what file systems allow
MOST_REPEATS = 100  # more is a slip, and would take hours

_task_numbers = itertools.count()


@dataclass(frozen=True)
class Job:
    """One run of the variant `label`."""

    label: str
    request: Request
    for_verdict: bool

    @classmethod
    def experiment(cls, label: str, request: Request) -> Job:
        return cls(label, request, for_verdict=True)

    @classmethod
    def trial(cls, label: str, request: Request) -> Job:
        return cls(label, schedule_alone(request), for_verdict=False)


@dataclass
class Results:
    """What jobs have given so far, by their labels."""

    trials: dict[str, list[Run]] = field(default_factory=dict)  # those that finished
    judged: dict[str, Run] = field(default_factory=dict)  # whole experiments, finished or not
    errors: dict[str, str] = field(default_factory=dict)
    interrupt: KeyboardInterrupt | None = None  # it has the run that was under way, if that was made here

    @property
    def interrupted(self) -> bool:
        return self.interrupt is not None

    @classmethod
    def awaiting(cls, labels: Iterable[str]) -> Results:
        """With a place for each variant, so that their order does not depend on which run ends first."""
        return cls(trials={label: [] for label in labels})

    def add(self, job: Job, run: Run) -> None:
        if job.for_verdict:
            self.judged[job.label] = run
        elif has_finished(run):
            self.trials[job.label].append(run)
        why = failure(run)
        if why is not None:
            self.errors[job.label] = why


class Jobs:
    """Runs requests one at a time, or on `executor`, which may be a Dask client. The recordings go into `folder`.

    `files` travel to the executor along with a local target.
    """

    def __init__(
        self,
        executor: Executor | None = None,
        out: PathLike | None = None,
        progress: Callable[[Progress], None] | None = None,
        files: Iterable[PathLike] = (),
    ) -> None:
        if executor is not None and hasattr(executor, "get_executor"):
            executor = executor.get_executor()
        self._executor = executor
        self._given_progress = self._progress = progress
        self._files = [Path(file) for file in files]
        if not out:
            out = tempfile.mkdtemp(prefix="comparison-", dir=cache.folder("recordings"))
        self.folder = Path(out).expanduser()

    def run(self, label: str, request: Request) -> Run:
        """One run, even if it breaks. Raises InputError if it cannot start, and KeyboardInterrupt on Ctrl-C."""
        results = Results()
        self.run_all([Job.experiment(label, request)], results)
        if results.interrupt:
            raise results.interrupt
        if label not in results.judged:
            raise InputError(results.errors[label])
        return results.judged[label]

    def run_all(self, jobs: Sequence[Job], results: Results) -> None:
        """Add to `results`. A job that fails does not stop the others, and Ctrl-C keeps what had finished."""
        if results.interrupted:
            return
        try:
            with shown_in_a_notebook(self._given_progress) as self._progress:
                if self._executor is None:
                    self._run_here(jobs, results)
                else:
                    self._run_on(self._executor, jobs, results)
        except KeyboardInterrupt as interrupt:
            results.interrupt = interrupt

    def _run_here(self, jobs: Sequence[Job], results: Results) -> None:
        for number, job in enumerate(jobs, 1):
            if job.label in results.errors:
                continue
            report = partial(self._report_within, f"{number} of {len(jobs)}, {job.label}")
            path = self._free_path(job.label)
            try:
                run = investigate(job.request.target, out=path, progress=report, **job.request.options())
            except InputError as error:
                results.errors[job.label] = str(error)
            else:
                results.add(job, run)

    def _run_on(self, executor: Executor, jobs: Sequence[Job], results: Results) -> None:
        contents: dict[Path, bytes] = {}
        sent: dict[Future[bytes], Job] = {}
        try:
            for number, job in enumerate(jobs, 1):
                self._report(Progress(f"{number} of {len(jobs)}, {job.label}", 0, 0, None))
                try:
                    parcel = remote.pack(job.request, self._files, contents)
                    sent[executor.submit(remote.run_parcel, parcel, next(_task_numbers))] = job
                except InputError as error:
                    results.errors[job.label] = str(error)
            self._collect(sent, results)
        finally:
            for future in sent:
                future.cancel()

    def _collect(self, sent: dict[Future[bytes], Job], results: Results) -> None:
        for done, future in enumerate(as_completed(sent), 1):
            job = sent[future]
            try:
                content = future.result()
            except InputError as error:
                results.errors[job.label] = str(error)
            except Exception as error:  # such as the executor's own, for a worker that it lost
                results.errors[job.label] = repr(error)
            else:
                results.add(job, self._store(job.label, content))
                self._report(Progress(f"{done} of {len(sent)} runs are back", 0, 0, None))

    def _store(self, label: str, content: bytes) -> Run:
        path = self._free_path(label)
        write(path, content, overwrite=False)
        return load(path)

    def _free_path(self, label: str) -> Path:
        stem = re.sub(r"[^\w.=+]+", "-", label).strip("-.")[:LONGEST_STEM] or "variant"
        number = 1
        while (self.folder / f"{stem}-{number}.recording").exists():
            number += 1
        return self.folder / f"{stem}-{number}.recording"

    def _report_within(self, job_name: str, progress: Progress) -> None:
        self._report(replace(progress, phase=f"{job_name}: {progress.phase}"))

    def _report(self, progress: Progress) -> None:
        if self._progress:
            self._progress(progress)


def schedule_alone(request: Request) -> Request:
    """For a trial: a run that gives figures, and no verdict."""
    return request.but(schedule_only=True, owner=False, max_growth=None)


def trial_seconds(run: Run, request: Request) -> float:
    """For one more run of the schedule: half the budget, on top of what this run took to reach its first result."""
    seconds = request.seconds_to_look / 2
    first_step = run.recording.main.first(Mark.FIRST_STEP)
    if first_step:
        seconds += math.ceil(first_step.time)
    return seconds


def has_finished(run: Run) -> bool:
    end = run.recording.end
    return end is not None and end.how == Outcome.FINISHED


def failure(run: Run) -> str | None:
    """Why the run broke off. A run that had already proved a leak has not failed."""
    if has_finished(run) or run.verdict.kind == "leak":
        return None
    if run.recording.end is None:
        return "The recording has no end."
    return run.recording.end.detail


def check_repeats(repeats: int) -> None:
    if not isinstance(repeats, int) or not 1 <= repeats <= MOST_REPEATS:
        raise InputError(f"repeats must be a whole number from 1 to {MOST_REPEATS}, not {repeats!r}.")
