"""Whether a remedy changes what the model computes."""

from __future__ import annotations

from typing import Literal

import numpy as np

from kit.core.record.entries import OutputSample
from kit.core.run import Run
from kit.core.runners.base import Remedy

Outputs = Literal["unchanged", "changed", "not checked", "not checked: the model is random"]

# Another kernel may add in another order, which moves the last digits.
RELATIVE_TOLERANCE = 1e-3
# Values near zero keep the rounding errors of the large ones, so they get this share of the largest.
SHARE_OF_LARGEST = 1e-4


def check_outputs(remedy: Remedy, runs: list[Run], baseline: list[Run]) -> Outputs:
    before = _sampled_calls(baseline)
    after = _sampled_calls(runs)
    if not before or not after:
        return "not checked"
    if "buckets" in remedy.settings:  # the inputs are not the same
        return "not checked"
    if not same_outputs(before[0], before[1]):  # these two calls had one input
        return "not checked: the model is random"
    if all(map(same_outputs, before, after)):
        return "unchanged"
    return "changed"


def _sampled_calls(runs: list[Run]) -> list[list[OutputSample]]:
    if not runs or runs[0].recording.fingerprint is None:
        return []
    return runs[0].recording.fingerprint.outputs


def same_outputs(one: list[OutputSample], other: list[OutputSample]) -> bool:
    return len(one) == len(other) and all(map(_same_sample, one, other))


def _same_sample(one: OutputSample, other: OutputSample) -> bool:
    if one.shape != other.shape:
        return False
    values = np.array(one.values)
    if values.dtype.kind != "f":
        return one.values == other.values
    near_zero = SHARE_OF_LARGEST * np.nanmax(np.abs(values), initial=0)
    return bool(np.allclose(values, np.array(other.values), rtol=RELATIVE_TOLERANCE, atol=near_zero, equal_nan=True))
