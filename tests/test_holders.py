"""The census names what grew and what holds it, from outside."""

import ctypes
import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, MiB, cli, cli_json, finding, investigate, other_python, watched
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import kit
from kit.core.evidence.levels import Evidence
from kit.core.record.entries import Held, Holder
from kit.core.verdict.holders import name_of, shares_in
from kit.core.verdict.sentences.advice import advice_for
from kit.core.verdict.sentences.summary import MOST_WORDS, lines_of, within_the_limit
from kit.running.heap import copy
from kit.running.heap.census import walk_checked
from kit.running.heap.cpp_classes import shortened
from kit.running.heap.libraries import Libraries, mappings
from kit.running.worker.frames import telling_frames

sys.path.insert(0, str(ROOT / "benchmarks"))
import holders

LEAK = ROOT / "tests" / "samples" / "version-1.recording"
LOOP = """\
import collections, functools, sys, threading, weakref
class Entry:
    def __init__(self): self.data = bytearray(400)
{top}
def main():
    kept = []
    while print(flush=True) or sys.stdin.readline():
        for _ in range(500): {step}
main()
"""


def growth(folder, step, top="", python=sys.executable, **variables):
    (folder / "program.py").write_text(LOOP.format(top=top, step=step))
    return holders.growth_of([str(python), str(folder / "program.py")], **variables)


def named(held):
    return {name_of(holder): share for holder, share in shares_in([held])}


@pytest.mark.parametrize("seed", [*range(6), 1006, 1013, 1040, 9148, 9200, 9220, 9288, 9292, 9296])
def test_a_planted_holder_is_named_among_decoys(seed):
    assert holders.try_one([sys.executable], seed) in (holders.NAMED, holders.NAMELESS)


CLOSURE = "def make():\n    other, seen = 1, []\n    return lambda: other and seen.append(Entry())\nadd = make()"
NEW_EACH_TIME = "class Log: pass\nlog = Log(); log.text = ''"
PLACES = [
    ("A.b.items.append(Entry())", "class B:\n    def __init__(s): s.x, s.items = 1, []\nclass A: b = B()", "A.b.items"),
    ("kept.append(Entry())", "", "main.<locals>.kept"),
    ("add()", CLOSURE, "add.seen"),
    ("local.trace.append(Entry())", "local = threading.local(); local.trace = []", "local.trace"),
    ("cached(Entry())", "cached = functools.lru_cache(None)(id)", "cached"),
    ("log.text = log.text + 'x' * 400", NEW_EACH_TIME, "log.text"),
    ("e = Entry(); ALL.append(e); SEEN.add(e)", "SEEN, ALL = weakref.WeakSet(), []", "ALL"),
]


@pytest.mark.integration
@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_each_kind_of_place_is_named_in_each_release(tmp_path, version):
    python = other_python(version)
    assert [next(iter(named(growth(tmp_path, step, top, python))), None) for step, top, _ in PLACES] == [
        name for *_, name in PLACES
    ]


def test_a_list_that_is_still_being_made_has_no_name(tmp_path):
    rounds = "iter(lambda: print(flush=True) or sys.stdin.readline(), '')"
    held = growth(tmp_path, "pass", top=f"kept = [sys.getsizeof(0) and Entry() for _ in {rounds} for _ in range(500)]")
    assert held.growth > 200_000 and not named(held)


WRAPPED = """\
def wrap(inner, seen):
    return lambda: inner() if inner else seen.append(Entry())
call = wrap(None, [])
for _ in range(100): call = wrap(call, None)
"""


def test_a_very_long_path_beats_a_stale_word_on_a_stack(tmp_path):
    [name] = named(growth(tmp_path, "call()", WRAPPED))
    assert name.startswith("call.inner")


def test_an_arenas_stair_does_not_take_the_place_of_a_small_cache(workload):
    step = "state.setdefault(i, bytes(400))\nif i == 100 and not ARENA: ARENA.append(bytearray(64 << 20))"
    run = investigate(workload(step, setup="return {}", top="ARENA = []"), 4, {"inputs": 400})
    assert finding(run, "growing-cache").holder == "state", run.verdict


def test_a_buffer_that_came_once_does_not_take_the_place_of_a_small_leak(workload):
    step = "state.append(bytes(400))\nif len(state) == 700: ONCE.append(bytearray(256 << 20))"
    run = investigate(workload(step, setup="return []", top="ONCE = []"), 4)
    assert [holder["name"] for holder in finding(run, "leak").holders] == ["state"], run.verdict


