"""One run from start to end: plan it, run the experiment, the control and the owner search, and record how it ended."""

from __future__ import annotations

import contextlib
import copy
import datetime
import os
import platform
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from .. import __version__, cache
from ..errors import InputError
from ..inputs.files import locate
from ..inputs.plan import Plan
from ..recording import DiskError, Recording, Writer, refuse_existing
from ..request import Request
from ..units import GiB, size
from ..verdict.judge import judge, wants_control
from .driver import Driver, Progress, Watch
from .environments import Environment
from .outside import free_memory
from .owner import OwnerSearch
from .phases import Experiment
from .preparation import explain, prepare
from .privacy import Scrubber
from .process import Ended, Worker

# Variables that change how memory is used, and are inherited without the user thinking of them.
RELEVANT = re.compile(r"MALLOC_|GLIBC_TUNABLES|OMP_|ONEDNN_|DNNL_|MKL_|OPENBLAS_|TBB_|CUDA_(VISIBLE|MODULE)|OPENCV_")
Setups = dict[str, tuple[Plan, Environment]]
LIMITS = {"time": "The time budget", "memory": "The memory cap"}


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
    report(Progress("preparing", 0, 0, None))
    plan, place = prepare(request)
    if out and out.exists() and out.samefile(locate(request.target)):
        raise InputError(f"{out} is the target itself. Choose another name for the recording.")
    path = (
        out or cache.folder("recordings") / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}.recording"
    )
    conductor = Conductor(plan, place, report, stop)
    return conductor.conduct(Writer(path, conductor.header(recorded_as or request), overwrite)), path


