"""Who allocated the blocks that a stretch of work left behind, by memray."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import re
import sys
from collections import Counter
from typing import Any

import psutil

from ...core.errors import InputError
from ...core.runners.libraries import holds
from .calling import clear_type_cache, collect_garbage
from .code_names import KIT
from .frames import telling_frames
from .replies import Allocation

MAKES_INPUTS = os.path.join(os.path.dirname(__file__), "arrays.py")
# Frames that only pass a request on to the allocator, and so own nothing.
PLUMBING = re.compile(
    r"operator new|std::|__gnu_cxx::|void std::|_*(libc_)?(m|c|re)alloc$|posix_memalign|aligned_alloc|memalign|mmap"
    r"|c10::(alloc_cpu|\w*Allocator::|make_intrusive|intrusive_ptr)|at::(detail::_?)?empty|at::(_ops|native)::empty"
    r"|at::.*::set_output_(raw_)?strided|at::TensorIterator\w*::|at::meta::"
    r"|_*strn?dup|PyDataMem_|default_(m|c|re)alloc|_?npy_alloc|_?Py(Mem|Object)_(Raw)?(M|C|Re)alloc"
)
# Past these the stack belongs to the interpreter, and the Python line says more.
INTERPRETER = re.compile(
    r"_PyEval_Eval|_PyObject_MakeTpCall|_?PyObject_(Vectorcall|Call)|cfunction_|method_vectorcall|ffi_call"
)
LONGEST_NAME = 200  # characters; templates can make thousands
SEARCHED = 50  # stacks whose library is looked up


class Window:
    def __init__(self, path: str) -> None:
        try:
            import memray
        except ImportError:
            raise InputError(f"Finding the owner needs memray. Run `{sys.executable} -m pip install memray`.") from None
        self._memray, self._path = memray, path
        destination = memray.FileDestination(path, overwrite=True)
        aggregated = memray.FileFormat.AGGREGATED_ALLOCATIONS
        self._tracker = memray.Tracker(destination=destination, native_traces=True, file_format=aggregated)
        collect_garbage()
        clear_type_cache()
        self._tracker.__enter__()

    def close(self) -> list[Allocation]:
        collect_garbage()
        clear_type_cache()
        self._tracker.__exit__(None, None, None)
        kept: Counter[tuple[str | None, tuple[str, ...], bool]] = Counter()
        with self._memray.FileReader(self._path) as reader:
            for record in reader.get_leaked_allocation_records(merge_threads=True):
                function, frames = _function(record.native_stack_trace()), _python_frames(record)
                line = _line(frames)
                if not _is_the_kits(frames, function):
                    kept[function, line, record.allocator == self._memray.AllocatorType.MMAP] += record.size
        files = _loaded_libraries()
        ranked = kept.most_common()
        libraries = {name: _library(name, files) for name in {name for (name, _, _), _ in ranked[:SEARCHED] if name}}
        return [
            Allocation(function, libraries.get(function or ""), list(line), amount, is_mapping)
            for (function, line, is_mapping), amount in ranked
        ]


def _loaded_libraries() -> list[str]:
    if hasattr(psutil.Process, "memory_maps"):
        paths = [region.path for region in psutil.Process().memory_maps()]
    else:
        paths = _images_of_macos()
    return [path for path in paths if re.search(r"\.(so|dylib)\b", path)]


def _images_of_macos() -> list[str]:
    """Without these an owner is still named, though not its library."""
    linker = ctypes.CDLL(None)
    with contextlib.suppress(AttributeError):
        linker._dyld_get_image_name.restype = ctypes.c_char_p
        return [os.fsdecode(linker._dyld_get_image_name(k) or b"") for k in range(linker._dyld_image_count())]
    return []


def _is_the_kits(frames: list[tuple[str, str, int]], function: str | None) -> bool:
    """Native code that the kit calls is the user's or a runtime's, unless it is called to make an input."""
    if not frames or _line(frames):
        return False
    return not function or frames[0][1] == MAKES_INPUTS


def _function(frames: list[tuple[str, str, int]]) -> str | None:
    """The innermost named native function that is neither the allocator nor the interpreter."""
    for name, source, _ in frames:
        if INTERPRETER.match(name):
            break
        in_cpython = re.search(r"(^|/)(Objects|Python|Modules|Include)/", source) or re.match(r"_?Py[A-Z_]", name)
        if not in_cpython and (owner := native_owner(name)):
            return owner
    return None


def native_owner(function: str) -> str | None:
    """Its name without its parameters, unless it has none, or only passes a request on."""
    if function in ("", "<unknown>") or PLUMBING.match(function):
        return None
    return re.sub(r"(?<=[\w>])\(.*", "", function)[:LONGEST_NAME]


def _python_frames(record: Any) -> list[tuple[str, str, int]]:
    try:
        return list(record.stack_trace())
    except NotImplementedError:
        return []


def _line(frames: list[tuple[str, str, int]]) -> tuple[str, ...]:
    return telling_frames(list(itertools.takewhile(lambda frame: not frame[1].startswith(KIT + os.sep), frames)))


def _library(function: str, files: list[str]) -> str | None:
    """Memray names no library, so ask the dynamic linker, and then look for the name in the symbol tables."""
    linker, found = ctypes.CDLL(None), (ctypes.c_char_p * 4)()
    for path in files:
        with contextlib.suppress(OSError, AttributeError):
            if linker.dladdr(ctypes.CDLL(path, os.RTLD_NOLOAD)[function], found) and found[0]:
                return os.path.basename(os.fsdecode(found[0]))
    parts = re.sub(r"<.*>|\.\w+\.\d+$", "", function).split()[-1].split("::")
    mangled = "".join(f"{len(part)}{part}" for part in parts[-2:])
    for needle in (f"\0{function}\0", mangled):
        for path in sorted(files, key=lambda path: os.path.getsize(path) if os.path.exists(path) else 0):
            with contextlib.suppress(OSError, ValueError):
                if holds(path, needle.encode()):
                    return os.path.basename(path)
    return None
