"""Small ONNX models built by code, so that trying the kit needs no download. Their weights are random."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kit.core.errors import unknown
from kit.running import cache

Dims = list[int | str]

# Old enough for every release that the runners support.
OPSET = 11
IR_VERSION = 6

ONNX_FLOAT = 1  # the number of float32 in onnx.TensorProto
MASK_PENALTY = 1e4  # taken from the score of a masked token, so that softmax gives it no weight
KEYPOINT_BAR = 0.45  # how far a keypoint's score must lie from the mean towards the peak


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    name: str  # of its one output too
    attributes: dict[str, Any]


class Tensor(NamedTuple):
    """An input or the output of a network."""

    name: str
    dims: Dims
    dtype: str = "float32"


class Graph:
    """Just enough of a builder to write a network as calls. Each takes names of tensors, and returns one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, np.ndarray] = {}
        self.inputs: list[Tensor] = []
        self._random = np.random.default_rng(0)

    def input(self, name: str, dims: Dims, dtype: str = "float32") -> str:
        self.inputs.append(Tensor(name, dims, dtype))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(Node(kind, list(inputs), name, attributes))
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
        query = self.dense(x, width, width)
        key = self.dense(x, width, width)
        value = self.dense(x, width, width)
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 1]))
        scores = self.op("Mul", scores, self.constant(width**-0.5, "float32"))
        if bias:
            scores = self.op("Add", scores, bias)
        weights = self.op("Softmax", scores, axis=2)
        x = self.op("Add", x, self.op("MatMul", weights, value))

        hidden = self.op("Relu", self.dense(x, width, 2 * width))
        return self.op("Add", x, self.dense(hidden, 2 * width, width))

    def save(self, output: Tensor, path: Path) -> None:
        import onnx
        from onnx import helper, numpy_helper

        def value_info(tensor: Tensor) -> Any:
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            return helper.make_tensor_value_info(tensor.name, element_type, tensor.dims)

        nodes = [
            helper.make_node(node.kind, node.inputs, [node.name], node.name, **node.attributes) for node in self.nodes
        ]
        inputs = [value_info(tensor) for tensor in self.inputs]
        weights = [numpy_helper.from_array(values, name) for name, values in self.weights.items()]
        graph = helper.make_graph(nodes, path.stem, inputs, [value_info(output)], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        onnx.save(model, path)


def convnet(g: Graph) -> Tensor:
    x = g.input("image", ["batch_size", 3, "height", "width"])
    for inner, outer in ((3, 16), (16, 32), (32, 64)):
        x = g.op("Relu", g.conv(x, inner, outer, stride=2))
    pooled = g.op("Flatten", g.op("GlobalAveragePool", x))
    return Tensor(g.dense(pooled, 64, 10), ["batch_size", 10])


def transformer(g: Graph) -> Tensor:
    ids = g.input("input_ids", ["batch_size", "sequence_length"], "int64")
    mask = g.input("attention_mask", ["batch_size", "sequence_length"], "int64")
    mask = g.op("Cast", mask, to=ONNX_FLOAT)
    mask = g.op("Unsqueeze", mask, axes=[1])
    masked = g.op("Sub", mask, g.constant(1, "float32"))
    bias = g.op("Mul", masked, g.constant(MASK_PENALTY, "float32"))

    embeddings = g.random([1000, 64])
    x = g.op("Gather", embeddings, ids)
    x = g.attention(x, 64, bias)
    x = g.attention(x, 64, bias)
    return Tensor(x, ["batch_size", "sequence_length", 64])


def keypoints(g: Graph) -> Tensor:
    image = g.input("image", [1, 1, 96, 128])
    features = g.op("Relu", g.conv(image, 1, 32, stride=2))
    scores = g.op("Reshape", g.conv(features, 32, 1), g.constant([-1]))

    # A keypoint is a score that stands out from the rest, so their number depends on the picture.
    peak = g.op("ReduceMax", scores)
    mean = g.op("ReduceMean", scores)
    margin = g.op("Mul", g.op("Sub", peak, mean), g.constant(KEYPOINT_BAR, "float32"))
    stands_out = g.op("Greater", scores, g.op("Add", mean, margin))
    found = g.op("Reshape", g.op("NonZero", stands_out), g.constant([-1]))

    descriptors = g.op("Reshape", features, g.constant([1, 32, -1]))
    descriptors = g.op("Transpose", descriptors, perm=[0, 2, 1])
    x = g.op("Gather", descriptors, found, axis=1)
    x = g.attention(x, 32)
    x = g.attention(x, 32)
    return Tensor(x, [1, "keypoints", 32])


def upsampler(g: Graph) -> Tensor:
    image = g.input("image", [1, 3, "height", "width"])
    small = g.op("Relu", g.conv(image, 3, 8, stride=2))
    shape = g.op("Shape", image)
    height_and_width = g.op("Slice", shape, g.constant([2]), g.constant([4]), g.constant([0]))
    sizes = g.op("Concat", g.constant([1, 8]), height_and_width, axis=0)
    nothing = g.constant([], "float32")
    how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    large = g.op("Resize", small, nothing, nothing, sizes, **how)
    return Tensor(g.conv(large, 8, 3), [1, 3, "height", "width"])


def resizer(g: Graph) -> Tensor:
    image = g.input("image", [1, 3, "side", "side"])
    nothing = g.constant([], "float32")
    scales = g.constant([1, 1, 0.25, 0.25], "float32")
    small = g.op("Resize", image, nothing, scales, mode="linear")
    rows = g.op("Reshape", small, g.constant([14, -1]))
    columns = g.op("Transpose", rows, perm=[1, 0])
    return Tensor(g.op("MatMul", rows, columns), [14, 14])


class Demo(NamedTuple):
    about: str
    build: Callable[[Graph], Tensor]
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
        output = DEMOS[name].build(graph)
        graph.save(output, folder / f"{name}.onnx")

    source = Path(__file__).read_bytes()  # in the key, so that a changed demo is built again
    return cache.built("demos", (name, source), build) / f"{name}.onnx"
