"""Notes where the workload connects to, since the process at the other end is not measured."""

from __future__ import annotations

import sys
from typing import Any

from ...core.samplers.addresses import address_key

MOST_PEERS = 16  # so that the set cannot grow with the steps


class Peers:
    def __init__(self) -> None:
        self.addresses: set[str] = set()  # ports, and the paths of Unix sockets

    def listen(self) -> None:
        """For the rest of the process's life, since Python cannot remove an audit hook."""

        # It hears every id() of the user's code too. Python calls a plain function several times sooner than a method.
        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "socket.connect" and len(self.addresses) < MOST_PEERS:
                self.addresses.add(address_key(arguments[1]))

        sys.addaudithook(hear)
