"""The finding that a program failed. Whatever its memory did until then, that clears nothing."""

from __future__ import annotations

from kit.core.record.gauges import LIVE
from kit.core.record.recording import Recording
from kit.core.record.statuses import how_it_ended
from kit.core.record.words import Outcome
from kit.core.units import counted, duration

from .findings import Estimate, Finding

OF_THE_USERS_CODE = (Outcome.RAISED, Outcome.EXITED, Outcome.CRASHED, Outcome.KILLED)
FEWEST_UNEXPLAINED = 2  # workers that grew and went, where the kernel did not say how; one may have been a job
MEND_IT = "Mend that first, and measure again. What was measured until then is kept."


def failure(recording: Recording) -> Finding | None:
    why = _what_happened(recording)
    return Finding.about(LIVE, "inconclusive", None, Estimate.exactly(0), why, MEND_IT) if why else None


def _what_happened(recording: Recording) -> str:
    end = recording.end
    if end and not end.complete and end.how in OF_THE_USERS_CODE:
        return end.detail
    for own in recording.main.exits:
        if own.status and not own.is_worker:
            return f"The program failed: it {how_it_ended(own.status)} after {duration(own.time)}."
    workers = [each for each in recording.main.exits if each.is_worker]
    if crashed := [each for each in workers if each.status is not None]:
        first = f"{how_it_ended(crashed[0].status)} after {duration(crashed[0].time)}"
        return f"{counted(len(crashed), 'worker')} of the program died. The first {first}."
    if len(workers) >= FEWEST_UNEXPLAINED:
        return f"{len(workers)} workers of the program grew and then ended. This system does not say if they crashed."
    return ""
