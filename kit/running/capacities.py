"""Which of a runtime's caches may hold a run's growth, and how a control makes them small."""

from __future__ import annotations

from kit.core.evidence.runtimes import OF_ONEDNN, OF_OPENVINO, grew_in
from kit.core.record.recording import Recording
from kit.core.runners import BACKENDS, torch
from kit.core.runners.base import Capacity, Remedy, scaled

# Such caches fill within some dozens of shapes. With fewer entries, one shape's kernels would be too coarse a unit.
SMALL = 1 / 64


def capacities_of(recording: Recording) -> tuple[Capacity, ...]:
    """Those that can all be set from outside. In the user's own code, OpenVINO's cannot."""
    if model := recording.plan.model:
        return BACKENDS[model.backend].capacities if model.backend in BACKENDS else ()
    return torch.CAPACITIES if grew_in(recording, OF_ONEDNN) and not grew_in(recording, OF_OPENVINO) else ()


def at_share(recording: Recording, share: float) -> Remedy:
    """Of the capacities that the run had."""
    variables = {**recording.plan.inherited, **recording.request.env}
    return scaled(capacities_of(recording), share, recording.plan.settings, variables)


def for_a_control(recording: Recording) -> tuple[Remedy, float] | None:
    """The change, and the share of their capacities that it leaves the caches. One with no capacity is switched off."""
    if capacities_of(recording):
        change, share = at_share(recording, SMALL), SMALL
    elif (model := recording.plan.model) and (backend := BACKENDS.get(model.backend)) and backend.caches_off:
        change, share = backend.caches_off, 0
    else:
        return None
    return None if change.is_part_of(recording.plan.settings, recording.request.env) else (change, share)


def of_the_control(recording: Recording) -> Remedy | None:
    """What its control was run with. Those of early releases had the caches off."""
    if recording.control and recording.control.start.cache_share:
        return at_share(recording, recording.control.start.cache_share)
    model = recording.plan.model
    return BACKENDS[model.backend].caches_off if model and model.backend in BACKENDS else None
