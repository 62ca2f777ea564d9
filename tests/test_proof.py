"""Leaks that one curve over one lap cannot show, and healthy programs that look like them."""

import os
import re
import socket
import subprocess
import sys
import threading

import pytest
from helpers import ROOT, KiB, MiB, cli, dense, finding, investigate, save_model, slow_among, uv, with_a_verdict
from pytest import approx

import kit
from kit.core.evidence.lost import INTERVALS

SECONDS = 4
HEALTHY = ("steady", "bounded-cache", "allocator-retention", "one-time")
TIMER = """\
kept, stop = {}, threading.Event()
def poll():
    while not stop.wait(0.05): kept.append(bytes(10_000))
thread = threading.Thread(target=poll); thread.start()
return stop, thread"""
STOP_TIMER = "state[0].set(); state[1].join()"
CHILD = """\
CODE = "import ctypes, os, sys\\nlibc = ctypes.CDLL(None)\\nfor line in sys.stdin:\\n    {}\\n    print(flush=True)"
child = subprocess.Popen([sys.executable, "-c", CODE], stdin=-1, stdout=-1, bufsize=0)
"""
ASK_CHILD = "child.stdin.write(b'\\n')\nchild.stdout.readline()\ntime.sleep(0.001)"
LRU = """\
if i % 300 not in plans:
    plans[i % 300] = malloc(4008)
    if len(plans) > 100: {}(plans.pop(next(iter(plans))))"""
STREAM = "def stream(log):\n    log.append(bytes(1000))\n    yield b'sound'\n"
MEMFD = {"setup": "return os.memfd_create('spool')", "teardown": "os.close(state)"}
ON_CHANGE = "if i != state[0]: state[0] = i; {}\nreturn bytes(dice.randrange(400))"
DRAIN = "return [bytes(1000) for _ in range(3000)], {}"
RING = "collections.deque(maxlen=5)"

