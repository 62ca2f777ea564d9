"""Findings on the first question: is there a leak, and could the run tell?"""

from __future__ import annotations

from ..units import GiB, MiB, counted, roughly
from . import series
from .evidence import Evidence
from .findings import COUNTED, Finding, quantity, rate
from .trend import Trend

SUBJECTS = {
    "live": "live heap memory",
    "mapped": "memory mapped outside malloc",
    "anonymous": "resident memory outside malloc's live blocks",
    "children": "the resident memory of child processes",
    "gpu_live": "the GPU memory that the runtime holds",
    "gpu": "this process's GPU memory",
    "gpu_device": "the memory in use on the whole GPU",
    "descriptors": "the number of open descriptors",
    "threads": "the number of threads",
}
PLACES = {
    "replay": "While the same inputs were replayed",
    "recheck": "While the inputs that had added most were replayed",
    "control": "With the runtime's caches off, which hid it, and the same inputs replayed",
}
SHARED_DEVICE = "Other processes move that figure too, so it cannot alone prove a leak."
OWN_FIGURE = "Run it where NVML lists this process: on Linux, and in a container with --pid=host."
MORE_TIME = "Run it again with more --seconds"


def leak_findings(e: Evidence) -> list[Finding]:
    found: dict[str, Finding] = {}
    for phase, trends in e.repeats.items():
        for name, trend in series.growing(trends).items():
            if name not in found and _trusted(e, phase, name, trend):
                found[name] = _per_step(e, phase, name, trend)
    per_load = [_per_load(e, name, trend) for name, trend in _load_leaks(e).items()]
    # A lost thread or descriptor takes some heap with it, and is the cause.
    return sorted([*found.values(), *per_load], key=lambda f: (f.per != "step", f.resource not in COUNTED, -f.amount))


def _trusted(e: Evidence, phase: str, name: str, trend: Trend) -> bool:
    """A phase that was broken off may have been a buffer on its way to full, unless it had shown plenty."""
    process = e.recording.control if phase == "control" else e.main
    completed = process is not None and ("replay" if phase == "control" else phase) in process.phases
    return completed or trend.span >= 50_000 or trend.rise >= (200 if name in COUNTED else 512 * MiB)


def _load_leaks(e: Evidence) -> series.Trends:
    if "reload" not in e.main.phases:
        return {}
    # Growth that the steps may be causing is no fault of the loads.
    unsure = {name for name, trend in e.repeats["replay"].items() if trend.state == "unclear" and trend.rise > 0}
    return {name: trend for name, trend in series.growing(e.loads).items() if name not in unsure}


def _per_step(e: Evidence, phase: str, name: str, trend: Trend) -> Finding:
    resource = e.resource(name)
    evidence = (
        f"{PLACES[phase]}, {SUBJECTS[name]} rose by {quantity(trend.rise, resource)} over "
        f"{counted(trend.span, 'step')}{', in stairs,' if trend.stairs else ''} and had not stopped at the end. "
        "A cache would have stopped, as nothing was new."
    )
    freed = _freed_by_teardown(e, name, trend) if phase == "replay" else None
    on_change = _needs_change(e, name, trend) if phase == "replay" else None
    evidence += {
        True: " It comes only when the input changes: one input, repeated, added nothing.",
        False: " It does not need a change of shape: one input, repeated, added too.",
        None: "",
    }[on_change]
    amounts = (trend.rate, trend.low, trend.high)
    average = e.new_inputs.get(name)
    if phase == "recheck" and average and 0 < average.rate < trend.low and len(e.main.select("new inputs")) > 3:
        evidence += f" Only some inputs set it off, and those lose {rate(trend.rate, resource, 'step')}."
        start, *_, end = e.main.select("new inputs")
        inputs_a_step = (end["inputs"] - start["inputs"]) / (end["step"] - start["step"])
        amounts = (average.rate * inputs_a_step, average.low * inputs_a_step, max(average.high, average.rate))
    teardown = {
        True: "Teardown frees it, so something still refers to it; but a service never gets there.",
        False: "Teardown does not free it.",
        None: "The run could not tell whether teardown frees it.",
    }[freed]
    meaning = f"{_projection(amounts[0], resource, 'call')} {teardown}"
    return Finding(
        "leak",
        resource,
        "step",
        *amounts,
        evidence,
        meaning,
        freed_by_teardown=freed,
        needs_shape_change=on_change,
        phase=phase,
    )


def _per_load(e: Evidence, name: str, trend: Trend) -> Finding:
    resource = e.resource(name)
    evidence = (
        f"After each teardown, {SUBJECTS[name]} was higher than after the one before: "
        f"{quantity(trend.rise, resource)} over the last {counted(trend.span, 'load')}."
    )
    meaning = f"{_projection(trend.rate, resource, 'load')} A process that loads once never notices."
    amounts = (trend.rate, trend.low, trend.high)
    return Finding("leak", resource, "load", *amounts, evidence, meaning, freed_by_teardown=False, phase="reload")


def _projection(amount: float, resource: str, unit: str) -> str:
    if resource in COUNTED:
        return f"That is 1,000 {resource} after {roughly(1000 / amount)} {unit}s."
    return f"That is 1 GiB after {roughly(max(1, GiB / amount))} {unit}s."


