"""Whole experiments on workloads with known answers. Each leak has a twin that does not leak."""

import pytest
from helpers import ROOT, KiB, MiB, cli_json, cli_run, finding, investigate, slow_among
from pytest import approx

import kit

SECONDS = 4
# The longest period or capacity below is 4,000 steps, and a pool holds 12 loads.
ENOUGH = {"repeats": 16_000}
NEEDS = {"gigabytes a second": {"repeats": 16}, "child process": {"repeats": 2000}, "per load": {"loads": 24}}
NEEDS |= {"threads": {"repeats": 2000}, "shared mappings": {"repeats": 2000}, "under a sawtooth": {"repeats": 6000}}
WAITER = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
POOL = "return [mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE), 0]"
CHILD = """\
CODE = "import sys\\nkept = []\\nfor line in sys.stdin:\\n    {}\\n    print(flush=True)"
child = subprocess.Popen([sys.executable, "-c", CODE], stdin=-1, stdout=-1, bufsize=0)
"""
ASK_CHILD = "child.stdin.write(b'\\n')\nchild.stdout.readline()"

# The leak's code, its twin's, and what must be found: resource, per, amount.
PAIRS = {
    "small block": ({"step": "malloc(72)"}, {"step": "free(malloc(72))"}, ("heap", "step", 72)),
    "python object": (
        {"step": "ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(150)))"},
        {"step": "ctypes.py_object(bytes(150))"},
        ("heap", "step", 184),
    ),
    "kept outputs": (
        {"step": "state.append(bytes(4000))"},
        {"step": "state.append(bytes(4000))", "setup": "return collections.deque(maxlen=3000)"},
        ("heap", "step", 4048),
    ),
    "rare": (
        {"step": "if n % 1000 == 0: malloc(100_008)"},
        {"step": "if n == 1000: malloc(100_008)"},
        ("heap", "step", 100),
    ),
    "under a sawtooth": (
        {"step": "malloc(104)\nstate.append(bytes(50_000))\nif len(state) == 333: state.clear()"},
        {"step": "state.append(bytes(50_000))\nif len(state) == 333: state.clear()"},
        ("heap", "step", 104),
    ),
    "collector off": (
        {"step": "cycle = [bytes(1000)]\ncycle.append(cycle)", "top": "import gc; gc.disable()"},
        {"step": "cycle = [bytes(1000)]\ncycle.append(cycle)"},
        ("heap", "step", 1190),
    ),
    "gigabytes a second": (
        {"step": "state.append(b'x' * (24 << 20))"},
        {"step": "state[:] = [b'x' * (24 << 20)]"},
        ("heap", "step", 24 * MiB),
    ),
    "per load": (
        {"setup": "malloc(65_544)"},
        {"setup": "recent.append(bytes(65_544))", "top": "recent = collections.deque(maxlen=12)"},
        ("heap", "load", 65_544),
    ),
    "shared mappings": (
        {"step": "state.append(mmap.mmap(-1, 8192))"},
        {"step": "mmap.mmap(-1, 8192).close()"},
        ("mappings", "step", 8192),
    ),
    "private allocator": (
        {"setup": POOL, "step": "state[0][state[1] : state[1] + 512] = b'x' * 512\nstate[1] += 512"},
        {"setup": POOL, "step": "state[0][state[1] : state[1] + 512] = b'x' * 512\nstate[1] = n % 4000 * 512"},
        ("resident", "step", 512),
    ),
    "child process": (
        {"top": CHILD.format("kept.append(b'x' * 8000 + line.encode())"), "step": ASK_CHILD},
        {"top": CHILD.format("kept = [b'x' * 8000 + line.encode()]"), "step": ASK_CHILD},
        ("heap", "step", 8056),
    ),
    "descriptors": (
        {"step": "if n % 16 == 0: os.dup(0)"},
        {
            "step": "state.append(os.dup(0))\nif len(state) > 40: os.close(state.pop(0))",
            "teardown": "list(map(os.close, state))",
        },
        ("descriptors", "step", 1 / 16),
    ),
    "threads": (
        {"step": f"if n % 50 == 0: {WAITER}"},
        {"step": f"if n % 50 == 0 and n < 300: {WAITER}"},
        ("threads", "step", 1 / 50),
    ),
}
# Only the decision sets these apart, and the simulation and the known answers test that with no clock.
DECISIONS = ["kept outputs", "rare", "under a sawtooth", "per load", "gigabytes a second"]
NAMES = slow_among(PAIRS, DECISIONS)


