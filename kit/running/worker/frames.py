"""Which frames of a stack say who allocated a block."""

from __future__ import annotations

import os
import re

from .code_names import is_installed

# What called one of these only started the program's loop, and would be blamed for all that the loop does.
LOOP_FILE = re.compile(r"[/\\](asyncio[/\\](base_events|events|runners)|socketserver|threading|runpy)\.py$")
LOOP_FUNCTION = re.compile(r"run_app|run_forever|serve_forever|run_until_complete|run_for_one|run_for_multiple")
MOST_FRAMES = 6

Frame = tuple[str, str, int]  # the function, its file and the line


def telling_frames(frames: list[Frame]) -> tuple[str, ...]:
    """`frames` start at the innermost. This starts at the innermost of the user's own, and goes inwards from there.

    If the user has none since the loop, it is the innermost frame alone.
    """
    below: list[str] = []
    for function, path, line in frames:
        is_library = is_installed(path) or path.startswith(("<frozen", "<string>", "<shim"))
        if below and is_library and (LOOP_FILE.search(path) or LOOP_FUNCTION.fullmatch(function)):
            break
        shown = re.split(r"-packages[/\\]", path)[-1] if "-packages" in path else os.path.basename(path)
        if not is_library:
            return (f"{function} ({shown}:{line})", *below[: MOST_FRAMES - 1][::-1])
        below.append(f"{function} ({shown}:{line})")
        if LOOP_FUNCTION.fullmatch(function):
            break
    return tuple(below[:1])
