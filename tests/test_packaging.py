"""The kit, installed outside its checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, needs, other_python, uv

import kit

pytestmark = pytest.mark.integration

SHIPPED = ["kit", "notebooks", "data", "pyproject.toml", "hatch_build.py", "README.md", ".gitignore"]


@pytest.fixture
def source(tmp_path):
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def install_and_use(folder, python, requirement, **env):
    uv("venv", "--no-project", "--python", python, folder / "env")
    uv("pip", "install", "--python", folder / "env", requirement)
    env = os.environ | {"LEAK_OR_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": ""} | env

    def use(*arguments):
        return subprocess.run(
            [folder / "env/bin/leak-or-cache", *arguments], cwd=folder, env=env, capture_output=True, text=True
        )

    answer = json.loads(use("run", "demo:convnet", "--json").stdout)
    assert answer["verdict"] == "bounded-cache" and answer["plan"]["backend"] == "openvino"
    assert use("notebooks", "copy").returncode == 0 and use("notebooks", "copy").returncode == 2
    assert {p.name for p in (folder / "copy" / "notebooks").iterdir()} >= {
        p.name for p in ROOT.glob("notebooks/*.ipynb")
    }
    assert list((folder / "copy" / "data" / "recordings").glob("*/*.recording"))
    missing = use("run", "demo:convnet", "--backend", "mnn")
    assert missing.returncode == 2 and "pip install MNN" in missing.stderr
    return answer


def test_from_a_wheel_with_no_compiler(source, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, source)
    answer = install_and_use(
        tmp_path, sys.executable, next(tmp_path.glob("*.whl")), PATH=str(tmp_path / "env" / "bin"), CC=""
    )
    assert answer["heap_sampler"] == "ledger" and answer["census"]["reachable"] > 0
    assert not (tmp_path / "cache" / "ledger").exists(), "nothing was compiled"


def test_a_wheel_that_was_built_with_no_compiler_is_plain_python(source, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, source, env=os.environ | {"CC": "no-such-compiler"})
    assert next(tmp_path.glob("*.whl")).name.endswith("-py3-none-any.whl")


@pytest.mark.slow
def test_from_a_git_url_on_a_newer_python(source, tmp_path):
    git = [
        needs(shutil.which("git"), "git"),
        "-C",
        source,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    ]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *arguments], check=True)
    answer = install_and_use(tmp_path, other_python("3.13"), f"git+{source.as_uri()}")
    assert answer["heap_sampler"] == "ledger" and answer["python"].startswith("3.13")


def test_the_public_surface():
    assert kit.__all__ == [
        *("Finding", "InputError", "Run", "Verdict"),
        *(
            "assert_no_leak",
            "bisect",
            "compare",
            "investigate",
            "load",
            "memory_limit",
            "read_log",
            "remedies",
            "watch",
            "workbench",
        ),
    ]
    assert all(getattr(kit, name).__doc__ for name in kit.__all__)


def test_help_imports_nothing_heavy():
    code = "import sys; from kit.frontends.cli.arguments import parser; parser().format_help(); print(*sys.modules)"
    assert not {"numpy", "pandas", "psutil"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


TOUR = """
import os, sys, threading
import numpy, pandas
import kit

data, lock = sys.argv[1], threading.Lock()
assert (numpy.__version__, pandas.__version__) == ("1.24.0", "1.5.3")
model = kit.investigate("demo:transformer", shapes="batch_size=1 sequence_length=8..40")
assert model.verdict == "bounded-cache" and model.verdict.findings[0].holder, model.verdict
assert len(model.steps.groupby("shape")[["allocated_in_step"]].sum()) == 33 and model.account["bytes"].any()
assert model.plot("per-step", "gap", "shapes", "time", "account", "loads", "census", "size", "objects")._repr_png_()
for ending in ("html", "ipynb", "md", "py"):
    model.report(f"report.{ending}")
lost = kit.investigate(f"{data}/workloads/lost_block.py", owner=True)
assert "lost_block.py:17" in lost.verdict.summary, lost.verdict
assert kit.compare([lost, lost]).report("change.html") and lost.differences(model).size
kept = []
for function in (lambda i: kept.append(b"k" * 99_999), lambda i: kept.append(lock and b"k" * 99_999)):
    assert kit.investigate(function, max_memory="1GiB").verdict.findings[0].holder == "kept"
assert kit.read_log(f"{data}/service/memory.csv").plot()._repr_png_()
program = [sys.executable, f"{data}/service/app.py", "{port}"]
server = kit.investigate(f"{data}/service/requests.jsonl", program=program, max_memory="128MiB")
assert server.verdict == "leak", server.verdict
study = kit.compare("demo:convnet", {"a": {}, "b": {"settings": {"trim": True}}}, steps=20, repeats=1, verdicts=False)
assert study.report("study.html") and study.to_dict()["variants"]
bench = kit.workbench("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", schedule_only=True, steps=4)
bench.run_button.click()
bench.wait()
assert len(bench.runs[0].steps) == 4 and not bench.desk.problem.value
"""


@pytest.mark.slow
def test_with_the_lowest_release_of_each_dependency(source, tmp_path):
    uv("venv", "--no-project", "--python", other_python("3.11"), tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "--resolution", "lowest-direct", "-r", source / "pyproject.toml")
    uv("pip", "install", "--python", tmp_path / "env", "--no-deps", source)
    subprocess.run([tmp_path / "env/bin/python", "-c", TOUR, source / "data"], cwd=tmp_path, check=True)
