"""Comparisons, remedies, limits, repeats and bisection."""

import contextlib
import os
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from helpers import ROOT, MiB, cli_json, cli_run, compile_c, dense, save_model, wait_for, with_a_verdict
from pytest import approx
from simulation import Program, simulate

import kit
from kit.core.record.entries import OutputSample
from kit.core.request import Request
from kit.core.runners.base import Remedy
from kit.core.runners.onnxruntime import ARENA_OFF
from kit.extensions.studies.jobs import Jobs
from kit.extensions.studies.outputs import same_outputs
from kit.extensions.studies.repeat import request_to_repeat

pytestmark = pytest.mark.integration

HOLDS = "state[:] = state or [b'x' * (int(os.environ['HOLD']) << 20)]\nif os.getenv('LOSE'): malloc(264)"
VARIANTS = {
    "small": {"env": {"HOLD": 40}},
    "the same": {"env": {"HOLD": 40}},
    "large and leaking": {"env": {"HOLD": 120, "LOSE": 1}},
    "broken": {"env": {"HOLD": "much"}},
    "refused": {"python": "/no/such/python"},
}


def least_settled(comparison):
    return max(comparison.judged.values(), key=lambda run: "should settle it" in str(run.verdict.to_dict()))


def test_a_comparison(workload):
    path, order = workload(HOLDS), []

    def study(seconds):
        return kit.compare(path, VARIANTS, repeats=2, seconds=seconds, progress=lambda now: order.append(now.phase))

    result = with_a_verdict(study, 4, least_settled)
    table = result.table
    assert table["verdict"][:3].tolist() == ["steady", "steady", "leak"]
    assert table["peak_rss"]["large and leaking"] - table["peak_rss"]["small"] == approx(80 * MiB, rel=0.03)
    assert table["peak_rss_change"]["the same"] == 0 and table["peak_rss_change"]["large and leaking"] > 1
    assert table["repeats"].tolist() == [2, 2, 2, 0, 0] and table["peak_rss_spread"][:3].lt(MiB).all()
    assert "ValueError" in table["error"]["broken"] and "not a Python" in table["error"]["refused"]
    started = [phase.split(", ")[1].split(":")[0] for phase in order if phase.endswith("preparing")]
    assert started[:6] == [*VARIANTS, "small"], "repeats are interleaved"
    assert "(same)" in str(result) and len(result.plot().axes[0].lines) == 3


def test_an_interrupted_comparison_keeps_what_it_finished(workload, tmp_path):
    def interrupt(now):
        if now.phase.startswith("3 of") and now.recording:
            raise KeyboardInterrupt

    result = kit.compare(workload(HOLDS), VARIANTS, progress=interrupt, out=tmp_path / "kept")
    assert result.interrupted and result.table["repeats"].tolist() == [1, 1, 0, 0, 0]
    assert len(kit.load(tmp_path / "kept" / "small-1.recording").steps) == 256


def test_a_single_job_raises_only_if_it_cannot_start_or_is_interrupted(workload, tmp_path):
    def interrupt(now):
        raise KeyboardInterrupt

    request = Request.of(workload(HOLDS), env={"HOLD": "much"})
    jobs = Jobs(out=tmp_path / "kept")
    broken = jobs.run("a/b", request)
    assert (broken.verdict, broken.path) == ("inconclusive", jobs.folder / "a-b-1.recording")
    with pytest.raises(kit.InputError, match="not a Python"):
        jobs.run("refused", request.but(python="/no/such/python"))
    with pytest.raises(KeyboardInterrupt):
        Jobs(progress=interrupt).run("interrupted", request)


def test_comparing_from_the_command_line():
    vary = ["--vary", "backend=onnxruntime,mnn", "--vary", "env.MALLOC_ARENA_MAX=1"]
    status, answer = cli_json("compare", "demo:convnet", *vary, "--repeats", 1, "--schedule-only")
    assert status == 0
    assert [row["variant"] for row in answer["variants"]] == [
        "onnxruntime MALLOC_ARENA_MAX=1",
        "mnn MALLOC_ARENA_MAX=1",
    ]
    assert all(row["median_ms"] > 0 for row in answer["variants"])


