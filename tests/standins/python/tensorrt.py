"""A strict stand-in for TensorRT, which computes with ONNX Runtime on the CPU.

It refuses calls out of order and shapes outside the profile, the way that TensorRT does: by returning None or False.
What would be a crash there ends the process here. Its public names and parameters are checked against the real ones.
STANDIN_LEAK makes each run lose that many bytes of device memory. STANDIN_TENSORRT is its release, and
STANDIN_LOG a file for the builder's flags. With STANDIN_VECTOR, the second dimension of each tensor is padded to
vectors of that many values.
"""

import base64
import ctypes
import enum
import functools
import json
import math
import os
import weakref

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import runtime as _cuda

__version__ = os.environ.get("STANDIN_TENSORRT", "11.4.0")
BuilderFlag = enum.Enum("BuilderFlag", "TF32 FP16 BF16" if __version__.startswith("10") else "TF32")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
DataType = enum.Enum("DataType", {"FLOAT": 1, "INT32": 6, "INT64": 7, "BOOL": 9, "HALF": 10, "BF16": 16, "FP8": 17})


def nptype(trt_type):
    if trt_type.name in ("BF16", "FP8"):
        raise TypeError("Could not resolve TensorRT datatype to an equivalent numpy datatype.")
    return onnx.helper.tensor_dtype_to_np_dtype(trt_type.value).type


def init_libnvinfer_plugins(logger, namespace):
    return True


def _require(condition, what):
    if not condition:
        os.write(2, f"stand-in TensorRT: {what}\n".encode())
        os.abort()


def _note(what):
    with open(os.environ.get("STANDIN_LOG", os.devnull), "a") as log:
        print(what, file=log)


def _dims(value):
    return tuple(dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim)


def _declared(value):
    return tuple(dim if isinstance(dim, int) else -1 for dim in _dims(value))


def _shape_inputs(model):
    return {node.input[1] for node in model.graph.node if node.op_type in ("Reshape", "Expand")}


def _shape_outputs(model):
    """Each with the input whose shape it is."""
    outputs = {value.name for value in model.graph.output}
    return {n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "Shape" and n.output[0] in outputs}


def _within(values, bounds):
    low, _, high = bounds
    return len(values) == len(low) and all(a <= v <= b for a, v, b in zip(low, values, high, strict=True))


class Logger:
    WARNING = 2

    def __init__(self, min_severity=WARNING):
        pass


class IGpuAllocator:
    def __init__(self):
        self._initialized = True

    def allocate(self, size, alignment, flags):
        raise NotImplementedError

    def deallocate(self, memory):
        raise NotImplementedError


class IOutputAllocator:
    def __init__(self):
        self._initialized = True


class _Root:
    """A builder or a runtime. Like the real ones, it does not keep its logger or its allocator alive."""

    __slots__ = ("_logger", "_allocator")

    def __init__(self, logger):
        _require(_cuda._device_was_found, "an object was made before looking for a device")
        self._logger, self._allocator = weakref.ref(logger), None

    def _set_allocator(self, allocator):
        _require(allocator._initialized, "the allocator's base was not initialized")
        self._allocator = weakref.ref(allocator)

    gpu_allocator = property(None, _set_allocator)

    def _use(self):
        _require(self._logger() and self._allocator and self._allocator(), "the logger or the allocator is gone")
        return self._allocator()


class Builder(_Root):
    __slots__ = ()

    def __init__(self, logger):
        super().__init__(logger)

    def create_network(self, flags=0):
        return None if flags else INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        tensors = map(network.get_input, range(network.num_inputs))
        if any((t.is_shape_tensor or -1 in t.shape) and t.name not in config._bounds for t in tensors):
            return None
        self._use().deallocate(self._use().allocate(1 << 20, 256, 0))
        return json.dumps([base64.b64encode(network._model.SerializeToString()).decode(), config._bounds]).encode()


