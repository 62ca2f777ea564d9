"""What a maintainer asks for: a short text for the bug tracker, and a script that runs without the kit."""

from __future__ import annotations

import inspect
import pprint
import re
import textwrap
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..runners import BACKENDS
from ..units import size
from ..worker import arrays
from . import terminal

if TYPE_CHECKING:
    from ..run import Run

VALGRIND = (
    "PYTHONMALLOC=malloc valgrind --leak-check=full --show-leak-kinds=all --num-callers=30 "
    "--log-file=valgrind.log python reproducer.py {path} 3"
)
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


ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 10
LAP = {lap}
{loop}'''
LOOPS = {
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
    recording, lead = run._recording, next(iter(run.verdict.findings), None)
    plan, main = recording.plan, recording.main
    per = lead.per if lead and lead.per else "input" if lead and lead.kind == "bounded-cache" else "step"
    phase = "recheck" if lead and lead.phase == "recheck" else "replay"
    lap = [int(i) for i in main.phases.get(phase, {}).get("lap") or dict.fromkeys(main.column("input")[:32])]
    if not lap:
        raise InputError("The run ended before its first step, so there is nothing to reproduce.")
    firsts = main.column("input")[main.column("sighting") == 0]
    new = [int(i) for i in dict.fromkeys(firsts) if i not in lap and (i in main.items or not main.items)][:200]
    settings, env = (
        dict(plan["settings"]),
        {"PYTHONMALLOC": "malloc", "ORT_DISABLE_TELEMETRY": "1", **recording.request.env},
    )
    backend = BACKENDS.get(plan.get("backend", ""))
    if backend and backend.caches_off and lead and lead.phase == "control":
        settings, env = settings | dict(backend.caches_off.settings), env | dict(backend.caches_off.env)

    def items(inputs: list[int]) -> str:
        return _literal([main.items[i] for i in inputs if i in main.items] if backend else inputs)

    laps = max(1, min(int(run.verdict.horizon["repeats"]), 20_000) // 10 // len(lap))
    return SCRIPT.format(
        what={"step": "the same inputs repeat", "load": "a model is loaded again and again"}.get(
            per, "new inputs come"
        ),
        argument="MODEL" if backend else "WORKLOAD.py",
        env=_literal(env),
        workload=_model_workload(run, settings) if backend else FILE_WORKLOAD,
        after_step="\n        trim()" if settings.get("trim") else "",
        lap=items(lap),
        loop=LOOPS[per].format(laps=laps, new=items(new) if per == "input" else ""),
    )


def _model_workload(run: Run, settings: dict[str, Any]) -> str:
    plan = run._recording.plan
    backend = BACKENDS[plan["backend"]]
    classes = [cls for cls in reversed(backend.runner.__mro__) if cls is not object]
    needed = [arrays.make_feeds, *backend.helpers, *classes]
    inputs = [{key: value for key, value in spec.items() if key not in ("why", "dims")} for spec in plan["inputs"]]
    for spec in inputs:
        if spec["kind"] == "images":  # they are not the reader's to have, so noise stands in for them
            spec.update(kind="uniform", args=[0, 1 if "float" in spec["dtype"] else 255])
    return MODEL_WORKLOAD.format(
        sources="\n\n".join(map(inspect.getsource, needed)),
        model=_literal({"inputs": inputs, "outputs": plan["outputs"]}),
        settings=_literal({name: value for name, value in settings.items() if name in backend.settings}),
        runner=backend.runner.__name__,
        seed=int(run._recording.request.seed),
    )


def _literal(value: object) -> str:
    return textwrap.indent(pprint.pformat(value, width=110, compact=True, sort_dicts=False), "    ").lstrip()


def _fenced(text: str, language: str = "") -> str:
    """A code block that nothing inside it can close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def bug_report(run: Run) -> str:
    info, main = run.info, run._recording.main
    rows = ["| Phase | Steps | Allocated | Freed | Difference | RSS at its end |", "|---|--:|--:|--:|--:|--:|"]
    ends = {reading["phase"]: reading for reading in main.readings}
    for (_, before), (phase, after) in zip(ends.items(), list(ends.items())[1:], strict=False):
        added = [after[name] - before[name] if name in after else None for name in ("allocated", "freed", "live")]
        cells = ["not measured" if amount is None else f"{amount:,} B" for amount in added]
        name = re.sub(r"[^a-z ]", "", phase)
        rows.append(f"| {name} | {after['step'] - before['step']:,} | {' | '.join(cells)} | {size(after['rss'])} |")
    facts = "\n".join(f"{name}: {value}" for name, value in terminal.environment(info).items())
    backend = BACKENDS.get(info["plan"].get("backend", ""))
    argument = "WORKLOAD.py" if backend is None else "MODEL"
    needs = "numpy, psutil 7.2 or later, and the runtime"
    if backend and backend.convert and PurePath(info["request"]["target"]).suffix != backend.suffixes[-1]:
        needs += f", and the model converted to {backend.suffixes[-1]}"
    return "\n\n".join(
        [
            f"## Memory report: {run.verdict.kind}",
            _fenced("\n".join([terminal.title(info), *terminal.plan_lines(info["plan"]), "", str(run.verdict)])),
            "### Allocated and freed",
            "Counted at malloc and free, so these do not depend on what the allocator keeps resident. "
            "They include making the inputs and measuring, which is all freed again.",
            "\n".join(rows),
            "### Environment",
            _fenced(facts),
            "### To reproduce",
            f"Save the script as `reproducer.py`, and run `python reproducer.py {argument}`. It needs {needs}.",
            f"<details><summary>reproducer.py</summary>\n\n{_fenced(reproducer(run), 'python')}\n\n</details>",
            "Under Valgrind:",
            _fenced(VALGRIND.format(path=argument), "sh"),
            "With Leak or Cache:",
            _fenced(run.command, "sh") + "\n",
        ]
    )
