"""The .dat file of `mprof run`: lines of `MEM size time` and `CHLD pid size time`, after a `CMDLINE`."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from kit.core.units import counted

from .source import Dialect, Series, Source, whole_lines

MPROF = Dialect("mprof", unit="MiB", base=1024, follows_a_process=True)
DECIMAL = r"[0-9]{1,12}(?:\.[0-9]+)?"
READING = re.compile(rf"\s*(?P<name>MEM|CHLD\s+[0-9]+)\s+(?P<size>{DECIMAL})\s+(?P<time>{DECIMAL})\s*")
START = re.compile(rf"^(CMDLINE |MEM\s+{DECIMAL}\s+{DECIMAL}\s*$)", re.MULTILINE)
SNIFFED = 10_000  # characters


def recognises(text: str) -> bool:
    return START.search(text[:SNIFFED]) is not None


def read(text: str) -> Source:
    lines, notes = whole_lines(text)
    readings = defaultdict(list)
    run = 0
    damaged = 0
    for line in lines:
        match = READING.fullmatch(line)
        if match:
            readings[match["name"]].append((float(match["time"]), float(match["size"]), run))
        elif line.startswith("CMDLINE"):  # mprof appends each run to the file
            run += 1
        elif line.startswith(("MEM", "CHLD")):
            damaged += 1
    if damaged:
        notes.append(f"The reader left out {counted(damaged, 'line')} with no time or no value.")

    series = []
    for name, rows in readings.items():
        seconds, sizes, runs = np.array(rows).T
        series.append(Series(name, name, seconds, pd.Series(sizes), np.arange(len(rows)), processes=runs))
    return Source(MPROF, series, notes)
