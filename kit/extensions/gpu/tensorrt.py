"""TensorRT 10 and 11. It has run only on a stand-in, whose names are checked against the real bindings."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from typing import Any

from ...core.errors import InputError
from ...core.runners.base import PCI_ID_BYTES, Backend, DescribedInput, Description, Model, Recipe, Setting, Settings
from ...core.wording import option


class Device:
    """CUDA's runtime with every result checked, and a count of the device bytes that pass through it."""

    # The logger and the allocator must outlive all that uses them, even when a load fails halfway.
    only: Any = None

    @classmethod
    def get(cls, number: int) -> Device:
        if cls.only is None:
            cls.only = cls(number)
        return cls.only

    def __init__(self, number: int) -> None:
        import tensorrt
        from cuda.bindings import runtime

        self.trt = tensorrt
        self.cuda = runtime
        self.number = number
        self.failures: list[str] = []
        self.sizes: dict[int, int] = {}
        self.allocated = 0
        self.freed = 0
        self.lock = threading.Lock()  # TensorRT allocates from threads of its own
        # Without a device, some TensorRT objects are made all the same, and crash when they are freed.
        status, count = runtime.cudaGetDeviceCount()
        if int(status) or number >= count:
            raise RuntimeError(f"CUDA has no usable device {number} (status {int(status)})")
        self.call("cudaSetDevice", number)
        self.logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        self.allocator = self.counting_allocator()
        self.check(tensorrt.init_libnvinfer_plugins(self.logger, ""), "register its plugins")

    def load_plugins(self, settings: Settings) -> None:
        """Such a library registers its plugins as it is loaded."""
        for path in filter(None, settings.get("plugins", "").split(",")):
            ctypes.CDLL(os.path.abspath(os.path.expanduser(path)), ctypes.RTLD_GLOBAL)

    def call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.cuda, name)(*arguments)
        if int(status):
            raise RuntimeError(f"{name} failed with CUDA error {int(status)} ({status.name})")
        if not results:
            return None
        return results[0]

    def check(self, result: Any, doing: str) -> Any:
        """TensorRT reports failure as None or False, and swallows what a callback raises."""
        failures = self.failures
        self.failures = []
        if result is None or result is False:
            raise RuntimeError(f"TensorRT could not {doing}. {' '.join(failures)}".strip())
        return result

    def allocate(self, size: int) -> int:
        """An address, or 0 with the reason kept for `check`."""
        try:
            self.call("cudaSetDevice", self.number)
            if size == 0:
                return 0
            address = int(self.call("cudaMalloc", size))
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
        self.device = device
        self.address = 0
        self.size = 0
        self.shape: tuple[int, ...] | None = None

    def fit(self, size: int) -> int:
        if size > self.size or not self.address:
            self.release()
            self.address = self.device.allocate(max(size, 1))  # an empty tensor needs an address too
            self.size = size
        return self.address

    def release(self) -> None:
        address = self.address
        self.address = 0
        self.device.check(self.device.free(address), "free a buffer")

    def as_output_allocator(self) -> Any:
        buffer = self
        trt = self.device.trt

        class Output(trt.IOutputAllocator):  # type: ignore[name-defined]
            def __init__(self) -> None:
                trt.IOutputAllocator.__init__(self)

            def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
                return buffer.fit(size)

            def notify_shape(self, tensor_name: str, shape: Any) -> None:
                buffer.shape = tuple(shape)

        return Output()


