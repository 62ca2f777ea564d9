"""Programs in other languages, on their real runtimes."""

import importlib.util
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, finding, investigate, needs, watched
from pytest import approx

from kit.running.inputs.files import locate

pytestmark = pytest.mark.integration

KEYPOINTS = ROOT / "data" / "workloads" / "keypoints.cpp"


def openvino_flags():
    """The wheel has the headers and the library."""
    package = Path(importlib.util.find_spec("openvino").origin).parent
    library = next((package / "libs").glob("libopenvino.so.*"))
    return ["-std=c++17", f"-I{package / 'include'}"], [str(library), f"-Wl,-rpath,{library.parent}"]


@pytest.mark.slow
def test_report_1_as_an_executable(tmp_path):
    compiling, linking = openvino_flags()
    subprocess.run(["c++", *compiling, KEYPOINTS, *linking, "-o", tmp_path / "keypoints"], check=True)
    env = {"MODEL": locate("demo:keypoints")}
    as_it_is = watched([tmp_path / "keypoints"], 10, 3, env=env)
    assert as_it_is.verdict.kind in ("inconclusive", "bounded-cache"), as_it_is.verdict
    losing = watched([tmp_path / "keypoints"], 15, 6, env=env | {"LOSE": 1}, step_on="^matched", owner=True)
    leak = finding(losing, "leak", per="step", lost=True)
    assert leak.amount == approx(72, rel=0.3) and leak.owner == "write_label in keypoints"


@pytest.mark.slow
def test_report_1_as_a_workload_file():
    compiling, linking = openvino_flags()
    env = {"MODEL": locate("demo:keypoints"), "CXXFLAGS": shlex.join(compiling), "LDFLAGS": shlex.join(linking)}
    verdict = investigate(KEYPOINTS, 20, {"repeats": 64, "inputs": 64}, env=env).verdict
    assert verdict.kind in ("growing-cache", "bounded-cache"), verdict


NODE = """\
const kept = new Map();
setInterval(() => { for (let k = 0; k < 20; k++) kept.set(kept.size, [Buffer.alloc(9000, 1), "x".repeat(k)]); }, 10);
"""
JAVA = """\
import java.nio.ByteBuffer;
import java.util.*;

public class Main {
    public static void main(String[] arguments) throws Exception {
        List<Object> kept = new ArrayList<>();
        for (;; Thread.sleep(2)) {
            kept.add(new byte[20_000]);
            kept.add(ByteBuffer.allocateDirect(9000));
        }
    }
}
"""


@pytest.mark.parametrize(
    ("runtime", "name", "source"), [("node", "main.js", NODE), ("java", "Main.java", JAVA)], ids=["node", "java"]
)
def test_a_managed_heap_that_grows_is_not_accused(tmp_path, runtime, name, source):
    (tmp_path / name).write_text(source)
    run = watched([needs(shutil.which(runtime), runtime), tmp_path / name], 10, 3)
    assert run.verdict == "inconclusive" and run.verdict.findings[0].amount > 0, run.verdict
