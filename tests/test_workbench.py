"""The workbench's widgets, without a browser."""

import re
import sys
import threading
import time

import pytest
from helpers import HOSTILE, ROOT, Tags, cli_json, dense, passthrough, wait_for, with_enough

import kit
from kit.core.request import Request
from kit.core.runners.base import Remedy
from kit.extensions.programs.observe import watch_request
from kit.frontends.lab.answers import TARGETS, Key, Source, answers_of, request_of, source_of, with_remedy
from kit.frontends.lab.fields import Field

pytestmark = pytest.mark.integration

MODEL, BACKEND, SECONDS = TARGETS[Source.MODEL], Key("backend"), Key("seconds")
LEAK = ROOT / "tests" / "samples" / "version-1.recording"


def shown(widget):
    if widget.layout.display == "none":
        return ""
    own = widget.value if type(widget).__name__ == "HTML" else ""
    return own + "".join(map(shown, getattr(widget, "children", ())))


def buttons(widget):
    if type(widget).__name__ == "Button":
        return {widget.description: widget}
    return {label: one for child in getattr(widget, "children", ()) for label, one in buttons(child).items()}


def enter(bench, key, value):
    bench.form.fields[key].enter(value)
    bench.wait()


def press(bench, label):
    next(button for name, button in buttons(bench).items() if name.startswith(label)).click()
    bench.wait()


def request(bench):
    return bench.form.request_for(*bench.form.state())


def opened(*arguments, **options):
    bench = kit.workbench(*arguments, **options)
    bench.wait()
    return bench


@pytest.mark.parametrize(
    "given",
    [
        Request.of("m.onnx", backend="mnn", shapes="n=1..4", feeds={"x": "ones"}, settings={"numThread": "1"}, seed=3),
        Request.of("w.py", env={"A": "b 'c'"}, requirements=["a>=1,<2"], max_memory="1536MiB", seconds=2.5, owner=True),
        Request.of("r.jsonl", pid=12, url="http://127.0.0.1:1", census=True, callers=2),
        Request.of("memory.csv", mode="read", column="a b", unit="MiB", dates="day-first", given=123_456_789),
        watch_request(["./a b", "--c"], step_on="^x", given="2GiB"),
        watch_request(12, census=True),
        watch_request(12, census=True, seconds=60),
    ],
)
def test_a_request_survives_the_form_and_its_own_code(given):
    assert request_of(source_of(given), answers_of(given)) == given
    makers = {"investigate": Request.of, "watch": watch_request}
    makers["read_log"] = lambda path, **options: Request.of(path, mode="read", **options)
    assert eval(given.as_code().removeprefix("run = kit."), makers) == given


def test_settings_survive_a_change_of_back_end_and_shapes_do_not_survive_a_change_of_model():
    settings = {"enable_mem_pattern": "False", "session.disable_prepacking": "1"}
    bench = opened("demo:transformer", backend="onnxruntime", settings=settings, feeds={"input_ids": "0..9"})
    assert bench.form.fields[Key("shapes", "sequence_length")].control.placeholder == "8..64"
    assert (request(bench).settings, request(bench).feeds) == (settings, {"input_ids": "0..9"})
    enter(bench, Key("settings"), "")
    enter(bench, Key("shapes", "batch_size"), "1")
    enter(bench, BACKEND, "opencv")
    assert (request(bench).settings, request(bench).shapes) == ({}, "batch_size=1")
    enter(bench, BACKEND, "onnxruntime")
    assert request(bench).settings == {"enable_mem_pattern": "False"}
    enter(bench, Key("shapes"), "sequence_length=8")
    enter(bench, MODEL, "demo:convnet")
    assert (request(bench).shapes, request(bench).feeds) == (None, {})


@pytest.mark.parametrize(
    ("key", "wrong", "words"),
    [
        (SECONDS, "soon", "must be a number"),
        (Key("max_memory"), "12", "Add a unit"),
        (Key("env"), "A", "KEY=VALUE"),
        (Key("shapes", "height"), "9..1", "empty range"),
        (Key("feeds", "image"), "banana", "banana"),
        (Key("settings", "threads"), "many", "whole number"),
        (MODEL, "nowhere.onnx", "nowhere.onnx does not exist"),
    ],
)
def test_an_error_is_at_its_field_until_that_is_corrected(key, wrong, words):
    bench = opened(backend="opencv", seed=1, env={"B": "c"})
    right = bench.form.fields[key].value
    enter(bench, key, wrong)
    press(bench, "Run")
    assert words in shown(bench.form.fields[key]) and shown(bench).count(words) == 1 and not bench.runs
    enter(bench, key, right)
    assert words not in shown(bench)


