"""What it costs to name a holder: the pause, the time and the memory, at 1 and at 10 million blocks."""

from __future__ import annotations

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from kit.core.record.words import Phase
from kit.core.units import KiB, MiB
from kit.extensions.programs.program import Program
from kit.running.heap.census import CensusTaker

MOST_SECONDS, MOST_MEMORY = 1, 1 / 2  # for each million blocks; and as a share of the target's size
BLOCKS_OF_A_VISIT = 5
PROGRAM = """\
import sys
class Visit:
    def __init__(self, n): self.number, self.name, self.scores = n + 1000, f"visitor-{n}", bytes(300)
VISITS = [Visit(n) for n in range(int(sys.argv[1]))]
while print(flush=True) or sys.stdin.readline():
    VISITS += [Visit(n) for n in range(2000)]
"""


def two_censuses(script: str, visits: int, names: bool) -> dict[str, float]:
    """In a process of its own, so that the peaks are these censuses' alone."""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, script, str(visits)], stdin=pipe, stdout=pipe, bufsize=0) as process:
        assert process.stdin and process.stdout and process.stdout.readline()
        with closing(Program(process.pid)) as program:
            taker, began = CensusTaker(program, can_tear_down=False, consent=True), time.monotonic()
            first = taker.take(Phase.WATCH, names)
            process.stdin.write(b"\n")
            process.stdout.readline()
            second = taker.take(Phase.WATCH, names)
        assert not names or (second.held and second.held.holders[0].path == ["VISITS"])
        peaks = [resource.getrusage(who).ru_maxrss * KiB for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        return {
            "pause": min(first.pause, second.pause),
            "naming": taker.naming_seconds,
            "whole": time.monotonic() - began,
            "memory": sum(peaks),
            "target": psutil.Process(process.pid).memory_info().rss,
            "millions": visits * BLOCKS_OF_A_VISIT / 1e6,
        }


def measured(script: Path, millions: int, names: bool) -> dict[str, float]:
    command = [sys.executable, __file__, str(script), str(millions * 10**6 // BLOCKS_OF_A_VISIT), str(int(names))]
    return dict(json.loads(subprocess.check_output(command)))


def timed(*commands: list[str], says: str) -> str:
    """The program is run from its start, which these tools need, and ends after one round of its loop."""
    began, env = time.monotonic(), os.environ | {"PYTHONMALLOC": "malloc"}
    printed = [subprocess.run(each, input=b"\n", capture_output=True, check=True, env=env).stdout for each in commands]
    return (
        f"{time.monotonic() - began:.1f} s, and it names {says if says.encode() in printed[-1] else 'something else'}"
    )


def rivals(script: Path) -> None:
    program, capture = [str(script), str(10**6 // BLOCKS_OF_A_VISIT)], str(script.with_name("capture"))
    memray = [sys.executable, "-m", "memray"]
    print("memray:", timed([*memray, "run", "-qo", capture, *program], [*memray, "stats", capture], says="__init__"))
    if shutil.which("heaptrack"):
        report = ["sh", "-c", 'heaptrack_print "$0".*', capture]
        print("heaptrack:", timed(["heaptrack", "-o", capture, sys.executable, *program], report, says="PyBytes"))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        script, is_met = Path(folder, "visits.py"), True
        script.write_text(PROGRAM)
        for millions in (1, 10):
            plain, named = (measured(script, millions, names) for names in (False, True))
            seconds, memory = named["naming"] / millions, (named["memory"] - plain["memory"]) / named["target"]
            print(
                f"{millions} million blocks in {named['target'] / MiB:.0f} MiB: "
                f"a pause of {named['pause']:.3f} s against {plain['pause']:.3f}, {seconds:.2f} s for each million, "
                f"{memory:.0%} of its size in memory, and {named['whole']:.1f} s for both censuses"
            )
            is_met &= seconds <= MOST_SECONDS and memory <= MOST_MEMORY
        rivals(script)
    return int(not is_met)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(two_censuses(sys.argv[1], int(sys.argv[2]), bool(int(sys.argv[3])))))
    else:
        sys.exit(main())
