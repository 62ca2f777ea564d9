"""A script that shows a run's main finding, and needs nothing of the kit."""

from __future__ import annotations

import inspect
import itertools
import pprint
import textwrap
from collections.abc import Iterable
from typing import Any

from kit.core.errors import InputError
from kit.core.function import is_function
from kit.core.record.header import ModelFacts
from kit.core.record.recording import Process, Recording
from kit.core.record.words import Per, Phase, Role
from kit.core.run import Run
from kit.core.runners.base import Backend, Recipe, Settings
from kit.core.verdict.verdict import Verdict
from kit.running import capacities
from kit.running.inputs.files import suffix_of
from kit.running.native.workloads import SUFFIXES as NATIVE_SUFFIXES
from kit.running.privacy.harmless import HIDDEN
from kit.running.worker import arrays, calling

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
import inspect
import os
import queue
import subprocess
import sys
import threading
import time
from collections import abc
from typing import Any

if len(sys.argv) < 2:
    sys.exit(__doc__)
for name in {needed}:
    if name not in os.environ:
        sys.exit(f"Set {{name}} first. Its value was not recorded.")
# Some of these are read only as a process starts. Without PYTHONMALLOC, small Python objects would not show.
ENV = {{name: os.path.expanduser(value) for name, value in {env}.items()}}
if any(os.environ.get(name, "") != value for name, value in ENV.items()):
    if sys.platform == "win32":
        sys.exit(subprocess.call([sys.executable, *sys.argv], env={{**os.environ, **ENV}}))
    os.execve(sys.executable, [sys.executable, *sys.argv], {{**os.environ, **ENV}})
sys.modules["openvino_telemetry"] = None  # no usage reports

import numpy as np
import psutil


{calling}

{workload}


def trim():
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def report(label):
    collect_garbage()
    clear_type_cache()
    process, live = psutil.Process(), live_by_psutil()
    descriptors = process.num_handles() if sys.platform == "win32" else process.num_fds()
    print(
        f"{{label:>16}}  live {{live:>14,}} B  RSS {{process.memory_info().rss:>14,}} B  "
        f"{{descriptors}} descriptors  {{process.num_threads()}} threads"
    )


def serve(state, inputs):
    for item in inputs:
        step(state, item){after_step}


