"""A command or a running process, which is watched as it does its own work."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from ..measure.budget import Budget
from ..measure.program import Program, StartedProgram
from ..measure.progress import Progress
from ..measure.watch import Lines, Watch
from ..record.file import Writer
from ..request import Request, split_command
from .base import ObservedTarget
from .programs import cap_beside, prepare_native_parts, variables_of

NO_CENSUS = "No census was made, so lost blocks were not told from reachable ones. --census allows its short pauses."
STANDARD_OUTPUT, STANDARD_ERROR = 1, 2


class Watched(ObservedTarget):
    @classmethod
    def takes(cls, request: Request) -> bool:
        return request.mode == "watch"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.pid and (request.step_on or request.owner or request.env):
            raise InputError(
                "A running process is only read, so it takes no --step-on, --owner or --env. "
                "For those, let the kit start it: watch -- COMMAND."
            )
        if request.pid:
            Program(request.pid)

    def locate(self) -> Path | None:
        return None

    def usual_cap(self) -> int:
        return cap_beside(self.request.pid)

    def prepare(self) -> list[str]:
        if self.request.pid and not self.request.census:
            return [NO_CENSUS]
        prepare_native_parts()
        return []

    def observe(self, writer: Writer, budget: Budget, report: Callable[[Progress], None]) -> str:
        request = self.request
        if request.pid:
            return Watch(Program(request.pid), None, budget, writer, report).run(request.census, finds_owner=False)

        sys.stdout.flush()
        streams = (None, subprocess.PIPE, subprocess.PIPE) if request.step_on else (None, None, None)
        command, variables = split_command(request.target), variables_of(request)
        program = StartedProgram(command, variables, streams, with_helper=request.owner, in_own_session=False)
        lines = Lines(request.step_on) if request.step_on else None
        try:
            if lines:
                lines.follow(program.launched.stdout, STANDARD_OUTPUT)
                lines.follow(program.launched.stderr, STANDARD_ERROR)
            return Watch(program, lines, budget, writer, report).run(takes_censuses=True, finds_owner=request.owner)
        finally:
            try:
                program.ask_to_end()
            finally:
                program.close()
            if lines:
                lines.finish()

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        if request.pid:
            return [f"It reads process {request.pid}, which may be another one by now."]
        return [f"It runs the command: {request.target}"]
