"""Models from Hugging Face, on a stand-in for the hub that listens on loopback."""

import hashlib
import http.server
import threading
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from helpers import CPU_BACKENDS, save_model, wait_for
from onnx import helper, numpy_helper
from test_workbench import MODEL, opened, press, shown

import kit
from kit.running.inputs import hub
from kit.running.inputs.files import companions

pytestmark = pytest.mark.integration

EXTERNAL = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Serves the files of a folder, at the revision refs/pr/1. The download of `endless.onnx` never ends."""
    folder, is_over, hung_up = tmp_path / "served", threading.Event(), threading.Event()
    folder.mkdir()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = unquote(self.path).removeprefix("/org/repo/resolve/refs/pr/1/")
            self.is_endless = name == "endless.onnx"
            if not self.is_endless and not (folder / name.lstrip("/")).is_file():
                return self.send_error(404)
            content = b"" if self.is_endless else (folder / name).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(2**30 if self.is_endless else len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")
            try:
                while self.is_endless and not is_over.wait(0.1):
                    self.wfile.write(bytes(2**21))
            except OSError:
                hung_up.set()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub, "_fetched", {})
        yield folder, hung_up
        is_over.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("hf://org/repo/onnx/a b.onnx", ""),
        ("hf://org/repo@v1/onnx/a b.onnx", "v1"),
        ("hf://org/repo@refs/pr/1/onnx/a b.onnx", "refs/pr/1"),
        ("hf://org/repo@refs%2Fpr%2F1/onnx/a b.onnx", "refs/pr/1"),
        ("https://huggingface.co/org/repo/blob/main/onnx/a%20b.onnx", "main"),
        ("https://huggingface.co/org/repo/resolve/refs%2Fpr%2F1/onnx/a%20b.onnx?download=true", "refs/pr/1"),
    ],
)
def test_an_address(address, revision):
    assert hub.parse(address) == hub.HubFile("org/repo", revision, "onnx/a b.onnx")


def test_the_address_of_a_repository_says_what_to_paste():
    with pytest.raises(kit.InputError, match="give that file's address"):
        kit.investigate("https://huggingface.co/org/repo")


def test_external_weights_from_the_hub_load_on_every_back_end(stand_in):
    shapes = [("x", "float32", ["n", 64])], [("y", "float32", ["n", 64])]
    weights = {"w": np.ones((64, 64), "float32")}
    save_model(stand_in[0] / "model.onnx", [("MatMul", ["x", "w"], "y")], *shapes, weights, **EXTERNAL)
    address = "https://huggingface.co/org/repo/resolve/refs%2Fpr%2F1/model.onnx?download=true"
    for backend in CPU_BACKENDS:
        settings = {"freeze": "latest"} if backend == "opencv" else {}  # which reads them with onnx.load
        run = kit.investigate(address, backend=backend, settings=settings, shapes="n=2", steps=2, schedule_only=True)
        assert list(run.steps["outputs"]) == ["2x64"] * 2


def test_weights_inside_a_subgraph_are_found(tmp_path):
    value = helper.make_tensor_value_info("kept", onnx.TensorProto.FLOAT, [4])
    weight = numpy_helper.from_array(np.ones(4, "float32"), "w")
    branch = helper.make_graph([helper.make_node("Identity", ["w"], ["kept"])], "branch", [], [value], [weight])
    node = ("If", ["c"], "y", {"then_branch": branch, "else_branch": branch})
    path = save_model(tmp_path / "m.onnx", [node], [("c", "bool", [])], [("y", "float32", [4])], **EXTERNAL)
    assert companions(path) == ["model.onnx_data"]


def test_a_download_shows_progress_and_stop_ends_it(stand_in):
    bench = opened()
    bench.form.fields[MODEL].enter("hf://org/repo@refs/pr/1/endless.onnx")
    wait_for(lambda: "MiB so far" in shown(bench) and not bench.stop_button.disabled)
    press(bench, "Stop")
    assert stand_in[1].wait(60) and "downloading" not in shown(bench)


def test_a_conversion_shows_progress_and_stop_ends_it(tmp_path):
    path = save_model(tmp_path / "m.onnx", [("Neg", ["x"], "y")], [("x", "float32", [7])], [("y", "float32", [7])])
    (tmp_path / "_tools.py").write_text("import time\ntime.sleep(600)")  # in place of MNN's converter
    stop = threading.Event()

    def progress(now):
        if now.phase.startswith("converting the model"):
            stop.set()

    (out := tmp_path / "r").write_text("an earlier recording")
    options = {"backend": "mnn", "env": {"PYTHONPATH": tmp_path}, "out": out, "overwrite": True}
    run = kit.investigate(path, progress=progress, stop=stop, **options)
    assert out.read_text() == "an earlier recording"
    assert run.verdict == "inconclusive" and "stopped while converting" in run.verdict.findings[0].evidence
    assert kit.load(run.path).plot().axes
