"""Real inputs from a folder: images, or `.npz` files with one array for each input."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kit.core.errors import InputError, unknown
from kit.core.runners.base import Recipe
from kit.running import cache

from .dimensions import CHANNEL_COUNTS, IMAGE_RANK
from .feeds import recipe
from .graph import Input
from .shapes import Axis, column_names

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
LONGEST_SIDE = 2048  # images are kept unpacked, and the model's size is sampled from them


def sample_files(folder: str) -> list[Path]:
    directory = Path(folder).expanduser().absolute()
    if not directory.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds images or .npz files.")
    files = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    arrays = [path for path in files if path.suffix.lower() == ".npz"]
    if arrays:
        return arrays
    images = [path for path in files if path.suffix.lower() in IMAGES]
    if images:
        return images
    raise InputError(f"{folder} holds no .npz file and no image ({', '.join(IMAGES)}).")


def read_samples(folder: str, inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    """Recipes for the inputs that the samples fill, and an axis that picks the sample."""
    files = sample_files(folder)
    if files[0].suffix.lower() == ".npz":
        return _arrays(files, inputs)
    return _images(files, inputs)


def _arrays(files: list[Path], inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    """The axis has a row for each file: the shapes of its arrays, and then its number."""
    by_name = {spec.name: spec for spec in inputs}
    first_ranks: dict[str, int] = {}
    rows = []
    for number, path in enumerate(files):
        shapes = _array_shapes(path)
        for name in shapes:
            if name not in by_name:
                raise InputError(f"{path.name}: {unknown('input', name, by_name)}")
        ranks = {name: len(shape) for name, shape in shapes.items()}
        if number == 0:
            first_ranks = ranks
        if not ranks or ranks != first_ranks:
            raise InputError(f"{path.name} must hold the same arrays, of the same ranks, as {files[0].name}.")
        extents = itertools.chain.from_iterable(shapes.values())
        rows.append((*extents, number))

    paths = [str(path) for path in files]
    why = f"from {len(files):,} .npz files"
    filled = {name: recipe(by_name[name], "samples", paths, why) for name in first_ranks}
    names = (*column_names(first_ranks), "sample")
    return filled, Axis(names, rows, tuple(first_ranks.items()))


def _array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    try:
        with np.load(path) as sample:
            return {name: sample[name].shape for name in sorted(sample.files)}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read ({error}). Save plain arrays with numpy.savez.") from None


def _images(files: list[Path], inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    spec = _image_input(inputs)
    versions = [(path, path.stat().st_mtime_ns) for path in files]
    folder = cache.built("images", versions, lambda draft: _unpack(files, draft))
    unpacked = [str(folder / f"{number}.npy") for number in range(len(files))]

    filled = recipe(spec, "images", unpacked, f"from {len(files):,} images, resized to fit")
    dims = spec.dims or ()
    filled["channels_last"] = dims[-1] in CHANNEL_COUNTS and dims[-3] not in CHANNEL_COUNTS
    return {spec.name: filled}, Axis(("sample",), range(len(files)))


def _image_input(inputs: Sequence[Input]) -> Input:
    """The first input with the rank of an image, with or without a batch."""
    for spec in inputs:
        rank = len(spec.dims or ())
        if rank in (IMAGE_RANK - 1, IMAGE_RANK) and spec.dtype != "int64":
            return spec
    raise InputError("No input of the model looks like an image. Give the samples as .npz files.")


def _unpack(files: list[Path], folder: Path) -> None:
    """Save each image as an array, which the worker can read with numpy alone."""
    from PIL import Image

    for number, path in enumerate(files):
        try:
            with Image.open(path) as opened:
                image = opened.convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path.name} cannot be read as an image ({error}). Take it out.") from None
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        np.save(folder / f"{number}.npy", np.asarray(image))
