"""On Windows builds of Python and of the runtimes. Wine's heap is not Microsoft's, so retention is untested."""

import ctypes
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, MiB, cli, command, dense, finding, investigate, is_gone, wait_for
from pytest import approx

import kit
from kit.core.runners.libraries import if_loaded
from kit.core.samplers.libraries import has_loaded

STARTS_A_CHILD = """\
waiting = [sys.executable, "-c", "import time; time.sleep(600)"]
child = subprocess.Popen(waiting, creationflags=subprocess.DETACHED_PROCESS)
open({path!r}, "w").write(f"{{os.getpid()}} {{child.pid}} ")"""


def test_a_leak_has_its_true_size_and_its_twin_is_cleared(workload, tmp_path):
    run = investigate(workload("malloc(4000)"), 8, {"loads": 0}, owner=True)
    leak = finding(run, "leak", per="step", resource="heap")
    assert leak.amount == approx(4000, rel=0.05) and "does not run on Windows" in leak.meaning
    script = [sys.executable, run.report(tmp_path / "reproducer.py"), tmp_path / "workload.py", "2"]
    assert subprocess.check_output(script, text=True).count("repeats  live") == 2
    assert investigate(workload("free(malloc(4000))"), 10).verdict.kind not in ("leak", "inconclusive")


def test_what_was_freed_is_not_live(workload):
    setup = "blocks = [malloc(4000) for _ in range(25_000)]\nfor block in blocks[1:-1]: free(block)"
    live = kit.investigate(workload(setup=setup), steps=2, schedule_only=True).readings["live"]
    assert live.max() - live.min() < MiB


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "opencv"])
def test_a_model_runs(backend, tmp_path):
    options = {"backend": backend, "shapes": "n=1,3", "steps": 4, "schedule_only": True}
    run = kit.investigate(dense(tmp_path / "m.onnx", 8, 2), **options)
    assert set(run.steps["outputs"]) == {"1x8", "3x8"} and run.readings["live"].notna().all()


def test_a_model_gets_a_verdict(tmp_path):
    run = investigate(dense(tmp_path / "m.onnx", 8, 2), 15, backend="onnxruntime", shapes="n=1..4")
    assert run.verdict.kind not in ("leak", "inconclusive"), run.verdict


def test_a_function():
    kept = []
    run = investigate(lambda i: kept.append(bytes(3000)), 5, {"loads": 0})
    assert finding(run, "leak", per="step", resource="heap").amount == approx(3050, rel=0.05)


def test_a_log_with_its_plot_and_its_reports_on_another_drive(tmp_path):
    log = ROOT / "data" / "service" / "memory.csv"
    assert cli("read", log, "--plot", tmp_path / "log.png").returncode == 3
    assert (tmp_path / "log.png").read_bytes().startswith(b"\x89PNG")
    run = kit.load(ROOT / "tests" / "samples" / "version-1.recording")
    assert run.path.drive != tmp_path.drive
    for name in ("r.ipynb", "r.html", "r.md"):
        assert "Verdict: leak" in run.report(tmp_path / name).read_text(encoding="utf-8")


def test_a_crash_is_named(workload):
    path = workload("if n == 5: ctypes.CDLL('ucrtbase').abort()", name="aborts.py")
    assert kit.investigate(path).info["end"]["how"] == "crashed"
    fault = "ctypes.windll.kernel32.CreateThread(None, 0, ctypes.c_void_p(8), None, 0, None); time.sleep(30)"
    assert "crashed (an access violation" in kit.investigate(workload(fault)).info["end"]["detail"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_process_outlives_the_run(workload, tmp_path, is_killed):
    pids = tmp_path / "pids"
    path = workload("time.sleep(600)" if is_killed else "pass", top=STARTS_A_CHILD.format(path=str(pids)))
    with subprocess.Popen(command("run", path, "--schedule-only", "--seconds", 600), stdout=subprocess.DEVNULL) as run:
        wait_for(lambda: pids.exists() and pids.read_text().endswith(" "))
        if is_killed:
            run.kill()
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


def test_a_command_and_a_running_process_are_watched_from_outside(tmp_path):
    (script := tmp_path / "grows.py").write_text(
        "import time\nkept = []\nwhile True: kept.append(b'x' * 2**18); time.sleep(0.02)"
    )
    started = kit.watch(f"{sys.executable} {script}", seconds=4)  # with backslashes
    with subprocess.Popen([sys.executable, script]) as running:
        try:
            found = kit.watch(running.pid, seconds=4, census=True)
            assert psutil.pid_exists(running.pid)
        finally:
            running.kill()
    for run in (started, found):
        assert run.verdict == "inconclusive" and run.readings["rss"].iloc[-1] > run.readings["rss"].iloc[0]
        assert "No census was made" in str(run.verdict.notes)


def test_looking_for_a_library_does_not_load_it(tmp_path):
    """A copy of another library stands in for CUDA's driver."""
    shutil.copy(os.path.join(sys.prefix, "zlib.dll"), tmp_path / "standin.dll")
    with os.add_dll_directory(tmp_path):
        assert not if_loaded("standin.dll") and not if_loaded("standin.dll")
        assert not has_loaded(psutil.Process(), "standin.dll")
        ctypes.CDLL("standin.dll")
        assert if_loaded("standin.dll") and has_loaded(psutil.Process(), "standin.dll")