# The leak's code, its twin's, and what must be found.
PAIRS = {
    "lost on slow steps": (
        {"step": "time.sleep(0.05)\nmalloc(120)"},  # malloc may hand out 16 B more, which must be within the tolerance
        {"step": "time.sleep(0.05)\nfree(malloc(120))"},
        {"per": "step", "lost": True, "amount": 120},
    ),
    "lost under a swinging level": (
        {"step": "time.sleep(0.002)\nstate[:] = [bytes(dice.randrange(900_000))]\nmalloc(120)"},
        {"step": "time.sleep(0.002)\nstate[:] = [bytes(dice.randrange(900_000))]"},
        {"per": "step", "lost": True, "amount": 120},
    ),
    "lost on eviction": (
        {"step": LRU.format("id"), "top": "plans = {}"},
        {"step": LRU.format("free"), "top": "plans = {}"},
        {"per": "step", "lost": True, "amount": 4008},
    ),
    "kept on a rare path": (
        {"step": "if i % 100 == 99: state.append(bytes(8000))"},
        {"step": "if i % 100 == 99: state.append(bytes(8000))", "setup": f"return {RING}"},
        {"per": "step", "lost": False, "amount": 80.5},
    ),
    "a descriptor on a rare path": (
        {"step": "if i % 200 == 199: os.dup(0)"},
        {"step": "if i % 200 == 199: os.close(os.dup(0))"},
        {"per": "step", "resource": "descriptors", "amount": 1 / 200},
    ),
    "slower than the floor": (
        {"step": "if n % 100 == 0: state.append(bytes(200))"},
        {"step": "if n % 100 == 0: state.append(bytes(200))", "setup": f"return {RING}"},
        {"per": "step", "amount": 2.48},
    ),
    "memfd": (
        {"step": "os.write(state, bytes(1000))", **MEMFD},
        {"step": "os.pwrite(state, bytes(1000), i % 50 * 1000)", **MEMFD},
        {"per": "step", "resource": "shared", "amount": 1000},
    ),
    "a child's descriptors": (
        {"top": CHILD.format("os.dup(0)"), "step": f"if n % 8 == 0:\n    {ASK_CHILD.replace(chr(10), '; ')}"},
        {"top": CHILD.format("os.close(os.dup(0))"), "step": ASK_CHILD},
        {"per": "step", "resource": "descriptors", "amount": 1 / 8},
    ),
    "lost in a child": (
        {"top": CHILD.format("libc.malloc(40)"), "step": ASK_CHILD},
        {"top": CHILD.format("bytes(40)"), "step": ASK_CHILD},
        {"per": "step", "resource": "heap", "lost": True, "amount": 40},
    ),
    "collector off by its threshold": (
        {"step": "cycle = [bytes(1000)]\ncycle.append(cycle)", "top": "import gc; gc.set_threshold(0)"},
        {"step": "cycle = [bytes(100)]\ncycle.append(cycle)", "top": "import gc; gc.set_threshold(2000)"},
        {"per": "step", "lost": False, "amount": 1190},
    ),
    "in a generator": (
        {"top": STREAM, "step": "return stream(state)"},
        {"top": STREAM, "step": "return stream([])"},
        {"per": "step", "amount": 1056},
    ),
    "on a change, with outputs that vary": (
        {"setup": "return [None, []]", "step": ON_CHANGE.format("state[1].append(bytes(4000))")},
        {"setup": "return [None, []]", "step": ON_CHANGE.format("bytes(4000)")},
        {"per": "step", "amount": 4048},
    ),
    "under a cache that drains": (
        {"setup": DRAIN.format("[]"), "step": "state[1].append(bytes(400))\nif state[0]: state[0].pop()"},
        {"setup": DRAIN.format(RING), "step": "state[1].append(bytes(400))\nif state[0]: state[0].pop()"},
        {"per": "step", "amount": 448},
    ),
}
# Only the decision sets these apart, and test_experiment.py and test_known_answers.py test that with no clock.
DECISIONS = ["lost on slow steps", "lost under a swinging level", "lost on eviction", "a descriptor on a rare path"]
NAMES = slow_among(PAIRS, [*DECISIONS, "slower than the floor", "under a cache that drains"])
ENOUGH = {"repeats": 1000}
NEEDS = {
    "lost on slow steps": {"repeats": 24},
    "lost under a swinging level": {"repeats": 200},
    "a child's descriptors": {"repeats": 400},
    "lost in a child": {"repeats": 200},
    "lost on eviction": {"inputs": 1200},
    "kept on a rare path": {"inputs": 1200},
    "a descriptor on a rare path": {"inputs": 1200},
    "under a cache that drains": {"repeats": 8000},
    "slower than the floor": {"repeats": 30_000},
}


def judged(path, name="", **options):
    return investigate(path, SECONDS, NEEDS.get(name, ENOUGH), max_memory="1GiB", **options)


@pytest.mark.parametrize("name", NAMES)
def test_a_hidden_leak_is_found(workload, name):
    code, _, facts = PAIRS[name]

    def has_enough(run):
        """Until a recheck has proved them again, losses that began on new inputs are given for each new input."""
        rechecks = sum(taken.census.phase == "recheck" for taken in run.recording.main.censuses)
        return name != "lost on eviction" or run.verdict != "leak" or rechecks >= INTERVALS

    needs = {**NEEDS.get(name, ENOUGH), "loads": 1}
    run = investigate(workload(**code), SECONDS, needs, has_enough, max_memory="1GiB")
    leak = finding(run, "leak", **{key: value for key, value in facts.items() if key != "amount"})
    assert leak.amount == approx(facts["amount"], rel=0.15)
    assert run.plot("replay", "census").axes


@pytest.mark.parametrize("name", NAMES)
def test_its_twin_is_cleared(workload, name):
    verdict = judged(workload(**PAIRS[name][1]), name).verdict
    assert verdict.kind in HEALTHY, verdict


def test_a_timers_leak_is_sized_by_the_second(workload):
    path = workload("time.sleep(0.001)", setup=TIMER.format("[]"), teardown=STOP_TIMER)
    run = investigate(path, SECONDS, {"repeats": 500})
    assert [(f.kind, f.per, f.lost) for f in run.verdict.findings] == [("leak", "second", False)]
    assert 0.6 * 200_000 < run.verdict.findings[0].amount < 1.15 * 200_000, "a busy machine makes it tick less"


def test_a_timer_that_fills_a_ring_is_cleared(workload):
    verdict = judged(workload(setup=TIMER.format(RING), teardown=STOP_TIMER)).verdict
    assert verdict.kind in HEALTHY, verdict


