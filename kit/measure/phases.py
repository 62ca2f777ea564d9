"""The experiment. One curve cannot tell a leak from a cache, so each phase asks one question.

    schedule     What does the user's traffic do?
    warm         (Runtimes allocate on a shape's second sighting too.)
    replay       Does the same work, done again, keep adding?
    one input    If so: even when the shape never changes?
    new inputs   Does new work keep adding?
    recheck      If so: do the inputs that added most add again?
    teardown     What does a trim give back, and what outlives the model?
    reload       Does each load leave more behind?

Times are shares of the budget, so a larger budget looks further in every phase.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable

import numpy as np

from ..inputs.plan import LAP
from ..units import GiB
from ..verdict import series
from ..verdict.series import Trends
from .driver import Driver

PLENTY_OF_STEPS, PLENTY_OF_GROWTH = 50_000, GiB  # more than the ring buffers and pools that programs keep
LARGEST_BATCH, CONTROL_LAP = 20_000, 8


class Experiment:
    def __init__(self, driver: Driver, until: float) -> None:
        self.driver, self.plan, self.now = driver, driver.plan, driver.watch.now
        self.budget, self.until = driver.watch.seconds, until
        self.many_steps = 200_000 * max(1, self.budget / 60)
        self.lap: list[int] = []
        self.leaks: Trends = {}
        self._trim = False  # trimming changes RSS, so it starts only when RSS itself is in question
        self._second_sighting_adds = self._outputs_vary = self._new_inputs_add = False
        self._jitter = random.Random(0)

    def run(self, control_may_follow: bool) -> None:
        self.load_and_schedule(0.5 if self.plan.request.steps else 1 / 5 if self.plan.backend else 1 / 10)
        # Reloads come last, and must not be crowded out.
        loaded_until = self.until - min(0.35 * self.budget, 5 * self._load_seconds + self.budget / 20)
        self.warm()
        four_laps = min(self.now() + 4.2 * len(self.lap) * self._step_seconds(), loaded_until)
        self.replay("replay", self.lap, max(four_laps, self._share(0.5 if control_may_follow else 0.7, loaded_until)))
        if self.leaks:
            self.one_input(min(self.now() + self.budget / 20, loaded_until))
        self.new_inputs(self._share(0.5 if self.leaks or control_may_follow else 0.85, loaded_until))
        if not self.leaks:
            self.recheck(self._share(0.2 if control_may_follow else 1, loaded_until))
        self.teardown()
        self.reload(self._share(0.5, self.until) if control_may_follow and self._new_inputs_add else self.until)

    def schedule_only(self) -> None:
        """Just the user's traffic: enough for memory and latency, and not for a verdict."""
        self.load_and_schedule(1)
        request = self.plan.request
        own_data = request.samples or any(value.endswith(".npy") for value in request.feeds.values())
        if self.plan.backend and not own_data:  # outputs could give it away
            self.driver.fingerprint([0, 0, min(1, self._done - 1)])

    def control(self, lap: list[int]) -> None:
        """The questions that a cache can blur, asked again with the caches off."""
        # Without caches every change of shape is slow, and does a first sight's work. So a few shapes are enough.
        self.load_and_schedule(0, lap[:: math.ceil(len(lap) / CONTROL_LAP)])
        self.warm()
        self.replay("replay", self.lap, self._share(0.7, self.until))
        if not self.leaks:
            self.new_inputs(self.until)

    def _share(self, share: float, end: float) -> float:
        return self.now() + share * (end - self.now())

    def _step_seconds(self) -> float:
        """Of the latest steps, with a little for making the input and reporting."""
        return float(self.driver.process.column("nanoseconds")[-64:].mean()) / 1e9 * 1.1 + 1e-5

    def load_and_schedule(self, share: float, lap: list[int] | None = None) -> None:
        driver, started = self.driver, self.now()
        driver.phase = "load"
        driver.load()
        driver.read("load")
        driver.phase = "schedule"
        driver.run([0], 1, self.until, 1)
        driver.read("first step")
        self._load_seconds, base = self.now() - started, driver.in_use()

        # A fast leak must leave room to be replayed, or it could not be told from a cache.
        whole = self.plan.request.schedule_only
        ceiling = base + (0.95 if whole else 1 / 4 if self.plan.backend else 1 / 8) * (driver.watch.cap - base)
        until, cut = min(self.until, self.now() + share * self.budget), None
        self._done = 1
        while not lap and self._done < self.plan.length and not (cut := cut or driver.crowded()):
            count = min(self.plan.length - self._done, 8 * self.plan.request.callers + self._done // 8, LARGEST_BATCH)
            room = (ceiling - driver.in_use()) / (driver.watch.cap - driver.in_use())
            cut = driver.run([self.plan.scheduled(self._done + k) for k in range(count)], 1, until, room)
            self._done = driver.read("inputs")["step"]
        driver.finish(cut if cut and self._done < self.plan.length else "done")
        self.lap = lap or self._choose_lap((driver.in_use() - base) / self._done / max(1, driver.watch.cap - base))

    def _choose_lap(self, room_per_step: float) -> list[int]:
        if not self.plan.backend:
            return list(range(min(self._done, LAP)))
        fits = min(self.budget / 60 / self._step_seconds(), 1 / 16 / max(room_per_step, 1e-9))
        count = int(np.clip(fits, 2, LAP))
        shapes = self.driver.process.column("shape").tolist()
        inputs = self.driver.process.column("input").astype(int).tolist()
        firsts = sorted(dict(zip(reversed(shapes), reversed(inputs), strict=True)).values())
        # From the smallest shape to the largest. If steps are slow, mostly small ones, so that more repeats fit.
        firsts.sort(key=self.plan.size)
        skew = 3 if 1000 * self._step_seconds() > self.budget / 8 else 1
        chosen = {firsts[round(share**skew * (len(firsts) - 1))] for share in np.linspace(0, 1, count)}
        others = (i for i in (*firsts, *range(self._done)) if i not in chosen)
        return sorted({*chosen, *list(dict.fromkeys(others))[: count - len(chosen)]})

    def warm(self) -> None:
        driver, started = self.driver, self.now()
        driver.phase = "warm"
        readings, base = [driver.process.readings[-1]], driver.in_use()
        for number in itertools.count(1):
            # A model's second lap makes each call twice, which gives the timing of an immediate repeat.
            inputs = [i for i in self.lap for _ in range(2)] if number == 2 and self.plan.backend else self.lap
            cut = driver.crowded() or driver.run(inputs, 1, self.now() + self.budget / 5, 1 / 4)
            readings.append(driver.read("lap"))
            unsettled = (readings[-1]["unsettled"] - readings[-2]["unsettled"]) / len(inputs)
            costly = self.now() - started > self.budget / 20 or driver.in_use() - base > (driver.watch.cap - base) / 32
            costly |= readings[-1]["descriptors"] - readings[0]["descriptors"] > driver.most_descriptors / 32
            if cut or costly or number >= 300 or (number >= 3 and unsettled < 0.25):
                break
        live = [reading.get("live", 0) for reading in readings[:4]]
        added = np.diff(live)
        self._second_sighting_adds = len(added) > 2 and added[0] - added[2] > 128 * len(self.lap)
        outputs = driver.process.column("outputs")
        self._outputs_vary = (
            len(set(zip(driver.process.column("input"), outputs, strict=True))) > readings[-1]["inputs"]
        )
        if self._outputs_vary and unsettled >= 0.25:
            # The outputs are new on most calls. Those of one input repeat soonest, and a small one's most of all.
            self.lap = [self.plan.smallest_input()]
        driver.finish(cut or "done")

    def replay(self, phase: str, lap: list[int], until: float, patience: float = 1) -> None:
        driver, started = self.driver, self.now()
        driver.phase = phase
        first = driver.read("lap", self._trim)

        def batch() -> str | None:
            readings = driver.process.readings
            done = readings[-1]["step"] - first["step"]
            steps = self._batch_size(done)
            recent = readings[max(-8, -len(readings))]
            if novel := readings[-1]["unsettled"] - recent["unsettled"] if self._outputs_vary else 0:
                steps = min(steps, 0.2 * (readings[-1]["step"] - recent["step"]) / novel)  # most must hold nothing new
            laps = max(1, int(steps / len(lap)))
            if self.now() + laps * len(lap) * self._step_seconds() > until + self.budget / 100:
                return "time"
            cut = driver.run(lap, laps, until + self.budget / 20, 0.9)
            driver.read("cut" if cut else "lap", self._trim)
            return cut

        def plain(trends: Trends) -> bool:
            steps, seconds = driver.process.count - first["step"], (self.now() - started) / patience
            for trend in series.growing(trends).values():
                # The wait lets caches that expire by the clock show themselves.
                enough = trend.span >= PLENTY_OF_STEPS * patience and seconds >= self.budget / 6
                if enough or trend.rise >= PLENTY_OF_GROWTH * patience:
                    return True
            waited = seconds >= self.budget / 15 or steps >= self.many_steps * patience
            return (waited and self._quiet(trends, steps, "per_step")) or steps >= 5 * self.many_steps * patience

        ended = self._until_plain(batch, lambda: series.on_repeats(driver.process, phase), plain)
        self.leaks = self.leaks or series.growing(series.on_repeats(driver.process, phase))
        driver.finish(ended, lap=lap)

    def _batch_size(self, done: float) -> float:
        # Readings come closer at the start, and never at a fixed period, which could beat against the workload's.
        step_seconds = self._step_seconds()
        wanted = np.clip(2 * self.driver.reading_seconds / step_seconds, done / 32, done / 12)
        return float(min(wanted, self.budget / 240 / step_seconds, LARGEST_BATCH)) * self._jitter.uniform(0.7, 1)

    def _quiet(self, trends: Trends, along: float, per: str) -> bool:
        """Flat for most of the way, and finely enough that looking longer would show nothing smaller."""
        for name, trend in trends.items():
            if trend.state != "flat" or (trend.span < 0.6 * along and name != "anonymous"):
                return False
        if any(trends[name].limit > 1024 for name in trends.keys() & {"gpu", "gpu_device"}) and per == "per_step":
            return False  # NVML's steps are coarse, so it takes a long run to see little
        floor = getattr(series.gauge(self.driver.process, "live"), per)
        return "live" not in trends or trends["live"].limit <= floor.rate or along >= self.many_steps

    def _until_plain(
        self, batch: Callable[[], str | None], trends: Callable[[], Trends], plain: Callable[[Trends], bool]
    ) -> str:
        looked, level = self.now(), self.driver.in_use()
        while not (ended := self.driver.crowded() or batch()):
            if self.now() - looked > self.budget / 120 or self.driver.in_use() - level > PLENTY_OF_GROWTH / 8:
                found = trends()
                looked, level = self.now(), self.driver.in_use()
                self._trim |= (
                    "anonymous" in found and found["anonymous"].state != "flat" and found["anonymous"].rise > 0
                )
                if plain(found):
                    return "plain"
        return ended

    def _greediest(self, phase: str, count: int) -> list[int]:
        """The inputs whose steps added most to live bytes in a phase."""
        process = self.driver.process
        within = np.flatnonzero(process.column("phase") == phase)
        live = process.column("live" if process.info["heap"] == "ledger" else "rss")
        inputs, places = np.unique(process.column("input")[within], return_inverse=True)
        added = np.bincount(places, live[within] - live[np.maximum(within - 1, 0)])
        return sorted(int(i) for i in inputs[np.argsort(-added, kind="stable")[:count]])

    def one_input(self, until: float) -> None:
        if len(self.lap) > 1 and not self.driver.crowded():
            self.replay("one input", self._greediest("replay", 1) or self.lap[:1], until, patience=0.1)

    def new_inputs(self, until: float) -> None:
        driver, started = self.driver, self.now()
        driver.phase = "new inputs"
        first = driver.read("inputs", self._trim)
        source, times = self.plan.new_inputs(self._done), 2 if self._second_sighting_adds else 1
        # With a leak the verdict is settled, and the rest of the run needs room too.
        ceiling = driver.in_use() + (0.5 if self.leaks else 0.85) * (driver.watch.cap - driver.in_use())

        def batch() -> str | None:
            count = max(1, int(self._batch_size(driver.process.count - first["step"]) / times))
            taken = list(itertools.islice(source, count))
            if not taken:
                return "exhausted"
            room = (ceiling - driver.in_use()) / (driver.watch.cap - driver.in_use())
            inputs = [i for i in taken if i is not None for _ in range(times)]
            cut = driver.run(inputs, 1, until, room) if inputs else None
            driver.read("last shape" if None in taken and not cut else "inputs", self._trim)
            return cut or ("memory" if room <= 0 else None)

        def trends() -> Trends:
            return series.on_new_inputs(driver.process, series.new_input_readings(driver.process), self.leaks)

        def plain(found: Trends) -> bool:
            readings = series.new_input_readings(driver.process)
            inputs, seconds = readings[-1]["inputs"] - readings[0]["inputs"], self.now() - started
            if any(trend.span >= PLENTY_OF_STEPS for trend in series.growing(found).values()):
                return seconds >= self.budget / 6 or inputs >= self.many_steps
            # With the SPEC's shapes used up, only a cache of values is left to find, and it would show at once.
            patience = self.budget / (120 if driver.process.first("last shape") else 24)
            waited = seconds >= patience or inputs >= PLENTY_OF_STEPS
            if driver.process.first("last shape") and seconds >= self.budget / 4:
                return True  # only new values are left, and ever rarer output shapes
            if self.leaks:
                return waited and all(trend.state == "flat" for trend in found.values())
            return (waited and self._quiet(found, inputs, "per_input")) or inputs >= 2 * self.many_steps

        driver.finish(self._until_plain(batch, trends, plain) if self.now() < until else "time")
        self._new_inputs_add = any(trend.state != "flat" and trend.rise > 0 for trend in trends().values())

    def recheck(self, until: float) -> None:
        """A leak that only some inputs set off looks like a growing cache, if the lap has none of them."""
        process, fits = self.driver.process, max(1, int((until - self.now()) / 40 / self._step_seconds()))
        if self._outputs_vary or self.driver.crowded():
            return
        if self._new_inputs_add:
            lap = self._greediest("new inputs", min(fits, LAP))
        elif process.phases["new inputs"]["ended"] == "exhausted" and process.readings[-1]["shapes"] > len(self.lap):
            lap = self._greediest("schedule", min(fits, 4 * LAP))  # no new input came back to these
        else:
            return
        self.driver.phase = "recheck"
        if lap and not self.driver.run(lap, 2, until, 0.5):
            self.replay("recheck", lap, until, patience=0.25)

    def teardown(self) -> None:
        self.driver.phase = "teardown"
        self.driver.read("loaded", trim=True)
        self.driver.teardown()
        self.driver.read("teardown", trim=True)

    def reload(self, until: float) -> None:
        driver, started = self.driver, self.now()
        driver.phase = "reload"
        # Outputs that vary would fill the process's caches a little further on each load.
        fits = max(self._load_seconds, self.budget / 200) / self._step_seconds()
        lap = [] if self._outputs_vary else self.lap[: max(1, int(fits))]
        first, imported = driver.process.first("first step"), driver.process.first("import")
        assert first and imported
        cost, seconds = first["rss"] - imported["rss"], self._load_seconds

        for loads in itertools.count(1):
            # Without two reloads there is no verdict, which is worth going a little over for.
            if self.now() + seconds > (self.until + self.budget / 8 if loads <= 2 else until + self.budget / 50):
                return driver.finish("time")
            if ended := driver.crowded() or ("memory" if driver.in_use() + cost > driver.watch.cap else None):
                return driver.finish(ended)
            began = self.now()
            driver.load()
            driver.read("load")
            if loads == 1:
                driver.run([0], 1, self.until, 0.9)
                driver.read("first step")
            if lap and driver.run(lap, 1, self.until + self.budget / 8, 0.9):
                return driver.finish("cut")
            driver.teardown()
            driver.read("teardown", trim=True)
            seconds, waited = self.now() - began, self.now() - started
            fewest = 2 if seconds > self.budget / 30 else 3
            if loads >= fewest and (loads < 32 or loads % 8 == 0) and self._loads_are_plain(loads, waited):
                return driver.finish("plain")

    def _loads_are_plain(self, loads: int, seconds: float) -> bool:
        trends = series.over_loads(self.driver.process, self.leaks).values()
        if all(trend.state == "flat" and trend.span >= loads / 2 for trend in trends):
            return loads >= 32 or seconds >= self.budget / 50
        # A pool of the latest few models grows just like a leak, until it is full.
        huge = any(trend.state == "growing" and trend.rise >= PLENTY_OF_GROWTH for trend in trends)
        return huge or loads >= 400 or (loads >= 64 and seconds >= self.budget / 10)
