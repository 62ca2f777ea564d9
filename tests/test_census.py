"""The census program itself: on heaps of known content, on damaged ones, and on other releases of glibc."""

import glob
import math
import os
import platform
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, MiB, compiled, is_gone, needs, running, under_the_ledger, wait_for
from pytest import approx

from kit.core.protocol.census_source import NoCensus
from kit.core.samplers import cgroups
from kit.running.heap.census import walk_checked
from kit.running.heap.history import History
from kit.running.heap.pause import at_the_barrier
from kit.running.heap.walk import BLOCK, walk
from kit.running.native import build

HEAP = ROOT / "tests" / "heap.c"
NATIVE = build.HERE
PAGE, HEADER = 4096, 16
LOST_LARGE = 70 * PAGE - HEADER  # as in decoys.c
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the census needs glibc")


@pytest.fixture(scope="module")
def heap(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("heap"), "heap", HEAP, "-ldl")


def assert_agrees_with_the_ledger(process, words, ledger):
    _, lost_count, lost_size = words
    done = walk(build.census(), process.pid, harmless=0, ledger=ledger)
    assert done.blocks["size"].sum() == approx(done.ledger_live, rel=0.001)
    lost = done.blocks[done.blocks["lost"] != 0]
    assert set(lost["size"]) == {int(lost_size)}, "nothing that was kept or freed looks lost"
    assert 0.9 * int(lost_count) <= len(lost) <= int(lost_count)
    assert MiB < done.free_resident < 4 * MiB


def test_it_finds_what_was_lost_and_agrees_with_the_ledger(heap):
    with under_the_ledger(heap) as (process, words, ledger):
        assert_agrees_with_the_ledger(process, words, ledger)
        process.stdin.close()
        assert process.wait() == 0, "it goes on as if nothing had happened"


def test_disguised_pointers_are_followed_once_more_looks_lost_than_is_harmless(tmp_path):
    with running(compiled(tmp_path, "disguises", ROOT / "tests" / "disguises.c")) as (process, _):
        plain, searched = (walk(build.census(), process.pid, harmless).blocks for harmless in (100, 0))
    assert np.count_nonzero(plain["lost"]) == 10
    assert searched["size"][searched["lost"] != 0].tolist() == [2008]


@pytest.mark.integration
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these builds of glibc are for x86-64")
@pytest.mark.parametrize("version", ["2.28", "2.34", "2.39"])
def test_other_releases_of_glibc(tmp_path, version):
    micromamba = shutil.which("micromamba") or pytest.skip("micromamba is not installed")
    prefix = tmp_path / "env"
    create = [micromamba, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, f"sysroot_linux-64={version}"], check=True)
    root = prefix / "x86_64-conda-linux-gnu" / "sysroot"
    libraries = root / "lib64"
    against = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{libraries}"]
    program = compiled(tmp_path, "heap", HEAP, *against, "-ldl")
    sources = [NATIVE / name for name in build.LEDGER_FILES if name.endswith(".c")]
    library = compiled(tmp_path, "ledger.so", *sources, *against, "-shared", "-fPIC", "-ldl")
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    with under_the_ledger(*loader, program, library=library) as (process, words, ledger):
        assert words[0] == version
        assert_agrees_with_the_ledger(process, words, ledger)


@pytest.mark.parametrize("seed", range(4))
def test_data_that_looks_like_a_large_block_is_left_out(tmp_path, seed):
    """Each decoy is its place and its size, in pages. The last ones reach over the start of a true block."""
    program = compiled(tmp_path, "decoys", ROOT / "tests" / "decoys.c")
    dice = random.Random(seed)
    kinds = [
        [],
        [(100, 2)],  # as in Python's own arenas
        [(0, 1)],
        [(0, 48)],  # the size of a true block, and at an edge as one is
        [(20, 253)],
        [(dice.randrange(200), 48) for _ in range(30)],  # as in a JVM
        [(dice.randrange(200), pages) for pages in (1, 2, 2, 9, 48, 48, 112)],
        [(510, 9)],
        [(400 + dice.randrange(100), 259), (7, 2)],
    ]
    for decoys in kinds:
        with running(program, *(f"{place}:{pages}" for place, pages in decoys)) as (process, words):
            blocks = walk(build.census(), process.pid, harmless=0).blocks
        large = blocks[blocks["start"] % PAGE == HEADER]
        large = large[large["size"] % PAGE == PAGE - HEADER]
        assert [f"{~start:x}" for start in large["start"][::-1]] == sorted(words), decoys
        assert large["size"][large["lost"] != 0].tolist() == [LOST_LARGE] * 3, decoys


