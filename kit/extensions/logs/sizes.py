"""From the cells of a series to bytes."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.core.errors import InputError
from kit.core.units import POWERS
from kit.core.wording import option
from kit.running.tables.numbers import Numbers, read_numbers

from .headings import BRACKETED, without_labels, words
from .source import Dialect, Series

UNIT = re.compile(r"(?:(?P<prefix>[kmgt])(?P<middle>i|ibi|ebi|ilo|ega|iga|era)?)?(?P<ending>b|bytes?)?")
BINARY_MIDDLES = ("i", "ibi", "ebi")
# The values of `memory_bytes / 1024` are not bytes.
RESCALED = re.compile(r"[/*]\s*\(?\s*\d|\bx\s?10|thousand|million|\b(kilo|mega|giga|[kmg])[ _]bytes", re.IGNORECASE)
CHOICES = "B, kB, KiB, MB, MiB, GB, GiB, TB or TiB"
LARGEST_SIZE = 2.0**62  # no machine has this much; cgroups write about twice as much for "no limit"
MOST_DECIMALS, FLOAT_ERROR = 9, 1e-13  # of a GiB, so many decimals give single bytes; the error is a share of a value


@dataclass(frozen=True)
class Unit:
    power: int
    base: int | None  # None for kB, MB and GB, which mean powers of 1,000 to some tools and of 1,024 to others


@dataclass(frozen=True)
class Sizes:
    bytes: np.ndarray  # NaN where a row has none
    resolution: np.ndarray  # the bytes that each one's last digit stands for
    notes: list[str]  # on the unit


def unit_named(name: str) -> Unit | None:
    match = UNIT.fullmatch(name.strip().lower())
    if not match or not match[0]:
        return None
    if not match["prefix"]:
        return Unit(0, 1024)
    if match["middle"] in BINARY_MIDDLES or not match["ending"]:  # a lone letter is binary, as it is for Docker
        return Unit(POWERS[match["prefix"]], 1024)
    return Unit(POWERS[match["prefix"]], None)


def unit_of_heading(heading: str) -> Unit | None:
    text = without_labels(heading)
    if RESCALED.search(text):
        return None
    long_words = [word for word in words(text) if len(word) > 1]  # the b of `server_b` is no unit
    for names in (BRACKETED.findall(text), long_words):
        units = {unit_named(name) for name in names} - {None}
        if len(units) == 1:
            return units.pop()
    return None


def read_sizes(series: Series, dialect: Dialect, unit_name: str | None) -> Sizes:
    notes = []
    asked = _asked_unit(unit_name)
    stated = unit_of_heading(series.heading) or unit_named(dialect.unit)
    if asked and stated and asked.power != stated.power:
        notes.append(
            f"The log gives another unit for {series.measure}. It was read in {unit_name}, as {option('unit')} says."
        )
    default = asked or stated
    base = dialect.base
    if asked and asked.power:
        base = asked.base or 1000

    are_bytes = default is not None and default.power == 0
    parts = read_numbers(series.cells.iloc[series.rows], series.name, dialect.decimal, are_bytes)
    sizes = np.full(len(series.rows), np.nan)
    scales, decimals = np.ones(len(sizes)), np.zeros(len(sizes))
    units = set()
    for part in parts:
        unit = _unit_of_cells(part, default, series.name)
        units.add(unit)
        scales[part.rows], decimals[part.rows] = float(unit.base or base or 1000) ** unit.power, part.decimals
        with np.errstate(over="ignore"):  # refused below
            sizes[part.rows] = part.values * scales[part.rows]

    if asked and units and asked.power not in {unit.power for unit in units}:
        notes.append(f"The cells of {series.measure} state their own unit, which counts ahead of {option('unit')}.")
    if base is None and any(unit.base is None for unit in units):
        notes.append(
            f"kB, MB and GB were read as powers of 1,000. For 1,024, give {option('unit', 'KiB')}, MiB or GiB to match."
        )
    impossible = sizes[(sizes < 0) | (sizes > LARGEST_SIZE)]
    if len(impossible):
        raise InputError(
            f"{series.name} comes to {impossible[0]:g} bytes in one row, which is no amount of memory. "
            f"Remove that row, or check {option('column', placeholder='NAME')} "
            f"and {option('unit', placeholder='UNIT')}.",
            option="column",
        )
    return Sizes(sizes, _resolution(sizes / scales, scales, decimals), notes)


def _resolution(values: np.ndarray, scales: np.ndarray, written_decimals: np.ndarray) -> np.ndarray:
    """Some tools drop zeros at the end, so a value is as fine as the finest of its unit and magnitude."""
    values = np.nan_to_num(values)
    needed = sum(abs(values - values.round(k)) > FLOAT_ERROR * values for k in range(MOST_DECIMALS))
    magnitudes = np.log10(np.maximum(values, 1)).astype(int)
    decimals = pd.Series(np.maximum(needed, written_decimals)).groupby([scales, magnitudes]).transform("max")
    return np.asarray(scales / 10.0 ** decimals.to_numpy())


def _asked_unit(unit_name: str | None) -> Unit | None:
    if unit_name is None:
        return None
    unit = unit_named(unit_name)
    if unit is None:
        raise InputError(f"{option('unit')} {unit_name!r} is not a unit of size. Choose from {CHOICES}.", option="unit")
    return unit


def _unit_of_cells(part: Numbers, default: Unit | None, name: str) -> Unit:
    if part.unit:
        unit = unit_named(part.unit)
        if unit is None:
            raise InputError(
                f"{name} is in {part.unit!r}, which is not a size. "
                f"Pick another with {option('column', placeholder='NAME')}.",
                option="column",
            )
        return unit
    if default:
        return default
    if not part.values.any():  # zero is the same in any unit
        return Unit(0, 1024)
    raise InputError(
        f"{name} does not state its unit. Give it with {option('unit', placeholder='UNIT')}, one of {CHOICES}.",
        option="unit",
    )
