"""For a machine with an NVIDIA GPU: `make test-gpu`. These tests have not yet been run on one."""

import os

import pytest
from helpers import ROOT, MiB, dense, finding
from pytest import approx

import kit

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_GPU"), reason="needs an NVIDIA GPU: run `make test-gpu`")
BACKENDS = ["onnxruntime-cuda", "tensorrt"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", ["demo:convnet", "demo:transformer"])
def test_the_gpu_computes_what_the_cpu_does(backend, model):
    gpu, cpu = (kit.investigate(model, backend=name, schedule_only=True) for name in (backend, "openvino"))
    for (ours,), (theirs,) in zip(gpu.recording.fingerprint.outputs, cpu.recording.fingerprint.outputs, strict=True):
        assert ours.shape == theirs.shape and ours.values == approx(theirs.values, abs=0.05)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_healthy_model_is_cleared_on_the_gpu_too(backend):
    assert "gpu" in kit.assert_no_leak("demo:convnet", backend=backend).verdict.limits


def test_tensorrt_frees_all_that_it_allocates():
    readings = kit.investigate("demo:keypoints", backend="tensorrt").readings
    assert readings["gpu_allocated"].max() > 0 and (readings.query("after == 'teardown'")["gpu_live"] == 0).all()


def test_shrinkage_gives_the_arena_back(tmp_path):
    model = dense(tmp_path / "dense.onnx", 64, 2)
    variants = {"default": {}, "shrinkage": {"settings": {"arena_shrinkage": True}}}
    options = {"backend": "onnxruntime-cuda", "shapes": "n=100,500000", "schedule": "spike"}
    resting = kit.compare(model, variants, repeats=1, verdicts=False, **options).table["resting_gpu"]
    assert resting["shrinkage"] < resting["default"] - 100 * MiB


@pytest.mark.parametrize("freed", [False, True])
def test_a_planted_device_leak_and_its_twin(workload, freed):
    step = "_, address = runtime.cudaMalloc(1 << 18)" + "\nruntime.cudaFree(address)" * freed
    run = kit.investigate(workload(step, top="from cuda.bindings import runtime"), seconds=30)
    if freed:
        kit.assert_no_leak(run)
    else:
        assert finding(run, "leak", resource="gpu", per="step").amount == approx(1 << 18, rel=0.15)


def test_the_builders_cost_is_paid_once():
    assert (
        kit.assert_no_leak(ROOT / "data" / "workloads" / "tensorrt_builder.py", seconds=180).verdict.horizon["loads"]
        > 3
    )