@pytest.mark.parametrize("name", NAMES)
def test_a_leak_is_found_and_sized(workload, name):
    code, _, (resource, per, amount) = PAIRS[name]
    needs = NEEDS.get(name, ENOUGH) if name in DECISIONS else {"repeats": 2000, "loads": 1}
    verdict = investigate(workload(**code), SECONDS, needs, max_memory="1GiB").verdict
    lead = verdict.findings[0]
    assert (lead.kind, lead.resource, lead.per) == ("leak", resource, per), verdict
    assert lead.amount == approx(amount, rel=0.1)


@pytest.mark.parametrize("name", NAMES)
def test_its_twin_is_cleared(workload, name):
    verdict = investigate(workload(**PAIRS[name][1]), SECONDS, NEEDS.get(name, ENOUGH), max_memory="1GiB").verdict
    assert verdict.kind not in ("leak", "inconclusive", "growing-cache"), verdict


def judged(path, **options):
    return investigate(path, SECONDS, {"repeats": 4000, "inputs": 1000}, **options)


def replayed(path, **options):
    """For a leak on every step, which needs no new inputs."""
    return investigate(path, SECONDS, {"repeats": 2000}, **options)


def test_growing_cache(workload):
    run = judged(workload("state.setdefault(i, bytes(4000))", setup="return {}"))
    assert run.verdict == "growing-cache"
    cache = finding(run, "growing-cache", per="input")
    assert (cache.amount, cache.held_by) == (approx(4100, rel=0.05), "model")


def test_a_cache_that_evicts_is_bounded_and_names_its_holder(workload):
    step = "plans.setdefault(i, bytes(20_000))\nif len(plans) > 500: del plans[next(iter(plans))]"
    run = judged(workload(step, top="plans = {}"))
    assert [f.kind for f in run.verdict.findings] == ["bounded-cache"], "what a cache leaves is no one-time cost"
    assert (run.verdict.findings[0].amount, run.verdict.findings[0].held_by) == (approx(10e6, rel=0.05), "process")


@pytest.mark.slow
def test_new_output_shapes_are_not_repeats(workload):
    """One input, outputs of random length, and a plan for each length: it grows on identical input."""
    step = "length = int(dice.expovariate(1 / 60))\nstate.setdefault(length, bytes(50_000))\n{}return bytes(length)"
    verdict = investigate(workload(step.format(""), setup="return {}"), SECONDS, {"repeats": 40_000}).verdict
    assert verdict.kind in ("bounded-cache", "growing-cache"), verdict
    leak = finding(judged(workload(step.format("malloc(200)\n"), setup="return {}")), "leak")
    assert leak.amount == approx(200, rel=0.1)


def test_retention_and_the_account_of_rss(workload):
    step = """\
if not state:
    blocks = [ctypes.memset(malloc(32768), 1, 32768) for _ in range(2048)]
    state += blocks[::256] + blocks[-1:]
    for block in set(blocks) - set(state): free(block)"""
    run = judged(workload(step, teardown="for block in state: free(block)"))
    assert run.verdict == "allocator-retention"
    assert run.account.loc["freed but resident", "bytes"] == approx(64 * MiB, rel=0.05)


@pytest.mark.parametrize("pins", [True, False])
def test_what_kept_blocks_pin_is_sized_in_a_process_with_pythons_own_allocator(workload, pins):
    """Each large block is a little larger than the last, so it fits no hole. Only the block behind it is kept.

    A hole that the imports left can take one block of a pair, so blocks are made until two are neighbours.
    """
    top = "ctypes.CDLL(None).mallopt(-3, 8 << 20)  # M_MMAP_THRESHOLD"
    step = f"""\
time.sleep(0.001)
size, large = 200_000 + 32 * n, []
while len(large) < 2 or not 0 < large[-1] - large[-2] < size + 4096:
    large.append(malloc(size))
    ctypes.memset(large[-1], 1, 200_000)
if {pins}: ctypes.pythonapi.PyMem_RawRealloc(ctypes.c_void_p(large.pop()), ctypes.c_size_t(72))
for block in large: free(block)"""
    needs, had_time = {"repeats": 300, "loads": 0}, lambda run: run.recording.deployed or not pins
    run = investigate(workload(step, top=top), 5, needs, had_time, max_memory="1GiB")
    retained = [f.amount for f in run.verdict.findings if f.kind == "allocator-retention" and f.per]
    assert retained == [approx(200_000, rel=0.1)] * pins, run.verdict.details
    assert ("of freed memory" in run.verdict.summary) == pins == (run.recording.deployed is not None)


