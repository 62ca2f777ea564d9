"""Input arrays from a feed's recipe. Reproducer scripts carry a copy of this file, so it uses numpy alone."""

from __future__ import annotations

from typing import Any

import numpy as np


def make_feeds(recipes: list[dict[str, Any]], shapes: list[list[int]], number: int, seed: int) -> dict[str, np.ndarray]:
    """New arrays every time, as a server gets them. An equal `number` and equal shapes give equal values."""
    random = np.random.default_rng([seed, number])
    feeds = {}
    values: Any
    for recipe, shape in zip(recipes, shapes):
        kind, args, dtype = recipe["kind"], recipe["args"], np.dtype(recipe["dtype"])
        if kind == "uniform":
            values = random.random(shape, np.float32)
            if list(args) != [0, 1]:
                values = values * (args[1] - args[0]) + args[0]
        elif kind == "integers":
            values = random.integers(args[0], args[1], shape, endpoint=True)
        elif kind == "constant":
            values = np.resize(np.array(args, dtype), shape) if len(args) > 1 else np.full(shape, args[0], dtype)
        elif kind == "length":
            values = np.full(shape, shapes[args[0]][args[1]])
        elif kind == "positions":
            values = np.broadcast_to(np.arange(shape[-1]), shape).copy()
        elif kind == "text":
            words = [f"word{n}" for n in random.integers(0, 10_000, int(np.prod(shape)))]
            values = np.array(words, object).reshape(shape)
        elif kind == "array":
            values = np.resize(np.load(args[0]), shape)
        elif kind == "samples":
            with np.load(args[number % len(args)]) as sample:
                values = sample[recipe["name"]]
        else:
            values = fit_image(np.load(args[number % len(args)]), shape, recipe["channels_last"], dtype)
        feeds[recipe["name"]] = np.asarray(values, dtype, order="C")
    return feeds


def fit_image(pixels: np.ndarray, shape: list[int], channels_last: bool, dtype: np.dtype) -> np.ndarray:
    """An RGB image at the model's size and layout, by nearest neighbour. Floats run from 0 to 1."""
    height, width, channels = shape[-3:] if channels_last else (shape[-2], shape[-1], shape[-3])
    rows, columns = np.arange(height) * pixels.shape[0] // height, np.arange(width) * pixels.shape[1] // width
    image = pixels[rows][:, columns].astype(np.float32)
    image = image.mean(2, keepdims=True) if channels == 1 else image[:, :, np.arange(channels) % 3]
    if dtype.kind == "f":
        image /= 255
    return np.broadcast_to(image if channels_last else image.transpose(2, 0, 1), shape).copy()
