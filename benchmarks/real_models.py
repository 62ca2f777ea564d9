"""Checks on real models and real releases that take too long for the tests."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kit
from kit.core.units import size

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SHAPES = "batch_size=1..4 sequence_length=8..64"
CACHES = ("growing-cache", "bounded-cache")

# ONNX Runtime did not release string inputs up to 1.20.1 (microsoft/onnxruntime issue 22271).
STRINGS = """
import numpy as np, onnxruntime
from onnx import TensorProto, helper

def setup():
    text = helper.make_tensor_value_info("text", TensorProto.STRING, ["n"])
    count = helper.make_tensor_value_info("count", TensorProto.INT64, [])
    graph = helper.make_graph([helper.make_node("Size", ["text"], ["count"])], "count", [text], [count])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return onnxruntime.InferenceSession(model.SerializeToString())

def step(session, i):
    session.run(None, {"text": np.array([f"sentence number {i} of a long document"] * 50, object)})
"""

Check = Iterator[tuple[bool, str]]


def verdicts() -> Check:
    for backend in ("onnxruntime", "openvino", "opencv", "mnn"):
        verdict = kit.investigate(MINILM, backend=backend, shapes=SHAPES).verdict
        yield verdict.kind not in ("leak", "inconclusive"), f"MiniLM on {backend}: {verdict.headline}"
    verdict = kit.investigate(PIPER, shapes="batch_size=1 phonemes=40", values="same").verdict
    yield verdict.kind in CACHES, f"Piper on openvino, one input: {verdict.headline}"


def remedies() -> Check:
    best = kit.remedies(PIPER, repeats=2).table.iloc[0]
    effect = f"peak {best['peak_rss_change']:+.0%}, median step {best['median_ms_change']:+.0%}"
    yield best["peak_rss_change"] <= -0.5, f"Piper on openvino, first remedy: {best.name}; {effect}"


def limits() -> Check:
    for backend in ("onnxruntime", "openvino"):
        for callers in (1, 4):
            options = {"backend": backend, "shapes": SHAPES, "callers": callers}
            limit = kit.memory_limit(MINILM, **options).bytes or 0
            peak = kit.investigate(MINILM, seed=99, steps=1500, schedule_only=True, **options).readings["peak"].max()
            what = f"MiniLM on {backend}, {callers} at once: limit {size(limit)}, peak on new traffic {size(peak)}"
            yield peak <= limit <= 1.5 * peak, what


def releases() -> Check:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "strings.py")).write_text(STRINGS)
        found = kit.bisect(path, "onnxruntime", "1.20.1", "1.23.2", requirements=["onnx"])
    yield found.first_changed == "1.21.0", found.explanation
    for pin in ("onnxruntime==1.17.3", "openvino==2024.3.0", "opencv-python-headless==4.10.0.84", "MNN==3.0.0"):
        settings = {"freeze": "each"} if "opencv" in pin else {}  # 4.x needs every size when it loads this model
        run = kit.investigate("demo:convnet", requirements=[pin, "numpy<2"], settings=settings, seconds=10)
        yield run.info["end"]["how"] == "finished", f"demo:convnet on {pin}: {run.verdict.headline}"


def main() -> int:
    parts = {part.__name__: part for part in (verdicts, remedies, limits, releases)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(parts))
    failed = False
    for name in parser.parse_args().only or parts:
        for holds, what in parts[name]():
            failed |= not holds
            print("ok    " if holds else "FAILED", what, flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
