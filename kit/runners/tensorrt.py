"""TensorRT 10 and 11. It has run only on a stand-in, whose names are checked against the real bindings."""

from __future__ import annotations

import os
import threading
from typing import Any

from ..errors import InputError
from .base import Backend, Setting


class Device:
    """CUDA's runtime with every result checked, and a count of the device bytes that pass through it."""

    # The logger and the allocator must outlive all that uses them, even when a load fails halfway.
    only: Any = None

    @classmethod
    def get(cls, number: int) -> Device:
        cls.only = cls.only or cls(number)
        return cls.only

    def __init__(self, number: int) -> None:
        import tensorrt
        from cuda.bindings import runtime

        self.trt, self.cuda, self.number = tensorrt, runtime, number
        self.failures: list[str] = []
        self.sizes: dict[int, int] = {}
        self.allocated = self.freed = 0
        self.lock = threading.Lock()  # TensorRT allocates from threads of its own
        # Without a device, some TensorRT objects are made all the same, and crash when they are freed.
        status, count = runtime.cudaGetDeviceCount()
        if int(status) or number >= count:
            raise RuntimeError(f"CUDA has no usable device {number} (status {int(status)})")
        self.call("cudaSetDevice", number)
        self.logger, self.allocator = tensorrt.Logger(tensorrt.Logger.WARNING), self.counting_allocator()
        self.check(tensorrt.init_libnvinfer_plugins(self.logger, ""), "register its plugins")

    def call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.cuda, name)(*arguments)
        if int(status):
            raise RuntimeError(f"{name} failed with CUDA error {int(status)} ({status.name})")
        return results[0] if results else None

    def check(self, result: Any, doing: str) -> Any:
        """TensorRT reports failure as None or False, and swallows what a callback raises."""
        failures, self.failures = self.failures, []
        if result is None or result is False:
            raise RuntimeError(f"TensorRT could not {doing}. {' '.join(failures)}".strip())
        return result

    def allocate(self, size: int) -> int:
        """An address, or 0 with the reason kept for `check`."""
        try:
            self.call("cudaSetDevice", self.number)
            address = int(self.call("cudaMalloc", size)) if size else 0
        except RuntimeError as error:
            self.failures.append(f"{error}, asking for {size:,} bytes.")
            return 0
        if address:
            with self.lock:
                self.sizes[address] = size
                self.allocated += size
        return address

    def free(self, address: int | None) -> bool:
        if not address:
            return True
        with self.lock:
            size = self.sizes.pop(address, 0)
        try:
            self.call("cudaFree", address)
        except RuntimeError as error:
            self.failures.append(str(error))
            return False
        with self.lock:
            self.freed += size
        return True

    def counting_allocator(self) -> Any:
        device = self

        # Not IGpuAsyncAllocator, whose arguments come in another order in 10 than in 11. Its requests come here too.
        class Counting(self.trt.IGpuAllocator):  # type: ignore[name-defined]
            def __init__(self) -> None:
                device.trt.IGpuAllocator.__init__(self)

            def allocate(self, size: int, alignment: int, flags: int) -> int:
                return device.allocate(size)

            def deallocate(self, memory: int) -> bool:
                return device.free(memory)

            def reallocate(self, address: int, alignment: int, new_size: int) -> int:
                return 0  # declined, so TensorRT allocates anew

        return Counting()


class Buffer:
    """Device memory for one tensor. It is reused, and grows when it must."""

    def __init__(self, device: Device) -> None:
        self.device, self.address, self.size = device, 0, 0
        self.shape: tuple[int, ...] | None = None

    def fit(self, size: int) -> int:
        if size > self.size or not self.address:
            self.release()
            self.address, self.size = self.device.allocate(max(size, 1)), size  # an empty tensor needs an address too
        return self.address

    def release(self) -> None:
        address, self.address = self.address, 0
        self.device.check(self.device.free(address), "free a buffer")

    def as_output_allocator(self) -> Any:
        buffer, trt = self, self.device.trt

        class Output(trt.IOutputAllocator):  # type: ignore[name-defined]
            def __init__(self) -> None:
                trt.IOutputAllocator.__init__(self)

            def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
                return buffer.fit(size)

            def notify_shape(self, tensor_name: str, shape: Any) -> None:
                buffer.shape = tuple(shape)

        return Output()


