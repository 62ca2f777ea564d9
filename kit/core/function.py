"""A Python function as the target of a request."""

from __future__ import annotations

PREFIX = "function:"


class Function(str):
    """The text `function:NAME`, which also carries the function. A recording keeps the text alone."""

    caller: int | None = None  # the process that calls it in place. It is then not pickled.
    pickled: bytes
    module_parts: bytes  # pickled: what it can reach in the caller's modules
    module_pickles: bytes  # the values of those
    takes_argument: bool
    is_torch_module: bool
    settings: dict[str, str]  # the caller's own, which hold unless others are given
    inputs: bytes | None  # a pickled list
    length: int | None  # of the inputs
    sizes: list[int]  # of each input, if any has one
    path: list[str]  # where the caller's imports come from
    python: tuple[int, int]


def is_function(target: str) -> bool:
    return target.startswith(PREFIX)
