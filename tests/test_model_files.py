"""Models and samples as people really have them: they run, or the message says what to supply."""

import numpy as np
import onnx
import pytest
from helpers import cli, dense, investigate, passthrough, save_model
from PIL import Image
from pytest import approx

import kit
from kit.core.request import Request
from kit.running import targets
from kit.running.worker.arrays import make_feeds

pytestmark = pytest.mark.integration

X, Y = ("x", "float32", ["n", 4]), ("y", "float32", ["n", 4])


def briefly(target, **options):
    run = kit.investigate(target, **{"backend": "onnxruntime", "schedule_only": True, "steps": 4, **options})
    assert run.info["end"]["how"] == "finished", run.verdict
    return run


def made(target, i, **options):
    """The arrays for one input. A recording keeps no trace of the user's own data, so these are made here."""
    inputs = targets.plan(Request.of(target, **options)).inputs
    return [array.ravel().tolist() for array in make_feeds(inputs.recipes, *inputs.item(i)[1:], seed=0).values()]


def fed(run, call=0):
    """What a pass-through model got, for each input."""
    return [output.values for output in run.recording.fingerprint.outputs[call]]


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "mnn", "opencv"])
def test_external_weights_in_a_folder_with_spaces_and_accents(tmp_path, backend):
    (folder := tmp_path / "mes modèles").mkdir()
    external = {"save_as_external_data": True, "location": "poids.bin", "size_threshold": 0}
    path = save_model(
        folder / "réseau 1.onnx", [("MatMul", ["x", "w"], "y")], [X], [Y], {"w": np.eye(4, dtype="f")}, **external
    )
    run = briefly(path, backend=backend, shapes="n=3", feeds={"x": "1,2,3,4"})
    assert fed(run) == [[1, 2, 3, 4] * 3]
    (folder / "poids.bin").unlink()
    with pytest.raises(kit.InputError, match="poids.bin, which is missing"):
        briefly(path, backend=backend)


def test_weights_listed_as_inputs_are_not_fed(tmp_path):
    inputs = [X, ("w", "float32", [4, 4])]
    path = save_model(tmp_path / "m.onnx", [("MatMul", ["x", "w"], "y")], inputs, [Y], {"w": np.eye(4, dtype="f")})
    assert [spec["name"] for spec in briefly(path).info["plan"]["inputs"]] == ["x"]


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_scalar_bool_string_and_half_inputs(tmp_path, backend):
    inputs = [("rate", "float32", []), ("flag", "bool", [1]), ("words", "object", ["n"]), ("half", "float16", ["n", 2])]
    run = briefly(passthrough(tmp_path / "m.onnx", *inputs), backend=backend, shapes="n=3")
    assert run.steps["outputs"][0] == "scalar 1 3 3x2"
    assert fed(run)[1] == [1] and len(set(fed(run)[2])) == 3


def test_unnamed_and_repeated_dimensions(tmp_path):
    path = passthrough(tmp_path / "m.onnx", ("x", "float32", [None, "?", "?"]))
    assert briefly(path, shapes="x[0]=2 x[1]=3 x[2]=5").steps["outputs"][0] == "2x3x5"


def test_a_decoder_with_past_keys_and_values(tmp_path):
    inputs = [
        ("new_key", "float32", ["batch_size", 2, "sequence_length", 8]),
        ("past_key_values.0.key", "float32", ["batch_size", 2, "past_sequence_length", 8]),
        ("attention_mask", "float32", ["batch_size", "past_sequence_length + 1"]),
    ]
    nodes = [
        ("Concat", ["past_key_values.0.key", "new_key"], "key", {"axis": 2}),
        ("Einsum", ["key", "attention_mask"], "y", {"equation": "bhtd,bt->bt"}),
    ]
    path = save_model(tmp_path / "m.onnx", nodes, inputs, [("y", "float32", ["batch_size", "total"])])
    assert briefly(path, shapes="batch_size=2 sequence_length=3 past_sequence_length=10").steps["outputs"][0] == "2x13"
    assert briefly(path).steps["outputs"].nunique() > 1


def test_no_dynamic_dimension_at_all(tmp_path):
    path = passthrough(tmp_path / "m.onnx", ("x", "float32", [1, 4]))
    assert investigate(path, 8, backend="onnxruntime").verdict == "steady"


def test_an_input_that_is_a_shape_must_be_supplied(tmp_path):
    inputs = [("x", "float32", [1]), ("size", "int64", [2])]
    path = save_model(tmp_path / "m.onnx", [("Expand", ["x", "size"], "y")], inputs, [("y", "float32", ["a", "b"])])
    with pytest.raises(kit.InputError, match="feeds={.size."):
        briefly(path)
    assert briefly(path, feeds={"size": [3, 5]}).steps["outputs"][0] == "3x5"


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "mnn", "opencv"])
def test_an_unsupported_operator_is_named(tmp_path, backend):
    path = save_model(tmp_path / "m.onnx", [("Frobnicate", ["x"], "y")], [X], [Y])
    done = cli("run", path, "--backend", backend)
    assert done.returncode == 2 and "Frobnicate" in done.stderr