def test_a_block_that_is_kept_by_its_address_is_not_called_an_integer(tmp_path):
    top = "import ctypes\nmalloc = ctypes.CDLL(None).malloc; malloc.restype = ctypes.c_void_p\nPLANS = []"
    holder = growth(tmp_path, "PLANS.append(malloc(1000))", top).holders[0]
    assert holder.path == ["PLANS"] and holder.objects[0]["type"] == "block of 1,000 B"


def test_a_ring_that_only_replaces_its_entries_holds_no_growth(tmp_path):
    top = "RING = collections.deque((Entry() for _ in range(3000)), 3000)"
    assert not growth(tmp_path, "RING.append(Entry())", top).holders


def test_several_holders_each_get_their_share(tmp_path):
    held = growth(tmp_path, "ONE.append(Entry()); THREE.extend([Entry(), Entry(), Entry()])", "ONE, THREE = [], []")
    assert named(held) == approx({"THREE": 0.75, "ONE": 0.25}, abs=0.03)
    three = held.holders[0]
    assert (three.type, three.entries, three.entry_type) == ("list", 3000, "Entry")
    assert {"type": "bytearray", "count": 1500, "bytes": approx(1500 * 480, rel=0.05)} in three.objects


def test_pythons_own_pools_are_counted():
    code = "kept = [(n, n + 0.5) for n in range(500_000)]; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, env={}) as process:
        process.stdout.readline()
        done = walk_checked(process.pid)
        process.kill()
    assert done.in_pools == approx(500_000 * (64 + 32 + 32), rel=0.1) and done.blocks["size"].sum() > 60 * MiB


MAP = """
#include <map>
#include <memory>
#include <vector>
#include <unistd.h>
struct Visit { virtual ~Visit() {} std::vector<float> scores = std::vector<float>(96); };
std::map<long, std::unique_ptr<Visit>> g_visits;
int main() { for (long n = 0;; n++, usleep(500)) g_visits[n] = std::make_unique<Visit>(); }
"""


@pytest.mark.parametrize(("flag", "holder"), [("-pie", "g_visits"), ("-no-pie", "g_visits"), ("-s", "a global in map")])
def test_a_running_program_in_cpp_is_named_with_or_without_symbols(tmp_path, flag, holder):
    subprocess.run(["c++", "-O1", flag, "-x", "c++", "-", "-o", tmp_path / "map"], input=MAP.encode(), check=True)
    with subprocess.Popen([tmp_path / "map"]) as process:
        try:
            verdict = watched(process.pid, 2, censuses=3, census=True).verdict
        finally:
            process.kill()
    assert (verdict.findings[0].holder, verdict.findings[0].objects[0]["type"]) == (holder, "Visit"), verdict
    assert holder in verdict.summary and "requests" not in str(verdict)


THREADS_OWN = """
#include <list>
#include <vector>
struct Plan { virtual ~Plan() {} std::vector<float> weights = std::vector<float>(96); };
thread_local std::list<Plan> t_plans;
thread_local std::vector<char> t_scratch(1 << 22);
extern "C" void *plan() { t_scratch[0] = 1; t_plans.emplace_back(); return &t_plans.front(); }
"""
IN_A_THREAD = "from concurrent.futures import ThreadPoolExecutor as Pool; pool = Pool(1)"


@pytest.mark.parametrize("step", ["plan()", "pool.submit(plan).result()"])
@pytest.mark.parametrize("model", ["global-dynamic", "initial-exec"])
def test_a_thread_local_is_named_and_not_a_stale_pointer_to_its_entry(tmp_path, step, model):
    build = ["c++", "-O1", "-shared", "-fPIC", f"-ftls-model={model}", "-x", "c++", "-", "-o", tmp_path / "plans.so"]
    subprocess.run(build, input=THREADS_OWN.encode(), check=True)
    top = f"""{IN_A_THREAD}
import ctypes
plan = ctypes.CDLL({str(tmp_path / "plans.so")!r}).plan
plan.restype = ctypes.c_void_p
BYSTANDER = (ctypes.c_void_p * 100)({step})"""
    assert list(named(growth(tmp_path, step, top))) == ["t_plans"]


