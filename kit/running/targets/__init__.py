"""The kinds of thing that the kit can investigate. Each is one file, and is listed here."""

from __future__ import annotations

import os
import shlex
import shutil

from kit.core.errors import InputError
from kit.core.request import Request
from kit.extensions.functions.target import FunctionTarget
from kit.extensions.functions.torch_module import ModuleTarget
from kit.extensions.logs.target import LogFile
from kit.extensions.programs.server import Server
from kit.extensions.programs.watched import Watched
from kit.running.inputs import files, hub

from .base import Planned
from .model import ModelFile
from .native import NativeFile
from .workload import WorkloadFile

TARGETS: list[type[Planned]] = [
    Watched,
    LogFile,
    Server,
    ModuleTarget,
    FunctionTarget,
    WorkloadFile,
    NativeFile,
    ModelFile,
]
LOG_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".dat", ".json")
WEIGHTS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
ONLY_WEIGHTS = """\
is not a program that the kit can run. Load the model in Python, and give that:
    model = MyModel().eval()  # or transformers.AutoModel.from_pretrained(NAME), which needs no second line
    model.load_state_dict(torch.load(PATH))  # or safetensors.torch.load_file(PATH)
    kit.investigate(model, shapes="input_ids[0]=1..4 input_ids[1]=8..128")
If the repository has an ONNX file, give that file's address, like hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."""


def kind_of(request: Request) -> type[Planned]:
    """Without reading any file."""
    for kind in TARGETS:
        if kind.takes(request):
            return kind
    if advice := _other_command(request.target):
        raise InputError(advice)
    name = files.locate(request.target).name  # which says so first, if there is no such file
    known = sorted(suffix for kind in TARGETS for suffix in kind.suffixes)
    raise InputError(f"The kit cannot tell what {name} is. It takes files that end in {', '.join(known)}.")


def _other_command(target: str) -> str | None:
    """For what `run` does not take, and another command does."""
    quoted, suffix = shlex.quote(target), files.suffix_of(target)
    if target.isdecimal() and not os.path.exists(target):
        return f"To look at a running process, use `python -m kit watch --pid {target} --census`."
    if suffix in WEIGHTS or hub.is_a_repository(target):
        return f"{target} {ONLY_WEIGHTS}"
    if not files.is_local(target):
        return None
    if target.startswith(("http://", "https://")):
        return (
            "To measure a server, give requests for it, and its process: "
            "`python -m kit run requests.jsonl --url URL --pid N`, or --program COMMAND in place of --pid."
        )
    if suffix in LOG_SUFFIXES:
        return f"If it is a log of memory, use `python -m kit read {quoted}`. A trace of shapes goes in --shapes."
    if suffix == ".recording":
        return f"To see a recording's verdict, use `python -m kit show {quoted}`."
    if shutil.which(target) or (os.path.isfile(target) and os.access(target, os.X_OK) and not suffix):
        return f"To watch a program as it is, use `python -m kit watch -- {quoted}`."
    if not os.path.exists(target) and shutil.which(target.partition(" ")[0]):
        return f"To watch a command as it is, use `python -m kit watch -- {target}`."
    return None


def plan(request: Request) -> Planned:
    return kind_of(request)(request)
