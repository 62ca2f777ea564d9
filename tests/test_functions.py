"""Functions as targets: from a test, from a notebook, and by the cell magic."""

import functools
import gzip
import importlib
import os
import sys
import threading

import pytest
from helpers import finding, investigate, with_a_verdict
from library import KEPT, Service, keeps
from pytest import approx

import kit

pytestmark = pytest.mark.integration

NEEDS = {"loads": 1, "repeats": 500}


def judged(function, **options):
    return investigate(function, 4, NEEDS, **options)


def test_a_function_of_a_module_that_only_the_callers_path_finds():
    leak = finding(judged(keeps), "leak", per="step")
    assert leak.amount == approx(1056, rel=0.05) and leak.holder == "library.KEPT"
    assert not KEPT, "it ran in another process"


@pytest.mark.parametrize(("leaks", "kind"), [(True, "leak"), (False, "steady")])
def test_a_bound_method_on_given_inputs(leaks, kind):
    run = judged(Service(leaks).handle, inputs=["one", "two", "three"])
    assert run.verdict == kind and set(run.steps["input"]) == {0, 1, 2}
    assert ("Held by self.log" in str(run.verdict)) == leaks
    assert "The 3 inputs that you gave ran out" in str(run.verdict.notes)


def test_a_closure_that_caches_its_inputs_and_leaves_nothing_of_itself_in_the_recording(tmp_path):
    seen = {}
    texts = [f"private text {k}" for k in range(3000)]
    run = judged(lambda text: seen.setdefault(text, text * 100), inputs=texts)
    assert run.verdict == "growing-cache" and run.info["request"]["target"] == "function:<lambda>"
    assert not any(word in gzip.decompress(run.path.read_bytes()) for word in (b"private", b"setdefault"))
    with pytest.raises(kit.InputError, match=r"run.repeat\(target=FUNCTION\)"):
        kit.load(run.path).repeat(yes=True)
    assert "kit.investigate(" in run.report(tmp_path / "report.md").read_text()


def test_a_function_without_an_argument_has_no_new_inputs():
    run = judged(lambda: bytes(1000))
    assert run.verdict == "steady" and "no way to ask whether new inputs keep adding" in str(run.verdict.notes)


def test_a_comparison_of_two_functions_gives_both_the_inputs():
    def hold(megabytes, kept=[]):  # noqa: B006
        kept[:] = kept or [b"x" * (megabytes << 20)]

    variants = {"holds": {}, "drops": {"target": lambda megabytes: 1 / (megabytes == 30)}}
    table = kit.compare(hold, variants, inputs=[30], repeats=1, verdicts=False).table
    assert table["resting_rss"]["holds"] - table["resting_rss"]["drops"] == approx(30 << 20, rel=0.2)


@pytest.mark.slow
def test_a_limit_for_a_function():
    limit = with_a_verdict(
        lambda seconds: kit.memory_limit(lambda i: len(b"x" * (40 << 20)), seconds=seconds), 4, loads=1
    )
    assert 40 << 20 < limit.peak < limit.bytes


def test_what_cannot_be_sent_is_named():
    lock, service = threading.Lock(), Service(False)
    service.parts = {"guard": lock}
    cases = [
        (lambda i: lock.locked(), {}, "lock, of type lock"),
        (service.handle, {}, r"self.parts\['guard'\], of type lock"),
        (functools.partial(max, lock), {}, "argument 1 of max"),
        (len, {"inputs": ["a", lock]}, r"inputs\[1\], of type lock"),
        (lambda a, b: 0, {}, "cannot be called with one input"),
        (len, {"inputs": iter("ab")}, "must be a sequence"),
        (len, {"inputs": []}, "is empty"),
        (len, {"shapes": "n=1"}, "drop the shapes option"),
        ("demo:convnet", {"inputs": [1]}, "go with a function"),
    ]
    for target, options, words in cases:
        with pytest.raises(kit.InputError, match=words):
            kit.investigate(target, in_place=False, **options)


