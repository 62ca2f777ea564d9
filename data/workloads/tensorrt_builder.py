"""Makes and destroys a TensorRT builder on each load. It needs an NVIDIA GPU, and has run only on a stand-in."""

import tensorrt
from cuda.bindings import runtime

# TensorRT keeps the first logger that it is given, so that one outlives every builder.
LOGGER = tensorrt.Logger(tensorrt.Logger.WARNING)


def setup() -> tensorrt.Builder:
    status, count = runtime.cudaGetDeviceCount()
    if int(status) or not count:
        raise RuntimeError(f"CUDA finds no usable GPU ({status.name})")
    return tensorrt.Builder(LOGGER)


def step(builder: tensorrt.Builder, i: int) -> None:
    """Nothing: the question is what each load leaves behind."""
