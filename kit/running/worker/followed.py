"""The server that a worker follows, when it is that server's client."""

from __future__ import annotations

from typing import NamedTuple


class Followed(NamedTuple):
    """What a client must know to read a server."""

    pids: list[int]
    overlap: int  # of their RSS
    link: int | None  # a socket on which a descriptor of each ledger's memory waits; None if it has no ledger
    slots: list[int]  # the address of each ledger
    inherited: list[int]  # counts that their sum has twice