class TensorRt:
    def __init__(self, model: dict[str, Any], settings: dict[str, Any], shared: TensorRt | None = None) -> None:
        self.model, self.settings = model, settings
        self.device = Device.get(settings["device_id"])
        trt, check = self.device.trt, self.device.check
        self.runtime = None
        if shared is None:
            self.runtime = check(trt.Runtime(self.device.logger), "make a runtime")
            self.runtime.gpu_allocator = self.device.allocator
            with open(model["path"], "rb") as file:
                self.engine = check(self.runtime.deserialize_cuda_engine(file.read()), "load the engine")
        else:
            self.engine = shared.engine
        self.context = check(self.engine.create_execution_context(), "make an execution context")
        self.stream = self.device.call("cudaStreamCreate")
        names = [self.engine.get_tensor_name(k) for k in range(self.engine.num_io_tensors)]
        self.inputs = [name for name in names if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = list(model["outputs"]) or [name for name in names if name not in self.inputs]
        self.dtypes = {name: trt.nptype(self.engine.get_tensor_dtype(name)) for name in names}
        self.on_host = {name for name in names if self.engine.get_tensor_location(name) == trt.TensorLocation.HOST}
        self.buffers = {name: Buffer(self.device) for name in names if name not in self.on_host}
        self.output_allocators: dict[str, Any] = {}

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        import numpy as np

        device, context, check, kinds = self.device, self.context, self.device.check, self.device.cuda.cudaMemcpyKind
        device.call("cudaSetDevice", device.number)  # the choice belongs to the thread
        arrays = {name: np.asarray(feeds[name], self.dtypes[name], order="C") for name in self.inputs}
        for name, array in arrays.items():
            check(context.set_input_shape(name, array.shape), f"take the shape {array.shape} for {name}")
            address = self.bind(name, array)
            if name not in self.on_host and array.size:
                upload = kinds.cudaMemcpyHostToDevice
                device.call("cudaMemcpyAsync", address, array.ctypes.data, array.nbytes, upload, self.stream)
        unset = context.infer_shapes()
        check(not unset, f"work out the shapes without {unset}")

        for name in self.outputs:
            shape = tuple(context.get_tensor_shape(name))
            if -1 in shape and name not in self.output_allocators:  # its size depends on the data
                self.output_allocators[name] = self.buffers[name].as_output_allocator()
                check(context.set_output_allocator(name, self.output_allocators[name]), f"take an allocator for {name}")
            if name in self.output_allocators:
                self.buffers[name].shape = None
            else:
                arrays[name] = np.empty(shape, self.dtypes[name])
                self.bind(name, arrays[name])
        check(context.execute_async_v3(int(self.stream)), "run the model")
        device.call("cudaStreamSynchronize", self.stream)

        for name in self.outputs:
            if name in self.output_allocators:
                arrays[name] = np.empty(check(self.buffers[name].shape, f"give the shape of {name}"), self.dtypes[name])
            if name not in self.on_host and (array := arrays[name]).size:
                source, download = self.buffers[name].address, kinds.cudaMemcpyDeviceToHost
                device.call("cudaMemcpyAsync", array.ctypes.data, source, array.nbytes, download, self.stream)
        device.call("cudaStreamSynchronize", self.stream)
        return [arrays[name] for name in self.outputs]

    def bind(self, name: str, array: Any) -> int:
        # An input whose values are a shape is read on the host.
        address = array.ctypes.data if name in self.on_host else self.buffers[name].fit(array.nbytes)
        self.device.check(bool(address) and self.context.set_tensor_address(name, address), f"take memory for {name}")
        return int(address)

    def for_caller(self) -> TensorRt:
        return TensorRt(self.model, self.settings, self)

    def close(self) -> None:
        del self.context, self.engine, self.runtime  # in this order
        for buffer in self.buffers.values():
            buffer.release()
        self.device.call("cudaStreamDestroy", self.stream)


def convert(model: dict[str, Any], settings: dict[str, Any], folder: str) -> str:
    """Build an engine whose one profile covers the whole schedule."""
    device = Device.get(settings["device_id"])
    trt, check = device.trt, device.check
    builder = check(trt.Builder(device.logger), "make a builder")
    builder.gpu_allocator = device.allocator
    network = check(builder.create_network(0), "make a network")
    parser = trt.OnnxParser(network, device.logger)
    if not parser.parse_from_file(model["path"]):
        raise RuntimeError("\n".join(str(parser.get_error(k)) for k in range(parser.num_errors)))
    config = check(builder.create_builder_config(), "make a configuration")
    if "workspace" in settings:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings["workspace"])
    if "builder_optimization_level" in settings:
        config.builder_optimization_level = settings["builder_optimization_level"]

    profile = check(builder.create_optimization_profile(), "make a profile")
    recipes = {recipe["name"]: recipe for recipe in model["inputs"]}
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *_value_bounds(recipes[tensor.name], model["inputs"]))
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *(tuple(recipes[tensor.name][end]) for end in ENDS))
    check(config.add_optimization_profile(profile) >= 0, "take the profile of shapes")
    path = os.path.join(folder, "model.engine")
    engine = check(builder.build_serialized_network(network, config), "build the engine")
    with open(path, "wb") as file:
        file.write(engine)
    return path


