"""A workload in C or C++, as a shared library."""

from __future__ import annotations

import ctypes
from typing import Any

from ...core.errors import InputError
from ...core.wording import option
from .workloads import UsersCode


class NativeWorkload(UsersCode):
    def __init__(self, path: str) -> None:
        super().__init__()
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise InputError(
                f"The workload could not be loaded ({error}). If it needs another library, "
                f"link it with -Wl,-rpath,FOLDER, or give {option('env', {'LD_LIBRARY_PATH': 'FOLDER'})}."
            ) from None
        self._setup = _exported(library, "setup", "void *setup(void)")
        self._setup.restype, self._setup.argtypes = ctypes.c_void_p, []
        self._step = _exported(library, "step", "void step(void *state, long i)")
        self._step.restype, self._step.argtypes = None, [ctypes.c_void_p, ctypes.c_long]
        self._teardown = getattr(library, "teardown", None)
        if self._teardown:
            self._teardown.restype, self._teardown.argtypes = None, [ctypes.c_void_p]
        else:
            self.warnings = ["The workload has no teardown(), so it was loaded only once."]

    @property
    def can_reload(self) -> bool:
        """Nothing else could free its state, so every load would be a leak."""
        return self._teardown is not None

    def setup(self) -> Any:
        return ctypes.c_void_p(self._setup())

    def step(self, state: Any, i: int) -> None:
        self._step(state, i)

    def teardown(self, state: Any) -> None:
        if self._teardown:
            self._teardown(state)


def _exported(library: ctypes.CDLL, name: str, declaration: str) -> Any:
    function = getattr(library, name, None)
    # A library's symbols include those of its own libraries, and old releases of glibc have a `step`.
    is_libcs = function and _address(function) == _address(getattr(ctypes.CDLL(None), name, None))
    if not function or is_libcs:
        raise InputError(f'The workload must export `{declaration}`. In C++, put `extern "C"` before it.')
    return function


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value
