"""What fails a test or a CI job."""

import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, cli, cli_json

import kit

SAMPLES = ROOT / "tests" / "samples" / "released"
STEADY = SAMPLES / "steady.recording"


def test_a_cache_with_no_limit_fails_unless_less_is_asked():
    growing = SAMPLES / "growing-cache-with-owner.recording"
    with pytest.raises(AssertionError, match="Verdict: growing-cache"):
        kit.assert_no_leak(kit.load(growing))
    kit.assert_no_leak(kit.load(growing), fail_on="inconclusive")
    kit.assert_no_leak(kit.load(STEADY))
    assert [cli("show", growing, *less).returncode for less in ([], ["--fail-on", "leak"])] == [1, 0]


def test_a_budget_for_the_peak():
    status, answer = cli_json("show", STEADY, "--max-peak", "1GiB")
    assert (status, answer["over_budget"]) == (0, False)
    kit.assert_no_leak(kit.load(STEADY), max_peak=answer["peak"])
    with pytest.raises(AssertionError, match="^Memory will peak at .* over the budget"):
        kit.assert_no_leak(kit.load(STEADY), max_peak=answer["peak"] - 1)
    done = cli("show", STEADY, "--max-peak", "1MiB")
    assert done.returncode == 1 and "over the budget of 1.00 MiB" in done.stdout
    assert cli("run", "demo:convnet", "--max-peak", "much").returncode == 2


def test_a_run_that_the_cap_held_back_cannot_pass_a_larger_budget(workload):
    run = kit.investigate(workload("state.append(b'x' * 2**20)"), max_memory="128MiB", steps=500, schedule_only=True)
    with pytest.raises(AssertionError, match="held back by its memory cap"):
        kit.assert_no_leak(run, fail_on="leak", max_peak="6GiB")


def test_the_manuals_gate_fails_on_a_leak_and_keeps_its_report(tmp_path):
    gate = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)[1]
    (tmp_path / "test_memory.py").write_text(gate)
    shutil.copy(ROOT / "data" / "workloads" / "lost_block.py", tmp_path / "workload.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Verdict: leak" in done.stdout
    assert "Verdict: leak" in (tmp_path / "memory" / "report.html").read_text()
