"""Input arrays from a feed's recipe.

Reproducer scripts carry a copy of `make_feeds`, so it uses numpy alone and no other name from this file. The one
exception is `fit_image`, since a reproducer feeds noise in place of images.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# numpy keeps so many freed buffers of each size below this one, to use them again (its alloc.c).
KEPT_OF_EACH_SIZE = 7
SMALL_BUFFER = 1024
FLOAT32_BYTES = 4  # what most outputs are made of, and the random numbers of any float input


def make_feeds(
    recipes: Sequence[Mapping[str, Any]], shapes: list[list[int]], number: int, seed: int
) -> dict[str, np.ndarray]:
    """New arrays every time, as a server gets them. An equal `number` and equal shapes give equal values."""
    random = np.random.default_rng([seed, number])
    feeds = {}
    values: Any
    for recipe, shape in zip(recipes, shapes):
        kind = recipe["kind"]
        args = recipe["args"]
        dtype = np.dtype(recipe["dtype"])
        if kind == "uniform":
            low, high = args
            values = random.random(shape, np.float32)
            if (low, high) != (0, 1):
                values = values * (high - low) + low
        elif kind == "integers":
            low, high = args
            values = random.integers(low, high, shape, endpoint=True)
        elif kind == "constant" and len(args) > 1:
            values = np.resize(np.array(args, dtype), shape)
        elif kind == "constant":
            values = np.full(shape, args[0], dtype)
        elif kind == "length":
            input_number, position = args
            values = np.full(shape, shapes[input_number][position])
        elif kind == "positions":
            values = np.broadcast_to(np.arange(shape[-1]), shape).copy()
        elif kind == "text":
            vocabulary = 10_000
            count = int(np.prod(shape))
            words = [f"word{n}" for n in random.integers(0, vocabulary, count)]
            values = np.array(words, object).reshape(shape)
        elif kind == "array":
            values = np.resize(np.load(args[0]), shape)
        elif kind == "samples":
            path = args[number % len(args)]
            with np.load(path) as sample:
                values = sample[recipe["name"]]
        else:  # images
            path = args[number % len(args)]
            values = fit_image(np.load(path), shape, recipe["channels_last"], dtype)
        feeds[recipe["name"]] = np.asarray(values, dtype, order="C")
    return feeds


def fit_image(pixels: np.ndarray, shape: list[int], channels_last: bool, dtype: np.dtype) -> np.ndarray:
    """An RGB image at the model's size and layout, by nearest neighbour. Floats run from 0 to 1."""
    if channels_last:
        height, width, channels = shape[-3:]
    else:
        channels, height, width = shape[-3:]
    rows = np.arange(height) * pixels.shape[0] // height
    columns = np.arange(width) * pixels.shape[1] // width
    image = pixels[rows][:, columns].astype(np.float32)
    if channels == 1:
        image = image.mean(2, keepdims=True)
    else:
        colours = np.arange(channels) % 3  # a fourth channel starts again at red
        image = image[:, :, colours]
    if dtype.kind == "f":
        image /= 255
    if not channels_last:
        image = image.transpose(2, 0, 1)
    return np.broadcast_to(image, shape).copy()


def fill_numpys_cache(recipes: Sequence[Mapping[str, Any]]) -> None:
    """Or each new size of a small input would add to it, which looks like a runtime's cache of shapes."""
    element = min([FLOAT32_BYTES, *(np.dtype(recipe["dtype"]).itemsize for recipe in recipes)])
    for size in range(element, SMALL_BUFFER, element):
        buffers = [np.zeros(size, np.uint8) for _ in range(KEPT_OF_EACH_SIZE)]
        buffers.clear()
