"""For a machine with an NVIDIA GPU: `make test-gpu`. These tests have not yet been run on one.

They install nothing, and skip the runtimes that are missing. TEST_GPU names the folder that gets the recordings.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

import kit
from kit.core.record.gauges import GPU
from kit.running.doctor import check_backend

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_GPU"), reason="needs an NVIDIA GPU: run `make test-gpu`")
BACKENDS = ["onnxruntime-cuda", "tensorrt"]
WORKLOADS = Path(__file__).parent.parent / "data" / "workloads"
MiB = 1 << 20


def is_there(needs):
    if needs in (*BACKENDS, "openvino"):
        return check_backend(needs)[0]
    probe = {"torch": "import torch; assert torch.cuda.is_available()", "cuda": "from cuda.bindings import runtime"}
    return subprocess.run([sys.executable, "-c", probe[needs]], capture_output=True).returncode == 0


def is_listed(run):
    """Whether NVML had a figure for the process. In many containers it has only the whole device's."""
    return any(GPU in reading for reading in run.recording.main.readings)


@pytest.fixture
def investigate(request):
    """`needs` is a module or a back end."""
    made = []

    def run(target, needs, **options):
        if not is_there(needs):
            pytest.skip(f"{needs} is not installed, or cannot use a GPU")
        out = Path(os.environ["TEST_GPU"], f"{request.node.name.replace(':', '-')}-{len(made) + 1}.recording")
        made.append(kit.investigate(target, out=out, overwrite=True, **options))
        return made[-1]

    return run


def on_the_gpu(run, kind):
    [found] = [each for each in run.verdict.findings if (each.kind, each.resource) == (kind, "gpu")]
    return found


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", ["demo:convnet", "demo:transformer"])
def test_the_gpu_computes_what_the_cpu_does(investigate, backend, model):
    gpu, cpu = (investigate(model, name, backend=name, schedule_only=True) for name in (backend, "openvino"))
    for (ours,), (theirs,) in zip(gpu.recording.fingerprint.outputs, cpu.recording.fingerprint.outputs, strict=True):
        assert ours.shape == theirs.shape and ours.values == approx(theirs.values, abs=0.05)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_healthy_model_is_cleared_on_the_gpu_too(investigate, backend):
    run = investigate("demo:convnet", backend, backend=backend)
    assert "gpu" in kit.assert_no_leak(run, fail_on="inconclusive").verdict.limits


def test_tensorrt_frees_all_that_it_allocates(investigate):
    readings = investigate("demo:keypoints", "tensorrt", backend="tensorrt").readings
    assert readings["gpu_allocated"].max() > 0 and (readings.query("after == 'teardown'")["gpu_live"] == 0).all()


def test_shrinkage_gives_the_arena_back(investigate):
    options = {"backend": BACKENDS[0], "shapes": "batch_size=2 height=32,2048 width=32,2048", "schedule": "spike"}
    kept, shrunk = (
        investigate("demo:convnet", BACKENDS[0], settings={"arena_shrinkage": on}, schedule_only=True, **options)
        for on in (False, True)
    )
    column = "gpu" if is_listed(kept) else "gpu_device"
    assert shrunk.steps[column].median() < kept.steps[column].median() - 100 * MiB


@pytest.mark.parametrize("freed", [False, True])
def test_a_planted_device_leak_and_its_twin(investigate, tmp_path, freed):
    step = "_, address = runtime.cudaMalloc(1 << 18)" + "; runtime.cudaFree(address)" * freed
    (tmp_path / "w.py").write_text(f"from cuda.bindings import runtime\ndef setup(): pass\ndef step(state, i): {step}")
    run = investigate(tmp_path / "w.py", "cuda", seconds=30)
    if freed:
        kit.assert_no_leak(run)
    else:
        kind = "leak" if is_listed(run) else "inconclusive"  # the whole device's figure proves nothing
        assert on_the_gpu(run, kind).amount == approx(1 << 18, rel=0.15)


def test_pytorchs_planted_leak_and_its_retention(investigate):
    leak = on_the_gpu(investigate(WORKLOADS / "gpu" / "kept.py", "torch"), "leak")
    assert leak.amount == approx(2 * MiB, rel=0.1) and leak.holder == "state"
    for name, words in (("spare", "empty_cache"), ("pinned", "pin")):
        run = kit.assert_no_leak(investigate(WORKLOADS / "gpu" / f"{name}.py", "torch"))
        assert words in on_the_gpu(run, "allocator-retention").advice


def test_a_module_on_changing_batches_does_not_leak(investigate):
    torch = pytest.importorskip("torch")
    options = {"shapes": "input[0]=1..32 input[1]=3 input[2]=64 input[3]=64", "settings": {"device": "cuda"}}
    run = investigate(torch.nn.Conv2d(3, 64, 3), "torch", **options)
    assert kit.assert_no_leak(run, fail_on="inconclusive").steps["gpu_allocated"].max() > 0


def test_the_builders_cost_is_paid_once(investigate):
    run = investigate(WORKLOADS / "tensorrt_builder.py", "tensorrt", seconds=180)
    assert kit.assert_no_leak(run).verdict.horizon["loads"] > 3