def test_a_verdict_offers_its_next_step_and_every_run_can_be_saved(workload, tmp_path):
    bench = opened(workload("state.append(bytes(2000))"))

    def press_run(seconds):
        enter(bench, SECONDS, str(seconds))
        press(bench, "Run")
        return bench.runs[-1], bench.runs[-1].verdict.to_dict()

    with_enough(press_run, 3, {"loads": 3})
    enter(bench, SECONDS, "600")  # the step starts from the form as it was for that run
    press(bench, "Find the owner")
    assert request(bench).owner and request(bench).seconds < 600 and "Owner: step (workload.py:" in shown(bench)
    assert "Find the owner" not in buttons(bench) and "Try remedies" not in buttons(bench)

    bench.desk.list.value = (0, len(bench.runs) - 1)
    bench.wait()
    assert "RSS rose by" in shown(bench)
    bench.desk.list.value = (len(bench.runs) - 1,)
    bench.desk.name.enter(str(tmp_path / "kept.recording"))
    press(bench, "Save")
    press(bench, "Save")
    assert "overwrite it with “Replace a file”" in shown(bench.desk.name)
    bench.desk.overwrite.enter(True)
    press(bench, "Save")
    assert "Saved" in shown(bench) and cli_json("show", tmp_path / "kept.recording")[0] == 1


def test_a_recording_is_opened_and_what_it_names_is_not_run_unasked():
    bench = opened(LEAK)
    press(bench, "Open")
    assert "Verdict: leak" in shown(bench)
    press(bench, "Look longer")
    assert len(bench.runs) == 1 and "Check it, and press Run" in shown(bench)
    assert request(bench).seconds == 3 * bench.runs[0].recording.request.seconds


