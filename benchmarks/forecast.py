"""Sets the forecast, and the limit, beside a bare soak of the same work.

A soak makes at least ten times as many calls as the kit did, or goes on to the plateau.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from forecast_cases import HELD_OUT, TUNED, Case

import kit
from kit.core.request import Request
from kit.core.units import MiB
from kit.running.targets.model import ModelFile

NEAR, MOST_OF_THEM, TIMES_THE_CALLS = 0.2, 0.9, 10
HEADING = "| Case | Calls | Soak | Forecast | Range | Error | Limit | The kit took | The soak took |"


class Result(NamedTuple):
    is_near: bool
    is_in_range: bool
    is_safe: bool  # the limit is not below the soak's peak
    is_a_long_soak: bool


def target_of(case: Case, folder: Path, python: str) -> tuple[str, dict[str, Any]]:
    """And the options that go with it."""
    if case.model:
        return case.model, case.options
    (folder / "app.py").write_text(case.code)
    if not case.requests:
        return str(folder / "app.py"), case.options | ({"python": python} if case.needs_torch else {})
    rows = [json.dumps({"path": "/embed", "json": {"text": text}}) for text in case.requests]
    (folder / "requests.jsonl").write_text("\n".join(rows))
    words = ["--chdir", str(folder), "--threads", "2", "--bind", "127.0.0.1:{port}", "app:app"]
    return str(folder / "requests.jsonl"), case.options | {"program": [python, "-m", "gunicorn", *words]}


def job_of(case: Case, target: str, options: dict[str, Any]) -> dict[str, Any]:
    """A model gets its shapes in an order that the kit did not use. Each comes twice, as runtimes allocate then too."""
    job = {"calls": case.calls, "callers": options.get("callers", 1), "path": target, "program": options.get("program")}
    if not case.model:
        return job | {"kind": "server" if case.requests else "workload"}
    model = ModelFile(Request.of(target, **options, seed=1, steps=case.calls))
    model.prepare()
    inputs = list(range(case.calls))
    if "schedule" not in options:
        inputs = [case.calls + k for k in inputs]  # those after the schedule visit every shape
    random.Random(1).shuffle(inputs)
    items = [model.inputs.item(i) for i in inputs for _ in range(2)]
    return job | {"kind": "model", "workload": model.job().arguments, "items": items}


def soak(case: Case, target: str, options: dict[str, Any], folder: Path) -> tuple[int, float]:
    """Its peak and its seconds. One that was made before is read from the folder."""
    if not (folder / "soak.json").exists():
        (folder / "job.json").write_text(json.dumps(job_of(case, target, options)))
        command = [options.get("python", sys.executable), Path(__file__).with_name("soak.py"), folder / "job.json"]
        began = time.monotonic()
        peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
        (folder / "soak.json").write_text(json.dumps([peak, time.monotonic() - began]))
    peak, seconds = json.loads((folder / "soak.json").read_text())
    return peak, seconds


def measure(case: Case, home: Path, python: str) -> Result:
    folder = home / re.sub(r"\W+", "_", case.name)
    folder.mkdir(parents=True, exist_ok=True)
    target, options = target_of(case, folder, python)
    truth, soak_seconds = soak(case, target, options, folder)
    began = time.monotonic()
    limit = kit.memory_limit(target, calls=case.calls, out=folder, **options)
    seconds, forecast = time.monotonic() - began, limit.run.verdict.forecast
    if forecast is None or limit.bytes is None:
        print(f"| {case.name} | {limit.explanation} |", flush=True)
        return Result(False, False, False, True)
    error, in_mib = forecast.peak / truth - 1, lambda amount: f"{amount / MiB:,.0f}"
    cells = [case.name, f"{case.calls:,}", in_mib(truth), in_mib(forecast.peak)]
    cells += [f"{in_mib(forecast.low)} to {in_mib(forecast.high)}", f"{error:+.0%}", in_mib(limit.bytes)]
    cells += [f"{seconds:.0f} s", "" if case.waits else f"{soak_seconds:.0f} s"]
    print(f"| {' | '.join(cells)} | {limit.run.verdict.kind}", flush=True)
    is_long = case.to_the_plateau or case.calls >= TIMES_THE_CALLS * limit.run.verdict.horizon["steps"]
    return Result(abs(error) <= NEAR, forecast.low <= truth <= forecast.high, limit.bytes >= truth, is_long)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="of an environment with torch, flask, gunicorn, numpy and psutil")
    parser.add_argument("--only", default="", help="a pattern in the names of the cases, or `tuned` or `held out`")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings, whose soaks are not made again")
    parser.add_argument("--jobs", type=int, default=1)
    args, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        for title, cases in (("tuned", TUNED), ("held out", HELD_OUT)):
            chosen = [case for case in cases if re.search(args.only, f"{title} {case.name}")]
            chosen = [case for case in chosen if args.python or not case.needs_torch]
            print(f"\n{title}, in MiB\n{HEADING}", flush=True)
            results = list(pool.map(lambda case: measure(case, args.keep or Path(scratch), args.python), chosen))
            near, in_range, safe, long = (sum(result[k] for result in results) for k in range(4))
            print(f"Of {len(chosen)}: {near} within {NEAR:.0%}, {in_range} in range, {safe} limits that hold")
            print(f"{len(chosen) - long} soaks were too short", flush=True)
            met.append(min(near, in_range) >= MOST_OF_THEM * len(chosen) and safe == long == len(chosen))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
