"""A function is measured in the process that has its model: a script's, or a real kernel's."""

import json
import subprocess
import sys
import textwrap

import nbformat
import pytest
from helpers import KiB, MiB, dense
from nbclient import NotebookClient
from pytest import approx

import kit

pytestmark = pytest.mark.integration

PRELUDE = """
import ctypes, gc, json, os, signal, sys, threading, time
import numpy, psutil  # numpy starts threads of its own
import kit

LOCK, KEPT = threading.Lock(), []  # the lock cannot be sent to another process

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
def state():
    me = psutil.Process()
    handles = me.num_fds(), me.num_threads(), len(me.children()), threading.active_count()
    return [*handles, gc.get_freeze_count() > 1000, gc.isenabled(), signal.getsignal(signal.SIGINT).__name__]
"""


def in_a_script(tmp_path, body, call="kit.investigate(step)"):
    """The run, and what the script had in `facts`. It must end as it began."""
    ending = f"""
facts, before = {{}}, state()
try:
    run = {call}
except KeyboardInterrupt as interrupt:
    run, facts["interrupted"] = interrupt.run, True
assert state() == before, (before, state())
print(json.dumps([str(run.path), facts | {{"kept": len(KEPT), "said": run.verdict.said}}]))
"""
    (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(body) + ending)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and not done.stderr, done.stderr
    path, facts = json.loads(done.stdout)
    return kit.load(path), facts


@pytest.mark.parametrize(("keep", "amount"), [("KEPT.append", 208 + 8), ("len", None)])
def test_small_objects_are_counted_even_in_pools_with_room(tmp_path, keep, amount):
    body = f"""
    ROOM = [bytes(170) for _ in range(400_000)][::10]  # so that RSS does not move
    def step(i):
        with LOCK:
            {keep}(bytes(170))
            time.sleep(0.0002)
    """
    run, facts = in_a_script(tmp_path, body)
    assert "measured in place" in run.verdict.summary and facts["kept"] == (len(run.steps) if amount else 0)
    if amount:
        [leak] = run.verdict.findings
        assert (leak.kind, leak.holder, leak.amount) == ("leak", "KEPT", approx(amount, rel=0.1)), run.verdict
    else:
        assert run.verdict == "steady" and "could not ask whether each load" in run.verdict.summary, run.verdict


def test_a_native_leak_has_no_holder_and_is_not_sent_to_an_option_that_cannot_help(tmp_path):
    body = "malloc = ctypes.CDLL(None).malloc\ndef step(i): malloc(2000); time.sleep(0.0002)"
    run, _ = in_a_script(tmp_path, body, "kit.investigate(step, in_place=True)")
    [leak] = run.verdict.findings
    assert (leak.kind, leak.holder, leak.amount) == ("leak", None, approx(2016, rel=0.05)), run.verdict
    assert "workload file" in leak.advice


def test_a_fast_leak_stops_under_a_small_cap_however_large_the_process_is(tmp_path):
    body = "MODEL = b'w' * (600 << 20)\ndef step(i): LOCK and KEPT.append(b'k' * (1 << 20))"
    run, facts = in_a_script(tmp_path, body, "kit.investigate(step, in_place=True)")
    assert run.verdict == "leak" and run.verdict.findings[0].amount == approx(MiB, rel=0.02)
    assert 100 < facts["kept"] <= 257


def test_a_calls_own_peak_may_pass_that_cap(tmp_path):
    body = "def step(i):\n    if i == 5 and not KEPT: KEPT.append(len(b'p' * (500 << 20))); time.sleep(0.1)"
    run, _ = in_a_script(tmp_path, body, "kit.investigate(step, in_place=True)")
    assert run.verdict == "steady" and run.verdict.forecast.peak > 500 * MiB, run.verdict


