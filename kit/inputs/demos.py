"""Small ONNX models built by code, so that trying the kit needs no download. Their weights are random."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import cache
from ..errors import unknown


class Graph:
    """Just enough of a builder to write a network as nested calls."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.weights: dict[str, np.ndarray] = {}
        self.inputs: list[tuple[str, str, list[Any]]] = []
        self._random = np.random.default_rng(0)

    def input(self, name: str, dims: list[Any], dtype: str = "float32") -> str:
        self.inputs.append((name, dtype, dims))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append((kind, list(inputs), name, attributes))
        return name

    def constant(self, values: Any, dtype: str = "int64") -> str:
        name = f"constant_{len(self.weights)}"
        self.weights[name] = np.array(values, dtype)
        return name

    def random(self, shape: list[int], fan_in: int = 1) -> str:
        return self.constant(self._random.standard_normal(shape) / np.sqrt(fan_in), "float32")

    def dense(self, x: str, inner: int, outer: int) -> str:
        return self.op("MatMul", x, self.random([inner, outer], inner))

    def conv(self, x: str, inner: int, outer: int, stride: int = 1) -> str:
        weight = self.random([outer, inner, 3, 3], inner * 9)
        return self.op("Conv", x, weight, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)

    def attention(self, x: str, width: int, bias: str | None = None) -> str:
        """One attention block and one feed-forward block on [batch, length, width]."""
        query, key, value = (self.dense(x, width, width) for _ in range(3))
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 1]))
        scores = self.op("Mul", scores, self.constant(width**-0.5, "float32"))
        weights = self.op("Softmax", self.op("Add", scores, bias) if bias else scores, axis=2)
        x = self.op("Add", x, self.op("MatMul", weights, value))
        return self.op("Add", x, self.dense(self.op("Relu", self.dense(x, width, 2 * width)), 2 * width, width))

    def save(self, output: str, dims: list[Any], path: Path) -> None:
        import onnx
        from onnx import helper, numpy_helper

        def value(name: str, dtype: str, dims: list[Any]) -> Any:
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)

        graph = helper.make_graph(
            [helper.make_node(kind, inputs, [name], name, **more) for kind, inputs, name, more in self.nodes],
            path.stem,
            [value(*spec) for spec in self.inputs],
            [value(output, "float32", dims)],
            [numpy_helper.from_array(values, name) for name, values in self.weights.items()],
        )
        # Old enough for every release that the runners support.
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)


Output = tuple[str, list[Any]]


def convnet(g: Graph) -> Output:
    x = g.input("image", ["batch_size", 3, "height", "width"])
    for inner, outer in ((3, 16), (16, 32), (32, 64)):
        x = g.op("Relu", g.conv(x, inner, outer, stride=2))
    return g.dense(g.op("Flatten", g.op("GlobalAveragePool", x)), 64, 10), ["batch_size", 10]


def transformer(g: Graph) -> Output:
    ids = g.input("input_ids", ["batch_size", "sequence_length"], "int64")
    mask = g.op("Cast", g.input("attention_mask", ["batch_size", "sequence_length"], "int64"), to=1)
    hidden = g.op("Sub", g.op("Unsqueeze", mask, axes=[1]), g.constant(1, "float32"))
    bias = g.op("Mul", hidden, g.constant(1e4, "float32"))
    x = g.op("Gather", g.random([1000, 64]), ids)
    return g.attention(g.attention(x, 64, bias), 64, bias), ["batch_size", "sequence_length", 64]


def keypoints(g: Graph) -> Output:
    features = g.op("Relu", g.conv(g.input("image", [1, 1, 96, 128]), 1, 32, stride=2))
    scores = g.op("Reshape", g.conv(features, 32, 1), g.constant([-1]))
    # A keypoint is a score that stands out from the rest, so their number depends on the picture.
    peak, mean = g.op("ReduceMax", scores), g.op("ReduceMean", scores)
    bar = g.op("Add", mean, g.op("Mul", g.op("Sub", peak, mean), g.constant(0.45, "float32")))
    found = g.op("Reshape", g.op("NonZero", g.op("Greater", scores, bar)), g.constant([-1]))
    descriptors = g.op("Transpose", g.op("Reshape", features, g.constant([1, 32, -1])), perm=[0, 2, 1])
    x = g.op("Gather", descriptors, found, axis=1)
    return g.attention(g.attention(x, 32), 32), [1, "keypoints", 32]


def upsampler(g: Graph) -> Output:
    image = g.input("image", [1, 3, "height", "width"])
    small = g.op("Relu", g.conv(image, 3, 8, stride=2))
    extent = g.op("Slice", g.op("Shape", image), g.constant([2]), g.constant([4]), g.constant([0]))
    sizes = g.op("Concat", g.constant([1, 8]), extent, axis=0)
    nothing = g.constant([], "float32")
    how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    large = g.op("Resize", small, nothing, nothing, sizes, **how)
    return g.conv(large, 8, 3), [1, 3, "height", "width"]


def resizer(g: Graph) -> Output:
    image = g.input("image", [1, 3, "side", "side"])
    small = g.op("Resize", image, g.constant([], "float32"), g.constant([1, 1, 0.25, 0.25], "float32"), mode="linear")
    rows = g.op("Reshape", small, g.constant([14, -1]))
    return g.op("MatMul", rows, g.op("Transpose", rows, perm=[1, 0])), [14, 14]


class Demo(NamedTuple):
    about: str
    build: Callable[[Graph], Output]
    shapes: str


DEMOS = {
    "convnet": Demo("A small image classifier", convnet, "batch_size=1..2 height=32..128/16 width=32..128/16"),
    "transformer": Demo("A two-layer text encoder", transformer, "batch_size=1..4 sequence_length=8..64"),
    "keypoints": Demo("A keypoint matcher, whose output size depends on the image", keypoints, ""),
    "upsampler": Demo("A net in which Shape feeds Resize", upsampler, "height=32..128/32 width=32..128/32"),
    "resizer": Demo("A quarter-size resize, a reshape and a matrix product", resizer, "side=112,224"),
}


def demo_file(name: str) -> Path:
    if name not in DEMOS:
        raise unknown("demo model", f"demo:{name}", [f"demo:{known}" for known in DEMOS])

    def build(folder: Path) -> None:
        graph = Graph()
        graph.save(*DEMOS[name].build(graph), folder / f"{name}.onnx")

    return cache.built("demos", (name, Path(__file__).read_bytes()), build) / f"{name}.onnx"
