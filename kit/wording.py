"""Names an option as the user knows it: by its flag, its Python argument, or its control in the workbench.

Messages are written with flags. A verdict keeps those, and is reworded as it is shown. An error is reworded whenever it
is turned into text.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from enum import Enum
from typing import NamedTuple


class Interface(Enum):
    COMMAND_LINE = "command line"
    PYTHON = "Python"
    WORKBENCH = "workbench"


class Option(NamedTuple):
    argument: str
    control: str | None = None  # its label, if the workbench has one for it
    is_switch: bool = False


OPTIONS = {
    "--callers": Option("callers", "Callers at once"),
    "--census": Option("census", "Take censuses", is_switch=True),
    "--column": Option("column", "Column"),
    "--dates": Option("dates", "Order of dates"),
    "--env": Option("env", "Environment variables"),
    "--feed": Option("feeds", "Inputs"),
    "--force": Option("overwrite", "Replace a file", is_switch=True),
    "--given": Option("given", "A limit that you have"),
    "--max-memory": Option("max_memory", "Memory cap"),
    "--out": Option("out"),
    "--owner": Option("owner", "Find the owner", is_switch=True),
    "--pid": Option("pid", "Process id"),
    "--program": Option("program", "Server's command"),
    "--python": Option("python", "Another Python"),
    "--schedule-only": Option("schedule_only", "Only the schedule", is_switch=True),
    "--seconds": Option("seconds", "Seconds, at most"),
    "--set": Option("settings", "Settings"),
    "--shapes": Option("shapes", "Shapes as text"),
    "--step-on": Option("step_on", "A step is a line with"),
    "--steps": Option("steps", "Steps in the schedule"),
    "--time-unit": Option("time_unit", "Unit of time"),
    "--unit": Option("unit", "Unit"),
    "--url": Option("url", "Server's address"),
    "--with": Option("requirements", "Other releases"),
    "--yes": Option("yes", is_switch=True),
}
CONTROLS = {option.argument: option.control for option in OPTIONS.values() if option.control}

# These stay as they are: a whole command or a quotation, the rest of a line that passes on another program's error,
# and the rest of a message that passes on its output.
QUOTED = r"`[^`\n]*`|(?<!\w)'[^'\n]*'(?!\w)|\"[^\"\n]*\""
THEIR_ERROR = r"(?:Error|Exception|Exit|could not be installed): .*|crashed \(.*"
THEIR_OUTPUT = r"(?:It last printed:|could not be built\.)(?s:.*)"
NOT_OURS = f"{QUOTED}|{THEIR_ERROR}|{THEIR_OUTPUT}"
VALUE = r"\d+\b|\w+=[\w,.]*\w|\w+=\.\.\.|\w+-first\b|[KMG]iB\b"
PLACEHOLDER = r"\"COMMAND\"|(?:COMMAND|NAME|UNIT|URL|N)\b"
MENTION = re.compile(
    rf"{NOT_OURS}|(?<![\w-])(?P<flag>--[a-z-]+)(?![\w=-])(?: (?:(?P<value>{VALUE})|{PLACEHOLDER}))?",
)

_interface = ContextVar("interface", default=Interface.PYTHON)


@contextlib.contextmanager
def speaking_to(interface: Interface) -> Iterator[None]:
    """For this thread."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def worded(text: str) -> str:
    if _interface.get() is Interface.COMMAND_LINE:
        return text
    return MENTION.sub(_reworded, text)


def _reworded(mention: re.Match[str]) -> str:
    option, value = OPTIONS.get(mention["flag"]), mention["value"]
    if option is None:
        return mention.group()
    if _interface.get() is Interface.WORKBENCH and option.control:
        if value:
            return f"“{option.control}” set to {value}"
        return f"“{option.control}”"
    if option.is_switch:
        return f"{option.argument}=True"
    if value is None:
        return f"`{option.argument}`"
    key, equals, entry = value.partition("=")
    if equals:
        return f"{option.argument}={ {key: entry}!r}"
    if value.isdecimal():
        return f"{option.argument}={value}"
    return f"{option.argument}={value!r}"
