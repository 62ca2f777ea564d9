"""A process's steps and readings as DataFrames."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..recording import Process

ALWAYS = ("phase", "input", "seconds", "allocated", "freed", "live", "rss")
SIGHTS = ("first sight", "immediate repeat", "return")


def sights(process: Process) -> np.ndarray:
    """For each step, its place in SIGHTS. A shape is its inputs' and its outputs'; for a workload file, its `i`."""
    shape = process.column("shape" if "shape" in process.names() else "input")
    outputs = process.column("outputs")
    same = np.zeros(process.count, bool)
    same[1:] = (shape[1:] == shape[:-1]) & (outputs[1:] == outputs[:-1])
    return np.where(process.column("sighting") == 0, 0, np.where(same, 1, 2))


def steps_table(process: Process) -> pd.DataFrame:
    names = [*ALWAYS, *(name for name in process.names() if name not in (*ALWAYS, "nanoseconds", "sighting"))]
    columns = {name: process.column(name) for name in names}
    columns["input"] = columns["input"].astype(int)
    columns["seconds"] = process.column("nanoseconds") / 1e9
    columns["sight"] = np.array(SIGHTS, object)[sights(process)]
    return pd.DataFrame(columns).rename_axis("step")


def readings_table(process: Process) -> pd.DataFrame:
    table = pd.DataFrame(process.readings).drop(columns="unsettled", errors="ignore")
    first = ["phase", "after", "step", "time", "live", "rss"]
    return table.reindex(columns=[*first, *(name for name in table if name not in first)])
