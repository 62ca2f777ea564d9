"""Which sizes each free dimension of a model takes: those that the user gave, and guesses for the rest."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

from ..errors import InputError, unknown
from .graph import Input
from .shapes import Axis, parse_spec

Shape = dict[str, int]
GENERATED = re.compile(r".*\[\d+\]|unk__\d+|DynamicDimension\.\d+|.*_dynamic_axes_\d+")
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


class Space:
    """Every shape that a run may use: the product of its axes."""

    def __init__(self, inputs: Sequence[Input], given: list[Axis]) -> None:
        self.inputs = _fit_ranks(inputs, given)
        self.guesses: list[str] = []
        self.axes = [axis for axis in map(self._bind, given) if axis.names]
        names = [name for axis in self.axes for name in axis.names]
        for name in {name for name in names if names.count(name) > 1}:
            raise InputError(f"The dimension {name} is given twice. Keep one term for it.")
        self._follows: dict[str, Any] = {}  # the name of another dimension, or a formula over others
        self._complete(set(names))
        self.size = math.prod(map(len, self.axes))

    def at(self, indices: Sequence[int]) -> Shape:
        return {
            n: v
            for axis, k in zip(self.axes, indices, strict=True)
            for n, v in zip(axis.names, axis.at(k), strict=True)
        }

    def nth(self, number: int) -> Shape:
        indices = []
        for axis in reversed(self.axes):
            number, index = divmod(number, len(axis))
            indices.append(index)
        return self.at(indices[::-1])

    def along(self, fraction: float) -> Shape:
        """The shape that far between the smallest and the largest, with all dimensions rising together."""
        return self.at([order[round(fraction * (len(order) - 1))] for order in self._by_size])

    @functools.cached_property
    def _by_size(self) -> list[Sequence[int]]:
        return [
            range(len(axis))
            if isinstance(axis.rows, range)
            else sorted({axis.at(k): k for k in range(len(axis))}.values(), key=lambda k: math.prod(axis.at(k)))
            for axis in self.axes
        ]

    def sizes(self) -> dict[str, Sequence[int]]:
        """The sizes of each dimension on its own, in rising order."""
        return {
            name: axis.rows if isinstance(axis.rows, range) else sorted({axis.at(k)[place] for k in order})
            for axis, order in zip(self.axes, self._by_size, strict=True)
            for place, name in enumerate(axis.names)
        }

    def concrete(self, shape: Shape) -> list[list[int]]:
        """The shape of each input."""
        return [[self._extent(dim, shape) for dim in spec.dims or ()] for spec in self.inputs]

    def _extent(self, dim: Any, shape: Shape) -> int:
        if isinstance(dim, int):
            return dim
        if isinstance(dim, str):
            return shape[dim] if dim in shape else max(0, self._extent(self._follows[dim], shape))
        if isinstance(dim, ast.BinOp):
            left, right = self._extent(dim.left, shape), self._extent(dim.right, shape)
            return OPERATORS[type(dim.op)](left, right) if right or not isinstance(dim.op, ast.FloorDiv) else 0
        return self._extent(dim.id if isinstance(dim, ast.Name) else dim.value, shape)

    def _bind(self, axis: Axis) -> Axis:
        """Rename `x[2]` to the dimension in that place, and check sizes that are fixed or shared."""
        known, places = addressable(self.inputs), dict[str, int]()
        if "sample" in axis.names:
            known.setdefault("sample", "sample")
        for place, name in enumerate(axis.names):
            name = f"{self.inputs[0].name}{name}" if name.startswith("[") and len(self.inputs) == 1 else name
            if name not in known:
                free = free_dimensions(self.inputs)
                if not free:
                    raise InputError(f"The model has no free dimension, so {name} cannot be set. Drop the shapes.")
                raise unknown("dimension", name, known if "[" in name else free)
            dim = known[name]
            if isinstance(dim, str) and dim not in places:
                places[dim] = place
                continue
            for row in map(axis.at, range(len(axis))):
                if isinstance(dim, int) and row[place] != dim:
                    raise InputError(f"{name} is fixed at {dim} in the model, so it cannot be {row[place]}.")
                if isinstance(dim, str) and row[place] != row[places[dim]]:
                    raise InputError(f"{name} is {row[place]}, but it is {dim}, which is {row[places[dim]]} elsewhere.")
        if len(places) == len(axis.names):
            return Axis(tuple(places), axis.rows)
        if not places:
            return Axis((), ())
        return Axis(tuple(places), [tuple(axis.at(k)[place] for place in places.values()) for k in range(len(axis))])

    def _complete(self, given: set[str]) -> None:
        free = free_dimensions(self.inputs)
        for dim in free:
            if dim in given:
                continue
            formula = _formula(dim, free)
            twins = _twins(dim, self.inputs)
            leader = next((twin for twin in twins if twin in given), None)
            if formula:
                self._follows[dim] = formula
                self.guesses.append(f"{dim} is worked out as {ast.unparse(formula)}.")
            elif leader:
                self._follows[dim] = leader
                self.guesses.append(f"{dim} is taken to equal {leader}. Give it a term of its own if it does not.")
            else:
                sizes = _default_sizes(dim, self.inputs)
                self.axes.append(dataclasses.replace(parse_spec(f"x={sizes}")[0], names=(dim,)))
                self.guesses.append(f"{dim}={sizes} was chosen, as no sizes were given for it.")
                given.add(dim)


def free_dimensions(inputs: Sequence[Input]) -> list[str]:
    return list(dict.fromkeys(dim for spec in inputs for dim in spec.dims or () if isinstance(dim, str)))


def addressable(inputs: Sequence[Input]) -> dict[str, int | str]:
    """Every name that a term or a column may use, and the dimension that it means."""
    places = {f"{spec.name}[{k}]": dim for spec in inputs for k, dim in enumerate(spec.dims or ())}
    return {**{dim: dim for dim in free_dimensions(inputs)}, **places}


def _fit_ranks(inputs: Sequence[Input], given: list[Axis]) -> list[Input]:
    ranks = {name: rank for axis in given for name, rank in axis.ranks}
    if "" in ranks and len(inputs) == 1:
        ranks[inputs[0].name] = ranks.pop("")
    for name in ranks.keys() - {spec.name for spec in inputs}:
        raise unknown("input", name, [spec.name for spec in inputs])
    named = {name for axis in given for name in axis.names}
    fitted = []
    for spec in inputs:
        dims = spec.dims
        if dims is None and spec.name not in ranks:
            raise InputError(
                f"The model gives no shape for {spec.name!r}. Give a whole one, like {spec.name}:1x3x64x64."
            )
        rank = ranks.get(spec.name, len(dims or ()))
        if dims is not None and rank != len(dims):
            raise InputError(f"{spec.name!r} has {len(dims)} dimensions, {list(dims)}, and was given {rank} sizes.")
        places = [f"{spec.name}[{k}]" for k in range(rank)]
        dims = tuple(
            place if dims is None or (spec.resizable and (place in named or spec.name in ranks)) else dims[k]
            for k, place in enumerate(places)
        )
        fitted.append(dataclasses.replace(spec, dims=dims))
    return fitted


def _formula(dim: str, free: list[str]) -> ast.expr | None:
    """`past_sequence_length + 1` as a formula, if it is one over the model's other dimensions."""
    if dim == "total_sequence_length":
        dim = "past_sequence_length + " + ("sequence_length" if "sequence_length" in free else "1")
    if dim == "past_sequence_length + 1" and "sequence_length" in free:
        dim = "past_sequence_length + sequence_length"  # exporters write 1, from the one token that they traced
    try:
        tree = ast.parse(dim[:200].strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        known = isinstance(node, ast.Name) and node.id in free and node.id != "total_sequence_length"
        whole = isinstance(node, ast.Constant) and isinstance(node.value, int)
        if not (known or whole or isinstance(node, (ast.BinOp, ast.Load, *OPERATORS))):
            return None
    return tree if isinstance(tree, ast.BinOp) else None


def _home(dim: str, inputs: Sequence[Input]) -> tuple[Input, tuple[int | str, ...], int]:
    return next((spec, spec.dims, spec.dims.index(dim)) for spec in inputs if spec.dims and dim in spec.dims)


def _twins(dim: str, inputs: Sequence[Input]) -> list[str]:
    """Unnamed dimensions of other inputs that are likely this one: the batch, or the same place in a like input."""
    spec, dims, axis = _home(dim, inputs)

    def outline(dims: tuple[int | str, ...]) -> list[int]:
        return [extent if isinstance(extent, int) else -1 for extent in dims]

    return [
        twin
        for other in inputs
        if other is not spec and other.dims and (axis == 0 or outline(other.dims) == outline(dims))
        if isinstance(twin := other.dims[axis], str) and (GENERATED.fullmatch(dim) or GENERATED.fullmatch(twin))
    ]


def _default_sizes(dim: str, inputs: Sequence[Input]) -> str:
    spec, dims, axis = _home(dim, inputs)
    if spec.limits:
        return "{}..{}".format(*spec.limits[axis])
    name = "" if GENERATED.fullmatch(dim) else dim.lower()
    if "batch" in name or (axis == 0 and len(dims) > 1 and not re.search("seq|len|time|height|width", name)):
        return "1..4"
    if len(dims) == 4 and ("channel" in name or (axis == 1 and not name and dims[3] not in (1, 3, 4))):
        return "3"
    if len(dims) >= 3 and re.search("height|width", name) or len(dims) == 4 and {dims[1], dims[3]} & {1, 3, 4}:
        return "8..64" if re.search("seq|len", name) else "64..256/32"  # many detectors take only multiples of 32
    if len(dims) == 4 and isinstance(dims[1], str) and not re.search("seq|len", name):
        return "64..256/32"
    if re.search("sample|audio|wave", name) or (spec.dtype.startswith("float") and "input_values" in spec.name):
        return "8000..32000/800"
    return "8..64"