def test_a_timer_that_ticks_a_little_faster_than_the_readings_come_is_counted_whole():
    """Recorded from the workload above. Most gaps between readings had one tick, and some had two."""
    [leak] = kit.load(ROOT / "tests" / "recordings" / "extra-ticks.recording").verdict.findings
    assert (leak.per, leak.amount) == ("second", approx(200_000, rel=0.05))


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no tmpfs to write to")
def test_files_that_are_left_on_a_tmpfs(workload):
    name = f"/dev/shm/leak-or-cache-test-{os.getpid()}"
    try:
        run = judged(workload(f"with open({name!r}, 'ab') as spool: spool.write(bytes(2000))"))
    finally:
        os.unlink(name)
    assert finding(run, "leak", resource="shared", per="step").amount == approx(2000, rel=0.15)


def test_what_is_lost_for_each_new_input_is_a_leak_and_what_is_kept_a_cache(workload):
    path = workload("if i not in state: state[i] = bytes(2000); malloc(2008)", setup="return {}")
    run = investigate(path, 3 * SECONDS, ENOUGH)  # stale pointers hide a larger share of a few losses
    assert finding(run, "leak", per="input", lost=True).amount == approx(2008, rel=0.3)
    assert finding(run, "growing-cache").amount == approx(2150, rel=0.3)
    assert "Nothing points to the" in run.verdict.summary and "blocks of 2,008 B" in run.verdict.summary


@pytest.mark.parametrize(
    ("hide", "reveal"),
    [("{}", "{}"), ("{} >> 4", "{} << 4"), ("{} ^ 0x5DEECE66D5A5", "{} ^ 0x5DEECE66D5A5")],
    ids=["integer", "shifted", "xored"],
)
def test_a_cache_behind_disguised_pointers_is_no_leak(workload, hide, reveal):
    step = f"if i not in state: state[i] = {hide.format('malloc(2000)')}"
    teardown = f"for kept in state.values(): free({reveal.format('kept')})"
    verdict = judged(workload(step, setup="return {}", teardown=teardown)).verdict
    assert verdict == "growing-cache", verdict


@pytest.mark.slow
def test_a_ring_of_disguised_pointers_that_looks_lost_as_it_fills_is_bounded(workload):
    step = "time.sleep(0.002)\nstate.append(hex(malloc(3000)))\nif len(state) > 1100: free(int(state.pop(0), 16))"
    run = investigate(workload(step, teardown="for kept in state: free(int(kept, 16))"), 16, {"repeats": 1400})
    assert run.verdict == "bounded-cache", run.verdict


def test_a_small_table_of_inputs_is_a_growing_cache(workload):
    assert judged(workload("state[i] = True", setup="return {}")).verdict == "growing-cache"


def test_the_account_and_the_plots_show_lost_apart_from_reachable(workload):
    loses = "ctypes.memset(malloc(1000), 1, 1000)"  # unwritten blocks keep malloc's links, and so hide each other
    run = judged(workload(f"{loses}\nstate.setdefault(i % 32, bytes(1 << 20))", setup="return {}"))
    assert run.account.loc["leak", "lost"] == approx(run.account.loc["leak", "bytes"], rel=0.4)
    assert run.plot("census").axes[0].get_title("left").startswith("Is anything lost? Yes")
    assert re.search(r"census found .* lost and [34]\d\.\d MiB reachable", cli("show", run.path, "--verbose").stdout)


def test_without_a_census_the_run_goes_on_and_says_why(workload, monkeypatch):
    monkeypatch.setenv("LEAK_OR_CACHE_SAMPLERS", "psutil")
    run = investigate(workload("malloc(264)"), 3)
    assert finding(run, "leak").lost is None
    assert "No census was made, so lost blocks were not told from reachable ones: it needs" in " ".join(
        run.verdict.notes
    )


# --- The holder

