"""One run from start to end: plan it, run the experiment, the control and the owner search, and record how it ended."""

from __future__ import annotations

import contextlib
import datetime
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from kit import __version__
from kit.core.errors import InputError
from kit.core.evidence.levels import Evidence
from kit.core.gpu import GPU_CODE, has_nvml
from kit.core.protocol.budget import Budget, Ended
from kit.core.protocol.driver import Driver
from kit.core.protocol.experiment import Experiment
from kit.core.protocol.limits import limits_met
from kit.core.protocol.progress import Progress
from kit.core.protocol.traffic import Warmth
from kit.core.record.entries import End, Note, Owner
from kit.core.record.file import DiskError, Writer
from kit.core.record.header import Header, PlanFacts
from kit.core.record.recording import Recording
from kit.core.record.words import Outcome, Phase, Role
from kit.core.request import Request
from kit.core.samplers import machine
from kit.core.saving import refuse_existing
from kit.core.verdict.findings import Finding
from kit.core.verdict.forecast import depends_on_the_allocator
from kit.core.verdict.judge import has_a_leak_by_the_call, judge, wants_control
from kit.core.verdict.owners import KINDS_WITH_OWNERS, can_be_traced
from kit.core.verdict.pinning import free_space_piles_up

from . import cache, capacities, targets, waiting
from .owners import OwnerSearch, ranked
from .privacy.harmless import HIDDEN
from .privacy.scrubber import Scrubber, options_with_gaps
from .targets.base import ObservedTarget, Planned, Target

BEFORE_A_CONTROL = 0.7  # of the time is for the first process, if a control may follow it
BEGUN_AGAIN = "Blocks that looked lost were freed later, so the experiment was begun again, and looked longer."
QUICK_START = 1 / 8  # of the budget; a process that starts so soon may be run again once the time is up
SECOND_RUNS = {
    Role.CONTROL: "The control run with small caches",
    Role.DEPLOYED: "The run with Python's own allocator",
}
OWNER_SHARE, FEWEST_OWNER_SECONDS = 1 / 2, 20  # for each search, on top of the budget
OWNER_PATIENCE = 4  # times those seconds, before a traced call is taken to have hung


def conduct(
    request: Request,
    out: Path | None,
    overwrite: bool,
    progress: Callable[[Progress], None] | None,
    stop: threading.Event | None,
    recorded_as: Request | None = None,
) -> tuple[Recording, Path]:
    """`recorded_as` is the user's own request, where this one names copies of its files."""
    report = progress or (lambda _: None)
    if out:
        refuse_existing(out, overwrite)
    if gaps := options_with_gaps(request):
        raise InputError(
            f"A recording left out a part of this command, which may be private. Give that in place of {HIDDEN}.",
            option="" if gaps[0] == "target" else gaps[0],
        )
    report(Progress("preparing", 0, 0, None))
    scrubber = Scrubber(request)
    try:
        with waiting.heard_by(lambda doing: report(Progress(doing, 0, 0, None)), stop):
            target = targets.plan(request)
            if out and out.exists() and target.path and out.samefile(target.path):
                raise InputError(f"{out} is the target itself. Choose another name for the recording.")
            notes = target.prepare()
    except waiting.Stopped as stopped:
        writer = Writer(out or _new_path(), scrubber.header(_header(request, PlanFacts())), overwrite)
        return _end(writer, End(Outcome.STOPPED, scrubber.message(str(stopped)), 0, complete=False))
    cap = request.max_memory or target.usual_cap()
    conducted = partial(_conduct, recorded_as or request, scrubber, cap, report, stop)
    writer, end = conducted(target, out or _new_path(), overwrite, notes)
    if end.how == Outcome.RAISED and (again := _without_failed_guesses(target, writer.recording, cap, stop)):
        writer.discard()
        writer, end = conducted(again[0], writer.path, overwrite, [*notes, again[1]])
    return _end(writer, end)