def test_a_slip_is_wrong_input_and_not_a_row_of_failures():
    assert cli_json("compare", "missing.onnx", "--vary", "backend=mnn,opencv")[0] == 2
    search = ["bisect", "demo:convnet", "--package", "onnxruntime", "--from", "1.20.1", "--to", "1.23.2"]
    assert "Did you mean height" in cli_json(*search, "--shapes", "hieght=64")[1]["error"]
    assert "does not use onnxruntime" in cli_json(*search, "--backend", "mnn")[1]["error"]


@pytest.mark.slow
def test_the_remedy_for_onnxruntimes_growth_per_shape_is_the_memory_pattern(tmp_path):
    model = dense(tmp_path / "dense.onnx", 2, 50)
    options = ["--backend", "onnxruntime", "--shapes", "n=1..20000", "--repeats", 1]
    status, answer = cli_run(model, 8, *options, verb="remedies", needs={"repeats": 32, "inputs": 48, "loads": 3})
    best = answer["remedies"][0]
    assert (status, answer["verdict"]) == (1, "growing-cache")
    assert (best["name"], best["stops_growth"], best["outputs"]) == ("memory pattern off", True, "unchanged")
    assert "enable_mem_pattern = False" in best["code"]
    by_name = {remedy["name"]: remedy for remedy in answer["remedies"]}
    assert not by_name["arena off"]["stops_growth"] and "padding" in by_name["shapes rounded to buckets"]["warning"]


def test_outputs_may_differ_in_their_last_digits():
    outputs = [OutputSample([2], [1.0, 2.0])]
    assert same_outputs(outputs, [OutputSample([2], [1.0, 2.000001])])
    assert not same_outputs(outputs, [OutputSample([2], [1.0, 2.1])])
    assert not same_outputs(outputs, [OutputSample([1, 2], [1.0, 2.0])])


def rounding_model(path):
    """It rounds x to whole numbers in the CPU's rounding mode, and leaves 64 MiB in the arena on the way."""
    nodes = [
        ("Add", ["x", "large"], "raised"),  # so large that float32 has no bits left for a fraction
        ("Sub", ["raised", "large"], "rounded"),
        ("Expand", ["rounded", "shape"], "copies"),
        ("ReduceMax", ["copies"], "y", {"axes": [0]}),
    ]
    weights = {"large": np.float32(3 << 22), "shape": np.array([1 << 14, 1024])}
    return save_model(path, nodes, [("x", "float32", [1, 1024])], [("y", "float32", [1, 1024])], weights)


ROUNDS_DOWN = """
#include <fenv.h>
__attribute__((constructor)) static void round_down(void) { fesetround(FE_DOWNWARD); }
"""


def test_a_remedy_that_changes_the_outputs_is_not_recommended(tmp_path, monkeypatch):
    shim = compile_c(ROUNDS_DOWN, tmp_path / "rounds_down.so", "-lm")
    lossy = ARENA_OFF + Remedy("rounding down", "", env={"LD_PRELOAD": str(shim)})
    monkeypatch.setattr("kit.extensions.studies.remedies.candidates", lambda run, runs_here: [lossy, ARENA_OFF])
    model = rounding_model(tmp_path / "rounding.onnx")

    result = with_a_verdict(
        lambda seconds: kit.remedies(model, backend="onnxruntime", steps=4, seconds=seconds, repeats=1), 6
    )
    table = result.table
    assert list(table.index) == [ARENA_OFF.name, lossy.name]
    assert table["resting_rss_change"].lt(-0.25).all() and table["steps"].eq(4).all(), "only their outputs differ"
    assert table["outputs"].tolist() == ["unchanged", "changed"]
    assert table["helps"].tolist() == [True, False]
    advice = " ".join(result.to_dict()["advice"])
    assert "1. arena off:" in advice and "2. " + lossy.name not in advice


def test_a_remedy_that_raises_the_peak_is_flagged(workload):
    path = workload("if n == 3 and os.getenv('MALLOC_ARENA_MAX'): b'x' * (50 << 20)")
    result = with_a_verdict(lambda seconds: kit.remedies(path, seconds=seconds, repeats=1), 4)
    flagged = set(result.table.index[result.table["raises_peak"]])
    assert flagged - {"jemalloc", "tcmalloc"} == {"fewer malloc arenas"}, "those two start with more than glibc's"
    assert "These raise the peak" in str(result) and not result.table["helps"].any()


