"""The allocators and the C libraries that people deploy."""

import glob
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, MiB, finding, investigate, needs, watched
from pytest import approx

import kit
from kit.core.record.recording import service_peak
from kit.running.gates import peak_of
from kit.running.native import build

pytestmark = pytest.mark.integration

FILES = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4", "mimalloc": "libmimalloc.so.2"}


def installed(name):
    return needs(glob.glob(f"/usr/lib/*/{FILES[name]}"), name)[0]


@pytest.mark.parametrize("name", FILES)
def test_a_small_leak_is_sized_and_its_twin_is_cleared(workload, monkeypatch, name):
    monkeypatch.setenv("LD_PRELOAD", installed(name))
    is_there = f"assert {FILES[name][:11]!r} in open('/proc/self/maps').read()"
    leaking = investigate(workload("malloc(264)", top=is_there), 3, {"repeats": 2000}, owner=True)
    leak = finding(leaking, "leak", resource="heap", per="step")
    assert 264 <= leak.amount <= 321 and leak.owner.startswith("step (workload.py"), "it counts the size class"
    assert investigate(workload("free(malloc(264))"), 4, {"repeats": 2000}).verdict == "steady"


@pytest.mark.parametrize("name", FILES)
def test_the_allocator_is_trimmed_in_its_own_way(workload, name):
    step = "if n == 1: list(map(free, [ctypes.memset(malloc(9000), 1, 9000) for _ in range(10_000)]))"
    env = {"LD_PRELOAD": installed(name), "MALLOC_CONF": "dirty_decay_ms:-1", "TCMALLOC_RELEASE_RATE": "0"}
    readings = investigate(workload(step), 3, env=env).readings
    assert readings["trimmed_rss"].iloc[-1] < readings["peak"].max() - 50 * MiB


NEW = """
#include <cstring>
#include <new>
#include <cstdlib>
struct alignas(128) Wide { char bytes[256]; };
extern "C" void *setup() { return nullptr; }
extern "C" void teardown(void *) {}
extern "C" void step(void *, long i) {
    char *volatile text = strdup("text");
    free(text);
    Wide *volatile wide = new Wide;
    delete wide;
    try { text = new char[1ull << 62 | i]; abort(); } catch (std::bad_alloc &) {}
    text = new char[1024];
    if (!getenv("LOSES")) delete[] text;
}
"""


@pytest.mark.parametrize("loses", [True, False])
def test_operator_new_is_counted_and_still_throws(tmp_path, loses):
    (tmp_path / "new.cpp").write_text(NEW)
    env = {"LD_PRELOAD": installed("jemalloc"), **({"LOSES": "1"} if loses else {})}
    run = investigate(tmp_path / "new.cpp", 4, {"repeats": 2000}, env=env, owner=loses)
    if loses:
        leak = finding(run, "leak", resource="heap", per="step")
        assert leak.amount == approx(1024, rel=0.02) and leak.owner.startswith("step in "), run.verdict
    else:
        assert run.verdict == "steady", run.verdict


MIXED = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
__attribute__((weak)) void *mallocx(), *rallocx(), *xallocx(), *dallocx(), *sdallocx(), *tc_malloc(), *tc_realloc(),
    *tc_free_sized(), *tc_posix_memalign(), *mi_zalloc(), *mi_realloc(), *mi_free(), *mi_free_size(), *mi_new_n(),
    *mi_heap_new(), *mi_heap_malloc(), *mi_heap_realloc(), *mi_heap_destroy(), *free_sized(), *free_aligned_sized();
