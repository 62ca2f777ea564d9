"""OpenVINO, on the CPU unless the settings name another device."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from ..errors import unknown
from .base import Backend, Capacity, DescribedInput, Description, Dimension, Model, Remedy, Setting, Settings

VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")  # they hand the work to real ones
OF_THE_CORE = ("CACHE_DIR", "CACHE_MODE", "ALLOW_AUTO_BATCHING", "AUTO_BATCH_TIMEOUT")  # which a device need not list


class OpenVino:
    def __init__(self, model: Model, settings: Settings, compiled: Any = None) -> None:
        import openvino

        self.model = model
        self.settings = settings
        if compiled is None:
            # OpenVINO's own properties are the settings in capitals.
            properties = {name: str(value) for name, value in settings.items() if name.isupper()}
            compiled = openvino.Core().compile_model(model["path"], settings.get("device", "CPU"), properties)
        if settings.get("release_memory") and not hasattr(compiled, "release_memory"):
            raise RuntimeError("this release of OpenVINO has no release_memory()")
        self.compiled = compiled
        self.request = None
        if settings["request"] == "reuse":
            self.request = compiled.create_infer_request()
        # With one thread a stream, a failed infer() returns the previous call's outputs. wait() does raise.
        self.infer_can_fail_silently = True
        if settings.get("device", "CPU") == "CPU":  # others do not give these figures
            streams = int(str(compiled.get_property("NUM_STREAMS")))
            threads = int(compiled.get_property("INFERENCE_NUM_THREADS"))
            self.infer_can_fail_silently = threads < 2 * max(1, streams)
        self.input_names: set[str] = set()
        for port in compiled.inputs:
            self.input_names.update(port.get_names())

    def accepted(self, feeds: dict[str, Any]) -> dict[str, Any]:
        accepted = {}
        for name, values in feeds.items():
            if name not in self.input_names:  # unused inputs are gone from the compiled model
                continue
            if values.dtype == object:  # strings must not be Python objects
                values = values.astype(str)
            accepted[name] = values
        return accepted

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        feeds = self.accepted(feeds)
        request = self.request or self.compiled.create_infer_request()
        if self.infer_can_fail_silently:
            request.start_async(feeds)
            request.wait()
            outputs = list(request.results.values())
        else:
            outputs = list(request.infer(feeds).values())
        if self.settings.get("release_memory"):
            self.compiled.release_memory()
        return outputs

    def for_caller(self) -> OpenVino:
        return OpenVino(self.model, self.settings, self.compiled)


def describe(path: str, settings: Settings) -> Description:
    import openvino

    ports = openvino.Core().read_model(path).inputs
    inputs = [DescribedInput(name=port.get_any_name(), dtype=_dtype(port), dims=_dims(port)) for port in ports]
    return {"inputs": inputs}


def open_setting(name: str) -> Setting | None:
    return Setting("A property of the device", str) if name.isupper() else None


def _devices(settings: Settings) -> list[str]:
    """`AUTO:GPU,CPU` names three."""
    return re.findall(r"[A-Za-z][\w.]*", settings.get("device", "CPU"))


def check_settings(settings: Settings) -> None:
    import openvino

    core = openvino.Core()
    present = [*core.available_devices, *VIRTUAL_DEVICES]
    known = {*SETTINGS, *OF_THE_CORE}
    for device in _devices(settings):
        if not any(each.partition(".")[0] == device.partition(".")[0] for each in present):
            raise unknown("OpenVINO device here called", device, present)
        for each in [device] if device not in VIRTUAL_DEVICES else [device, *core.available_devices]:
            with contextlib.suppress(RuntimeError):
                known.update(core.get_property(each, "SUPPORTED_PROPERTIES"))
    for name in settings:
        if name not in known:
            raise unknown("setting", name, sorted(known))


def unmeasured_device(settings: Settings) -> str | None:
    real = [device for device in _devices(settings) if device not in VIRTUAL_DEVICES]
    if not real:
        return f"any device but the CPU that {settings['device']} may have chosen"
    return " and ".join(f"the {device}" for device in real if device != "CPU") or None


def _dtype(port: Any) -> str:
    element_type = port.get_element_type()
    if element_type.get_type_name() == "string":
        return "object"
    return str(element_type.to_dtype())


def _dims(port: Any) -> list[Dimension | None] | None:
    shape = port.get_partial_shape()
    if shape.rank.is_dynamic:
        return None
    return [dim.get_length() if dim.is_static else None for dim in shape]


RUNTIME_CACHE = Capacity(
    "CPU_RUNTIME_CACHE_CAPACITY",
    5000,
    'compiled = core.compile_model(model, "CPU", {"CPU_RUNTIME_CACHE_CAPACITY": "ENTRIES"})',
    is_a_variable=False,
)
ONEDNN_CACHE = Capacity(
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
    1024,
    'os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "ENTRIES"  # before importing openvino',
)
RUNTIME_CACHE_OFF = RUNTIME_CACHE.at(0, "runtime cache off")
ONEDNN_CACHE_OFF = ONEDNN_CACHE.at(0, "oneDNN cache off")
ONE_CALLER = "release_memory() raises while another request is running, so it suits one caller only."
RELEASE_MEMORY = Remedy(
    "release_memory", "compiled.release_memory()  # after each call", {"release_memory": True}, warning=ONE_CALLER
)
CACHES_OFF = ONEDNN_CACHE_OFF + RUNTIME_CACHE_OFF

SETTINGS = {
    "device": Setting("Such as CPU, GPU, NPU or AUTO:GPU,CPU; the CPU unless set", str),
    "request": Setting("Reuse one infer request, or make a new one for each call", ("reuse", "new"), "reuse"),
    "release_memory": Setting("Call release_memory() after each call", bool),
    "CPU_RUNTIME_CACHE_CAPACITY": Setting("Entries in the compiled model's cache of kernels; 5000 unless set", int),
    # On a CPU with bf16 the runtime would choose it, and some models then fail at random.
    "INFERENCE_PRECISION_HINT": Setting("The precision of the arithmetic", ("f32", "bf16", "f16", "dynamic"), "f32"),
    "INFERENCE_NUM_THREADS": Setting("Threads for inference", int),
    "NUM_STREAMS": Setting("Requests that can run at once, or AUTO", int, words=("AUTO", "NUMA")),
    "PERFORMANCE_HINT": Setting("What to tune for", ("LATENCY", "THROUGHPUT", "CUMULATIVE_THROUGHPUT")),
    "EXECUTION_MODE_HINT": Setting("Whether accuracy may be traded for speed", ("PERFORMANCE", "ACCURACY")),
    "ENABLE_CPU_PINNING": Setting("Pin threads to cores", ("YES", "NO")),
    "ENABLE_MMAP": Setting("Map an IR's weights instead of reading them", ("YES", "NO")),
    "KV_CACHE_PRECISION": Setting(
        "The precision of a decoder's keys and values", ("f32", "bf16", "f16", "u8", "i8", "u4")
    ),
}

BACKEND = Backend(
    name="openvino",
    module="openvino",
    packages=("openvino",),
    oldest="2023.1",
    suffixes=(".onnx", ".xml"),
    runner=OpenVino,
    settings=SETTINGS,
    variables={
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "Entries in oneDNN's cache, which the process keeps after teardown",
        "ONEDNN_MAX_CPU_ISA": "The newest instruction set that oneDNN may use, such as AVX2",
    },
    known_errors={
        r"No conversion rule found for operations?: ([^\n]+)": r"OpenVINO does not support \1. Try another back end.",
        r"compiled model in a busy state": ONE_CALLER,
        r"no release_memory": "Drop the release_memory setting, or use a newer release.",
    },
    caches_off=CACHES_OFF,
    capacities=(ONEDNN_CACHE, RUNTIME_CACHE),
    remedies=(RUNTIME_CACHE_OFF, ONEDNN_CACHE_OFF, RELEASE_MEMORY, CACHES_OFF, CACHES_OFF + RELEASE_MEMORY),
    open_setting=open_setting,
    check_settings=check_settings,
    unmeasured_device=unmeasured_device,
    describe=describe,
)
