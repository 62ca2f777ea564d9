"""Reading a log of a million rows, beside pandas.read_csv with parse_dates. Run it on an otherwise idle machine."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from kit.extensions import logs

TARGET = 5  # seconds


@dataclass(frozen=True)
class Case:
    name: str
    dates: str
    delimiter: str = ","
    decimal: str = "."
    unit: str = ""  # in each cell


CASES = [
    Case("ISO dates", "%Y-%m-%d %H:%M:%S"),
    Case("ISO dates with a zone", "%Y-%m-%dT%H:%M:%S.%f+02:00"),
    Case("month first, AM and PM", "%m/%d/%Y %I:%M:%S %p"),
    Case("day first, decimal commas", "%d.%m.%Y %H:%M:%S", ";", ","),
    Case("a unit in each cell", "%Y-%m-%d %H:%M:%S", unit=" MiB"),
]


def write(case: Case, rows: int, path: Path) -> None:
    random = np.random.default_rng(0)
    sizes = pd.Series(500 + random.random(rows).cumsum() / 100).round(2)
    if case.unit:
        sizes = sizes.astype(str) + case.unit
    times = pd.date_range("2025-03-13", periods=rows, freq="s").strftime(case.dates)
    frame = pd.DataFrame({"time": times, "cpu (%)": random.integers(0, 100, rows), "rss (MiB)": sizes})
    frame.to_csv(path, index=False, sep=case.delimiter, decimal=case.decimal)


def seconds_of(call: Callable[[], object]) -> float:
    """CPU time, which other work on the machine disturbs less than it does the clock."""
    start = time.process_time()
    call()
    return time.process_time() - start


def compare(case: Case, path: Path, rounds: int) -> tuple[float, float]:
    """The medians of interleaved rounds. pandas is told the format, and the kit has to find it."""
    formats = {"sep": case.delimiter, "decimal": case.decimal, "date_format": case.dates.replace("+02:00", "%z")}
    ours = []
    theirs = []
    for _ in range(rounds):
        ours.append(seconds_of(partial(logs.read, path)))
        theirs.append(seconds_of(partial(pd.read_csv, path, parse_dates=["time"], **formats)))
    return statistics.median(ours), statistics.median(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    missed = False
    print(f"{'':28}{'kit':>8}{'pandas':>9}{'ratio':>7}   target {TARGET} s")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "log.csv"
        for case in CASES:
            write(case, options.rows, path)
            ours, theirs = compare(case, path, options.rounds)
            note = ""
            if ours > TARGET:
                missed = True
                note = "   MISSED"
            print(f"{case.name:28}{ours:6.2f} s{theirs:7.2f} s{ours / theirs:7.2f}{note}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
