"""A model's inputs: the shapes that the user gave, guesses for the rest, their values and their order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from kit.core.errors import InputError
from kit.core.protocol.inputs import Inputs
from kit.core.record.entries import Item
from kit.core.record.header import ModelFacts, Sizes
from kit.core.request import Request
from kit.core.runners.base import Recipe
from kit.core.units import GiB, size
from kit.core.wording import option

from . import feeds, files
from .demos import DEMOS
from .dimensions import Space, addressable
from .graph import Signature
from .narrowing import Narrowed
from .samples import read_samples
from .schedules import LARGEST, USUAL_BUCKETS, Schedule, bucket_edges, label
from .shapes import Axis, parse_spec

LARGEST_FEED = 4 * GiB  # unless the memory cap is larger; more than this is taken for a slip in the shapes
SEARCHED_SHAPES = 2000  # they are scattered evenly, so the least of them is near the smallest
MOST_LISTED = 8  # inputs, in a message
FRUITLESS_SEARCH = 20_000  # millions of shapes may fall into buckets that have all been seen, or be too large


class ModelInputs(Inputs):
    has_shapes = has_sizes = True

    def __init__(
        self, request: Request, signature: Signature, buckets: int | None, narrowed: Narrowed | None = None
    ) -> None:
        """With `narrowed`, some guesses are kept to what the model was found to take."""
        self._only_values = narrowed.values if narrowed else None
        self._request, self._signature, self._is_bucketed = request, signature, buckets is not None
        self.guesses: list[str] = []
        self._chosen_sizes: list[str] = []
        self._trace_sha256: str | None = None

        axes = self._given_axes()
        sampled: dict[str, Recipe] = {}
        if request.samples:
            sampled, axis = read_samples(request.samples, signature.inputs)
            axes.append(axis)
        for dim, sizes in narrowed.sizes.items() if narrowed else ():
            axes.append(Axis((dim,), sizes))
            self._chosen_sizes.append(f"{dim}={','.join(map(str, sizes))}")
        if request.target.startswith("demo:") and not self._trace_sha256:
            axes += self._demo_axes(DEMOS[request.target.removeprefix("demo:")].shapes, axes)
        self.space = Space(signature.inputs, axes)
        self.guesses += self.space.guesses
        self._chosen_sizes += self.space.chosen_sizes
        self.recipes = feeds.recipes(self.space.inputs, request.feeds, sampled)

        self.schedule = Schedule(self._schedule_name(), self.space, request.seed, request.steps, buckets)
        self.length = self.schedule.length
        self._bound_recipes()
        self._refuse_huge_feeds()
        self.are_guessed = bool(self.facts("").guessed_shapes)
        self._largest = math.inf
        self._fitting: list[int] | None = None  # once narrowed, the inputs that take the schedule's place

    def _given_axes(self) -> list[Axis]:
        spec = (self._request.shapes or "").strip()
        if not files.is_trace_path(spec):
            return parse_spec(spec)
        from .traces import read_trace  # only now, so that other runs do not wait for pandas

        path = Path(spec).expanduser()
        axis, ignored = read_trace(path, addressable(self._signature.inputs))
        self._trace_sha256 = files.digest(path)
        if ignored:
            self.guesses.append(f"These columns of the trace name no dimension, and are ignored: {', '.join(ignored)}.")
        return [axis]

    def _demo_axes(self, shapes: str, given: list[Axis]) -> list[Axis]:
        """A demo's own ranges, for the dimensions that the user left open."""
        inputs = self._signature.inputs
        known = addressable(inputs)
        taken = {known.get(name, known.get(inputs[0].name + name)) for axis in given for name in axis.names}
        terms = [term for term in shapes.split() if term.partition("=")[0] not in taken]
        self._chosen_sizes += terms
        return parse_spec(" ".join(terms))

    def _schedule_name(self) -> str:
        if self._trace_sha256 and self.space.axes:
            return self._request.schedule or "trace"
        if self._request.schedule == "trace":
            raise InputError("The trace schedule needs the path of a CSV file as its shapes.")
        return self._request.schedule or "random"

    def _bound_recipes(self) -> None:
        """Note each input's smallest and largest shape, and refuse those that the model does not take."""
        sizes = self.space.sizes()
        smallest = self.space.concrete({dim: values[0] for dim, values in sizes.items()})
        largest = self.space.concrete({dim: values[-1] for dim, values in sizes.items()})
        usual = self.space.concrete(self.space.along(0.5))
        for k, spec in enumerate(self.space.inputs):
            self.recipes[k].update({"smallest": smallest[k], "usual": usual[k], "largest": largest[k]})
            for axis, (least, most) in enumerate(spec.limits):
                if smallest[k][axis] < least or largest[k][axis] > most:
                    raise InputError(
                        f"The model takes {spec.name}[{axis}] only from {least} to {most}. Stay within that."
                    )

    def _refuse_huge_feeds(self) -> None:
        """And empty ones. Only a later input, such as a decoder's past, may always be empty."""
        shape = self.space.along(1)
        if 0 in shape.values() and 0 in self.space.concrete(shape)[0]:
            raise InputError(f"At {label(shape)} there is nothing to run. Give sizes of 1 or more.")
        needed = 0
        for recipe, dims in zip(self.recipes, self.space.concrete(shape), strict=True):
            needed += math.prod(dims) * np.dtype(recipe["dtype"]).itemsize
        limit = max(LARGEST_FEED, self._request.max_memory or 0)
        if needed > limit:
            raise InputError(
                f"At {label(shape)} the inputs alone take {size(needed)}, above the limit of {size(limit)}. "
                "Choose smaller shapes, or a larger memory cap."
            )

    def scheduled(self, position: int) -> int:
        if self._fitting is None:
            return position
        return self._fitting[position % len(self._fitting)]

    def traffic(self) -> Sequence[int]:
        return range(self.length)

    def new(self, used: Collection[int]) -> Iterator[int | None]:
        seen = {self.label(i) for i in used}
        end = self.length + self.schedule.pool
        latest = self.length
        for i in range(self.length, end):
            shape = self.label(i)
            if shape not in seen and self._fits(i):
                seen.add(shape)
                latest = i
                yield i
            elif (self._is_bucketed or self._fitting) and i - latest > FRUITLESS_SEARCH:
                break
        yield None
        if self._request.values != "fresh" or self._request.samples or self._only_values is not None:
            return
        if self._fitting is None:
            yield from itertools.count(end)
            return
        pool = self.schedule.pool  # a whole pool later, an input has the same shape
        yield from (i + turn * pool for turn in itertools.count(1) for i in self._fitting)

    def rungs(self) -> list[int]:
        by_size = sorted(self._scattered(), key=self.size)
        rungs = by_size[:1]
        for i in by_size:
            if self.size(i) >= 2 * self.size(rungs[-1]):
                rungs.append(i)
        return [*rungs[1:], by_size[-1]]

    def narrow(self, largest: int) -> None:
        self._largest = self.size(largest)
        self._fitting = [i for i in self._scattered() if self._fits(i)]

    def _fits(self, i: int) -> bool:
        return self._largest == math.inf or self.size(i) <= self._largest

    def _scattered(self) -> range:
        return range(self.length, self.length + min(self.schedule.pool, SEARCHED_SHAPES))

    def item(self, i: int) -> Item:
        shape = self.schedule.shape(i)
        seed_of_values = abs(i) if self._request.values == "fresh" else 0
        if self._only_values is not None:
            seed_of_values = self._only_values
        return Item(i, self.space.concrete(shape), shape.get("sample", seed_of_values))

    def label(self, i: int) -> str:
        return label(self.schedule.shape(i))

    def size(self, i: int) -> int:
        return sum(map(math.prod, self.item(i).shapes))

    def may_be_largest(self, calls: int) -> Sequence[int]:
        return self._fitting or [LARGEST, *self._scattered()]

    def smallest(self) -> int:
        return min(self._scattered(), key=self.size)

    def smallest_pair(self) -> list[int]:
        by_shape = {self.label(i): i for i in sorted(self._scattered(), key=self.size)}
        return list(by_shape.values())[:2]

    @property
    def guessed_sizes(self) -> dict[str, Sequence[int]]:
        chosen = {term.rpartition("=")[0] for term in self._chosen_sizes}
        return {dim: sizes for dim, sizes in self.space.sizes().items() if dim in chosen}

    def guesses_in_words(self) -> str:
        """For the message, if the model fails on them."""
        sizes, values = (
            " ".join(self._chosen_sizes),
            [each for each in self.recipes if each["name"] not in self._request.feeds],
        )
        lines = [f"The kit guessed the sizes {sizes}. Give others with {option('shapes')}."] * bool(sizes)
        if values and not self._request.samples:
            lines.append(f"It guessed these values, which {option('feeds')} changes:")
            lines += [f"  {each['name']}: {each['why']}" for each in values[:MOST_LISTED]]
        return "\n".join(lines)

    def facts(self, backend: str) -> ModelFacts:
        sizes = self.space.sizes()
        inputs = [recipe.copy() for recipe in self.recipes]
        for recipe, spec in zip(inputs, self.space.inputs, strict=True):
            recipe["dims"] = list(spec.dims or ())
        chosen = [f"{term} was chosen, as no sizes were given for it." for term in self._chosen_sizes]
        return ModelFacts(
            backend=backend,
            schedule=self.schedule.name,
            pool=self.schedule.pool,
            sizes={dim: Sizes(values[0], values[-1], len(values)) for dim, values in sizes.items()},
            buckets={dim: bucket_edges(values, USUAL_BUCKETS) for dim, values in sizes.items()},
            inputs=inputs,
            outputs=list(self._signature.outputs),
            guesses=chosen + self.guesses,
            trace_sha256=self._trace_sha256,
            chosen_sizes=self._chosen_sizes,
        )
