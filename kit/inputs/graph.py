"""What a model's file says of its inputs."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError

# Operators that move integers about without changing their values.
PASS_THROUGH = {"Cast", "Unsqueeze", "Squeeze", "Reshape", "Flatten", "Identity", "Transpose", "Slice", "Expand"}
# Operators that read one of their inputs, by position, as a shape.
SHAPE_OPERANDS = {"Reshape": 1, "Expand": 1, "Resize": 3, "ConstantOfShape": 0, "Tile": 1}
DTYPES = {"bool", "object", "float16", "float32", "float64"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    dims: tuple[int | str, ...] | None  # a size, or the name of a free dimension; None if even the rank is free
    table_rows: int | None = None  # its values index a table with this many rows
    is_shape: bool = False
    limits: Sequence[Sequence[int]] = ()  # the least and the most for each dimension, where the model has them
    resizable: bool = False  # the declared sizes are only defaults


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...] = ()
    external: tuple[str, ...] = ()


def name_dims(name: str, dims: list[int | str | None] | None) -> tuple[int | str, ...] | None:
    """A free dimension with no usable name is called by its place, such as `x[2]`."""

    def usable(dim: int | str | None) -> bool:
        return dim > 0 if isinstance(dim, int) else bool(dim and re.search(r"[^\W\d]", dim) and dim != "None")

    return None if dims is None else tuple(dim if dim and usable(dim) else f"{name}[{k}]" for k, dim in enumerate(dims))


def from_description(described: dict[str, Any]) -> Signature:
    """The signature of a model in a runtime's own format, as its runner described it."""
    return Signature(
        tuple(Input(**{**spec, "dims": name_dims(spec["name"], spec["dims"])}) for spec in described["inputs"])
    )


def external_files(path: Path) -> list[str]:
    return list(read_onnx(path).external)


def read_onnx(path: Path) -> Signature:
    status = path.stat()
    return _read_onnx(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(8)
def _read_onnx(path: Path, *_version: int) -> Signature:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, ValueError):
        model = onnx.ModelProto()
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise InputError(f"{path.name} is not a whole ONNX model: it is truncated, or another format. Export it again.")

    weights = {tensor.name: tensor for tensor in graph.initializer}
    weights.update({sparse.values.name: sparse.values for sparse in graph.sparse_initializer})
    consumers = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            weights[node.output[0]] = node.attribute[0].t
        for name in node.input:
            consumers[name].append(node)

    inputs = []
    for value in graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if tensor.elem_type else "not a tensor"
        if dtype not in DTYPES:
            raise InputError(f"The input {value.name!r} is {dtype}, which the kit cannot make. Use a workload file.")
        dims = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim] if tensor.HasField("shape") else None
        rows, is_shape = _uses(value.name, consumers, weights) if "int" in dtype else (None, False)
        inputs.append(Input(value.name, dtype, name_dims(value.name, dims), rows, is_shape))

    external = {entry.value for tensor in weights.values() for entry in tensor.external_data if entry.key == "location"}
    for location in external:
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InputError(f"{path.name} keeps weights outside its own folder, in {location}. Export it again.")
    return Signature(tuple(inputs), tuple(value.name for value in graph.output), tuple(sorted(external)))


def _uses(name: str, consumers: dict[str, list[Any]], weights: dict[str, Any]) -> tuple[int | None, bool]:
    """Follow an integer input to the tables that it indexes, and see whether it is read as a shape."""
    rows, is_shape, front = [], False, {name}
    for _ in range(8):
        following = set()
        for value in front:
            for node in consumers[value]:
                place = list(node.input).index(value)
                if node.op_type == "Gather" and place == 1 and node.input[0] in weights:
                    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
                    rows += list(weights[node.input[0]].dims)[axis:][:1]
                elif SHAPE_OPERANDS.get(node.op_type) == place:
                    is_shape = True
                elif node.op_type in PASS_THROUGH and place == 0:
                    following.add(node.output[0])
        front = following
    return min(rows, default=None), is_shape