def _conduct(
    recorded_as: Request,
    scrubber: Scrubber,
    cap: int | None,
    report: Callable[[Progress], None],
    stop: threading.Event | None,
    target: Planned,
    path: Path,
    overwrite: bool,
    notes: list[str],
) -> tuple[Writer, End]:
    plan = replace(target.facts(), max_memory=cap, inherited=machine.inherited_variables())
    writer = Writer(path, scrubber.header(_header(recorded_as, plan)), overwrite)
    writer.recording.unwritten.env, writer.recording.unwritten.request = target.request.env, target.request
    return writer, Conductor(target, writer, scrubber, cap or sys.maxsize, report, stop).conduct(notes)


def _without_failed_guesses(
    target: Planned, recording: Recording, cap: int | None, stop: threading.Event | None
) -> tuple[Target, str] | None:
    """If the search for them fails too, the run stands as it ended."""
    if not isinstance(target, Target) or not recording.main.count:
        return None
    with contextlib.suppress(Ended, InputError, KeyboardInterrupt):
        budget = Budget(target.request.longest_seconds, cap or sys.maxsize, stop)
        return target.with_guesses_that_work(recording.main, budget)
    return None


def _new_path() -> Path:
    return cache.folder("recordings") / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}.recording"


def _header(request: Request, plan: PlanFacts) -> Header:
    created = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Header(__version__, created, request, plan, machine.describe())


def _end(writer: Writer, end: End) -> tuple[Recording, Path]:
    if writer.can_put_back and end.how in (Outcome.STOPPED, Outcome.INTERRUPTED):
        # A run that was called off before it began is not worth the recording that it would replace.
        writer.discard()
        writer = Writer(_new_path(), writer.recording.header, overwrite=False)
        writer.add(Note("Nothing had been measured, so the file that this run would have replaced was kept."))
    with contextlib.suppress(DiskError):
        writer.add(end)
        writer.close()
    return writer.recording, writer.path


