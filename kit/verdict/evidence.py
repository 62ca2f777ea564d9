"""The trends and levels of a recording that every finding draws on, each worked out once."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..recording import Entry, Recording
from . import series
from .series import Trends, figure
from .trend import Trend


class Evidence:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.main = recording, recording.main
        self.imported, self.first_step = self.main.first("import"), self.main.first("first step")
        self.loaded, self.torn_down = self.main.first("loaded"), self.main.first("teardown")
        self.finished = recording.end is not None and recording.end["complete"]

    def resource(self, name: str) -> str:
        return series.GAUGES[name].resource

    @cached_property
    def repeats(self) -> dict[str, Trends]:
        """Trends on repeated work, for each phase that did some."""
        found = {phase: series.on_repeats(self.main, phase) for phase in ("replay", "recheck")}
        if control := self.recording.control:
            found["control"] = series.on_repeats(control, "replay")
        return found

    @cached_property
    def leaks(self) -> Trends:
        """What the main process loses on each step of the replay."""
        return series.growing(self.repeats["replay"])

    @cached_property
    def new_inputs(self) -> Trends:
        readings = series.new_input_readings(self.main)
        if len(readings) < 4 and not self.out_of_shapes:
            readings = self.main.select("schedule")  # there was no room for more, but these were new too
            readings = [r for r in readings if r["shapes"] > 1 or r["inputs"] == 1]
        return series.on_new_inputs(self.main, readings, self.leaks)

    @cached_property
    def loads(self) -> Trends:
        return series.over_loads(self.main, self.leaks)

    @cached_property
    def out_of_shapes(self) -> bool:
        """Every input shape of the SPEC has been seen."""
        pool = self.recording.plan.get("pool")
        return bool(self.main.first("last shape")) or (isinstance(pool, int) and self.input_shapes >= pool)

    @cached_property
    def input_shapes(self) -> int:
        return len(set(self.main.column("shape")) - {""})

    @cached_property
    def while_loaded(self) -> list[Entry]:
        """The readings of the first load, from its first step on."""
        start = self.first_step["time"] if self.first_step else np.inf
        return [
            r for r in self.main.readings if r["time"] >= start and r["phase"] != "reload" and r["after"] != "teardown"
        ]

    def change(self, name: str, start: Entry | None, end: Entry | None) -> float | None:
        before, after = (figure(reading, name, trimmed=True) if reading else None for reading in (start, end))
        return None if before is None or after is None else after - before

    def leaked(self, name: str, reading: Entry | None) -> float:
        """How much of the growth up to a reading is the leak's."""
        leak, grown = self.leaks.get(name), self.change(name, self.first_step, reading)
        if leak is None and name in series.growing(self.repeats["recheck"]):
            start = self.main.select("new inputs")[0]  # a leak that only later inputs set off
            return max(0, self.change(name, start, reading) or 0) if reading and reading["step"] > start["step"] else 0
        if leak is None or reading is None or grown is None:
            return 0
        return max(0, grown if leak.stairs else min(grown, leak.rate * reading["step"]))

    def outside_malloc(self, start: Entry | None, end: Entry | None) -> float:
        """Growth in anonymous resident memory, after a trim, that live blocks do not explain and new mappings do."""
        resident = self.change("anonymous", start, end) or 0
        heap, mapped = self.change("live", start, end) or 0, self.change("mapped", start, end)
        return max(0, min(resident - max(0, heap), resident if mapped is None else max(0, mapped)))

    def cleared_by_control(self) -> set[str]:
        return {name for name, trend in self.repeats.get("control", {}).items() if trend.state == "flat"}

    def replayed(self) -> Trend | None:
        """The finest view of repeated work."""
        trends = self.repeats["replay"]
        return trends.get("live") or trends.get("anonymous")
