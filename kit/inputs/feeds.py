"""What values each input gets. Values decide how much work a model does, so every guess is shown."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, unknown
from .dimensions import addressable
from .graph import Input

Recipe = dict[str, Any]  # what kit.worker.arrays makes an array from, and the reason in words
FORMS = "ones, zeros, a range like 0..255, values like 0.667,1,0.8, length:DIMENSION, positions, or a .npy file"


def recipes(inputs: Sequence[Input], overrides: dict[str, str], sampled: dict[str, Recipe]) -> list[Recipe]:
    for name in overrides.keys() - {spec.name for spec in inputs}:
        raise unknown("input", name, [spec.name for spec in inputs])
    return [
        _override(spec, overrides[spec.name].strip(), inputs)
        if spec.name in overrides
        else sampled.get(spec.name) or _guess(spec, inputs)
        for spec in inputs
    ]


def recipe(spec: Input, kind: str, args: Sequence[Any], why: str) -> Recipe:
    return {"name": spec.name, "dtype": spec.dtype, "kind": kind, "args": list(args), "why": why}


def _guess(spec: Input, inputs: Sequence[Input]) -> Recipe:
    name, dims = spec.name.lower(), spec.dims or ()
    few = all(isinstance(dim, int) for dim in dims) and math.prod(map(int, dims)) <= 4
    if spec.dtype == "object":
        return recipe(spec, "text", [], "random words")
    if "mask" in name or spec.dtype == "bool":
        padding = "padding" in name or "pad_mask" in name  # these mark what to leave out
        return recipe(spec, "constant", [int(not padding)], f"all {'zeros' if padding else 'ones'}, to mask nothing")
    if spec.dtype.startswith("float"):
        if name == "scales" and dims == (3,):
            return recipe(
                spec, "constant", [0.667, 1, 0.8], "0.667, 1, 0.8: a VITS voice's usual noise, pace and rhythm"
            )
        if few and re.search("scale|speed|temperature|ratio|factor", name):
            return recipe(spec, "constant", [1], "ones, as it seems to be a factor")
        return recipe(spec, "uniform", [0, 1], "random, from 0 to 1")
    if spec.is_shape:
        raise InputError(
            f"The model reads {spec.name!r} as a shape. Give its values, as in --feed {spec.name}=1,3,64,64."
        )
    if "position" in name and dims:
        return recipe(spec, "positions", [], "0, 1, 2 and so on, as it seems to hold positions")
    if spec.table_rows:
        top = min(spec.table_rows - 1, int(np.iinfo(spec.dtype).max))
        return recipe(spec, "integers", [0, top], f"random, from 0 to {top:,}: it indexes a table of that size")
    if re.search(r"len(gth)?s?($|_)", name) and len(dims) <= 1 and (measured := _measured(spec, inputs)):
        return _length(spec, measured, inputs)
    if few and name in ("sr", "sample_rate", "sampling_rate"):
        return recipe(spec, "constant", [16000], "16000, as it seems to be a sample rate")
    if spec.dtype == "uint8":
        return recipe(spec, "integers", [0, 255], "random, from 0 to 255")
    if few:
        return recipe(spec, "constant", [1], "ones: the model does not say what it means")
    return recipe(spec, "integers", [0, 1], "random, 0 or 1: the model gives no bound")


def _measured(spec: Input, inputs: Sequence[Input]) -> str | None:
    """The dimension that a length input most likely measures: the last free one of the input with the nearest name."""
    others = [other for other in inputs if any(isinstance(dim, str) for dim in (other.dims or ())[1:])]
    others.sort(key=lambda other: not spec.name.startswith(other.name))
    return next((dim for other in others for dim in (other.dims or ())[:0:-1] if isinstance(dim, str)), None)


def _length(spec: Input, dim: str, inputs: Sequence[Input]) -> Recipe:
    for k, other in enumerate(inputs):
        for axis, known in enumerate(other.dims or ()):
            if dim in (known, f"{other.name}[{axis}]"):
                return recipe(spec, "length", [k, axis], f"the size of {dim}")
    raise unknown("dimension", dim, addressable(inputs))


def _override(spec: Input, text: str, inputs: Sequence[Input]) -> Recipe:
    given = f"{text}, as given"
    if text.endswith(".npy"):
        return recipe(spec, "array", [_checked_array(Path(text).expanduser().absolute(), spec)], given)
    if spec.dtype == "object":
        return recipe(spec, "constant", [text], given)
    if text.startswith("length:"):
        return _length(spec, text.removeprefix("length:"), inputs)
    if text == "positions" and spec.dims:
        return recipe(spec, "positions", [], given)
    text = {"ones": "1", "true": "1", "zeros": "0", "false": "0"}.get(text.lower(), text)
    floating = spec.dtype.startswith("float")
    try:
        numbers = [float(part) if floating else int(part) for part in text.split(".." if ".." in text else ",")]
    except ValueError:
        raise InputError(f"{text!r} cannot fill the {spec.dtype} input {spec.name!r}. Give {FORMS}.") from None
    if not floating:
        low, high = (0, 1) if spec.dtype == "bool" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        if spec.table_rows:  # some runtimes read past the table without a word
            low, high = max(low, -spec.table_rows), min(high, spec.table_rows - 1)
        if min(numbers) < low or max(numbers) > high:
            raise InputError(f"{spec.name!r} takes values from {low:,} to {high:,}, and was given {text}.")
    if ".." in text:
        if len(numbers) != 2 or numbers[0] > numbers[1]:
            raise InputError(f"{text!r} is not a range for {spec.name!r}. Write LOW..HIGH.")
        return recipe(spec, "uniform" if floating else "integers", numbers, given)
    dims = spec.dims or ()
    if len(numbers) > 1 and all(isinstance(dim, int) for dim in dims) and math.prod(map(int, dims)) % len(numbers):
        raise InputError(f"{spec.name!r} has the shape {list(dims)}, which {len(numbers)} values do not fill.")
    return recipe(spec, "constant", numbers, given)


def _checked_array(path: Path, spec: Input) -> str:
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path.name} cannot fill {spec.name!r} ({error}). Save the array with numpy.save.") from None
    return str(path)
