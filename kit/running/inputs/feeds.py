"""What values each input gets. Values decide how much work a model does, so every guess is shown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kit.core.errors import InputError, unknown
from kit.core.runners.base import Recipe
from kit.core.wording import option

from .dimensions import addressable
from .graph import Input

FORMS = "ones, zeros, a range like 0..255, values like 0.667,1,0.8, length:DIMENSION, positions, or a .npy file"
NUMBER_WORDS = {"ones": "1", "true": "1", "zeros": "0", "false": "0"}
FEW_VALUES = 4  # an input with no more values than this holds parameters, not data

# Words in an input's name that hint at what it holds.
FACTOR_WORDS = re.compile("scale|speed|temperature|ratio|factor")
LENGTH_WORDS = re.compile(r"len(gth)?s?($|_)")
SAMPLE_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")


def recipes(inputs: Sequence[Input], overrides: dict[str, str], sampled: dict[str, Recipe]) -> list[Recipe]:
    input_names = [spec.name for spec in inputs]
    for name in overrides:
        if name not in input_names:
            raise unknown("input", name, input_names)

    chosen = []
    for spec in inputs:
        if spec.name in overrides:
            chosen.append(_override(spec, overrides[spec.name].strip(), inputs))
        elif spec.name in sampled:
            chosen.append(sampled[spec.name])
        else:
            chosen.append(_guess(spec, inputs))
    return chosen


def recipe(spec: Input, kind: str, args: Sequence[Any], why: str) -> Recipe:
    return {"name": spec.name, "dtype": spec.dtype, "kind": kind, "args": list(args), "why": why}


def _value_count(spec: Input) -> int | None:
    """How many values the input holds, or None if that depends on a free dimension."""
    count = 1
    for dim in spec.dims or ():
        if not isinstance(dim, int):
            return None
        count *= dim
    return count


def _has_few_values(spec: Input) -> bool:
    count = _value_count(spec)
    return count is not None and count <= FEW_VALUES


def _guess(spec: Input, inputs: Sequence[Input]) -> Recipe:
    name = spec.name.lower()
    if spec.dtype == "object":
        return recipe(spec, "text", [], "random words")
    if "mask" in name or spec.dtype == "bool":
        if "padding" in name or "pad_mask" in name:  # these mark what to leave out
            return recipe(spec, "constant", [0], "all zeros, to mask nothing")
        return recipe(spec, "constant", [1], "all ones, to mask nothing")
    if spec.dtype.startswith("float"):
        return _guess_floats(spec)
    return _guess_integers(spec, inputs)


def _guess_floats(spec: Input) -> Recipe:
    name = spec.name.lower()
    if name == "scales" and spec.dims == (3,):
        return recipe(spec, "constant", [0.667, 1, 0.8], "0.667, 1, 0.8: a VITS voice's usual noise, pace and rhythm")
    if _has_few_values(spec) and FACTOR_WORDS.search(name):
        return recipe(spec, "constant", [1], "ones, as it seems to be a factor")
    return recipe(spec, "uniform", [0, 1], "random, from 0 to 1")


def _guess_integers(spec: Input, inputs: Sequence[Input]) -> Recipe:
    name = spec.name.lower()
    rank = len(spec.dims or ())
    if spec.is_shape:
        raise InputError(
            f"The model reads {spec.name!r} as a shape. "
            f"Give its values, as in {option('feeds', {spec.name: '1,3,64,64'})}.",
            option="feeds",
        )
    if "position" in name and rank > 0:
        return recipe(spec, "positions", [], "0, 1, 2 and so on, as it seems to hold positions")
    if spec.table_rows:
        top = min(spec.table_rows - 1, int(np.iinfo(spec.dtype).max))
        return recipe(spec, "integers", [0, top], f"random, from 0 to {top:,}: it indexes a table of that size")
    if LENGTH_WORDS.search(name) and rank <= 1:
        measured = _measured(spec, inputs)
        if measured:
            return _length(spec, measured, inputs)
    if _has_few_values(spec) and name in SAMPLE_RATE_NAMES:
        return recipe(spec, "constant", [16000], "16000, as it seems to be a sample rate")
    if spec.dtype == "uint8":
        return recipe(spec, "integers", [0, 255], "random, from 0 to 255")
    if _has_few_values(spec):
        return recipe(spec, "constant", [1], "ones: the model does not say what it means")
    return recipe(spec, "integers", [0, 1], "random, 0 or 1: the model gives no bound")


def _measured(spec: Input, inputs: Sequence[Input]) -> str | None:
    """The dimension that a length input most likely measures: the last free one of the input with the nearest name."""
    namesakes = [other for other in inputs if spec.name.startswith(other.name)]  # `audio`, for `audio_length`
    for other in [*namesakes, *inputs]:
        dims = other.dims or ()
        for dim in reversed(dims[1:]):  # the first is the batch
            if isinstance(dim, str):
                return dim
    return None


def _length(spec: Input, dim: str, inputs: Sequence[Input]) -> Recipe:
    for input_number, other in enumerate(inputs):
        for position, known in enumerate(other.dims or ()):
            if dim in (known, f"{other.name}[{position}]"):
                return recipe(spec, "length", [input_number, position], f"the size of {dim}")
    raise unknown("dimension", dim, addressable(inputs))


def _override(spec: Input, text: str, inputs: Sequence[Input]) -> Recipe:
    why = f"{text}, as given"
    if text.endswith(".npy"):
        path = Path(text).expanduser().absolute()
        return recipe(spec, "array", [_checked_array(path, spec)], why)
    if spec.dtype == "object":
        return recipe(spec, "constant", [text], why)
    if text.startswith("length:"):
        return _length(spec, text.removeprefix("length:"), inputs)
    if text == "positions" and spec.dims:
        return recipe(spec, "positions", [], why)

    text = NUMBER_WORDS.get(text.lower(), text)
    if ".." in text:
        return _given_range(spec, text, why)
    return _given_values(spec, text, why)


def _given_range(spec: Input, text: str, why: str) -> Recipe:
    ends = _numbers(spec, text, "..")
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError(f"{text!r} is not a range for {spec.name!r}. Write LOW..HIGH.")
    if spec.dtype.startswith("float"):
        return recipe(spec, "uniform", ends, why)
    return recipe(spec, "integers", ends, why)


def _given_values(spec: Input, text: str, why: str) -> Recipe:
    """The values are repeated to fill the input."""
    values = _numbers(spec, text, ",")
    count = _value_count(spec)
    if count is not None and count % len(values) != 0:
        dims = list(spec.dims or ())
        raise InputError(f"{spec.name!r} has the shape {dims}, which {len(values)} values do not fill.")
    return recipe(spec, "constant", values, why)


def _numbers(spec: Input, text: str, separator: str) -> Sequence[float]:
    """The numbers in `text`, if the input can take them."""
    parts = text.split(separator)
    try:
        if spec.dtype.startswith("float"):
            return [float(part) for part in parts]
        integers = [int(part) for part in parts]
    except ValueError:
        raise InputError(f"{text!r} cannot fill the {spec.dtype} input {spec.name!r}. Give {FORMS}.") from None
    low, high = _integer_bounds(spec)
    if min(integers) < low or max(integers) > high:
        raise InputError(f"{spec.name!r} takes values from {low:,} to {high:,}, and was given {text}.")
    return integers


def _integer_bounds(spec: Input) -> tuple[int, int]:
    if spec.dtype == "bool":
        low, high = 0, 1
    else:
        limits = np.iinfo(spec.dtype)
        low, high = limits.min, limits.max
    if spec.table_rows:  # some runtimes read past the table without a word
        low = max(low, -spec.table_rows)
        high = min(high, spec.table_rows - 1)
    return low, high


def _checked_array(path: Path, spec: Input) -> str:
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path.name} cannot fill {spec.name!r} ({error}). Save the array with numpy.save.") from None
    return str(path)
