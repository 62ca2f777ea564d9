"""Whether the measured processes hold the port that the client talks to."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Holder(Enum):
    MEASURED = auto()  # the measured processes, and no other
    ANOTHER = auto()  # and the measured processes serve nothing at all, as a launcher does not
    MAYBE_A_PROXY = auto()  # another holds it, and the measured processes listen somewhere else
    UNKNOWN = auto()  # it is shared with other processes, or the sockets cannot be listed


class Destination(NamedTuple):
    address: Address
    port: int
    is_here: bool  # on this machine


def destination_of(url: str) -> Destination | None:
    """Where a connection really goes, of all the addresses that a name may have. None if nothing answers."""
    parts = urlsplit(url)
    usual_port = 443 if parts.scheme == "https" else 80
    try:
        with socket.create_connection((parts.hostname, parts.port or usual_port), timeout=1) as probe:
            own, (peer, port, *_) = _address(probe.getsockname()[0]), probe.getpeername()
    except OSError:
        return None
    address = _address(peer)
    return Destination(address, port, address.is_loopback or address == own)


def holder_of(destination: Destination, processes: list[psutil.Process]) -> Holder:
    ours, theirs, serves, are_all_listed = 0, _closest_of_others(destination, processes), False, True
    for process in processes:
        try:
            ours = max(ours, _closest(destination, process))
            serves = serves or _serves(process)
        except psutil.NoSuchProcess:
            continue
        except (psutil.Error, OSError):
            are_all_listed = False
    if ours > theirs:
        return Holder.MEASURED
    if not are_all_listed or (ours and ours == theirs):
        return Holder.UNKNOWN
    return Holder.MAYBE_A_PROXY if serves else Holder.ANOTHER


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _closeness(destination: Destination, host: str, port: int) -> int:
    """The system gives a connection to the listener that fits it most closely. One that scores 0 never gets it."""
    address = _address(host)
    if port != destination.port or not destination.is_here:
        return 0
    if address == destination.address:
        return 3
    if not address.is_unspecified:
        return 0
    if address.version == destination.address.version:
        return 2
    return 1 if address.version == 6 else 0  # IPv6's wildcard may take IPv4 too


def _closest(destination: Destination, process: psutil.Process) -> int:
    listeners = [each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    return max((_closeness(destination, *each.laddr) for each in listeners), default=0)


def _closest_of_others(destination: Destination, processes: list[psutil.Process]) -> int:
    """The system names one holder of each socket, so the parent, which may have handed its own down, is asked too."""
    pids = {process.pid for process in processes}
    scores = [0]
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.laddr and each.status == psutil.CONN_LISTEN and each.pid not in pids:
                scores.append(_closeness(destination, *each.laddr))
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if (parent := process.parent()) and parent.pid not in pids:
                scores.append(_closest(destination, parent))
    return max(scores)


def _serves(process: psutil.Process) -> bool:
    """The sockets of another network namespace are not listed, so a process in one is taken to listen there."""
    if psutil.LINUX and not os.path.samefile(f"/proc/{process.pid}/ns/net", "/proc/self/ns/net"):
        return True
    sockets = process.net_connections("all")
    return any(each.status == psutil.CONN_LISTEN or (isinstance(each.laddr, str) and each.laddr) for each in sockets)