{work}


ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else {rounds}
LAP = {lap}
{loop}'''
ONE_CALLER = """\
load, unload, work = setup, teardown, serve"""
SEVERAL_CALLERS = """\
def load():
    first = setup()
    return Callers({callers}), [first, *(for_caller(first) for _ in range({callers} - 1))]


def unload(loaded):
    loaded[0].close()
    for state in {{id(state): state for state in reversed(loaded[1])}}.values():
        teardown(state)


def work(loaded, inputs):
    waiting = iter(inputs)
    loaded[0].run([lambda state=state: serve(state, waiting) for state in loaded[1]])"""
OCCASIONS: dict[Per, str] = {
    "step": "the same inputs repeat",
    "load": "a model is loaded again and again",
    "input": "new inputs come",
    "second": "no work is done",
}
LOOPS: dict[Per, str] = {
    "step": """\
LAPS = {laps} if len(sys.argv) == 2 else 1
state = load()
work(state, LAP * 3)
report("warm")
for number in range(1, ROUNDS + 1):
    work(state, LAP * LAPS)
    report(f"{{number * LAPS * len(LAP):,}} repeats")
""",
    "load": """\
for number in range(1, ROUNDS + 1):
    state = load()
    work(state, LAP)
    unload(state)
    del state
    report(f"{{number}} loads")
""",
    "input": """\
NEW = {new}
state = load()
work(state, LAP * 3)
report("warm")
for part in np.array_split(np.arange(len(NEW)), ROUNDS):
    work(state, [NEW[k] for k in part])
    report(f"{{len(part)}} new inputs")
work(state, LAP * 3)
report("repeats")
""",
    "second": """\
state = load()
work(state, LAP * 3)
report("warm")
for number in range(1, ROUNDS + 1):
    time.sleep(1)
    report(f"{{number}} s idle")
""",
}
FILE_WORKLOAD = """\
import runpy

sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[1])))
workload = runpy.run_path(sys.argv[1])
finish = Finisher().finish


def setup():
    state = workload["setup"]()
    return finish(state) if inspect.iscoroutine(state) else state


def for_caller(state):
    return state


def step(state, i):
    finish(workload["step"](state, i))


def teardown(state):
    finish(workload.get("teardown", id)(state))"""
NATIVE_WORKLOAD = """\
library = ctypes.CDLL(os.path.abspath(sys.argv[1]))  # the workload file, built with -shared -fPIC
library.setup.restype = ctypes.c_void_p


def setup():
    return ctypes.c_void_p(library.setup())


def for_caller(state):
    return state


def step(state, i):
    library.step(state, ctypes.c_long(i))


def teardown(state):
    getattr(library, "teardown", id)(state)"""
MODEL_WORKLOAD = """\
{sources}

MODEL = {{"path": sys.argv[1], **{model}}}
SETTINGS = {settings}
for recipe in MODEL["inputs"]:
    if recipe["kind"] in ("array", "samples"):
        recipe["args"] = [os.path.expanduser(path) for path in recipe["args"]]


def setup():
    return {runner}(MODEL, SETTINGS)


def for_caller(runner):
    return getattr(runner, "for_caller", setup)()


def step(runner, item):
    shapes, number = item
    runner.infer(make_feeds(MODEL["inputs"], shapes, number, {seed}))


def teardown(runner):
    getattr(runner, "close", int)()"""


def why_no_reproducer(recording: Recording) -> str | None:
    if is_function(recording.request.target):
        return "A recording does not hold a function's code. For a reproducer, put it in a workload file."
    request = recording.request
    if request.mode != "run" or request.is_of_a_server:
        return "A reproducer script is for a model or a workload file. Here, the program itself is the reproducer."
    return None


def reproducer(run: Run) -> str:
    recording = run.recording
    if why := why_no_reproducer(recording):
        raise InputError(why)
    backend = backend_of(recording)
    per = _loop_to_show(run.verdict)
    lap = _lap(recording.main, run.verdict)
    if not lap:
        raise InputError("The run ended before its first step, so there is nothing to reproduce.")

    settings = dict(recording.plan.settings)
    given = recording.request.env
    env = BASE_ENV | {name: value for name, value in given.items() if HIDDEN not in value}
    needed = [name for name in given if name not in env]
    if _comes_from(Role.CONTROL, run.verdict) and (change := capacities.of_the_control(recording)):
        settings.update(change.settings)
        env.update(change.env)
    helpers: list[Any] = [calling.collect_garbage, calling.clear_type_cache, calling.live_by_psutil]
    workload = FILE_WORKLOAD
    if backend and recording.plan.model:
        workload = _model_workload(backend, recording.plan.model, settings, recording.request.seed)
    elif _is_native(recording):
        workload = NATIVE_WORKLOAD
    else:
        helpers.append(calling.Finisher)
    work = ONE_CALLER
    if recording.request.callers > 1:
        helpers.append(calling.Callers)
        work = SEVERAL_CALLERS.format(callers=int(recording.request.callers))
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
        needed=_literal(needed),
        calling="\n\n".join(map(inspect.getsource, helpers)),
        workload=workload,
        work=work,
        after_step=after_step,
        rounds=ROUNDS,
        lap=_inputs_literal(recording, lap),
        loop=LOOPS[per].format(laps=laps_in_a_round, new=new_inputs),
    )


def argument_name(recording: Recording) -> str:
    """What the script takes on its command line."""
    if backend_of(recording):
        return "MODEL"
    if _is_native(recording):
        return "LIBRARY.so"
    return "WORKLOAD.py"


def _is_native(recording: Recording) -> bool:
    return suffix_of(recording.request.target) in NATIVE_SUFFIXES


def _loop_to_show(verdict: Verdict) -> Per:
    if not verdict.findings:
        return "step"
    lead = verdict.findings[0]
    if lead.per and lead.per in LOOPS:
        return lead.per
    if lead.kind == "bounded-cache":
        return "input"
    return "step"


def _comes_from(source: str, verdict: Verdict) -> bool:
    return bool(verdict.findings) and verdict.findings[0].phase == source


def _lap(process: Process, verdict: Verdict) -> list[int]:
    """The inputs to repeat."""
    phase = Phase.REPLAY
    if _comes_from(Phase.RECHECK, verdict):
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
        return _numbers(inputs)
    items = recording.main.items
    return _literal([[items[i].shapes, items[i].number] for i in inputs if i in items])


def _numbers(inputs: list[int]) -> str:
    """A recheck may have thousands, most of them in a row."""
    parts = []
    for _, run in itertools.groupby(enumerate(inputs), lambda pair: pair[1] - pair[0]):
        numbers = [i for _, i in run]
        parts.append(str(numbers[0]) if len(numbers) == 1 else f"*range({numbers[0]}, {numbers[-1] + 1})")
    return f"[{', '.join(parts)}]"


def _model_workload(backend: Backend, model: ModelFacts, settings: Settings, seed: int) -> str:
    classes = [cls for cls in reversed(backend.runner.__mro__) if cls is not object]
    # `make_feeds` calls `fit_image` only for images, and the script feeds none.
    sources = [inspect.getsource(arrays.make_feeds)]
    sources += [inspect.getsource(cls) for cls in (*backend.helpers, *classes)]
    return MODEL_WORKLOAD.format(
        sources="\n\n".join(sources),
        model=_literal({"inputs": [_portable(recipe) for recipe in model.inputs], "outputs": model.outputs}),
        settings=_literal({name: value for name, value in settings.items() if backend.setting(name)}),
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