class ITensor:
    __slots__ = ("name", "shape", "is_shape_tensor")


class INetworkDefinition:
    __slots__ = ("_model", "num_inputs")

    def get_input(self, index):
        value, tensor = self._model.graph.input[index], ITensor()
        tensor.name, tensor.shape = value.name, _declared(value)
        tensor.is_shape_tensor = value.name in _shape_inputs(self._model)
        return tensor


class OnnxParser:
    __slots__ = ("_network", "_errors", "num_errors")

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        graph = (loaded := onnx.load(model)).graph
        self._errors = [
            f"No importer registered for op: {n.op_type}" for n in graph.node if not onnx.defs.has(n.op_type)
        ]
        self._network._model, self._network.num_inputs, self.num_errors = loaded, len(graph.input), len(self._errors)
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def __init__(self):
        self._bounds = {}

    def set_shape(self, input, min, opt, max):
        if not _within(opt, (min, opt, max)):
            raise RuntimeError("inconsistent shapes")
        self._bounds[input] = (min, opt, max)

    def set_shape_input(self, input, min, opt, max):
        self.set_shape(input, min, opt, max)


class IBuilderConfig:
    __slots__ = ("_bounds", "builder_optimization_level")

    def set_flag(self, flag):
        _note(f"set {flag.name}")

    def clear_flag(self, flag):
        _note(f"cleared {flag.name}")

    def set_memory_pool_limit(self, pool, pool_size):
        _require(pool in MemoryPoolType and isinstance(pool_size, int), "a wrong pool limit")

    def add_optimization_profile(self, profile):
        self._bounds = dict(profile._bounds)
        return 0


class Runtime(_Root):
    __slots__ = ()

    def __init__(self, logger):
        super().__init__(logger)

    def deserialize_cuda_engine(self, serialized_engine):
        try:
            model, bounds = json.loads(serialized_engine)
        except ValueError:
            return None
        engine = ICudaEngine(self, base64.b64decode(model), bounds)
        return engine if engine._memory else None


class _HoldsMemory:
    def __del__(self):
        if self._memory:
            self._root._use().deallocate(self._memory)


class ICudaEngine(_HoldsMemory):
    def __init__(self, root, serialized, bounds):
        self._root, self._bounds, self._memory = root, bounds, root._use().allocate(4 << 20, 256, 0)
        options = onnxruntime.SessionOptions()
        options.enable_mem_pattern, options.enable_cpu_mem_arena, options.intra_op_num_threads = False, False, 1
        self._session, model = onnxruntime.InferenceSession(serialized, options), onnx.load_from_string(serialized)
        self._inputs = [value.name for value in model.graph.input]
        self._values = {value.name: value for value in (*model.graph.input, *model.graph.output)}
        self._on_host = _shape_inputs(model) & set(self._inputs)
        self._shape_outputs = _shape_outputs(model)

    @property
    def num_io_tensors(self):
        return len(self._values)

    def get_tensor_name(self, index):
        return list(self._values)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return DataType(self._values[name].type.tensor_type.elem_type)

    def get_tensor_shape(self, name):
        return _declared(self._values[name])

    def get_tensor_location(self, name):
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def is_shape_inference_io(self, name):
        return name in self._on_host or name in self._shape_outputs

    def get_tensor_vectorized_dim(self, name):
        return 1 if "STANDIN_VECTOR" in os.environ else -1

    def get_tensor_components_per_element(self, name):
        return int(os.environ.get("STANDIN_VECTOR", -1))

    def _bytes_of(self, name, array):
        shape = list(array.shape)
        if (axis := self.get_tensor_vectorized_dim(name)) >= 0:
            width = self.get_tensor_components_per_element(name)
            shape[axis] = math.ceil(shape[axis] / width) * width
        return math.prod(shape) * array.itemsize

    def get_tensor_profile_shape(self, name, profile_index):
        return self._bounds[name]

    def create_execution_context(self):
        context = IExecutionContext(self)
        return context if context._memory else None


