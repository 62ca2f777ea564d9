"""A script that shows a run's main finding, and needs nothing of the kit."""

from __future__ import annotations

import inspect
import pprint
import textwrap
from collections.abc import Iterable
from typing import Any

from ..errors import InputError
from ..record.header import ModelFacts
from ..record.recording import Process, Recording
from ..record.words import Per, Phase
from ..run import Run
from ..runners.base import Backend, Recipe, Settings
from ..verdict.evidence import Source
from ..verdict.findings import Verdict
from ..worker import arrays
from .terminal import backend_of

LONGEST_LAP = 32  # steps that stand in for the lap of a replay that never finished
MOST_NEW_INPUTS = 200  # each is a literal in the script, which has to fit in a bug report
MOST_REPEATS = 20_000  # a maintainer will not wait for more
ROUNDS = 10  # the script's default
LITERAL_WIDTH = 110
BASE_ENV = {"PYTHONMALLOC": "malloc", "ORT_DISABLE_TELEMETRY": "1"}

# Whatever comes from the recording goes in as a Python literal, and never as code or a comment.
SCRIPT = '''\
"""Prints memory while {what}. Usage: python reproducer.py {argument} [ROUNDS]"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import threading
from typing import Any

if len(sys.argv) < 2:
    sys.exit(__doc__)
# Some of these are read only as a process starts. Without PYTHONMALLOC, small Python objects would not show.
ENV = {{name: os.path.expanduser(value) for name, value in {env}.items()}}
if not ENV.items() <= os.environ.items():
    os.execve(sys.executable, [sys.executable, *sys.argv], {{**os.environ, **ENV}})
sys.modules["openvino_telemetry"] = None  # no usage reports

import numpy as np
import psutil


{workload}


def trim():
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def report(label):
    gc.collect()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    process, heap = psutil.Process(), psutil.heap_info()
    print(
        f"{{label:>16}}  live {{heap.heap_used + heap.mmap_used:>14,}} B  RSS {{process.memory_info().rss:>14,}} B  "
        f"{{process.num_fds()}} descriptors  {{process.num_threads()}} threads"
    )


def work(state, inputs):
    for item in inputs:
        step(state, item){after_step}


ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else {rounds}
LAP = {lap}
{loop}'''
OCCASIONS: dict[Per, str] = {
    "step": "the same inputs repeat",
    "load": "a model is loaded again and again",
    "input": "new inputs come",
}
LOOPS: dict[Per, str] = {
    "step": """\
LAPS = {laps} if len(sys.argv) == 2 else 1
state = setup()
work(state, LAP * 3)
report("warm")
for number in range(1, ROUNDS + 1):
    work(state, LAP * LAPS)
    report(f"{{number * LAPS * len(LAP):,}} repeats")
""",
    "load": """\
for number in range(1, ROUNDS + 1):
    state = setup()
    work(state, LAP)
    teardown(state)
    del state
    report(f"{{number}} loads")
""",
    "input": """\
NEW = {new}
state = setup()
work(state, LAP * 3)
report("warm")
for part in np.array_split(np.arange(len(NEW)), ROUNDS):
    work(state, [NEW[k] for k in part])
    report(f"{{len(part)}} new inputs")
work(state, LAP * 3)
report("repeats")
""",
}
FILE_WORKLOAD = """\
import runpy

sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[1])))
workload = runpy.run_path(sys.argv[1])
setup, step, teardown = workload["setup"], workload["step"], workload.get("teardown", id)"""
MODEL_WORKLOAD = """\
{sources}

MODEL = {{"path": sys.argv[1], **{model}}}
SETTINGS = {settings}
for recipe in MODEL["inputs"]:
    if recipe["kind"] in ("array", "samples"):
        recipe["args"] = [os.path.expanduser(path) for path in recipe["args"]]


def setup():
    return {runner}(MODEL, SETTINGS)


def step(runner, item):
    shapes, number = item
    runner.infer(make_feeds(MODEL["inputs"], shapes, number, {seed}))


def teardown(runner):
    getattr(runner, "close", int)()"""


