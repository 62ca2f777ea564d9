"""What the protocol asks of whatever takes a census, and how that may refuse."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from kit.core.record.entries import Census
from kit.core.record.words import Phase


class NoCensus(Exception):
    """Its message is a clause that says why."""


class NotNow(NoCensus):
    """A later try may well work."""


class CensusSource(Protocol):
    naming_seconds: float  # what the latest census spent on its search for holders

    @property
    def own(self) -> Mapping[int, Any]:
        """The history of each process in the latest census, by its pid. Only a watch reads this."""

    def take(self, phase: Phase, names: bool = False) -> Census:
        """Raises NoCensus. With `names`, it also finds what has grown since the last such census, and what holds it."""
