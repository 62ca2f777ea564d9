"""Figures, the workbench's widgets, and reports. The user's text stays text in all of them."""

import re
import shlex
import subprocess
import sys
import threading
import time
from html.parser import HTMLParser

import nbformat
import pytest
from helpers import ROOT, cli, cli_json, investigate, passthrough, wait_for, with_enough
from pytest import approx

import kit
from kit.request import Request

HOSTILE = "<script>alert(1)</script> \"'$\\frac{$ ```"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    name = HOSTILE.replace("/", "")
    path = passthrough(tmp_path_factory.mktemp("hostile") / f"{name}.onnx", (HOSTILE, "float32", ["$n<b>$", 2]))
    return investigate(path, 4, backend="onnxruntime")


@pytest.fixture(scope="module")
def leak():
    return kit.load(ROOT / "tests" / "samples" / "version-1.recording")


def titles(figure):
    return " ".join(axes.get_title("left").replace("\n", " ") for axes in figure.axes)


def test_the_titles_give_the_answers(leak):
    figure = leak.plot()
    assert re.search(r"Does the same work add more\? Yes, 26\d B a step", titles(figure))
    assert {"schedule", "replay", "new inputs", "reload"} <= {text.get_text() for text in figure.axes[0].texts}
    assert len(leak.plot("loads").axes) == 1
    with pytest.raises(kit.InputError, match="Did you mean account"):
        leak.plot("acount")


def test_names_stay_text_in_plots(hostile):
    assert hostile.plot()._repr_png_().startswith(b"\x89PNG")  # as mathematics, the name would not parse


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.sources, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_file_with_no_script_and_no_network(hostile, tmp_path):
    assert cli("report", hostile.path, "--out", tmp_path / "r.html", "--out", tmp_path / "r.ipynb").returncode == 0
    page = Tags((tmp_path / "r.html").read_text())
    assert "img" in page.names and not {"script", "link"} & page.names
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    for words in (HOSTILE, "$n<b>$", f"Verdict: {hostile.verdict.kind}", "onnxruntime", hostile.command):
        assert words in page.text
    cells = [cell for cell in nbformat.read(tmp_path / "r.ipynb", 4).cells if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells[1:]) and not any("alert" in cell.source for cell in cells)
    assert cli("report", hostile.path, "--out", tmp_path / "r.html").returncode == 2


def run_reproducer(run, folder, target):
    script = run.report(folder / "reproducer.py")
    assert not re.search(r"^\s*(import kit|from (kit|\.))", script.read_text(), re.MULTILINE)
    printed = subprocess.check_output([sys.executable, script, target], text=True)
    return [int(n.replace(",", "")) for n in re.findall(r"live +([\d,]+) B", printed)], printed


def test_names_stay_text_in_the_reproducer_and_the_bug_report(hostile, tmp_path):
    live, _ = run_reproducer(hostile, tmp_path, hostile.info["request"]["target"])
    assert len(live) > 10
    text = hostile.report(tmp_path / "issue.md").read_text()
    outside = re.sub(r"^(`{3,})\w*\n.*?^\1$", "", text, flags=re.DOTALL | re.MULTILINE)
    assert "alert" in text and "alert" not in outside
    assert "valgrind" in text and "| replay |" in outside


@pytest.mark.parametrize(("step", "amount"), [("malloc(264)", 272), ("free(malloc(264))", 0)])
def test_the_reproducer_shows_the_leak(workload, tmp_path, step, amount):
    path = workload(step)
    live, printed = run_reproducer(investigate(path, 4, {"repeats": 2000}), tmp_path, path)
    repeats = int(re.findall(r"([\d,]+) repeats", printed)[-1].replace(",", ""))
    assert (live[-1] - live[0]) / repeats == approx(amount, abs=10)  # malloc's own figure counts the header


def test_the_reproducer_shows_a_models_cache(tmp_path):
    from kit.inputs.files import locate

    run = investigate("demo:convnet", 8, {"shapes": 64})
    live, _ = run_reproducer(run, tmp_path, locate("demo:convnet"))
    assert live[-2] - live[0] > 5e6 > 10 * abs(live[-1] - live[-2])


def test_the_command_and_the_code_repeat_the_request():
    from kit.cli.arguments import options_of, parser

    options = {
        "shapes": HOSTILE,
        "env": {"A": "-$(x) 'y'"},
        "feeds": {HOSTILE: "-1..1"},
        "max_memory": "1GiB",
        "owner": True,
    }
    request = Request.of("-my model.onnx", requirements=["a>=1,<2"], seconds=2.5, **options)
    arguments = parser().parse_args(shlex.split(request.as_command())[3:])
    assert Request.of(arguments.target, **options_of(arguments)) == request.but(target="./-my model.onnx")
    assert eval(request.as_code().replace("run = kit.investigate", "Request.of")) == request


