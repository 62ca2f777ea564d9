"""Whether a program failed. Whatever its memory did until then, that clears nothing."""

from __future__ import annotations

from kit.core.record.entries import End, Exit
from kit.core.record.recording import Recording
from kit.core.record.words import Outcome

OF_THE_USERS_CODE = (Outcome.RAISED, Outcome.EXITED, Outcome.CRASHED, Outcome.KILLED)
FEWEST_UNEXPLAINED = 2  # workers that grew and went, where the kernel did not say how; one may have been a job


def failure(recording: Recording) -> End | list[Exit] | None:
    """The end of a run that the user's code broke, or the exits of the processes that failed."""
    end, exits = recording.end, recording.main.exits
    if end and not end.complete and end.how in OF_THE_USERS_CODE:
        return end
    own = [each for each in exits if each.status and not each.is_worker]
    workers = [each for each in exits if each.is_worker]
    crashed = [each for each in workers if each.status is not None]
    if own or crashed:
        return own or crashed
    return workers if len(workers) >= FEWEST_UNEXPLAINED else None
