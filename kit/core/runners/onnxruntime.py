"""ONNX Runtime, on the CPU unless the settings name another provider."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ..errors import InputError, unknown
from .base import Backend, DescribedInput, Description, Model, Remedy, Setting, Settings
from .libraries import holds

CPU = "CPUExecutionProvider"
ON_THE_HOST = (CPU, "XnnpackExecutionProvider", "DnnlExecutionProvider", "AzureExecutionProvider")
OF_A_RUN = ("memory.",)  # how the keys begin that a session would pass over
DTYPES = {"float": "float32", "double": "float64", "string": "object"}  # the others have numpy's names


class OnnxRuntime:
    has_shared_arena = False  # a process can register only one

    def __init__(self, model: Model, settings: Settings) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        for name, value in settings.items():
            if hasattr(options, name):
                kind = type(getattr(options, name))
                is_named = hasattr(kind, "__members__")
                setattr(options, name, getattr(kind, value) if is_named else value)
            elif "." in name and not name.startswith(("provider.", "run.")):
                options.add_session_config_entry(name, str(value))
        for library in filter(None, settings.get("custom_ops", "").split(",")):
            options.register_custom_ops_library(os.path.abspath(os.path.expanduser(library)))
        self.run_options = onnxruntime.RunOptions()
        for name, value in self.entries(settings, "run.").items():
            self.run_options.add_run_config_entry(name, value)
        if settings.get("arena_shrinkage") and settings.get("enable_cpu_mem_arena", True):  # or it would raise
            self.run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", self.arena(settings))
        self.session = self.open(onnxruntime, model["path"], options, settings)

    def open(self, onnxruntime: Any, path: str, options: Any, settings: Settings) -> Any:
        if "arena_extend_strategy" in settings:
            # As a provider option this is silently ignored: it takes an allocator that the whole process shares.
            self.register_shared_arena(onnxruntime, settings["arena_extend_strategy"])
            options.add_session_config_entry("session.use_env_allocators", "1")
        provider = settings.get("provider", "CPUExecutionProvider")
        session = onnxruntime.InferenceSession(path, options, [provider], [self.entries(settings, "provider.")])
        session.disable_fallback()
        if session.get_providers()[0] != provider:
            raise RuntimeError(f"{provider} did not load, and the model would have run on the CPU's own provider")
        return session

    def entries(self, settings: Settings, prefix: str) -> dict[str, str]:
        return {name[len(prefix) :]: str(value) for name, value in settings.items() if name.startswith(prefix)}

    def register_shared_arena(self, onnxruntime: Any, strategy: str) -> None:
        if OnnxRuntime.has_shared_arena:
            return
        memory = onnxruntime.OrtMemoryInfo(
            "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
        )
        strategy_number = 1 if strategy == "kSameAsRequested" else 0
        config = onnxruntime.OrtArenaCfg(0, strategy_number, -1, -1)  # 0 and -1 leave the other limits as they are
        onnxruntime.create_and_register_allocator(memory, config)
        OnnxRuntime.has_shared_arena = True

    def arena(self, settings: Settings) -> str:
        return "cpu:0"

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        return list(self.session.run(None, feeds, self.run_options))

    def for_caller(self) -> OnnxRuntime:
        return self


def _is_installed(package: str) -> bool:
    from importlib import metadata

    try:
        metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return False
    return True


def check_packages() -> list[str]:
    if _is_installed("onnxruntime") and _is_installed("onnxruntime-gpu"):
        return [
            "Both onnxruntime and onnxruntime-gpu are installed, and the later one has overwritten the other. "
            "Uninstall both, then install one."
        ]
    return []


def open_setting(name: str) -> Setting | None:
    if re.fullmatch(r"\w+(\.\w+)+", name):
        return Setting("A config entry of the session or of a run, or an option of the provider", str)
    return None


def check_settings(settings: Settings) -> None:
    import onnxruntime

    if settings.get("provider", CPU) not in onnxruntime.get_available_providers():
        raise unknown("provider in this build called", settings["provider"], onnxruntime.get_available_providers())
    # The runtime passes over a key that it does not know, and lists none. But each is spelt out in its libraries.
    libraries = [path for path in Path(onnxruntime.__file__).parent.glob("capi/*") if path.stat().st_size > 2**16]
    libraries = [path for path in libraries if path.is_file() and path.suffix != ".py"]
    for name in filter(open_setting, settings):
        key = re.sub(r"^(provider|run)\.", "", name)
        if key.startswith(OF_A_RUN) != name.startswith("run.") and key.startswith((*OF_A_RUN, "session.")):
            right = key if name.startswith("run.") else f"run.{key}"
            raise InputError(f"{name} would do nothing. Write it as {right}.")
        if key.startswith("ep."):  # these are put together from the provider's name
            key = key.rpartition(".")[2]
        if not any(holds(library, f"{key}\0".encode()) for library in libraries):
            raise InputError(f"There is no setting {name!r} in ONNX Runtime {onnxruntime.__version__}. Check its name.")


def unmeasured_device(settings: Settings) -> str | None:
    provider = settings.get("provider", CPU)
    return None if provider in ON_THE_HOST else f"the device of {provider}"


def describe(path: str, settings: Settings) -> Description:
    """Of an .ort file."""
    only_to_load = {name: value for name, value in settings.items() if name == "custom_ops"}
    inputs = []
    for value in OnnxRuntime({"path": path, "inputs": [], "outputs": []}, only_to_load).session.get_inputs():
        tensor = re.fullmatch(r"tensor\((\w+)\)", value.type)
        if tensor is None:
            raise InputError(f"The input {value.name!r} is {value.type}, which the kit cannot make.")
        inputs.append(DescribedInput(name=value.name, dtype=DTYPES.get(tensor[1], tensor[1]), dims=value.shape))
    return {"inputs": inputs}


SESSION_SETTINGS = {
    "enable_mem_pattern": Setting("Keep a memory plan for each input shape; none is ever evicted", bool),
    "enable_mem_reuse": Setting("Let tensors share buffers within a run", bool),
    "arena_shrinkage": Setting("Give the arena's unused regions back after each run", bool),
    "arena_extend_strategy": Setting("How the arena grows", ("kNextPowerOfTwo", "kSameAsRequested")),
    "intra_op_num_threads": Setting("Threads for one operator", int),
    "inter_op_num_threads": Setting("Threads for operators that run side by side", int),
    "execution_mode": Setting("Whether they may", ("ORT_SEQUENTIAL", "ORT_PARALLEL")),
    "execution_order": Setting("The order of the operators", ("DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT")),
    "use_deterministic_compute": Setting("Choose kernels that always give the same result", bool),
    "enable_profiling": Setting("Keep a record of every operator's run", bool),
    "profile_file_prefix": Setting("Where that record is written", str),
    "optimized_model_filepath": Setting("Where the rewritten graph is saved", str),
    "log_severity_level": Setting("From 0, which logs everything, to 4", int),
    "custom_ops": Setting("Libraries of custom operators, with commas between their paths", str),
    "graph_optimization_level": Setting(
        "How far the graph is rewritten",
        ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL"),
    ),
}
PATTERN_OFF = Remedy(
    "memory pattern off",
    "options.enable_mem_pattern = False  # on the SessionOptions that you pass to InferenceSession",
    {"enable_mem_pattern": False},
)
ARENA_OFF = Remedy(
    "arena off",
    "options.enable_cpu_mem_arena = False  # on the SessionOptions that you pass to InferenceSession",
    {"enable_cpu_mem_arena": False},
)


def shrinkage(arena: str) -> Remedy:
    """`arena` is the Python expression that names it."""
    return Remedy(
        "arena shrinkage",
        "run_options = onnxruntime.RunOptions()\n"
        f'run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", {arena})\n'
        "outputs = session.run(None, feeds, run_options)",
        {"arena_shrinkage": True},
    )


SHRINKAGE = shrinkage('"cpu:0"')

BACKEND = Backend(
    name="onnxruntime",
    module="onnxruntime",
    packages=("onnxruntime", "onnxruntime-gpu"),
    oldest="1.10",
    suffixes=(".onnx", ".ort"),
    runner=OnnxRuntime,
    settings={
        **SESSION_SETTINGS,
        "enable_cpu_mem_arena": Setting("Keep freed tensors in an arena for reuse", bool),
        "provider": Setting(f"Another than {CPU}", str),
    },
    open_setting=open_setting,
    check_settings=check_settings,
    unmeasured_device=unmeasured_device,
    describe=describe,
    known_errors={
        r"Unsupported model IR version|only \*guarantees\* support": "The model is newer than this release of "
        "ONNX Runtime. Export it with an older opset, or use a newer release.",
    },
    check=check_packages,
    caches_off=PATTERN_OFF + ARENA_OFF,
    remedies=(PATTERN_OFF, ARENA_OFF, SHRINKAGE, PATTERN_OFF + ARENA_OFF, PATTERN_OFF + SHRINKAGE),
)