@pytest.mark.slow
def test_a_slow_load_does_not_shorten_the_schedule_that_remedies_are_compared_on(workload):
    result = kit.remedies(workload("time.sleep(0.001)", setup="time.sleep(1.6)"), seconds=3, repeats=1)
    assert set(result.comparison.table["steps"]) == {256}


def test_no_setting_cures_a_leak(workload):
    status, answer = cli_run(workload("malloc(264)"), 4, "--owner", verb="remedies")
    assert (status, answer["remedies"]) == (1, [])
    assert "no setting cures it" in answer["advice"][0] and "workload.py:" in answer["advice"][0]


@pytest.mark.slow
def test_a_limit_follows_the_number_of_callers(workload):
    path = workload("held = b'x' * (40 << 20) if n % 32 < 8 else 0\ntime.sleep(0.03 if held else 0)")
    one = with_a_verdict(lambda seconds: kit.memory_limit(path, callers=1, seconds=seconds, given="100MiB"), 6)
    four = with_a_verdict(lambda seconds: kit.memory_limit(path, callers=4, seconds=seconds, given="100MiB"), 6)
    assert four.peak - one.peak == approx(120 * MiB, rel=0.05)
    assert one.peak < one.bytes < 1.5 * one.peak
    assert "is within 100 MiB" in one.explanation and "passes 100 MiB" in four.explanation


def test_a_leak_gets_a_limit_for_so_many_calls_and_a_date(workload):
    path = workload("ctypes.memset(malloc(1000), 1, 1000)")
    status, answer = cli_run(path, 4, "--given", "8GiB", "--calls", "500000", verb="limit")
    assert status == 1 and answer["growth"] == approx(1008 * 500_000, rel=0.05)
    assert answer["growth"] < answer["peak"] < answer["limit"] < 1.5 * answer["peak"]
    assert answer["reached_after"] == approx((8 << 30) / 1000, rel=0.05)


def test_retention_that_rises_with_every_step_is_growth_without_a_bound(monkeypatch, tmp_path):
    def pins(p, i):
        p.pinned += MiB
        p.free_resident += MiB

    run = simulate(Program(pins), given="64GiB", calls=10_000)
    assert run.verdict == "allocator-retention"
    run.path = tmp_path / "run.recording"  # the study's page names it
    monkeypatch.setattr("kit.extensions.studies.jobs.Jobs.run", lambda *_: run)
    limit = kit.memory_limit("simulated.py")
    assert (limit.growth, limit.reached_after) == approx((10_000 * MiB, 64 * 1024), rel=0.1), limit


def test_ctrl_c_keeps_the_limit_of_what_was_measured(workload):
    def interrupt(progress):
        if progress.steps > 300:
            raise KeyboardInterrupt

    limit = kit.memory_limit(workload("state.append(os.urandom(5000))\ntime.sleep(0.002)"), progress=interrupt)
    assert limit.run.verdict.forecast.levels_off is None and "inconclusive" in limit.explanation
    assert limit.growth == approx(5050 * 1_000_000, rel=0.1) and limit.bytes > limit.growth


@pytest.mark.slow
def test_remedies_offer_capacities_that_fit_the_limit(monkeypatch):
    monkeypatch.setattr("kit.extensions.studies.remedies.candidates", lambda *_, **__: [])
    shapes = "batch_size=1 height=32..139 width=32..139"
    tried = kit.remedies("demo:convnet", shapes=shapes, given="256MiB", steps=600, repeats=1)
    assert tried.run.verdict == "growing-cache" and "stops only near" in tried.run.verdict.summary
    assert 0.75 * 256 * MiB < tried.fit.forecast.high <= 256 * MiB
    assert 200 < tried.fit.remedy.settings["CPU_RUNTIME_CACHE_CAPACITY"] < 1500
    assert tried.fit.remedy.code.splitlines()[0] in str(tried) and tried.to_dict()["fit"]["mean_ms"] > 0


