"""The rows of a table that belong together, where it logs several processes, GPUs or hosts under one heading."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kit.core.errors import InputError
from kit.running.tables.spellings import rows_by_code

from .headings import words
from .source import Table

PID_HEADINGS = {"pid", "tgid", "process id"}
KEY_HEADINGS = {
    *("series", "metric", "command", "cmd", "comm", "process", "process name", "app", "service", "worker", "rank"),
    *("host", "hostname", "node", "instance", "pod", "container", "container id", "container name", "worker id"),
    *("device", "device id", "gpu id", "gpu index", "gpu uuid", "gpu name", "gpu bus id", "gpu serial", "pci bus id"),
}
GPU_KEY_HEADINGS = {"index", "uuid", "serial", "name"}  # in other tables these often differ in every row

MOST_GROUPS = 10_000  # more than the processes of a busy machine
# Two series that are logged together repeat half of the times. Gaps in one of them leave somewhat fewer.
LEAST_SHARED = 1 / 3
# nvidia-smi stamps each GPU's row apart. Those of one round follow far more quickly than the rounds do.
LONGEST_STEP_IN_ROUND = 0.1  # seconds
LEAST_STEPS_BETWEEN_ROUNDS = 5
ROUND_PERCENTILE = 95  # with up to 16 GPUs, this step lies between two rounds


@dataclass(frozen=True)
class Group:
    label: str
    rows: np.ndarray


@dataclass(frozen=True)
class Grouping:
    columns: list[int]
    groups: list[Group]
    processes: np.ndarray | None


def group_rows(table: Table, seconds: np.ndarray, others: list[int]) -> Grouping:
    """`others` are the columns that hold neither the time nor memory."""
    named = {column: " ".join(words(table.headings[column])) for column in others}
    pids = [column for column in others if named[column] in PID_HEADINGS][:1]
    keys = [column for column in others if named[column] in KEY_HEADINGS]
    if table.dialect.is_gpu:
        keys += [column for column in others if named[column] in GPU_KEY_HEADINGS]
    timed = np.isfinite(seconds)
    if not any(table.columns[column][timed].nunique() > 1 for column in keys + pids):
        hidden = _hidden_key(table, seconds, others)
        if not hidden:
            if table.dialect.is_gpu:
                _require_one_gpu(seconds[timed])
            return Grouping(keys + pids, [Group("", np.arange(len(seconds)))], None)
        keys = hidden

    groups = _split(table, keys, Group("", np.flatnonzero(timed)))
    if not pids:
        return Grouping(keys, groups, None)
    # Processes that follow each other are restarts of one program. Those that overlap are series of their own.
    processes = pd.factorize(_key_cells(table.columns[pids[0]].ffill().bfill()))[0]
    by_process = []
    for group in groups:
        if _are_restarts(processes[group.rows], seconds[group.rows]):
            by_process.append(group)
        else:
            by_process += _split(table, pids, group)
    return Grouping(keys + pids, by_process, processes)


def _split(table: Table, keys: list[int], whole: Group) -> list[Group]:
    if not keys:
        return [whole]
    cells = pd.DataFrame({column: _key_cells(table.columns[column].iloc[whole.rows]) for column in keys})
    codes = cells.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    if codes.max() >= MOST_GROUPS:
        raise InputError(f"It holds more than {MOST_GROUPS:,} series. Keep only the rows of one.")
    groups = []
    for rows in rows_by_code(codes):
        labels = [_label(table, column, whole.rows[rows[0]]) for column in keys]
        groups.append(Group(", ".join(filter(None, [whole.label, *labels])), whole.rows[rows]))
    return groups


def _key_cells(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iuf":
        return cells
    return cells.astype(str).str.strip()


def _label(table: Table, column: int, row: int) -> str:
    value = str(table.columns[column].iloc[row]).strip().removesuffix(".0")  # a gap makes floats of whole numbers
    return f"{table.headings[column]} {value}"


def _are_restarts(processes: np.ndarray, seconds: np.ndarray) -> bool:
    lives = pd.Series(seconds).groupby(processes).agg(["min", "max"]).sort_values("min").to_numpy()
    return len(lives) > 1 and bool((lives[1:, 0] > lives[:-1, 1]).all())


def _hidden_key(table: Table, seconds: np.ndarray, others: list[int]) -> list[int]:
    """A column under any heading that tells apart the rows at one time."""
    repeats = int((np.diff(np.sort(seconds)) == 0).sum())
    if repeats < LEAST_SHARED * len(seconds):
        return []
    most_at_once = pd.Series(seconds).value_counts().max()
    for column in others:
        cells = table.columns[column]
        is_measurement = cells.dtype.kind in "iuf" and cells.nunique() > most_at_once
        if is_measurement:
            continue
        still_repeated = pd.DataFrame({"time": seconds, "key": cells}).duplicated().sum()
        if still_repeated < repeats / 2 and cells.nunique() <= len(cells) / 2:
            return [column]
    return []


def _require_one_gpu(seconds: np.ndarray) -> None:
    steps = abs(np.diff(seconds))
    if not len(steps):
        return
    between_rounds = np.percentile(steps, ROUND_PERCENTILE)
    in_round = steps <= min(LONGEST_STEP_IN_ROUND, between_rounds / LEAST_STEPS_BETWEEN_ROUNDS)
    if in_round.mean() >= LEAST_SHARED:
        raise InputError(
            "Its rows come in bursts, as those of several GPUs or processes do, and no column tells them apart. "
            "Add index to --query-gpu, or pid and gpu_uuid to --query-compute-apps."
        )
