"""Making a recorded run again, and saying what differs."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..errors import InputError
from ..measure.privacy import HIDDEN, restored
from ..request import Request
from ..units import printable
from ..views.terminal import environment

if TYPE_CHECKING:
    from ..run import Run


def request_to_repeat(recorded: Request, changes: dict[str, Any]) -> Request:
    request = recorded.but(**{name: value for name, value in changes.items() if value is not None})
    hidden = [name for name, value in request.env.items() if HIDDEN in value]
    for name in hidden:
        if name not in os.environ:
            raise InputError(
                f"The recording leaves out the value of {name}, which looked secret. Set it, and try again."
            )
    # The worker inherits them.
    env = {name: restored(value) for name, value in request.env.items() if name not in hidden}
    return replace(
        request, target=restored(request.target), python=request.python and restored(request.python), env=env
    )


def consent(request: Request) -> None:
    """A recording may be a stranger's, and repeating it runs and installs what it names."""
    lines = ["Repeating this recording would run:", f"  {request.as_command()}"]
    if request.target.lower().endswith(".py"):
        lines.append(f"It executes the Python file {request.target}.")
    elif request.target.startswith("hf://"):
        lines.append(f"It downloads {request.target}.")
    if request.python:
        lines.append(f"It starts the program {request.python}.")
    if request.env:
        lines.append(f"It sets {', '.join(request.env)}; a variable can make a program load other code.")
    lines.append(f"It installs {', '.join(request.requirements) or 'nothing'}.")
    shown = "\n".join(printable(line).replace("\n", "?") for line in lines)
    refusal = InputError("Nothing was run. To go ahead without the question, pass --yes, or yes=True in Python.")
    print(shown, file=sys.stderr)
    if not ("ipykernel" in sys.modules or (sys.stdin and sys.stdin.isatty())):
        raise refusal
    try:
        print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        answer = input()
    except (EOFError, NotImplementedError):  # a kernel with nobody at it raises the second
        raise refusal from None
    if answer.strip().lower() not in ("y", "yes"):
        raise refusal


def differences(earlier: Run, later: Run) -> pd.DataFrame:
    def facts(run: Run) -> dict[str, str]:
        info = run.info
        versions = {f"{name} version": version for name, version in info["versions"].items()}
        setup = {name: value for name, value in environment(info).items() if name not in ("Packages", "Recorded")}
        return {"Command": run.command, **setup, **versions, "Verdict": run.verdict.kind}

    then, now = facts(earlier), facts(later)
    rows = {
        name: (then.get(name, "none"), now.get(name, "none")) for name in then | now if then.get(name) != now.get(name)
    }
    old, new = ({(f.kind, f.resource, f.per): f for f in run.verdict.findings} for run in (earlier, later))
    for key in old | new:
        a, b = old.get(key), new.get(key)
        # Amounts agree if their ranges come within a tenth of each other.
        if not (a and b and a.low <= 1.1 * b.high and b.low <= 1.1 * a.high):
            rows[f"{key[0]} ({key[1]})"] = (a.amount_text if a else "none", b.amount_text if b else "none")
    return pd.DataFrame.from_dict(rows, "index", columns=["then", "now"])
