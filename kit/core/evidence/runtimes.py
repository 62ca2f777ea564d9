"""Whether a run's growth lies in a runtime's caches of kernels, each of which has a capacity."""

from __future__ import annotations

import re

from kit.core.record.recording import Recording
from kit.core.record.words import Phase

OF_ONEDNN, OF_OPENVINO = re.compile("dnnl|ideep"), re.compile("intel_cpu")  # in a holder, or in what it holds
WITH_CAPACITIES = ("openvino", "torch")  # back ends
NEW_WORK = (Phase.SCHEDULE, Phase.NEW_INPUTS)


def is_in_a_runtime(recording: Recording) -> bool:
    is_its_model = recording.plan.model is not None and recording.plan.model.backend in WITH_CAPACITIES
    return is_its_model or grew_in(recording, OF_ONEDNN) or grew_in(recording, OF_OPENVINO)


def grew_in(recording: Recording, library: re.Pattern[str]) -> bool:
    """Whether a census found that new inputs added to it."""
    censuses = [taken.census for taken in recording.main.censuses if taken.census.phase in NEW_WORK]
    holders = [holder for census in censuses if census.held for holder in census.held.holders]
    names = [name for holder in holders for name in (*holder.path, *(each["type"] for each in holder.objects))]
    return any(map(library.search, names))
