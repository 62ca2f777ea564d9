"""The class of a C++ object, from its run-time type information. Stripping a program leaves that in."""

from __future__ import annotations

import re

from .copy import WORD, Copy
from .libraries import demangled

LONGEST_MANGLED, LONGEST_NAME = 1000, 100
# What make_shared allocates: the counts, and then the object itself.
SHARED = re.compile(r"std::(?:_Sp_counted_ptr_inplace|__\w+::__shared_ptr_emplace)<(.*)>")


def class_name(copy: Copy, table: int) -> str:
    """By its table of virtual functions. Empty if that is something else."""
    information = copy.word(table - WORD)
    name = copy.word(information + WORD)
    if not (copy.libraries().holding(information) and copy.libraries().holding(name)):
        return ""  # so no text of the heap's is ever taken for a name
    mangled = copy.c_text(name, LONGEST_MANGLED).removeprefix("*")
    text = demangled(mangled) if re.match(r"\d|[NSZ]", mangled) else ""
    if shared := SHARED.fullmatch(text):
        text = _first_argument(shared[1])
    return shortened(text)


def shortened(name: str) -> str:
    """With only the first of its template's arguments, if they are long."""
    head, bracket, arguments = name.partition("<")
    if len(name) <= LONGEST_NAME or not bracket:
        return name[:LONGEST_NAME]
    return f"{head}<{_first_argument(arguments).partition('<')[0][:LONGEST_NAME]}, ...>"


def _first_argument(arguments: str) -> str:
    depth = 0
    for place, letter in enumerate(arguments):
        depth += (letter in "<(") - (letter in ">)")
        if depth < 0 or (depth == 0 and letter == ","):
            return arguments[:place].strip()
    return arguments
