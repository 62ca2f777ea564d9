"""The cases of forecast.py. The forecast was tuned on the first list, and not on the second."""

# ruff: noqa: E501

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
IMAGES = "batch_size=1 height=32..139 width=32..139"


@dataclass
class Case:
    name: str
    calls: int  # of the soak, and of the forecast
    model: str = ""
    code: str = ""  # of a workload file, or of a server if it has `requests`
    requests: list[str] = field(default_factory=list)  # the text of each
    options: dict[str, Any] = field(default_factory=dict)
    to_the_plateau: bool = False  # then the soak need not make ten times the kit's calls
    needs_torch: bool = False  # and Flask and gunicorn, in the environment of --python
    waits: bool = False  # under the kit, as a model would take time. The soak skips that, so its time means nothing.


def model(name: str, target: str, backend: str, shapes: str, calls: int, **options: Any) -> Case:
    options |= {"backend": backend, "shapes": shapes}
    return Case(f"{name} on {backend}", calls, model=target, options=options, to_the_plateau=True)


WAIT = "import os, time\nWAIT = float(os.environ.get('WAIT', 0))\ndef wait(): WAIT and time.sleep(WAIT)\n"


def planted(name: str, calls: int, head: str, step: str, wait: float = 0.004, **options: Any) -> Case:
    code = f"{WAIT}{head}\ndef setup(): pass\ndef step(state, i):\n    wait()\n    {step}\n"
    return Case(name, calls, code=code, options={"env": {"WAIT": wait}, "seconds": 15, **options}, waits=True)


def service(name: str, calls: int, head: str, view: str, requests: list[str], **options: Any) -> Case:
    code = f"""{WAIT}import collections, flask, numpy as np
app = flask.Flask("service")
{head}
@app.post("/embed")
def embed():
    wait()
    text = flask.request.json["text"]
    {view}
    return {{"length": len(text)}}
"""
    options |= {"env": {"WAIT": 0.006}, "seconds": 20}
    return Case(name, calls, code=code, requests=requests, options=options, needs_torch=True, waits=True)


ARENA = """
import numpy as np, onnxruntime
from onnx import TensorProto, helper, numpy_helper
def tensor(name, width): return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])
weights = numpy_helper.from_array(np.ones((16, 256), "f"), "w")
graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [tensor("x", 16)], [tensor("y", 256)], [weights])
MODEL = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
SESSION, SEEN = onnxruntime.InferenceSession(MODEL), []
def rows(count, value): return SESSION.run(None, {"x": np.full((count, 16), value, "f")})[0]
"""
CONVOLUTIONS = """
import random, torch
def setup():
    torch.set_num_threads(1)
    layers = [torch.nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in ((3, 16), (16, 32), (32, 32), (32, 64))]
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU()))).eval()
@torch.no_grad()
def step(network, i):
    return network(torch.ones(2, 3, *random.Random(i).choices(range(64, 225), k=2))).mean((2, 3)).numpy()
"""
GENERATION = """
import numpy as np, onnxruntime
from kit.running.inputs.files import locate
PATH = str(locate("demo:transformer"))
def setup(): return onnxruntime.InferenceSession(PATH)
def input_size(i): return min(8 + i // 8, 500)
def step(session, i):
    tokens = [1 + i % 100] * input_size(i)
    for _ in range(2):
        feeds = {each.name: np.ones((1, len(tokens)), "i8") for each in session.get_inputs()}
        feeds["input_ids"] = np.array([tokens])
        tokens.append(1 + int(session.run(None, feeds)[0][0, -1].argmax()) % 100)
"""
USUAL = [f"request {k} " * (1 + k % 7) for k in range(4000)]
RARELY_LONG = [f"request {k} " * (5000 if k > 3000 and k % 200 == 0 else 1 + k % 30) for k in range(4000)]
LIBC = "import ctypes\nlibc = ctypes.CDLL(None)\nlibc.malloc.restype = ctypes.c_void_p"

TUNED = [
    model("convnet", "demo:convnet", "openvino", IMAGES, 9000),
    model("transformer", "demo:transformer", "openvino", "batch_size=1..64 sequence_length=2..64", 6000),
    model("convnet", "demo:convnet", "onnxruntime", IMAGES, 12_000),
    model("MiniLM", MINILM, "onnxruntime", "batch_size=1..4 sequence_length=8..96", 500),
    model("Piper", PIPER, "onnxruntime", "batch_size=1 phonemes=10..40", 150, seconds=40),
    model(
        "a spike from 8 callers", "demo:transformer", "onnxruntime", "batch_size=1..16 sequence_length=8..256", 4000,
        schedule="spike", callers=8,
    ),
    service("gunicorn, keeping 6 KiB a request", 40_000, "KEPT = []", "KEPT.append(np.ones(1536, 'f'))", USUAL),
    planted("views in an arena with room", 40_000, f"{ARENA}rows(150_000, 1)", "SEEN.append(rows(24, i)[0])"),
    planted("lost blocks", 1_000_000, LIBC, "ctypes.memset(libc.malloc(200), 1, 200)"),
    planted("a ring that is filling", 100_000, "import collections\nRING = collections.deque(maxlen=60_000)", "RING.append(os.urandom(4096))"),
    planted("rare large inputs", 50_000, "def input_size(i): return 300_000 if i % 20_000 == 19_999 else 50 + i % 50", "b'a' * (1000 * input_size(i))"),
]  # fmt: skip
HELD_OUT = [
    model("convnet", "demo:convnet", "opencv", "batch_size=1..4 height=32..256/16 width=32..256/16", 1000),
    model("convnet", "demo:convnet", "mnn", "batch_size=1..4 height=32..256/16 width=32..256/16", 1000),
    model("MiniLM", MINILM, "openvino", "batch_size=1..2 sequence_length=4..128", 500),
    model("Piper", PIPER, "openvino", "batch_size=1 phonemes=10..30", 200, seconds=40),
    model("upsampler", "demo:upsampler", "openvino", "height=32..256/4 width=32..256/4", 5000),
    Case("convolutions on PyTorch", 6000, code=CONVOLUTIONS, to_the_plateau=True, needs_torch=True),
    Case("generation from a growing prompt", 5000, code=GENERATION, to_the_plateau=True),
    service(
        "gunicorn, mended, with rare long texts", 40_000, "RECENT = collections.deque(maxlen=200)",
        "RECENT.append(text[:500]), np.ones(len(text) * 400).sum(), time.sleep(len(text) / 1e6)", RARELY_LONG, callers=2,
    ),
    planted("views in an arena that fills", 60_000, ARENA, "SEEN.append(rows(12, i)[:1])"),
    planted("a list of records", 500_000, "LOG = []", "LOG.append({'id': str(i), 'scores': [i / 3, i / 7], 'at': time.time()})"),
    planted("blocks that are barely touched", 40_000, "import numpy as np\nKEPT = []", "KEPT.append(np.empty(200_000, 'u1')), KEPT[-1][:9000].fill(1)"),
    planted("mappings", 50_000, "import mmap\nKEPT = []", "KEPT.append(mmap.mmap(-1, 65536, mmap.MAP_PRIVATE)), KEPT[-1].write(bytes(12_000))"),
    planted("an lru_cache that is filling", 100_000, "import functools\n@functools.lru_cache(30_000)\ndef embed(i): return os.urandom(8000)", "embed(i)"),
    planted("a dict by input", 300_000, "SEEN = {}", "SEEN.setdefault(i, os.urandom(900))"),
]  # fmt: skip
