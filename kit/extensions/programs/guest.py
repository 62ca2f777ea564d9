"""What the kit runs inside a Python server that it started, on the helper's thread."""

from __future__ import annotations

import atexit
import gc
import json
import re

from ...running.worker import containers
from ...running.worker.calling import clear_type_cache, collect_garbage
from ..gpu import pools

ANSWER = re.compile(rb"\A[^\0]*")
FOR_FIGURES = 256  # bytes at the end of the mailbox, whose start may still hold an earlier answer
_has_settled = False


def serve(command: str, mailbox: memoryview) -> None:
    """The answer, if it has one, goes into the mailbox. That is not on the heap, where it would be growth itself."""
    answer = COMMANDS[command](mailbox)
    if answer is not None:
        text = json.dumps({command: answer}, default=vars).encode() + b"\0"
        mailbox[: len(text)] = text


def settle(mailbox: memoryview) -> None:
    global _has_settled
    collect_garbage()
    if not _has_settled:
        gc.freeze()  # with the imported objects out of the collector's sight, later collections are quick
        atexit.register(gc.unfreeze)  # so that their finalizers still run
        _has_settled = True
    mailbox[-FOR_FIGURES:] = json.dumps(pools.figures()).encode().ljust(FOR_FIGURES)
    clear_type_cache()


def count(mailbox: memoryview) -> object:
    return list(containers.count([]).items())


def grown(mailbox: memoryview) -> object:
    """Since `count`, whose answer is still there."""
    (earlier,) = ANSWER.findall(mailbox)
    return containers.grown([], dict(json.loads(earlier)["count"]))


COMMANDS = {"settle": settle, "count": count, "grown": grown, "pool_blocks": lambda mailbox: pools.live_blocks()}
