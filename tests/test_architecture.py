"""The layers import only downwards, and the seams between them can be used."""

import ast
import graphlib
import os
import re
import subprocess
import sys
import time
import tomllib

import psutil
import pytest
from helpers import ROOT, finding, investigate
from pytest import approx

import kit
from kit.core import lazy
from kit.core.evidence.series import SECONDS, Series
from kit.core.gpu import has_nvml
from kit.core.record import gauges
from kit.core.record.entries import ProcessStart, Reading, Steps
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Mark, Phase
from kit.core.runners import BACKENDS
from kit.core.samplers import outside
from kit.core.samplers.tree import Tree
from kit.core.target_kinds import TARGETS, TargetKind
from kit.frontends.cli.statuses import WRONG_INPUT
from kit.running.process_subject import ProcessSubject
from kit.running.targets.base import Target

KIT = ROOT / "kit"
MODULES = {".".join(path.relative_to(KIT).with_suffix("").parts): path for path in KIT.rglob("*.py")}
LAYERS = {"core": 0, "running": 1, "extensions": 2, "frontends": 3, "teaching": 3}
# These methods import what they need when they are called, and so does the package's own __init__.py.
CONVENIENCES = {"core.run": {"report", "repeat", "differences"}, "core.verdict.verdict": {"_repr_html_"}}
# The only modules that may name a higher layer, as text for a lazy table.
LAZY_TABLES = {"core.target_kinds", "core.runners.__init__", "running.worker.commands", "core.gpu"}
PYTHON_39 = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]


def nodes_of(name):
    """All of a module's syntax, but for the bodies of its convenience methods."""
    tree = ast.parse(MODULES[name].read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name in CONVENIENCES.get(name, ()):
            node.body = []
    return list(ast.walk(tree))


def paths_in(node, name):
    """The full dotted paths of all that a statement imports."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    package = ["kit", *name.split(".")[: -node.level]] if node.level else []
    return [".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names]


def module_at(path):
    """The kit's module that a path such as `kit.core.run.Run` lies in."""
    parts = path.split(".")[1:]
    places = (parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"])
    return next(".".join(place) for place in places if ".".join(place) in MODULES)


def imports_of(name):
    """The kit's modules that one imports, wherever in it the statement stands."""
    paths = [path for node in nodes_of(name) for path in paths_in(node, name)]
    return {module_at(path) for path in paths if path.startswith("kit.")} - {"__init__"}


def homes_in(name):
    """The texts that a lazy table could load, such as `.core.runners.mnn:BACKEND`."""
    texts = [node.value for node in nodes_of(name) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return [text for text in texts if re.fullmatch(rf"(kit)?\.({'|'.join(LAYERS)})\.[\w.:]+", text)]


def layer_of(name):
    return LAYERS[name.split(".")[0]]


IMPORTS = {name: imports_of(name) for name in MODULES if name not in ("__init__", "__main__")}


def test_no_circle_of_imports_hides_behind_a_lazy_one():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_no_module_imports_a_higher_layer():
    upwards = [(name, other) for name in IMPORTS for other in IMPORTS[name] if layer_of(other) > layer_of(name)]
    assert not upwards


def test_no_lower_layer_goes_round_by_the_packages_own_names():
    public = {"kit", *(f"kit.{name}" for name in kit.__all__)}
    for name in IMPORTS:
        if layer_of(name) < LAYERS["frontends"]:
            assert public.isdisjoint(path for node in nodes_of(name) for path in paths_in(node, name)), name


def test_only_the_lazy_tables_name_a_module_and_each_of_their_rows_loads():
    assert {name for name in IMPORTS if homes_in(name)} == LAZY_TABLES
    for name in LAZY_TABLES:
        for home in homes_in(name):
            lazy.load(home)
    assert [backend.name for backend in BACKENDS.values()] == list(BACKENDS)


def is_held_to_python_39(name):
    path = MODULES[name].relative_to(ROOT).as_posix()
    patterns = [re.escape(each).replace(r"\*", ".*").replace(",", "|") for each in PYTHON_39]
    return any(re.fullmatch(pattern.replace(r"\{", "(").replace(r"\}", ")"), path) for pattern in patterns)


def test_code_for_the_worker_imports_only_such_code_and_never_by_the_kits_name():
    for name in filter(is_held_to_python_39, IMPORTS):
        assert all(map(is_held_to_python_39, IMPORTS[name])), name
        assert not re.search(r"^\s*(from|import) kit\b", MODULES[name].read_text(), re.MULTILINE), name


def imported_by(*arguments, folder):
    """The kit's modules that a fresh Python imports, and those that its workers do."""
    # An audit hook would miss importlib.import_module, and a finder hears of every import.
    (folder / "sitecustomize.py").write_text(f"""
import sys
class Listener:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.startswith(("kit.", "_leak_or_cache.")):
            with open({str(folder / "imported")!r}, "a") as file:
                print(name, file=file)
sys.meta_path.insert(0, Listener)
""")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    done = subprocess.run([sys.executable, *arguments], env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode != WRONG_INPUT and "Traceback" not in done.stderr, done.stderr
    return set((folder / "imported").read_text().split())


def test_judging_and_plotting_a_recording_imports_only_a_part_of_the_core(tmp_path):
    recording = ROOT / "tests" / "samples" / "released" / "piper.recording"
    code = "import kit, sys; run = kit.load(sys.argv[1]); run.verdict; run.plot()"
    imported = imported_by("-c", code, recording, folder=tmp_path)
    assert {"kit.core.verdict.judge", "kit.core.plots.plots"} <= imported
    assert {name.split(".")[1] for name in imported} == {"core"}
    assert not [name for name in imported if name.startswith("kit.core.protocol")]
    assert {name for name in imported if name.startswith("kit.core.runners.")} <= {"kit.core.runners.base"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import kit; kit.investigate('demo:convnet', seconds=2).verdict"],
        ["-m", "kit", "run", "demo:convnet", "--seconds", "2"],
    ],
    ids=["library", "command"],
)
def test_a_model_on_the_cpu_imports_no_extension(tmp_path, arguments):
    imported = imported_by(*arguments, folder=tmp_path)
    assert {"kit.core.protocol.driver", "_leak_or_cache.core.runners.openvino"} <= imported
    # Where NVML is present, the kit's own process caps the GPU's memory for any target.
    allowed = {"kit.extensions", *(f"kit.extensions.gpu{part}" for part in ("", ".cap", ".nvml"))}
    assert {name for name in imported if ".extensions" in name} <= (allowed if has_nvml() else set())


def test_a_module_keeps_out_of_the_private_parts_of_others():
    def private_attributes(path):
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)]
        return [node for node in nodes if node.attr.startswith("_") and not node.attr.endswith("_")]

    def names_of_its_own(path):
        defined = set(re.findall(r"def (_\w+)", path.read_text()))
        return defined | {node.attr for node in private_attributes(path) if isinstance(node.ctx, ast.Store)}

    ours = set().union(*map(names_of_its_own, MODULES.values()))
    for name, path in MODULES.items():
        used = {node.attr for node in private_attributes(path)}
        classes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ClassDef)]
        bases = {ast.unparse(base) for node in classes for base in node.bases}
        parents = [other for other in MODULES.values() if any(f"class {base}" in other.read_text() for base in bases)]
        assert used & ours <= names_of_its_own(path).union(*map(names_of_its_own, parents)), name


