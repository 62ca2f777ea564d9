"""OpenCV's DNN module."""

from __future__ import annotations

from typing import Any

from .base import Backend, Model, Setting, Settings


class OpenCv:
    def __init__(self, model: Model, settings: Settings) -> None:
        import cv2

        self.cv2: Any = cv2
        self.model = model
        self.freeze = settings["freeze"]
        if "threads" in settings:
            cv2.setNumThreads(settings["threads"])
        self.engine = []  # the optional argument of readNetFromONNX, which OpenCV 4 lacks
        if "engine" in settings:
            # By name, because the numbers changed between releases.
            engines = [name for name in dir(cv2.dnn) if name.startswith("ENGINE_")]
            if settings["engine"] not in engines:
                raise RuntimeError(f"this release has no {settings['engine']}; it has {', '.join(engines) or 'none'}")
            self.engine = [getattr(cv2.dnn, settings["engine"])]
        self.nets: dict[Any, Any] = {}  # by the shapes that each was frozen for; None is the model as it is
        if self.freeze == "no":
            self.nets[None] = cv2.dnn.readNetFromONNX(model["path"], *self.engine)

    def frozen(self, feeds: dict[str, Any]) -> Any:
        """A net for just these shapes. Only the declared sizes change: folding them in gives wrong values elsewhere."""
        import numpy as np
        import onnx

        model = onnx.load(self.model["path"])
        for value in model.graph.input:
            if value.name in feeds:
                for dim, extent in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape):
                    dim.dim_value = extent
        serialized = np.frombuffer(model.SerializeToString(), np.uint8)
        return self.cv2.dnn.readNetFromONNX(serialized, *self.engine)

    def net_for(self, feeds: dict[str, Any]) -> Any:
        if self.freeze == "no":
            return self.nets[None]
        shapes = tuple(values.shape for values in feeds.values())
        if shapes not in self.nets:
            if self.freeze == "latest":
                self.nets.clear()
            self.nets[shapes] = self.frozen(feeds)
        return self.nets[shapes]

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        net = self.net_for(feeds)
        for name, values in feeds.items():
            if self.cv2.__version__.startswith("4."):
                values = values.astype("float32", copy=False)  # 4.x computes in nothing else
            if values.ndim == 3 and hasattr(self.cv2, "Mat"):
                values = self.cv2.Mat(values, wrap_channels=False)  # or the last axis is taken for colours
            net.setInput(values, name)
        return list(net.forward(self.model["outputs"]))


def also_needs(settings: Settings) -> dict[str, str | None]:
    if settings["freeze"] == "no":
        return {}
    return {"onnx": "onnx"}


# How OpenCV names a node in an error. The groups are its operator and its name.
NODE = r"Node \[(\w+)@[^\]]*\]:\((?:onnx_node\w*!)?([^)]*)\)"
FREEZE = (
    "Set freeze=each to freeze the model for every shape, or freeze=latest to keep one frozen net at a time. "
    "OpenCV 5 and the other back ends take the model as it is."
)

BACKEND = Backend(
    name="opencv",
    module="cv2",
    packages=("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    oldest="4.5",
    suffixes=(".onnx",),
    runner=OpenCv,
    settings={
        "freeze": Setting(
            "Load the model with fixed input shapes: a net for each shape, or only for the latest",
            ("no", "each", "latest"),
            "no",
        ),
        "engine": Setting("The engine of OpenCV 5, by its constant's name, such as ENGINE_AUTO", str),
        "threads": Setting("Threads for inference", int),
    },
    known_errors={
        rf"(?=.*isDynamicShape).*?{NODE}": r"This engine of OpenCV needs every size when it loads a model, and the "
        rf"\1 node '\2' reads a size that is free. {FREEZE}",
        r"isDynamicShape|total\(os\[i\]\) > 0": f"This engine of OpenCV cannot work out a size that is free. {FREEZE}",
    },
    known_load_errors={
        # A frozen model is read in a step, so this is never said of one.
        rf"{NODE} parse error: OpenCV\(4\.": r"OpenCV 4 could not load the \1 node '\2'. It takes a "
        rf"free size for 0, which may be why. {FREEZE}",
    },
    also_needs=also_needs,
)
