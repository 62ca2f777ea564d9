"""One file for each back end, holding all that the kit knows of it."""

from . import mnn, onnxruntime, opencv, openvino

BACKENDS = {module.BACKEND.name: module.BACKEND for module in (openvino, onnxruntime, opencv, mnn)}
