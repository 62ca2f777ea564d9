import contextlib
import ctypes
import json
import math
import os
import shutil
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

import kit
from kit.core.request import Request
from kit.running.heap.ledgers import SharedLedger
from kit.running.native import build

ROOT = Path(__file__).parent.parent
KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
TO_LOOK_FURTHER = 1 / 3  # of the cap
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CPU_BACKENDS = ["onnxruntime", "openvino", "opencv", "mnn"]
PRELUDE = """\
import collections, ctypes, itertools, mmap, os, random, subprocess, sys, threading, time

malloc, free = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
free.restype, free.argtypes = None, [ctypes.c_void_p]
calls, dice = itertools.count(1), random.Random(0)
"""


def command(*arguments):
    return [sys.executable, "-m", "kit", *map(str, arguments)]


def cli(*arguments, env=None, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command(*arguments), capture_output=True, text=True, env=os.environ | (env or {}), **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    return done.returncode, json.loads(done.stdout)


def with_enough(measure, seconds, needs, has_enough=lambda result: True):
    """Call `measure(seconds)` with ever more seconds, until it has measured enough. It returns a result and its JSON.

    `needs` holds the least repeats, inputs, shapes or loads, and `has_enough` can ask for other measurements. It must
    accept a wrong verdict. A run that asks for more seconds itself gets them too. Any other verdict stands, so a wrong
    one is never tried again.
    """
    longest = 8 * seconds
    while True:
        result, answer = measure(seconds)
        was_cut = "time budget" in json.dumps(answer)
        shortfall = max((least / max(1, answer["horizon"][name]) for name, least in needs.items()), default=0)
        is_short = any(answer["horizon"][name] < least for name, least in needs.items())
        is_advised = any(advice in json.dumps(answer) for advice in ("should settle it", "allow more seconds"))
        asks_for_more = answer["verdict"] == "inconclusive" and is_advised
        if has_enough(result) and not (asks_for_more or (was_cut and is_short)):
            return result
        assert seconds < longest, f"{seconds} s gave {answer}, and the test needs {needs}"
        seconds = min(longest, seconds * min(4, max(2, math.ceil(shortfall))))


def investigate(target, seconds, needs=None, has_enough=lambda run: True, **options):
    """`kit.investigate`, which ends soon after it has its least evidence: 1,024 repeats, 256 inputs and 3 loads.

    `seconds` is only the cap, and it grows on a slow machine. `needs` asks for other counts.
    """

    def measure(seconds):
        with mock.patch.object(Request, "seconds_to_look", seconds * TO_LOOK_FURTHER):
            run = kit.investigate(target, seconds=seconds, **options)
        print(run.path)  # shown if the test fails
        return run, run.verdict.to_dict()

    if options.get("schedule_only"):
        return kit.investigate(target, seconds=seconds, **options)
    return with_enough(measure, seconds, {"loads": 3, **(needs or {})}, has_enough)


def cli_run(target, seconds, *arguments, verb="run", needs=None, **options):
    """The exit status and the JSON of a command that measures, with a budget that grows likewise."""

    def measure(seconds):
        status, answer = cli_json(verb, target, "--seconds", seconds, *arguments, **options)
        return (status, answer), answer

    return with_enough(measure, seconds, needs or {})


def with_a_verdict(study, seconds, run_of=lambda result: result.run, loads=3):
    """`study(seconds)`, with a budget that grows until its whole experiment has the loads of a verdict."""

    def measure(seconds):
        result = study(seconds)
        return result, run_of(result).verdict.to_dict()

    return with_enough(measure, seconds, {"loads": loads})


def watched(what, seconds=4, censuses=6, **options):
    """For longer and longer, until there have been so many censuses. The verdict plays no part in that."""
    for longer in (1, 2, 4, 8):
        run = kit.watch(what, seconds=longer * seconds, **options)
        assert "No census was made" not in str(run.verdict.notes), run.verdict
        if len(run.recording.main.censuses) >= censuses:
            print(run.path)
            return run
    pytest.fail(f"Too few censuses: {run.verdict}")


def finding(run, kind, **facts):
    """The one finding of this kind with these facts."""
    found = [f for f in run.verdict.findings if f.kind == kind and facts.items() <= vars(f).items()]
    assert len(found) == 1, run.verdict
    return found[0]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def compile_c(source, library, *flags):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O1", "-x", "c", "-", "-o", library, *flags], input=source.encode(), check=True
    )
    return library


def compiled(folder, name, *arguments):
    subprocess.run(["cc", "-O1", "-fno-builtin", "-pthread", *arguments, "-o", folder / name], check=True)
    return folder / name


def let_anyone_trace():
    """Where only ancestors may, this lets the kit's debugger do so."""
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)


@contextlib.contextmanager
def running(*words, **env):
    """The process, and the words of the first line that it prints."""
    with subprocess.Popen(words, stdin=-1, stdout=-1, env=os.environ | env, preexec_fn=let_anyone_trace) as process:
        try:
            yield process, process.stdout.readline().decode().split()
        finally:
            process.kill()


@contextlib.contextmanager
def under_the_ledger(*words, library=None):
    """Likewise, and its ledger."""
    shared = SharedLedger(library or build.ledger())
    with contextlib.closing(shared.scratch), running(*words, **shared.variables({})) as (process, first_line):
        ledger = shared.open_in(process.pid)
        with contextlib.closing(ledger):
            yield process, first_line, ledger


def needs(thing, what):
    """Skip for want of something that `.ci/run` provides; in CI its absence is a failure."""
    if not thing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return thing


def other_python(version):
    candidates = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    working = (c for c in candidates if c and subprocess.run([c, "-V"], capture_output=True).returncode == 0)
    return next(working, None) or pytest.skip(f"Python {version} is not installed")


def uv(*arguments, **options):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True, **options)


def save_model(path, nodes, inputs, outputs, weights=None, opset=13, **options):
    """Nodes are (operator, inputs, output, attributes), and values are (name, dtype, dims)."""

    def value(name, dtype, dims):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)

    graph = helper.make_graph(
        [helper.make_node(kind, ins, [out], **dict(*more)) for kind, ins, out, *more in nodes],
        "test",
        [value(*spec) for spec in inputs],
        [value(*spec) for spec in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (weights or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7), path, **options)
    return path


def passthrough(path, *inputs):
    """A model that hands each of these inputs back."""
    nodes = [("Identity", [name], f"out{k}") for k, (name, _, _) in enumerate(inputs)]
    return save_model(path, nodes, inputs, [(f"out{k}", dtype, dims) for k, (_, dtype, dims) in enumerate(inputs)])


def dense(path, width, layers):
    """x[n, width] through some layers of MatMul and Tanh."""
    nodes, weights, last = [], {}, "x"
    for k in range(layers):
        weights[f"w{k}"] = np.random.default_rng(k).standard_normal((width, width), "float32")
        nodes += [("MatMul", [last, f"w{k}"], f"m{k}"), ("Tanh", [f"m{k}"], last := f"t{k}")]
    return save_model(path, nodes, [("x", "float32", ["n", width])], [(last, "float32", ["n", width])], weights)


HOSTILE = "<script>alert(1)</script> \"'$\\frac{$ ```"


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.sources, self.text = set(), [], ""
        self.alts = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.alts += [value for name, value in attributes if name == "alt"]

    def handle_data(self, data):
        self.text += data


def slow_among(names, slow):
    """Parameters, of which those in `slow` are left to `make test-slow`."""
    assert set(slow) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]
