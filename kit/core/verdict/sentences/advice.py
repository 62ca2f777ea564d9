"""What to do about a finding. It follows from the holder and from what that holds. Where none fits, there is none."""

from __future__ import annotations

import re
from typing import NamedTuple

from kit.core.evidence import containers
from kit.core.record.entries import FEW_BLOCKS
from kit.core.record.gauges import THREADS_STARTED
from kit.core.record.recording import Recording
from kit.core.record.words import Kind, Phase
from kit.core.verdict.findings import Finding
from kit.core.wording import bisect, option

from .cause import kind_of

CACHES: tuple[Kind, ...] = ("growing-cache", "bounded-cache")
GROWTH: tuple[Kind, ...] = ("leak", "inconclusive", *CACHES)
MANY = 1 / 4  # of the count of the class that has most bytes
MOST_CALLS = 1 / 2
OFF = ("0", "False")
KEEPS_GRAPHS = "The tensors keep their autograd graph. Call the model under torch.no_grad(), or detach() what you keep."


class Rule(NamedTuple):
    sign: str  # a pattern, in the classes of what grew or on the paths to it
    kinds: tuple[Kind, ...]
    advice: str
    package: str = ""  # that must have been imported too
    needs_many: bool = False  # then a few odd objects of that class are no sign
    unless_off: tuple[str, ...] = ()  # the settings and variables that it is about
    runtime: str = ""  # whose model is taken to have this cache, if new shapes add and no census said where


RULES = [
    Rule(
        r"torch::autograd::(generated::|AccumulateGrad|CopySlices|PyNode)",
        GROWTH,
        KEEPS_GRAPHS,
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
        r"intel_cpu::(MultiCache|CacheEntry)|dnnl::impl::",
        CACHES,
        "OpenVINO keeps kernels for each shape. Lower CPU_RUNTIME_CACHE_CAPACITY and ONEDNN_PRIMITIVE_CACHE_CAPACITY, "
        "or pad to fewer shapes.",
        package="openvino",
        unless_off=("CPU_RUNTIME_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"),
        runtime="openvino",
    ),
    Rule(
        r"dnnl|ideep",
        CACHES,
        "oneDNN keeps kernels for each shape. Set LRU_CACHE_CAPACITY=1 and ONEDNN_PRIMITIVE_CACHE_CAPACITY=0, "
        "or pad to fewer shapes.",
        package="torch",
        unless_off=("ONEDNN_PRIMITIVE_CACHE_CAPACITY",),
    ),
    Rule(
        r"onnxruntime::BFCArena",
        CACHES,
        "The session's arena keeps what its largest call needed. Allow for it, or switch off enable_cpu_mem_arena.",
        unless_off=("enable_cpu_mem_arena",),
    ),
    Rule(
        r"onnxruntime::(\w*InferenceSession|SessionState)\w*$",
        CACHES,
        "The session keeps a plan for each shape. Switch off enable_mem_pattern, or pad to fewer shapes.",
        unless_off=("enable_mem_pattern",),
        runtime="onnxruntime",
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
    if finding.has_no_plateau and finding.shares and finding.shares[0][0].is_a_librarys:
        return _for_a_librarys_state(recording)
    if finding.kind == "allocator-retention" and finding.per:
        return PINNED
    if finding.kind != "leak":
        return BY_KIND[finding.kind]
    advice = _for_a_leak(finding, recording)
    if recording.request.callers > 1 and finding.per == "step":
        return f"{advice} It may take several callers: if one caller does not leak, look for a race."
    return advice


def _by_its_signs(finding: Finding, recording: Recording) -> str:
    most = max(FEW_BLOCKS + 1, MANY * finding.objects[0]["count"]) if finding.objects else 0
    many = [each["type"] for each in finding.objects if each["count"] >= most]
    if finding.shares:  # the first holder's, and not those of a smaller one beside it
        first = finding.shares[0][0]
        names = [*first.path[-1:], *(each["type"] for each in first.objects)]
    else:
        names = [each["type"] for each in finding.objects]
    for rule in RULES:
        has_sign = any(re.search(rule.sign, name) for name in (many if rule.needs_many else names))
        if (
            finding.kind in rule.kinds
            and (has_sign or _is_taken_for(rule, finding, recording))
            and _applies(rule, recording)
        ):
            return rule.advice
    return ""


def _is_taken_for(rule: Rule, finding: Finding, recording: Recording) -> bool:
    model, follows_the_shapes = recording.plan.model, finding.per == "input" or finding.ceiling is not None
    is_its_model = model is not None and model.backend.partition("-")[0] == rule.runtime
    return is_its_model and follows_the_shapes and finding.resource != "gpu" and not finding.shares


def _applies(rule: Rule, recording: Recording) -> bool:
    """A server does not say what it imported."""
    given = {**recording.plan.inherited, **recording.request.env, **recording.plan.settings}
    is_off = bool(rule.unless_off) and all(str(given.get(name)) in OFF for name in rule.unless_off)
    imported = recording.main.start.versions
    return not is_off and (not rule.package or rule.package in imported or not imported)


def _for_a_librarys_state(recording: Recording) -> str:
    laps = recording.main.select(Phase.REPLAY)
    started = [lap.figures.get(THREADS_STARTED, 0) for lap in laps]
    if laps and started[-1] - started[0] > MOST_CALLS * (laps[-1].step - laps[0].step):
        return "That is a library's own state, and each call starts a new thread. Reuse threads, as a thread pool does."
    return (
        "That is a library's own state. See what your code does to feed it, try another release with "
        f"{bisect()}, or report it."
    )


def _for_a_leak(leak: Finding, recording: Recording) -> str:
    holder = leak.shares[0][0] if leak.shares else None
    if holder and kind_of(holder) == "lru_cache":
        return "Give that lru_cache a smaller maxsize. On a method, it also keeps each `self` alive."
    if holder and holder.path == ["atexit"]:
        return "Register it once, or call atexit.unregister when it is done with."
    if holder and holder.entries:
        return f"Bound that {kind_of(holder)}, or empty it."
    if (counted := containers.holder(recording.main.containers.get(Phase.REPLAY))) and counted.keeps_graphs:
        return KEEPS_GRAPHS
    if leak.holder:
        return "Bound what it holds, or empty it."
    if leak.is_unheld and not leak.lost:
        return "Native code has kept a reference that it should have dropped. Try another release, or report it."
    if leak.resource in BY_RESOURCE:
        return BY_RESOURCE[leak.resource]
    if leak.owner:
        return "Free what that code allocates, or try another version of it."
    if recording.main.start.is_in_place:
        return "To find what holds it or allocates it, write a workload file whose setup() loads the model."
    if recording.request.pid:
        return f"To find the code that allocates it, let the kit start the program, with {option('owner')}."
    if recording.request.owner:
        return f"Try another release of the library, which {bisect()} can search for."
    return f"Run it again with {option('owner')}, to find the code that allocates it."
