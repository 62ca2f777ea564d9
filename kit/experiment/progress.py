"""What a run tells its caller while it is going."""

from __future__ import annotations

from dataclasses import dataclass

from ..record.recording import Recording


@dataclass(frozen=True)
class Progress:
    """How far a run has come. The recording keeps growing, so read it only during the call."""

    phase: str
    seconds: float
    steps: int
    recording: Recording | None
    seconds_left: float | None = None  # about how long it expects to go on
    so_far: str = ""  # the answer, if there is one already and it is only looking longer
