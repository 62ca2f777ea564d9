"""The output of `pidstat -r`, in which blocks of other reports and averages may stand between the readings."""

from __future__ import annotations

import re

import pandas as pd

from kit.core.errors import InputError
from kit.core.units import counted

from .source import Dialect, Table, whole_lines

PIDSTAT = Dialect("pidstat", usual="RSS", unit="KiB", base=1024, follows_a_process=True)
HEADINGS = ["time", "PID", "Command", "RSS", "VSZ"]
HEADER = re.compile(r"(?P<names>\b(?:(?:UID|USER) +)?(?:PID|TGID) .* Command)\s*$")
MEMORY_HEADER = re.compile(r"minflt/s +majflt/s +VSZ +RSS ")
BANNER = re.compile(r"Linux \S+ \(.*\)\s+(?P<date>\S+)")
# The averages start with a word, in the user's language.
ROW = re.compile(r"\s*(?P<time>[0-9]\S*(?: [AP]M)?)\s+(?P<cells>.*)", re.IGNORECASE)
SNIFFED = 1_000_000  # characters; with -u, the CPU time of every process comes first


def recognises(text: str) -> bool:
    return MEMORY_HEADER.search(text[:SNIFFED]) is not None


def read(text: str) -> Table:
    lines, notes = whole_lines(text)
    rows = {}
    names: list[str] = []
    dates = set()
    short = 0
    for number, line in enumerate(lines, 1):
        if banner := BANNER.match(line):
            dates.add(banner["date"])
        elif "Command" in line and (header := HEADER.search(line)):
            names = header["names"].replace("TGID", "PID").split()
        elif "RSS" in names and "VSZ" in names and (row := ROW.match(line)):
            values = row["cells"].split(None, len(names) - 1)
            if len(values) < len(names):
                short += 1
                continue
            cells = dict(zip(names, values, strict=True), time=row["time"])
            if cells["PID"] != "-":  # a thread, which repeats the figures of its process
                rows[number] = [cells[heading] for heading in HEADINGS]
    if not rows:
        raise InputError("It has pidstat's header, but no readings. Log with an interval, as in pidstat -r -p PID 5.")
    if len(dates) > 1 and ":" in rows[min(rows)][0]:
        raise InputError("It joins runs of pidstat from different days. Split it, or log with pidstat -H.")
    if short:
        notes.append(f"The reader left out {counted(short, 'line')} with too few cells.")

    frame = pd.DataFrame(list(rows.values()), list(rows), columns=HEADINGS, dtype=object)
    frame["Command"] = frame.groupby("PID")["Command"].transform("last")  # a process may change its name
    return Table(PIDSTAT, HEADINGS, [frame[heading] for heading in HEADINGS], notes)
