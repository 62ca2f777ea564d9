"""The real runtimes, on demo models and on real ones."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    CPU_BACKENDS,
    MINILM,
    PIPER,
    cli,
    compile_c,
    dense,
    finding,
    investigate,
    other_python,
    uv,
    with_enough,
)
from pytest import approx

import kit
from kit.core.request import Request
from kit.running import targets
from kit.running.inputs.files import locate

pytestmark = pytest.mark.integration

SHAPES = "batch_size=1..4 sequence_length=8..64"
OLD_OPENCV = "opencv-python-headless==4.12.0.88"


def briefly(target, steps=6, **options):
    run = kit.investigate(target, schedule_only=True, steps=steps, **options)
    assert run.info["end"]["how"] == "finished", run.verdict
    return run


def assert_outputs_agree(run, reference):
    assert run.steps["outputs"].tolist() == reference.steps["outputs"].tolist()
    for (ours,), (theirs,) in zip(
        run.recording.fingerprint.outputs, reference.recording.fingerprint.outputs, strict=True
    ):
        assert np.std(theirs.values) > 0
        assert ours.values == approx(theirs.values, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize(("target", "shapes"), [(MINILM, SHAPES), ("demo:convnet", None), ("demo:upsampler", None)])
def test_the_four_runtimes_agree(target, shapes):
    reference, *others = (briefly(target, shapes=shapes, backend=backend) for backend in CPU_BACKENDS)
    assert reference.steps["shape"].nunique() > 3
    for run in others:
        assert_outputs_agree(run, reference)
    assert others[-1].steps["runtime"].gt(0).all(), "MNN's own figure"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_piper_speaks_with_no_hint(backend):
    run = briefly(PIPER, backend=backend, steps=4)
    samples = run.steps["outputs"].str.split("x").str[-1].astype(int)
    phonemes = run.steps["shape"].str.split("=").str[-1].astype(int)
    assert len(samples) == 4 and (samples > 256 * phonemes).all()
    # It draws each length at random, so inputs of like size can tie. The extremes cannot.
    assert samples[phonemes.idxmax()] > 2 * samples[phonemes.idxmin()]


def test_minilms_guesses():
    inputs = briefly(MINILM, backend="onnxruntime", steps=1).info["plan"]["inputs"]
    assert [(spec["kind"], spec["args"]) for spec in inputs] == [
        ("integers", [0, 30521]),
        ("constant", [1]),
        ("integers", [0, 1]),
    ]


@pytest.mark.parametrize(
    ("backend", "settings"),
    [("openvino", {"INFERENCE_NUM_THREADS": 1}), ("openvino", {}), ("mnn", {}), ("onnxruntime", {})],
)
def test_a_call_that_failed_is_not_a_step(backend, settings):
    shapes = "batch_size=1 sequence_length=8,513"
    run = kit.investigate(MINILM, backend=backend, settings=settings, shapes=shapes, schedule="alternate")
    assert len(run.steps) == 1 and run.verdict == "inconclusive"
    assert "failed on call 2 (batch_size=1 sequence_length=513)" in run.info["end"]["detail"]


@pytest.mark.slow
def test_the_keypoint_model_is_flat_on_one_image_and_a_cache_on_changing_ones():
    options = {"settings": {"request": "new"}, "seconds": 30, "needs": {"repeats": 64}}
    assert investigate("demo:keypoints", values="same", **options).verdict == "steady"
    changing = investigate("demo:keypoints", **options)
    assert changing.verdict.kind in ("growing-cache", "bounded-cache") and changing.steps["outputs"].nunique() > 50


def test_a_spec_that_runs_out_bounds_the_cache_and_the_verdict_says_so():
    shapes = "batch_size=1..2 height=32..128/16 width=32..128/16"
    run = investigate("demo:convnet", 15, {"shapes": 98, "repeats": 128}, shapes=shapes)
    cache = finding(run, "bounded-cache", resource="heap")
    assert run.verdict == "bounded-cache" and run.steps["shape"].nunique() == 98
    assert "bounded only by the 98 input shapes" in cache.evidence and "Each further shape" in cache.meaning


@pytest.mark.parametrize("plans_are_kept", [True, False])
def test_a_cache_too_small_to_count_is_mentioned_when_the_shapes_run_out(tmp_path, plans_are_kept):
    model = dense(tmp_path / "m.onnx", 2, 50)
    options = {"backend": "onnxruntime", "settings": {"enable_mem_pattern": plans_are_kept}}
    run = investigate(model, 5, {"shapes": 100, "inputs": 256}, shapes="n=1..100", **options)
    assert run.verdict == "steady"
    assert ("more shapes may add more" in str(run.verdict.notes)) == plans_are_kept, run.verdict


@pytest.mark.slow
def test_a_runtimes_cache_is_sized_and_checked_with_small_caches():
    def measure(seconds):
        run = kit.investigate("demo:transformer", seconds=seconds, shapes="batch_size=1..40 sequence_length=8..60")
        answer = run.verdict.to_dict()
        answer["horizon"] = {**answer["horizon"], "processes": len(run.recording.processes)}
        return run, answer

    run = with_enough(measure, 20, {"loads": 3, "processes": 2})
    assert run.verdict == "bounded-cache" and run.verdict.forecast.levels_off
    assert "control run with the runtime's caches made small" in run.verdict.findings[0].evidence


# Loses memory whenever OpenVINO's oneDNN writes a kernel, which its caches make rare. This is the kind of leak that
# looks like a part of the cache until the caches are off.
ON_A_MISS = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static void *volatile lost;
int mprotect(void *address, size_t size, int protection) {
    if (protection & 4) lost = malloc(1000);
    return syscall(SYS_mprotect, address, size, protection);
}
"""