def test_a_damaged_heap_gets_a_figure_or_a_reason_and_never_a_crash(heap, tmp_path, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0:allocator_may_return_null=1")
    sources = [NATIVE / name for name in build.CENSUS_FILES if name.endswith(".c")]
    checked = compiled(tmp_path, "census", *sources, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    outcomes = set()
    for seed in range(int(os.environ.get("FUZZ_HEAPS", 60))):
        with running(heap, str(seed), str(1 + seed % 4)) as (process, _):
            try:
                walk(checked, process.pid, harmless=0)
                outcomes.add("a figure")
            except NoCensus as why:
                assert "did not add up" in str(why) or "no heap of glibc" in str(why), f"seed {seed}: {why}"
                outcomes.add("a reason")
    assert outcomes == {"a figure", "a reason"}


def test_another_allocator_gets_no_figure():

    jemalloc = needs(glob.glob("/usr/lib/*/libjemalloc.so.2"), "jemalloc")[0]
    waiting = running(sys.executable, "-uc", "print(); input()", LD_PRELOAD=jemalloc)
    with waiting as (process, _), pytest.raises(NoCensus, match="another allocator"):
        walk(build.census(), process.pid)


def test_a_process_that_ends_just_before_the_pause_gets_a_reason(heap, monkeypatch):
    def end_first(ledger):
        process.kill()
        wait_for(lambda: is_gone(process.pid))
        return at_the_barrier(ledger)

    monkeypatch.setattr("kit.running.heap.walk.at_the_barrier", end_first)
    with under_the_ledger(heap) as (process, _, ledger), pytest.raises(NoCensus, match="it has ended"):
        walk(build.census(), process.pid, ledger=ledger)


@pytest.mark.parametrize("room", [MiB, 0, -MiB])
def test_no_pause_is_made_for_a_copy_that_would_not_fit(heap, monkeypatch, room):
    """The room of the process's own container is a stand-in's."""
    monkeypatch.setattr("kit.running.heap.walk.by_a_debugger", lambda *_: pytest.fail("it was paused"))
    with running(heap) as (process, _), pytest.raises(NoCensus, match="too little free memory"):
        theirs = Path(f"/proc/{process.pid}")
        monkeypatch.setattr(cgroups, "room", lambda of=None, viewer=None: room if of == theirs else math.inf)
        walk(build.census(), process.pid)


def history_of(*censuses):
    """Each census has a word for each address: L if the block looks lost, r if it is reached, and then its content."""
    history = History(0)
    for number, marks in enumerate(censuses):
        blocks = [(32 * k, 24, mark[0] == "L", int(mark[1:] or 0)) for k, mark in enumerate(marks.split())]
        history.add(number, np.array(blocks, BLOCK))
    return [tuple(cohort) for cohort in history.losses().cohorts]


@pytest.mark.parametrize(
    ("censuses", "cohorts"),
    [
        pytest.param(["r", "r L L r", "r L L r", "r r r r"], [(1, 48, 2, 72)], id="hidden later by a stale pointer"),
        pytest.param(["r", "r L L", "r r r"], [], id="lost only once"),
        pytest.param(["r", "r L", "r L", "r r7"], [], id="freed, and its address used again"),
        pytest.param(["r r", "L7 r r", "L7 r r"], [(1, 24, 1, 24)], id="lost where an old block was"),
        pytest.param(["r r", "L r", "L r"], [], id="old, and only uncovered"),
        pytest.param(["r L", "r L7", "r L7"], [], id="old, in disguise and in use"),
        pytest.param(["r", "r L", "r L7"], [], id="new, in disguise and in use"),
    ],
)
def test_which_blocks_count_as_lost(censuses, cohorts):
    assert history_of(*censuses) == cohorts


MANY_THREADS = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void *fill_its_cache(void *unused) {
    for (int size = 24; size < 1000; size += 16) {
        void *blocks[7];
        for (int k = 0; k < 7; k++) blocks[k] = malloc(size);
        for (int k = 0; k < 7; k++) free(blocks[k]);
    }
    pause();
}
int main(void) {
    static void *holes[99], *walls[99];
    for (int k = 0; k < 99; k++) holes[k] = malloc(664), walls[k] = malloc(2000);
    for (int k = 0; k < 99; k++) free(holes[k]);
    free(malloc(5000)); /* which sorts them, so that the next threads' own caches get them */
    for (int k = 0; k < 8; k++) pthread_create(&(pthread_t){0}, NULL, fill_its_cache, NULL), usleep(20000);
    puts(""), fflush(stdout), pause();
}
"""


def test_a_threads_cache_is_known_even_if_malloc_gave_it_a_larger_block(tmp_path):
    subprocess.run(["cc", "-pthread", "-xc", "-", "-o", tmp_path / "many"], input=MANY_THREADS.encode(), check=True)
    with subprocess.Popen([tmp_path / "many"], stdout=subprocess.PIPE, env={"MALLOC_ARENA_MAX": "1"}) as process:
        try:
            process.stdout.readline()
            live = walk_checked(process.pid).blocks["size"].sum()
        finally:
            process.kill()
    assert live < 99 * 2008 + 50_000, "each thread's cache has 220 KB of freed blocks"