class TensorRt:
    def __init__(self, model: Model, settings: Settings, shared: TensorRt | None = None) -> None:
        self.model = model
        self.settings = settings
        self.device = Device.get(settings["device_id"])
        self.device.load_plugins(settings)
        trt = self.device.trt
        check = self.device.check
        self.runtime = None
        if shared is None:
            self.runtime = check(trt.Runtime(self.device.logger), "make a runtime")
            self.runtime.gpu_allocator = self.device.allocator
            self.engine = check(self.runtime.deserialize_cuda_engine(self.engine_in(model["path"])), "load the engine")
        else:
            self.engine = shared.engine
        self.context = check(self.engine.create_execution_context(), "make an execution context")
        self.stream = self.device.call("cudaStreamCreate")
        names = [self.engine.get_tensor_name(k) for k in range(self.engine.num_io_tensors)]
        self.inputs = [name for name in names if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = list(model["outputs"]) or [name for name in names if name not in self.inputs]
        self.dtypes = {name: self.numpy_type(self.engine.get_tensor_dtype(name)) for name in names}
        self.on_host = {name for name in names if self.engine.get_tensor_location(name) == trt.TensorLocation.HOST}
        self.buffers = {name: Buffer(self.device) for name in names if name not in self.on_host}
        self.output_allocators: dict[str, Any] = {}

    @staticmethod
    def engine_in(path: str) -> bytes:
        """Ultralytics puts a length and so much JSON before it."""
        with open(path, "rb") as file:
            length, first = int.from_bytes(file.read(4), "little"), file.read(1)
            file.seek(4 + length - 1)
            if (first, file.read(1)) != (b"{", b"}"):
                file.seek(0)
            return file.read()

    def numpy_type(self, dtype: Any) -> Any:
        """numpy lacks two of them, for which TensorRT raises."""
        if name := {"BF16": "bfloat16", "FP8": "float8_e4m3fn"}.get(dtype.name):
            import ml_dtypes

            return getattr(ml_dtypes, name)
        return self.device.trt.nptype(dtype)

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        self.device.call("cudaSetDevice", self.device.number)  # the choice belongs to the thread
        # The copies are asynchronous, so `arrays` keeps every array alive until the stream has finished.
        arrays = self.send_inputs(feeds)
        self.prepare_host_outputs(arrays)
        unset = self.context.infer_shapes()
        self.device.check(not unset, f"work out the shapes without {unset}")
        self.prepare_outputs(arrays)
        self.device.check(self.context.execute_async_v3(int(self.stream)), "run the model")
        self.device.call("cudaStreamSynchronize", self.stream)
        self.fetch_outputs(arrays)
        self.device.call("cudaStreamSynchronize", self.stream)
        return [arrays[name] for name in self.outputs]

    def send_inputs(self, feeds: dict[str, Any]) -> dict[str, Any]:
        import numpy as np

        upload = self.device.cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        arrays = {name: np.asarray(feeds[name], self.dtypes[name], order="C") for name in self.inputs}
        for name, array in arrays.items():
            accepted = self.context.set_input_shape(name, array.shape)
            self.device.check(accepted, f"take the shape {array.shape} for {name}")
            address = self.bind(name, array)
            if name not in self.on_host and array.size:
                self.device.call("cudaMemcpyAsync", address, array.ctypes.data, array.nbytes, upload, self.stream)
        return arrays

    def prepare_host_outputs(self, arrays: dict[str, Any]) -> None:
        """`infer_shapes` writes an output that is a shape, so its array comes first. The engine fixes its size."""
        import numpy as np

        for name in self.on_host.intersection(self.outputs):
            arrays[name] = np.empty(tuple(self.engine.get_tensor_shape(name)), self.dtypes[name])
            self.bind(name, arrays[name])

    def prepare_outputs(self, arrays: dict[str, Any]) -> None:
        """Add an array for each output of known size. One whose size depends on the data gets an allocator."""
        import numpy as np

        for name in self.outputs:
            if name in self.on_host:
                continue
            shape = tuple(self.context.get_tensor_shape(name))
            if -1 in shape and name not in self.output_allocators:
                allocator = self.buffers[name].as_output_allocator()
                self.output_allocators[name] = allocator
                self.device.check(self.context.set_output_allocator(name, allocator), f"take an allocator for {name}")
            if name in self.output_allocators:
                self.buffers[name].shape = None
            else:
                arrays[name] = np.empty(shape, self.dtypes[name])
                self.bind(name, arrays[name])

    def fetch_outputs(self, arrays: dict[str, Any]) -> None:
        import numpy as np

        download = self.device.cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        for name in self.outputs:
            if name in self.output_allocators:
                shape = self.device.check(self.buffers[name].shape, f"give the shape of {name}")
                arrays[name] = np.empty(shape, self.dtypes[name])
            array = arrays[name]
            if name not in self.on_host and array.size:
                source = self.buffers[name].address
                self.device.call("cudaMemcpyAsync", array.ctypes.data, source, array.nbytes, download, self.stream)

    def address_for(self, name: str, array: Any) -> int:
        if name in self.on_host:  # an input whose values are a shape is read there
            return int(array.ctypes.data)
        return self.buffers[name].fit(self.bytes_on_device(name, array))

    def bytes_on_device(self, name: str, array: Any) -> int:
        """A vectorised format, such as CHW32, pads one dimension to a whole number of vectors."""
        axis = self.engine.get_tensor_vectorized_dim(name)
        if axis < 0 or not array.size:
            return int(array.nbytes)
        extent = array.shape[axis]
        padding = -extent % self.engine.get_tensor_components_per_element(name)
        return int(array.nbytes // extent * (extent + padding))

    def bind(self, name: str, array: Any) -> int:
        address = self.address_for(name, array)
        bound = address != 0 and self.context.set_tensor_address(name, address)
        self.device.check(bound, f"take memory for {name}")
        return address

    def for_caller(self) -> TensorRt:
        return TensorRt(self.model, self.settings, self)

    def close(self) -> None:
        del self.context, self.engine, self.runtime  # in this order
        for buffer in self.buffers.values():
            buffer.release()
        self.device.call("cudaStreamDestroy", self.stream)


def convert(model: Model, settings: Settings, folder: str) -> str:
    """Build an engine whose one profile covers the whole schedule."""
    device = Device.get(settings["device_id"])
    device.load_plugins(settings)
    trt = device.trt
    check = device.check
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
    if "precision" in settings:
        _set_precision(trt, config, settings["precision"])

    profile = check(builder.create_optimization_profile(), "make a profile")
    _fill_profile(profile, network, model["inputs"])
    check(config.add_optimization_profile(profile) >= 0, "take the profile of shapes")
    path = os.path.join(folder, "model.engine")
    engine = check(builder.build_serialized_network(network, config), "build the engine")
    with open(path, "wb") as file:
        file.write(engine)
    return path


def _set_precision(trt: Any, config: Any, precision: str) -> None:
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # which is on unless it is cleared
    elif hasattr(trt.BuilderFlag, precision.upper()):
        config.set_flag(getattr(trt.BuilderFlag, precision.upper()))
    else:
        raise InputError(
            f"TensorRT {trt.__version__} takes its precision from the model. Export that in {precision}, and drop the "
            "precision setting."
        )


def _fill_profile(profile: Any, network: Any, recipes: list[Recipe]) -> None:
    by_name = {recipe["name"]: recipe for recipe in recipes}
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *_value_bounds(by_name[tensor.name], recipes))
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *_shape_bounds(by_name[tensor.name]))


