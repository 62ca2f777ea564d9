"""The map of the code in docs/code.md is true, and its seams can be used."""

import ast
import graphlib
import re
import subprocess
import sys
import time

import psutil
import pytest
from helpers import ROOT, finding, investigate
from pytest import approx

import kit
from kit.core.evidence.series import SECONDS, Series
from kit.core.protocol.subject import Subject
from kit.core.record import gauges
from kit.core.record.entries import ProcessStart, Reading, Steps
from kit.core.record.recording import Process
from kit.core.record.words import Ability, Ending, Mark, Phase
from kit.core.samplers import outside
from kit.core.samplers.tree import Tree
from kit.running import targets
from kit.running.targets.base import Target

KIT = ROOT / "kit"
MODULES = {".".join(path.relative_to(KIT).with_suffix("").parts): path for path in KIT.rglob("*.py")}
# The package's own names, and the convenience methods of Run and Verdict, import what they need when they are called.
CONVENIENCES = {"run": "Run", "verdict.findings": "Verdict"}


def imports_of(name):
    """The kit's modules that one imports, wherever in it the statement stands."""
    tree = ast.parse(MODULES[name].read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") != CONVENIENCES.get(name)]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*name.split(".")[: -node.level], *filter(None, (node.module or "").split("."))]
            for alias in node.names:
                places = ([*base, alias.name], [*base, alias.name, "__init__"], base, [*base, "__init__"])
                found.add(next(".".join(parts) for parts in places if ".".join(parts) in MODULES))
    return found - {"__init__"}


IMPORTS = {name: imports_of(name) for name in MODULES if name not in ("__init__", "__main__")}


def test_no_circle_of_imports_hides_behind_a_lazy_one():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_the_map_names_every_part_and_imports_run_up_it():
    rows = re.findall(r"^\| (`[^|]*`) \|", (ROOT / "docs" / "code.md").read_text(), re.MULTILINE)
    row_of = {part: k for k, row in enumerate(rows) for part in re.findall(r"`(\w+)(?:\.py|/)`", row)}
    assert set(row_of) == {name.split(".")[0] for name in IMPORTS}
    for name, imported in IMPORTS.items():
        for other in imported:
            assert row_of[other.split(".")[0]] <= row_of[name.split(".")[0]], f"{name} imports {other}"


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
        assert used & ours <= names_of_its_own(path), name


class Echo(Subject):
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
    monkeypatch.setattr(targets, "TARGETS", [*targets.TARGETS, EchoFile])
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