def test_in_a_notebook_the_owner_points_into_the_cell(tmp_path):
    import nbformat  # only here, since each worker of the other tests imports this module
    from nbclient import NotebookClient

    cells = [
        "import kit\nTRACES = []",
        "def handle(i):\n    bytes(9000)\n    TRACES.append(bytes(500))",
        "%%leak_or_cache --seconds 5 --owner\nhandle(i)",
        "leak = _.verdict.findings[0]\nprint(leak.kind, leak.owner, leak.holder, len(TRACES))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[0].text == "leak handle (In[2]:3) TRACES 0\n"


@pytest.mark.parametrize("flags", ["--max-peak 1MiB", "--fail-on leak", "--plot a.png", "--json", "--verbose"])
def test_the_magic_refuses_a_flag_that_it_would_not_heed(flags):
    from kit.frontends.lab.magic import run_cell

    with pytest.raises(kit.InputError, match=f"Unrecognized arguments: {flags}"):
        run_cell(None, flags, "pass")


SERVICE = """\
import ctypes, logging, os, threading, time, types
import settings

DEBUG, CONFIG, HOOKS, KEPT, MODEL = False, {"trace": {"keep": 0}}, [], [], None
LOCK, BEGAN, PID, LOG, FILE = threading.Lock(), time.time(), os.getpid(), logging.getLogger("svc"), os.open(__file__, 0)
ADDRESS = ctypes.addressof(BUFFER := ctypes.create_string_buffer(b"own", 1 << 20))

class Engine:
    verbose = False
    def __init__(self): self.lock, self.record = threading.Lock(), False
    def wants_it(self): return self.record or self.verbose

ENGINE = Engine()

def helper(): return False

def handle(i):
    with LOCK:
        assert PID == os.getpid() and BEGAN and ctypes.string_at(ADDRESS) == b"own"
        assert os.pread(FILE, 6, 0) == b"import"
    if DEBUG or CONFIG["trace"]["keep"] or HOOKS or MODEL or ENGINE.wants_it():
        raise LookupError("it saw the change")
    if helper() or settings.KEEP or LOG.level:
        raise LookupError("it saw the change")
"""


@pytest.fixture
def service(tmp_path, monkeypatch):
    (tmp_path / "svc.py").write_text(SERVICE)
    (tmp_path / "settings.py").write_text("KEEP = False")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("svc")
    yield module
    module.LOG.setLevel(0)
    os.close(module.FILE)
    del sys.modules["svc"], sys.modules["settings"]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("pass", None),
        ("svc.DEBUG = True", "svc.DEBUG"),
        ("svc.CONFIG['trace']['keep'] = 5", "svc.CONFIG[...][...]"),
        ("svc.HOOKS.append(print)", "svc.HOOKS"),
        ("svc.ENGINE.record = True", "svc.ENGINE.record"),
        ("svc.Engine.verbose = True", "svc.Engine.verbose"),
        ("svc.helper = lambda: True", "svc.helper"),
        ("svc.settings.KEEP = True", "settings.KEEP"),
        ("svc.LOG.setLevel(10)", "svc.LOG.level"),
    ],
)
def test_the_callers_changes_to_a_module_go_along(service, change, name):
    exec(change, {"svc": service})
    run = kit.investigate(lambda i: service.handle(i), steps=1, schedule_only=True)
    assert ("it saw the change" in run.verdict.said, run.info["end"]["how"] == "finished") == (bool(name), not name)
    assert name is None or name in run.verdict.notes[0]


def test_a_change_that_cannot_go_along_is_named(service):
    service.MODEL = threading.Lock()
    with pytest.raises(kit.InputError, match="svc.MODEL is not as importing svc leaves it"):
        kit.investigate(service.handle, in_place=False)
    in_place = kit.investigate(service.handle, steps=1, schedule_only=True)
    assert "it saw the change" in in_place.verdict.said
