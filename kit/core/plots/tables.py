"""A process's steps and readings as DataFrames."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kit.core.record.format import entry_json
from kit.core.record.gauges import ALLOCATED, FREED, LIVE, RSS, SIZE, Gauge
from kit.core.record.recording import Process

SIGHTS = ("first sight", "immediate repeat", "return")
FIRST_SIGHT, IMMEDIATE_REPEAT, RETURN = range(len(SIGHTS))
ALWAYS_IN_STEPS = (ALLOCATED, FREED, LIVE, RSS, SIZE)  # even where they were not measured
FIRST_IN_READINGS = ("phase", "after", "step", "time", LIVE.key, RSS.key)


def shapes_or_inputs(process: Process) -> np.ndarray:
    """For each step, its input shapes. A workload file has none, and its `i` stands in."""
    if process.has_shapes:
        return process.shapes
    return process.inputs


def sights(process: Process) -> np.ndarray:
    """For each step, its place in SIGHTS. Two steps are alike if both their inputs' and their outputs' shapes are."""
    shapes = shapes_or_inputs(process)
    like_previous = np.zeros(process.count, bool)
    like_previous[1:] = (shapes[1:] == shapes[:-1]) & (process.outputs[1:] == process.outputs[:-1])
    found = np.full(process.count, RETURN)
    found[like_previous] = IMMEDIATE_REPEAT
    found[process.sightings == 0] = FIRST_SIGHT
    return found


def in_each_step(process: Process, gauge: Gauge) -> np.ndarray:
    """Of a running total. What came before a reading, such as a load, is not the next step's."""
    totals = process.column(gauge)
    before = np.concatenate([[np.nan], totals[:-1]])[: len(totals)]
    for reading in process.readings:
        if reading.step < len(totals) and gauge in reading:
            before[reading.step] = reading[gauge]
    return np.asarray(totals - before)


def steps_table(process: Process) -> pd.DataFrame:
    columns = {"phase": process.phase_names, "input": process.inputs.astype(int), "seconds": process.nanoseconds / 1e9}
    for gauge in (*ALWAYS_IN_STEPS, *process.step_gauges):
        columns[gauge.key] = process.column(gauge)
    for gauge in (ALLOCATED, FREED):
        columns[f"{gauge.key}_in_step"] = in_each_step(process, gauge)
    if process.has_shapes:
        columns["shape"] = process.shapes
    if process.has_outputs:
        columns["outputs"] = process.outputs
    columns["sight"] = np.array(SIGHTS, object)[sights(process)]
    return pd.DataFrame(columns).rename_axis("step")


def readings_table(process: Process) -> pd.DataFrame:
    rows = []
    for reading in process.readings:
        rows.append({**entry_json(reading), "step": reading.step, "inputs": reading.inputs, "shapes": reading.shapes})
    table = pd.DataFrame(rows)
    others = [name for name in table if name not in FIRST_IN_READINGS]
    return table.reindex(columns=[*FIRST_IN_READINGS, *others])