def test_a_recordings_python_is_not_started_by_putting_it_in_the_form(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\ntouch {tmp_path}/ran; exec {sys.executable} "$@"')
    python.chmod(0o755)
    run = kit.investigate("demo:convnet", python=python, steps=2, schedule_only=True)
    (tmp_path / "ran").unlink()
    bench = opened(run.path)
    press(bench, "Open")
    press(bench, "Put it back")
    assert request(bench).python == str(python) and not (tmp_path / "ran").exists()


def test_a_setting_that_no_menu_holds_is_not_dropped():
    bench = opened(backend="onnxruntime", settings={"enable_mem_pattern": 0})
    assert request(bench).settings == {"enable_mem_pattern": "0"}
    bench = opened(backend="mnn", settings={"precision": "low"})
    bench.form.fields[BACKEND].enter("tensorrt")
    enter(bench, Key("settings", "precision"), "fp16")
    assert request(bench).settings == {"precision": "fp16"}
    enter(bench, BACKEND, "mnn")
    assert request(bench).settings == {"precision": "low"}


def test_a_command_is_watched_and_stop_keeps_what_was_measured():
    bench = opened()
    bench.form.source.enter(Source.COMMAND)
    enter(bench, TARGETS[Source.COMMAND], "sleep 600")
    bench.run_button.click()
    wait_for(lambda: "So far" in shown(bench))
    press(bench, "Stop")
    assert "kit.watch('sleep 600')" in Tags(shown(bench)).text and len(bench.runs[0].readings) >= 3


def test_another_model_can_be_picked_while_the_first_ones_inputs_are_being_laid_out(monkeypatch):
    make, begun = Field.text, threading.Event()

    def slowly(*arguments, **options):
        if threading.current_thread() is not threading.main_thread() and not begun.is_set():
            begun.set()
            time.sleep(0.3)
        return make(*arguments, **options)

    monkeypatch.setattr(Field, "text", slowly)
    bench = kit.workbench("demo:convnet")
    assert begun.wait(60)
    enter(bench, MODEL, "demo:transformer")
    assert Key("feeds", "input_ids") in bench.form.fields and Key("feeds", "image") not in bench.form.fields


def test_a_comparison_that_is_stopped_keeps_its_runs_and_is_saved_without_secrets(workload, tmp_path):
    bench = opened(workload(), env={"HF_TOKEN": "hf_abcdefghijklmnop"})
    bench.fixes.buttons["Releases"].click()
    bench.wait()
    assert "bare name" in shown(bench)
    bench.fixes.vary.enter("env.A=1,2")
    bench.fixes.buttons["Compare"].click()
    wait_for(lambda: re.search(r"[3-7] of", shown(bench)))
    press(bench, "Stop")
    assert "was interrupted" in shown(bench) and "kit.compare(" in shown(bench) and bench.result.runs["A=2"]
    bench.desk.name.enter(str(tmp_path / "study.html"))
    press(bench, "Save")
    saved = (tmp_path / "study.html").read_text()
    assert "A comparison on" in saved and "hf_abc" not in saved


def test_it_says_why_a_back_end_is_not_available(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    python.chmod(0o755)
    (tmp_path / "MNN.py").write_text("raise ModuleNotFoundError('not here', name='MNN')")
    said = shown(opened(backend="mnn", python=python).form.fields[BACKEND])
    assert "pip install MNN" in said and "“Other releases”" in said


def test_names_stay_text(tmp_path):
    path = passthrough(tmp_path / f"{HOSTILE.replace('/', '')}.onnx", (HOSTILE, "float32", ["$n<b>$", 2]))
    bench = opened(path, backend="onnxruntime", schedule_only=True)
    enter(bench, Key("shapes", "$n<b>$"), "3")
    press(bench, "Run")
    page = Tags(shown(bench))
    assert HOSTILE in page.text and "script" not in page.names
    assert set(bench.runs[0].steps["outputs"]) == {"3x2"}


def test_typed_ranges_outlast_a_slip_in_the_path_but_not_a_new_model(tmp_path):
    first, second = (dense(tmp_path / name, 4, 1) for name in ("a.onnx", "b.onnx"))
    bench = opened(first)
    enter(bench, Key("shapes", "n"), "3..9")
    for path in (tmp_path / "a.onn", first):
        enter(bench, MODEL, str(path))
    assert request(bench).shapes == "n=3..9"
    for path in (tmp_path / "b.onn", second):
        enter(bench, MODEL, str(path))
    assert request(bench).shapes is None
    enter(bench, Key("shapes", "n"), "0")
    assert "nothing to run" in shown(bench.form.fields[Key("shapes", "n")])
    bench.form.fields[TARGETS[Source.PROCESS]].enter("4242")
    bench.form.source.enter(Source.SERVER)
    assert bench.form.state()[1][Key("pid")] == ""
    bench.fixes.vary.enter("backend=openvino,mnm")
    assert "Did you mean mnn" in shown(bench.fixes.vary)


def test_a_recordings_next_step_brings_its_ranges_and_a_logs_leads_to_another_form():
    bench = opened(ROOT / "tests" / "known" / "builder-convnet-mnn-fixed.recording")
    press(bench, "Open")
    press(bench, "Look longer")
    assert Key("shapes", "height") in bench.form.fields and "1. " in shown(bench.desk._answer)
    bench.form.source.enter(Source.LOG)
    enter(bench, TARGETS[Source.LOG], str(ROOT / "data" / "service" / "memory.csv"))
    press(bench, "Read")
    press(bench, "Look into the running process")
    assert bench.form.state()[0] is Source.PROCESS and len(bench.runs) == 2


@pytest.mark.parametrize(
    ("typed", "form"),
    [
        ("memory.csv", Source.LOG),
        ("a.recording", Source.RECORDING),
        ("4242", Source.PROCESS),
        ("sleep", Source.COMMAND),
    ],
)
def test_a_message_offers_another_form_and_no_command(typed, form):
    bench = opened()
    enter(bench, MODEL, typed)
    said = shown(bench.form.fields[MODEL])
    assert f"“{form}” under “What do you have?”" in said and "python -m kit" not in said


def test_a_logs_verdict_offers_forms_and_no_flags():
    bench = opened()
    bench.form.source.enter(Source.LOG)
    enter(bench, TARGETS[Source.LOG], str(ROOT / "data" / "service" / "memory.csv"))
    press(bench, "Read")
    said = Tags(shown(bench.desk._answer)).text
    assert f"“{Source.PROCESS}”" in said and f"“{Source.SERVER}”" in said and " --" not in said


def test_a_failure_that_only_the_run_finds_stands_at_the_target(workload):
    bench = opened(workload(top="raise OSError"))
    press(bench, "Run")
    assert (
        "could not be imported" in shown(bench.form.fields[TARGETS[Source.WORKLOAD]]) and not bench.desk.problem.value
    )


def test_a_remedy_adds_to_the_settings_and_variables_in_the_form():
    bench = opened(backend="openvino", env={"A": "b c"}, settings={"request": "new"})
    source, answers = bench.form.state()
    remedy = Remedy(
        "off", "", {"CPU_RUNTIME_CACHE_CAPACITY": 0, "trim": True}, {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}
    )
    bench.form.fill(source, answers | with_remedy(answers, remedy), "demo:convnet")
    assert request(bench).settings == {"request": "new", "CPU_RUNTIME_CACHE_CAPACITY": "0", "trim": "True"}
    assert request(bench).env == {"A": "b c", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}
