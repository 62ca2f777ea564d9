"""PyTorch's caching allocator: a model of it in CI, and the real one on stand-ins for CUDA. Nothing runs on a GPU."""

import functools
import json
import shlex
import sys

import pytest
from helpers import ROOT, GiB, KiB, MiB, finding, investigate
from pytest import approx
from standins import torch_cuda
from test_gpu_standins import STANDINS, driver, pytestmark  # noqa: F401

import kit

LESSON = ROOT / "data" / "workloads" / "gpu"
TOP = "import torch\ndef on_gpu(size): return torch.empty(size, dtype=torch.uint8, device='cuda')"


@pytest.fixture(scope="module", params=["model", pytest.param("real", marks=pytest.mark.slow)])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    if request.param == "model":
        options = {"env": driver(folder) | {"PYTHONPATH": str(STANDINS / "pool")}, "seconds": 4}
    else:
        options = {"env": torch_cuda.stand_ins(folder), "requirements": torch_cuda.REQUIREMENTS, "seconds": 25}
    with_enough = functools.partial(investigate, needs={"repeats": 500})
    return lambda target, measure=with_enough, **more: measure(target, **options | more)


def test_a_leak_inside_reserved_memory_is_sized_and_named(run, workload):
    setup = "on_gpu(64 << 30 >> 2)\nreturn []"
    leaking = run(workload("if i % 8 == 0: state.append(on_gpu(2 << 20))", setup=setup, top=TOP), owner=True)
    leak = leaking.verdict.findings[0]
    assert (leak.kind, leak.resource, leak.holder) == ("leak", "gpu", "state"), leaking.verdict
    assert leak.amount == approx(256 * KiB, rel=0.1) and "on_gpu (workload.py" in leak.owner
    assert "bounded-cache" not in {each.kind for each in leaking.verdict.findings if each.resource == "gpu"}
    assert leaking.steps.query("phase == 'replay'")["gpu"].nunique() == 1, "the driver's figure stands still"

    twin = run(workload("on_gpu(2 << 20)", setup=setup, top=TOP), needs={"repeats": 500, "inputs": 400}).verdict
    assert twin == "allocator-retention" and twin.limits["gpu"] < 32 * KiB, twin


def test_reserved_but_free_is_retention_and_is_split(run, workload):
    spare = finding(run(LESSON / "spare.py"), "allocator-retention", resource="gpu")
    assert spare.amount == approx(sum(range(1, 33)) * 4 * MiB, rel=0.1) and "empty_cache() gives 2." in spare.advice
    pinned = finding(run(LESSON / "pinned.py"), "allocator-retention", resource="gpu")
    assert pinned.amount == approx(2 * GiB, rel=0.1) and "pin 1.9" in pinned.advice
    assert run(workload("on_gpu(16 << 20)", top=TOP)).verdict == "one-time"


def test_a_declared_bound_of_tensors_is_no_leak(run, workload):
    setup = "on_gpu(1 << 34)\nreturn collections.deque(maxlen=10**7)"
    verdict = run(workload("state.append(on_gpu(4096))", setup=setup, top=TOP), measure=kit.investigate).verdict
    assert verdict.kind in ("inconclusive", "bounded-cache") and "state" in verdict.details, verdict


@pytest.mark.parametrize("keeps", [True, False])
def test_a_servers_pool_is_read(tmp_path, keeps):
    (tmp_path / "r.jsonl").write_text("\n".join(json.dumps({"path": "/", "body": f"{k:04}"}) for k in range(500)))
    code = f"import torch\nif not kept: torch.Tensor(1 << 34); kept.append(0)\nkept[{'len(kept)' if keeps else 1}:] = "
    program = shlex.join(
        [sys.executable, str(ROOT / "tests/programs/echo.py"), "{port}", f"{code}[torch.Tensor(65536)]"]
    )
    env = driver(tmp_path) | {"PYTHONPATH": str(STANDINS / "pool"), "STANDIN_SHARED": str(tmp_path / "gpu")}
    made = investigate(tmp_path / "r.jsonl", 4, {"loads": 0, "repeats": 600}, program=program, env=env, owner=keeps)
    if keeps:
        leak = finding(made, "leak", resource="gpu")
        assert leak.amount == approx(65536, rel=0.1) and leak.holder == "KEPT" and leak.owner, made.verdict
    else:
        assert made.verdict == "allocator-retention", made.verdict


@pytest.mark.parametrize(("step", "kind"), [("state.append(on_gpu(65536))", "leak"), ("on_gpu(65536)", "one-time")])
def test_under_a_pluggable_allocator_nvml_is_judged(tmp_path, workload, step, kind):
    env = driver(tmp_path) | {"PYTHONPATH": str(STANDINS / "pool"), "STANDIN_PLUGGED": "1"}
    made = investigate(workload(step, top=TOP), 3, {"loads": 0, "repeats": 500}, env=env)
    assert made.verdict == kind and finding(made, kind, resource="gpu").gauge.key == "gpu", made.verdict


def test_an_arena_that_only_nvml_sees_limits_the_claim(tmp_path, workload):
    top = "ctypes.CDLL('libcuda.so.1'); ctypes.CDLL('libnvidia-ml.so.1').standin_add(ctypes.c_longlong(4 << 30))"
    verdict = investigate(workload(top=top), 3, env=driver(tmp_path)).verdict
    assert verdict.limits["gpu"] >= 4 * GiB / verdict.horizon["repeats"] and "Only NVML" in verdict.details
