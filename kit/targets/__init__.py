"""The kinds of thing that the kit can investigate. Each is one file, and is listed here."""

from __future__ import annotations

from ..errors import InputError
from ..inputs import files
from ..request import Request
from .base import Target
from .model import ModelFile
from .workload import WorkloadFile

TARGETS: list[type[Target]] = [WorkloadFile, ModelFile]


def kind_of(target: str) -> type[Target]:
    """By its name alone."""
    for kind in TARGETS:
        if files.suffix_of(target) in kind.suffixes:
            return kind
    name = files.locate(target).name  # which says so first, if there is no such file
    known = sorted(suffix for kind in TARGETS for suffix in kind.suffixes)
    raise InputError(f"The kit cannot tell what {name} is. It takes files that end in {', '.join(known)}.")


def plan(request: Request) -> Target:
    return kind_of(request.target)(request)
