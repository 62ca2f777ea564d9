"""ONNX Runtime on the CPU."""

from __future__ import annotations

from typing import Any

from .base import Backend, Model, Remedy, Setting, Settings


class OnnxRuntime:
    has_shared_arena = False  # a process can register only one

    def __init__(self, model: Model, settings: Settings) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        for name in ("enable_mem_pattern", "enable_cpu_mem_arena", "enable_mem_reuse", "intra_op_num_threads"):
            if name in settings:
                setattr(options, name, settings[name])
        if "graph_optimization_level" in settings:
            level = getattr(onnxruntime.GraphOptimizationLevel, settings["graph_optimization_level"])
            options.graph_optimization_level = level
        self.run_options = onnxruntime.RunOptions()
        if settings.get("arena_shrinkage") and settings.get("enable_cpu_mem_arena", True):  # or it would raise
            self.run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", self.arena(settings))
        self.session = self.open(onnxruntime, model["path"], options, settings)

    def open(self, onnxruntime: Any, path: str, options: Any, settings: Settings) -> Any:
        if "arena_extend_strategy" in settings:
            # As a provider option this is silently ignored: it takes an allocator that the whole process shares.
            self.register_shared_arena(onnxruntime, settings["arena_extend_strategy"])
            options.add_session_config_entry("session.use_env_allocators", "1")
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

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


SESSION_SETTINGS = {
    "enable_mem_pattern": Setting("Keep a memory plan for each input shape; none is ever evicted", bool),
    "enable_mem_reuse": Setting("Let tensors share buffers within a run", bool),
    "arena_shrinkage": Setting("Give the arena's unused regions back after each run", bool),
    "arena_extend_strategy": Setting("How the arena grows", ("kNextPowerOfTwo", "kSameAsRequested")),
    "intra_op_num_threads": Setting("Threads for one operator", int),
    "graph_optimization_level": Setting(
        "How far the graph is rewritten",
        ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"),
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


def shrinkage(device: str) -> Remedy:
    return Remedy(
        "arena shrinkage",
        "run_options = onnxruntime.RunOptions()\n"
        f'run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "{device}")\n'
        "outputs = session.run(None, feeds, run_options)",
        {"arena_shrinkage": True},
    )


BACKEND = Backend(
    name="onnxruntime",
    module="onnxruntime",
    packages=("onnxruntime", "onnxruntime-gpu"),
    oldest="1.10",
    suffixes=(".onnx",),
    runner=OnnxRuntime,
    settings={**SESSION_SETTINGS, "enable_cpu_mem_arena": Setting("Keep freed tensors in an arena for reuse", bool)},
    known_errors={
        r"Unsupported model IR version|only \*guarantees\* support": "The model is newer than this release of "
        "ONNX Runtime. Export it with an older opset, or use a newer release.",
    },
    check=check_packages,
    caches_off=PATTERN_OFF + ARENA_OFF,
    remedies=(PATTERN_OFF, ARENA_OFF, shrinkage("cpu:0"), PATTERN_OFF + ARENA_OFF, PATTERN_OFF + shrinkage("cpu:0")),
)
