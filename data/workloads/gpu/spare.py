"""Each call frees all that it takes. The allocator keeps a piece for each size that was the largest so far."""

import torch

MiB = 1 << 20


def on_the_gpu(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def setup():
    return on_the_gpu(64 * MiB)


def step(weights, i):
    on_the_gpu((1 + i % 32) * 4 * MiB)
