"""The one error that the kit raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through the kit's own frames.
        return [f"InputError: {self}"]


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, which offers the near ones, or else all of them."""
    by_lower = {option.lower(): option for option in known}
    near = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 3, 0.6)]
    near += [option for low, option in by_lower.items() if name and name.lower() in low and option not in near]
    if near:
        return InputError(f"There is no {what} {name!r}. Did you mean {' or '.join(near[:4])}?")
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(by_lower.values()) or '(none)'}.")
