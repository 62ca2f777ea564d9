"""The manual's examples work."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, cli, dense, with_enough

import kit

pytestmark = pytest.mark.integration

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