def reproducer(run: Run) -> str:
    recording = run.recording
    backend = backend_of(recording)
    per = _loop_to_show(run.verdict)
    lap = _lap(recording.main, run.verdict)
    if not lap:
        raise InputError("The run ended before its first step, so there is nothing to reproduce.")

    settings = dict(recording.plan.settings)
    env = BASE_ENV | recording.request.env
    if backend and backend.caches_off and _comes_from(Source.CONTROL, run.verdict):
        settings.update(backend.caches_off.settings)
        env.update(backend.caches_off.env)
    workload = FILE_WORKLOAD
    if backend and recording.plan.model:
        workload = _model_workload(backend, recording.plan.model, settings, recording.request.seed)
    after_step = ""
    if settings.get("trim"):
        after_step = "\n        trim()"

    repeats = min(run.verdict.horizon["repeats"], MOST_REPEATS)
    laps_in_a_round = max(1, repeats // ROUNDS // len(lap))
    new_inputs = _inputs_literal(recording, _new_inputs(recording.main, lap))
    return SCRIPT.format(
        what=OCCASIONS[per],
        argument=argument_name(recording),
        env=_literal(env),
        workload=workload,
        after_step=after_step,
        rounds=ROUNDS,
        lap=_inputs_literal(recording, lap),
        loop=LOOPS[per].format(laps=laps_in_a_round, new=new_inputs),
    )


def argument_name(recording: Recording) -> str:
    """What the script takes on its command line."""
    if backend_of(recording):
        return "MODEL"
    return "WORKLOAD.py"


def _loop_to_show(verdict: Verdict) -> Per:
    if not verdict.findings:
        return "step"
    lead = verdict.findings[0]
    if lead.per and lead.per in LOOPS:
        return lead.per
    if lead.kind == "bounded-cache":
        return "input"
    return "step"


def _comes_from(source: Source, verdict: Verdict) -> bool:
    return bool(verdict.findings) and verdict.findings[0].phase == source


def _lap(process: Process, verdict: Verdict) -> list[int]:
    """The inputs to repeat."""
    phase = Phase.REPLAY
    if _comes_from(Source.RECHECK, verdict):
        phase = Phase.RECHECK
    return process.lap(phase) or _distinct(process.inputs[:LONGEST_LAP])


def _new_inputs(process: Process, lap: list[int]) -> list[int]:
    """Those outside the lap that brought a new shape."""
    new = [i for i in _distinct(process.inputs[process.sightings == 0]) if i not in lap]
    if process.items:  # the recording says how to make only the early inputs of a model
        new = [i for i in new if i in process.items]
    return new[:MOST_NEW_INPUTS]


def _distinct(inputs: Iterable[float]) -> list[int]:
    return [int(i) for i in dict.fromkeys(inputs)]


def _inputs_literal(recording: Recording, inputs: list[int]) -> str:
    """As the script's `step` takes them."""
    if backend_of(recording) is None:
        return _literal(inputs)
    items = recording.main.items
    return _literal([[items[i].shapes, items[i].number] for i in inputs if i in items])


def _model_workload(backend: Backend, model: ModelFacts, settings: Settings, seed: int) -> str:
    classes = [cls for cls in reversed(backend.runner.__mro__) if cls is not object]
    # `make_feeds` calls `fit_image` only for images, and the script feeds none.
    sources = [inspect.getsource(arrays.make_feeds)]
    sources += [inspect.getsource(cls) for cls in (*backend.helpers, *classes)]
    return MODEL_WORKLOAD.format(
        sources="\n\n".join(sources),
        model=_literal({"inputs": [_portable(recipe) for recipe in model.inputs], "outputs": model.outputs}),
        settings=_literal({name: value for name, value in settings.items() if name in backend.settings}),
        runner=backend.runner.__name__,
        seed=int(seed),
    )


def _portable(recipe: Recipe) -> dict[str, Any]:
    """What the script needs of a recipe. The user's images are not the reader's to have, so noise stands in."""
    needed = {key: value for key, value in recipe.items() if key not in ("why", "dims")}
    if recipe["kind"] == "images":
        brightest = 1 if "float" in recipe["dtype"] else 255
        needed.update(kind="uniform", args=[0, brightest])
    return needed


def _literal(value: object) -> str:
    text = pprint.pformat(value, width=LITERAL_WIDTH, compact=True, sort_dicts=False)
    return textwrap.indent(text, "    ").lstrip()
