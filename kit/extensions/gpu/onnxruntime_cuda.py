"""ONNX Runtime's CUDA provider. It has run only on a stand-in for CUDA, not on a GPU."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from ...core.errors import InputError
from ...core.runners import onnxruntime as on_the_cpu
from ...core.runners.base import PCI_ID_BYTES, Backend, Remedy, Setting, Settings
from ...core.runners.libraries import if_loaded
from ...core.runners.onnxruntime import (
    PATTERN_OFF,
    SESSION_SETTINGS,
    OnnxRuntime,
    check_packages,
    check_settings,
    describe,
    shrinkage,
)
from ...core.wording import option

CUDA_MAJORS = (13, 12, 11)  # those that onnxruntime-gpu has been built for


class OnnxRuntimeCuda(OnnxRuntime):
    def open(self, onnxruntime: Any, path: str, options: Any, settings: Settings) -> Any:
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip put them
        names = ("device_id", "arena_extend_strategy", "gpu_mem_limit", "cudnn_conv_algo_search")
        provider = {name: str(settings[name]) for name in names if name in settings}
        provider.update(self.entries(settings, "provider."))
        if "cudnn_conv_use_max_workspace" in settings:
            provider["cudnn_conv_use_max_workspace"] = str(int(settings["cudnn_conv_use_max_workspace"]))
        session = onnxruntime.InferenceSession(
            path, options, providers=[("CUDAExecutionProvider", provider)], enable_fallback=False
        )
        session.disable_fallback()  # for releases that ignore the argument
        # Neither of those covers libraries that fail to load, which only leaves a line in the log.
        if session.get_providers()[0] != "CUDAExecutionProvider":
            raise RuntimeError("the CUDA provider did not load, and the model would have run on the CPU")
        return session

    def arena(self, settings: Settings) -> str:
        return f"gpu:{settings['device_id']}"


def check() -> list[str]:
    import onnxruntime

    warnings = check_packages()
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        return warnings
    if warnings:
        raise InputError(" ".join(warnings))
    raise InputError(
        "The onnxruntime-cuda back end needs the onnxruntime-gpu package, and the CPU one is installed. "
        f"Name 'onnxruntime-gpu[cuda,cudnn]' in {option('requirements')}, which keeps the two apart."
    )


def pci_id(settings: Settings) -> str | None:
    """From the CUDA runtime that the provider has loaded."""
    for major in CUDA_MAJORS:
        runtime = if_loaded(_cuda_runtime_library(major))
        if runtime and hasattr(runtime, "cudaDeviceGetPCIBusId"):
            found = ctypes.create_string_buffer(PCI_ID_BYTES)
            status = runtime.cudaDeviceGetPCIBusId(found, len(found), settings["device_id"])
            if status == 0:
                return found.value.decode()
    return None


def _cuda_runtime_library(major: int) -> str:
    if sys.platform == "win32":
        return f"cudart64_{major}.dll"
    return f"libcudart.so.{major}"


def open_setting(name: str) -> Setting | None:
    """Not a second way to give a setting that is listed: the kit must know which GPU to watch."""
    if name.removeprefix("provider.") in BACKEND.settings:
        return None
    return on_the_cpu.open_setting(name)


def provider_option(name: str, key: str, value: object) -> Remedy:
    code = f'cuda_options["{key}"] = "{value}"  # in providers=[("CUDAExecutionProvider", cuda_options)]'
    return Remedy(name, code, {key: value})


# The pasted lines ask the session, since the user's own program may run on another GPU than the one that was measured.
SHRINKAGE = shrinkage('"gpu:" + session.get_provider_options()["CUDAExecutionProvider"]["device_id"]')
EXACT_ARENA = provider_option("arena grows as requested", "arena_extend_strategy", "kSameAsRequested")

BACKEND: Backend = Backend(
    name="onnxruntime-cuda",
    module="onnxruntime",
    packages=("onnxruntime-gpu[cuda,cudnn]",),
    oldest="1.17",
    suffixes=(".onnx", ".ort"),
    runner=OnnxRuntimeCuda,
    settings={
        **SESSION_SETTINGS,
        "device_id": Setting("Which GPU, as CUDA numbers them", int, 0),
        "gpu_mem_limit": Setting("The most bytes that the arena may take", int),
        "cudnn_conv_algo_search": Setting(
            "How cuDNN picks a convolution for each shape", ("EXHAUSTIVE", "HEURISTIC", "DEFAULT")
        ),
        "cudnn_conv_use_max_workspace": Setting("Let that search take as much memory as it likes", bool),
    },
    variables={"CUDA_VISIBLE_DEVICES": "Which GPUs CUDA may use"},
    known_errors={
        r"(lib(?:cu|nv)[\w.]+): cannot open": r"\1 is missing. Run `pip install 'onnxruntime-gpu[cuda,cudnn]'`.",
        r"CUDA failure (35|100|101)\b": "CUDA found no usable GPU. `python -m kit doctor` checks the driver.",
        r"Available memory of \d+ is smaller": "The arena reached gpu_mem_limit. Raise it, or choose smaller shapes.",
        r"did not load": "Check that `nvidia-smi` works, and that CUDA and cuDNN suit this release of onnxruntime-gpu.",
    },
    caches_off=PATTERN_OFF + SHRINKAGE,
    remedies=(
        PATTERN_OFF,
        SHRINKAGE,
        EXACT_ARENA,
        EXACT_ARENA + SHRINKAGE,
        provider_option("heuristic convolution search", "cudnn_conv_algo_search", "HEURISTIC"),
        provider_option("small convolution workspace", "cudnn_conv_use_max_workspace", 0),
    ),
    open_setting=open_setting,
    check_settings=check_settings,
    describe=describe,
    check=check,
    also_needs=lambda settings: {"nvidia-ml-py": None},
    pci_id=pci_id,
)
