"""Real inputs from a folder: images, or `.npz` files with one array for each input."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import cache
from ..errors import InputError, unknown
from .feeds import Recipe, recipe
from .graph import Input
from .shapes import Axis

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
LONGEST_SIDE = 2048  # images are kept unpacked, and the model's size is sampled from them


def sample_files(folder: str) -> list[Path]:
    place = Path(folder).expanduser().absolute()
    if not place.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds images or .npz files.")
    files = sorted(path for path in place.iterdir() if not path.name.startswith("."))
    chosen = [p for p in files if p.suffix.lower() == ".npz"] or [p for p in files if p.suffix.lower() in IMAGES]
    if not chosen:
        raise InputError(f"{folder} holds no .npz file and no image ({', '.join(IMAGES)}).")
    return chosen


def read_samples(folder: str, inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    """Recipes for the inputs that the samples fill, and an axis that picks the sample."""
    files = sample_files(folder)
    return _arrays(files, inputs) if files[0].suffix.lower() == ".npz" else _images(files, inputs)


def _arrays(files: list[Path], inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    by_name, rows = {spec.name: spec for spec in inputs}, []
    ranks: dict[str, int] = {}
    for number, path in enumerate(files):
        try:
            with np.load(path) as sample:
                shapes = {name: sample[name].shape for name in sorted(sample.files)}
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"{path.name} cannot be read ({error}). Save plain arrays with numpy.savez.") from None
        for name in shapes.keys() - by_name.keys():
            raise InputError(f"{path.name}: {unknown('input', name, by_name)}")
        ranks = ranks or {name: len(shape) for name, shape in shapes.items()}
        if not shapes or ranks != {name: len(shape) for name, shape in shapes.items()}:
            raise InputError(f"{path.name} must hold the same arrays, of the same ranks, as {files[0].name}.")
        rows.append((*(extent for shape in shapes.values() for extent in shape), number))
    names = (*(f"{name}[{k}]" for name, rank in ranks.items() for k in range(rank)), "sample")
    why = f"from {len(files):,} .npz files"
    filled = {name: recipe(by_name[name], "samples", list(map(str, files)), why) for name in ranks}
    return filled, Axis(names, rows, tuple(ranks.items()))


def _images(files: list[Path], inputs: Sequence[Input]) -> tuple[dict[str, Recipe], Axis]:
    from PIL import Image

    def unpack(folder: Path) -> None:
        for number, path in enumerate(files):
            try:
                with Image.open(path) as opened:
                    image = opened.convert("RGB")
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                raise InputError(f"{path.name} cannot be read as an image ({error}). Take it out.") from None
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            np.save(folder / f"{number}.npy", np.asarray(image))

    spec = next((spec for spec in inputs if len(spec.dims or ()) in (3, 4) and spec.dtype != "int64"), None)
    if spec is None or spec.dims is None:
        raise InputError("No input of the model looks like an image. Give the samples as .npz files.")
    folder = cache.built("images", [(path, path.stat().st_mtime_ns) for path in files], unpack)
    unpacked = [str(folder / f"{number}.npy") for number in range(len(files))]
    filled = recipe(spec, "images", unpacked, f"from {len(files):,} images, resized to fit")
    filled["channels_last"] = spec.dims[-1] in (1, 3, 4) and spec.dims[-3] not in (1, 3, 4)
    return {spec.name: filled}, Axis(("sample",), range(len(files)))
