"""Exit statuses in words. A negative one is a signal, and Windows has statuses of its own for crashes."""

from __future__ import annotations

import contextlib
import signal

SYSTEM_FAULTS = range(0xC0000000, 0xC0010000)  # as an exit status, each is an exception that nothing handled
FAULTS = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC0000017: "no memory",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort, or an overrun of the stack",
    0xE06D7363: "a C++ exception",
}


def fault(status: int) -> str | None:
    """The name of the crash that an exit status stands for, if it does."""
    if status not in FAULTS and status not in SYSTEM_FAULTS:
        return None
    code = f"0x{status:08X}"
    return f"{FAULTS[status]}, {code}" if status in FAULTS else code


def how_it_ended(status: int | None) -> str:
    if status is None:
        return "ended"
    if name := fault(status):
        return f"crashed ({name})"
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):  # it may be another system's
        return f"was ended by a signal ({signal.strsignal(-status) or -status})"
    return f"was ended by a signal ({-status})"