class Conductor:
    def __init__(
        self,
        target: Planned,
        writer: Writer,
        scrubber: Scrubber,
        cap: int,
        report: Callable[[Progress], None],
        stop: threading.Event | None,
    ) -> None:
        self.target, self.request = target, target.request
        self.writer, self.recording, self.scrubber = writer, writer.recording, scrubber
        self.report, self.stop = report, stop
        self.budget = Budget(self.request.seconds, cap, stop)
        if isinstance(target, Target):
            self.budget = Budget(self.request.longest_seconds, cap, stop, target.seconds_to_look)
            if has_nvml():
                self.budget.gpu = GPU_CODE["cap"](self.request.max_gpu_memory, running=target.running)

    def conduct(self, notes: list[str]) -> End:
        how, detail, complete = Outcome.FINISHED, "", False
        try:
            for note in notes:
                self._note(note)
            if isinstance(self.target, ObservedTarget):
                complete, detail = True, self.target.observe(self.writer, self.budget, self.report)
            elif isinstance(self.target, Target):
                self._measure(self.target)
                # Whatever befalls the owner run, the verdict stands.
                complete, detail = True, limits_met(self.recording.main, self.budget)
                if self.request.owner and not self.request.schedule_only:
                    self._find_owners(self.target)
        except Ended as ended:
            how, detail = ended.how, str(ended)
            self.recording.unwritten.said = self.recording.unwritten.said or ended.said
        except KeyboardInterrupt:
            how, detail = Outcome.INTERRUPTED, "The run was interrupted."
        except DiskError as error:
            how, detail = Outcome.DISK, str(error)
        except InputError:
            self.writer.discard()
            raise
        if isinstance(self.target, ObservedTarget) and how in (Outcome.STOPPED, Outcome.INTERRUPTED):
            complete = True  # that is how a watch with no time limit ends
        return End(how, self.scrubber.message(detail), round(self.budget.now(), 3), complete)

    def _note(self, text: str) -> None:
        self.writer.add(Note(self.scrubber.message(text)))

    def _measure(self, target: Target) -> None:
        may_follow = self.request.max_growth is None and capacities.for_a_control(self.recording)
        with self._experiment(target, Role.MAIN, BEFORE_A_CONTROL if may_follow else 1) as experiment:
            if self.request.schedule_only:
                return experiment.schedule_only()
            experiment.run()
        if experiment.was_misled:
            self.writer.add(Note(BEGUN_AGAIN, is_detail=True))
            with self._experiment(target, Role.RETRY) as experiment:
                experiment.run()
        left = self.budget.seconds - self.budget.now()
        if self.request.max_growth is None and left > experiment.start_seconds:
            self._run_a_control(target, experiment.warmth)
        if experiment.start_seconds < max(left, QUICK_START * self.budget.seconds):
            self._run_as_deployed(target)

    def _run_as_deployed(self, target: Target) -> None:
        evidence = Evidence(self.recording)
        free = free_space_piles_up(evidence)
        if (free or depends_on_the_allocator(evidence)) and (deployed := target.as_deployed()):
            phase = free.phase if free else Phase.WARM
            self._run_again(deployed, Role.DEPLOYED, lambda again: again.as_deployed(evidence.main, phase))

    def _run_a_control(self, target: Target, warmth: Warmth) -> None:
        change, cache_share = capacities.for_a_control(self.recording) or (None, 0)
        if change and wants_control(self.recording, cache_share > 0) and (control := target.changed_by(change)):
            main, seeks = self.recording.main, not has_a_leak_by_the_call(Evidence(self.recording))
            self._run_again(control, Role.CONTROL, lambda again: again.control(main, warmth, seeks), cache_share)

    def _run_again(
        self, target: Target, role: Role, part: Callable[[Experiment], None], cache_share: float = 0
    ) -> None:
        try:
            with self._experiment(target, role, cache_share=cache_share) as experiment:
                part(experiment)
        except (Ended, InputError) as error:
            _pass_on_a_stop(error)
            self._note(f"{SECOND_RUNS[role]} failed. {error.args[0]}")

    @contextlib.contextmanager
    def _experiment(self, target: Target, role: Role, share: float = 1, cache_share: float = 0) -> Iterator[Experiment]:
        """Its steps may go on for this share of the run's time."""
        with target.open(self.budget) as subject:
            driver = Driver(subject, target.inputs, self.budget, self.writer, self.report)
            try:
                driver.start(role, cache_share)
                until = (1 if self.request.schedule_only else share) * self.budget.seconds
                can_scale = share < 1 and bool(capacities.capacities_of(self.recording))
                yield Experiment(driver, self.request, until, role != Role.RETRY, can_scale)
            except Ended as ended:
                if ended.how == Outcome.STOPPED:
                    raise
                raise subject.explain(ended, driver.phase, driver.steps) from None

    def _find_owners(self, target: Target) -> None:
        """Of the findings of the worst kind that has any."""
        findings = [f for f in judge(self.recording).findings if f.kind in KINDS_WITH_OWNERS and can_be_traced(f)]
        searched = set()
        for finding in findings:
            if finding.kind == findings[0].kind and (finding.per, finding.resource) not in searched:
                searched.add((finding.per, finding.resource))
                self._find_owner(target, finding)

    def _find_owner(self, target: Target, finding: Finding) -> None:
        main = self.recording.main
        self.report(Progress("finding the owner", self.budget.now(), main.count, self.recording))
        if finding.phase == Role.CONTROL and (change := capacities.of_the_control(self.recording)):
            target = target.changed_by(change) or target
        seconds = max(FEWEST_OWNER_SECONDS, OWNER_SHARE * self.budget.look)
        owner = Owner(finding.kind, finding.per, [], finding.resource)
        budget = Budget(OWNER_PATIENCE * seconds, self.budget.cap, self.stop)
        budget.gpu = self.budget.gpu
        try:
            with target.open_traced(budget) as subject:
                search = OwnerSearch(subject, target.inputs, main, seconds, budget.cap, budget.gpu)
                kept = search.find(finding)
                owner = replace(owner, stacks=ranked(kept), traced=sum(kept.values()))
        except (Ended, InputError) as error:
            _pass_on_a_stop(error)
            owner = replace(owner, failure=self.scrubber.message(error.args[0]).rstrip("."))
        self.writer.add(owner)


def _pass_on_a_stop(error: Exception) -> None:
    """For a part whose failure must not cost the verdict. Only the user's own wish ends the run."""
    if isinstance(error, Ended) and error.how == Outcome.STOPPED:
        raise error
