"""Whether two runs did the same work. If they did not, what the later one lacks was never put to the test."""

from __future__ import annotations

from pathlib import PurePath

import numpy as np

from kit.core.evidence.levels import Evidence
from kit.core.record.gauges import ALLOCATED, LIVE
from kit.core.record.recording import Recording
from kit.core.record.words import Phase
from kit.core.units import KiB

OF_THE_TRAFFIC = ("shapes", "schedule", "values", "feeds", "samples", "callers")  # a fix changes none of these
# A fix may keep less and copy more. But the calls of one program churn about as much before it as after it.
LIKE_CHURN, LITTLE_CHURN = 4, 2 * KiB


def why_other_work(before: Recording, after: Recording) -> str:
    """A clause, or nothing if they seem to be the same program under the same traffic."""
    if before.request.mode != after.request.mode:
        return ""  # nothing in a watch or a log says which program of an experiment it is of
    if why := _why_another_target(before, after):
        return why
    changed = [name for name in OF_THE_TRAFFIC if getattr(before.request, name) != getattr(after.request, name)]
    return f"they differ in {' and '.join(changed)}" if changed else ""


def _why_another_target(before: Recording, after: Recording) -> str:
    """A file that was mended has other contents, and often another name. So a name alone decides nothing."""
    models = [each.plan.model and [recipe["name"] for recipe in each.plan.model.inputs] for each in (before, after)]
    if models[0] != models[1] or before.request.is_of_a_server != after.request.is_of_a_server:
        return "their targets take different inputs"
    if before.request.mode != "run" or before.plan.model or _name(before) == _name(after):
        return ""
    if not _churn_alike(before, after):
        return "their targets have different names, and their calls allocate very different amounts"
    return ""


def _name(recording: Recording) -> tuple[str, str | None]:
    return PurePath(recording.request.target).name, recording.request.program


def _churn_alike(before: Recording, after: Recording) -> bool:
    (all_before, freed_before), (all_after, _) = _bytes_of_a_call(before), _bytes_of_a_call(after)
    return (freed_before - LITTLE_CHURN) / LIKE_CHURN <= all_after <= LIKE_CHURN * all_before + LITTLE_CHURN


def _bytes_of_a_call(recording: Recording) -> tuple[float, float]:
    """What one call of the replay allocated, and the part of that which did not stay. Both are 0 without a ledger."""
    allocated = recording.main.column(ALLOCATED)[recording.main.during(Phase.REPLAY)]
    each = float(np.nan_to_num(np.diff(allocated)).mean()) if len(allocated) > 1 else 0
    kept = Evidence(recording).table.replay.growing.get(LIVE)
    return each, each - (kept.rate if kept else 0)
