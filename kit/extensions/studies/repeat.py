"""Making a recorded run again, and saying what differs."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any, Protocol

import pandas as pd

from kit.core.errors import InputError
from kit.core.function import is_function
from kit.core.record.environment import environment
from kit.core.record.header import Header
from kit.core.record.recording import Recording
from kit.core.record.words import Kind, Per, Resource
from kit.core.request import Request
from kit.core.units import printable
from kit.core.verdict.findings import Finding
from kit.core.verdict.verdict import Verdict
from kit.core.wording import option
from kit.running.privacy.scrubber import restored
from kit.running.targets import kind_of

from .gaps import somebody_can_answer

AGREEMENT = 1.1  # two amounts agree if their ranges come within a tenth of each other
ABSENT = "none"


class JudgedRecording(Protocol):
    """What is needed of a `Run`. That class calls this module, so it is not imported here."""

    recording: Recording

    @property
    def verdict(self) -> Verdict: ...


def request_to_repeat(header: Header, changes: dict[str, Any]) -> Request:
    """What the recording leaves out is still missing from it, unless `changes` give it."""
    if header.later_options:
        names = printable(", ".join(header.later_options)).replace("\n", "?")
        print(f"These options come from a later release of the kit, and are left out: {names}.", file=sys.stderr)
    given = {name: value for name, value in changes.items() if value is not None}
    request = header.request
    if header.plan.settings.get("mode") == "inference_mode":  # earlier releases ran PyTorch so without being told to
        request = request.but(settings={"mode": "inference_mode"})
    request = request.but(**given)
    env = {name: restored(value) for name, value in request.env.items()}
    python = request.python and restored(request.python)
    request = replace(request, program=request.program and restored(request.program))
    target = request.target if is_function(request.target) else restored(request.target)
    return replace(request, target=target, python=python, env=env)


def consent(request: Request) -> None:
    """A recording may be a stranger's, and repeating it runs and installs what it names."""
    for line in _consequences(request):
        print(printable(line).replace("\n", "?"), file=sys.stderr)
    if not _user_agrees():
        raise InputError(f"Nothing was run. To go ahead without the question, pass {option('yes')}.")


def _consequences(request: Request) -> list[str]:
    lines = ["Repeating this recording would run:", f"  {request.as_command()}"]
    lines += kind_of(request).hazards(request)
    if request.python:
        lines.append(f"It starts the program {request.python}.")
    if request.env:
        lines.append(f"It sets {', '.join(request.env)}; a variable can make a program load other code.")
    lines.append(f"It installs {', '.join(request.requirements) or 'nothing'}.")
    return lines


def _user_agrees() -> bool:
    if not somebody_can_answer():
        return False
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    try:
        answer = input()
    except (EOFError, NotImplementedError):  # a kernel with nobody at it raises the second
        return False
    return answer.strip().lower() in ("y", "yes")


def differences(earlier: JudgedRecording, later: JudgedRecording) -> pd.DataFrame:
    rows = {}
    then, now = _facts(earlier), _facts(later)
    for name in then | now:
        if then.get(name) != now.get(name):
            rows[name] = (then.get(name, ABSENT), now.get(name, ABSENT))

    found_then, found_now = _findings(earlier.verdict), _findings(later.verdict)
    for key in found_then | found_now:
        old, new = found_then.get(key), found_now.get(key)
        if not _agree(old, new):
            kind, resource, _ = key
            rows[f"{kind} ({resource})"] = (_amount(old), _amount(new))
    return pd.DataFrame.from_dict(rows, "index", columns=["then", "now"])


def _facts(run: JudgedRecording) -> dict[str, str]:
    recording = run.recording
    facts = {"Command": recording.request.as_command(), **environment(recording)}
    facts.pop("Recorded", None)  # it always differs
    facts.pop("Packages", None)  # each gets a row of its own
    for package, version in recording.main.start.versions.items():
        facts[f"{package} version"] = version
    facts["Verdict"] = run.verdict.kind
    return facts


def _findings(verdict: Verdict) -> dict[tuple[Kind, Resource, Per | None], Finding]:
    return {(finding.kind, finding.resource, finding.per): finding for finding in verdict.findings}


def _agree(old: Finding | None, new: Finding | None) -> bool:
    if old is None or new is None:
        return False
    return old.low <= AGREEMENT * new.high and new.low <= AGREEMENT * old.high


def _amount(finding: Finding | None) -> str:
    if finding is None:
        return ABSENT
    return finding.amount_text