def test_an_interrupt_keeps_the_result(tmp_path):
    body = """
    def step(i):
        KEPT.append(LOCK and bytes(4000))
        time.sleep(0.0002)
        if len(KEPT) == 2500: os.kill(os.getpid(), signal.SIGINT)
    """
    run, facts = in_a_script(tmp_path, body, "kit.investigate(step, seconds=600)")
    assert facts["interrupted"] and facts["kept"] == 2500 and run.info["end"]["how"] == "interrupted"
    assert run.verdict == "leak" and run.verdict.findings[0].amount == approx(4 * KiB, rel=0.05)


def test_the_callers_event_stops_it_and_callers_and_an_event_loop_leave_no_thread(tmp_path):
    body = """
    stop = threading.Event()
    async def step(text):
        KEPT.append(text)
        if len(KEPT) >= 100: stop.set()
    """
    run, facts = in_a_script(tmp_path, body, "kit.investigate(step, in_place=True, inputs=['a'], callers=2, stop=stop)")
    assert run.info["end"]["how"] == "stopped" and 100 <= facts["kept"] <= 102


def test_a_failure_is_the_runs_and_its_text_is_not_recorded(tmp_path):
    run, facts = in_a_script(tmp_path, "def step(i):\n    if LOCK and i == 7: sys.exit('a secret')")
    assert run.verdict == "inconclusive" and "SystemExit (script.py, line" in run.verdict.summary
    assert "a secret" in facts["said"] and "a secret" not in str(run.verdict) + str(run.info)


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("demo:convnet", {}, "Only a function"),
        (len, {"env": {"A": "b"}}, "`env` needs a fresh process"),
        (len, {"settings": {"trimm": True}}, "Did you mean trim"),
        (len, {"inputs": []}, "is empty"),
        (len, {"out": __file__}, "already exists"),
    ],
)
def test_what_cannot_be_done_in_place_is_refused(target, options, words):
    with pytest.raises(kit.InputError, match=words):
        kit.investigate(target, in_place=True, **options)


def test_in_a_kernel_with_a_loaded_session_the_holder_is_the_notebooks_variable(tmp_path):
    dense(tmp_path / "model.onnx", 256, 2)
    load = """
import kit, numpy as np, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
name, answers = session.get_inputs()[0].name, [0]
class Service:
    def __init__(self, log): self.log = log
    def predict(self, i):
        print("a line of a log, which IPython would keep", i)
        return session.run(None, {name: np.ones((1 + i % 8, 256), np.float32)})[0]
service = Service(answers)
answers"""
    show = (
        "print(_.verdict.kind, [each.holder for each in _.verdict.findings if each.per], 'in place' in str(_.verdict))"
    )
    cells = [
        load,
        "kit.investigate(service.predict)",
        show,
        "%%leak_or_cache\nservice.log.append(service.predict(i))",
        show,
        "%%leak_or_cache --no-in-place\nservice.predict(i)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": tmp_path}}).execute()
    healthy, leaking = (notebook.cells[k].outputs[0].text for k in (2, 4))
    assert (healthy, leaking) == ("steady [] True\n", "leak ['answers'] True\n")
    assert "a line of a log" not in str(notebook.cells[1].outputs)
    assert "cannot be sent to another process" in notebook.cells[5].outputs[-1].evalue


def test_a_scripts_own_lru_cache_is_sent_and_what_cannot_be_unpickled_stays(tmp_path):
    body = """
    import functools
    @functools.lru_cache(maxsize=50)
    def plan(i): return b"p" * 200_000 if i < 1000 else plan(i % 1000)
    def measured():
        run = kit.investigate(lambda i: len(plan(i)), seconds=4)
        gc.collect()  # the folder of a function that was sent, and the helper that removes it, last until then
        return run
    """
    run, _ = in_a_script(tmp_path, body, "measured()")
    assert "in place" not in run.verdict.summary and run.readings["live"].max() - run.readings["live"].min() < 12e6
    body = "class ByName:\n    def __reduce__(self): return 'MODEL'\nMODEL = ByName()"
    run, _ = in_a_script(tmp_path, body, "kit.investigate(lambda i: MODEL and None)")
    assert "in place" in run.verdict.summary
