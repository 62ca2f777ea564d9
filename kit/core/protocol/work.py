"""The three kinds of work that a question can repeat: laps of the same inputs, new inputs, and loads."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable

from kit.core.record.entries import Reading
from kit.core.record.words import Ending, Mark

from .driver import MOST_OF_THE_ROOM, Driver
from .pace import Pace

GRACE = 1 / 20  # of the run's time. A lap is cut only so long after its question's end, as half a lap shows nothing.
RECENT_READINGS = 8  # over which the frequency of new outputs is taken
NEW_OUTPUTS_IN_A_BATCH = 0.2  # on average; a batch that has one cannot be judged, so most must have none
FEWEST_BETWEEN_READINGS = 0.01  # seconds of steps, while most outputs are still new and quick steps must get past them


class Work(ABC):
    def __init__(self, driver: Driver, pace: Pace) -> None:
        self.driver, self.pace = driver, pace

    @abstractmethod
    def do(self, done: float, until: float) -> Ending | None:
        """One batch, and the reading after it. Returns what cut it short, if anything."""

    @abstractmethod
    def count(self, first: Reading, last: Reading) -> float:
        """How much of it was done between two readings."""

    def not_yet_repeats(self, first: Reading, last: Reading) -> float:
        """Of that count."""
        return 0

    def seconds_for_one(self) -> float:
        return self.pace.step_seconds()

    def least_seconds(self) -> float:
        """Of the smallest batch."""
        return self.seconds_for_one()


class Laps(Work):
    def __init__(self, driver: Driver, pace: Pace, lap: list[int]) -> None:
        super().__init__(driver, pace)
        self._lap = lap

    def do(self, done: float, until: float) -> Ending | None:
        driver = self.driver
        steps = min(self.pace.batch(done, until), self._between_new_outputs())
        until += GRACE * driver.budget.seconds
        cut = driver.run(
            self.pace.with_lead_in(self._lap), max(1, int(steps / len(self._lap))), until, MOST_OF_THE_ROOM
        )
        driver.read(Mark.CUT if cut else Mark.LAP, driver.trims)
        return cut

    def _between_new_outputs(self) -> float:
        recent, last = self.driver.process.readings[-RECENT_READINGS:][0], self.driver.last
        new_outputs = last.unsettled - recent.unsettled - (last.inputs - recent.inputs)
        if not self.driver.process.has_outputs or new_outputs <= 0:
            return float("inf")
        steps = NEW_OUTPUTS_IN_A_BATCH * (last.step - recent.step) / new_outputs
        return max(steps, self.pace.steps_in(FEWEST_BETWEEN_READINGS))

    def count(self, first: Reading, last: Reading) -> float:
        return last.step - first.step

    def not_yet_repeats(self, first: Reading, last: Reading) -> float:
        return last.unsettled - first.unsettled

    def least_seconds(self) -> float:
        return len(self._lap) * self.seconds_for_one()


class NewInputs(Work):
    def __init__(self, driver: Driver, pace: Pace, times: int, share_of_room: float) -> None:
        """Each comes so many `times` running. Together they may take this share of the memory that is left."""
        super().__init__(driver, pace)
        self._times, self._ceiling = times, driver.ceiling(share_of_room)
        self._source = driver.inputs.new(set(driver.process.inputs.astype(int).tolist()))

    def do(self, done: float, until: float) -> Ending | None:
        driver = self.driver
        taken = list(
            itertools.islice(self._source, max(1, int(self.pace.batch(done * self._times, until) / self._times)))
        )
        if not taken:
            return Ending.EXHAUSTED
        inputs = [i for i in taken if i is not None for _ in range(self._times)]
        room = driver.share_below(self._ceiling)
        cut = driver.run(inputs, 1, until + GRACE * driver.budget.seconds, room) if inputs else None
        shapes_ran_out = None in taken and not cut
        driver.read(Mark.LAST_SHAPE if shapes_ran_out else Mark.INPUTS, driver.trims)
        if driver.last.inputs == driver.inputs.count:
            return Ending.EXHAUSTED
        return cut or (Ending.MEMORY if room <= 0 else None)

    def count(self, first: Reading, last: Reading) -> float:
        return last.inputs - first.inputs

    def seconds_for_one(self) -> float:
        return self._times * self.pace.step_seconds()


class Loads(Work):
    def __init__(
        self, driver: Driver, pace: Pace, first_input: int, lap: list[int], seconds: float, then: Callable[[], None]
    ) -> None:
        """Each makes the steps of `lap`. `first_input` is that of the very first step, whose load took `seconds`."""
        super().__init__(driver, pace)
        self._first_input, self._lap, self._seconds = first_input, lap, seconds
        self._after_teardown = then

    def do(self, done: float, until: float) -> Ending | None:
        driver, began = self.driver, self.driver.budget.now()
        loaded, imported = driver.process.first(Mark.FIRST_STEP), driver.process.first(Mark.IMPORT)
        assert loaded and imported
        if loaded.rss - imported.rss > driver.room():
            return Ending.MEMORY
        driver.load()
        if not done:  # the first reload, whose level is compared with the first load's
            driver.run([self._first_input], 1, until, MOST_OF_THE_ROOM)
            driver.read(Mark.FIRST_STEP)
        if self._lap and (cut := driver.run(self._lap, 1, until, MOST_OF_THE_ROOM)):
            return cut
        driver.teardown()
        self._seconds = driver.budget.now() - began
        self._after_teardown()
        return None

    def count(self, first: Reading, last: Reading) -> float:
        return last.loads - first.loads

    def seconds_for_one(self) -> float:
        return self._seconds
