"""What to do about a finding. It follows from the classes and libraries that were found, by one small table."""

from __future__ import annotations

import re
from typing import NamedTuple

from kit.core.record.recording import Recording
from kit.core.record.words import Kind
from kit.core.verdict.findings import Finding
from kit.core.wording import option

CACHES: tuple[Kind, ...] = ("growing-cache", "bounded-cache")
GROWTH: tuple[Kind, ...] = ("leak", "inconclusive", *CACHES)
MANY = 1 / 4  # of the count of the class that has most bytes


class Rule(NamedTuple):
    sign: str  # a pattern, in the classes of what grew or on the paths to it
    kinds: tuple[Kind, ...]
    advice: str
    package: str = ""  # that must have been imported too
    needs_many: bool = False  # then a few odd objects of that class are no sign


RULES = [
    Rule(
        r"torch::autograd::(generated::|AccumulateGrad|CopySlices|PyNode)",
        GROWTH,
        "The tensors keep their autograd graph. Call the model under torch.no_grad(), or detach() what you keep.",
    ),
    Rule(
        r"the base of a view",
        GROWTH,
        "Each small view keeps the whole array that it was cut from. Keep a copy() of it, and bound what you keep.",
        needs_many=True,
    ),
    Rule(
        r"torch::autograd::DifferentiableViewMeta",
        GROWTH,
        "Each view keeps the whole tensor that it was cut from. Keep a clone() of it, and bound what you keep.",
        needs_many=True,
    ),
    Rule(
        r"^traceback$",
        GROWTH,
        "An exception that is kept holds the frames of every raise. Raise a new one each time, and keep only its text.",
    ),
    Rule(
        r"ov::intel_cpu|libopenvino|^openvino$",
        CACHES,
        "OpenVINO keeps kernels for each shape. Lower CPU_RUNTIME_CACHE_CAPACITY and ONEDNN_PRIMITIVE_CACHE_CAPACITY, "
        "or pad to fewer shapes.",
    ),
    Rule(
        r"dnnl|ideep",
        CACHES,
        "oneDNN keeps kernels for each shape. Set LRU_CACHE_CAPACITY=1 and ONEDNN_PRIMITIVE_CACHE_CAPACITY=0, "
        "or pad to fewer shapes.",
        package="torch",
    ),
    Rule(
        r"onnxruntime(::|$)",
        CACHES,
        "The session keeps a plan for each shape, and an arena. Switch off enable_mem_pattern or enable_cpu_mem_arena, "
        "or pad to fewer shapes.",
    ),
]
BY_RESOURCE = {
    "descriptors": "Close what each call opens, as a `with` block does.",
    "threads": "Join the threads that each call starts, or use one pool.",
    "shared": "Close and delete the files that each call makes in memory.",
    "gpu": "Free what each call puts on the GPU, or keep a copy on the host.",
}
BY_KIND = {
    "growing-cache": "Give it a bound, or send fewer distinct inputs.",
    "bounded-cache": "Allow for it in the memory limit.",
    "allocator-retention": "Allow for it in the memory limit, or call malloc_trim(0) now and then.",
    "one-time": "Allow for it once.",
}
PINNED = (
    "Keep nothing from each call, or keep a plain copy. MALLOC_MMAP_THRESHOLD_=65536 gives large blocks back at once."
)


def advice_for(finding: Finding, recording: Recording) -> str:
    if known := _by_its_signs(finding, recording):
        return known
    if finding.kind == "inconclusive" and finding.holder and recording.request.mode == "watch":
        return f"If that has no bound, give it one. {finding.advice}"
    if finding.kind == "inconclusive" or finding.advice:
        return finding.advice
    if finding.kind == "allocator-retention" and finding.per:
        return PINNED
    if finding.kind != "leak":
        return BY_KIND[finding.kind]
    advice = _for_a_leak(finding, recording)
    if recording.request.callers > 1 and finding.per == "step":
        return f"{advice} It may take several callers: if one caller does not leak, look for a race."
    return advice


def _by_its_signs(finding: Finding, recording: Recording) -> str:
    many = [each["type"] for each in finding.objects if each["count"] >= MANY * finding.objects[0]["count"]]
    names = [
        *(each["type"] for each in finding.objects),
        *(name for holder, _ in finding.shares for name in holder.path),
    ]
    if recording.plan.model and finding.resource != "gpu" and not finding.shares:  # only its runtime can hold it
        names.append(recording.plan.model.backend)
    for rule in RULES:
        is_there = not rule.package or rule.package in recording.main.start.versions
        has_sign = any(re.search(rule.sign, name) for name in (many if rule.needs_many else names))
        if finding.kind in rule.kinds and is_there and has_sign:
            return rule.advice
    return ""


def _for_a_leak(leak: Finding, recording: Recording) -> str:
    if leak.holder:
        kind = leak.shares[0][0].type.rpartition(".")[2] if leak.shares and leak.shares[0][0].entries else ""
        return f"Bound that {kind}, or empty it." if kind else "Bound what it holds, or empty it."
    if leak.resource in BY_RESOURCE:
        return BY_RESOURCE[leak.resource]
    if leak.owner:
        return "Free what that code allocates, or try another release of it."
    if recording.request.pid:
        return f"To find the code that allocates it, let the kit start the program, with {option('owner')}."
    if recording.request.owner:
        return "Try another release of the library, which `python -m kit bisect` can search for."
    return f"Run it again with {option('owner')}, to find the code that allocates it."
