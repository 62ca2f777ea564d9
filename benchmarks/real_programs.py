"""Programs that need too much for the tests: C# under `watch`, and what `watch` costs a C++ program on OpenVINO."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from turns import in_turns

import kit
from kit.running.inputs.files import locate

KEYPOINTS = Path(__file__).parent.parent / "data" / "workloads" / "keypoints.cpp"
CALLS = 16_000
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
    """One run gives the pauses. Then the same calls are made bare and watched, in turns."""
    spec = importlib.util.find_spec("openvino")
    assert spec and spec.origin
    package = Path(spec.origin).parent
    library = next((package / "libs").glob("libopenvino.so.*"))
    flags = ["-O2", "-std=c++17", f"-I{package / 'include'}", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", KEYPOINTS, *flags, "-o", scratch / "keypoints"], check=True)
    os.environ["MODEL"] = str(locate("demo:keypoints"))
    program = scratch / "keypoints"
    command = ["sh", "-c", f"exec {program} {CALLS} >/dev/null"]

    run = kit.watch(command, seconds=600)
    share = sum(taken.census.pause for taken in run.recording.main.censuses) / run.info["end"]["seconds"]
    watch = [sys.executable, "-m", "kit", "watch", "--seconds", 600, "--"]
    bare, watched, kit_alone = in_turns([command, [*watch, *command], [*watch, "sleep", "0.1"]])
    slowdown = (1 - share) * (watched - kit_alone) / bare
    print(f"{CALLS:,} calls take {bare:.1f} s bare and {watched:.1f} s watched; the kit starts in {kit_alone:.1f} s")
    print(f"  under watch, its start and its pauses aside: {slowdown:.2f} x (target {MOST_SLOWDOWN})")
    print(f"  paused for {share:.1%} of the time (target {MOST_PAUSED:.0%})", flush=True)
    if shutil.which("heaptrack"):
        fewer = CALLS // 8  # it is far off, so a short run will do
        bare, traced = in_turns([[program, fewer], ["heaptrack", "-o", scratch / "heaptrack", program, fewer]])
        print(f"  under heaptrack: {traced / bare:.2f} x")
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
