"""Every notebook runs from a clean kernel, and the manual's examples work."""

import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import psutil
import pytest
from helpers import ROOT, KiB, MiB, cli, dense, watched, with_enough
from nbclient import NotebookClient

import kit
from kit.teaching import Quiz, Shelf, claims, under_traffic

pytestmark = pytest.mark.integration

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code), "commit it with its outputs: make notebooks"
    assert path.stat().st_size < 400_000
    assert not re.search(r"[ \"'(]/(home|root|tmp|Users|work)/", path.read_text()), "it shows a path of one machine"
    has_shelf = any("Shelf(" in cell.source for cell in code)
    if has_shelf:
        notebook.cells.append(nbformat.v4.new_code_cell("assert not shelf.unused(), shelf.unused()"))
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "data").symlink_to(ROOT / "data")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    printed = "".join(output.get("text", "") for cell in code for output in cell.outputs)
    assert "so measuring" not in printed, "a run in data/recordings is missing or stale: make notebooks"
    assert "does not hold" not in printed, "a verdict is not the one that the text relies on"
    assert claims.DOUBT not in str([cell.outputs for cell in code]), "a sentence is not borne out"
    assert "widget-view" not in path.read_text(), "it would open on an error: make notebooks"
    assert ("Set FRESH = True" in printed) == has_shelf


def stored(folder, name):
    return kit.load(ROOT / "data" / "recordings" / folder / f"{name}.recording")


def test_every_stored_recording_belongs_to_a_notebook():
    named = set(re.findall(r"data/recordings/(\w+)", "".join(path.read_text() for path in NOTEBOOKS)))
    assert named == {path.name for path in (ROOT / "data" / "recordings").iterdir()}


def test_the_cases_have_the_verdicts_that_their_texts_rely_on():
    for folder in ("keypoints", "builder", "mnn", "opencv", "piper"):
        paths = [
            path for path in (ROOT / "data" / "recordings" / folder).glob("*.recording") if "_trial" not in path.name
        ]
        assert paths and not {kit.load(path).verdict.kind for path in paths} & {"leak", "inconclusive"}, folder


def test_a_shelf_shows_what_the_code_gave(tmp_path, monkeypatch, capsys):
    source, seconds = tmp_path / "app.py", 1
    made = iter([stored("quiz", name) for name in ("history", "kernels", "plans", "recent")])
    source.write_text("one")

    def lesson():
        return seconds and next(made)

    def kind(fresh=False):
        return Shelf(tmp_path / "shelf", fresh).keep(lesson, expect="leak", sources=[source]).verdict.kind

    with monkeypatch.context() as restocking:
        restocking.setenv("LEAK_OR_CACHE_RESTOCK", "1")
        assert kind() == "leak" and (tmp_path / "shelf" / "lesson.recording").exists()
    assert kind() == "leak" and "measuring" not in capsys.readouterr().out.split("loaded from")[1]
    assert kind(fresh=True) == "one-time" and "does not hold" in capsys.readouterr().out
    seconds = 2
    assert kind() == "growing-cache" and "has changed" in capsys.readouterr().out
    seconds = 1
    source.write_text("another")
    assert kind() == "bounded-cache"


def test_a_sentence_that_the_runs_do_not_bear_out_says_so(monkeypatch):
    shown = []
    monkeypatch.setattr(claims, "display", lambda forms, raw: shown.append(forms))
    claims.say("It <b>leaks</b>.", holds=True), claims.say("It <b>leaks</b>.", holds=None)
    assert [claims.DOUBT in forms["text/html"] for forms in shown] == [False, True] and "<b>" not in shown[0][
        "text/html"
    ]


def test_the_lessons_service_is_reachable_growth_under_traffic():
    with under_traffic(ROOT / "data" / "service" / "app.py") as pid:
        run = watched(pid, 5, 3, census=True)
    assert run.verdict == "inconclusive" and not psutil.pid_exists(pid), run.verdict


def test_the_quiz_counts_ignores_a_double_click_and_sums_up(monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    unfinished = stored("quiz", "plans")
    unfinished.recording.end = None
    quiz = Quiz([stored("quiz", "calibration"), stored("quiz", "dropped"), unfinished])
    marks = {"allocator-retention": "No, it is not leak.", "leak": "Right.", "inconclusive": "does not count"}
    for number in (1, 2, 3):
        assert f"{number} of 3" in quiz._status.value and len(quiz._clues.children) == 1
        for button in [*quiz._experiments.values()] * 2:
            button.click()
        assert len(quiz._clues.children) == 6
        quiz._answers["leak"].click()
        quiz._answers["steady"].click()
        assert marks[quiz._run.verdict.kind] in quiz._explanation.value
        quiz._next.click()
        quiz._next.click()
    assert "You had 1 of 2 right" in quiz._status.value and "calibration" in quiz._explanation.value


def test_only_the_census_tells_the_quizs_pair_apart():
    kept, lost = stored("quiz", "compiled"), stored("quiz", "dropped")
    assert (kept.verdict.kind, lost.verdict.kind) == ("growing-cache", "leak")
    for run in (kept, lost):
        live = run.readings.groupby("phase")["live"]
        assert live.last()["replay"] - live.first()["replay"] < 16 * KiB
        assert live.last()["teardown"] > 0.99 * live.last()["new inputs"] > 8 * MiB


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def folder(tmp_path):
    """What the README's examples take for granted."""
    shutil.copytree(ROOT / "data" / "workloads", tmp_path / "data" / "workloads")
    dense(tmp_path / "model.onnx", 8, 2)
    return tmp_path


def test_the_readmes_python(folder):
    for block in blocks(ROOT / "README.md", "python"):
        subprocess.run([sys.executable, "-c", block], cwd=folder, check=True)


def test_the_readmes_commands(folder):
    readme = ROOT / "README.md"
    lines = [line for block in blocks(readme, "sh") for line in block.splitlines()]
    doctor, run, report = [shlex.split(line, comments=True)[3:] for line in lines if line.startswith("python -m kit")]

    def measure(seconds):
        done = cli(*run, "--seconds", seconds, "--force", cwd=folder)
        return done, kit.load(folder / run[run.index("--out") + 1]).verdict.to_dict()

    leak = with_enough(measure, 8, {"loads": 3, "repeats": 500})
    assert leak.returncode == 1, leak.stdout
    [promised] = re.findall(r"^Leak: 264.*\n.*\n.*", readme.read_text(), re.MULTILINE)
    assert re.search(re.sub("544|301", r"[\\d,]+", re.escape(promised)), leak.stdout), leak.stdout

    for arguments in (doctor, report):
        done = cli(*arguments, cwd=folder)
        assert done.returncode == 0 and done.stdout, (arguments, done.stdout, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_commands_parse(page):
    from kit.frontends.cli.arguments import parser

    text = page.read_text()
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for line in re.findall(r"^python -m kit (.*)", text.replace("\\\n", ""), re.MULTILINE):
        assert parser().parse_args(shlex.split(line, comments=True)).command
