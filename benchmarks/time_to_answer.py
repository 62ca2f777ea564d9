"""How soon a PyTorch workload and a gunicorn service get their verdicts, at default settings.

It needs an environment with torch, transformers, flask, gunicorn, numpy and psutil.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kit

MOST_TIMES_BARE, LEAST_IN_STEPS, FEWEST_NEW, LONGEST_FOR_A_SERVICE = 3, 1 / 2, 256, 120
CONVOLUTIONS = """\
import random
import torch

def setup():
    torch.set_num_threads(1)
    layers = [torch.nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in ((3, 16), (16, 32), (32, 32), (32, 64))]
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU()))).eval()

@torch.no_grad()
def step(network, i):
    height, width = random.Random(i).choices(range(96, 321), k=2)
    return network(torch.ones(2, 3, height, width)).mean((2, 3)).numpy()

if __name__ == "__main__":
    network = setup()
    for i in range(1000):
        step(network, i)
"""
SERVICE = """\
import flask, torch, transformers

torch.set_num_threads(1)
config = transformers.BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512)
model, app, KEPT = transformers.BertModel(config).eval(), flask.Flask("service"), []

@app.post("/embed")
@torch.no_grad()
def embed():
    vector = model(torch.tensor([list(flask.request.json["text"].encode())])).pooler_output[0]
    KEPT.append(vector.repeat(12))  # 6 KiB
    return {"first": float(vector[0])}
"""


def convolutions(python: str, scratch: Path) -> bool:
    (scratch / "workload.py").write_text(CONVOLUTIONS)
    began = time.monotonic()
    subprocess.run([python, scratch / "workload.py"], check=True)
    bare, began = time.monotonic() - began, time.monotonic()
    run = kit.investigate(scratch / "workload.py", python=python)
    kind, seconds = run.verdict.kind, time.monotonic() - began
    in_steps, new = run.steps["seconds"].sum() / seconds, run.verdict.horizon["inputs"] - 32
    print(f"A convolutional network: {kind} in {seconds:.1f} s, beside {bare:.1f} s for 1,000 bare calls")
    print(f"  {seconds / bare:.1f} x (target {MOST_TIMES_BARE}), {in_steps:.0%} in steps, {new} new inputs", flush=True)
    return seconds <= MOST_TIMES_BARE * bare and in_steps >= LEAST_IN_STEPS and new >= FEWEST_NEW


def service(python: str, scratch: Path) -> bool:
    (scratch / "service.py").write_text(SERVICE)
    rows = [{"path": "/embed", "json": {"text": f"request {k} " * (1 + k % 7)}} for k in range(6000)]
    (scratch / "requests.jsonl").write_text("\n".join(map(json.dumps, rows)))
    program = [python, "-m", "gunicorn", "--chdir", scratch, "--bind", "127.0.0.1:{port}", "service:app"]
    began = time.monotonic()
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    verdict = kit.investigate(scratch / "requests.jsonl", program=program, env=quiet).verdict
    seconds = time.monotonic() - began
    print(f"A gunicorn service that keeps 6 KiB a request: {verdict.headline}")
    print(f"  {seconds:.0f} s (target {LONGEST_FOR_A_SERVICE})", flush=True)
    return verdict == "leak" and seconds <= LONGEST_FOR_A_SERVICE


PARTS = {part.__name__: part for part in (convolutions, service)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the interpreter of that environment")
    parser.add_argument("--only", action="append", choices=list(PARTS))
    args = parser.parse_args()
    met = []
    for name in args.only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(PARTS[name](args.python, Path(scratch)))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
