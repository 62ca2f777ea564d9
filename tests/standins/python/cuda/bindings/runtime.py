"""A strict stand-in for cuda-bindings' runtime. As there, a call returns its status and never raises for it.

Copies happen only when their stream is synchronized, so a runner that reads too early gets wrong values.
"""

import ctypes
import enum
import itertools
import os
import types

report = ctypes.CDLL("libnvidia-ml.so.1").standin_add
report.argtypes = [ctypes.c_longlong]
cudaError_t = enum.IntEnum(
    "cudaError_t",
    {"cudaSuccess": 0, "cudaErrorInvalidValue": 1, "cudaErrorMemoryAllocation": 2, "cudaErrorNoDevice": 100},
)
cudaMemcpyKind = enum.IntEnum("cudaMemcpyKind", {"cudaMemcpyHostToDevice": 1, "cudaMemcpyDeviceToHost": 2})
OK, INVALID = cudaError_t.cudaSuccess, cudaError_t.cudaErrorInvalidValue

sizes, contents, streams = {}, {}, {}
_addresses, _streams = itertools.count(1 << 40, 1 << 36), itertools.count(1)
_device_was_found = False


def cudaGetDeviceCount():
    global _device_was_found
    _device_was_found = "STANDIN_NO_DEVICE" not in os.environ
    return (OK, 1) if _device_was_found else (cudaError_t.cudaErrorNoDevice, None)


def cudaSetDevice(device):
    return (INVALID if device else OK,)


def cudaDeviceGetPCIBusId(length, device):
    return OK, b"0000:3B:00.0\0".ljust(length)


def cudaGetDeviceProperties(device):
    return OK, types.SimpleNamespace(name=b"Stand-in GPU")


def cudaMalloc(size):
    if size > int(os.environ.get("STANDIN_LARGEST_BLOCK", 1 << 36)):
        return cudaError_t.cudaErrorMemoryAllocation, None
    address = next(_addresses)
    sizes[address] = size
    report(size)
    return OK, address


def cudaFree(devPtr):
    if devPtr not in sizes:
        return (INVALID,)
    report(-sizes.pop(devPtr))
    contents.pop(devPtr, None)
    return (OK,)


def cudaStreamCreate():
    stream = next(_streams)
    streams[stream] = []
    return OK, stream


def cudaStreamDestroy(stream):
    return (OK if streams.pop(stream, None) == [] else INVALID,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    upload = kind == cudaMemcpyKind.cudaMemcpyHostToDevice
    if sizes.get(dst if upload else src, -1) < count or stream not in streams:
        return (INVALID,)
    if upload:
        streams[stream].append(lambda: contents.update({dst: ctypes.string_at(src, count)}))
    else:
        streams[stream].append(lambda: ctypes.memmove(dst, contents[src][:count], count))
    return (OK,)


def cudaStreamSynchronize(stream):
    while streams[stream]:
        streams[stream].pop(0)()
    return (OK,)
