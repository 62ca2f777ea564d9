"""Findings on growth that is no leak: caches, memory that the allocator retains, and one-time costs."""

from __future__ import annotations

import numpy as np

from ..recording import Entry
from ..units import GiB, MiB, counted, roughly, size
from . import series
from .evidence import Evidence
from .findings import COUNTED, Finding, quantity
from .leaks import SUBJECTS
from .series import figure
from .trend import Trend

BOUNDED_FLOOR, RESIDENT_FLOOR = MiB, 8 * MiB


def cache_findings(e: Evidence) -> list[Finding]:
    growing = _growing_caches(e)
    # While one cache on the host still grows, the others there cannot be said to have levelled off.
    places = {finding.resource == "gpu" for finding in growing}
    bounded = [finding for finding in _bounded_caches(e) if (finding.resource == "gpu") not in places]
    return [*growing, *bounded, *_retention(e), *_one_time(e)]


def _growing_caches(e: Evidence) -> list[Finding]:
    found: dict[str, Finding] = {}
    trend = series.on_new_shapes(e.main, e.while_loaded, e.leaks)
    if trend.state != "flat" and trend.rate >= 128 and _output_shapes_still_add(e):
        evidence = (
            f"The size of the outputs depends on the data. {e.while_loaded[-1]['shapes']:,} different shapes came, "
            "new ones were still coming at the end, and live heap memory rose with each."
        )
        found["heap"] = _growing(e, "live", _range(trend), evidence, "shape")
    for name, trend in e.new_inputs.items():
        resource, floor = e.resource(name), series.gauge(e.main, name).per_input
        # Growth that is slowing but has not stopped has shown no limit either; unless the shapes have run out.
        rising = trend.state == "unclear" and trend.rise >= floor.total and trend.rate >= floor.rate > 0
        # Past the last shape, only new values come.
        even = trend.too_short and (not e.out_of_shapes or e.main.first("last shape") is not None)
        # Growth that repeats cause too, or may cause, is not the new inputs' doing.
        again = [trends[name] for phase in ("replay", "recheck") if name in (trends := e.repeats[phase])]
        if name not in e.leaks and any(t.state != "flat" and t.rate > trend.rate / 2 > 0 for t in again):
            continue
        larger = resource not in found or (name == "live" and trend.rate > found[resource].amount)
        if larger and (trend.state == "growing" or even or (rising and not e.out_of_shapes)):
            evidence = (
                f"Over the last {counted(trend.span, 'new input')}, {SUBJECTS[name]} rose by "
                f"{quantity(trend.rise, resource)}, with no limit in sight."
            )
            found[resource] = _growing(e, name, _range(trend), evidence, "input")
    return list(found.values())


def _range(trend: Trend) -> tuple[float, float, float]:
    return (trend.rate, trend.low, trend.high) if trend.high else (trend.rate, trend.rate / 2, trend.rate * 2)


def _growing(e: Evidence, name: str, amounts: tuple[float, float, float], evidence: str, unit: str) -> Finding:
    resource = e.resource(name)
    if e.repeats["replay"].get(name) and e.repeats["replay"][name].state == "flat":
        evidence += " Repeated work added nothing."
    if control := e.recording.control:
        trend = series.on_new_inputs(control, control.select("new inputs"), {}).get(name)
        if trend and trend.state == "flat" and trend.limit < amounts[0] / 2:
            evidence += " In a control run with the runtime's caches off, new inputs added nothing either."
        elif (replayed := e.repeats["control"].get(name)) and replayed.state == "flat":
            evidence += " A control run with the runtime's caches off found no leak behind it."
        elif not replayed or replayed.state == "unclear":
            evidence += " A control run with the runtime's caches off was too short to look for a leak behind it."
    much = "1,000 " + resource if resource in COUNTED else "1 GiB"
    count = roughly(max(1, (1000 if resource in COUNTED else GiB) / amounts[0]))
    holder, held = _holder(e, name)
    meaning = f"If it has no limit, that is {much} after {count} more distinct {unit}s, so it can still end a service."
    if name == "mapped":
        touched = size(e.outside_malloc(e.first_step, e.loaded))
        meaning += f" This is address space, of which {touched} had become resident."
    return Finding(
        "growing-cache", resource, "input", *amounts, evidence, meaning + held, held_by=holder, phase="new inputs"
    )


