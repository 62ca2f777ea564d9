"""Pages and blocks that forked processes share count once, also while those let go of them or end."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import MiB, compiled
from pytest import approx

import kit
from kit.core.record.gauges import RSS
from kit.core.samplers import outside
from kit.core.samplers.tree import WholeTree

FORKS_IN_A_CENSUS = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
volatile long calls;
void *allocate(void *_) { for (;; calls++) { free(malloc(10)); usleep(200); } }
int main(void) {
    static char *volatile weights;
    weights = memset(malloc(120 << 20), 1, 120 << 20);
    pthread_create(&(pthread_t){0}, 0, allocate, 0);
    for (long before = -1, waits = 0; calls != before && waits < 300; waits++) { before = calls; usleep(15000); }
    if (fork() == 0) { sleep(1); _exit(0); }
    wait(0);
}
"""


def test_a_fork_in_the_middle_of_a_census_goes_on_sharing_its_pages(tmp_path):
    """It forks when its other thread is held up at malloc."""
    (tmp_path / "forks.c").write_text(FORKS_IN_A_CENSUS)
    run = kit.watch([compiled(tmp_path, "forks", tmp_path / "forks.c")])
    assert run.readings["processes"].max() == 2 and run.readings["rss"].max() == approx(120 * MiB, rel=0.1)


@pytest.mark.parametrize(("child", "copies"), [("pass", 1), ("weights = weights.upper()", 2)], ids=["shared", "copied"])
def test_shared_pages_that_were_freed_count_once_in_the_peak_when_a_process_ends(child, copies):
    code = f"""
import os, time
weights = b'w' * (100 << 20)
number = 0 if os.fork() == 0 else 1 if os.fork() == 0 else 2
time.sleep(0.7)
if number == 1: {child}
time.sleep(0.3)
del weights
time.sleep(0.7 if number else 0.1)
"""
    run = kit.watch([sys.executable, "-c", code])
    assert run.readings["peak"].max() == approx((100 * copies + 15) * MiB, rel=0.15)
    # The processes may end in the middle of the last reading, which then has no figure for the heap.
    assert run.readings["live"].min() > 0 and run.readings["live"].iloc[-2:].max() < 10 * MiB


LETS_GO_ON_A_SIGNAL = """
import os, signal
held = [b'w' * (100 << 20)]
signal.signal(signal.SIGUSR1, lambda *_: (held.clear(), os.write(1, b'\\n')))
os.fork() and os.fork()
os.write(1, b'\\n')
while True: signal.pause()
"""


@pytest.mark.parametrize("lets_go", [True, False])
def test_shared_pages_count_once_if_each_process_lets_go_as_soon_as_it_has_been_read(monkeypatch, lets_go):
    def read_and_signal(path, read=outside._sizes):
        sizes = read(path)
        if lets_go and path.endswith("smaps_rollup"):
            os.kill(int(path.split("/")[2]), signal.SIGUSR1)
            process.stdout.readline()
        return sizes

    with subprocess.Popen([sys.executable, "-c", LETS_GO_ON_A_SIGNAL], stdout=subprocess.PIPE) as process:
        assert all(process.stdout.readline() for _ in range(3))
        tree = WholeTree(process.pid)
        monkeypatch.setattr(outside, "_sizes", read_and_signal)
        try:
            assert outside.resident(tree, {})[RSS] == approx(110 * MiB, rel=0.1)
        finally:
            tree.kill()


def test_pages_that_processes_share_count_once():
    code = "import os, time\nweights = b'w' * (100 << 20)\nos.fork() and os.fork()\ntime.sleep(2)"
    run = kit.watch([sys.executable, "-c", code], max_memory="200MiB")
    assert run.readings["processes"].max() == 3 and "exited with status 0" in run.info["end"]["detail"]
    assert run.readings[["rss", "peak", "live"]].max().tolist() == approx([110 * MiB] * 3, rel=0.15)
    assert all(taken.census.live < 120 * MiB for taken in run.recording.main.censuses)
