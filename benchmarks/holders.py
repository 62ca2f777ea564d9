"""Whether the census names a holder that was planted at a random depth, in Python and in C++.

It is judged by experiment. The program empties what was named, and most of the stated share must come back.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from planted import Planted, cpp_program, python_program

from kit.core.record.entries import Census, Held
from kit.core.record.words import Phase
from kit.core.verdict.holders import shares_in
from kit.extensions.programs.program import Program
from kit.running.heap.census import CensusTaker

NAMED, UNNAMED, NAMELESS, WRONG = "named", "not named", "rightly left without a name", "named wrongly"
LEAST_NAMED, COMES_BACK = 0.95, 0.8
ROUNDS = 2


@contextmanager
def running(command: list[str], **variables: str) -> Iterator[Callable[..., Census]]:
    """Gives a function that sends the program a line, and takes a census once it has answered."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=os.environ | variables) as process:
        assert process.stdout and process.stdout.readline()
        with closing(Program(process.pid)) as program:
            program.tree.find_children(at_once=True)
            taker = CensusTaker(program, can_tear_down=False, consent=True)

            def census_after(*lines: str, names: bool = False) -> Census:
                assert process.stdin and process.stdout
                for line in lines:
                    process.stdin.write(f"{line}\n".encode())
                    if not process.stdout.readline():
                        raise EOFError(line)
                return taker.take(Phase.WATCH, names)

            yield census_after


def growth_in(census_after: Callable[..., Census]) -> Held:
    held = [census_after("", names=True).held for _ in range(ROUNDS)][-1]
    assert held
    return held


def growth_of(command: list[str], **variables: str) -> Held:
    with running(command, **variables) as census_after:
        return growth_in(census_after)


def outcome(planted: Planted, census_after: Callable[..., Census]) -> tuple[str, Held]:
    """Each holder that is shown is emptied in turn, with those that it is said to share its entries with."""
    held = growth_in(census_after)
    shares, live, stated = shares_in([held]), census_after("rings").live, 0.0
    for holder, share in shares:
        stated += share * ROUNDS * held.growth
        try:
            freed = live - census_after(*map("".join, [holder.path, *holder.partners])).live
        except EOFError:  # the path leads nowhere
            return WRONG, held
        if freed < COMES_BACK * stated:
            return WRONG, held
    if not planted.has_a_name:
        return WRONG if shares else NAMELESS, held
    has_its_entries = shares and any(each["type"] == planted.entry for each in shares[0][0].objects)
    return NAMED if has_its_entries else UNNAMED, held


def try_one(pythons: list[str], seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        if seed % 2:
            planted = cpp_program(seed)
            Path(folder, "planted.cpp").write_text(planted.source)
            subprocess.run(["c++", f"-O{seed // 2 % 2}", "planted.cpp", "-o", "planted"], cwd=folder, check=True)
            command, allocator = [f"{folder}/planted"], ""
        else:
            planted = python_program(seed)
            Path(folder, "planted.py").write_text(planted.source)
            python, allocator = pythons[seed // 4 % len(pythons)], ("pymalloc", "malloc")[seed // 2 % 2]
            command = [python, f"{folder}/planted.py"]
        with running(command, PYTHONMALLOC=allocator) as census_after:
            found, held = outcome(planted, census_after)
    if found in (UNNAMED, WRONG):
        print(
            f"Seed {seed} was {found}: {[(each.path, each.partners, each.bytes) for each in held.holders]}", flush=True
        )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--python", action="append", help="an interpreter to plant in; can be repeated")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.cases)
    with ProcessPoolExecutor(2) as pool:
        counts = Counter(pool.map(partial(try_one, args.python or [sys.executable]), seeds))
    print(", ".join(f"{counts[name]} {name}" for name in (NAMED, NAMELESS, UNNAMED, WRONG)))
    return int(counts[WRONG] > 0 or counts[NAMED] < LEAST_NAMED * (args.cases - counts[NAMELESS]))


if __name__ == "__main__":
    sys.exit(main())