def test_the_answer_comes_first_and_the_evidence_on_request(workload, tmp_path):
    top = "import numpy\nclass Monitor:\n    def __init__(self): self.samples = []\nMONITOR = Monitor()"
    run = investigate(workload("MONITOR.samples.append(numpy.ones(100))", top=top), 3, {"loads": 0}, given="2GiB")
    leak = finding(run, "leak", holder="workload.MONITOR.samples", holder_path=["workload.MONITOR", ".samples"])
    assert leak.objects[0]["type"] == "numpy.ndarray" and leak.objects[0]["bytes"] > 800 * leak.objects[0]["count"]
    size, cause, advice = run.verdict.summary.splitlines()
    assert "reaches 2.00 GiB after 2." in size and advice == leak.advice == "Bound that list, or empty it."
    assert cause.startswith("Held by workload.MONITOR.samples, a list of ") and cause.endswith(" numpy.ndarray.")
    short, long = (cli("show", run.path, *flags).stdout for flags in ([], ["--verbose"]))
    assert short.startswith(run.verdict.summary) and long.startswith(run.verdict.summary)
    assert len(short.split()) - len(run.verdict.outlook.split()) < 70
    assert "RSS grew by" not in short and "RSS grew by" in long
    assert cli_json("show", run.path)[1]["summary"] == run.verdict.summary
    assert not any(each.kind == "allocator-retention" for each in run.verdict.findings)
    texts = [text.get_text() for axes in [run.plot().axes[1], *run.plot("objects").axes] for text in axes.texts]
    assert "workload.MONITOR" in texts and any("numpy.ndarray" in text for text in texts)


SHARED_ERROR = "def fail():\n    try: raise ERROR\n    except KeyError: pass\nERROR = KeyError()"


@pytest.mark.parametrize(
    ("step", "top", "words"),
    [
        ("state.append(numpy.ones(1000)[:2])", "import numpy", "Keep a copy()"),
        ("state.append(numpy.ones(1000)[:2].copy())", "import numpy", "Bound that list"),
        ("state[:] = [numpy.concatenate([*state, numpy.ones(100)])[:]]", "import numpy", "Bound"),
        ("import logging; logging.getLogger(str(n))", "", "library's own state"),
        ("fail()", SHARED_ERROR, "Raise a new one"),
        ("ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(150)))", "", "owner=True"),
    ],
)
def test_the_advice_fits_what_was_found(workload, step, top, words):
    leak = finding(investigate(workload(step, top=top), 2, {"loads": 0}), "leak", per="step")
    assert words in leak.advice and (leak.holder is None) == bool(leak.lost) and leak.objects, leak


def test_a_leak_that_teardown_freed_is_not_retention_too(workload):
    path = workload("state.append(b'x' * 4000)\nif n % 5000 == 0: pins.append(bytes(5000))", top="pins = []")
    kinds = [each.kind for each in investigate(path, 3, {"repeats": 10_000, "loads": 1}).verdict.findings]
    assert kinds[0] == "leak" and "allocator-retention" not in kinds


@pytest.mark.parametrize(
    ("kind", "class_name", "words"),
    [
        ("leak", "torch::autograd::generated::MulBackward0", "no_grad"),
        ("growing-cache", "dnnl::impl::scales_t", "CPU_RUNTIME_CACHE_CAPACITY"),
        ("bounded-cache", "ov::intel_cpu::MemoryBlockWithReuse", "Allow for it"),
        ("bounded-cache", "onnxruntime::BFCArena", "enable_cpu_mem_arena"),
        ("leak", "onnxruntime::BFCArena", "another release"),
    ],
)
def test_the_advice_follows_the_classes(kind, class_name, words):
    run = kit.load(LEAK)
    run.recording.main.start.versions["openvino"] = "2026"
    found = replace(
        run.verdict.findings[0], kind=kind, advice="", objects=[{"type": class_name, "count": 9, "bytes": 99}]
    )
    assert words in advice_for(replace(found, holder=None, owner=None), run.recording)


@given(st.lists(st.text("ab .:<>", min_size=1, max_size=400), min_size=3, max_size=3))
def test_a_summary_is_short_whatever_goes_into_it(texts):
    run = kit.load(LEAK)
    found = replace(run.verdict.findings[0], holder=texts[0], owner=None, advice=texts[1] + texts[2])
    summary = "\n".join(
        within_the_limit(lines_of(found, [found.evidence], Evidence(run.recording), run.verdict.forecast, True))
    )
    assert summary.startswith("Leak: ") and len(summary.split()) <= MOST_WORDS


def test_a_bystander_is_not_named_and_the_largest_share_comes_first():
    paths = (["g_cache"], ["a global in libx.so"], ["g_log"], [])
    held = Held(0, 1000, [Holder(path, size, []) for path, size in zip(paths, (200, 500, 50, 250), strict=True)], [])
    assert list(named(held).items()) == [("a global in libx.so", 0.5), ("g_cache", 0.2)]


