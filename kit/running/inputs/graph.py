"""What a model's file says of its inputs."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kit.core.errors import InputError
from kit.core.runners.base import Description, Dimension

# Operators that move integers about without changing their values.
PASS_THROUGH = {"Cast", "Unsqueeze", "Squeeze", "Reshape", "Flatten", "Identity", "Transpose", "Slice", "Expand"}
# Operators that read one of their inputs, by position, as a shape.
SHAPE_OPERANDS = {"Reshape": 1, "Expand": 1, "Resize": 3, "ConstantOfShape": 0, "Tile": 1}
MOST_HOPS = 8  # operators to follow an input through; exporters put only a few between it and its use
DTYPES = {
    "bool", "object", "float16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
}  # fmt: skip
HOLD_TENSORS = {"GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "SparseTensorProto", "TensorProto"}
LETTER = re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    dims: tuple[Dimension, ...] | None  # None if even the rank is free
    table_rows: int | None = None  # its values index a table with this many rows
    is_shape: bool = False
    limits: Sequence[Sequence[int]] = ()  # the least and the most for each dimension, where the model has them
    resizable: bool = False  # the declared sizes are only defaults
    steps: Sequence[int] = ()  # between the sizes of each dimension, from the least on


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...] = ()
    external: tuple[str, ...] = ()


class Uses(NamedTuple):
    """What a model does with the values of an integer input."""

    table_rows: int | None = None
    is_shape: bool = False


def name_dims(name: str, dims: Sequence[Dimension | None] | None) -> tuple[Dimension, ...] | None:
    """A free dimension with no usable name is called by its position, such as `x[2]`."""
    if dims is None:
        return None
    named = []
    for position, dim in enumerate(dims):
        if dim is None or not _is_usable(dim):
            dim = f"{name}[{position}]"
        named.append(dim)
    return tuple(named)


def _is_usable(dim: Dimension) -> bool:
    """Exporters also write a free dimension as 0, -1, "?" or "None"."""
    if isinstance(dim, int):
        return dim > 0
    return dim != "None" and LETTER.search(dim) is not None


def from_description(described: Description) -> Signature:
    """The signature of a model in a runtime's own format, as its runner described it."""
    inputs = [
        Input(
            spec["name"],
            spec["dtype"],
            name_dims(spec["name"], spec["dims"]),
            table_rows=spec.get("table_rows"),
            steps=spec.get("steps", ()),
            is_shape=spec.get("is_shape", False),
            limits=spec.get("limits", ()),
            resizable=spec.get("resizable", False),
        )
        for spec in described["inputs"]
    ]
    return Signature(tuple(inputs))


def external_files(path: Path) -> list[str]:
    return list(read_onnx(path).external)


def read_onnx(path: Path) -> Signature:
    status = path.stat()
    return _read_onnx(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(8)
def _read_onnx(path: Path, *_version: int) -> Signature:
    """`_version` is only a key for the cache, so that a changed file is read again."""
    model = _load(path)
    graph = model.graph
    weights = _weights(graph)
    consumers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            consumers[name].append(node)

    inputs = tuple(_input(value, consumers, weights) for value in graph.input if value.name not in weights)
    outputs = tuple(value.name for value in graph.output)
    return Signature(inputs, outputs, _weight_files(_tensors(model), path))


def _load(path: Path) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, ValueError):
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path.name} is not a whole ONNX model: it is truncated, or another format. Export it again.")
    return model


def _weights(graph: Any) -> dict[str, Any]:
    """The tensors whose values are part of the model, by name."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        weights[sparse.values.name] = sparse.values
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            weights[node.output[0]] = node.attribute[0].t
    return weights


def _tensors(message: Any) -> Iterator[Any]:
    """All of them, wherever they lie: in the branches of an If, the body of a Loop, a function or an attribute."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name in HOLD_TENSORS:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors(part)


def _weight_files(tensors: Iterable[Any], path: Path) -> tuple[str, ...]:
    locations: set[str] = set()
    for tensor in tensors:
        locations.update(entry.value for entry in tensor.external_data if entry.key == "location")
    files = tuple(sorted(locations))
    for file in files:
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise InputError(f"{path.name} keeps weights outside its own folder, in {file}. Export it again.")
    return files


def _input(value: Any, consumers: dict[str, list[Any]], weights: dict[str, Any]) -> Input:
    import onnx

    tensor = value.type.tensor_type
    dtype = "not a tensor"
    if tensor.elem_type:
        dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    if dtype not in DTYPES:
        raise InputError(f"The input {value.name!r} is {dtype}, which the kit cannot make. Use a workload file.")

    dims = None
    if tensor.HasField("shape"):
        dims = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    uses = Uses()
    if "int" in dtype:
        uses = _uses(value.name, consumers, weights)
    return Input(value.name, dtype, name_dims(value.name, dims), uses.table_rows, uses.is_shape)


def _uses(name: str, consumers: dict[str, list[Any]], weights: dict[str, Any]) -> Uses:
    """Follow an integer input to the tables that it indexes, and see whether it is read as a shape."""
    table_rows = []
    is_shape = False
    reached = {name}
    for _ in range(MOST_HOPS):
        following = set()
        for value in reached:
            for node in consumers[value]:
                operand = list(node.input).index(value)
                if node.op_type == "Gather" and operand == 1 and node.input[0] in weights:
                    rows = _gathered_rows(node, weights[node.input[0]])
                    if rows is not None:
                        table_rows.append(rows)
                elif SHAPE_OPERANDS.get(node.op_type) == operand:
                    is_shape = True
                elif node.op_type in PASS_THROUGH and operand == 0:
                    following.add(node.output[0])
        reached = following
    return Uses(min(table_rows, default=None), is_shape)


def _gathered_rows(node: Any, table: Any) -> int | None:
    """The size of the table along the axis that this Gather node indexes, if it has that axis."""
    axis = 0
    for attribute in node.attribute:
        if attribute.name == "axis":
            axis = attribute.i
            break
    from_axis_on = list(table.dims)[axis:]
    if not from_axis_on:
        return None
    return from_axis_on[0]
