"""The conductor's program. It makes a run as the kit always does, and its standard streams lead to the caller."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path
from typing import IO, NamedTuple

from kit.core.errors import InputError
from kit.core.protocol.progress import Progress
from kit.core.request import Request
from kit.core.wording import Interface, speak_to
from kit.running.execute import conduct
from kit.running.process.conversation import send

PROGRESS, DONE, REFUSED = "progress", "done", "refused"  # its messages that get no reply
LEAVING = "leaving: "  # the caller's last words, before an Outcome


class Order(NamedTuple):
    request: Request
    out: Path | None
    overwrite: bool
    interface: Interface


def to_the_caller() -> IO[bytes]:
    return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)


def from_the_caller() -> IO[bytes]:
    return open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)


def main() -> None:
    order: Order = pickle.loads(bytes.fromhex(sys.stdin.readline()))  # nothing more comes until it is asked for
    speak_to(order.interface)
    commands, announced = to_the_caller(), set[str]()

    def report(progress: Progress) -> None:
        """Only once for each phase, since showing it takes memory in the very process that is measured."""
        if progress.phase not in announced:
            announced.add(progress.phase)
            send(commands, PROGRESS, {"phase": progress.phase, "seconds": progress.seconds, "steps": progress.steps})

    try:
        recording, path = conduct(order.request, order.out, order.overwrite, report, stop=None)
    except InputError as error:
        send(commands, REFUSED, {"message": error.args[0], "said": error.said, "option": error.option})
    else:
        send(commands, DONE, {"path": str(path), "said": recording.unwritten.said})
    os._exit(0)  # without waiting for the thread that listens to the caller


if __name__ == "__main__":
    main()
