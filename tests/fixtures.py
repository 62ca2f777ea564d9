"""What the tests share, on every system."""

import os
import sys

import pytest

# Before anything can import a runtime: they report usage by default.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

from helpers import PRELUDE  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A cache folder for the whole session, with a space in its path, which LD_PRELOAD cannot hold."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kit home"
    os.environ["LEAK_OR_CACHE_HOME"] = str(folder)
    return folder


@pytest.fixture
def workload(tmp_path):
    """Writes a workload file from the bodies of its functions."""

    def write(step="pass", setup="return []", top="", teardown=None, name="workload.py"):
        def function(head, body):
            return f"def {head}:\n" + "".join(f"    {line}\n" for line in body.splitlines())

        parts = [PRELUDE, top, function("setup()", setup), function("step(state, i)", f"n = next(calls)\n{step}")]
        path = tmp_path / name
        path.write_text("\n".join([*parts, function("teardown(state)", teardown) if teardown else ""]))
        return path

    return write
