"""The configuration that people deploy reaches the runtime, and a misspelling does not."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import dense, save_model
from onnx import helper

import kit
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.running.process.environments import environment

pytestmark = pytest.mark.integration


@pytest.fixture
def model(tmp_path):
    return dense(tmp_path / "m.onnx", 8, 2)


def trial(model, backend, **settings):
    return kit.investigate(model, backend=backend, settings=settings, shapes="n=1,3", steps=4, schedule_only=True)


def test_onnxruntimes_options_and_config_entries_write_an_ort_file_that_can_be_measured(model, tmp_path):
    saved = tmp_path / "saved.bin"  # only the config entry can make a file of this name an .ort model
    settings = {"optimized_model_filepath": saved, "session.save_model_format": "ORT", "execution_mode": "ORT_PARALLEL"}
    trial(model, "onnxruntime", inter_op_num_threads=2, graph_optimization_level="ORT_ENABLE_BASIC", **settings)
    assert saved.read_bytes()[4:8] == b"ORTM"
    run = trial(saved.rename(tmp_path / "saved.ort"), None)
    assert run.info["plan"]["backend"] == "onnxruntime" and set(run.steps["outputs"]) == {"1x8", "3x8"}


def test_a_provider_and_an_entry_of_the_run_reach_onnxruntime(model):
    assert len(trial(model, "onnxruntime", provider="AzureExecutionProvider").steps) == 4
    with pytest.raises(kit.InputError, match="nonsense"):
        trial(model, "onnxruntime", **{"run.memory.enable_memory_arena_shrinkage": "nonsense"})


def test_custom_operators(tmp_path):
    python = environment(Request("", requirements=["onnxruntime-extensions", "onnxruntime"]), []).python
    library = next(Path(python).parent.parent.rglob("_extensions_pydll*.so"))
    node = helper.make_node("StringUpper", ["x"], ["y"], domain="ai.onnx.contrib")
    values = [[helper.make_tensor_value_info(name, onnx.TensorProto.STRING, ["n"])] for name in "xy"]
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.contrib", 1)]
    made = helper.make_model(helper.make_graph([node], "test", *values), opset_imports=opsets, ir_version=7)
    onnx.save(made, tmp_path / "m.onnx")
    assert set(trial(tmp_path / "m.onnx", "onnxruntime", custom_ops=library).steps["outputs"]) == {"1", "3"}
    with pytest.raises(kit.InputError, match="StringUpper"):
        trial(tmp_path / "m.onnx", "onnxruntime")


def test_openvinos_properties_and_devices(model, tmp_path):
    run = trial(model, "openvino", NUM_STREAMS="auto", CACHE_DIR=tmp_path / "blobs", ENABLE_HYPER_THREADING="NO")
    assert list((tmp_path / "blobs").glob("*.blob")) and "was not measured" not in str(run.verdict.notes)
    assert "'NUM_STREAMS': 'AUTO'" in run.report(tmp_path / "r.py").read_text()
    assert "that AUTO may have chosen" in str(trial(model, "openvino", device="AUTO").verdict.notes)


@pytest.mark.parametrize(
    ("backend", "settings", "device"),
    [
        ("openvino", {"device": "HETERO:GPU.1,CPU"}, "the GPU.1"),
        ("openvino", {"device": "AUTO:CPU"}, None),
        ("onnxruntime", {"provider": "DmlExecutionProvider"}, "the device of DmlExecutionProvider"),
        ("onnxruntime", {}, None),
    ],
)
def test_a_device_whose_memory_goes_unmeasured_is_named(backend, settings, device):
    assert BACKENDS[backend].unmeasured_device(settings) == device


@pytest.mark.parametrize(
    ("backend", "settings", "words"),
    [
        ("openvino", {"CACHE_DIRR": "x"}, "Did you mean CACHE_DIR"),
        ("openvino", {"device": "CPUU"}, "Did you mean CPU"),
        ("openvino", {"NUM_STREAMS": "many"}, "whole number or AUTO"),
        ("onnxruntime", {"session.disable_prepackin": "1"}, "There is no setting"),
        ("onnxruntime", {"memory.enable_memory_arena_shrinkage": "cpu:0"}, "Write it as run.memory"),
        ("onnxruntime-cuda", {"provider.device_id": "1"}, "Did you mean device_id"),
        ("onnxruntime", {"provider": "CPUExecutionProvidr"}, "Did you mean CPUExecutionProvider"),
        ("onnxruntime", {"inter_op_num_thread": "1"}, "Did you mean inter_op_num_threads"),
    ],
)
def test_a_misspelling_is_refused(model, backend, settings, words):
    with pytest.raises(kit.InputError, match=words):
        trial(model, backend, **settings)


def test_sequences_and_maps_are_outputs_like_any_other(tmp_path):
    path = save_model(tmp_path / "m.onnx", [("Softmax", ["x"], "p")], [("x", "float32", ["n", 3])], [])
    made = onnx.load(path)
    made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    made.graph.node.append(
        helper.make_node("ZipMap", ["p"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[4, 5, 6])
    )
    made.graph.node.append(helper.make_node("SplitToSequence", ["x"], ["rows"]))
    number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    for name, element in (("maps", helper.make_map_type_proto(onnx.TensorProto.INT64, number)), ("rows", number)):
        made.graph.output.append(helper.make_value_info(name, helper.make_sequence_type_proto(element)))
    onnx.save(made, path)
    result = kit.compare(path, {"a": {}}, backend="onnxruntime", shapes="n=2", steps=3, repeats=1, verdicts=False)
    assert not result.errors
    maps, rows = result.runs["a"][0].recording.fingerprint.outputs[0]
    assert np.isclose(sum(maps.values), 2) and len(rows.values) == 6