@pytest.mark.slow
def test_a_leak_on_each_miss_of_a_cache_is_told_from_the_cache(tmp_path):
    env = {"LD_PRELOAD": compile_c(ON_A_MISS, tmp_path / "miss.so")}
    run = investigate(
        "demo:transformer", shapes="batch_size=1..40 sequence_length=8..60", seconds=30, needs={"loads": 1}, env=env
    )
    assert any(f.kind == "leak" and f.per in ("input", "step") and f.lost for f in run.verdict.findings), run.verdict
    assert finding(run, "growing-cache", resource="heap")


def test_the_runtimes_own_formats(tmp_path, home):
    source = locate("demo:transformer")
    save = "import sys; sys.modules['openvino_telemetry'] = None; import openvino as ov;"
    save += "ov.save_model(ov.Core().read_model(sys.argv[1]), sys.argv[2], compress_to_fp16=False)"
    subprocess.run([sys.executable, "-c", save, source, tmp_path / "model.xml"], check=True)
    on_mnn = targets.plan(Request("demo:transformer", backend="mnn"))
    on_mnn.prepare()
    for path, backend in ((tmp_path / "model.xml", "openvino"), (on_mnn.runnable, "mnn")):
        run = briefly(path, shapes="input_ids[0]=2 attention_mask[0]=2 input_ids[1]=5,9", schedule="alternate")
        assert run.info["plan"]["backend"] == backend and run.steps["outputs"][:2].tolist() == ["2x5x64", "2x9x64"]
    (tmp_path / "model.bin").unlink()
    with pytest.raises(kit.InputError, match="model.bin, which is missing"):
        briefly(tmp_path / "model.xml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend", "onnxruntime", "--set", "enable_mem_patern=false"], "Did you mean enable_mem_pattern"),
        (["--backend", "onnxruntime", "--set", "enable_mem_pattern=maybe"], "true or false"),
        (["--set", "ONEDNN_PRIMITIVE_CACHE_CAPACITY=0"], "--env"),
        (["--env", "CPU_RUNTIME_CACHE_CAPACITY=0"], "--set"),
        (["--set", "request"], "KEY=VALUE"),
        (["--backend", "open-vino"], "Did you mean openvino"),
        (["--schedule", "rnadom"], "Did you mean random"),
        (["--seconds", "0"], "above 0"),
        (["--max-memory", "512"], "Add a unit"),
        (["--python", "/no/such/python"], "not a Python interpreter"),
        (["--frobnicate"], "--help"),
    ],
)
def test_wrong_options(arguments, words):
    done = cli("run", "demo:convnet", *arguments)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("openvino", {"settings": {"CPU_RUNTIME_CACHE_CAPACITY": 0}, "env": {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": 0}}),
        ("onnxruntime", {"settings": {"enable_cpu_mem_arena": False}}),
        ("onnxruntime", {"settings": {"arena_shrinkage": True, "arena_extend_strategy": "kSameAsRequested"}}),
    ],
)
def test_settings_take_effect(backend, options):
    def growth(**more):
        live = briefly("demo:convnet", 41, backend=backend, shapes="height=32..512/8", **more).steps["live"]
        return live.iloc[-1] - live.iloc[0]

    assert growth(**options) < growth() / 2


@pytest.mark.slow
def test_an_old_opencv_is_refused_by_node_and_freezing_mends_it():
    old = {"backend": "opencv", "requirements": [OLD_OPENCV]}
    with pytest.raises(kit.InputError, match="Shape node 'shape_2'.*freeze=each"):
        briefly("demo:upsampler", **old)
    with pytest.raises(kit.InputError, match="MatMul node 'matmul_8'.*freeze=each"):
        briefly("demo:convnet", **old)
    with pytest.raises(kit.InputError, match="try another back end"):  # it is frozen, and the fault is another
        briefly("demo:resizer", settings={"freeze": "each"}, **old)
    frozen = briefly("demo:upsampler", settings={"freeze": "each"}, **old)
    assert frozen.info["versions"]["opencv-python-headless"] == "4.12.0.88"
    assert_outputs_agree(frozen, briefly("demo:upsampler", backend="onnxruntime"))


def test_the_worker_runs_in_a_bare_python_3_9(tmp_path, workload, monkeypatch):
    uv("venv", "--no-project", "--python", other_python("3.9"), tmp_path / "old")
    uv("pip", "install", "--python", tmp_path / "old", "numpy<2", "psutil", "onnxruntime==1.16.3")
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    alone = "from importlib.util import find_spec\nassert not find_spec('pandas') and not find_spec('kit')"
    run = investigate(workload("malloc(264)", top=alone), 5, python=tmp_path / "old")
    assert run.info["python"].startswith("3.9.") and finding(run, "leak").amount == approx(264, rel=0.02)
    model = briefly("demo:transformer", backend="onnxruntime", python=tmp_path / "old")
    assert model.info["versions"]["onnxruntime"] == "1.16.3"
    doctor = cli("doctor", "--python", tmp_path / "old").stdout
    assert "yes  onnxruntime       1.16.3" in doctor and "pip install openvino" in doctor


def test_a_release_that_is_too_old_or_does_not_exist(tmp_path):
    (tmp_path / "MNN.py").write_text("def version(): return '1.1.0'")
    with pytest.raises(kit.InputError, match="1.1.0 is too old"):
        briefly("demo:convnet", backend="mnn", env={"PYTHONPATH": tmp_path})
    with pytest.raises(kit.InputError, match="could not be installed"):
        briefly("demo:convnet", requirements=["openvino==1999.1"])


def test_the_parent_imports_no_runtime():
    code = "import kit, sys; kit.investigate('demo:convnet', schedule_only=True).plot(); kit.workbench().wait();"
    code += "assert not {'openvino', 'onnxruntime', 'cv2', 'MNN'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
