"""Names an option as the user knows it: by its flag, its Python argument, or its control in the workbench.

Call `option` when a message is made, and never at import. A message that goes into a recording keeps the words of
the interface that made the run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from enum import Enum

from .options import OPTIONS, flag_of


class Interface(Enum):
    COMMAND_LINE = "command line"
    PYTHON = "Python"
    WORKBENCH = "workbench"


_interface = ContextVar("interface", default=Interface.PYTHON)


@contextlib.contextmanager
def speaking_to(interface: Interface) -> Iterator[None]:
    """For this thread."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def speak_to(interface: Interface) -> None:
    """For the rest of this thread, in a process that works for one caller."""
    _interface.set(interface)


def spoken_to() -> Interface:
    return _interface.get()


def option(name: str, value: object = None, *, placeholder: str = "") -> str:
    """Such as `--seconds 60`, `seconds=60`, or “Seconds, at most” set to 60. A switch needs no value, unless False.

    An entry is given as a dict of one item. Only the command line shows a `placeholder`, as in `--column NAME`.
    """
    interface, declared = _interface.get(), OPTIONS[name]
    typed = value
    if isinstance(value, dict):
        ((key, entry),) = value.items()
        typed = f"{key}={entry}"
    if interface is Interface.COMMAND_LINE:
        if value is False:
            return flag_of(name).replace("--", "--no-")
        return f"{flag_of(name)} {placeholder if value is None else typed}".rstrip()
    if interface is Interface.WORKBENCH and declared.label:
        return f"“{declared.label}”" if value is None else f"“{declared.label}” set to {typed}"
    if value is None:
        return f"{name}=True" if declared.kind is bool else f"`{name}`"
    return f"{name}={value!r}"


def elsewhere(form: str, command: str) -> str:
    """Another way to use the kit, to follow "use". The workbench has a `form` for it, and a shell the `command`."""
    if _interface.get() is Interface.WORKBENCH:
        return f"“{form}” under “What do you have?”"
    return f"`python -m kit {command}`"


def bisect() -> str:
    return (
        "“Releases” under “From verdict to fix”"
        if _interface.get() is Interface.WORKBENCH
        else "`python -m kit bisect`"
    )
