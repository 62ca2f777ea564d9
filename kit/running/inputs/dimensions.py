"""Which sizes each free dimension of a model takes: those that the user gave, and guesses for the rest."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from kit.core.errors import InputError, unknown
from kit.core.runners.base import UNBOUNDED, Dimension

from .graph import Input
from .shapes import Axis, parse_spec

Shape = dict[str, int]

# Names that the kit or an exporter made up. They say nothing of what a dimension means.
GENERATED = re.compile(r".*\[\d+\]|unk__\d+|DynamicDimension\.\d+|.*_dynamic_axes_\d+")
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
LONGEST_FORMULA = 200  # characters; names come from other people's files, and deep nesting can break the parser

# Words in a dimension's name that hint at what it means.
SEQUENCE_WORDS = re.compile("seq|len")
IMAGE_WORDS = re.compile("height|width")
AUDIO_WORDS = re.compile("sample|audio|wave")
NOT_BATCH_WORDS = re.compile("seq|len|time|height|width")
CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
IMAGE_RANK = 4  # batch, channels, height and width, with the channels second or last

# The sizes of a dimension that was given none.
BATCH_SIZES = "1..4"
BATCH_SIZES_ALONE = "1..16"  # where nothing else is free; four shapes are too few to show a cache
FEWEST_SIZES = 16
CHANNEL_SIZES = "3"
IMAGE_SIZES = "64..256/32"  # many detectors take only multiples of 32
AUDIO_SIZES = "8000..32000/800"  # from half a second to two, at 16 kHz
SEQUENCE_SIZES = "8..64"  # also for a dimension of unknown meaning


class Space:
    """Every shape that a run may use: the product of its axes."""

    def __init__(self, inputs: Sequence[Input], given: list[Axis]) -> None:
        self.inputs = _fit_ranks(inputs, given)
        self.guesses: list[str] = []
        self.chosen_sizes: list[str] = []
        bound = [self._bind(axis) for axis in given]
        self.axes = [axis for axis in bound if axis.names]
        self._follows: dict[str, str | ast.expr] = {}  # the name of another dimension, or a formula over others
        self._complete(_names_given_once(self.axes))
        self.size = math.prod(map(len, self.axes))

    def at(self, indices: Sequence[int]) -> Shape:
        """The shape made of one row of each axis."""
        shape: Shape = {}
        for axis, index in zip(self.axes, indices, strict=True):
            shape.update(zip(axis.names, axis.at(index), strict=True))
        return shape

    def nth(self, number: int) -> Shape:
        """Shapes are numbered as on an odometer: the last axis turns fastest."""
        indices = []
        for axis in reversed(self.axes):
            number, index = divmod(number, len(axis))
            indices.append(index)
        indices.reverse()
        return self.at(indices)

    def along(self, fraction: float) -> Shape:
        """The shape that far between the smallest and the largest, with all dimensions rising together."""
        indices = []
        for order in self.by_size:
            last = len(order) - 1
            indices.append(order[round(fraction * last)])
        return self.at(indices)

    @functools.cached_property
    def by_size(self) -> list[Sequence[int]]:
        """For each axis, its indices from the smallest to the largest."""
        return [_indices_by_size(axis) for axis in self.axes]

    def sizes(self) -> dict[str, Sequence[int]]:
        """The sizes of each dimension on its own, in rising order."""
        sizes: dict[str, Sequence[int]] = {}
        for axis, order in zip(self.axes, self.by_size, strict=True):
            for column, name in enumerate(axis.names):
                if isinstance(axis.rows, range):
                    sizes[name] = axis.rows
                else:
                    sizes[name] = sorted({axis.at(index)[column] for index in order})
        return sizes

    def concrete(self, shape: Shape) -> list[list[int]]:
        """The shape of each input."""
        shapes = []
        for spec in self.inputs:
            shapes.append([self._extent(dim, shape) for dim in spec.dims or ()])
        return shapes

    def _extent(self, dim: Dimension, shape: Shape) -> int:
        if isinstance(dim, int):
            return dim
        if dim in shape:
            return shape[dim]
        followed = self._follows[dim]
        if isinstance(followed, str):
            return self._extent(followed, shape)
        return max(0, self._evaluate(followed, shape))

    def _evaluate(self, formula: ast.expr, shape: Shape) -> int:
        """`_formula` lets through only names, whole numbers and the four operators."""
        if isinstance(formula, ast.Name):
            return self._extent(formula.id, shape)
        if not isinstance(formula, ast.BinOp):
            return ast.literal_eval(formula)
        left = self._evaluate(formula.left, shape)
        right = self._evaluate(formula.right, shape)
        if isinstance(formula.op, ast.FloorDiv) and right == 0:
            return 0
        return OPERATORS[type(formula.op)](left, right)

    def _bind(self, axis: Axis) -> Axis:
        """The axis with one column for each free dimension that it sets, under the model's name for it.

        A column for a fixed size, or a second one for the same dimension, is checked and then dropped.
        """
        known = addressable(self.inputs)
        if "sample" in axis.names:
            known.setdefault("sample", "sample")
        columns: dict[str, int] = {}
        for column, name in enumerate(axis.names):
            if name.startswith("[") and len(self.inputs) == 1:
                name = self.inputs[0].name + name
            if name not in known:
                raise self._no_such_dimension(name, known)
            dim = known[name]
            if isinstance(dim, int):
                _check_fixed(axis, column, name, dim)
            elif dim in columns:
                _check_shared(axis, column, name, dim, columns[dim])
            else:
                columns[dim] = column
        return _keep_columns(axis, columns)

    def _no_such_dimension(self, name: str, known: dict[str, Dimension]) -> InputError:
        free = free_dimensions(self.inputs)
        if not free:
            return InputError(f"The model has no free dimension, so {name} cannot be set. Drop the shapes.")
        if "[" in name:
            return unknown("dimension", name, known)
        return unknown("dimension", name, free)

    def _complete(self, given: set[str]) -> None:
        """Guess at each free dimension that has no sizes yet."""
        free = free_dimensions(self.inputs)
        for dim in free:
            if dim in given:
                continue
            formula = _formula(dim, free)
            leaders = [twin for twin in _twins(dim, self.inputs) if twin in given]
            if formula:
                self._follows[dim] = formula
                self.guesses.append(f"{dim} is worked out as {ast.unparse(formula)}.")
            elif leaders:
                leader = leaders[0]
                self._follows[dim] = leader
                self.guesses.append(f"{dim} is taken to equal {leader}. Give it a term of its own if it does not.")
            else:
                sizes = _default_sizes(dim, self.inputs)
                if sizes == BATCH_SIZES and len(free) == 1:
                    sizes = BATCH_SIZES_ALONE
                (parsed,) = parse_spec(f"x={sizes}")  # not under its own name, which may hold any sign
                self.axes.append(Axis((dim,), parsed.rows))
                self.chosen_sizes.append(f"{dim}={sizes}")
                given.add(dim)


def free_dimensions(inputs: Sequence[Input]) -> list[str]:
    names = []
    for spec in inputs:
        names += [dim for dim in spec.dims or () if isinstance(dim, str)]
    return list(dict.fromkeys(names))


def addressable(inputs: Sequence[Input]) -> dict[str, Dimension]:
    """Every name that a term or a column may use, and the dimension that it means."""
    known: dict[str, Dimension] = {dim: dim for dim in free_dimensions(inputs)}
    for spec in inputs:
        for position, dim in enumerate(spec.dims or ()):
            known[f"{spec.name}[{position}]"] = dim
    return known


def _names_given_once(axes: list[Axis]) -> set[str]:
    names = set()
    for axis in axes:
        for name in axis.names:
            if name in names:
                raise InputError(f"The dimension {name} is given twice. Keep one term for it.")
            names.add(name)
    return names


def _indices_by_size(axis: Axis) -> Sequence[int]:
    """The indices of its different rows, from the smallest row to the largest."""
    if isinstance(axis.rows, range):  # in order already, and maybe too long to list
        return range(len(axis))
    return sorted(axis.distinct_indices(), key=lambda index: math.prod(axis.at(index)))


def _check_fixed(axis: Axis, column: int, name: str, fixed: int) -> None:
    for index in range(len(axis)):
        extent = axis.at(index)[column]
        if extent != fixed:
            raise InputError(f"{name} is fixed at {fixed} in the model, so it cannot be {extent}.")


def _check_shared(axis: Axis, column: int, name: str, dim: str, first_column: int) -> None:
    for index in range(len(axis)):
        row = axis.at(index)
        if row[column] != row[first_column]:
            raise InputError(f"{name} is {row[column]}, but it is {dim}, which is {row[first_column]} elsewhere.")


def _keep_columns(axis: Axis, columns: dict[str, int]) -> Axis:
    """Only these columns of the axis, under these names."""
    if len(columns) == len(axis.names):
        return Axis(tuple(columns), axis.rows)
    if not columns:
        return Axis((), ())
    rows = []
    for index in range(len(axis)):
        row = axis.at(index)
        rows.append(tuple(row[column] for column in columns.values()))
    return Axis(tuple(columns), rows)


def _fit_ranks(inputs: Sequence[Input], given: list[Axis]) -> list[Input]:
    """The inputs, each with a known rank, and with every dimension free that the user may set and did."""
    ranks: dict[str, int] = {}
    named: set[str] = set()
    for axis in given:
        ranks.update(axis.ranks)
        named.update(axis.names)
    if "" in ranks and len(inputs) == 1:  # a model's only input needs no name
        ranks[inputs[0].name] = ranks.pop("")

    input_names = [spec.name for spec in inputs]
    for name in ranks:
        if name not in input_names:
            raise unknown("input", name, input_names)
    return [dataclasses.replace(spec, dims=_fitted_dims(spec, ranks.get(spec.name), named)) for spec in inputs]


def _fitted_dims(spec: Input, rank: int | None, named: set[str]) -> tuple[Dimension, ...]:
    """`rank` is that of the whole shape that the user gave for this input, if any."""
    if spec.dims is None:
        positions = [
            int(found[1]) for name in named if (found := re.fullmatch(rf"(?:{re.escape(spec.name)})?\[(\d)\]", name))
        ]
        if rank is None and positions:
            rank = max(positions) + 1
        if rank is None:
            raise InputError(
                f"The model gives no shape for {spec.name!r}. Give a whole one, like {spec.name}:1x3x64x64."
            )
        return tuple(f"{spec.name}[{position}]" for position in range(rank))

    dims = list(spec.dims)
    has_whole_shape = rank is not None
    if has_whole_shape and rank != len(dims):
        raise InputError(f"{spec.name!r} has {len(dims)} dimensions, {dims}, and was given {rank} sizes.")
    if spec.resizable:
        for position in range(len(dims)):
            name = f"{spec.name}[{position}]"
            if has_whole_shape or name in named:
                dims[position] = name
    return tuple(dims)


def _formula(dim: str, free: list[str]) -> ast.expr | None:
    """`past_sequence_length + 1` as a formula, if it is one over the model's other dimensions."""
    text = dim
    if text == "total_sequence_length":
        text = "past_sequence_length + 1"
    if text == "past_sequence_length + 1" and "sequence_length" in free:
        text = "past_sequence_length + sequence_length"  # exporters write 1, from the one token that they traced
    try:
        tree = ast.parse(text[:LONGEST_FORMULA].strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if isinstance(tree, ast.BinOp) and all(_fits_formula(node, free) for node in ast.walk(tree)):
        return tree
    return None


def _fits_formula(node: ast.AST, free: list[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in free and node.id != "total_sequence_length"  # which is a formula itself
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int)
    return isinstance(node, (ast.BinOp, ast.Load, *OPERATORS))


class Home(NamedTuple):
    """The first input that has a free dimension, and where in its shape."""

    spec: Input
    dims: tuple[Dimension, ...]
    position: int


def _home(dim: str, inputs: Sequence[Input]) -> Home:
    for spec in inputs:
        if spec.dims and dim in spec.dims:
            return Home(spec, spec.dims, spec.dims.index(dim))
    raise KeyError(dim)


def _twins(dim: str, inputs: Sequence[Input]) -> list[str]:
    """Unnamed dimensions of other inputs that are likely this one: the batch, or the same position in a like input."""
    home = _home(dim, inputs)
    twins = []
    for other in inputs:
        if other is home.spec or not other.dims:
            continue
        if home.position > 0 and _outline(other.dims) != _outline(home.dims):
            continue
        twin = other.dims[home.position]
        if isinstance(twin, int):
            continue
        if GENERATED.fullmatch(dim) or GENERATED.fullmatch(twin):
            twins.append(twin)
    return twins


def _outline(dims: tuple[Dimension, ...]) -> list[int | None]:
    """The fixed sizes, with None for each free one."""
    return [dim if isinstance(dim, int) else None for dim in dims]


def _default_sizes(dim: str, inputs: Sequence[Input]) -> str:
    """All that the model takes; or, where it sets no upper limit, the usual ones from its lower limit on."""
    home = _home(dim, inputs)
    usual = _usual_sizes(dim, home)
    if not home.spec.limits:
        return usual
    least, most = home.spec.limits[home.position]
    step = home.spec.steps[home.position] if home.spec.steps else 1
    if most >= UNBOUNDED:
        (guessed,) = parse_spec(f"x={usual}")
        if step == 1 and least <= guessed.at(0)[0]:
            return usual
        most = max(guessed.at(-1)[0], least + FEWEST_SIZES * step)
    return f"{least}..{most}/{step}".removesuffix("/1")


def _usual_sizes(dim: str, home: Home) -> str:
    name = dim.lower()
    if GENERATED.fullmatch(dim):
        name = ""
    if _is_batch(name, home):
        return BATCH_SIZES
    if _is_channels(name, home):
        return CHANNEL_SIZES

    is_sequence = SEQUENCE_WORDS.search(name)
    if _is_in_image(name, home):
        if is_sequence:  # a decoder's past keys, with few heads, have the outline of an image
            return SEQUENCE_SIZES
        return IMAGE_SIZES
    has_free_channels = len(home.dims) == IMAGE_RANK and isinstance(home.dims[1], str)
    if has_free_channels and not is_sequence:
        return IMAGE_SIZES
    if _is_audio(name, home):
        return AUDIO_SIZES
    return SEQUENCE_SIZES


def _is_batch(name: str, home: Home) -> bool:
    if "batch" in name:
        return True
    is_first_of_several = home.position == 0 and len(home.dims) > 1
    return is_first_of_several and not NOT_BATCH_WORDS.search(name)


def _is_channels(name: str, home: Home) -> bool:
    if len(home.dims) != IMAGE_RANK:
        return False
    if name:
        return "channel" in name
    channels_last = home.dims[-1] in CHANNEL_COUNTS
    return home.position == 1 and not channels_last


def _is_in_image(name: str, home: Home) -> bool:
    rank = len(home.dims)
    if rank >= IMAGE_RANK - 1 and IMAGE_WORDS.search(name):  # an image may come without its batch
        return True
    if rank != IMAGE_RANK:
        return False
    return home.dims[1] in CHANNEL_COUNTS or home.dims[-1] in CHANNEL_COUNTS


def _is_audio(name: str, home: Home) -> bool:
    if AUDIO_WORDS.search(name):
        return True
    return home.spec.dtype.startswith("float") and "input_values" in home.spec.name  # as in wav2vec 2.0