APP = """\
import collections, functools, queue, threading
TRACES, BY_KIND, local = [], {"slow": []}, threading.local()
local.trace = []
class Registry:
    items = []
class Service:
    def __init__(self): self.log = []
service = Service()
def make():
    seen = []
    def remember(entry): seen.append(entry)
    return remember
remember = make()
"""


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("app.TRACES.append", "app.TRACES"),
        ("app.BY_KIND['slow'].append", "app.BY_KIND[...]"),
        ("app.Registry.items.append", "app.Registry.items"),
        ("app.service.log.append", "app.service.log"),
        ("app.remember", "app.make.<locals>.remember.seen"),
        ("app.local.trace.append", "app.local.trace"),
        ("state.append", "state"),
    ],
)
def test_containers_are_named_as_the_user_would(tmp_path, call, name):
    (tmp_path / "app.py").write_text(APP)
    code = (
        f"import app; from kit.running.worker import containers; state = []; {call}(bytes(500));"
        f"before = containers.count([('state', state)]); [{call}(bytes(500)) for _ in range(300)];"
        "top = containers.grown([('state', state)], before)[0]; print(top.name, top.added, round(top.entry_bytes, -2))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == [
        name,
        "300",
        "500.0",
    ]


def test_reachable_growth_gets_the_budget_and_its_holder_is_named(workload, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    run = investigate(workload("app.TRACES.append(bytes(500))", top="import app"), 4, owner=True)
    leak = finding(run, "leak", lost=False, holder="app.TRACES")
    assert re.search(r"or a buffer of more than [\d,]+ entries", leak.meaning)
    assert run.verdict.horizon["repeats"] > 4 * 1024, "it was followed, in case it is a buffer"


@pytest.mark.parametrize(
    ("code", "full"),
    [
        ({"setup": "return collections.deque(maxlen=10**7)", "step": "state.append(bytes(200))"}, 248e7),
        ({"setup": "import queue\nreturn queue.Queue(10**7)", "step": "state.put(bytes(200))"}, 248e7),
        (
            {"setup": "import functools\nreturn functools.lru_cache(10**6)(lambda i: bytes(2000))", "step": "state(i)"},
            2170e6,
        ),
    ],
    ids=["deque", "queue", "lru_cache"],
)
def test_a_declared_bound_is_a_bounded_cache_of_that_size(workload, code, full):
    run = investigate(workload(**code), 3, {"repeats": 2000, "inputs": 64})
    assert run.verdict == "bounded-cache", run.verdict
    assert run.verdict.findings[0].amount == approx(full, rel=0.1)
    assert run.verdict.findings[0].holder == ("state.queue" if "queue" in code["setup"] else "state")


def test_a_declared_bound_explains_no_more_than_it_can_hold(workload):
    """The list that grows is out of the search's sight. Only an entry that could own memory unseen leaves a doubt."""
    code = {
        "top": "unseen = ctypes.c_void_p(id(held := []))\nctypes.pythonapi.Py_IncRef(unseen)\ndel held",
        "setup": "return collections.deque(maxlen=10**7)",
    }
    step = "state.append({})\nctypes.pythonapi.PyList_Append(unseen, ctypes.py_object(bytes(6000)))"
    plain = investigate(workload(step.format("str(n)"), **code), 3, {"repeats": 2000})
    assert finding(plain, "leak", per="step").amount == approx(6050, rel=0.05)
    assert kit.investigate(workload(step.format("ctypes.c_void_p(n)"), **code), seconds=3).verdict == "inconclusive"


# --- The harness


def test_callers_threads_live_as_long_as_the_load_also_in_the_reproducer(workload, tmp_path):
    path = workload("state.__dict__.setdefault('trace', []).append(bytes(1000))", setup="return threading.local()")
    run = investigate(path, 4, {"repeats": 2000}, callers=3, owner=True)
    assert finding(run, "leak", per="step").owner.startswith("step (workload.py:")
    printed = subprocess.check_output([sys.executable, run.report(tmp_path / "reproducer.py"), path], text=True)
    live = [int(number.replace(",", "")) for number in re.findall(r"live +([\d,]+) B", printed)]
    repeats = int(re.findall(r"([\d,]+) repeats", printed)[-1].replace(",", ""))
    assert (live[-1] - live[0]) / repeats == approx(1064, rel=0.05)


ASYNC = """\
import asyncio
async def setup():
    return asyncio.get_running_loop(), []
async def step(state, i):
    assert asyncio.get_running_loop() is state[0]
    await asyncio.sleep(0)
    {}
"""


@pytest.mark.parametrize(
    ("line", "kind"),
    [("state[1].append(bytes(1000))", "leak"), ("yield state[1].append(bytes(1000))", "leak"), ("bytes(9)", "steady")],
)
def test_async_steps_are_run_to_their_end_on_one_loop(tmp_path, line, kind):
    (tmp_path / "service.py").write_text(ASYNC.format(line))
    assert investigate(tmp_path / "service.py", 3, {"repeats": 500}).verdict == kind


def test_garbage_is_not_called_retention(workload):
    run = investigate(workload("cycle = [b'x' * (1 << 20)]\ncycle.append(cycle)"), 4, {"repeats": 200})
    assert [f.kind for f in run.verdict.findings] == ["bounded-cache"]
    assert "garbage in reference cycles" in run.verdict.findings[0].evidence


@pytest.mark.slow
def test_what_the_count_of_containers_freed_is_not_called_retention(workload):
    path = workload("if n < 3000: state.append(bytes(200))", top="import fastapi, onnx, pandas")
    run = investigate(path, 8, {"repeats": 8000}, lambda run: run.verdict != "steady" or run.recording.main.containers)
    assert run.verdict == "steady" and run.recording.main.containers, run.verdict


# --- True words


def test_the_stated_limit_is_the_weakest_and_says_where_else_a_leak_could_hide(workload):
    run = investigate(workload("time.sleep(0.005)", setup="return b'x' * (20 << 20)"), 4, {"repeats": 100})
    limits, notes = run.verdict.limits, " ".join(run.verdict.notes)
    stated = re.search(r"could have seen is ([\d.]+) KiB a call", run.verdict.reach)
    assert float(stated[1]) * KiB == approx(limits["resident"], rel=0.01) and limits["resident"] > limits["heap"]
    new_inputs = run.verdict.horizon["inputs"] - 32
    assert limits["descriptors"] >= 2 / max(new_inputs, run.verdict.horizon["repeats"]) and limits["descriptors"] > 0
    assert "arena or a pool" in notes and "By the clock" in notes


@pytest.mark.parametrize("is_its_own", [False, True])
def test_another_process_that_it_talks_to_is_named_as_unmeasured(workload, is_its_own):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        threading.Thread(target=lambda: [server.accept()[0].close() for _ in range(5)], daemon=True).start()
        top = "import socket\nown = socket.create_server(('127.0.0.1', 0))"
        address = "own.getsockname()" if is_its_own else f"('127.0.0.1', {port})"
        run = investigate(workload(f"if n <= 5: socket.create_connection({address}).close()", top=top), 3)
    assert (f"on port {port}. That process went unmeasured" in " ".join(run.verdict.notes)) == (not is_its_own)


def test_a_private_pool_is_pointed_to(workload):
    setup = "pool = mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE)\npool.write(bytes(100 << 20))\nreturn pool"
    assert "library's own allocator" in " ".join(investigate(workload(setup=setup), 4).verdict.notes)


def test_address_space_is_not_projected_as_memory(workload):
    path = workload("state.append(mmap.mmap(-1, 1 << 20))")
    limit = with_a_verdict(lambda seconds: kit.memory_limit(path, given="1GiB", seconds=seconds), 3)
    assert finding(limit.run, "leak", resource="mappings").amount == approx(MiB)
    assert limit.reached_after is None or limit.reached_after > 1_000_000
    assert limit.bytes < 1024 * MiB, limit


@pytest.mark.slow
def test_guessed_shapes_bound_nothing(tmp_path):
    options = {"backend": "openvino", "shapes": "batch_size=1", "given": "8GiB"}
    limit = with_a_verdict(lambda seconds: kit.memory_limit("demo:transformer", seconds=seconds, **options), 12)
    assert limit.run.verdict == "growing-cache" and "sequence_length=8..64" in limit.run.verdict.findings[0].evidence
    assert "sequence_length=8..64" in limit.explanation and "for them alone" in limit.explanation
    assert limit.bytes and "is enough" not in limit.explanation


@pytest.mark.integration
def test_small_inputs_of_many_sizes_are_not_taken_for_a_cache(tmp_path):
    """numpy keeps the buffers of the kit's own inputs. The twin shows that a runtime's cache as small is still seen."""
    options = {"backend": "onnxruntime", "settings": {"enable_mem_pattern": False}}
    assert investigate("demo:transformer", 6, {"shapes": 228}, **options).verdict == "steady"
    assert (
        investigate(dense(tmp_path / "m.onnx", 2, 50), 4, {"shapes": 16}, backend="onnxruntime").verdict
        == "growing-cache"
    )


@pytest.mark.integration
def test_a_guess_that_is_too_large_starts_from_the_smallest_shape(tmp_path):
    """Each image is blown up 400 times, which at the largest guess is far past the cap."""
    image = ("x", "float32", ["batch_size", 3, "height", "width"])
    nodes = [("Tile", ["x", "times"], "wide"), ("ReduceSum", ["wide"], "y")]
    model = save_model(tmp_path / "m.onnx", nodes, [image], [("y", "float32", [1, 1, 1, 1])], {"times": [1, 400, 1, 1]})
    run = investigate(model, 10, backend="onnxruntime", max_memory="400MiB")
    assert run.steps["shape"][0] == "batch_size=1 height=64 width=64"
    assert run.info["end"]["how"] == "finished" and "too large, so none larger than" in " ".join(run.verdict.notes)


@pytest.mark.integration
def test_a_schedule_that_repeats_its_shapes_has_not_so_many_new_inputs(tmp_path):
    options = {"shapes": "batch_size=1,2 sequence_length=8..16", "schedule": "ramp", "seconds": 10}
    run = investigate("demo:transformer", needs={"shapes": 18}, **options)
    run.recording.main.readings[:] = [r for r in run.recording.main.readings if r.phase != "new inputs"]
    run.recording.main.censuses.clear()
    verdict = kit.Run(run.recording, run.path).verdict
    cache = next(found for found in verdict.findings if found.kind.endswith("cache"))
    assert "shapes" in cache.evidence and "new input" not in cache.evidence.partition(",")[0], verdict


# --- Owners


def test_each_finding_gets_its_own_owner(workload):
    path = workload("state.append(mmap.mmap(-1, 8192))\nmalloc(3000)")
    run = investigate(path, 4, {"repeats": 200, "loads": 1}, owner=True)
    lines = path.read_text().splitlines()
    for resource, words in (("heap", "malloc(3000)"), ("mappings", "mmap.mmap")):
        owner = finding(run, "leak", resource=resource, per="step").stacks[0]["python"]
        assert words in lines[int(owner.rstrip(")").rpartition(":")[2]) - 1]


@pytest.mark.slow
def test_the_kits_own_frames_are_never_owners(tmp_path):
    model = dense(tmp_path / "m.onnx", 2, 50)
    shapes = "n=1..20000"  # so many that a fast machine does not run out of them, which would bound the cache
    run = investigate(model, 8, {"shapes": 200}, backend="onnxruntime", shapes=shapes, owner=True)
    stacks = finding(run, "growing-cache", resource="heap").stacks
    assert stacks and not re.search(r"\((onnxruntime|steps|workloads|arrays|commands)\.py", str(stacks))


def test_a_search_that_cannot_find_an_owner_says_why(workload):
    leak = finding(investigate(workload("n % 8 or os.dup(0)"), 3, owner=True), "leak", per="step")
    assert leak.owner is None and "found no owner: it can trace only the heap" in leak.meaning


def test_a_missing_memray_is_reported_before_the_run(workload, tmp_path):
    uv("venv", "--no-project", "--python", sys.executable, tmp_path / "bare")
    done = cli("run", workload(), "--owner", "--python", tmp_path / "bare", "--out", tmp_path / "r")
    assert done.returncode == 2 and "needs memray" in done.stderr and not (tmp_path / "r").exists()


def test_a_pool_that_fills_with_the_steps_of_each_load_is_no_leak_per_load():
    """Recorded from Arrow's allocator, which took 46 MiB a step, and gave it back by itself near 4 GiB."""
    verdict = kit.load(ROOT / "tests" / "recordings" / "own-pool.recording").verdict
    assert verdict == "inconclusive" and "own allocator" in str(verdict)


def test_lost_blocks_that_hide_each_other_are_sized_in_full(workload):
    """Each points to the one before. A pointer into each chain of eight stays, so the census sees only two."""
    step = """\
time.sleep(0.01)
block = malloc(120)
word = ctypes.c_uint64.from_address(block + 16)
word.value = state[0] if n % 8 else 0
state[0] = block
if n % 8 == 5: hiding[n // 8] = block"""
    path = workload(step, setup="return [0]", top="hiding = (ctypes.c_uint64 * 100_000)()")
    leak = finding(judged(path, "lost on slow steps"), "leak", per="step", lost=True)
    assert leak.amount == approx(120, rel=0.15)
    assert leak.low <= 120 + 16 and leak.high >= 120, "malloc may hand out 16 B more"


def test_a_tooth_of_a_saw_that_a_short_phase_fits_inside_is_neither_leak_nor_cache():
    """Recorded from a step that loses 104 B and keeps 50 kB, in a list that is emptied every 333 steps."""
    verdict = kit.load(ROOT / "tests" / "recordings" / "lost-under-a-sawtooth.recording").verdict
    assert [(f.kind, f.resource) for f in verdict.findings if f.per] == [("leak", "heap")]


def test_a_creep_of_rss_that_no_trim_has_tested_is_no_growing_cache():
    """Recorded from a healthy model on a busy machine. Ever larger batches of steps touch more of malloc's pages."""
    verdict = kit.load(ROOT / "tests" / "recordings" / "creep.recording").verdict
    assert [f.kind for f in verdict.findings] == ["inconclusive"] and "whether a trim" in verdict.findings[0].evidence


def test_the_limit_on_descriptors_is_no_finer_than_the_inputs_that_were_tried():
    """Recorded from a workload that loses one on every 119th input, on a machine so busy that only 112 were tried."""
    verdict = kit.load(ROOT / "tests" / "recordings" / "few-inputs.recording").verdict
    assert verdict.limits["descriptors"] > 1 / 119


def test_losses_in_a_recheck_of_the_worst_inputs_are_sized_for_all_inputs():
    """Recorded from a step that loses 40 kB on one input in 100. The recheck had one in 65. Its steps are cut down."""
    run = kit.load(ROOT / "tests" / "recordings" / "rare-loss.recording")
    assert finding(run, "leak", lost=True).amount == approx(400, rel=0.05)


def test_a_full_ring_of_disguised_pointers_that_outlives_teardown_is_no_leak():
    """Recorded from a ring of 1,022, of which stale pointers hid a few more or less at each census."""
    assert kit.load(ROOT / "tests" / "recordings" / "full-ring.recording").verdict == "bounded-cache"


@pytest.mark.parametrize("name", ["small-ring", "uncovered-ring", "wavering-ring"])
def test_a_full_ring_of_which_more_and_more_looks_lost_is_not_accused(name):
    """Recorded from rings of addresses kept as text, beside a growing dict. Their steps are cut down."""
    verdict = kit.load(ROOT / "tests" / "recordings" / f"{name}.recording").verdict
    assert verdict == "inconclusive" and "leak" not in [found.kind for found in verdict.findings]


@pytest.mark.parametrize("name", ["lost-beside-a-ring", "lost-under-a-drain"])
def test_losses_are_a_leak_though_other_blocks_of_their_size_are_freed(name):
    """Recorded from steps that lose a block on each new input. Their steps are cut down."""
    assert finding(kit.load(ROOT / "tests" / "recordings" / f"{name}.recording"), "leak", per="input").lost


def test_losses_that_stale_pointers_hide_at_one_census_are_still_a_leak():
    """Recorded from a step that loses 2,008 B on each new input. One census saw fewer than the one before."""
    run = kit.load(ROOT / "tests" / "recordings" / "hidden-for-a-while.recording")
    assert finding(run, "leak", per="input", lost=True).amount == approx(2008, rel=0.15)


def test_the_range_of_a_short_rise_takes_in_what_the_census_counted():
    """Recorded from a step that loses 40 B. Each of its three laps added 16 B besides."""
    leak = finding(kit.load(ROOT / "tests" / "recordings" / "three-laps.recording"), "leak", per="step")
    assert leak.low <= 40 <= leak.high < 42
