"""A stand-in for PyTorch: tensors on a GPU, from an allocator that keeps what is freed."""

from . import cuda

uint8 = "uint8"


class Tensor:
    grad_fn = None

    def __init__(self, size):
        self.block, self.nbytes = cuda.allocate(size), size

    def __del__(self):
        cuda.free(self.block)


def empty(size, dtype, device):
    return Tensor(size)
