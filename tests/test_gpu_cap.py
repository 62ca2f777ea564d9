"""The cap on GPU memory, on a stand-in for NVML whose card has 4 GiB free. Nothing here runs on a GPU."""

import sys

import pytest
from helpers import GiB, MiB, cli, cli_json, cli_run
from pytest import approx
from test_gpu_standins import CHILD, USES_CUDA, nvml, on_the_gpu, pytestmark, server  # noqa: F401

from kit.extensions.gpu.guard import GpuGuard
from kit.extensions.gpu.nvml import Card

CAP = 2 * GiB


def take(size):
    return f"add(ctypes.c_longlong({size}))"


@pytest.fixture
def card(nvml, tmp_path):  # noqa: F811
    return nvml | {"STANDIN_SHARED": str(tmp_path / "gpu"), "STANDIN_FREE": "4096"}


def taken(card):
    """The stand-in keeps a process's bytes after it has ended."""
    with open(card["STANDIN_SHARED"], "rb") as state:
        return int.from_bytes(state.read(8), sys.byteorder)


@pytest.mark.parametrize(("mode", "kind"), [("own", "leak"), ("mig", "leak"), ("foreign", "inconclusive")])
def test_a_leak_stops_below_the_cap_and_is_judged(card, workload, mode, kind):
    path = workload(take(4 * MiB), top=USES_CUDA)
    status, answer = cli_run(path, 4, env=card | {"STANDIN_NVML": mode})
    assert status and answer["verdict"] == kind and CAP / 4 < taken(card) <= CAP, answer
    assert on_the_gpu(answer)[0]["amount"] == approx(4 * MiB, rel=0.1)


@pytest.mark.parametrize("when", ["n > 300", "i > 40"])
def test_growth_that_meets_the_cap_at_once_is_never_cleared(card, workload, when):
    status, answer = cli_run(workload(f"{take(0)}\nif {when}: {take(128 * MiB)}", top=USES_CUDA), 3, env=card)
    assert status and CAP / 4 < taken(card) <= 1.25 * CAP and "--max-gpu-memory" in str(answer), answer


def test_loads_that_meet_the_cap_are_never_cleared(card, workload):
    status, answer = cli_run(workload(setup=take(GiB), top=USES_CUDA), 3, env=card)
    assert status and taken(card) == CAP and "--max-gpu-memory" in str(answer["findings"][0]), answer


@pytest.mark.parametrize("is_freed", [False, True])
def test_a_large_arena_of_each_load_is_cleared_only_if_it_is_freed(card, workload, is_freed):
    step = f"if not state: state.append({take(1200 * MiB)})"
    teardown = take(-1200 * MiB) if is_freed else None
    status, answer = cli_run(workload(step, top=USES_CUDA, teardown=teardown), 2, env=card)
    assert (status == 0) == is_freed and (answer["horizon"]["loads"] >= 3) == is_freed, answer


@pytest.mark.parametrize(("size", "flags"), [(GiB, []), (3 * GiB, ["--max-gpu-memory", "4GiB"])])
def test_a_healthy_model_that_fits_its_cap_is_cleared(card, workload, size, flags):
    status, answer = cli_run(workload(top=f"{USES_CUDA}; {take(size)}"), 2, *flags, env=card)
    assert status == 0 and "--max-gpu-memory" not in str(answer["notes"]), answer


@pytest.mark.parametrize("size", [2 * GiB, 3 * GiB])
def test_a_model_above_the_cap_is_told_the_way_out(card, workload, size):
    _, answer = cli_run(workload(top=f"{USES_CUDA}; {take(size)}"), 2, env=card)
    assert answer["verdict"] == "inconclusive" and "--max-gpu-memory" in str(answer["findings"][0]), answer


def test_a_call_that_runs_away_is_ended(card, workload):
    path = workload(f"{take(3 * GiB)}; threading.Event().wait()", top=USES_CUDA)
    _, answer = cli_json("run", path, "--seconds", 20, env=card)
    assert answer["verdict"] == "inconclusive" and "past the cap of 2.00 GiB" in str(answer), answer


def test_a_server_stops_below_the_cap(card, tmp_path):
    requests, program = server(tmp_path, 4 * MiB)
    _, answer = cli_run(requests, 4, program, env=card)
    assert answer["verdict"] == on_the_gpu(answer)[0]["kind"] == "leak" and CAP / 4 < taken(card) <= CAP, answer


def test_a_workloads_child_counts_against_the_cap(card, workload):
    step = "child.stdin.write(b'\\n')\nchild.stdout.read(1)\ntime.sleep(0.002)"
    path = workload(step, top=CHILD.format(uses_cuda=USES_CUDA, change=4 * MiB))
    status, answer = cli_run(path, 20, env=card)
    assert status and "--max-gpu-memory" in str(answer) and taken(card) < 2 * CAP, answer


def test_a_neighbour_that_fills_the_card_does_not_stop_work_on_the_cpu(card, workload):
    env = card | {"STANDIN_NEIGHBOUR": "1", "STANDIN_FREE": "8", "STANDIN_NVML": "unsupported"}
    status, answer = cli_run(workload(), 2, env=env)
    assert (status, answer["verdict"]) == (0, "steady"), answer


def test_a_cap_without_a_unit_is_refused(workload):
    done = cli("run", workload(), "--max-gpu-memory", "20")
    assert done.returncode == 2 and "Add a unit" in done.stderr


@pytest.mark.parametrize(
    ("flags", "size", "words"),
    [([], 4 * GiB, "about to run out"), (["--max-gpu-memory", "1GiB"], GiB, "cap of 1.00 GiB"), ([], 3 * GiB, None)],
)
def test_a_watched_command_is_ended_only_at_a_given_cap_or_a_full_card(card, flags, size, words):
    grow = f"while True: {take(MiB)}; time.sleep(0.1)" if words else "time.sleep(1)"
    code = f"import ctypes, time; {USES_CUDA}; {take(size)}\n{grow}"
    _, answer = cli_json("watch", "--seconds", 20, *flags, "--json", "--", sys.executable, "-c", code, env=card)
    if words:
        assert answer["verdict"] == "inconclusive" and words in answer["findings"][0]["evidence"], answer
    else:
        assert "was ended" not in str(answer), answer


@pytest.mark.parametrize(
    ("now", "cap", "is_ended"),
    [
        ({7: 20 * GiB + MiB, 1: GiB}, None, True),
        ({7: 20 * GiB, 1: 2 * GiB}, None, False),  # the neighbour filled it
        ({7: 20 * GiB + MiB}, None, False),  # nobody else is there
        ({7: 20 * GiB + MiB, 1: GiB}, 24 * GiB, False),
    ],
)
def test_a_full_card_ends_only_the_command_that_takes_it_from_others(now, cap, is_ended):
    guard = GpuGuard(cap)
    assert guard.why_to_end({0: Card(21 * GiB, GiB, {7: 20 * GiB, 1: GiB})}, [7]) is None
    assert bool(guard.why_to_end({0: Card(22 * GiB, 10 * MiB, now)}, [7])) == is_ended
