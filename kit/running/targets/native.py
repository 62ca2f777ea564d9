"""A workload file in C or C++, or a shared library that was built from one."""

from __future__ import annotations

import os
from pathlib import Path

from kit.core.request import Request
from kit.running.inputs import files
from kit.running.native import workloads
from kit.running.worker_subject import Job

from .base import TRIM, parse_settings, refuse_model_options
from .python import PythonTarget

HEADERS = (".h", ".hh", ".hpp")


class NativeFile(PythonTarget):
    suffixes = workloads.SUFFIXES
    path: Path

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        refuse_model_options(request, "A workload file")
        self.settings = parse_settings(request, TRIM, {})
        self._library = self.path

    def prepare(self) -> list[str]:
        # Built afresh for each run, since the kit cannot know which headers and libraries it depends on.
        if files.suffix_of(self.path.name) in workloads.LANGUAGES:
            self._library = workloads.build(self.path, self.scratch, {**os.environ, **self.request.env})
        return super().prepare()

    def job(self) -> Job:
        return Job("native", {"path": str(self._library)})

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        return [f"It executes the native code of {request.target}."]

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        path = files.locate(request.target)
        return [path, *(other for other in path.parent.iterdir() if other.suffix in HEADERS and other.is_file())]
