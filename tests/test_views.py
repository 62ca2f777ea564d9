"""Figures and reports. The user's text stays text in all of them."""

import re
import resource
import shlex
import subprocess
import sys
from functools import partial

import nbformat
import pytest
from helpers import HOSTILE, ROOT, MiB, Tags, cli, investigate, passthrough
from pytest import approx
from simulation import Program, simulate

import kit
from kit.core.request import Request
from kit.frontends.reports import report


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


def test_a_doubt_about_new_inputs_is_drawn_against_them():
    run = simulate(Program(lambda p, i: p.cache(i, 24)), count=100)
    assert run.verdict == "inconclusive"
    assert titles(run.plot()).startswith("Does new work add more?")


def test_the_titles_give_the_answers(leak):
    figure = leak.plot()
    assert re.search(r"Does the same work add more\? Yes, 26\d B a call", titles(figure))
    assert {"schedule", "replay", "new inputs", "reload"} <= {
        text.get_text() for axes in figure.axes for text in axes.texts
    }
    assert len(leak.plot("loads").axes) == 1
    with pytest.raises(kit.InputError, match="Did you mean account"):
        leak.plot("acount")


def test_names_stay_text_in_plots(hostile):
    assert hostile.plot()._repr_png_().startswith(b"\x89PNG")  # as mathematics, the name would not parse


@pytest.mark.integration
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

    assert len(page.alts) >= 8 and all(alt.startswith("Chart: ") for alt in page.alts)
    assert any("Does the same work add more? No" in alt for alt in page.alts)
    assert "change the path" in page.text and "pip install" in page.text
    assert "kit.load('r.recording')" in cells[0].source
    assert kit.load(tmp_path / "r.recording").verdict == hostile.verdict


def test_a_full_disk_does_not_cost_the_report_that_was_there(leak, tmp_path):
    (tmp_path / "r.md").write_text("the old one")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    done = cli("report", leak.path, "--out", tmp_path / "r.md", "--force", preexec_fn=limit)
    assert done.returncode == 2 and "cannot be written" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old one"]


def test_a_run_of_the_schedule_alone_claims_no_more_than_it_did(workload):
    run = investigate(workload("state.append(b'x' * 2**20)"), 30, steps=51, schedule_only=True)
    assert run.account.loc["not judged", "bytes"] == approx(50 * MiB, rel=0.02)
    assert run.account.loc[["cache", "leak"], "bytes"].isna().all()
    said = Tags(report.evidence(run) + report.account_table(run))
    assert "The kit ran the schedule. It did not repeat" in said.text
    assert not re.search("replay|each load", " ".join(said.alts) + titles(run.plot()))


@pytest.mark.parametrize(
    ("recording", "title"),
    [
        ("samples/version-1", "Does the same work add more? Yes"),
        ("samples/released/leak-per-load", "Does each load leave more? Yes"),
        ("samples/released/one-time", "Does each load leave more? The first left"),
        ("samples/released/retention", "Where did RSS go?"),
        ("samples/released/steady", "Does the same work add more? No"),
        ("recordings/hidden-for-a-while", "Is anything lost? Yes"),
    ],
)
def test_the_figure_leads_with_the_panel_that_decides(recording, title):
    figure = kit.load(ROOT / "tests" / f"{recording}.recording").plot()
    assert titles(figure).startswith(title)


def test_what_a_step_keeps_agrees_with_the_verdict(leak):
    assert f"and {leak.verdict.findings[0].amount:.0f} B of that leaks" in titles(leak.plot("per-step"))
    steady = kit.load(ROOT / "tests" / "samples" / "released" / "steady.recording")
    assert "and frees as much" in titles(steady.plot("per-step"))


