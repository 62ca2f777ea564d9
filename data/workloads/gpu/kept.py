"""Each call keeps a tensor. An earlier peak has reserved room for thousands, so nvidia-smi stands still."""

import torch

MiB = 1 << 20


def on_the_gpu(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def setup():
    on_the_gpu(4096 * MiB)
    return []


def step(results, i):
    results.append(on_the_gpu(2 * MiB))
