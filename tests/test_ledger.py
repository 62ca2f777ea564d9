"""The samplers count what really happens."""

import numpy as np
import pytest
from helpers import KiB, MiB, cli_run, compile_c, investigate
from pytest import approx

import kit

CHURN = "free(malloc(1 << 20))"
IN_THREAD = f"thread = threading.Thread(target=lambda: {CHURN})\nthread.start()\nthread.join()"
FAMILY = r"""
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
static void *volatile block;
static volatile size_t impossible = -4096;
void every_kind(void) {
    void *aligned;
    block = calloc(100, 1000); free(block);
    block = aligned_alloc(64, 100000); free(block);
    block = memalign(256, 100000); free(block);
    if (!posix_memalign(&aligned, 64, 100000)) free(aligned);
    block = valloc(100000); free(block);
    block = malloc(50000);
    if (realloc(block, impossible)) abort();
    block = reallocarray(block, 100, 500 + 1); free(block);
}
static pthread_barrier_t together;
static void *churn(void *_) {
    pthread_barrier_wait(&together);
    for (int k = 0; k < 100; k++) { void *volatile own = malloc(1000); free(own); }
    pthread_barrier_wait(&together);
    return 0;
}
void crowd(void) {
    pthread_t threads[700];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    pthread_barrier_init(&together, 0, 700);
    for (int k = 0; k < 700; k++) pthread_create(threads + k, &small, churn, 0);
    for (int k = 0; k < 700; k++) pthread_join(threads[k], 0);
}
"""


def schedule(path, steps, **options):
    return kit.investigate(path, steps=steps, schedule_only=True, **options)


def per_step(run):
    """Not the mean, which takes in what the readings between the steps allocate."""
    return run.steps[["allocated", "freed"]].diff().median().tolist()


@pytest.mark.parametrize("step", [CHURN, IN_THREAD], ids=["main thread", "thousands of threads"])
def test_a_mebibyte_a_step_shows_on_both_curves(workload, step):
    run = schedule(workload(step), 3000)
    assert len(run.steps) == 3000
    assert per_step(run) == approx([MiB, MiB], rel=0.01)
    assert abs(run.readings["live"].iloc[-1] - run.readings["live"].iloc[5]) < 8 * KiB


def test_the_whole_malloc_family_counts_and_a_failed_realloc_frees_nothing(workload, tmp_path):
    library = compile_c(FAMILY, tmp_path / "family.so")
    run = schedule(workload("library.every_kind()", top=f"library = ctypes.CDLL({str(library)!r})"), 2000)
    assert per_step(run) == approx([600_000, 600_000], rel=0.01)
    assert abs(run.readings["live"].iloc[-1] - run.readings["live"].iloc[5]) < 4 * KiB


def test_more_threads_than_slots_lose_no_count(workload, tmp_path):
    library = compile_c(FAMILY, tmp_path / "family.so")
    run = schedule(workload("library.crowd()", top=f"library = ctypes.CDLL({str(library)!r})"), 12)
    assert per_step(run) == approx([70e6, 70e6], rel=0.01)
    assert abs(run.readings["live"].iloc[-1] - run.readings["live"].iloc[-2]) < 4 * KiB


def test_an_empty_workload_stays_flat_for_100_000_steps(workload):
    run = schedule(workload(), 100_000)
    assert len(run.steps) == 100_000
    assert np.ptp(run.readings.query("after == 'inputs'")["live"]) < 2 * KiB


def test_the_true_peak_catches_what_samples_miss(workload):
    run = schedule(workload("if n == 5: b'x' * (200 << 20)"), 10)
    assert run.readings["peak"].max() > 200 * MiB > 2 * run.steps["rss"].max()


POOL = """\
import multiprocessing
KEPT = collections.deque(maxlen={})
def work(i): KEPT.append(bytes(200))
"""


@pytest.mark.parametrize(
    ("start", "most"), [("fork", None), pytest.param("spawn", None, marks=pytest.mark.slow), ("fork", 5)]
)
def test_a_small_leak_in_a_pools_child_is_counted_by_its_ledger(workload, start, most):
    setup = f"return multiprocessing.get_context({start!r}).Pool(1)"
    path = workload("state.apply(work, [i])", setup, POOL.format(most), "state.terminate(); state.join()")
    run = investigate(path, 7, {"repeats": 2500, "loads": 0})
    leaks = [(each.resource, each.amount) for each in run.verdict.findings if each.kind in ("leak", "inconclusive")]
    assert leaks == [("heap", approx(256, rel=0.1))] * (most is None), run.verdict


def test_without_a_compiler_it_runs_and_says_what_it_lacks(workload, tmp_path):
    bare = {"CC": "no-such-compiler", "LEAK_OR_CACHE_HOME": str(tmp_path / "empty")}
    status, answer = cli_run(workload("malloc(264)"), 5, env=bare)
    assert (status, answer["heap_sampler"]) == (1, "psutil")
    assert "no C compiler" in " ".join(answer["notes"])
