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
