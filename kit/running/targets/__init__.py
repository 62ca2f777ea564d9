"""Finds the kind of target that a request is for. The kinds are listed in kit/core/target_kinds.py."""

from __future__ import annotations

import os
import shlex
import shutil

from kit.core.errors import InputError
from kit.core.request import Request
from kit.core.runners import model_suffixes
from kit.core.target_kinds import TARGETS, TargetKind
from kit.core.wording import elsewhere, option
from kit.running.inputs import files, hub

from .base import Planned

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
    for kind in TARGETS.values():
        if _fits(kind, request):
            return kind.load()
    if advice := _other_command(request.target):
        raise InputError(advice)
    name = files.locate(request.target).name  # which says so first, if there is no such file
    others = [suffix for kind in TARGETS.values() for suffix in kind.load().suffixes]
    known = sorted({*model_suffixes(), *others})
    raise InputError(f"The kit cannot tell what {name} is. It takes files that end in {', '.join(known)}.")


def _fits(kind: TargetKind, request: Request) -> bool:
    if kind.is_chosen_by:
        return kind.is_chosen_by(request)
    return kind.load().takes(request)


def _other_command(target: str) -> str | None:
    """For what `run` does not take, and another command does."""
    quoted, suffix = shlex.quote(target), files.suffix_of(target)
    if target.isdecimal() and not os.path.exists(target):
        return f"To look at a running process, use {elsewhere('A running process', f'watch --pid {target} --census')}."
    if suffix in WEIGHTS or hub.is_a_repository(target):
        return f"{target} {ONLY_WEIGHTS}"
    if not files.is_local(target):
        return None
    if target.startswith(("http://", "https://")):
        server = elsewhere("A server", "run requests.jsonl --url URL --pid N")
        return (
            f"To measure a server, give requests for it, and its process: {server}, "
            f"or {option('program', placeholder='COMMAND')} in place of {option('pid')}."
        )
    if suffix in LOG_SUFFIXES:
        log = elsewhere("A log of memory", f"read {quoted}")
        return f"If it is a log of memory, use {log}. A trace of shapes goes in {option('shapes')}."
    if suffix == ".recording":
        return f"To see a recording's verdict, use {elsewhere('A recording', f'show {quoted}')}."
    if shutil.which(target) or (os.path.isfile(target) and os.access(target, os.X_OK) and not suffix):
        return f"To watch a program as it is, use {elsewhere('A command', f'watch -- {quoted}')}."
    if not os.path.exists(target) and shutil.which(target.partition(" ")[0]):
        return f"To watch a command as it is, use {elsewhere('A command', f'watch -- {target}')}."
    return None


def plan(request: Request) -> Planned:
    return kind_of(request)(request)
