"""The torch back end, and a service on PyTorch from its verdict to the proof of its fix."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT, KiB, Tags, cli, cli_json, finding, investigate
from test_gpu_standins import python_with
from test_workbench import opened, press, shown

import kit

pytestmark = pytest.mark.integration

EXPORT = """
import torch
from torch import nn
from torch.export import Dim, export, save
net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.AdaptiveAvgPool2d(1)).eval()
sizes = {2: Dim("h", min=24, max=64), 3: Dim("w", min=24, max=64)}
save(export(net, (torch.rand(2, 3, 48, 48),), dynamic_shapes=(sizes,)), "conv.pt2")

class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(77, 8)
    def forward(self, ids, more, scale, *, image):
        return {"a": self.table(ids) * scale, "b": more + 1, "c": image.sum()}
n, k = Dim("n"), Dim("k", min=1, max=8)
sizes = {"ids": {1: n}, "more": {0: n + 1}, "scale": None, "image": {0: 32 * k}}
given = (torch.zeros(1, 5, dtype=torch.long), torch.zeros(6), 2.0), {"image": torch.zeros(64)}
save(export(Odd(), *given, dynamic_shapes=sizes), "odd.pt2")
"""


@pytest.fixture(scope="module")
def python():
    return python_with("torch==2.13.0", "cloudpickle", "flask", "gunicorn", "prometheus-client")


@pytest.fixture(scope="module")
def programs(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    subprocess.run([python, "-c", EXPORT], cwd=folder, check=True)
    return folder


def test_a_convolutional_program_is_a_cache_with_onednns_settings(python, programs):
    bench = opened(programs / "conv.pt2", python=python, settings={"threads": 1})
    press(bench, "Run")
    [run] = bench.runs
    assert run.verdict.kind in ("bounded-cache", "growing-cache") and "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in shown(bench)
    assert run.info["plan"]["sizes"]["input[2]"][:2] == (24, 64) or "input[2]=24..64" in str(
        run.info["plan"]["guesses"]
    )
    assert "LRU_CACHE_CAPACITY" in cli_json("show", run.path)[1]["summary"]


def test_a_programs_ranges_formulas_and_tables_are_read(python, programs):
    run = kit.investigate(programs / "odd.pt2", python=python, schedule_only=True, steps=40, shapes="ids[1]=3..9")
    assert run.info["plan"]["inputs"][0]["args"] == [0, 76] and "image[0]=64..256/32" in str(
        run.info["plan"]["guesses"]
    )
    assert set(run.steps["outputs"]) == {f"1x{n}x8 {n + 1} scalar" for n in range(3, 10)}


MODULE = """
import json, torch, kit
class Model(torch.nn.Module):
    def __init__(self, keeps):
        super().__init__()
        self.table, self.keeps, self.seen = torch.nn.Embedding(50, 64), keeps, []
    def forward(self, input_ids):
        found = self.table(input_ids).sum(1)
        self.seen[len(self.seen) * self.keeps:] = [found]
        return found
for keeps in (True, False):
    run = kit.investigate(Model(keeps), shapes="input_ids[0]=1 input_ids[1]=4..40", seconds=15)
    print(json.dumps([run.verdict.kind, run.verdict.summary]))
"""


@pytest.mark.slow
def test_a_module_with_shapes_and_its_twin(python):
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    printed = subprocess.check_output([python, "-c", MODULE], env=os.environ | {"PYTHONPATH": path}, text=True)
    (leak, summary), (twin, _) = map(json.loads, printed.splitlines())
    assert (leak, twin) == ("leak", "steady") and "seen" in summary, printed


GRADIENTS = """
import torch, kit
class Model(torch.nn.Module):
    def forward(self, x):
        mode = 3 if torch.is_inference_mode_enabled() else 1 if torch.is_grad_enabled() else 2
        assert not isinstance(x, int) or mode == x, "it was called in another mode"
        return torch.zeros(mode)
short = {"schedule_only": True, "steps": 2}
print(*set(kit.investigate(Model(), shapes="x[0]=1", **short).steps["outputs"]))
with torch.no_grad():
    run = kit.investigate(Model(), shapes="x[0]=1", **short)
    print(len(kit.investigate(Model(), inputs=[2], **short).steps))
    print(kit.core.request.Request.of(Model(), settings={"mode": "inference_mode"}).settings["mode"])
print(*set(kit.load(run.path).repeat(target=Model(), yes=True).steps["outputs"]))
"""


def test_a_module_runs_in_its_callers_gradient_mode_and_so_does_its_repeat(python):
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    printed = subprocess.check_output([python, "-c", GRADIENTS], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert printed.split() == ["1", "2", "inference_mode", "2"]


IN_PLACE = """
import torch, kit
model, losses = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)), []
for keep in (losses.append, torch.Tensor.detach):
    verdict = kit.investigate(lambda i: keep(model(torch.ones(64, 64)).sum()) and None, in_place=True).verdict
    print(verdict.kind, [each.holder for each in verdict.findings if each.per], "autograd graph" in verdict.summary)
"""


def test_losses_that_keep_their_graph_are_named_in_place(python, tmp_path):
    (tmp_path / "train.py").write_text(IN_PLACE)
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    printed = subprocess.check_output([python, tmp_path / "train.py"], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert printed.splitlines() == ["leak ['losses'] True", "steady [] False"]


@pytest.mark.parametrize("target", ["weights.pth", "model.safetensors", "hf://org/model", "https://huggingface.co/a/b"])
def test_weights_alone_get_the_lines_that_would_work(target):
    done = cli("run", target)
    assert done.returncode == 2 and "load_state_dict" in done.stderr and "kit.investigate(model" in done.stderr


@pytest.mark.slow
def test_a_service_from_its_two_causes_to_the_proof_of_the_fix(python, tmp_path):
    requests = tmp_path / "requests.jsonl"
    requests.write_text("\n".join(json.dumps({"path": f"/score/{k}"}) for k in range(4000)))
    gunicorn = [Path(python).with_name("gunicorn"), "--chdir", ROOT / "tests" / "programs", "-b", "127.0.0.1:{port}"]

    def server(*arguments):
        return {"program": [*gunicorn, f"scorer:app({', '.join(arguments)})"], "ready": "/health"}

    before = investigate(requests, 30, {"loads": 0, "repeats": 500, "inputs": 64}, **server("fixed=False"))
    assert finding(before, "leak", per="step").holder == "scorer.ACTIVATIONS", before.verdict
    assert "._metrics" in finding(before, "growing-cache").holder and "._metrics" in str(before.verdict)
    with pytest.raises(AssertionError, match="^Leak(.|\n)*scorer.ACTIVATIONS(.|\n)*above the limit"):
        kit.assert_no_leak(requests, max_growth=KiB, **server("fixed=False"))

    after = [kit.assert_no_leak(requests, max_growth=KiB, **server("fixed=True")) for _ in range(3)]
    assert cli("report", before.path, after[-1].path, "--out", tmp_path / "change.html").returncode == 0
    page = Tags((tmp_path / "change.html").read_text())
    assert "Gone: leak" in page.text and "Gone: growing-cache" in page.text and page.alts, page.text
