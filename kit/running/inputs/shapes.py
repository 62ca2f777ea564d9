"""SPEC, and the spellings of trtexec, Polygraphy and benchmark_app, read into the sizes that dimensions take."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kit.core.errors import InputError

LARGEST_SIZE = 2**31 - 1  # some runtimes keep a size in 32 bits
MOST_DIGITS = len(str(LARGEST_SIZE))  # checked first, because int() refuses thousands of digits with its own error
MOST_LISTED = 100_000  # a list of sizes is held in memory, which a single range is not
LONGEST_QUOTE = 80  # characters of a bad term that a message repeats
LONGEST_SIZE_QUOTE = 60  # fewer where the term may be nothing but digits
EXAMPLE = "Write terms like batch_size=1,5,32 or sequence_length=8..256 or x[2]=32..640/32."

# A name in quotes at the start of a term.
QUOTED_NAME = re.compile(r"""(?<![^\s,;])("[^"]*"|'[^']*')(?=\s*[=:\[])""")
# What stands in for it while the terms are cut apart: its number, between two null characters.
PLACEHOLDER = re.compile(r"\0(\d+)\0")
SIGN_WITH_SPACES = re.compile(r"\s*(=|\.\.|,|(?<=\d)\s*/(?=\s*\d))\s*")
IN_BRACKETS = re.compile(r"\[[^\[\]]*\]")
SPACE_BEFORE_STEP = re.compile(r"(?<=\d) /")
# A comma separates sizes before a digit, and terms before a name.
BETWEEN_TERMS = re.compile(r"[ ;]+|,(?![\d?-][\d?.,/ ;-]*(?:$|[\],; ]))")
RANGE = re.compile(r"(?P<low>[0-9]+)(?:\.\.(?P<high>[0-9]+)(?:/(?P<step>[0-9]+))?)?")
DIGITS = re.compile("[0-9]+")

WholeShape = tuple[int, ...]  # every size of one input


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
        if isinstance(row, tuple):
            return row
        return (row,)

    def distinct_indices(self) -> list[int]:
        """One index for each different row, in the order in which the rows first come."""
        index_of = {row: index for index, row in enumerate(self.rows)}
        return list(index_of.values())


def parse_spec(spec: str) -> list[Axis]:
    # Names in quotes may hold any sign, so they are set aside while the terms are cut apart.
    quoted: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        quoted.append(match.group()[1:-1])
        return f"\0{len(quoted) - 1}\0"

    def put_back(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: quoted[int(match[1])], text)

    spec = spec.replace("\0", "")
    spec = QUOTED_NAME.sub(set_aside, spec)

    axes: list[Axis] = []
    shapes_by_input: dict[str, list[WholeShape]] = {}
    for term in _terms(spec):
        name, equals, sizes = term.rpartition("=")
        if equals and name and not sizes.startswith("["):
            axes.append(Axis((put_back(name),), _sizes(sizes, put_back(term))))
        else:
            name, shapes = _whole_shapes(term)
            shapes_by_input.setdefault(put_back(name), []).extend(shapes)
    if shapes_by_input:
        axes.append(_table(shapes_by_input))
    return axes


def _terms(spec: str) -> list[str]:
    """A space separates terms, so first the spaces inside each term are taken out."""
    text = " ".join(spec.split())
    text = SIGN_WITH_SPACES.sub(r"\1", text)
    text = IN_BRACKETS.sub(lambda match: match.group().replace(" ", ""), text)
    text = SPACE_BEFORE_STEP.sub("/", text)
    return [term for term in BETWEEN_TERMS.split(text) if term]


def _sizes(text: str, term: str) -> Sequence[int]:
    ranges = [_range(part, term) for part in text.split(",")]
    if len(ranges) == 1:
        return ranges[0]
    if sum(map(len, ranges)) > MOST_LISTED:
        raise InputError(f"{term!r} lists more than {MOST_LISTED:,} sizes. Write it as one range.")
    sizes = itertools.chain.from_iterable(ranges)
    return list(dict.fromkeys(sizes))


def _range(text: str, term: str) -> range:
    match = RANGE.fullmatch(text)
    if not match:
        raise InputError(f"{text!r} in {term!r} is not a size or a range. {EXAMPLE}")
    low = _size(match["low"], term)
    high = _size(match["high"] or match["low"], term)
    step = _size(match["step"] or "1", term)
    if low > high or step == 0:
        raise InputError(f"{term!r} is an empty range. Write the smaller size first, and a step of 1 or more.")
    return range(low, high + 1, step)


def _size(digits: str, term: str) -> int:
    if len(digits) > MOST_DIGITS or int(digits) > LARGEST_SIZE:
        raise InputError(f"A size in {term[:LONGEST_SIZE_QUOTE]!r} is above the limit of {LARGEST_SIZE:,}.")
    return int(digits)


def _whole_shapes(term: str) -> tuple[str, list[WholeShape]]:
    """`a:1x3x224x224`, `a:[1,3,224,224]` or `a[1,3,224,224][1,3,448,448]`. A model's only input needs no name."""
    if term.endswith("]") and "[" in term:
        name, _, rest = term.removesuffix("]").partition("[")
        name = name.rstrip(":=")
        written = [shape.split(",") for shape in rest.split("][")]
    else:
        name, colon, rest = term.rpartition(":")
        if not colon and "x" not in rest:
            raise _not_a_shape(term)
        written = [rest.lower().split("x")]

    extents = itertools.chain.from_iterable(written)
    if not all(DIGITS.fullmatch(extent) for extent in extents):
        raise _not_a_shape(term)
    shapes = []
    for shape in written:
        shapes.append(tuple(_size(extent, term) for extent in shape))
    return name, shapes


def _not_a_shape(term: str) -> InputError:
    hint = EXAMPLE
    if "[" in term:
        hint = "A whole shape takes plain sizes; give a range like x[2]=32..640/32."
    return InputError(f"{term[:LONGEST_QUOTE]!r} is not a shape. {hint}")


def _table(shapes_by_input: dict[str, list[WholeShape]]) -> Axis:
    """The k-th shapes of all the inputs go together, and a single shape goes with every one."""
    count = max(map(len, shapes_by_input.values()))
    ranks = {}
    for name, shapes in shapes_by_input.items():
        if len({len(shape) for shape in shapes}) > 1:
            raise InputError(f"The shapes of {name or 'the input'} differ in rank. Give each the same number of sizes.")
        if len(shapes) not in (1, count):
            raise InputError(f"{name} has {len(shapes)} shapes and another input has {count}. Give it 1 or {count}.")
        ranks[name] = len(shapes[0])

    rows = []
    for k in range(count):
        row: list[int] = []
        for shapes in shapes_by_input.values():
            row += shapes[k % len(shapes)]
        rows.append(tuple(row))
    return Axis(column_names(ranks), rows, tuple(ranks.items()))


def column_names(ranks: dict[str, int]) -> tuple[str, ...]:
    """`x[0]`, `x[1]` and so on, for a table that holds the whole shapes of inputs of these ranks."""
    names = []
    for name, rank in ranks.items():
        names += [f"{name}[{position}]" for position in range(rank)]
    return tuple(names)
