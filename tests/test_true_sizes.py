"""What the forecast rests on, in real processes: true rates, ceilings and the largest inputs."""

import json
import shlex
import sys

import numpy as np
import pytest
from helpers import ROOT, GiB, KiB, MiB, cli, cli_json, finding, investigate
from pytest import approx

import kit

pytestmark = pytest.mark.integration

ARENA = """
import numpy as np, onnxruntime
from onnx import TensorProto, helper, numpy_helper
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", n]) for name, n in (("x", 4), ("y", 256)))
weights = numpy_helper.from_array(np.ones((4, 256), "f"), "w")
graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
SESSION, SEEN = onnxruntime.InferenceSession(model.SerializeToString()), []
def rows(count): return SESSION.run(None, {"x": np.ones((count, 4), "f")})[0]
rows(200_000)
"""


@pytest.mark.parametrize(("kept", "size"), [("rows(32)[0, :8]", 32 * KiB), ("rows(32)[0, :8].copy()", 170)])
def test_a_view_in_an_arena_is_sized_by_what_it_keeps_taken(workload, kept, size):
    run = kit.investigate(workload(f"SEEN.append({kept})", top=ARENA), max_growth="1KiB")
    assert finding(run, "leak", per="step").amount == approx(size, rel=0.25)
    assert [each.kind for each in run.verdict.findings if "cache" in each.kind] == []
    assert cli("show", run.path).returncode == (size > KiB)


def test_a_leak_inside_a_block_that_was_taken_before_is_sized_by_rss(workload):
    step = "state.append(ctypes.memset(state[0] + 8192 * len(state), 1, 8192))"
    run = investigate(workload(step, setup="return [malloc(2**30)]", teardown="free(state[0])"), 3)
    assert finding(run, "leak", per="step").amount == approx(8192, rel=0.1)
    assert run.verdict.forecast.per_call == approx(8192, rel=0.1)


@pytest.mark.parametrize("touched", [8192, 100_000])
def test_only_the_pages_that_a_leak_touches_count(workload, touched):
    run = investigate(workload(f"state.append(ctypes.memset(malloc(100_000), 1, {touched}))"), 3, {"loads": 0})
    assert finding(run, "leak", per="step").amount == approx(100_000, rel=0.05)
    assert touched <= run.verdict.forecast.per_call <= touched + 8192


def test_bytes_count_once(workload):
    headers = investigate(workload("state.append([str(k) * 2 for k in range(10, 300)])"), 4)
    freed = investigate(workload("i < 32 and len(state) < 32 and state.append([bytes(500) for _ in range(4000)])"), 4)
    assert [each.kind for each in headers.verdict.findings] == ["leak"], headers.verdict
    assert [each.kind for each in freed.verdict.findings] == ["bounded-cache"], freed.verdict


NATIVE_ENTRIES = """
import functools
class Tokenizer:
    def __init__(self): self.model = malloc(20_000); ctypes.memset(self.model, 1, 20_000)
    def __del__(self): free(self.model)
    @functools.lru_cache({})
    def __call__(self, text): return text
"""


@pytest.mark.parametrize(("bound", "kind"), [(50_000, "bounded-cache"), (500_000, "leak")])
def test_a_bound_on_entries_of_unseen_size_has_the_ceiling_that_a_census_gives(workload, bound, kind):
    path = workload("Tokenizer()('text')\ntime.sleep(0.0005)", top=NATIVE_ENTRIES.format(bound))
    verdict = investigate(path, 4, {"loads": 0}, max_memory="2GiB").verdict
    assert verdict == kind and verdict.forecast.peak == approx(bound * 20_400, rel=0.1), verdict
    assert "Tokenizer.__call__" in verdict.summary and "seconds" not in verdict.summary


@pytest.mark.parametrize(
    ("step", "is_bounded"),
    [
        ("RECENT.append('x' * (20 if i < 32 else 900 + i % 7))", True),
        ("numpy.empty(1 + i * 37 % 1000, 'u1')", True),
        ("RECENT.append('x' * (20 if i < 32 else 900 + i % 7)), ALL.setdefault(i, bytes(300))", False),
    ],
    ids=["a full ring", "numpy's cache", "a table beside the ring"],
)
def test_a_full_cache_that_changes_its_entries_is_no_growth(workload, step, is_bounded):
    top = "import numpy\nRECENT, ALL = collections.deque('a' * 400, maxlen=400), {}"
    run = investigate(workload(f"{step}\ntime.sleep(0.003)", top=top), 6, {"inputs": 150})
    assert run.verdict.forecast.levels_off == is_bounded, run.verdict


SIZED = "def input_size(i): return {}"


def test_a_workload_tells_the_sizes_of_its_inputs(workload):
    top = SIZED.format("100_000 if i == 200_000 else 1 + i % 16")
    run = investigate(workload("b'x' * (1000 * input_size(i))", top=top), 3)
    assert run.verdict == "steady" and 100 * MiB < run.verdict.forecast.peak < 130 * MiB, run.verdict
    steps = run.steps[run.steps["phase"] == "replay"].groupby("size")[["allocated_in_step", "freed_in_step"]].median()
    assert np.polyfit(steps.index, steps, 1)[0] == approx([1000, 1000], rel=0.02)


@pytest.mark.parametrize(("size", "words"), [("'large'", "must return a number"), ("1 / 0", "failed in input_size")])
def test_an_input_size_that_gives_no_size_is_named(workload, size, words):
    done = cli("run", workload(top=SIZED.format(size)))
    assert done.returncode in (2, 3) and words in done.stdout + done.stderr


def test_a_functions_largest_input_is_tried():
    texts = [{"text": "x" * (50_000 if k == 90_000 else 10)} for k in range(100_000)]
    run = investigate(lambda given: len(given["text"].encode() * 2000), 2, {"loads": 0}, inputs=texts)
    assert 100 * MiB < run.verdict.forecast.peak < 200 * MiB and "including the largest" in run.verdict.outlook


def test_a_servers_largest_request_comes_from_every_caller_at_once(tmp_path):
    rows = [{"path": "/", "body": "x" * (50_000 if k == 3900 else 20)} for k in range(4000)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    work = "held = body * 2000; __import__('time').sleep(len(held) / 1e9)"
    program = shlex.join([sys.executable, str(ROOT / "tests/programs/echo.py"), "{port}", work])
    limit = kit.memory_limit(tmp_path / "r.jsonl", program=program, callers=2, given="128MiB", seconds=8)
    assert 200e6 < limit.peak < 270e6 < limit.bytes < 400e6, limit
    assert "Requests of up to about 2" in limit.explanation


def test_the_demo_is_bounded_by_its_runtimes_capacities():
    status, answer = cli_json("run", "demo:convnet")
    assert (status, answer["verdict"], answer["forecast"]["levels_off"]) == (0, "bounded-cache", True), answer[
        "summary"
    ]
    assert 300 * MiB < answer["forecast"]["peak"] < 1.5 * GiB
