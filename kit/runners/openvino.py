"""OpenVINO on the CPU."""

from __future__ import annotations

from typing import Any

from .base import Backend, DescribedInput, Description, Model, Remedy, Setting, Settings


class OpenVino:
    def __init__(self, model: Model, settings: Settings, compiled: Any = None) -> None:
        import openvino

        self.model = model
        self.settings = settings
        if compiled is None:
            # OpenVINO's own properties are the settings in capitals.
            properties = {name: str(value) for name, value in settings.items() if name.isupper()}
            compiled = openvino.Core().compile_model(model["path"], "CPU", properties)
        if settings.get("release_memory") and not hasattr(compiled, "release_memory"):
            raise RuntimeError("this release of OpenVINO has no release_memory()")
        self.compiled = compiled
        self.request = None
        if settings["request"] == "reuse":
            self.request = compiled.create_infer_request()
        # With one thread a stream, a failed infer() returns the previous call's outputs. wait() does raise.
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


def _dtype(port: Any) -> str:
    element_type = port.get_element_type()
    if element_type.get_type_name() == "string":
        return "object"
    return str(element_type.to_dtype())


def _dims(port: Any) -> list[int | None] | None:
    shape = port.get_partial_shape()
    if shape.rank.is_dynamic:
        return None
    return [dim.get_length() if dim.is_static else None for dim in shape]


RUNTIME_CACHE_OFF = Remedy(
    "runtime cache off",
    'compiled = core.compile_model(model, "CPU", {"CPU_RUNTIME_CACHE_CAPACITY": "0"})',
    {"CPU_RUNTIME_CACHE_CAPACITY": 0},
)
ONEDNN_CACHE_OFF = Remedy(
    "oneDNN cache off",
    'os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "0"  # before importing openvino',
    env={"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"},
)
ONE_CALLER = "release_memory() raises while another request is running, so it suits one caller only."
RELEASE_MEMORY = Remedy(
    "release_memory", "compiled.release_memory()  # after each call", {"release_memory": True}, warning=ONE_CALLER
)
CACHES_OFF = ONEDNN_CACHE_OFF + RUNTIME_CACHE_OFF

BACKEND = Backend(
    name="openvino",
    module="openvino",
    packages=("openvino",),
    oldest="2023.1",
    suffixes=(".onnx", ".xml"),
    runner=OpenVino,
    settings={
        "request": Setting("Reuse one infer request, or make a new one for each call", ("reuse", "new"), "reuse"),
        "release_memory": Setting("Call release_memory() after each call", bool),
        "CPU_RUNTIME_CACHE_CAPACITY": Setting("Entries in the compiled model's cache of kernels; 5000 unless set", int),
        # On a CPU with bf16 the runtime would choose it, and some models then fail at random.
        "INFERENCE_PRECISION_HINT": Setting("The precision of the arithmetic", ("f32", "bf16", "f16"), "f32"),
        "INFERENCE_NUM_THREADS": Setting("Threads for inference", int),
        "NUM_STREAMS": Setting("Requests that can run at once", int),
        "PERFORMANCE_HINT": Setting("What to tune for", ("LATENCY", "THROUGHPUT")),
        "EXECUTION_MODE_HINT": Setting("Whether accuracy may be traded for speed", ("PERFORMANCE", "ACCURACY")),
        "ENABLE_CPU_PINNING": Setting("Pin threads to cores", ("YES", "NO")),
        "ENABLE_MMAP": Setting("Map an IR's weights instead of reading them", ("YES", "NO")),
        "KV_CACHE_PRECISION": Setting("The precision of a decoder's keys and values", ("f32", "bf16", "f16", "u8")),
    },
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
    remedies=(RUNTIME_CACHE_OFF, ONEDNN_CACHE_OFF, RELEASE_MEMORY, CACHES_OFF, CACHES_OFF + RELEASE_MEMORY),
    describe=describe,
)
