"""The plan: everything about a run that is settled before the worker starts."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, unknown
from ..request import Request
from ..runners import BACKENDS
from ..runners.base import Backend, Setting
from ..units import GiB, size
from . import feeds, files, graph
from .demos import DEMOS
from .dimensions import Space, addressable
from .samples import read_samples
from .schedules import USUAL_BUCKETS, Schedule, bucket_edges, label
from .shapes import Axis, parse_spec
from .traces import read_trace

LAP = 32
LARGEST_FEED = 4 * GiB
TRIM = {"trim": Setting("Ask malloc to give free pages back after each call", bool)}
BUCKETS = {"buckets": Setting("Round each dimension up to one of this many sizes, as padding would", int)}

Item = list[Any]  # what the worker needs to make one input; it starts with `i`


class Plan:
    """A workload file, driven in laps of inputs 0 to 31."""

    backend: Backend | None = None

    def __init__(self, request: Request, path: Path) -> None:
        for name in request.options().keys() & {"backend", "shapes", "schedule", "values", "feeds", "samples"}:
            raise InputError(f"A workload file chooses its own runtime and inputs, so drop the {name} option.")
        self.request, self.path = request, path
        self.settings = _settings(request, TRIM, {})
        self.length = request.steps or LAP

    @cached_property
    def sha256(self) -> str:
        return files.digest(self.path)

    def workload(self) -> dict[str, Any]:
        return {"path": str(self.path)}

    def item(self, i: int) -> Item:
        return [i]

    def scheduled(self, position: int) -> int:
        """The input at this position of the user's schedule."""
        return position % LAP

    def smallest_input(self) -> int:
        return 0

    def size(self, i: int) -> int:
        return 0

    def label(self, i: int) -> str | None:
        return None

    def new_inputs(self, done: int) -> Iterator[int | None]:
        """Inputs that the first `done` steps did not use. None marks where the last unseen shape has come."""
        yield from range(min(done, LAP), 2**62)

    def facts(self) -> dict[str, Any]:
        return {"sha256": self.sha256, "settings": self.settings}