def test_a_repeat_says_which_options_of_a_later_release_it_leaves_out(capsys):
    header = kit.load(ROOT / "tests" / "samples" / "version-1.recording").recording.header
    request = request_to_repeat(header, {})
    assert not capsys.readouterr().err
    assert request_to_repeat(replace(header, later_options=("warmth", "colour")), {}) == request
    assert "later release of the kit, and are left out: warmth, colour." in capsys.readouterr().err


def release(folder, version, body):
    with zipfile.ZipFile(folder / f"leaky_example-{version}-py3-none-any.whl", "w") as wheel:
        info = f"leaky_example-{version}.dist-info"
        wheel.writestr("leaky_example.py", f"kept = []\n{body}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: leaky-example\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_bisection_finds_the_release_and_skips_those_that_do_not_load(workload, tmp_path):
    healthy, leaking, broken = "def call(): pass", "def call(): kept.append(bytes(200))", "raise ImportError('broken')"
    for minor, body in enumerate([broken, healthy, healthy, broken, healthy, leaking, leaking], 6):
        release(tmp_path, f"1.{minor}", body)
    wheels = subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", tmp_path, "numpy", "psutil"])
    assert wheels.returncode == 0
    path = workload("leaky_example.call()", top="import leaky_example")
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(tmp_path)!r}]")
    search = ["bisect", path, "--package", "leaky-example", "--seconds", 4]
    status, answer = cli_json(*search, "--from", "1.6", "--to", "1.12", cwd=tmp_path)
    assert (status, answer["last_unchanged"], answer["first_changed"]) == (0, "1.10", "1.11")
    assert "1.6" in answer["skipped"] and "appears" in answer["explanation"]
    assert cli_json(*search, "--from", "1.12", "--to", "1.6", cwd=tmp_path)[0] == 2


@contextlib.contextmanager
def cluster(folder):
    """A real scheduler and two workers on loopback. Each worker has a folder and a cache of its own."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler) as client,
    ):
        workers = []
        try:
            for name in ("first", "second"):
                (home := folder / name).mkdir()
                env = os.environ | {"LEAK_OR_CACHE_HOME": str(home), "TMPDIR": str(home)}
                options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
                start = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, *options]
                workers.append(subprocess.Popen(start, cwd=home, env=env, stderr=subprocess.DEVNULL))
            client.wait_for_workers(2, timeout=60)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_verdicts_and_survives_a_lost_worker(workload, tmp_path, monkeypatch):
    # The paths are relative to a folder that the workers are not in, so the files must travel.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sibling.py").write_text("LOST = 264")
    workload("if os.getenv('LOSE'): malloc(sibling.LOST)", top="import sibling")
    (tmp_path / "trace.csv").write_text("n\n5\n9\n")
    dense(tmp_path / "dense.onnx", 4, 1)
    model = {"target": "dense.onnx", "backend": "onnxruntime", "shapes": "trace.csv"}
    variants = {"healthy": {}, "leaking": {"env": {"LOSE": 1}}, "model": model}

    def compare(**options):
        def study(seconds):
            return kit.compare("workload.py", variants, repeats=1, seconds=seconds, **options)

        return with_a_verdict(study, 6, least_settled)

    local = compare()
    with cluster(tmp_path) as (client, workers):

        def lose_a_worker_in_mid_run():
            wait_for(psutil.Process(workers[0].pid).children)
            workers[0].kill()

        saboteur = threading.Thread(target=lose_a_worker_in_mid_run)
        saboteur.start()
        remote = compare(executor=client.get_executor())
        saboteur.join()
        assert workers[0].poll() is not None
    assert remote.table["verdict"].tolist() == local.table["verdict"].tolist() == ["steady", "leak", "steady"]
    assert not remote.errors and remote.judged["model"].command == local.judged["model"].command


def test_a_study_that_was_stopped_names_no_best_and_one_that_tried_nothing_says_why(workload):
    def stop(now):
        if now.phase.startswith("3 of"):
            raise KeyboardInterrupt

    stopped = kit.remedies(workload(), seconds=3, steps=8, repeats=1, progress=stop)
    assert "no remedy can be called the best" in str(stopped) and "stopped" in stopped.plot().get_suptitle()
    broken = kit.remedies(workload("assert n < 50"), seconds=3)
    assert "Nothing was tried, because the run broke off" in str(broken) and "AssertionError" in str(broken)