def test_the_account_splits_model_cache_and_leak(workload):
    step = "state[1].setdefault(i % 32, b'c' * (1 << 20))\nctypes.memset(malloc(264), 1, 264)"
    run = replayed(workload(step, setup="return [b'm' * (40 << 20), {}]"))
    parts, loaded = run.account["bytes"], run.readings.query("after == 'loaded'").iloc[0]
    assert parts["loaded model"] == approx(41 * MiB, rel=0.02)
    assert parts["cache"] == approx(31 * MiB, rel=0.05)
    assert parts["leak"] == approx(264 * loaded["step"], rel=0.02)
    growth = loaded["rss"] - run.readings["trimmed_rss"][1]
    assert parts.drop("unexplained").sum() == approx(growth, rel=0.05)


def test_a_first_load_is_one_time_and_an_import_is_not(workload):
    once = judged(workload(setup="kernels[:] = kernels or [b'k' * (40 << 20)]", top="kernels = []"))
    assert once.verdict == "one-time" and once.verdict.findings[0].amount == approx(40 * MiB, rel=0.02)
    imported = judged(workload(top="kernels = b'k' * (40 << 20)"))
    assert imported.verdict == "steady" and "not judged" in imported.verdict.details


def test_too_little_evidence_is_inconclusive_and_says_what_to_do(workload):
    status, answer = cli_json("run", workload("time.sleep(0.6)"), "--seconds", 2)
    assert (status, answer["verdict"]) == (3, "inconclusive")
    assert "--seconds" in answer["findings"][0]["meaning"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ({"step": "malloc(264)"}, "leak"),
        ({"step": "free(malloc(264))"}, "steady"),
        ({"step": "state.setdefault(i, bytes(4000))", "setup": "return {}"}, "growing-cache"),
        ({"step": "state.setdefault(i % 40, bytes(200_000))", "setup": "return {}"}, "bounded-cache"),
    ],
)
def test_without_the_ledger_psutil_still_judges(workload, monkeypatch, code, kind):
    monkeypatch.setenv("LEAK_OR_CACHE_SAMPLERS", "psutil")
    run = (replayed if kind == "leak" else judged)(workload(**code))
    assert run.verdict == kind, run.verdict
    assert run.steps[["allocated", "freed", "live"]].isna().all().all() and run.steps["rss"].gt(0).all()
    assert run.verdict.limits["heap"] >= 32 and "were not measured" in str(run.verdict)


def test_json_and_exit_status(workload, tmp_path):
    status, answer = cli_run(workload("print('{')\nmalloc(264)"), 4, "--out", tmp_path / "r", "--force")
    expected = {"kind": "leak", "resource": "heap", "per": "step", "amount": approx(264, rel=0.02), "owner": None}
    assert (status, answer["verdict"]) == (1, "leak")
    assert {key: answer["findings"][0][key] for key in expected} == expected
    assert cli_json("show", tmp_path / "r") == (status, answer), "the verdict is a function of the recording"


def test_the_regression_gates(workload):
    with pytest.raises(AssertionError, match=r"leak: 26\d B a call(.|\n)*replayed"):
        kit.assert_no_leak(workload("malloc(264)"))
    run = kit.assert_no_leak(judged(workload(f"state.setdefault(i % 8, bytes({512 * KiB}))", setup="return {}")))
    with pytest.raises(AssertionError, match="bounded-cache"):
        kit.assert_no_leak(run, fail_on="bounded-cache")
    statuses = [cli_json("show", run.path, "--fail-on", kind)[0] for kind in ("growing-cache", "bounded-cache", "cash")]
    assert statuses == [0, 1, 2]


def test_early_stairs_under_ever_new_output_shapes_are_no_growing_cache():
    """Piper on OpenVINO with both caches off. Its floor has not moved since the 81st of 247 shapes."""
    assert kit.load(ROOT / "tests" / "samples" / "piper-caches-off.recording").verdict.kind == "bounded-cache"
