"""Names an option as the user knows it: by its flag, its Python argument, or its control in the workbench.

Messages are written with flags, since a recording holds some of them, and are reworded as they are shown. What
another program said is kept apart from a message, and stays as it is.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from enum import Enum

from .options import OPTIONS, flag_of


class Interface(Enum):
    COMMAND_LINE = "command line"
    PYTHON = "Python"
    WORKBENCH = "workbench"


BY_FLAG = {flag_of(name): name for name in OPTIONS}
QUOTED = r"`[^`\n]*`|(?<!\w)'[^'\n]*'(?!\w)|\"[^\"\n]*\""  # a whole command or a quotation, which stays as it is
VALUE = r"\d+\b|\w+=[\w,.]*\w|\w+=\.\.\.|\w+-first\b|[KMG]iB\b"
PLACEHOLDER = r"\"COMMAND\"|(?:COMMAND|NAME|UNIT|URL|N)\b"
MENTION = re.compile(rf"{QUOTED}|(?<![\w-])(?P<flag>--[a-z-]+)(?![\w=-])(?: (?:(?P<value>{VALUE})|{PLACEHOLDER}))?")
_interface = ContextVar("interface", default=Interface.PYTHON)


@contextlib.contextmanager
def speaking_to(interface: Interface) -> Iterator[None]:
    """For this thread."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def option(name: str, value: object = None) -> str:
    """Such as `--seconds 60`, `seconds=60`, or “Seconds, at most” set to 60. A switch needs no value, unless False."""
    interface, declared = _interface.get(), OPTIONS[name]
    if interface is Interface.COMMAND_LINE:
        if value is False:
            return flag_of(name).replace("--", "--no-")
        return flag_of(name) if value is None else f"{flag_of(name)} {value}"
    if interface is Interface.WORKBENCH and declared.label:
        return f"“{declared.label}”" if value is None else f"“{declared.label}” set to {value}"
    if value is None:
        return f"{name}=True" if declared.kind is bool else f"`{name}`"
    return f"{name}={value!r}"


def worded(text: str) -> str:
    if _interface.get() is Interface.COMMAND_LINE:
        return text
    return MENTION.sub(_reworded, text)


def _reworded(mention: re.Match[str]) -> str:
    name, value = BY_FLAG.get(mention["flag"]), mention["value"]
    if name is None:
        return mention.group()
    if _interface.get() is Interface.WORKBENCH and (label := OPTIONS[name].label):
        return f"“{label}” set to {value}" if value else f"“{label}”"
    if OPTIONS[name].kind is bool:
        return f"{name}=True"
    if value is None:
        return f"`{name}`"
    key, equals, entry = value.partition("=")
    if equals:
        return f"{name}={ {key: entry}!r}"
    return f"{name}={value if value.isdecimal() else repr(value)}"
