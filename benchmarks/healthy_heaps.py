"""Censuses of MiniLM and Piper as they are, on every CPU runtime. None may find lost blocks piling up."""

from __future__ import annotations

import argparse
import itertools
import sys

from real_models import MINILM, PIPER

from kit.core.protocol.batch import Limits
from kit.core.protocol.budget import Budget, usual_cap
from kit.core.protocol.census_source import NoCensus
from kit.core.record.words import Phase
from kit.core.request import Request
from kit.running.targets.model import ModelFile

BACKENDS = ("onnxruntime", "openvino", "opencv", "mnn")
# A model, its shapes, and the steps between two censuses. Each step has a new input.
MODELS = {
    "MiniLM": (MINILM, "batch_size=1..2 sequence_length=8..40", 8),
    "Piper": (PIPER, "batch_size=1 phonemes=8..16", 2),
}
INTERVALS = 3  # as many as a proof of a leak takes
PATIENCE = 600  # seconds


def lost_in_each_interval(target: ModelFile, steps: int) -> list[int]:
    """Blocks allocated in it that two later censuses running found lost."""
    cap = usual_cap()
    limits = Limits(PATIENCE, cap, sys.maxsize)
    with target.open(Budget(PATIENCE, cap)) as subject:
        subject.start()
        subject.load()
        taker = subject.census_taker(consent=None)
        for number in range(INTERVALS + 1):
            subject.run(range(number * steps, (number + 1) * steps), 1, limits)
            census = taker.take(Phase.NEW_INPUTS)
        if census.own.cohorts:
            census = taker.take(Phase.NEW_INPUTS)
    blocks = {cohort.census: cohort.blocks for cohort in census.own.cohorts}
    return [blocks.get(number, 0) for number in range(1, INTERVALS + 1)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--model", action="append", choices=list(MODELS))
    args = parser.parse_args()
    failed = False
    for name, backend in itertools.product(args.model or MODELS, BACKENDS):
        if (name, backend) == ("Piper", "mnn"):
            continue  # MNN's sessions cannot load a model whose shapes depend on its data
        model, shapes, steps = MODELS[name]
        losses = []
        for seed in range(args.runs):
            target = ModelFile(Request.of(model, backend=backend, shapes=shapes, seed=seed))
            target.prepare()
            try:
                losses.append(lost_in_each_interval(target, steps))
            except NoCensus as why:
                print(f"{name} on {backend}, run {seed}: no census, since {why}", flush=True)
        piling = sum(all(intervals) for intervals in losses)
        failed |= piling > 0
        blocks = sum(map(sum, losses))
        print(f"{name} on {backend}: piling up in {piling} of {len(losses)} runs; {blocks} blocks", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