def test_files_that_are_not_models(tmp_path):
    whole = dense(tmp_path / "whole.onnx", 8, 2).read_bytes()
    for name, content, words in [
        ("cut.onnx", whole[: len(whole) // 2], "truncated"),
        ("pointer.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("empty.onnx", b"", "is empty"),
        ("weights.pt", whole, r"\.onnx"),
        ("page.xml", b"<html></html>", "model.bin|page.bin"),
        ("noise.mnn", whole, "mnn cannot read the model"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(kit.InputError, match=words):
            kit.investigate(tmp_path / name)
    for target, words in [
        ("nowhere.onnx", "does not exist"),
        ("demo:convent", "demo:convnet"),
        ("hf://org", "names no file"),
    ]:
        with pytest.raises(kit.InputError, match=words):
            kit.investigate(target)


def test_weights_outside_the_models_folder_are_refused(tmp_path):
    model = onnx.load(dense(tmp_path / "m.onnx", 4, 1))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(kit.InputError, match="outside its own folder"):
        briefly(tmp_path / "m.onnx")


def test_too_large_a_shape_is_refused_before_it_is_allocated():
    with pytest.raises(kit.InputError, match="inputs alone take.*limit of 4"):
        briefly("demo:convnet", shapes="height=32..100000 width=100000")


def test_values_are_fresh_or_the_same_and_always_seeded(tmp_path):
    path = passthrough(tmp_path / "m.onnx", ("x", "float32", [4]))
    fresh, again, same = briefly(path), briefly(path), briefly(path, values="same")
    assert fed(fresh, 0) == fed(fresh, 1) == fed(again, 0) != fed(fresh, 2)
    assert fed(same, 0) == fed(same, 2) and fed(briefly(path, seed=1)) != fed(fresh)


def test_guesses_and_overrides(tmp_path):
    inputs = [("text", "int64", [1, "n"]), ("text_lengths", "int64", [1]), ("position_ids", "int64", [1, "n"])]
    path = passthrough(tmp_path / "m.onnx", *inputs, ("key_padding_mask", "bool", [1, "n"]))
    assert fed(briefly(path, shapes="n=3"))[1:] == [[3], [0, 1, 2], [0, 0, 0]]
    np.save(tmp_path / "ids.npy", [7, 8, 9])
    feeds = {
        "text": tmp_path / "ids.npy",
        "text_lengths": "5..5",
        "position_ids": "length:n",
        "key_padding_mask": "ones",
    }
    assert made(path, 0, shapes="n=3", feeds=feeds) == [[7, 8, 9], [5], [3, 3, 3], [1, 1, 1]]
    for target, wrong, words in [
        (path, {"txet": "1"}, "Did you mean text"),
        (path, {"text": "0.5"}, "cannot fill"),
        ("demo:transformer", {"input_ids": "0..1000"}, "to 999"),
    ]:
        with pytest.raises(kit.InputError, match=words):
            briefly(target, feeds=wrong)


def test_a_trace_drives_the_schedule(tmp_path):
    (tmp_path / "t.csv").write_text("when;Sequence Length;batch_size\n9:00;12;1\n9:01;30;2\n9:02;12;1\n")
    run = briefly("demo:transformer", shapes=tmp_path / "t.csv", steps=None)
    assert run.steps["outputs"].tolist() == ["1x12x64", "2x30x64", "1x12x64"]
    assert run.steps["sight"].tolist() == ["first sight", "first sight", "return"]


def test_a_folder_of_images(tmp_path):
    for k, colour in enumerate([(255, 0, 0), (0, 0, 255)]):
        Image.new("RGB", (30, 20), colour).save(tmp_path / f"{k}.png")
    path = passthrough(tmp_path / "m.onnx", ("image", "float32", [1, 3, "height", "width"]))
    options = {"samples": tmp_path, "shapes": "height=1 width=2", "schedule": "cycle"}
    assert [made(path, i, **options) for i in (0, 1)] == [[[1, 1, 0, 0, 0, 0]], [[0, 0, 0, 0, 1, 1]]]
    assert briefly(path, **options).recording.fingerprint is None


def test_a_folder_of_arrays(tmp_path):
    for k in (2, 3):
        np.savez(tmp_path / f"{k}.npz", x=np.full((k, 4), k / 10))
    path = passthrough(tmp_path / "m.onnx", X, ("mask", "int64", ["n"]))
    run = briefly(path, samples=tmp_path, schedule="cycle")
    assert run.steps["outputs"][:2].tolist() == ["2x4 2", "3x4 3"]
    assert made(path, 1, samples=tmp_path, schedule="cycle")[0] == approx([0.3] * 12)
    np.savez(tmp_path / "4.npz", x=np.array([{"pickled": True}]))
    with pytest.raises(kit.InputError, match="4.npz cannot be read"):
        briefly(path, samples=tmp_path)


def takes_only_some(tmp_path, rows):
    """Its height is declared free, and must be so many rows."""
    nodes = [("Transpose", ["x"], "t", {"perm": [0, 1, 3, 2]}), ("MatMul", ["t", "w"], "y")]
    image, output = ("x", "float32", [1, 3, "height", "width"]), ("y", "float32", [1, 3, "width", 2])
    return save_model(tmp_path / "rows.onnx", nodes, [image], [output], {"w": np.ones((rows, 2), "f")})


def test_a_guess_that_fails_is_left_out_if_an_earlier_one_worked(tmp_path):
    smallest = targets.plan(Request.of(takes_only_some(tmp_path, 1))).inputs.space.sizes()["height"][0]
    run = investigate(takes_only_some(tmp_path, smallest), 4, backend="onnxruntime")
    assert run.info["end"]["how"] == "finished" and f"height only at {smallest}," in str(run.verdict)
    assert run.info["plan"]["sizes"]["height"][2] == 1 < run.info["plan"]["sizes"]["width"][2]


def test_if_no_guess_works_the_message_has_the_guesses_and_their_options(tmp_path):
    done = cli("run", takes_only_some(tmp_path, 7), "--backend", "onnxruntime")
    assert done.returncode == 2 and all(words in done.stderr for words in ("height=", "--shapes", "--feed", "  x: "))
