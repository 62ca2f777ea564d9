"""From a process's readings to a trend for each resource: on repeated work, on new inputs, and over loads.

The experiment steers by these same trends, so it stops for the reasons that the verdict will give.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..recording import Entry, Process
from ..units import KiB, MiB
from .trend import Floor, Trend, finer, judge, judge_from_cold, noise_of


@dataclass(frozen=True)
class Gauge:
    """One figure of a reading, and the least growth in it that counts."""

    resource: str
    per_step: Floor
    per_input: Floor
    per_load: Floor


def _bytes(resource: str, rate: float, total: float, per_load: float) -> Gauge:
    return Gauge(resource, Floor(rate, total), Floor(max(128, rate), total), Floor(per_load, max(total, 2 * per_load)))


def _handles(resource: str) -> Gauge:
    return Gauge(resource, Floor(0, 4), Floor(0, 4), Floor(0, 3))


GAUGES = {
    # Healthy runtimes stay within 3 KiB from lap to lap.
    "live": _bytes("heap", 16, 16 * KiB, 16 * KiB),
    "descriptors": _handles("descriptors"),
    "threads": _handles("threads"),
    # These move by whole pages, and wander as malloc and thread stacks come and go.
    "mapped": _bytes("mappings", 16, 256 * KiB, 32 * KiB),
    "anonymous": _bytes("resident", 64, MiB, 256 * KiB),
    "children": _bytes("resident", 256, 4 * MiB, MiB),
    # The runner's own count is exact. NVML's figures are taken to move in steps of 2 MiB, and four make a trend.
    "gpu_live": _bytes("gpu", 16, 16 * KiB, 16 * KiB),
    "gpu": _bytes("gpu", 16, 8 * MiB, 256 * KiB),
    "gpu_device": _bytes("gpu", 16, 8 * MiB, 256 * KiB),
}
# The allocator's own figure counts the freed blocks that it keeps ready for each thread.
WITHOUT_LEDGER = _bytes("heap", 32, 64 * KiB, 32 * KiB)
# Between readings, CPython's uncollected garbage and type cache can add this much.
UNSETTLED = 256 * KiB

Trends = dict[str, Trend]


def gauge(process: Process, name: str) -> Gauge:
    return WITHOUT_LEDGER if name == "live" and process.info.get("heap") != "ledger" else GAUGES[name]


def figure(reading: Entry, name: str, trimmed: bool = False) -> float | None:
    """Where anonymous memory cannot be told apart, all of RSS stands in for it."""
    if name == "anonymous" and name not in reading:
        name = "rss"
    return reading.get(f"trimmed_{name}", reading.get(name)) if trimmed else reading.get(name)


def on_repeats(process: Process, phase: str) -> Trends:
    """Against steps that did nothing new."""
    readings = _rising(process.select(phase, "lap"), "step")
    trends = _trends(process, readings, "step", {})
    all_repeats = readings and readings[0]["unsettled"] == readings[-1]["unsettled"]
    if phase == "replay" and all_repeats and "live" in trends and "allocated" in readings[0]:
        trends["live"] = _with_troughs(process, readings, trends["live"])
    return _attribute(process, readings, "step", trends, {})


def new_input_readings(process: Process) -> list[Entry]:
    """Once the SPEC has run out of shapes, only what new values add from then on is in question."""
    last_shape = process.first("last shape")
    return [
        reading for reading in process.select("new inputs") if not last_shape or reading["step"] >= last_shape["step"]
    ]


def on_new_inputs(process: Process, readings: list[Entry], leaks: Trends) -> Trends:
    """Against inputs, less what the steps leak anyway."""
    readings = _rising(readings, "inputs")
    return _attribute(process, readings, "inputs", _trends(process, readings, "inputs", leaks), leaks)


def on_new_shapes(process: Process, readings: list[Entry], leaks: Trends) -> Trend:
    """Live bytes against distinct input and output shapes."""
    return _trend(process, _rising([r for r in readings if "live" in r], "shapes"), "shapes", "live", leaks.get("live"))


def over_loads(process: Process, leaks: Trends) -> Trends:
    """Against loads, at the moment after each teardown, less what the steps of each load leak."""
    readings = [{**reading, "load": k} for k, reading in enumerate(process.select(after="teardown"))]

    def outlives_teardown(name: str, leak: Trend) -> bool:
        before, after = (figure(r, name, True) or 0 for r in (process.first("import") or {}, readings[0]))
        return bool(after - before > leak.rise / 2)

    leaks = {name: leak for name, leak in leaks.items() if readings and outlives_teardown(name, leak)}
    return _attribute(process, readings, "load", _trends(process, readings, "load", leaks), leaks)


def growing(trends: Trends) -> Trends:
    return {name: trend for name, trend in trends.items() if trend.state == "growing"}


def _rising(readings: list[Entry], along: str) -> list[Entry]:
    return list({reading[along]: reading for reading in readings}.values())


def _trends(process: Process, readings: list[Entry], along: str, leaks: Trends) -> Trends:
    measured = [name for name in GAUGES if readings and all(figure(r, name) is not None for r in readings)]
    return {name: _trend(process, readings, along, name, leaks.get(name)) for name in measured}


def _trend(process: Process, readings: list[Entry], along: str, name: str, leak: Trend | None) -> Trend:
    x, steps, unsettled = (np.array([r[key] for r in readings], float) for key in (along, "step", "unsettled"))
    trimmed = all("trimmed_rss" in reading for reading in readings)
    y = np.array([figure(reading, name, trimmed) for reading in readings], float)
    chosen = gauge(process, name)
    floor = {"step": chosen.per_step, "load": chosen.per_load}.get(along, chosen.per_input)
    if leak and len(x) > 1:
        # The leak's size is only an estimate, so what is left must stand clear of the error in it.
        doubt = max(leak.high - leak.low, leak.rate / 4) * (steps[-1] - steps[0])
        y = y - leak.rate * steps
        floor = Floor(floor.rate + doubt / (x[-1] - x[0]), floor.total + doubt + leak.rise * leak.stairs)
    noise = 0.0
    if along == "step" and readings and readings[0]["phase"] != "replay":
        # These phases are short enough to fit inside one tooth of a sawtooth that the replay saw whole.
        replay = [(r["step"], level) for r in process.select("replay", "lap") if (level := figure(r, name)) is not None]
        noise = noise_of(*np.array(replay, float).reshape(-1, 2).T)
    whole = judge_from_cold(x, y, floor) if along == "shapes" else judge(x, y, floor, noise)
    if along != "step" or not len(x) or unsettled[0] == unsettled[-1]:
        return whole

    # Leave out the stretches with a new output shape. Also the one after each: it starts from that shape's level.
    pure = np.diff(unsettled) == 0
    keep = pure & np.concatenate([[True], pure[:-1]])
    x, y = (np.concatenate([[0], np.cumsum(np.diff(values)[keep])]) for values in (x, y))
    repeats = judge(x, y, floor, noise)
    # Where the level swings with the shape, the joined stretches drift by chance. If the whole is flat, so are they.
    drifting = repeats.state == "unclear" or (repeats.state == "growing" and repeats.spread > 0.25)
    return (whole if drifting else finer(whole, repeats)) if whole.state == "flat" else repeats


def _with_troughs(process: Process, readings: list[Entry], settled: Trend) -> Trend:
    """Readings catch a sawtooth at any height. The lowest step between two of them finds its troughs."""
    live, edges = process.column("live"), [reading["step"] for reading in readings]
    x = np.array([start + np.argmin(live[start:end]) for start, end in zip(edges, edges[1:], strict=False)], int)
    if len(x) < 3 or np.isnan(live[x]).any():
        return settled
    floor = GAUGES["live"].per_step
    troughs = judge(x.astype(float), live[x], Floor(floor.rate, UNSETTLED))
    since = live[x[max(0, np.searchsorted(x, edges[-1] - settled.span) - 1) :]]
    if settled.state != "flat" and troughs.state == "flat" and len(since) > 3 and np.ptp(since) < settled.rise / 8:
        return troughs  # the readings beat against the period of the teeth
    return settled if settled.state == "growing" and settled.spread < 0.1 else finer(settled, troughs)


def _attribute(process: Process, readings: list[Entry], along: str, trends: Trends, leaks: Trends) -> Trends:
    """Growth in one resource shows in others too. Keep it only where it starts."""
    counted = trends.get("gpu_live")
    for name in trends.keys() & {"gpu", "gpu_device"}:
        if counted and counted.state == "growing" and 2 * counted.rate >= trends[name].rate:
            del trends[name]
        elif name == "gpu_device" and along != "inputs" and trends[name].state == "growing":
            trends[name] = replace(trends[name], state="unclear")  # other processes move it too
    threads = trends.get("threads")
    if threads and threads.state != "flat":
        trends.pop("mapped", None)  # their stacks
        trends.pop("anonymous", None)
    resident = trends.pop("anonymous", None)
    if resident is None:
        return trends
    sources = [trend for name in ("live", "mapped") if (trend := trends.get(name)) and trend.state != "flat"]
    if (
        any(2 * source.rate >= resident.rate or source.stairs for source in sources)
        or {"live", "mapped"} & leaks.keys()
    ):
        return trends
    return {**trends, "anonymous": _outside_malloc(process, readings, along, resident, leaks)}


def _outside_malloc(process: Process, readings: list[Entry], along: str, trend: Trend, leaks: Trends) -> Trend:
    """Resident memory that rises while the heap does not: a private allocator, or just malloc's free pages."""
    imported, last = process.first("import"), readings[-1]
    if trend.state == "flat" or imported is None or "trimmed_rss" not in imported or "live" not in last:
        return trend
    trimmed = [reading for reading in readings if "trimmed_rss" in reading]
    if len(trimmed) < 5 and trend.state == "growing":
        return replace(trend, state="unclear")  # which makes the experiment trim before each reading
    if len(trimmed) >= 5:
        trend = _trend(process, trimmed, along, "anonymous", leaks.get("anonymous"))

    def since(earlier: Entry, name: str) -> float:
        return (figure(last, name, True) or 0) - (figure(earlier, name, True) or 0)

    start = next(reading for reading in readings if reading[along] >= last[along] - trend.span)
    if trend.state == "flat":
        return trend
    uneven = trend.state == "unclear" and not trend.too_short
    if uneven or since(start, "malloc") > trend.rise / 2:
        # RSS creeps for many harmless reasons, so only steady growth counts, and not malloc's own fragments.
        return Trend("flat", trend.span, trend.rise, limit=2 * trend.rate if trend.rate > 0 else trend.limit)
    if since(imported, "live") - since(imported, "anonymous") > MiB:
        return replace(trend, state="unclear")  # it may be the first touch of blocks that were allocated long ago
    return trend