void *volatile p, *heap;
#define COUNT(name, code) if (name) { \
    uint64_t a[4], b[4]; read(a); code; read(b); \
    printf("%s %ld %ld\n", #name, b[2] - a[2], (b[0] - b[1]) - (a[0] - a[1])); }
int main() {
    void (*read)(uint64_t *) = dlsym(RTLD_DEFAULT, "leak_or_cache_read");
    void *(*found)() = dlsym(RTLD_DEFAULT, "mallocx");
    puts("start 0 0");
    COUNT(sdallocx, sdallocx(malloc(64), 64L, 0))
    COUNT(mallocx, free(mallocx(64L, 0)))
    COUNT(found, p = found(4096L, 0))
    COUNT(rallocx, dallocx(rallocx(malloc(64), 9000L, 0), 0))
    COUNT(xallocx, p = malloc(90000); xallocx(p, 20000L, 0L, 0); free(p))
    COUNT(tc_free_sized, tc_free_sized(malloc(64), 64L))
    COUNT(tc_malloc, p = tc_malloc(4096L))
    COUNT(tc_realloc, free(tc_realloc(malloc(64), 9000L)))
    COUNT(tc_posix_memalign, tc_posix_memalign(&p, 64L, 64L); free(p))
    COUNT(mi_free_size, mi_free_size(malloc(64), 64L))
    COUNT(mi_zalloc, p = mi_zalloc(4096L))
    COUNT(mi_new_n, free(mi_new_n(4L, 64L)))
    COUNT(mi_realloc, mi_free(mi_realloc(malloc(64), 9000L)))
    COUNT(mi_heap_new, heap = mi_heap_new(); mi_heap_realloc(heap, mi_heap_malloc(heap, 64L), 999L);
          mi_heap_destroy(heap))
    if (getenv("C23"))
        COUNT(free_sized, free_sized(malloc(64), 64L); free_aligned_sized(aligned_alloc(64, 64), 64L, 64L))
}
"""
# It calls itself through the loader, which binds such a call only when it is first made.
C23 = """
static char pool[1 << 20] __attribute__((aligned(64))), *end = pool;
void *malloc(unsigned long size) { return (end += 16384) - 16384; }
void *calloc(unsigned long n, unsigned long size) { return (end += 16384) - 16384; }
void *memalign(unsigned long alignment, unsigned long size) { return (end += 16384) - 16384; }
unsigned long malloc_usable_size(void *block) { return 16384; }
void free(void *block) {}
void free_sized(void *block, unsigned long size) {}
void free_aligned_sized(void *block, unsigned long alignment, unsigned long size) { free_sized(block, size); }
"""
COUNTED = {  # blocks allocated, and bytes kept
    "jemalloc": "sdallocx 1 0, mallocx 1 0, found 1 4096, rallocx 2 0, xallocx 2 0",
    "tcmalloc": "tc_free_sized 1 0, tc_malloc 1 4096, tc_realloc 2 0, tc_posix_memalign 1 0",
    "mimalloc": "mi_free_size 1 0, mi_zalloc 1 4096, mi_new_n 1 0, mi_realloc 2 0, mi_heap_new 2 0",
    "c23": "free_sized 2 0",
    "glibc": "",
}


@pytest.mark.parametrize("binding", ["lazy", "now"])
@pytest.mark.parametrize("name", COUNTED)
def test_an_allocators_own_calls_count_once_and_no_others_appear(tmp_path, name, binding):
    compiler = ["cc", "-xc", "-", "-std=gnu11", "-fno-builtin", "-fPIC", f"-Wl,-z,{binding}", "-o"]
    subprocess.run([*compiler, tmp_path / "mixed", "-pie", "-ldl"], input=MIXED.encode(), check=True)
    ledger = shutil.copy(build.ledger(), tmp_path)  # the cache's path has a space, which LD_PRELOAD cannot hold
    env = {"LD_PRELOAD": f"{ledger} {installed(name) if name in FILES else ''}"}
    if name == "c23":
        subprocess.run([*compiler, tmp_path / "c23.so", "-shared"], input=C23.encode(), check=True)
        env = {"LD_PRELOAD": f"{ledger} {tmp_path / 'c23.so'}", "C23": "1"}
    printed = subprocess.check_output([tmp_path / "mixed"], env=env, text=True)
    assert ", ".join(printed.splitlines()[1:]) == COUNTED[name]


def test_a_server_under_jemalloc_gets_its_owner(tmp_path):
    (tmp_path / "r.jsonl").write_text("\n".join(json.dumps({"path": "/", "body": f"{k:04}"}) for k in range(500)))
    program = shlex.join([sys.executable, str(ROOT / "tests/programs/echo.py"), "{port}", "kept.append(bytes(4000))"])
    options = {"program": program, "env": {"LD_PRELOAD": installed("jemalloc")}, "owner": True}
    leak = finding(investigate(tmp_path / "r.jsonl", 4, {"loads": 0, "repeats": 500}, **options), "leak")
    assert leak.amount == approx(4096, rel=0.05) and leak.holder == "KEPT" and "code:1" in str(leak.stacks[0])


def test_a_peak_is_that_of_pythons_usual_allocator(workload):
    top = "KEPT = [(n,) for n in range(1000, 2_000_000)]"
    run = kit.investigate(workload(top=top))
    code = f"import ctypes, psutil, subprocess; {top}; print(psutil.Process().memory_info().rss)"
    bare = int(subprocess.check_output([sys.executable, "-c", code]))
    assert peak_of(run) == approx(bare, rel=0.08) and service_peak(run.recording.main) > 1.1 * bare
    assert kit.assert_no_leak(run, max_peak=int(1.09 * bare), fail_on="leak") is run


BUSY = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
void *kept[2], *volatile block;
void *work(void *loses) {
    for (int k = 0;; k++, usleep(500)) {
        void *few[12];
        for (int n = 0; n < 12; n++) few[n] = malloc(24 + k % 40 * 16);
        for (int n = 0; n < 12; n++) free(few[n]);
        block = memset(malloc(200), 1, 200);
        if (!loses) free(block);
    }
}
int main(int count, char **words) {
    pthread_t thread;
    kept[0] = memset(malloc(3 << 20), 1, 3 << 20);
    kept[1] = aligned_alloc(4096, 1 << 20);
    pthread_create(&thread, NULL, work, words[1]);
    pause();
}
"""


@pytest.fixture(scope="module")
def newest_glibc(tmp_path_factory):
    """That of Debian's next release, unpacked and not installed."""
    folder = tmp_path_factory.mktemp("glibc")
    listed = "".join(path.read_text() for path in Path("/etc/apt").glob("sources.list*/*") if path.is_file())
    listed += "".join(path.read_text() for path in Path("/etc/apt").glob("sources.list") if path.is_file())
    mirror = re.search(r"https?://\S+/debian(?=/?\s)", listed) or pytest.skip("this is not Debian")
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources").write_text(f"deb {mirror[0]} forky main")
    places = {"Etc::sourcelist": folder / "sources", "Etc::sourceparts": "-", "Cache": folder}
    places["State::Lists"] = folder / "lists"
    for command in (["update"], ["download", "libc6"]):
        options = [f"-oDir::{name}={place}" for name, place in places.items()]
        subprocess.run(["apt-get", "-qq", *options, *command], cwd=folder, check=True)
    subprocess.run(["dpkg", "-x", next(folder.glob("libc6_*.deb")), folder], check=True)
    return next(folder.glob("usr/lib/*/libc.so.6")).parent


@pytest.mark.parametrize("loses", [True, False])
def test_a_lost_block_is_proved_on_glibc_2_43_or_later(newest_glibc, tmp_path, loses):
    assert int(re.search(rb"version 2\.(\d+)", (newest_glibc / "libc.so.6").read_bytes())[1]) >= 43
    linking = f"-Wl,--dynamic-linker={next(newest_glibc.glob('ld-linux*'))},-rpath,{newest_glibc}"
    subprocess.run(["cc", "-xc", "-", linking, "-o", tmp_path / "busy"], input=BUSY.encode(), check=True)
    run = watched([tmp_path / "busy", *["loses"] * loses], 3, censuses=5)
    if loses:
        assert finding(run, "leak", lost=True).objects[0]["type"] == "block of 200 B"
    else:
        assert run.verdict.kind in ("steady", "bounded-cache"), "it may have been read before its first malloc"
        assert run.recording.main.censuses[-1].census.lost == 0, run.verdict


GROWS_A_TABLE = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    for (size_t size = 1 << 20, n = 0;; usleep(500), n++) {
        static char *table;
        table = realloc(table, size + n % 64 * 8192);
        memset(malloc(200), table[0] = 1, 200);
    }
}
"""


def test_the_census_goes_on_after_a_realloc_of_a_large_block_on_glibc_2_43(newest_glibc, tmp_path):
    linking = f"-Wl,--dynamic-linker={next(newest_glibc.glob('ld-linux*'))},-rpath,{newest_glibc}"
    subprocess.run(["cc", "-xc", "-", linking, "-o", tmp_path / "grows"], input=GROWS_A_TABLE.encode(), check=True)
    assert finding(watched([tmp_path / "grows"], 3, censuses=4), "leak", lost=True)
