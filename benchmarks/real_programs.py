"""Programs that need too much for the tests: C# under `watch`, and what `watch` costs a C++ program on OpenVINO."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kit
from kit.inputs.files import locate

KEYPOINTS = Path(__file__).parent.parent / "data" / "workloads" / "keypoints.cpp"
CALLS, ROUNDS = 8000, 3
MOST_SLOWDOWN, MOST_PAUSED = 1.05, 0.05
C_SHARP = """\
using System.Runtime.InteropServices;
for (;; System.Threading.Thread.Sleep(2)) {
    var block = Marshal.AllocHGlobal(1000);
    if (args[0] == "frees") Marshal.FreeHGlobal(block);
}
"""
QUIET_DOTNET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
}


def c_sharp(scratch: Path) -> bool:
    if not shutil.which("dotnet"):
        print("C#: not run, as dotnet is not installed")
        return True
    env = os.environ | QUIET_DOTNET
    subprocess.run(
        ["dotnet", "new", "console", "--no-restore", "--no-update-check", "-n", "app", "-o", scratch],
        env=env,
        check=True,
    )
    (scratch / "Program.cs").write_text(C_SHARP)
    # With the folder as its only source of packages, the build asks no server.
    build = ["dotnet", "build", scratch, "--source", scratch, "-p:UseAppHost=false", "--disable-build-servers"]
    subprocess.run([*build, "-o", scratch / "out"], env=env, check=True)
    verdicts = {}
    for way in ("loses", "frees"):
        verdicts[way] = kit.watch(["dotnet", scratch / "out" / "app.dll", way], seconds=10, env=QUIET_DOTNET).verdict
        print(f"C# that {way} its blocks: {verdicts[way].headline}", flush=True)
    return verdicts["loses"] == "leak" and verdicts["frees"] != "leak"


def cost_of_watching(scratch: Path) -> bool:
    """Each round runs the same calls bare and watched. The figures are medians."""
    spec = importlib.util.find_spec("openvino")
    assert spec and spec.origin
    package = Path(spec.origin).parent
    library = next((package / "libs").glob("libopenvino.so.*"))
    flags = ["-O2", "-std=c++17", f"-I{package / 'include'}", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", KEYPOINTS, *flags, "-o", scratch / "keypoints"], check=True)
    os.environ["MODEL"] = str(locate("demo:keypoints"))
    command = ["sh", "-c", f"exec {scratch / 'keypoints'} {CALLS} >/dev/null"]

    def seconds(*words: object) -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start

    bare, ratios, shares = [], [], []
    for _ in range(ROUNDS):
        bare.append(seconds(*command))
        run = kit.watch(command, seconds=600)
        watched, paused = run.info["end"]["seconds"], sum(taken.census.pause for taken in run.recording.main.censuses)
        ratios.append((watched - paused) / bare[-1])
        shares.append(paused / watched)
    slowdown, share = statistics.median(ratios), statistics.median(shares)
    print(f"{CALLS:,} calls take {statistics.median(bare):.1f} s bare")
    print(f"  under watch, pauses aside: {slowdown:.2f} x (target {MOST_SLOWDOWN})")
    print(f"  paused for {share:.1%} of the time (target {MOST_PAUSED:.0%})", flush=True)
    if shutil.which("heaptrack"):
        traced = seconds("heaptrack", "-o", scratch / "heaptrack", scratch / "keypoints", CALLS)
        print(f"  under heaptrack: {traced / statistics.median(bare):.2f} x")
    return slowdown <= MOST_SLOWDOWN and share <= MOST_PAUSED


PARTS = {part.__name__: part for part in (c_sharp, cost_of_watching)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(PARTS))
    met = []
    for name in parser.parse_args().only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(PARTS[name](Path(scratch)))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