class ModelPlan(Plan):
    backend: Backend

    def __init__(self, request: Request, path: Path, describe: Callable[[Backend, dict[str, Any]], Any]) -> None:
        self.request, self.path = request, path
        self.backend = choose_backend(request, path)
        self.settings = backend_settings(request, self.backend)
        files.check_companions(path)
        is_onnx = path.suffix.lower() == ".onnx"
        self.signature = (
            graph.read_onnx(path) if is_onnx else graph.from_description(describe(self.backend, self.settings))
        )
        self.guesses: list[str] = []
        self._trace: dict[str, str] = {}

        inputs = self.signature.inputs
        axes, is_trace = self._given_axes()
        sampled: dict[str, feeds.Recipe] = {}
        if request.samples:
            sampled, axis = read_samples(request.samples, inputs)
            axes.append(axis)
        demo = DEMOS.get(request.target.removeprefix("demo:")) if request.target.startswith("demo:") else None
        if demo and not is_trace:
            axes += self._demo_axes(demo.shapes, axes)
        self.space = Space(inputs, axes)
        self.guesses += self.space.guesses
        self.recipes = feeds.recipes(self.space.inputs, request.feeds, sampled)

        if request.schedule == "trace" and not (is_trace and self.space.axes):
            raise InputError("The trace schedule needs the path of a CSV file as its shapes.")
        name = request.schedule or ("trace" if is_trace and self.space.axes else "random")
        self.schedule = Schedule(name, self.space, request.seed, request.steps, self.settings.get("buckets"))
        self.length = self.schedule.length
        self._bound_feeds()

    def _given_axes(self) -> tuple[list[Axis], bool]:
        spec = (self.request.shapes or "").strip()
        if not is_trace_path(spec):
            return parse_spec(spec), False
        axis, ignored = read_trace(Path(spec).expanduser(), addressable(self.signature.inputs))
        self._trace = {"trace_sha256": files.digest(Path(spec).expanduser())}
        if ignored:
            self.guesses.append(f"These columns of the trace name no dimension, and are ignored: {', '.join(ignored)}.")
        return [axis], True

    def _demo_axes(self, shapes: str, given: list[Axis]) -> list[Axis]:
        """A demo's own ranges, for the dimensions that the user left open."""
        inputs = self.signature.inputs
        known = addressable(inputs)
        taken = {known.get(name, known.get(inputs[0].name + name)) for axis in given for name in axis.names}
        terms = [term for term in shapes.split() if term.partition("=")[0] not in taken]
        self.guesses += [f"{term} was chosen, as no sizes were given for it." for term in terms]
        return parse_spec(" ".join(terms))

    def _bound_feeds(self) -> None:
        """Note each input's smallest and largest shape, and refuse the impossible before anything is allocated."""
        sizes = self.space.sizes()
        low, high = (self.space.concrete({dim: values[end] for dim, values in sizes.items()}) for end in (0, -1))
        middle = self.space.concrete(self.space.along(0.5))
        for spec, recipe, *shapes in zip(self.space.inputs, self.recipes, low, middle, high, strict=True):
            recipe.update(zip(("smallest", "usual", "largest"), shapes, strict=True))
            for k, (least, most) in enumerate(spec.limits):
                if shapes[0][k] < least or shapes[2][k] > most:
                    raise InputError(f"The model takes {spec.name}[{k}] only from {least} to {most}. Stay within that.")
        shape = self.space.along(1)
        needed = sum(
            math.prod(dims) * np.dtype(recipe["dtype"]).itemsize
            for recipe, dims in zip(self.recipes, self.space.concrete(shape), strict=True)
        )
        limit = max(LARGEST_FEED, self.request.max_memory or 0)
        if needed > limit:
            raise InputError(
                f"At {label(shape)} the inputs alone take {size(needed)}, above the limit of {size(limit)}. "
                "Choose smaller shapes, or a larger memory cap."
            )

    def workload(self) -> dict[str, Any]:
        model = {"path": str(self.path), "inputs": self.recipes, "outputs": self.signature.outputs}
        own = {name: value for name, value in self.settings.items() if name in self.backend.settings}
        return {"backend": self.backend.name, "model": model, "settings": own, "seed": self.request.seed}

    def item(self, i: int) -> Item:
        shape = self.schedule.shape(i)
        return [i, self.space.concrete(shape), shape.get("sample", i if self.request.values == "fresh" else 0)]

    def scheduled(self, position: int) -> int:
        return position

    def smallest_input(self) -> int:
        candidates = range(self.length, self.length + min(self.schedule.pool, 2000))
        return min(candidates, key=self.size)

    def size(self, i: int) -> int:
        return sum(map(math.prod, self.item(i)[1]))

    def label(self, i: int) -> str:
        return label(self.schedule.shape(i))

    def new_inputs(self, done: int) -> Iterator[int | None]:
        seen = {self.label(i) for i in range(done)}
        end = self.length + self.schedule.pool
        latest = self.length
        for i in range(self.length, end):
            if (shape := self.label(i)) not in seen:
                seen.add(shape)
                latest = i
                yield i
            elif "buckets" in self.settings and i - latest > 20_000:
                break  # millions of shapes may fall into buckets that have all been seen
        yield None
        if self.request.values == "fresh" and not self.request.samples:
            yield from range(end, end + 2**62)

    def facts(self) -> dict[str, Any]:
        return {
            **super().facts(),
            "backend": self.backend.name,
            "schedule": self.schedule.name,
            "pool": self.schedule.pool,
            "sizes": {dim: [values[0], values[-1], len(values)] for dim, values in self.space.sizes().items()},
            "buckets": {dim: bucket_edges(values, USUAL_BUCKETS) for dim, values in self.space.sizes().items()},
            "inputs": [{**r, "dims": s.dims} for r, s in zip(self.recipes, self.space.inputs, strict=True)],
            "outputs": self.signature.outputs,
            "guesses": self.guesses,
            **self._trace,
        }


def is_trace_path(spec: str) -> bool:
    return spec.lower().endswith((".csv", ".tsv", ".txt")) or os.path.isfile(os.path.expanduser(spec))


def package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def choose_backend(request: Request, path: Path) -> Backend:
    able = [backend for backend in BACKENDS.values() if path.suffix.lower() in backend.suffixes]
    if request.backend is None:
        pinned = set(map(package_name, request.requirements))
        return next((b for b in able if pinned & set(map(package_name, b.packages))), able[0])
    if request.backend not in BACKENDS:
        raise unknown("back end", request.backend, BACKENDS)
    if BACKENDS[request.backend] not in able:
        raise InputError(f"{request.backend} cannot load {path.name}. Use {able[0].name}, or the model's ONNX file.")
    return BACKENDS[request.backend]


def backend_settings(request: Request, backend: Backend) -> dict[str, Any]:
    return _settings(request, {**backend.settings, **TRIM, **BUCKETS}, dict(backend.variables))


def _settings(request: Request, known: dict[str, Setting], variables: dict[str, str]) -> dict[str, Any]:
    for name in request.env.keys() & known.keys():
        raise InputError(f"{name} does nothing as an environment variable. Give it as a setting, with --set.")
    for name in request.settings.keys() - known.keys():
        if name in variables:
            raise InputError(f"{name} is an environment variable, not a setting. Give it with --env.")
        raise unknown("setting", name, known)
    defaults = {name: setting.default for name, setting in known.items() if setting.default is not None}
    return defaults | {name: known[name].parse(name, value) for name, value in request.settings.items()}
