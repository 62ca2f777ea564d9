"""The caller's process as the conductor's subject. It cannot be thrown away, so the run is short and adds little."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

import psutil

from kit.core.errors import InputError
from kit.core.protocol.batch import Limits
from kit.core.protocol.budget import Budget, Ended, usual_cap
from kit.core.protocol.census_source import NoCensus
from kit.core.protocol.inputs import Inputs
from kit.core.protocol.subject import Subject
from kit.core.record.entries import Census, ProcessStart
from kit.core.record.gauges import LIVE, RSS
from kit.core.record.words import Ending, Outcome, Phase, Role
from kit.core.request import Request
from kit.core.samplers.tree import Tree, living
from kit.core.units import MiB
from kit.extensions.functions.target import abilities_of, function_of, inputs_of
from kit.running.process.conversation import Conversation
from kit.running.targets.base import TRIM, Target, parse_settings, refuse_model_options
from kit.running.worker_subject import Job, WorkerSubject

from . import caller, conductor

MOST_GROWTH = 256 * MiB  # after the first call, unless a cap is given
SECONDS_TO_LOOK = 5  # beyond the least evidence, unless seconds are given


class InPlace(Target):
    # `investigate` calls these two, in the caller's process.
    cannot_heed = staticmethod(caller.cannot_heed)
    conduct = staticmethod(caller.conduct)

    running: int

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        refuse_model_options(request, "A function")
        self._function = function_of(request)
        assert self._function.caller
        self.running, self.inputs = self._function.caller, inputs_of(self._function, request.steps)
        self.settings = parse_settings(request, TRIM, {})
        if "seconds" not in request.options():
            self.seconds_to_look = SECONDS_TO_LOOK

    def locate(self) -> None:
        return None

    def usual_cap(self) -> int:
        return int(psutil.Process(self.running).memory_info().rss) + usual_cap()

    def open(self, budget: Budget) -> Subject:
        job = Job("in place", {}, name="The function", abilities=abilities_of(self._function))
        return CallersProcess(Caller(self.running, budget), job, self.inputs, self.request, budget)

    def open_traced(self, budget: Budget) -> Subject:
        raise InputError("Tracing needs a fresh process, and this function was measured in place")


class CallersTree(Tree):
    """Without the conductor, which is a child of it."""

    def _search(self) -> None:
        super()._search()
        self._descendants -= {psutil.Process(), psutil.Process(os.getppid())}  # on Windows the parent is a launcher


class Caller(Conversation):
    def __init__(self, pid: int, budget: Budget) -> None:
        super().__init__(conductor.to_the_caller(), conductor.from_the_caller(), budget)
        self.tree = self.measured = CallersTree(pid)
        self.started = self._ask_to_start()

    def _is_gone(self) -> bool:
        return conductor.LEAVING.encode() in self._pending or not self._reader.is_alive() or not living(self.tree.root)

    def _why_gone(self) -> Ended:
        how = self._pending.decode().partition(conductor.LEAVING)[2]
        if how in (Outcome.STOPPED, Outcome.INTERRUPTED):
            return Ended(Outcome(how), f"The run was {how}.")
        return Ended(Outcome.EXITED, "The process that called the kit ended.")

    def close(self) -> None:
        """The process is the user's, and goes on."""


class NeverPaused:
    naming_seconds = 0.0
    own: dict[int, object] = {}

    def take(self, phase: Phase, names: bool = False) -> Census:
        raise NoCensus("the kit never pauses the process that called it")


class CallersProcess(WorkerSubject):
    def __init__(self, caller: Caller, job: Job, inputs: Inputs, request: Request, budget: Budget) -> None:
        trim_each_step = bool(parse_settings(request, TRIM, {}).get("trim"))
        super().__init__(caller, job, inputs, request.callers, trim_each_step)
        self._budget, self._needs_its_cap = budget, request.max_memory is None

    def describe(self, role: Role) -> ProcessStart:
        return replace(super().describe(role), is_in_place=True)

    def run(self, inputs: Sequence[int], laps: int, limits: Limits) -> Ending | None:
        """What the first call takes, such as a runtime's arena, is not growth."""
        cut = super().run(inputs, laps, limits)
        if self._needs_its_cap:
            self._needs_its_cap = False
            level = max(self.resident()[RSS], self._read_inside(self.tree, {}).get(LIVE, 0))
            self._budget.cap_growth(int(level), MOST_GROWTH)
        return cut

    def census_taker(self, consent: bool | None) -> NeverPaused:
        return NeverPaused()

    def reset_peak(self) -> bool:
        return False  # the peak is the user's own to read
