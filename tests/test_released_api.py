"""Programs that follow the released docs keep working: each name, argument and flag that they show is used."""

import inspect
import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, cli, cli_json, dense, with_a_verdict

import kit
from kit.frontends.cli import main
from kit.frontends.cli.arguments import parser

SAMPLE = ROOT / "tests" / "samples" / "version-1.recording"
NAMES = "Finding InputError Run Verdict assert_no_leak bisect compare investigate load memory_limit remedies workbench"
# The parameters that can be given by position, and then the named ones with their defaults.
SIGNATURES = {
    "investigate": (["target"], {"out": None, "overwrite": False, "progress": None, "stop": None}),
    "load": (["path"], {}),
    "assert_no_leak": (["target"], {"fail_on": "growing-cache"}),
    "workbench": (["target"], {"target": "demo:convnet"}),
    "compare": (
        ["target", "variants"],
        {"repeats": 3, "verdicts": True, "executor": None, "files": (), "out": None, "progress": None},
    ),
    "remedies": (["target"], {"repeats": 3, "executor": None, "out": None, "progress": None}),
    "memory_limit": (["target"], {"given": None, "executor": None, "out": None, "progress": None}),
    "bisect": (["target", "package", "first", "last"], {"out": None, "progress": None}),
}
FINDING = (
    "kind resource per amount low high evidence meaning owner stacks freed_by_teardown needs_shape_change held_by phase"
)
VERDICT_JSON = {"verdict", "findings", "horizon", "smallest_leak", "notes"}
INFO = {"kit", "created", "request", "plan", "machine", "python", "versions", "heap_sampler", "gpu", "end"}
PANELS = "cumulative gap per-step rss gpu replay shapes time account loads"

REQUEST = (
    "T --backend b --shapes s --schedule s --values v --samples s --python p --max-memory 1G --set a=b --env a=b "
    "--feed a=b --with w --seconds 1.5 --steps 1 --callers 1 --seed 1 --owner --schedule-only"
)
OUTPUT = "--json --plot p.png --force"
COMMANDS = [
    f"run {REQUEST} {OUTPUT} --fail-on leak --out o",
    f"show F {OUTPUT} --fail-on leak",
    "report F --out a.md --out b.py --force",
    f"repeat F --yes --target T --out o {OUTPUT} --fail-on leak",
    f"remedies {REQUEST} {OUTPUT} --repeats 2 --out o --dask d",
    f"compare {REQUEST} {OUTPUT} --repeats 2 --out o --dask d --vary a=b --vary c=d",
    f"limit {REQUEST} --given 1G --out o --json",
    f"bisect {REQUEST} --package p --from 1 --to 2 --out o --json",
    "notebooks F",
    "doctor --python p",
]


def test_the_names():
    assert set(NAMES.split()) <= set(kit.__all__) <= set(dir(kit))
    assert issubclass(kit.InputError, ValueError) and kit.__version__


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_functions_parameters(name):
    positional, defaults = SIGNATURES[name]
    parameters = inspect.signature(getattr(kit, name)).parameters
    assert list(parameters)[: len(positional)] == positional
    assert {key: parameters[key].default for key in defaults} == defaults


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.split()[0])
def test_a_commands_flags(line):
    assert parser().parse_args(shlex.split(line)).command == line.split()[0]


def test_the_entry_point_and_its_exit_statuses(capsys):
    crashed = SAMPLE.parent / "released" / "crashed.recording"
    steady = SAMPLE.parent / "released" / "steady.recording"
    assert [main(["show", str(path)]) for path in (steady, SAMPLE, "missing", crashed)] == [0, 1, 2, 3]
    capsys.readouterr()
    main(["show", "missing", "--json"])
    assert json.loads(capsys.readouterr().out).keys() >= {"verdict", "findings", "error"}
    assert cli("--version").stdout.startswith("leak-or-cache ")


def test_findings_and_verdicts():
    verdict = kit.load(SAMPLE).verdict
    lead = verdict.findings[0]
    assert all(hasattr(lead, name) for name in FINDING.split())
    assert lead.stacks[0].keys() >= {"name", "function", "library", "python", "bytes"}
    assert isinstance(lead, kit.Finding) and isinstance(verdict, kit.Verdict)
    assert verdict == verdict.kind == "leak" and verdict.limits and isinstance(verdict.notes, list)
    assert verdict.to_dict().keys() >= VERDICT_JSON
    assert verdict.horizon.keys() >= {"steps", "repeats", "inputs", "shapes", "loads", "seconds"}
    assert f"{lead.kind} {lead.resource} {lead.per} {lead.phase}" == "leak heap step replay"


