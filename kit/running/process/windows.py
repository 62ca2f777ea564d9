"""What Windows has in place of a keeper."""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

SUSPENDED = 0x4  # a flag of CreateProcess
EXTENDED_LIMITS, KILL_ON_CLOSE, NO_CRASH_DIALOG = 9, 0x2000, 0x400  # of a job
JOIN_A_JOB = 0x0101  # the rights to set a process's quota, and to end it


class Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION. Only its flags are set."""

    _fields_ = [
        ("times", c_uint64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
        ("transfers", c_uint64 * 6),
        ("memory", c_size_t * 4),
    ]


class Job:
    """A process and all that it starts. Windows ends them when the job's handle closes, however the kit ends."""

    _kernel: Any
    _handle: c_void_p | None

    def __init__(self, pid: int) -> None:
        """The process must still be suspended, or it could start another first. Raises OSError."""
        if sys.platform != "win32":
            raise OSError("only Windows has jobs")
        self._kernel = kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = c_void_p
        self._handle = c_void_p(kernel.CreateJobObjectW(None, None))
        limits = Limits(flags=KILL_ON_CLOSE | NO_CRASH_DIALOG)
        process = c_void_p(kernel.OpenProcess(JOIN_A_JOB, False, pid))
        try:
            is_set = kernel.SetInformationJobObject(
                self._handle, EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
            if not (is_set and kernel.AssignProcessToJobObject(self._handle, process)):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            kernel.CloseHandle(process)

    def close(self) -> None:
        if self._handle:
            self._kernel.TerminateJobObject(self._handle, 1)
            self._kernel.CloseHandle(self._handle)
            self._handle = None
