"""Every notebook runs from a clean kernel, and the manual's examples work."""

import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT, cli, dense, with_enough
from nbclient import NotebookClient

import kit
from kit.teaching import Quiz

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code), "commit it with its outputs: make notebooks"
    assert path.stat().st_size < 400_000
    assert not re.search(r"[ \"'(]/(home|root|tmp|Users)/", path.read_text()), "it shows a path of one machine"
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    printed = "".join(output.get("text", "") for cell in code for output in cell.outputs)
    assert "Not stored" not in printed, "a run is missing from data/recordings: make notebooks"
    assert ("Set FRESH = True" in printed) == any("Shelf(" in cell.source for cell in code)


def test_the_quiz_reveals_only_what_is_asked_and_marks_the_answer():
    quiz = Quiz([ROOT / "data" / "workloads" / "quiz" / "calibration.py"] * 2)
    for answer, mark in (("leak", "No, it is not leak."), ("allocator-retention", "Right.")):
        assert len(quiz._clues.children) == 1 and not quiz._explanation.value
        for button in quiz._experiments:
            button.click()
        assert len(quiz._clues.children) == 5
        next(button for button in quiz._answers if button.description == answer).click()
        assert mark in quiz._explanation.value and "pin the heap" in quiz._explanation.value
        if not quiz._next.disabled:
            quiz._next.click()
    assert "You have 1 of 2" in quiz._explanation.value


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
    promised = re.findall(r"^ *((?:Verdict|\* leak|Owner): .*)", readme.read_text(), re.MULTILINE)
    assert len(promised) == 3
    for line in promised:
        assert line in leak.stdout

    for arguments in (doctor, report):
        done = cli(*arguments, cwd=folder)
        assert done.returncode == 0 and done.stdout, (arguments, done.stdout, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_commands_parse(page):
    from kit.cli.arguments import parser

    text = page.read_text()
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for line in re.findall(r"^python -m kit (.*)", text.replace("\\\n", ""), re.MULTILINE):
        assert parser().parse_args(shlex.split(line, comments=True)).command