class Conductor:
    def __init__(
        self, plan: Plan, place: Environment, report: Callable[[Progress], None], stop: threading.Event | None
    ) -> None:
        self.plan, self.place, self.report, self.stop = plan, place, report, stop
        self.scrub = Scrubber(plan.request)
        self.cap = plan.request.max_memory or min(4 * GiB, free_memory() // 2)

    def header(self, request: Request) -> dict[str, Any]:
        inherited = {name: value for name, value in os.environ.items() if RELEVANT.match(name)}
        return {
            "kit": __version__,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "request": self.scrub.request(request),
            "plan": self.scrub.paths({**self.plan.facts(), "max_memory": self.cap, "inherited": inherited}),
            "machine": _machine(),
        }

    def conduct(self, writer: Writer) -> Recording:
        self.writer, self.watch = writer, Watch(self.plan.request.seconds, self.cap, self.stop)
        how, detail, complete = "finished", "", False
        try:
            for note in self.place.notes:
                self.writer.add("note", text=self.scrub.message(note))
            setups = self._measure()
            complete, detail = True, self._limits_met()  # whatever befalls the owner run, the verdict stands
            if self.plan.request.owner and setups:
                self._find_owners(setups)
        except Ended as ended:
            how, detail = ended.how, str(ended)
        except KeyboardInterrupt:
            how, detail = "interrupted", "The run was interrupted."
        except DiskError as error:
            how, detail = "disk", str(error)
        except InputError:
            self.writer.discard()
            raise
        with contextlib.suppress(DiskError):
            detail, seconds = self.scrub.message(detail), round(self.watch.now(), 3)
            self.writer.add("end", how=how, complete=complete, detail=detail, seconds=seconds)
            self.writer.close()
        return self.writer.recording

    def _measure(self) -> Setups:
        request, backend = self.plan.request, self.plan.backend
        off = backend.caches_off if backend else None
        if off and off.is_part_of(self.plan.settings, request.env):
            off = None
        with self._driver(self.plan, self.place, "main") as driver:
            experiment = Experiment(driver, request.seconds)
            if request.schedule_only:
                experiment.schedule_only()
                return {}
            experiment.run(control_may_follow=off is not None)
        plan, place = self.plan, self.place
        if off and wants_control(self.writer.recording) and self.watch.now() < 0.95 * request.seconds:
            plan = copy.copy(plan)
            plan.settings = {**plan.settings, **off.settings}
            place = Environment(place.python, {**place.variables, **off.env}, place.ledger, [])
            with self._optional("The control run with the caches off"), self._driver(plan, place, "control") as driver:
                Experiment(driver, request.seconds).control(experiment.lap)
        return {"main": (self.plan, self.place), "control": (plan, place)}

    @contextlib.contextmanager
    def _driver(self, plan: Plan, place: Environment, role: str) -> Iterator[Driver]:
        with Worker(place, self.watch) as worker:
            driver = Driver(worker, plan, self.watch, self.writer, self.report)
            try:
                driver.start(role)
                yield driver
            except Ended as ended:
                if ended.how == "stopped":
                    raise
                raise self._failure(ended, driver) from None

    def _failure(self, ended: Ended, driver: Driver) -> Exception:
        """A model that never ran, or a file that cannot be imported, is wrong input. Later, the run broke."""
        plan, steps = self.plan, driver.process.count
        name = plan.backend.name if plan.backend else "The workload"
        what = {
            "import": f"{name} could not be imported",
            "load": f"{name} failed to load" + (" again" if steps else ""),
            "step": f"{name} failed on step {steps + 1:,}{driver.current_input()}, in the {driver.phase} phase",
            "teardown": f"{name} failed in teardown",
        }[driver.stage]
        if ended.how != "raised":
            return Ended(ended.how, f"{what}. {ended}")
        text = explain(ended, driver.worker, plan.backend, what)
        never_ran = not steps and (plan.backend or driver.stage == "import" or ended.reply.get("missing"))
        return InputError(text) if never_ran else Ended("raised", text)

    @contextlib.contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A part whose failure must not cost the verdict."""
        try:
            yield
        except (Ended, InputError) as error:
            if isinstance(error, Ended) and error.how == "stopped":
                raise
            self.writer.add("note", text=self.scrub.message(f"{what} failed. {error}"))

    def _find_owners(self, setups: Setups) -> None:
        recording, seconds = self.writer.recording, max(20, self.plan.request.seconds / 2)
        wanted = ("leak", "growing-cache", "bounded-cache")
        findings = [f for f in judge(recording).findings if f.kind in wanted and f.resource in ("heap", "mappings")]
        for finding in {(f.kind, f.per): f for f in reversed(findings) if f.kind == findings[0].kind}.values():
            self.report(Progress("finding the owner", self.watch.now(), recording.main.count, recording))
            plan, place = setups["control" if finding.phase == "control" else "main"]
            watch = Watch(4 * seconds, self.cap, self.stop)
            unledgered = Environment(place.python, place.variables, None, [])
            with self._optional("The search for the owner"), Worker(unledgered, watch) as worker:
                stacks = OwnerSearch(worker, plan, recording, seconds, self.cap).find(finding)
                self.writer.add("owner", kind=finding.kind, per=finding.per, stacks=stacks)

    def _limits_met(self) -> str:
        amounts = {"time": f"{self.watch.seconds:g} s", "memory": size(self.cap)}
        sentences = []
        for limit, words in LIMITS.items():
            phases = self.writer.recording.main.phases
            if names := [name for name, phase in phases.items() if phase["ended"] == limit and name != "one input"]:
                sentences.append(f"{words} of {amounts[limit]} ended these phases: {', '.join(names)}.")
        return " ".join(sentences)


def _machine() -> dict[str, Any]:
    cpu, features = platform.processor(), []
    with contextlib.suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        cpu = next(iter(re.findall(r"^model name\s*: (.*)", info, re.MULTILINE)), cpu)
        # These decide which kernels a runtime generates, and some leaks come with just one of them.
        features = sorted(set(re.findall(r"\b(?:avx2|avx512f|avx512_bf16|amx_tile|sve)\b", info)))
    return {
        "system": f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}",
        "libc": " ".join(platform.libc_ver()).strip(),
        "cpu": cpu,
        "cpu_features": features,
        "cores": os.cpu_count(),
        "memory": psutil.virtual_memory().total,
    }
