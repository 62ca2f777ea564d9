"""A workload file: the user's own `setup`, `step` and `teardown`, in Python."""

from __future__ import annotations

from pathlib import Path

from kit.core.request import Request
from kit.running.inputs import files
from kit.running.worker_subject import Job

from .base import TRIM, parse_settings, refuse_model_options
from .python import PythonTarget

CODE = (".py", ".so", ".pyd", ".dll", ".dylib")


class WorkloadFile(PythonTarget):
    suffixes = (".py",)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        refuse_model_options(request, "A workload file")
        self.settings = parse_settings(request, TRIM, {})

    def job(self) -> Job:
        return Job("file", {"path": str(self.path)})

    @classmethod
    def hazards(cls, request: Request) -> list[str]:
        return [f"It executes the Python file {request.target}."]

    @classmethod
    def files(cls, request: Request) -> list[Path]:
        """With all that it can import from its own folder."""
        path = files.locate(request.target)
        beside = list(path.parent.iterdir())
        for package in path.parent.glob("*/__init__.py"):
            beside += package.parent.rglob("*")
        return [path, *(other for other in beside if other.suffix in CODE and other.is_file() and other != path)]
