"""`--owner` names who allocated what grew."""

from collections import Counter

import pytest
from helpers import MINILM, compile_c, finding, investigate
from pytest import approx

from kit.core.protocol.subject import Site
from kit.running.inputs.files import locate
from kit.running.owners import OwnerSearch

CODEC = """
#include <stdlib.h>
static void *volatile lost, *volatile replaced;
void decode_frame(void) { lost = malloc(200); }
void swap_buffer(void) { free(replaced); replaced = malloc(1 << 20); }
"""
IN_MINILM = """\
import numpy as np, openvino
codec = ctypes.CDLL({library!r})

def load():
    compiled = openvino.Core().compile_model({model!r}, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}})
    return compiled.create_infer_request()

def infer(request, i):
    ones = np.ones((1, 4 + i % 12), "int64")
    request.infer({{"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}})
"""


def line_of(owner):
    return int(owner.rstrip(")").rpartition(":")[2])


@pytest.fixture
def codec(tmp_path):
    return str(compile_c(CODEC, tmp_path / "libcodec.so"))


@pytest.mark.slow
def test_a_native_leak_inside_minilm_is_sized_and_named_first(workload, codec):
    top = IN_MINILM.format(library=codec, model=str(locate(MINILM)))
    path = workload("infer(state, i)\ncodec.swap_buffer()\ncodec.decode_frame()", setup="return load()", top=top)
    leak = finding(investigate(path, 30, {"repeats": 256}, owner=True), "leak", per="step")
    assert leak.amount == approx(200, rel=0.1)
    assert leak.owner == "decode_frame in libcodec.so"
    assert leak.stacks[0]["bytes"] == approx(200, rel=0.1) and leak.stacks[0]["python"].startswith("step (workload.py:")


def test_a_block_that_another_thread_replaced_is_not_taken_for_the_owner():
    leak, main, helper = (Site(name, None, ()) for name in ("leak", "main", "helper"))
    windows = [
        (Counter({leak: 200 * 32, main: 50_000, helper: 24_000}), 32),
        (Counter({leak: 200 * 128, main: 74_000}), 128),  # on a busy machine, the helper never got a turn
        (Counter({leak: 200 * 32, main: 50_000, helper: 24_000}), 32),
        (Counter({leak: 200 * 128, main: 50_000, helper: 24_000}), 128),
    ]
    search = OwnerSearch(None, None, None, seconds=60, cap=0, gpu=None)
    search._window = lambda work, count: windows.pop(0)
    assert search._difference(None, 32) == {leak: 200}


@pytest.mark.parametrize(
    ("code", "kind", "line"),
    [
        ({"step": "bytes(9000)\nstate.append(bytes(500))"}, "leak", "state.append"),
        ({"setup": "malloc(100_000)"}, "leak", "malloc(100_000)"),
        ({"step": "bytes(9000)\nstate.setdefault(i, bytes(500))", "setup": "return {}"}, "growing-cache", "setdefault"),
        ({"step": "state.setdefault(i % 40, bytes(99_000))", "setup": "return {}"}, "bounded-cache", "setdefault"),
    ],
)
def test_python_lines_are_named(workload, code, kind, line):
    path = workload(**code)
    owner = finding(investigate(path, 3, {"repeats": 1000}, owner=True), kind).owner
    assert line in path.read_text().splitlines()[line_of(owner) - 1]


def test_a_bystander_is_not_blamed_for_what_memray_cannot_see(workload):
    path = workload("libc.malloc(5000)\nstate.append(n)", top="libc = ctypes.CDLL(None)")
    run = investigate(path, 4, owner=True)
    leak = finding(run, "leak", per="step")
    assert leak.amount == approx(5040, rel=0.02)
    assert run.recording.owners[0].stacks, "memray saw the bystander"
    assert leak.owner is None and "too little of it to name the owner" in leak.meaning
