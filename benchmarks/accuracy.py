"""How often the verdict is right, on generated workloads, beside an RSS threshold, psleak and memray."""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from generator import Part, generate
from rivals import RIVALS

import kit
from kit.core.evidence.levels import Evidence
from kit.core.verdict.findings import KINDS
from kit.core.verdict.reach import limits


def ask_rival(name: str, workload: Path) -> str:
    # psleak and memray both ask for these, so that Python's own objects are seen.
    env = {**os.environ, "PYTHONMALLOC": "malloc", "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, Path(__file__).with_name("rivals.py"), name, workload]
    try:
        said = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120).stdout.splitlines()
    except subprocess.TimeoutExpired:
        said = []
    return said[-1] if said and said[-1] in ("leak", "no leak") else "no answer"


def stated_limit(run: kit.Run, leak: Part) -> float:
    """The one that the verdict gives for this sort of leak. That for a step covers new inputs too."""
    return limits(Evidence(run.recording), leak.per or "step").get(leak.resource, 0)


def trial(seed: int, seconds: float, rivals: bool, keep: Path | None, again: bool) -> dict[str, Any]:
    case = generate(seed)
    truth = case.truth
    with tempfile.TemporaryDirectory() as scratch:
        workload = Path(scratch, "workload.py")
        workload.write_text(case.source)
        out = (keep or Path(scratch)) / f"{seed}.recording"
        run = kit.load(out) if again else kit.investigate(workload, seconds=seconds, out=out, overwrite=True)
        verdict = run.verdict
        others = {name: ask_rival(name, workload) for name in RIVALS} if rivals else {}
    wanted = (truth.kind, truth.per, truth.resource)
    matches = [f for f in verdict.findings if (f.kind, f.per, f.resource) == wanted]
    error = abs(matches[0].amount / truth.amount - 1) if truth.amount and matches else None
    is_sized = not truth.amount or (error is not None and error <= 0.1)
    lost_is_right = None if truth.lost is None else any(f.lost == truth.lost for f in matches)
    is_missed = truth.kind == "leak" and verdict.kind not in ("leak", "inconclusive")
    is_beyond = is_missed and (truth.amount or truth.at_most or math.inf) > stated_limit(run, truth)
    said = verdict.headline + ", beyond its limit" * is_beyond
    if verdict.kind != truth.kind or not is_sized or lost_is_right is False:
        print(
            f"seed {seed}, {case.name}: {truth.kind} of {truth.amount}, but said {said}",
            flush=True,
        )
    return {
        "truth": truth.kind,
        "kit": verdict.kind,
        "sized": bool(truth.amount) and verdict.kind == truth.kind,
        "error": error,
        "lost_is_right": lost_is_right,
        "missed": is_missed,
        "beyond_limit": is_beyond,
        **others,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--repeat", type=int, metavar="N", help="run the first seed N times instead")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the recordings here")
    parser.add_argument("--again", action="store_true", help="judge the kept recordings, and run nothing")
    args = parser.parse_args()

    seeds = [args.first_seed] * args.repeat if args.repeat else range(args.first_seed, args.first_seed + args.cases)
    with ProcessPoolExecutor(args.jobs) as pool:
        jobs = [pool.submit(trial, seed, args.seconds, not args.no_rivals, args.keep, args.again) for seed in seeds]
        results = pd.DataFrame(job.result() for job in jobs)

    matrix = pd.crosstab(results["truth"], results["kit"])
    print(matrix.reindex(index=[k for k in KINDS if k in matrix.index], columns=list(KINDS), fill_value=0).to_string())
    is_leak = results["truth"] == "leak"
    print("\nAsked only whether it is a leak:")
    for tool in ["kit", *(name for name in RIVALS if name in results)]:
        said, unsure = results[tool] == "leak", results[tool].isin(["inconclusive", "no answer"])
        counts = Counter(zip(is_leak[~unsure], said[~unsure], strict=True))
        print(
            f"  {tool:7} leaks found {counts[True, True]:3}, missed {counts[True, False]:3};  healthy cleared "
            f"{counts[False, False]:3}, accused {counts[False, True]:3};  no answer {unsure.sum()}"
        )
    errors = results.loc[results["sized"], "error"].astype(float)
    right = (results["truth"] == results["kit"]).mean()
    print(
        f"\nRight kind: {right:.1%}. Amounts within 10%: {(errors <= 0.1).sum()} of {len(errors)}; "
        f"worst {errors.max() if len(errors) else 0:.1%}."
    )
    accused = (~is_leak & (results["kit"] == "leak")).sum()
    lost = results["lost_is_right"].dropna()
    print(f"Healthy ones called a leak: {accused}. Inconclusive: {(results['kit'] == 'inconclusive').mean():.1%}.")
    print(f"Leaks missed: {results['missed'].sum()}, of which {results['beyond_limit'].sum()} beyond the stated limit.")
    print(f"Known to be lost, and called so: {lost.sum()} of {len(lost)}.")
    return int(accused > 0 or results["beyond_limit"].any())


if __name__ == "__main__":
    sys.exit(main())
