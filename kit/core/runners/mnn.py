"""MNN, through its session interface. Most of its failures are silent, so every result is checked."""

from __future__ import annotations

import os
from typing import Any

from .base import Backend, DescribedInput, Description, Model, Setting, Settings


class Mnn:
    def __init__(self, model: Model, settings: Settings) -> None:
        import MNN

        self.mnn = MNN
        self.interpreter = MNN.Interpreter(model["path"])
        self.session = self.interpreter.createSession(dict(settings))
        self.inputs = self.interpreter.getSessionInputAll(self.session)
        outputs = self.interpreter.getSessionOutputAll(self.session)
        output_names = model["outputs"] or list(outputs)
        self.outputs = [outputs[name] for name in output_names]
        if not self.outputs:
            raise RuntimeError("MNN could not make a session of this model")
        self.types = {MNN.Halide_Type_Float: "float32", MNN.Halide_Type_Int: "int32", MNN.Halide_Type_Uint8: "uint8"}
        self.shapes: Any = None

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        shapes = {name: feeds[name].shape for name in self.inputs}
        if shapes != self.shapes:
            for name, tensor in self.inputs.items():
                self.interpreter.resizeTensor(tensor, shapes[name])
            self.interpreter.resizeSession(self.session)  # says True even for an impossible shape
            self.shapes = shapes
        for name, tensor in self.inputs.items():
            tensor.copyFrom(self.host_tensor(tensor, feeds[name]))
        code = self.interpreter.runSession(self.session)
        if code != 0:
            raise RuntimeError(f"MNN's runSession returned error code {code}")
        return [self.read(tensor) for tensor in self.outputs]

    def host_tensor(self, tensor: Any, values: Any) -> Any:
        kind = tensor.getDataType()
        layout = tensor.getDimensionType()
        if layout != self.mnn.Tensor_DimensionType_Tensorflow:
            layout = self.mnn.Tensor_DimensionType_Caffe  # not the packed layout that MNN may use inside
        return self.mnn.Tensor(values.shape, kind, values.astype(self.types[kind], copy=False), layout)

    def read(self, tensor: Any) -> Any:
        import numpy as np

        shape = tuple(tensor.getShape())
        if min(shape, default=0) < 0:
            raise RuntimeError(f"MNN left an output with the shape {shape}")
        values = np.zeros(shape, self.types[tensor.getDataType()])
        if values.size == 0:
            return values
        host = self.host_tensor(tensor, values)
        tensor.copyToHostTensor(host)
        return host.getNumpyData().reshape(shape).copy()  # the view does not keep its tensor alive

    def figures(self) -> dict[str, int]:
        mebibytes = self.interpreter.getSessionInfo(self.session, 0)  # 0 asks for its memory
        return {"runtime": int(mebibytes * 2**20)}


def convert(model: Model, settings: Settings, folder: str) -> str:
    # Not MNN.tools.mnnconvert, which runs pip and contacts a log service.
    import _tools

    path = model["path"]
    converted = os.path.join(folder, "model.mnn")
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", converted, "--bizCode", "kit"])
    if not os.path.isfile(converted) or not os.path.getsize(converted):  # it says True whatever happens
        raise RuntimeError("MNN's converter wrote no model")
    return converted


def describe(path: str, settings: Settings) -> Description:
    runner = Mnn({"path": path, "inputs": [], "outputs": []}, {})
    inputs = []
    for name, tensor in runner.inputs.items():
        dtype = runner.types[tensor.getDataType()]
        dims = [extent if extent > 0 else None for extent in tensor.getShape()]
        # The format stores a free batch size as 1, and any input can be resized.
        inputs.append(DescribedInput(name=name, dtype=dtype, dims=dims, resizable=True))
    return {"inputs": inputs}


BACKEND = Backend(
    name="mnn",
    module="MNN",
    packages=("MNN",),
    oldest="2.8",
    suffixes=(".onnx", ".mnn"),
    runner=Mnn,
    settings={
        "numThread": Setting("Threads for inference", int),
        "precision": Setting("The precision of the arithmetic", ("normal", "high", "low")),
    },
    known_errors={
        r"These Op Not Support: *([^\n]+)": r"MNN does not support \1. Try another back end.",
        r"createSession failed": "MNN's sessions cannot run a model whose shapes depend on its data, or a damaged one. "
        "Try another back end.",
        r"Compute Shape Error for (\S+)": r"MNN could not work out the shape of \1. Choose shapes that it takes.",
    },
    describe=describe,
    convert=convert,
)
