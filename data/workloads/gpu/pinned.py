"""The model's small tensor is cut from the piece that a large one has just freed, and so pins all of that piece."""

import torch

MiB = 1 << 20


def on_the_gpu(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def setup():
    on_the_gpu(2048 * MiB)
    return on_the_gpu(64 * MiB)


def step(weights, i):
    on_the_gpu(16 * MiB)
