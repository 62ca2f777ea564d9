"""The one error that the kit raises on purpose."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LONGEST_QUOTE = 400  # characters of a line; some runtimes print a whole graph in one

# The names that are offered for a misspelt one. More than a few would be no help.
MOST_OFFERED = 4
MOST_SPELT_ALIKE = 3
LEAST_LIKENESS = 0.6  # from 0 to 1; it is difflib's own default


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the way out.

    What other code `said` is shown after it, and is never recorded. `option` names the one to change.
    """

    def __init__(self, message: str = "", said: str = "", option: str = "") -> None:
        super().__init__(message)
        self.said, self.option = said, option

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.said}".rstrip("\n")

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through the kit's own frames.
        return [f"InputError: {self}"]


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, which offers the near ones, or else all of them."""
    by_lower = {option.lower(): option for option in known}
    wanted = name.lower()
    spelt_alike = difflib.get_close_matches(wanted, by_lower, MOST_SPELT_ALIKE, LEAST_LIKENESS)
    near = [by_lower[match] for match in spelt_alike]
    if wanted:
        for lower, option in by_lower.items():
            if wanted in lower and option not in near:
                near.append(option)
    if near:
        offered = " or ".join(near[:MOST_OFFERED])
        return InputError(f"There is no {what} {name!r}. Did you mean {offered}?")
    choices = ", ".join(by_lower.values()) or "(none)"
    return InputError(f"There is no {what} {name!r}. Choose from: {choices}.")


def last_lines(text: str, count: int) -> str:
    """The end of what another program said, to quote in a message."""
    lines = [line.strip()[:LONGEST_QUOTE] for line in COLOUR.sub("", text).splitlines() if line.strip()]
    return "\n".join(lines[-count:])