CHAIN = (
    "class History: head = None\nHISTORY = History()\ndef link(e): e.before, HISTORY.head = HISTORY.head, e; return e"
)
INCREF = "import ctypes\ndef forget(e): ctypes.pythonapi.Py_IncRef(ctypes.py_object(e)); return e"
APP = "class App:\n    def __init__(self): self.cache = {}\n    def run(self):\n        " + (
    "while print(flush=True) or sys.stdin.readline():\n            "
    "for _ in range(500): self.cache[len(self.cache)] = Entry()\nApp().run()"
)


@pytest.mark.parametrize(
    ("step", "top", "names"),
    [
        ("WEAK[len(WEAK)] = link(Entry())", f"{CHAIN}\nWEAK = weakref.WeakValueDictionary()", ["HISTORY.head"]),
        ("META[forget(Entry())] = {'a': 1}", f"{INCREF}\nMETA = weakref.WeakKeyDictionary()", []),
        ("e = Entry(); META[e] = [e]", "META = weakref.WeakKeyDictionary()", ["META.data"]),
        ("RING.append(link(Entry()))", f"{CHAIN}\nRING = collections.deque(maxlen=20)", ["HISTORY.head"]),
        (
            "RING.append(Entry()); D[0][0].append(RING[-1])",
            "RING, D = collections.deque(maxlen=9999), [[[]]]",
            ["D[...][...]"],
        ),
        ("RING.append(Entry())", "RING = collections.deque(maxlen=9999)", ["RING"]),
        ("atexit.register(id, Entry())", "import atexit", ["atexit"]),
        ("atexit.register(Entry().__init__)", "import atexit", ["atexit"]),
        ("pass", APP, ["run.<locals>.self.cache"]),
    ],
    ids=[
        "weak map",
        "lost count",
        "value keeps key",
        "chain",
        "filling ring",
        "ring alone",
        "atexit",
        "no args",
        "local",
    ],
)
@pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])
def test_the_holder_is_what_would_free_the_memory(tmp_path, step, top, names, allocator):
    assert list(named(growth(tmp_path, step, top, PYTHONMALLOC=allocator))) == names


@pytest.mark.parametrize(("second", "partners"), [("e", [["TWO"]]), ("None", [])])
def test_two_containers_of_the_same_entries_must_both_let_go(tmp_path, second, partners):
    first = growth(tmp_path, f"e = Entry(); ONE.append(e); TWO.append({second})", "ONE, TWO = [], []").holders[0]
    assert sorted([first.path, *first.partners]) == [["ONE"], *partners]


def test_entries_that_are_linked_both_ways_are_held_by_the_chain_too(tmp_path):
    step = "e = Entry(); TABLE.append(e); e.before, CHAIN.newest.after, CHAIN.newest = CHAIN.newest, e, e"
    first = growth(tmp_path, step, "class Chain: newest = Entry()\nTABLE, CHAIN = [], Chain()").holders[0]
    assert {"TABLE", "CHAIN"} <= {path[0] for path in [first.path, *first.partners]}, first


def test_callbacks_are_named_whatever_size_malloc_gave_their_blocks(workload):
    top = "import atexit\nclass Session:\n    def __init__(self): self.buffer = bytearray(4000)\n"
    top += "    def close(self): pass"
    run = investigate(workload("atexit.register(Session().close)", top=top), 3, max_memory="512MiB")
    assert finding(run, "leak").holder == "atexit", run.verdict


def test_a_ring_that_shares_a_lists_entries_takes_nothing_from_the_leak(workload):
    top = "RING = collections.deque(maxlen=10**6)"
    leak = finding(investigate(workload("state.append(bytes(1000)); RING.append(state[-1])", top=top), 3), "leak")
    assert leak.holder == "state" and leak.amount == approx(1050, rel=0.05)
    assert leak.holders == [{"name": "state", "path": ["state"], "share": approx(1, abs=0.05), "shared_with": []}]


def test_a_cache_that_was_full_before_the_first_census_is_named(workload):
    run = investigate(workload("len(TABLE) < 20 and TABLE.append(os.urandom(200_000))", top="TABLE = []"), 3)
    assert finding(run, "bounded-cache").holder == "workload.TABLE", run.verdict


def test_a_holder_in_a_pools_child_is_named(workload):
    top = "import multiprocessing\nSEEN = []\ndef work(i): SEEN.append(bytes(3000))"
    path = workload(
        "state.apply(work, [i])", setup="return multiprocessing.Pool(1)", top=top, teardown="state.terminate()"
    )
    run = investigate(path, 5, {"loads": 0})
    assert finding(run, "leak", per="step").holder == "workload.SEEN" and "in a child process" in run.verdict.summary


