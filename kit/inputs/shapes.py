"""SPEC, and the spellings of trtexec, Polygraphy and benchmark_app, read into the sizes that dimensions take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError

LARGEST_SIZE = 2**31 - 1
EXAMPLE = "Write terms like batch_size=1,5,32 or sequence_length=8..256 or x[2]=32..640/32."


@dataclass(frozen=True)
class Axis:
    """Dimensions that change together: one dimension and its sizes, or the columns and rows of a table."""

    names: tuple[str, ...]
    rows: Sequence[int] | Sequence[tuple[int, ...]]
    ranks: tuple[tuple[str, int], ...] = ()  # for whole shapes: each input, and how many sizes it was given

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, index: int) -> tuple[int, ...]:
        row = self.rows[index]
        return row if isinstance(row, tuple) else (row,)


def parse_spec(spec: str) -> list[Axis]:
    # Names in quotes may hold any sign, so they are set aside while the terms are cut apart.
    quoted: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        quoted.append(match.group()[1:-1])
        return f"\0{len(quoted) - 1}\0"

    def put_back(name: str) -> str:
        return re.sub(r"\0(\d+)\0", lambda match: quoted[int(match[1])], name)

    spec = re.sub(r"""(?<![^\s,;])("[^"]*"|'[^']*')(?=\s*[=:\[])""", set_aside, spec.replace("\0", ""))
    text = re.sub(r"\s*(=|\.\.|,|(?<=\d)\s*/(?=\s*\d))\s*", r"\1", " ".join(spec.split()))
    text = re.sub(r"\[[^\[\]]*\]", lambda match: match.group().replace(" ", ""), text)
    text = re.sub(r"(?<=\d) /", "/", text)
    axes: list[Axis] = []
    whole: dict[str, list[tuple[int, ...]]] = {}
    # A comma separates sizes before a digit, and terms before a name.
    for term in filter(None, re.split(r"[ ;]+|,(?![\d?-][\d?.,/ ;-]*(?:$|[\],; ]))", text)):
        name, equals, sizes = term.rpartition("=")
        if equals and name and not sizes.startswith("["):
            axes.append(Axis((put_back(name),), _sizes(sizes, put_back(term))))
        else:
            name, shapes = _whole_shapes(term)
            whole.setdefault(put_back(name), []).extend(shapes)
    return axes + ([_table(whole)] if whole else [])


def _sizes(text: str, term: str) -> Sequence[int]:
    ranges = [_range(part, term) for part in text.split(",")]
    if len(ranges) == 1:
        return ranges[0]
    if sum(map(len, ranges)) > 100_000:
        raise InputError(f"{term!r} lists more than 100,000 sizes. Write it as one range.")
    return list(dict.fromkeys(size for sizes in ranges for size in sizes))


def _range(text: str, term: str) -> range:
    match = re.fullmatch(r"([0-9]+)(?:\.\.([0-9]+)(?:/([0-9]+))?)?", text)
    if not match:
        raise InputError(f"{text!r} in {term!r} is not a size or a range. {EXAMPLE}")
    low, high, step = (_size(number, term) for number in (match[1], match[2] or match[1], match[3] or "1"))
    if low > high or step == 0:
        raise InputError(f"{term!r} is an empty range. Write the smaller size first, and a step of 1 or more.")
    return range(low, high + 1, step)


def _size(digits: str, term: str) -> int:
    if len(digits) > 10 or int(digits) > LARGEST_SIZE:
        raise InputError(f"A size in {term[:60]!r} is above the limit of {LARGEST_SIZE:,}.")
    return int(digits)


def _whole_shapes(term: str) -> tuple[str, list[tuple[int, ...]]]:
    """`a:1x3x224x224`, `a:[1,3,224,224]` or `a[1,3,224,224][1,3,448,448]`. A model's only input needs no name."""
    if term.endswith("]") and "[" in term:
        name, bracket, rest = term.partition("[")
        name, shapes = name.rstrip(":="), [shape.split(",") for shape in rest[:-1].split("][")]
    else:
        name, bracket, rest = term.rpartition(":")
        shapes = [rest.lower().split("x")]
    if not all(re.fullmatch("[0-9]+", extent) for shape in shapes for extent in shape) or not (bracket or "x" in rest):
        hint = "A whole shape takes plain sizes; give a range like x[2]=32..640/32." if "[" in term else EXAMPLE
        raise InputError(f"{term[:80]!r} is not a shape. {hint}")
    return name, [tuple(_size(extent, term) for extent in shape) for shape in shapes]


def _table(whole: dict[str, list[tuple[int, ...]]]) -> Axis:
    """The k-th shapes of all the inputs go together, and a single shape goes with every one."""
    count = max(map(len, whole.values()))
    for name, shapes in whole.items():
        if len({len(shape) for shape in shapes}) > 1:
            raise InputError(f"The shapes of {name or 'the input'} differ in rank. Give each the same number of sizes.")
        if len(shapes) not in (1, count):
            raise InputError(f"{name} has {len(shapes)} shapes and another input has {count}. Give it 1 or {count}.")
    ranks = tuple((name, len(shapes[0])) for name, shapes in whole.items())
    names = tuple(f"{name}[{k}]" for name, rank in ranks for k in range(rank))
    rows = [tuple(size for shapes in whole.values() for size in shapes[k % len(shapes)]) for k in range(count)]
    return Axis(names, rows, ranks)
