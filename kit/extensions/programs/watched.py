"""A command or a running process, which is watched as it does its own work."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from kit.core.errors import InputError
from kit.core.protocol.budget import Budget
from kit.core.protocol.progress import Progress
from kit.core.record.file import Writer
from kit.core.request import Request, split_command
from kit.core.wording import option
from kit.running.process.launch import find_program
from kit.running.targets.base import ObservedTarget

from .preparing import prepare_native_parts, variables_of
from .program import Program, StartedProgram
from .relay import Relay
from .watch import Watch

LAST_OF_THE_RESERVE = 1 / 2  # a program that goes on growing in its grace is killed with this much left


class Watched(ObservedTarget):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.pid and (request.step_on or request.owner or request.env):
            raise InputError(
                f"A running process is only read, so it takes no {option('step_on')}, {option('owner')} or "
                f"{option('env')}. For those, let the kit start it: watch -- COMMAND.",
                option="step_on",
            )
        if request.pid:
            Program(request.pid)
        else:
            find_program(split_command(request.target)[0], variables_of(request, False))

    def locate(self) -> Path | None:
        return None

    def prepare(self) -> list[str]:
        if self.request.census or not self.request.pid:
            prepare_native_parts(with_tracing=self.request.owner, with_helper=False)
        return []

    def observe(self, writer: Writer, budget: Budget, report: Callable[[Progress], None]) -> str:
        request = self.request
        if request.pid:
            with closing(Program(request.pid)) as running:
                return Watch(running, None, budget, writer, report).run(finds_owner=False)

        sys.stdout.flush()
        relay = Relay(request.step_on)
        variables = variables_of(request, is_read_at_once=bool(request.step_on))
        program = StartedProgram(split_command(request.target), request, variables, relay.streams, request.owner)
        watch = Watch(program, relay, budget, writer, report)
        try:
            relay.follow(program.launched)
            return watch.run(finds_owner=request.owner)
        finally:
            program.close(is_urgent=lambda: watch.is_running_out(LAST_OF_THE_RESERVE))
            relay.finish()
            if any(each.status != 0 for each in writer.recording.main.exits):
                writer.recording.unwritten.said = relay.last_words()

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        if request.pid:
            return [f"It reads process {request.pid}, which may be another one by now."]
        return [f"It runs the command: {request.target}"]