class IExecutionContext(_HoldsMemory):
    def __init__(self, engine):
        self._engine, self._root, self._memory = engine, engine._root, engine._root._use().allocate(16 << 20, 256, 0)
        self._shapes, self._addresses, self._allocators = {}, {}, weakref.WeakValueDictionary()

    def set_input_shape(self, name, shape):
        declared = self._engine.get_tensor_shape(name)
        fits = _within(shape, self._engine._bounds[name]) if -1 in declared else shape == declared
        if fits:
            self._shapes[name] = shape
        return fits

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return type(memory) is int and (memory in _cuda.sizes) != self._engine.is_shape_inference_io(name)

    def set_output_allocator(self, name, output_allocator):
        self._allocators[name] = output_allocator
        return output_allocator._initialized

    def infer_shapes(self):
        """It writes each output that is a shape, to whatever address that was last given."""
        unset = self._unset()
        for name, source in self._engine._shape_outputs.items():
            if name in self._addresses and not unset:
                values = np.array(self._shapes[source], "int64").tobytes()
                ctypes.memmove(self._addresses[name], values, len(values))
        return unset

    def _unset(self):
        engine = self._engine
        return [
            n for n in engine._inputs if n not in self._shapes or (n in engine._on_host and n not in self._addresses)
        ]

    def get_tensor_shape(self, name):
        _require(not self._unset(), "an output's shape was asked for before the inputs were set")
        values = self._engine._values
        known = {dim: n for k in self._engine._inputs for dim, n in zip(_dims(values[k]), self._shapes[k], strict=True)}
        return tuple(dim if isinstance(dim, int) else known.get(dim, -1) for dim in _dims(values[name]))

    def _read(self, name):
        dtype, shape = np.dtype(nptype(self._engine.get_tensor_dtype(name))), self._shapes[name]
        size, address = int(np.prod(shape)) * dtype.itemsize, self._addresses[name]
        data = ctypes.string_at(address, size) if name in self._engine._on_host else _cuda.contents[address][:size]
        return np.frombuffer(data, dtype).reshape(shape)

    def execute_async_v3(self, stream_handle):
        engine = self._engine
        outputs = [name for name in engine._values if name not in engine._inputs]
        unbound = [
            n
            for n in outputs
            if n not in self._allocators and (-1 in self.get_tensor_shape(n) or n not in self._addresses)
        ]
        if type(stream_handle) is not int or stream_handle not in _cuda.streams or self.infer_shapes() or unbound:
            return False
        _cuda.cudaStreamSynchronize(stream_handle)  # earlier work on the stream comes first
        feeds = {name: self._read(name) for name in engine._inputs}
        if not all(_within(feeds[name].ravel(), engine._bounds[name]) for name in engine._on_host):
            return False
        for name in feeds.keys() - engine._on_host:
            has_room = _cuda.sizes[self._addresses[name]] >= engine._bytes_of(name, feeds[name])
            _require(has_room, f"the buffer of {name} is too small")
        for name, array in zip(outputs, engine._session.run(outputs, feeds), strict=True):
            if name in engine._shape_outputs:
                continue
            address, needed = self._addresses.get(name), engine._bytes_of(name, array)
            if name in self._allocators:
                if not (address := self._allocators[name].reallocate_output(name, address or 0, needed, 256)):
                    return False
                self._allocators[name].notify_shape(name, array.shape)
            _require(_cuda.sizes.get(address, -1) >= needed, f"the buffer of {name} is too small, or freed")
            _cuda.streams[stream_handle].append(functools.partial(_cuda.contents.update, {address: array.tobytes()}))
        if "STANDIN_LEAK" in os.environ:
            _cuda.sizes.pop(self._root._use().allocate(int(os.environ["STANDIN_LEAK"]), 256, 0))
        return True
