"""A program that failed is never cleared, and no claim is made on too little evidence."""

import sys

import pytest
from helpers import ROOT, cli, finding, investigate, watched
from pytest import approx

import kit
from kit.core.record.entries import Exit

RECORDINGS = ROOT / "tests" / "recordings"


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("kill -SEGV $$", 3, "Segmentation fault"), ("exit 4", 3, "exited with status 4"), ("exit 0", 0, "steady")],
)
def test_a_command_that_fails_shows_its_last_output(tmp_path, ending, status, words):
    script = f"sleep 2; echo no such $((40 + 2)) >&2; {ending}"
    done = cli("watch", "--out", tmp_path / "r", "--", "sh", "-c", script)
    assert done.returncode == status and words in done.stdout and "--seconds" not in done.stdout
    assert ("It last printed:\nno such 42" in done.stdout) == bool(status)
    assert cli("show", tmp_path / "r").returncode == status and "no such 42" not in str(
        kit.load(tmp_path / "r").verdict
    )


def test_the_last_output_is_found_in_a_file_too(capfd):
    assert "It last printed:\nno such 42" in str(kit.watch(["sh", "-c", "echo no such $((40 + 2)); exit 1"]).verdict)


@pytest.mark.parametrize(("ending", "dies"), [("os.abort()", True), ("os._exit(0)", False)])
def test_a_worker_that_dies_under_watch_is_a_finding(ending, dies):
    code = f"import os, time\nfor _ in range(3):\n    os.fork() or (time.sleep(0.8), {ending})\n    os.wait()"
    verdict = kit.watch([sys.executable, "-c", code]).verdict
    assert ("of the program died" in str(verdict)) == dies and (verdict == "inconclusive" or not dies)


@pytest.mark.parametrize(("count", "kind"), [(1, "steady"), (2, "inconclusive")])
def test_where_the_kernel_does_not_say_how_workers_ended(count, kind):
    recording = watched(["sleep", "600"], 2, 0).recording
    recording.main.exits += [Exit(1, None, is_worker=True)] * count
    assert kit.Run(recording, None).verdict == kind


def test_a_control_that_was_too_coarse_to_show_a_rise_does_not_clear_it():
    """On a stand-in for NVML. The replay rose by 20 kB a step, and the control could only have shown 85."""
    rise = finding(kit.load(RECORDINGS / "coarse-control.recording"), "inconclusive", resource="gpu")
    assert rise.low > 19_000 and rise.amount == approx(20_000, rel=0.01) and rise.high < 21_000


@pytest.mark.integration
@pytest.mark.parametrize("schedule", ["alternate", "spike"])
def test_two_shapes_are_no_growing_cache(schedule):
    run = investigate("demo:convnet", 6, backend="onnxruntime", schedule=schedule)
    assert run.verdict == "bounded-cache" and "further shape" not in str(run.verdict), run.verdict


@pytest.mark.parametrize(("touch", "kind"), [("pass", "steady"), ("block.contents.raw = bytes(8192)", "growing-cache")])
def test_address_space_is_a_cache_only_if_it_becomes_resident(workload, touch, kind):
    top = "libc = ctypes.CDLL(None)\nlibc.mmap.restype = ctypes.POINTER(ctypes.c_char * 8192)\n"
    top += "mapped = bytearray(1 << 20)"
    step = "if not mapped[i]:\n    mapped[i], block = 1, libc.mmap(None, 1 << 20, 3, 0x22, -1, 0)\n    "
    run = investigate(workload(step + touch, top=top), 5)
    assert run.verdict == kind and ("did not become resident" in str(run.verdict.notes)) == (kind == "steady")
