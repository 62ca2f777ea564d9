"""A server, with a client that drives it: a workload file, or a .jsonl file of HTTP requests."""

from __future__ import annotations

import contextlib
import pickle
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from kit.core.errors import InputError
from kit.core.protocol.budget import Budget
from kit.core.protocol.inputs import Listed
from kit.core.request import Request, split_command
from kit.core.runners.base import Remedy
from kit.core.wording import option
from kit.running.inputs import files
from kit.running.process.launch import find_program
from kit.running.process.output import Output
from kit.running.process.worker import Worker
from kit.running.targets.base import Target, refuse_model_options
from kit.running.targets.python import PythonTarget
from kit.running.worker_subject import Job, WorkerSubject

from .preparing import cap_beside, prepare_native_parts, variables_of
from .program import Program, StartedProgram
from .requests import read_requests
from .server_subject import ServerSubject, answers, await_start
from .serving import work_to_check

REQUESTS, PORT = ".jsonl", "{port}"
ONE_CONNECTION = (
    "Each caller asked to keep its connection open, so a leak for each connection may not show. To look for one, give "
    'the requests the header "Connection": "close".'
)


class Server(PythonTarget):
    suffixes = (REQUESTS,)
    path: Path

    def __init__(self, request: Request) -> None:
        _check(request)
        super().__init__(request)
        if request.program:
            find_program(split_command(request.program)[0], variables_of(request, False), "program")
        self._count, self._one_closes = 0, False
        if files.suffix_of(request.target) == REQUESTS:
            sizes = []
            # By file, since the requests may be secret, and a command line or a recording is not.
            with open(self.scratch / "requests", "wb") as spool:
                for each in read_requests(self.path):
                    pickle.dump(tuple(each), spool, protocol=4)
                    self._count += 1
                    sizes.append(len(each.path) + len(each.body or b""))
                    self._one_closes |= each.headers.get("connection") == "close"
            self.inputs = Listed(request.steps, self._count, sizes)

    def packages(self) -> list[tuple[str, ...]]:
        return []

    def usual_cap(self) -> int:
        return cap_beside(self.request.pid)

    def changed_by(self, remedy: Remedy) -> Target | None:
        return None if self.request.pid else super().changed_by(remedy)

    def as_deployed(self) -> Target | None:
        if self.request.pid:
            return None  # it is running already, with its own allocator
        return super().as_deployed()

    def prepare(self) -> list[str]:
        prepare_native_parts(with_tracing=False, with_helper=True)
        return [ONE_CONNECTION] if self._count and not self._one_closes else []

    def job(self, url: str | None = None) -> Job:
        if not self._count:
            return Job("file", {"path": str(self.path)}, name="The client", step_word="request")
        return Job(
            "requests", {"url": url, "path": str(self.scratch / "requests")}, name="The client", step_word="request"
        )

    def open(self, budget: Budget, is_traced: bool = False) -> ServerSubject:
        request, url, output = self.request, self.request.url, None
        with contextlib.ExitStack() as on_failure:
            if request.program:
                port = str(_free_port())
                if PORT in request.program:
                    url = (url or f"http://127.0.0.1:{PORT}").replace(PORT, port)
                elif url and answers(url):
                    raise InputError(f"Something answers at {url} already. Stop it, or put {PORT} in the command.")
                command = [word.replace(PORT, port) for word in split_command(request.program)]
                streams = (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
                variables = variables_of(request, is_read_at_once=True)
                started = StartedProgram(command, request, variables, streams, is_traced)
                on_failure.callback(started.close)
                output = Output(started.launched.stdout)
                await_start(started, output, url, request.ready, budget)
                program: Program = started
            else:
                program = Program(request.pid or 0)
                on_failure.callback(program.close)
            with budget.paused():
                work = work_to_check(program, url)
            open_client = partial(self._client, url, budget)
            subject = ServerSubject(program, output, open_client, request, work)
            on_failure.pop_all()
        if url and request.program:
            answers(url)  # a connection makes it allocate, which starts its helper before the first reading
        return subject

    def open_traced(self, budget: Budget) -> ServerSubject:
        return self.open(budget, is_traced=True)

    def _client(self, url: str | None, budget: Budget, passed: Sequence[int]) -> WorkerSubject:
        variables = dict(self.environment.variables)
        if url:
            variables |= {"LEAK_OR_CACHE_URL": url, "LEAK_OR_CACHE_PORT": str(urlsplit(url).port or "")}
        unmeasured = replace(self.environment, variables=variables, ledger=None)
        job, callers = self.job(url), self.request.callers
        return WorkerSubject(Worker(unmeasured, budget, passed), job, self.inputs, callers)

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        lines = [f"It drives a server with {request.target}."]
        if request.program:
            lines.append(f"It runs the command: {request.program}")
        return lines

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        raise InputError("A server cannot be sent to another machine. Run the study without an executor.")

    @classmethod
    def check_package(cls, request: Request, package: str) -> None:
        raise InputError("The kit cannot change a server's packages. Bisect with a workload file that calls its code.")


def _check(request: Request) -> None:
    if bool(request.program) == bool(request.pid):
        program, pid = option("program", placeholder='"COMMAND"'), option("pid", placeholder="N")
        raise InputError(f"Name the server, by one of {program} and {pid}. It is what gets measured.", option="program")
    if files.suffix_of(request.target) not in (REQUESTS, ".py"):
        raise InputError("A server's client must be a workload file in Python, or a .jsonl file of requests.")
    refuse_model_options(request, "A server")
    if request.settings or request.requirements:
        raise InputError(
            f"A server has its own settings and packages. Change them in its command, or with {option('env')}.",
            option="env",
        )
    if request.pid and (request.env or request.owner):
        raise InputError(
            f"A running process takes no {option('env')} or {option('owner')}. "
            f"Let the kit start it, with {option('program')}.",
            option="env",
        )
    has_port = PORT in (request.program or "")
    if files.suffix_of(request.target) == REQUESTS and not (request.url or has_port):
        raise InputError(
            f"Say where the requests go: give {option('url')}, or put {PORT} in the command of {option('program')}.",
            option="url",
        )
    if request.ready and not (request.program and (request.url or has_port) and request.ready.startswith("/")):
        raise InputError(
            f"{option('ready')} takes a path, such as /health, of a server that the kit starts.", option="ready"
        )
    if request.url:
        _check_url(request.url.replace(PORT, "1") if has_port else request.url)


def _check_url(url: str) -> None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.username or parts.query:
            raise InputError(
                f"{option('url')} takes no login or query. Put them in each request's headers or path.", option="url"
            )
        if parts.scheme in ("http", "https", "tcp") and parts.hostname and parts.port != 0:
            return
    raise InputError(f"{option('url')} must look like http://127.0.0.1:8000.", option="url")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