def shown(widget):
    own = widget.value if type(widget).__name__ == "HTML" else ""
    return own + "".join(map(shown, getattr(widget, "children", ())))


def test_the_workbench_builds_a_call_keeps_its_runs_and_saves_them(tmp_path):
    bench = kit.workbench()
    form = bench._form
    form.model.value, form.backend.value, form.schedule.value = "demo:transformer", "onnxruntime", "ramp"
    bench.wait()
    assert "indexes a table" in shown(bench) and form.dimensions["sequence_length"].placeholder == "8..64"
    form.dimensions["sequence_length"].value, form.settings["enable_mem_pattern"].value = "4,8", "False"
    form.dimensions["batch_size"].value = "1"
    bench._code_button.value = True

    def press_run(seconds):
        form.seconds.value = seconds
        bench._run_button.click()
        bench.wait()
        return bench.runs[-1], bench.runs[-1].verdict.to_dict()

    for _ in range(2):
        with_enough(press_run, 4, {"loads": 3})
    assert "Verdict: steady" in shown(bench)
    assert bench.runs[0].info["request"]["shapes"] == "batch_size=1 sequence_length=4,8"
    assert "settings={'enable_mem_pattern': 'False'}" in Tags(shown(bench)).text

    single, bench._list.value = bytes(bench._figure.value), (0, 1)
    bench.wait()
    assert bytes(bench._figure.value) != single
    bench._list.value, bench._name.value = (len(bench.runs) - 1,), str(tmp_path / "kept.recording")
    for _ in range(2):
        bench._history.children[-1].children[-1].click()
        bench.wait()
    assert "already exists" in shown(bench) and cli_json("show", tmp_path / "kept.recording")[0] == 0


def test_another_model_can_be_picked_while_the_first_ones_inputs_are_being_laid_out(monkeypatch):
    from kit.lab.form import Form

    make, begun = Form._text, threading.Event()

    def slowly(*arguments):
        if threading.current_thread() is not threading.main_thread() and not begun.is_set():
            begun.set()
            time.sleep(0.3)
        return make(*arguments)

    monkeypatch.setattr(Form, "_text", slowly)
    bench = kit.workbench("demo:convnet")
    assert begun.wait(60)
    bench._form.model.value = "demo:transformer"
    bench.wait()
    assert "input_ids" in bench._form.feeds and "image" not in bench._form.feeds and not bench._problem.value


def test_the_workbench_runs_the_studies(workload):
    path = workload("malloc(264)")
    enough = investigate(path, 3).recording.request.seconds  # on this machine
    bench = kit.workbench(path, seconds=enough)
    fixes = bench._fixes
    fixes.given.value, fixes.vary.value = "1GiB", "env.A=1,2"
    for title, words in [
        ("Remedies", "no setting cures it"),
        ("Memory limit", "would be reached"),
        ("Releases", "bare name"),
    ]:
        fixes.buttons[title].click()
        bench.wait()
        assert words in shown(bench)
    fixes.buttons["Compare"].click()
    wait_for(lambda: "3 of" in shown(bench))
    bench._stop_button.click()
    bench.wait()
    assert "was interrupted" in shown(bench) and "kit.compare(" in shown(bench) and bench.result.runs["A=2"]


def test_the_workbench_says_why_a_back_end_is_not_available(tmp_path):
    (tmp_path / "bin").mkdir()
    (python := tmp_path / "bin" / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    python.chmod(0o755)
    (tmp_path / "MNN.py").write_text("raise ImportError('not here')")
    bench = kit.workbench(backend="mnn", python=python)
    bench.wait()
    assert "pip install MNN" in shown(bench)


def test_names_stay_text_in_the_workbench(hostile):
    bench = kit.workbench(hostile.info["request"]["target"], backend="onnxruntime", seconds=60)
    bench.wait()
    bench._form.dimensions["$n<b>$"].value = "3"
    bench._run_button.click()
    wait_for(lambda: bench._figure.layout.display is None)
    bench._stop_button.click()
    bench.wait()
    page = Tags(shown(bench))
    assert HOSTILE in page.text and "script" not in page.names
    assert set(bench.runs[0].steps["outputs"]) == {"3x2"}