def _shape_bounds(recipe: Recipe) -> list[tuple[int, ...]]:
    return [tuple(recipe["smallest"]), tuple(recipe["usual"]), tuple(recipe["largest"])]


def _value_bounds(recipe: Recipe, recipes: list[Recipe]) -> list[list[int]]:
    """The smallest, usual and largest values of an input that is read as a shape."""
    import numpy as np

    count = int(np.prod(recipe["largest"]))
    if recipe["kind"] == "constant":
        values = np.resize(recipe["args"], count).tolist()
        return [values, values, values]
    if recipe["kind"] == "integers":
        low, high = recipe["args"]
        middle = (low + high) // 2
        return [[low] * count, [middle] * count, [high] * count]
    if recipe["kind"] == "length":
        input_number, position = recipe["args"]
        return [[shape[position]] * count for shape in _shape_bounds(recipes[input_number])]
    raise InputError(
        f"TensorRT reads {recipe['name']!r} as a shape. Give its values, or a range, with {option('feeds')}."
    )


def describe(path: str, settings: Settings) -> Description:
    import numpy as np

    runner = TensorRt({"path": path, "inputs": [], "outputs": []}, settings)
    inputs = []
    for name in runner.inputs:
        dtype = re.sub(r"bfloat16|float8.*", "float32", np.dtype(runner.dtypes[name]).name)  # `infer` converts them
        dims = [extent if extent >= 0 else None for extent in runner.engine.get_tensor_shape(name)]
        is_shape = runner.engine.is_shape_inference_io(name)
        spec = DescribedInput(name=name, dtype=dtype, dims=dims, is_shape=is_shape)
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
        raise InputError(f"CUDA finds no usable GPU ({status.name}). `python -m kit doctor` checks the driver.")
    return []


def pci_id(settings: Settings) -> str:
    number = settings["device_id"]
    padded = Device.get(number).call("cudaDeviceGetPCIBusId", PCI_ID_BYTES, number)
    text = padded.split(b"\0")[0].decode()
    return str(text.strip())


def identity(settings: Settings) -> str:
    """An engine fits only the kind of GPU that it was built on."""
    number = settings["device_id"]
    properties = Device.get(number).call("cudaGetDeviceProperties", number)
    return str(properties.name)


def device_bytes() -> tuple[int, int]:
    if Device.only is None:
        return 0, 0
    return Device.only.allocated, Device.only.freed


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
        "precision": Setting("That which the builder may use", ("fp32", "tf32", "fp16", "bf16", "fp8", "int8")),
        "plugins": Setting("Libraries of plugins, with commas between their paths", str),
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
    also_needs=lambda settings: {"cuda-bindings": None, "ml-dtypes": None, "nvidia-ml-py": None},
    pci_id=pci_id,
    device_bytes=device_bytes,
)
