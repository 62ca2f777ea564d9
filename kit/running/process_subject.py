"""What the subjects that are real processes share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

from kit.core.protocol.census_source import CensusSource
from kit.core.protocol.subject import Site, Subject
from kit.core.record.words import Ability
from kit.core.samplers import outside

from .heap.census import CensusTaker
from .heap.ledgers import SharedLedger
from .worker.replies import Allocation


class ProcessSubject(Subject):
    """One whose heap the kit can walk."""

    ledger: SharedLedger | None = None  # the library that its processes were given

    def inherited_bytes(self, pids: Collection[int]) -> int:
        """Of live blocks that these processes have from a fork, and that a sum over them would count again."""
        return 0

    def reset_peak(self) -> bool:
        return outside.reset_peak(self.tree)

    def census_taker(self, consent: bool | None) -> CensusSource:
        return CensusTaker(self, Ability.RELOAD in self.abilities, consent)


def kept_in_pools(live_blocks: Callable[[], list[Allocation]], work: Callable[[], object]) -> Counter[Site]:
    """By the history that a GPU's allocator keeps."""

    def by_site() -> Counter[Site]:
        return sum((Counter({Site(None, None, tuple(a.frames)): a.bytes}) for a in live_blocks()), Counter())

    before = by_site()
    work()
    return by_site() - before