def _freed_by_teardown(e: Evidence, name: str, trend: Trend) -> bool | None:
    leaked = e.leaked(name, e.loaded)
    left, dropped = e.change(name, e.imported, e.torn_down), e.change(name, e.torn_down, e.loaded)
    if left is None or dropped is None or not leaked:
        return None
    if left < leaked / 2 or dropped < leaked / 2:
        return left < leaked / 2
    # The model's own memory dwarfs the leak. But if teardown frees it, the steps of later loads leave nothing.
    teardowns = e.main.select(after="teardown")[1:]
    if len(teardowns) < 3 or not (expected := trend.rate * (teardowns[-1]["step"] - teardowns[0]["step"])):
        return None
    share = (e.change(name, teardowns[0], teardowns[-1]) or 0) / expected
    return True if abs(share) < 0.25 and not trend.stairs else False if 0.75 < share < 1.25 else None


def _needs_change(e: Evidence, name: str, trend: Trend) -> bool | None:
    if len(e.main.phases.get("replay", {}).get("lap", ())) == 1:
        return False
    alone = series.on_repeats(e.main, "one input").get(name)
    if alone is None:
        return None
    if alone.state == "growing" or (alone.rise > 0 and alone.rise >= trend.rate * alone.span / 2):
        return False
    long_enough = not trend.stairs or alone.span >= trend.span
    return True if alone.state == "flat" and alone.limit < trend.rate / 2 and long_enough else None


def doubt(e: Evidence) -> Finding | None:
    """Why a leak cannot be ruled out, if it cannot."""
    end, replayed = e.recording.end, e.replayed()
    if end is None or not e.finished:
        how = end["detail"] if end else "The recording has no end: the run was cut off, or is still going."
        return _unsure(e, how, "What was measured until then is kept. A whole run is needed for a verdict.")
    if e.recording.request.schedule_only:
        return _unsure(e, "Only the schedule was run.", "Drop --schedule-only to run the whole experiment.")

    ended = e.main.phases.get("replay", {}).get("ended")
    remedy = "Run it again with a larger --max-memory" if ended == "memory" else MORE_TIME
    cleared = e.cleared_by_control()
    if replayed is None or (replayed.state == "unclear" and replayed.rise <= 0 and "live" not in cleared):
        why = f"Too few steps repeated earlier work, with the same output shapes, to judge. {end['detail']}".strip()
        return _unsure(e, why, f"{remedy}, or with smaller shapes.")
    for phase in ("replay", "recheck"):
        for name, trend in e.repeats[phase].items():
            if trend.state == "unclear" and trend.rise > 0 and name not in cleared:
                why = (
                    f"{PLACES[phase]}, {SUBJECTS[name]} rose by {quantity(trend.rise, e.resource(name))} over the last "
                    f"{counted(trend.span, 'step')}: neither steadily enough for a leak, nor levelling off."
                )
                if name == "gpu_device":
                    why = f"{why.partition(': neither')[0]}. {SHARED_DEVICE}"
                    return _unsure(e, why, OWN_FIGURE, name, "step", trend)
                return _unsure(e, why, f"{remedy}, to see whether it stops.", name, "step", trend)
    used_gpu = e.main.gpu and ("backend" in e.recording.plan or {"gpu", "gpu_device"} & set(e.first_step or ()))
    if used_gpu and not any(e.resource(name) == "gpu" for name in e.repeats["replay"]):
        why = f"The host's memory does not leak, but the GPU's could not be read. {e.main.gpu['problem']}".strip()
        return _unsure(e, why, "Install nvidia-ml-py where the worker runs, and check that `nvidia-smi` works.", "gpu")

    ended = e.main.phases.get("reload", {}).get("ended")
    remedy = "Run it again with a larger --max-memory" if ended == "memory" else MORE_TIME
    if len(e.main.select(after="teardown")) < 3:
        why = "The steps do not leak, but there was no room to load the model twice more and see whether loads do."
        return _unsure(e, why, f"{remedy}.")
    for name, trend in e.loads.items():
        if trend.state == "unclear" and trend.rise > 0:
            why = (
                f"The steps do not leak. But over the last {counted(trend.span, 'load')}, {SUBJECTS[name]} after "
                f"teardown rose by {quantity(trend.rise, e.resource(name))}, unevenly."
            )
            remedy = f"{SHARED_DEVICE} {OWN_FIGURE}" if name == "gpu_device" else f"{remedy}, to fit more loads."
            return _unsure(e, why, remedy, name, "load", trend)
    return None


def _unsure(
    e: Evidence, why: str, remedy: str, name: str = "live", per: str | None = None, trend: Trend | None = None
) -> Finding:
    replayed = e.repeats["replay"].get(name)
    if trend is None and replayed and replayed.state == "growing":
        why += f" Until then, repeated work had been adding {rate(replayed.rate, 'heap', 'step')}."
    amount = trend.rate if trend else 0
    return Finding("inconclusive", e.resource(name), per, amount, 0, 2 * amount, why, remedy)
