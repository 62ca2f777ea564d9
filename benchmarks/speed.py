"""The speed targets, each taken beside what it is compared with. Run it on a machine that is otherwise idle."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from turns import in_turns

import kit
from kit.core.request import Request
from kit.core.units import GiB, MiB
from kit.running.heap.walk import walk
from kit.running.inputs.files import locate
from kit.running.native import build
from kit.running.targets.model import ModelFile

HERE = Path(__file__).parent
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
BACKENDS = ["onnxruntime", "openvino", "opencv", "mnn"]
EMPTY = "def setup(): pass\ndef step(state, i): pass\n"
LEAK = "def setup(): return []\ndef step(kept, i): kept.append(bytes(50))\n"

Row = tuple[str, float, float | None, str]  # what, figure, target, unit


def wall(*command: object, timeout: float | None = None) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, timeout=timeout)
    return time.perf_counter() - start


def write_job(path: Path, request: Request, steps: int) -> None:
    """What bare.py needs to make the same calls as the kit."""
    target = ModelFile(request)
    target.prepare()
    items = [target.inputs.item(i) for i in range(steps)]
    path.write_text(json.dumps({"workload": target.job().arguments, "items": items}))


def overhead(scratch: Path) -> Iterator[Row]:
    """The median step of 500, after 40 to warm up. Three rounds in turns with a bare run, and their median ratio."""
    warm, steps = 40, 540
    job, recording = scratch / "job.json", scratch / "run.recording"
    memray = ["-m", "memray", "run", "--native", "--aggregate", "-qfo", scratch / "capture"]
    profilers: dict[str, list[object]] = {"memray": [sys.executable, *memray]}
    if shutil.which("heaptrack"):
        profilers["heaptrack"] = ["heaptrack", "-o", scratch / "heaptrack", sys.executable]

    def bare_step(result: Path) -> float:
        return statistics.median(json.loads(result.read_text())[warm:])

    for backend in BACKENDS:
        shapes = "batch_size=1 sequence_length=8..64/8"
        request = Request.of(MINILM, backend=backend, shapes=shapes, schedule="cycle", steps=steps, schedule_only=True)
        write_job(job, request, steps)
        ours = [sys.executable, *shlex.split(request.as_command())[1:], "--json", "--out", recording, "--force"]
        bare, ratios = [], []
        for _ in range(3):
            in_turns([ours, [sys.executable, HERE / "bare.py", job, scratch / "bare.json"]])
            bare.append(bare_step(scratch / "bare.json"))
            ratios.append(kit.load(recording).steps["seconds"][warm:].median() / bare[-1])
        yield f"bare step, {backend}", 1000 * statistics.median(bare), None, "ms"
        yield f"  under the kit ({min(ratios):.2f} to {max(ratios):.2f})", statistics.median(ratios), 1.05, "x"
        write_job(job, request, 3 * warm)  # the profilers are far off, so a short run will do
        for name, words in profilers.items():
            wall(*words, HERE / "bare.py", job, scratch / "profiled.json")
            yield f"  under {name}", bare_step(scratch / "profiled.json") / statistics.median(bare), None, "x"


def own_cost(scratch: Path) -> Iterator[Row]:
    """Wall time over the replay of an empty workload, with the readings, the recording and the judging."""
    (scratch / "empty.py").write_text(EMPTY)
    replay = kit.investigate(scratch / "empty.py").readings.query("phase == 'replay'")
    span = replay.iloc[-1][["time", "step"]] - replay.iloc[0][["time", "step"]]
    yield "the kit's own cost for each step", 1e6 * span["time"] / span["step"], 50, "µs"


def gate(scratch: Path) -> Iterator[Row]:
    """The whole command with --max-growth 1KiB, on a step of 10 ms."""
    for kept, status in ((0, 0), (4096, 1)):
        step = f"time.sleep(0.01); {f'kept.append(bytes({kept}))' if kept else 'pass'}"
        (scratch / "slow.py").write_text(f"import time\ndef setup(): return []\ndef step(kept, i): {step}\n")
        start, command = time.perf_counter(), ["-m", "kit", "run", scratch / "slow.py", "--max-growth", "1KiB"]
        assert subprocess.run([sys.executable, *command], capture_output=True).returncode == status
        yield f"the gate, where a step keeps {kept} B", time.perf_counter() - start, 15, "s"


PSLEAK = """
import json, itertools, sys, psleak
from bare import ModelWorkload
job = json.load(open(sys.argv[1]))
workload, items = ModelWorkload(**job["workload"]), itertools.cycle(job["items"])
runner = workload.setup()
try:
    psleak.MemoryLeakTestCase().execute(lambda: runner.infer(workload.make(next(items))) and None)
except psleak.Error:
    print("leak")
"""


def time_to_verdict(scratch: Path) -> Iterator[Row]:
    """The whole command, beside psleak on the same 32 inputs. Models are downloaded and converted beforehand."""
    shapes = "batch_size=1..4 sequence_length=8..64"
    cases = [("demo:convnet", "openvino", None, 15), *((MINILM, backend, shapes, None) for backend in BACKENDS)]
    for target, backend, spec, limit in cases:
        write_job(scratch / "job.json", Request.of(target, backend=backend, shapes=spec), 32)
        arguments = ["run", target, "--fail-on", "leak", "--backend", backend, *(["--shapes", spec] if spec else [])]
        name = "MiniLM" if target == MINILM else target
        yield f"verdict, {name} on {backend}", wall(sys.executable, "-m", "kit", *arguments), limit, "s"
        start, command = (
            time.perf_counter(),
            ["env", "PYTHONMALLOC=malloc", sys.executable, "-c", PSLEAK, scratch / "job.json"],
        )
        said = subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=True).stdout.splitlines()
        yield (
            f"  psleak, which says {'leak' if said[-1:] == ['leak'] else 'no leak'}",
            time.perf_counter() - start,
            None,
            "s",
        )


LOSING = """
import ctypes, sys
sys.modules["openvino_telemetry"] = None
import numpy as np, openvino
malloc = ctypes.CDLL(None).malloc

