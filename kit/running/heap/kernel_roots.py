"""The pointers that the kernel keeps for a process, and hands back with an event. No copy of its memory has them."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from kit.core.protocol.census_source import NoCensus

EPOLL, IO_URING = "anon_inode:[eventpoll]", "anon_inode:[io_uring]"
EPOLL_DATA = re.compile(r"^tfd:.* data: *([0-9a-f]+)", re.MULTILINE)
TIMER_DATA = re.compile(r"^signal: \d+/([0-9a-f]+)", re.MULTILINE)
RING_COUNT = re.compile(r"^(SqHead|CqTail):\s*(\d+)", re.MULTILINE)  # requests that were taken, and completed


def kernel_roots(pid: int) -> list[int]:
    """Raises NoCensus if it may hold others, which it does not list."""
    values = []
    with contextlib.suppress(FileNotFoundError):  # a kernel may be built without this file
        values += TIMER_DATA.findall(Path(f"/proc/{pid}/timers").read_text())
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        try:
            kind = os.readlink(f"/proc/{pid}/fd/{descriptor}")
            if kind not in (EPOLL, IO_URING):
                continue
            facts = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text()
        except FileNotFoundError:  # a thread that runs on has closed it
            continue
        values += EPOLL_DATA.findall(facts)
        if kind == IO_URING and _has_requests_under_way(facts):
            raise NoCensus("its requests to io_uring hold pointers that cannot be read")
    return [int(value, 16) for value in values]


def _has_requests_under_way(facts: str) -> bool:
    counts = dict(RING_COUNT.findall(facts))
    return not counts or counts["SqHead"] != counts["CqTail"] or "op=" in facts