def test_a_run(tmp_path):
    run = kit.load(SAMPLE)
    assert isinstance(run, kit.Run) and run.path == SAMPLE and run.command.startswith("python -m kit run ")
    assert run.info.keys() >= INFO and run.info["end"].keys() >= {"how", "detail", "seconds", "complete"}
    assert "bytes" in run.account and {"phase", "after", "step", "time", "live", "rss"} <= set(run.readings)
    assert len(run.plot(*PANELS.split()).axes) == 10
    assert run.differences(run).empty
    for overwrite in (False, True):
        assert kit.load(run.save(tmp_path / "copy", overwrite=overwrite)).verdict == run.verdict
        assert "leak" in run.report(tmp_path / "issue.md", overwrite=overwrite).read_text()
    assert cli_json("show", SAMPLE)[1].keys() >= VERDICT_JSON | INFO | {"account", "recording"}
    with pytest.raises(AssertionError):
        kit.assert_no_leak(run, fail_on="leak")


def test_every_option_of_investigate(tmp_path):
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples" / "one.npz", x=np.ones((3, 4), "float32"))
    model, seen = dense(tmp_path / "m.onnx", 4, 1), []
    options = {
        "backend": "onnxruntime",
        "shapes": "n=2..9",
        "schedule": "cycle",
        "steps": 8,
        "values": "same",
        "feeds": {"x": "ones"},
        "settings": {"enable_mem_pattern": False},
        "env": {"MALLOC_ARENA_MAX": "2"},
        "seconds": 120,
        "max_memory": 1 << 30,
        "callers": 2,
        "seed": 5,
        "owner": True,
        "schedule_only": True,
    }
    own = {"out": tmp_path / "r", "overwrite": True, "progress": seen.append, "stop": threading.Event()}
    run = kit.investigate(model, python=None, requirements=[], **own, **options)
    assert run.info["request"] == {"target": str(model), **options} and len(run.steps) == 8
    assert (seen[0].phase, seen[0].seconds, seen[0].steps) == ("preparing", 0, 0)
    assert len(run.repeat(yes=True, steps=3).steps) == 3
    sampled = kit.investigate(model, backend="onnxruntime", samples=tmp_path / "samples", schedule_only=True)
    assert set(sampled.steps["outputs"]) == {"3x4"}


@pytest.mark.integration
def test_the_results_of_the_studies(workload, tmp_path):
    leaking = workload("malloc(100_000)")
    with ThreadPoolExecutor(1) as pool:
        compared = kit.compare(leaking, {"a": {}}, repeats=1, verdicts=False, executor=pool, out=tmp_path / "kept")
    assert (list(compared.runs), compared.judged, compared.errors, compared.interrupted) == (["a"], {}, {}, False)
    assert any((tmp_path / "kept").iterdir()) and compared.plot().axes
    figures = ["resting_rss", "peak_rss", "median_ms", "p95_ms", "first_sight_ms"]
    columns = [name + ending for name in figures for ending in ("", "_spread", "_change")]
    assert set(compared.table) >= {"verdict", "repeats", "steps", "error", *columns}
    assert compared.to_dict().keys() >= {"variants", "interrupted", "recordings"}

    tried = with_a_verdict(lambda seconds: kit.remedies(leaking, seconds=seconds), 4, loads=0)
    assert (tried.run.verdict, tried.comparison, len(tried.table)) == ("leak", None, 0)
    assert tried.to_dict().keys() >= VERDICT_JSON | {"baseline", "remedies", "advice"}

    limit = with_a_verdict(lambda seconds: kit.memory_limit(leaking, given="64GiB", seconds=seconds), 4, loads=0)
    assert (limit.callers, limit.run.verdict) == (1, "leak") and limit.bytes > limit.peak
    assert limit.reached_after > 0 and "no known bound" in limit.explanation
    assert limit.to_dict().keys() >= VERDICT_JSON | {"limit", "peak", "callers", "reached_after", "explanation"}


def test_the_result_of_a_bisection(workload):
    def interrupt(progress):
        raise KeyboardInterrupt

    found = kit.bisect(workload(), "six", "1.15.0", "1.16.0", progress=interrupt)
    assert (found.package, found.first_changed, found.last_unchanged) == ("six", None, None)
    assert (found.runs, found.skipped) == ({}, {}) and "interrupted" in found.explanation
    assert found.to_dict().keys() >= {"first_changed", "last_unchanged", "skipped", "explanation", "verdicts"}


def test_the_workbench():
    bench = kit.workbench("demo:transformer", seconds=4)
    bench.wait()
    assert (bench.runs, bench.result) == ([], None)