ENDS = ("smallest", "usual", "largest")


def _value_bounds(recipe: dict[str, Any], recipes: list[dict[str, Any]]) -> list[list[int]]:
    """The smallest, usual and largest values of an input that is read as a shape."""
    import numpy as np

    kind, args, count = recipe["kind"], recipe["args"], int(np.prod(recipe["largest"]))
    if kind == "constant":
        return [np.resize(args, count).tolist()] * 3
    if kind == "integers":
        return [[value] * count for value in (args[0], (args[0] + args[1]) // 2, args[1])]
    if kind == "length":
        return [[recipes[args[0]][end][args[1]]] * count for end in ENDS]
    raise InputError(f"TensorRT reads {recipe['name']!r} as a shape. Give its values, or a range, with --feed.")


def describe(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    runner = TensorRt({"path": path, "outputs": []}, settings)
    inputs = []
    for name in runner.inputs:
        dims = [extent if extent >= 0 else None for extent in runner.engine.get_tensor_shape(name)]
        spec = {"name": name, "dtype": np.dtype(runner.dtypes[name]).name, "dims": dims}
        spec["is_shape"] = runner.engine.is_shape_inference_io(name)
        if None in dims:
            low, _, high = runner.engine.get_tensor_profile_shape(name, 0)
            spec["limits"] = list(zip(low, high))
        inputs.append(spec)
    runner.close()
    return {"inputs": inputs}


def check() -> list[str]:
    try:
        from cuda.bindings import runtime
    except ImportError:
        raise InputError("The tensorrt back end needs CUDA's bindings. Run `pip install cuda-bindings`.") from None
    status, count = runtime.cudaGetDeviceCount()
    if int(status) or not count:
        raise InputError(f"CUDA finds no usable GPU ({status.name}). Check `nvidia-smi`, and the driver's version.")
    return []


def pci_id(settings: dict[str, Any]) -> str:
    found = Device.get(settings["device_id"]).call("cudaDeviceGetPCIBusId", 32, settings["device_id"])
    return str(found.split(b"\0")[0].decode().strip())


def identity(settings: dict[str, Any]) -> str:
    """An engine fits only the kind of GPU that it was built on."""
    return str(Device.get(settings["device_id"]).call("cudaGetDeviceProperties", settings["device_id"]).name)


BACKEND = Backend(
    name="tensorrt",
    module="tensorrt",
    packages=("tensorrt", "tensorrt-cu13", "tensorrt-cu12"),
    oldest="10.0",
    suffixes=(".onnx", ".plan", ".trt", ".engine"),
    runner=TensorRt,
    settings={
        "device_id": Setting("Which GPU, as CUDA numbers them", int, 0),
        "workspace": Setting("The most bytes of scratch memory that a layer may use", int),
        "builder_optimization_level": Setting("From 0, the quickest build, to 5", int),
    },
    variables={"CUDA_MODULE_LOADING": "LAZY or EAGER: when kernels are loaded onto the GPU"},
    known_errors={
        r"could not take the shape": "The shape lies outside the engine's profile. Choose shapes inside it, or give "
        "the ONNX file, from which the kit builds an engine to fit.",
        r"could not load the engine": "An engine loads only in the TensorRT release, and on the kind of GPU, that "
        "built it. Give the ONNX file instead.",
        r"CUDA error 2\b": "The GPU ran out of memory. Choose smaller shapes, or set a smaller workspace.",
    },
    describe=describe,
    convert=convert,
    builds_for=identity,
    check=check,
    helpers=(Device, Buffer),
    also_needs=lambda settings: {"cuda-bindings": None, "nvidia-ml-py": None},
    pci_id=pci_id,
    device_bytes=lambda: (Device.only.allocated, Device.only.freed) if Device.only else (0, 0),
)
