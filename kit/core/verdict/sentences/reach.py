"""How far a run looked, and how closely, in words."""

from __future__ import annotations

from kit.core.units import counted, duration, size
from kit.core.verdict.amounts import WHERE, rate
from kit.core.verdict.findings import rank
from kit.core.verdict.verdict import Verdict

HOUR = 3600  # seconds


def reach(verdict: Verdict) -> str:
    if verdict.is_observed:
        return f"{_reach_in_time(verdict)} They say nothing of other work, or of what starts later."
    h, limits, step = verdict.horizon, verdict.limits, verdict.step_word
    text = (
        f"The run covered {counted(h['steps'], step)} ({h['repeats']:,.0f} of them judged as repeats), "
        f"{counted(h['inputs'], 'input')} and {counted(h['loads'], 'load')} in {h['seconds']:.0f} s."
    )
    if not limits.keys() & {"heap", "resident"}:
        return f"{text} That is too little to rule out a leak of any size."
    seen = [_smallest_leak(verdict)]
    if "descriptors" in limits:
        seen.append(rate(limits["descriptors"], "descriptors", "step", step))
    return (
        f"{text} The smallest leak that it could have seen is {', or '.join(seen)}. "
        "It says nothing of other inputs, or of what starts later."
    )


def short_reach(verdict: Verdict) -> str:
    """It starts with the kind, and follows a label such as "Verdict:"."""
    if verdict.is_observed:
        return f"{verdict.kind}. {_reach_in_time(verdict)}"
    h = verdict.horizon
    work = f"{counted(h['steps'], verdict.step_word)} and {counted(h['inputs'], 'input')}"
    text = f"{verdict.kind}, after {work} in {h['seconds']:.0f} s."
    return f"{text} A leak of {_smallest_leak(verdict)} would have shown." if _weakest_limit(verdict) else text


def _smallest_leak(verdict: Verdict) -> str:
    """One figure holds wherever on the host the leak might be. The GPU's memory is another matter."""
    on_the_host = max(verdict.limits.get(resource, 0) for resource in WHERE if resource != "gpu")
    on_the_gpu = f" ({size(verdict.limits['gpu'])} on the GPU)" if "gpu" in verdict.limits else ""
    return f"{size(on_the_host)} a {verdict.step_word}{on_the_gpu}"


def _reach_in_time(verdict: Verdict) -> str:
    seconds, steps = verdict.horizon["seconds"], verdict.horizon["steps"]
    has_clock = bool(seconds or not steps)
    spans = [duration(seconds) if has_clock else "", counted(steps, "step") if steps else ""]
    text = f"The readings cover {' and '.join(filter(None, spans))}."
    if weakest := _weakest_limit(verdict):
        slowest = f"{size(weakest * HOUR)} an hour" if has_clock else f"{size(weakest)} a step"
        text += f" The slowest rise that they could have shown is {slowest}."
    return text


def _weakest_limit(verdict: Verdict) -> float:
    """In bytes, if the verdict rules a leak out. Otherwise 0."""
    if rank(verdict.kind) <= rank("inconclusive"):
        return 0
    return max((limit for resource, limit in verdict.limits.items() if resource in WHERE), default=0)
