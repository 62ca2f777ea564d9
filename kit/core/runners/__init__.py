"""One file for each back end, holding all that the kit knows of it."""

from ...extensions.gpu import onnxruntime_cuda, tensorrt
from . import mnn, onnxruntime, opencv, openvino, torch

# The first that takes a file is its default.
BACKENDS = {
    module.BACKEND.name: module.BACKEND
    for module in (openvino, onnxruntime, opencv, mnn, onnxruntime_cuda, tensorrt, torch)
}