class Echo(ProcessSubject):
    """Another program, which takes a line for each step, and can be neither trimmed nor loaded again."""

    abilities = (Ability.REPLAY, Ability.NEW_INPUTS)

    def __init__(self, path, budget):
        self.program = subprocess.Popen([sys.executable, path], stdin=-1, stdout=-1, bufsize=0)
        self.tree, self.budget, self.done = Tree(self.program.pid), budget, []

    def load(self):
        self.program.stdout.readline()

    def run(self, inputs, laps, limits):
        until = time.monotonic() + limits.seconds
        for i in list(inputs) * laps:
            self.program.stdin.write(b"%d\n" % i)
            self.program.stdout.readline()
            self.done.append(i)
            if time.monotonic() > until:
                return Ending.TIME

    def take_entries(self, phase):
        done, self.done = self.done, []
        return [Steps(phase, done, [1e6] * len(done), {})] if done else []

    def close(self):
        super().close()
        self.program.communicate()


class EchoFile(Target):
    suffixes = (".echo",)

    def open(self, budget):
        return Echo(self.path, budget)


@pytest.mark.parametrize(("line", "kind"), [("kept.append(b'x' * 50_000 + line)", "leak"), ("pass", "steady")])
def test_a_new_kind_of_target_is_one_class_in_one_list(monkeypatch, tmp_path, line, kind):
    monkeypatch.setitem(TARGETS, "echo", TargetKind(f"{__name__}:EchoFile"))
    loop = f"for line in sys.stdin.buffer:\n    {line}\n    time.sleep(0.001)\n    print(flush=True)"
    (tmp_path / "server.echo").write_text(f"import sys, time\nkept = []\nprint(flush=True)\n{loop}")
    run = investigate(tmp_path / "server.echo", 4, {"loads": 0})
    assert run.verdict == kind, run.verdict
    assert "reload" not in set(run.readings["phase"]) and "trimmed_rss" not in run.readings
    assert "no way to ask what a trim gives back, or whether each load leaves more" in " ".join(run.verdict.notes)
    assert kit.load(run.path).verdict == run.verdict and run.plot().axes


def test_a_new_gauge_is_one_row_and_one_probe(monkeypatch, workload):
    written = gauges.Judged(
        "written", "written", resource="resident", subject="what it wrote", floors=gauges.CHILDREN.floors
    )
    monkeypatch.setitem(gauges.BY_KEY, written.key, written)
    monkeypatch.setattr(gauges, "JUDGED", [*gauges.JUDGED, written])

    def probe(tree, known):
        return {written: psutil.Process(tree.root.pid).io_counters().write_chars}

    monkeypatch.setattr(outside, "OUTSIDE", (*outside.OUTSIDE, probe))
    path = workload("os.write(sink, bytes(100_000))", top="sink = os.open(os.devnull, os.O_WRONLY)")
    run = kit.load(investigate(path, 4).path)
    leak = finding(run, "leak", per="step")
    assert leak.amount == approx(100_000, rel=0.01) and "what it wrote rose" in leak.evidence
    assert "written" in run.readings and "written" in run.plot("replay").axes[0].get_ylabel()


def test_a_series_may_run_along_time():
    process = Process(ProcessStart())
    for second in range(60):
        process.add_reading(Reading(Phase.SCHEDULE, Mark.INPUTS, second, {gauges.RSS: 1e8 + 1e5 * second}))
    trend = Series(process, process.readings, SECONDS).trend(gauges.ANONYMOUS)
    assert trend.growing and trend.rate == approx(1e5)