def setup():
    return openvino.Core().compile_model({model!r}, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}}).create_infer_request()

def step(request, i):
    ones = np.ones((1 + i % 2, 8 + i * 7 % 57), "int64")
    request.infer({{"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}})
    malloc(24)

if __name__ == "__main__":
    request = setup()
    for i in range(int(sys.argv[1])):
        step(request, i % 32)
"""


def losing_minilm(scratch: Path) -> Path:
    path = scratch / "losing.py"
    path.write_text(LOSING.format(model=str(locate(MINILM))))
    return path


def time_to_proof(scratch: Path) -> Iterator[Row]:
    """MiniLM on OpenVINO, losing 24 B a call: the whole command, beside a bare load and 256 calls. Medians of three."""
    path, bare, ours = losing_minilm(scratch), [], []
    for _ in range(3):
        bare.append(wall(sys.executable, path, 256))
        start = time.perf_counter()
        answer = subprocess.run([sys.executable, "-m", "kit", "run", path, "--json"], capture_output=True).stdout
        ours.append(time.perf_counter() - start)
        lead = json.loads(answer)["findings"][0]
        assert (lead["kind"], lead["per"], lead["lost"]) == ("leak", "step", True), lead
    yield "a bare load and 256 calls", statistics.median(bare), None, "s"
    yield f"  the kit's verdict, of {lead['amount']:.0f} B a step", statistics.median(ours), None, "s"
    yield "  against the bare run", statistics.median(ours) / statistics.median(bare), 3, "x"


def valgrind(scratch: Path) -> Iterator[Row]:
    if shutil.which("valgrind"):
        command = ["env", "PYTHONMALLOC=malloc", "valgrind", "--leak-check=full", sys.executable]
        patience = 420
        try:
            seconds = wall(*command, losing_minilm(scratch), 16, timeout=patience)
        except subprocess.TimeoutExpired:
            yield "Valgrind on the same had not done 16 calls in", patience, None, "s"
        else:
            yield "Valgrind on the same, for 16 calls", seconds, None, "s"


HEAP = """
import os, sys
blocks = [[os.urandom(600), str(k)] for k in range(int(sys.argv[1]) // 850)]
print(flush=True)
input()
"""


def census_cost(scratch: Path) -> Iterator[Row]:
    """A Python heap of small blocks that point to each other, about 4,800 in each MiB. Medians of three."""
    costs = []
    for size in (200 * MiB, 2 * GiB):
        command = ["env", "PYTHONMALLOC=malloc", sys.executable, "-c", HEAP, str(size)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout
            process.stdout.readline()
            resident = psutil.Process(process.pid).memory_info().rss / GiB
            pauses, totals = [], []
            for _ in range(3):
                start = time.perf_counter()
                pauses.append(walk(build.census(), process.pid).pause)
                totals.append(time.perf_counter() - start)
            process.kill()
        costs.append(statistics.median(totals) / resident)
        yield f"census of {resident:.2f} GiB: pause for each GiB", statistics.median(pauses) / resident, 1, "s"
        yield "  in all, for each GiB", costs[-1], None, "s"
    yield "ten times the heap: time for each GiB", costs[1] / costs[0], 1.2, "x"


def start_up(scratch: Path) -> Iterator[Row]:
    for name, arguments in (("import kit", ["-c", "import kit"]), ("--help", ["-m", "kit", "--help"])):
        yield name, statistics.median(wall(sys.executable, *arguments) for _ in range(7)), 0.3, "s"


READ = """
import io, sys, kit
run = kit.load(sys.argv[1]); run.verdict; run.steps; run.plot().savefig(io.BytesIO())
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def stop_at(steps: int, stop: threading.Event, progress: Any) -> None:
    if progress.steps >= steps:
        stop.set()


def large_recordings(scratch: Path) -> Iterator[Row]:
    """A fresh Python that imports the kit, and loads, judges and plots a recording of at least that many steps."""
    costs = []
    for steps in (100_000, 1_000_000):
        path, stop = scratch / f"{steps}.recording", threading.Event()
        # A slow leak under a large budget keeps the replay going for as long as we let it.
        (scratch / "leak.py").write_text(LEAK)
        run = kit.investigate(
            scratch / "leak.py", seconds=3600, out=path, stop=stop, progress=partial(stop_at, steps, stop)
        )
        count = len(run.steps)
        seconds = statistics.median(wall(sys.executable, "-c", READ, path) for _ in range(3))
        peak = int(subprocess.check_output([sys.executable, "-c", READ, path])) / 1024
        costs.append((seconds, peak))
        yield f"load, judge and plot {count:,} steps", seconds, 3 if steps == 100_000 else None, "s"
        yield "  peak RSS", peak, 500 if steps == 100_000 else None, "MiB"
    yield "ten times the steps: time", costs[1][0] / costs[0][0], 12, "x"
    yield "ten times the steps: memory", costs[1][1] / costs[0][1], 12, "x"


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part
    for part in (
        overhead,
        own_cost,
        gate,
        time_to_proof,
        valgrind,
        census_cost,
        time_to_verdict,
        start_up,
        large_recordings,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(PARTS))
    missed = 0
    for name in parser.parse_args().only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            for what, figure, target, unit in PARTS[name](Path(scratch)):
                note = "" if target is None else f"target {target:g}{', MISSED' * bool(figure > target)}"
                missed += "MISSED" in note
                print(f"{what:48}{figure:8.2f} {unit:5}{note}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
