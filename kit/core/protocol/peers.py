"""Whether a subject talks to a process that the kit does not measure."""

from __future__ import annotations

import contextlib

import psutil

from kit.core.samplers.addresses import address_key
from kit.core.wording import option

from .subject import Subject


def unmeasured_peers(subject: Subject) -> str | None:
    """A note that says so, if it does."""
    peers = subject.peers()
    own, listening, established = set(), set(), []
    for process in (*subject.tree.own, *subject.tree.children):
        with contextlib.suppress(psutil.Error, OSError):
            for connection in process.net_connections("all"):
                own.add(address_key(connection.laddr))
                if connection.status == psutil.CONN_LISTEN:
                    listening.add(address_key(connection.laddr))
                elif connection.status == psutil.CONN_ESTABLISHED:
                    established.append((address_key(connection.laddr), address_key(connection.raddr)))
    peers |= {theirs for ours, theirs in established if ours not in listening}  # not its own clients
    strangers = peers - own - {""}
    if not strangers:
        return None
    ports = sorted(int(peer) for peer in strangers if peer.isdecimal())
    where = f", on port {ports[0]}" if ports else ""
    return (
        f"What was measured talks to another process{where}. That process went unmeasured, so this verdict says "
        f"nothing of it. To measure a server, give its command with {option('program')}, "
        f"or its id with {option('pid')}."
    )