def test_a_note_on_the_cap_gives_the_level_that_was_met(workload):
    run = investigate(workload("malloc(2**20)"), 5, {"loads": 0}, max_memory="256MiB")
    note = re.search(r"share of the memory cap of 256 MiB.*replay at ([\d.]+) MiB live", " ".join(run.verdict.notes))
    assert note and float(note[1]) == approx(run.readings.query("phase == 'replay'")["live"].max() / MiB, rel=0.02)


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


@pytest.mark.integration
def test_the_reproducer_shows_a_models_cache(tmp_path):
    from kit.running.inputs.files import locate

    run = investigate("demo:convnet", 8, {"shapes": 64})
    live, _ = run_reproducer(run, tmp_path, locate("demo:convnet"))
    assert live[-2] - live[0] > 5e6 > 10 * abs(live[-1] - live[-2])


def test_the_command_and_the_code_repeat_the_request():
    from kit.frontends.cli.arguments import options_of, parser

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


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "known").glob("*.recording")), ids=lambda path: path.stem)
def test_a_default_figure_has_three_or_four_questions_and_an_answer_has_one_word_for_a_step(path):
    run = kit.load(path)
    questions = [title for axes in run.plot().axes if (title := axes.get_title("left"))]
    assert 3 <= len(questions) <= 4 and all("?" in question for question in questions)
    words = set(re.findall(r"\b(step|call|request)s?\b(?! \()", f"{run.verdict} {run.verdict.details}"))
    assert words - {"call"} <= {"request"} and (len(words) == 1 or "request" in words), run.verdict
    assert "on the heap" not in run.verdict.short_reach + run.verdict.reach


def test_the_gap_of_the_cumulative_panel_is_not_the_models_own_size():
    model_only = simulate(Program(load=lambda p: p.keep(300 * MiB)))
    assert re.search(r"all was|\d (B|KiB) was not", titles(model_only.plot("cumulative")))
    cache = simulate(Program(lambda p, i: p.cache(i % 20, MiB), load=lambda p: p.keep(300 * MiB)))
    assert "19.0 MiB was not" in titles(cache.plot("cumulative"))


def test_the_shapes_panel_names_shapes():
    run = kit.load(ROOT / "tests" / "known" / "caches-transformer.recording")
    [axes] = run.plot("shapes").axes
    assert "batch_size × sequence_length" in axes.get_xlabel()
    assert axes.get_xticklabels()[0].get_text() == "1\n1×32" and run.steps["shape"][0].endswith("=32")


def test_evenly_spaced_spikes_are_all_drawn(workload):
    run = investigate(workload("bytes(5_000_000 if i % 400 == 399 else 100)"), 60, steps=14_000, schedule_only=True)
    allocated = run.plot("per-step").axes[0].lines[0]
    assert (allocated.get_ydata() > 4000).sum() == 35


def test_a_phase_with_no_steps_is_not_said_to_have_been_tried():
    run = simulate(Program(), count=8)
    assert "new inputs" in set(run.readings["phase"]) - set(run.steps["phase"])
    assert "new inputs" not in Tags(report.evidence(run)).text


def test_the_help_has_each_option_of_a_run_in_one_group():
    from kit.core.options import names_for
    from kit.frontends.cli.arguments import GROUPS

    assert sorted(name for names in GROUPS.values() for name in names) == sorted(names_for("run"))
    assert all(f"\n{title}:\n" in cli("run", "--help").stdout for title in ("a server", "the result"))


def test_progress_gives_its_units_and_is_not_quoted_as_a_programs_output(leak, tmp_path):
    from kit.core.protocol.progress import IN_A_LOG, Progress

    assert Progress("replay", 9, 1200, leak.recording, 0.33).time_left.startswith("about 1 s to go")
    program = f"import sys; print('its own words', '{IN_A_LOG}watch, 10 s', sep=chr(10), file=sys.stderr); sys.exit(4)"
    with open(tmp_path / "errors", "w") as errors:
        command = [sys.executable, "-m", "kit", "watch", "--", sys.executable, "-c", program]
        said = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True).stdout
    assert "its own words" in said and "watch, 10 s" not in said