def test_a_library_that_keeps_data_for_each_thread_gets_advice_on_threads(workload):
    top = "import cv2, numpy\nFRAME = numpy.ones((16, 16, 3), 'u1')"
    step = "thread = threading.Thread(target=cv2.resize, args=(FRAME, (32, 32)))\nthread.start(), thread.join()"
    assert "Reuse threads" in finding(investigate(workload(step, top=top), 4, {"loads": 0}), "leak").advice


def test_the_summary_says_why_there_is_no_holder_and_speaks_of_setup(workload):
    path = workload("state.append(bytes(500))")
    assert "Held by what setup() returned, a list of" in investigate(path, 2, {"loads": 0}).verdict.summary
    unseen = workload("ctypes.memset(malloc(500), 1, 500)", name="unseen.py")
    assert "none was made" in investigate(unseen, 2, {"loads": 0}, census=False).verdict.summary


def test_a_long_class_keeps_its_first_argument():
    assert shortened(f"Cache<Key<int, long>, {'Value' * 30}>") == "Cache<Key, ...>"


PRIVATE = """\
import types
class Store: pass
TOKEN = "tok" + "_private"
store, BY_KEY, SPACE = Store(), {TOKEN: []}, types.SimpleNamespace(**{TOKEN: []})
setattr(store, TOKEN, []); globals()[TOKEN] = []
PLACES = lambda: (getattr(store, TOKEN), BY_KEY[TOKEN], getattr(SPACE, TOKEN), globals()[TOKEN])
"""


def test_no_key_or_value_of_the_users_is_read_as_a_name(tmp_path):
    held = growth(tmp_path, "[each.append(TOKEN * 40) for each in PLACES()]", PRIVATE)
    assert set(named(held)) == {"store[...]", "BY_KEY[...]", "SPACE[...]"} and "_private" not in repr(held)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_NAMES", 6))))
def test_the_decoders_survive_a_damaged_heap(tmp_path, monkeypatch, seed):
    """Some of the words that they read are wrong: other words of that heap, small numbers, or noise.

    None is made to point straight at the user's text. In a code object, that would make the text a name in code.
    """
    dice, words, seen = random.Random(seed), copy.Copy.words, [0]

    def damaged(self, addresses):
        found = words(self, addresses).copy()
        for k in range(found.size):
            if dice.random() < 0.003 * (1 + seed % 6) ** 2:
                found.flat[k] = dice.choice([dice.choice(seen), dice.randrange(-2, 300), dice.getrandbits(64) - 2**63])
        first = np.array(found.flat[:4]) % 2**62
        contents = words(self, first.reshape(-1, 1) + np.arange(0, 72, 8))
        seen.extend(word for word, content in zip(first, contents, strict=True) if b"tok_priv" not in content.tobytes())
        return found

    monkeypatch.setattr(copy.Copy, "words", damaged)
    step = "; ".join(["[each.append(TOKEN * 40) for each in PLACES()]", *(step for step, _, _ in PLACES[:4])])
    held = growth(tmp_path, step, "\n".join([PRIVATE, *(top for _, top, _ in PLACES[:4])]))
    assert held.growth > 500_000 and "_private" not in repr(held)


def frames(*places):
    return [(function, path, 1) for function, path in (place.split("@") for place in places)]


SITE, LOOP_FILE = "/env/lib/python3.11/site-packages", "/usr/lib/python3.11/asyncio/events.py"


@pytest.mark.parametrize(
    ("stack", "shown"),
    [
        (
            [f"add@{SITE}/lib/a.py", f"log@{SITE}/lib/b.py", "handle@app.py", f"_run@{LOOP_FILE}"],
            ["handle", "log", "add"],
        ),
        ([f"parse@{SITE}/web/http.py", f"_run@{LOOP_FILE}", "<module>@app.py"], ["parse"]),
        ([f"parse@{SITE}/web/http.py", f"run_app@{SITE}/web/app.py", "<module>@app.py"], ["parse"]),
    ],
)
def test_the_line_that_started_the_loop_is_no_owner(stack, shown):
    assert [line.split()[0] for line in telling_frames(frames(*stack))] == shown


def test_a_function_is_named_in_a_library_that_was_patched_for_a_wheel():
    from numpy._core import _multiarray_umath as patched

    name = "PyInit__multiarray_umath"
    address = ctypes.cast(ctypes.CDLL(patched.__file__)[name], ctypes.c_void_p).value
    assert Libraries(os.getpid(), mappings(os.getpid())).holding(address).function_at(address + 4) == name
