"""Compiles the kit's C into a wheel, so that the machine on which that is installed needs no compiler."""

from __future__ import annotations

import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        sys.path.insert(0, self.root)
        from kit.core.errors import InputError
        from kit.running.native import build

        self._folder = tempfile.TemporaryDirectory()
        try:
            build.all_for_a_wheel(Path(self._folder.name))
        except InputError as why:
            self.app.display_warning(f"The wheel has no native parts: {why}.")
            return
        build_data["force_include"][self._folder.name] = "kit/running/native/built"
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
        build_data["pure_python"] = False
