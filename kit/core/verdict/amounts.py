"""Amounts and rates as people read them."""

from __future__ import annotations

from kit.core.record.entries import Objects
from kit.core.record.gauges import COUNTED
from kit.core.record.words import Per, Resource
from kit.core.units import GiB, roughly, size

WHERE: dict[Resource, str] = {
    "heap": "on the heap",
    "mappings": "in mappings",
    "resident": "resident",
    "shared": "in shared memory",
    "gpu": "on the GPU",
}
MANY_HANDLES = 1000  # about where the usual limit on descriptors lies
RARE = 0.75  # a lower count for each step reads better as "one in so many"


def number(amount: float, resource: Resource) -> str:
    """A size has its unit, and a count stands alone."""
    if resource not in COUNTED:
        return size(amount)
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def quantity(amount: float, resource: Resource) -> str:
    return f"{number(amount, resource)} {resource}" if resource in COUNTED else size(amount)


def rate(amount: float, resource: Resource, per: Per | None, unit: str = "") -> str:
    """`unit` is the word for one `per`, if it has a better one."""
    words, unit = quantity(amount, resource), unit or per or ""
    if resource in COUNTED:
        singular = resource.removesuffix("s")
        if per and 0 < amount < RARE:
            return f"one {singular} in {roughly(1 / amount)} {unit}s"
        if amount == 1:
            words = f"1 {singular}"
    if per is None:
        return words
    if per == "input":
        return f"{words} an input" if unit == per else f"{words} for each {unit}"
    return f"{words} a {unit}"


def milestone(amount: float, resource: Resource) -> tuple[str, str]:
    """A level that hurts, and how many times `amount` it takes to get there."""
    if resource in COUNTED:
        return f"{MANY_HANDLES:,} {resource}", roughly(max(1, MANY_HANDLES / amount))
    if resource == "mappings":
        return "1 GiB of address space", roughly(max(1, GiB / amount))
    return "1 GiB", roughly(max(1, GiB / amount))


def count_of(objects: Objects) -> str:
    return f"{objects['count']:,} {plural_of(objects['type']) if objects['count'] > 1 else objects['type']}"


def plural_of(name: str) -> str:
    """A count of `bytes` would read as a size."""
    return "bytes objects" if name == "bytes" else name.replace("block of", "blocks of")
