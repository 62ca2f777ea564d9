"""A step of the torch back end under the kit, beside a bare one, torch.profiler and memray."""

from __future__ import annotations

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import HERE, write_job
from turns import in_turns

import kit
from kit.core.request import Request
from kit.running.process.environments import environment

TARGET, WARM, STEPS, ROUNDS = 1.05, 40, 440, 5
EXPORT = """
import sys, torch
from torch import nn
layers = [part for a, b in ((3, 32), (32, 64), (64, 64)) for part in (nn.Conv2d(a, b, 3), nn.ReLU())]
sizes = {2: torch.export.Dim("h", min=16, max=256), 3: torch.export.Dim("w", min=16, max=256)}
program = torch.export.export(nn.Sequential(*layers).eval(), (torch.rand(2, 3, 48, 48),), dynamic_shapes=(sizes,))
torch.export.save(program, sys.argv[1])
"""
PROFILED = """
import runpy, sys, torch
del sys.argv[0]
with torch.profiler.profile(profile_memory=True):
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def median_step(result: Path) -> float:
    return statistics.median(json.loads(result.read_text())[WARM:])


def main() -> int:
    python = environment(Request("", requirements=["torch==2.13.0", "memray"]), []).python
    with tempfile.TemporaryDirectory() as folder:
        model, job, out, recording = (Path(folder, name) for name in ("m.pt2", "job", "out", "run.recording"))
        subprocess.run([python, "-c", EXPORT, model], check=True)
        options = {"shapes": "input[2]=48..72/8 input[3]=64", "schedule": "cycle", "settings": {"threads": 1}}
        # With Python's objects on malloc, as in the whole experiment.
        request = Request.of(
            model, python=python, steps=STEPS, schedule_only=True, env={"PYTHONMALLOC": "malloc"}, **options
        )
        write_job(job, request, STEPS)
        ours = [sys.executable, *shlex.split(request.as_command())[1:], "--json", "--out", recording, "--force"]
        plain, bare = ["env", f"PYTHONPATH={HERE.parent}", python], [HERE / "bare.py", job]
        ratios = []
        for _ in range(ROUNDS):
            in_turns([ours, [*plain, *bare, out]])
            ratios.append(kit.load(recording).steps["seconds"][WARM:].median() / median_step(out))
        print(f"A bare step takes {1000 * median_step(out):.1f} ms.")
        print(f"The kit: {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f}; target {TARGET})")
        memray = ["-m", "memray", "run", "--native", "--aggregate", "-qfo", Path(folder, "capture")]
        for name, words in (("torch.profiler", ["-c", PROFILED]), ("memray", memray)):
            in_turns([[*plain, *words, *bare, recording], [*plain, *bare, out]])
            print(f"{name}: {median_step(recording) / median_step(out):.2f} x")
    return int(statistics.median(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