def _output_shapes_still_add(e: Evidence) -> bool:
    """Whether they came in the last quarter of the work that could bring them, and cost something."""
    readings = e.main.select("new inputs")
    if len(readings) < 4:
        readings = e.main.select("replay")
    if not (readings and e.input_shapes) or readings[-1]["shapes"] <= e.input_shapes:
        return False
    # A buffer that grows to the largest size so far adds on few of them, and a cache on most.
    firsts = np.flatnonzero(e.main.column("sighting")[: readings[-1]["step"]] == 0)
    firsts, live = firsts[len(firsts) // 2 :], e.main.column("live")
    if np.mean(live[firsts] - live[firsts - 1] < 128) > 0.75:
        return False
    since = readings[-1]["step"] - (readings[-1]["step"] - readings[0]["step"]) / 4
    return any(reading["step"] >= since and reading["shapes"] < readings[-1]["shapes"] for reading in readings)


def cost_of_a_shape(e: Evidence) -> float | None:
    """Live bytes for each of the later half of the distinct shapes. The earlier ones also grow the arenas."""
    readings = [reading for reading in e.while_loaded if "live" in reading]
    if not readings or readings[-1]["shapes"] < 2:
        return None
    last = next(reading for reading in readings if reading["shapes"] == readings[-1]["shapes"])
    middle = [reading for reading in readings if reading["shapes"] <= last["shapes"] / 2][-1:] or readings[:1]
    added = last["live"] - middle[0]["live"] - (e.leaked("live", last) - e.leaked("live", middle[0]))
    return max(0, added) / max(1, last["shapes"] - middle[0]["shapes"])


def held_while_loaded(e: Evidence, name: str) -> tuple[float, float, float]:
    """How far a figure rose after the first step, less the leak: its usual, lowest and highest late level."""
    levels = [(0.0, 0.0, 0.0)]
    for phase in ("schedule", "replay", "new inputs")[bool(e.main.select("replay")) :]:
        readings = e.main.select(phase)
        late = [
            r for r in readings if r["step"] >= readings[-1]["step"] - (readings[-1]["step"] - readings[0]["step"]) / 8
        ]
        rises = [rise - e.leaked(name, r) for r in late if (rise := e.change(name, e.first_step, r)) is not None]
        if rises:
            levels.append((float(np.median(rises)), max(0, min(rises)), max(rises)))
    return max(levels)


def _bounded_caches(e: Evidence) -> list[Finding]:
    found: list[Finding] = []
    for name in ("gpu_live", "gpu", "gpu_device", "live", "mapped", "anonymous", "children"):
        replayed = e.repeats["replay"].get(name)
        if (replayed.state == "unclear" and name not in e.cleared_by_control()) if replayed else name != "anonymous":
            continue
        amounts = held_while_loaded(e, name)
        floor = BOUNDED_FLOOR if name in ("live", "mapped", "gpu_live", "gpu") else RESIDENT_FLOOR
        if name == "mapped":  # address space that nobody touched costs nothing
            amounts = (min(amounts[0], e.outside_malloc(e.first_step, e.loaded)),) * 3
        elif name == "anonymous":
            if any(finding.resource != "gpu" for finding in found) or e.leaks or replayed is None:
                continue
            rise = e.change(name, e.first_step, e.loaded) or 0
            amounts = (rise - max(0, e.change("malloc", e.first_step, e.loaded) or 0),) * 3
        leak = e.leaks.get(name)
        doubt = max(leak.high - leak.low, leak.rate / 50) * e.while_loaded[-1]["step"] if leak else 0
        if amounts[0] >= floor + doubt and not any(finding.resource == e.resource(name) for finding in found):
            found.append(_bounded(e, name, amounts))
    return found


def _bounded(e: Evidence, name: str, amounts: tuple[float, float, float]) -> Finding:
    evidence = f"After the first step, {SUBJECTS[name]} rose by {size(amounts[0])}, and then levelled off."
    meaning = "Allow for it in the memory limit."
    if e.out_of_shapes:
        evidence += f" It is bounded only by the {counted(e.input_shapes, 'input shape')} that you asked for."
        if name == "live" and (cost := cost_of_a_shape(e)) is not None:
            meaning += f" Each further shape would cost about {size(cost)}."
    holder, held = _holder(e, name)
    return Finding("bounded-cache", e.resource(name), None, *amounts, evidence, meaning + held, held_by=holder)


def kept_by_process(e: Evidence, name: str) -> float | None:
    """How much of the growth after the first step outlived the model. A second load starts that much higher."""
    again = next(iter(e.main.select("reload", "first step")), None)
    higher, left = e.change(name, e.first_step, again), e.change(name, e.imported, e.torn_down)
    return None if higher is None else max(0, higher if left is None else min(higher, left))


def _holder(e: Evidence, name: str) -> tuple[str | None, str]:
    kept, leaked = kept_by_process(e, name), e.leaked(name, e.loaded)
    grown = (e.change(name, e.first_step, e.loaded) or 0) - leaked
    if kept is None or grown <= 0:
        return None, ""
    share = (kept - leaked if kept >= 0.9 * leaked else kept) / grown
    if share < 0.5:
        return "model", " The model holds it: teardown frees " + ("it." if share < 0.1 else f"{1 - share:.0%} of it.")
    return "process", " The process holds it: " + (
        "it" if share > 0.9 else f"{share:.0%} of it"
    ) + " outlives teardown."


def _retention(e: Evidence) -> list[Finding]:
    def returned(reading: Entry) -> float:
        return (figure(reading, "anonymous") or 0) - (figure(reading, "anonymous", trimmed=True) or 0)

    most = max((r for r in e.main.readings if r["phase"] != "import"), key=returned, default=None)
    if most is None or (amount := returned(most)) < RESIDENT_FLOOR:
        return []
    when = "after teardown" if most["after"] == "teardown" else "while the model was loaded"
    evidence = f"A trim {when} lowered RSS by {size(amount)}. That memory had been freed already."
    meaning = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."
    return [Finding("allocator-retention", "resident", None, amount, amount, amount, evidence, meaning)]


def _one_time(e: Evidence) -> list[Finding]:
    teardowns, found = e.main.select(after="teardown"), []
    for name in ("live", "anonymous", "gpu") if len(teardowns) >= 3 else ():
        left, trend = e.change(name, e.imported, e.torn_down), e.loads.get(name)
        if name == "gpu" and left is None:
            left = teardowns[0].get(name)  # a process is not listed until it has a context
        if left is None or trend is None or trend.state != "flat":
            continue
        if name == "anonymous":  # not the pages that a few live blocks pin inside malloc
            left -= max(0, *(e.change(inside, e.imported, e.torn_down) or 0 for inside in ("malloc", "live")))
        amount = left - (kept_by_process(e, name) or 0)
        if amount >= RESIDENT_FLOOR:
            evidence = (
                f"The first teardown left {size(amount)} more than the imports did. "
                f"{counted(len(teardowns) - 1, 'further load')} levelled off there."
            )
            meaning = "The process pays it once, as for a kernel library, a thread pool or a GPU's context."
            found.append(Finding("one-time", e.resource(name), None, amount, amount, amount, evidence, meaning))
    return found
