"""Whether the census names a holder that was planted at a random depth, in Python and in C++."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from planted import Planted, cpp_program, python_program

from kit.core.record.entries import Held
from kit.core.record.words import Phase
from kit.core.verdict.holders import shares_in
from kit.extensions.programs.program import Program
from kit.running.heap.census import CensusTaker

NAMED, UNNAMED, WRONG = "named", "not named", "named wrongly"
LEAST_NAMED = 0.95


def growth_of(command: list[str], **variables: str) -> Held:
    """Between two censuses of a program that does some steps for each line that it reads."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=os.environ | variables) as process:
        assert process.stdin and process.stdout and process.stdout.readline()
        with closing(Program(process.pid)) as program:
            taker = CensusTaker(program, can_tear_down=False, consent=True)
            for _ in range(2):
                process.stdin.write(b"\n")
                process.stdout.readline()
                held = taker.take(Phase.WATCH, names=True).held
    assert held
    return held


def outcome(planted: Planted, held: Held) -> str:
    """Any holder that is shown must lie on the planted path. The first must be its end, and hold its entries."""
    shares = shares_in([held])
    paths = [holder.path for holder, _ in shares]
    right = [*planted.paths, *([*path, "[...]"] for path in planted.paths)]  # a table may hold a list under each key
    if any(all(path != whole[: len(path)] for whole in right) for path in paths):
        return WRONG
    is_named = shares and paths[0] in right and any(each["type"] == planted.entry for each in shares[0][0].objects)
    return NAMED if is_named else UNNAMED


def try_one(pythons: list[str], seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        if seed % 2:
            planted = cpp_program(seed)
            Path(folder, "planted.cpp").write_text(planted.source)
            subprocess.run(["c++", f"-O{seed // 2 % 2}", "planted.cpp", "-o", "planted"], cwd=folder, check=True)
            held = growth_of([f"{folder}/planted"])
        else:
            planted = python_program(seed)
            Path(folder, "planted.py").write_text(planted.source)
            python, allocator = pythons[seed // 4 % len(pythons)], ("pymalloc", "malloc")[seed // 2 % 2]
            held = growth_of([python, f"{folder}/planted.py"], PYTHONMALLOC=allocator)
    if (found := outcome(planted, held)) != NAMED:
        print(f"Seed {seed}: {planted.paths[0]} was {found}: {[(each.path, each.bytes) for each in held.holders]}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--python", action="append", help="an interpreter to plant in; can be repeated")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.cases)
    with ProcessPoolExecutor(2) as pool:
        counts = Counter(pool.map(partial(try_one, args.python or [sys.executable]), seeds))
    print(", ".join(f"{counts[name]} {name}" for name in (NAMED, UNNAMED, WRONG)))
    return int(counts[WRONG] > 0 or counts[NAMED] < LEAST_NAMED * args.cases)


if __name__ == "__main__":
    sys.exit(main())
