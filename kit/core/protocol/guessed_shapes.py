"""For shapes that the kit guessed: work up from the smallest, in case the guess is more than the model can take."""

from __future__ import annotations

from kit.core.record.entries import Note
from kit.core.record.recording import peak
from kit.core.record.words import Mark

from .driver import Driver

# The next rung is twice the size. With attention that can be four times the cost, which must still be bearable.
SLOW_STEP, SLOW_STEP_SECONDS = 1 / 100, 0.5  # a share of the time to look, but never less than these seconds
LARGE_STEP = 1 / 8  # of the room that the loaded model left below the cap


def climb(driver: Driver) -> None:
    """After the first step, which was on the smallest shape. Narrows the inputs if a rung is too slow or too large."""
    inputs, budget = driver.inputs, driver.budget
    longest = max(SLOW_STEP * budget.look, SLOW_STEP_SECONDS)
    ceiling = peak([driver.last]) + LARGE_STEP * driver.room()
    for i in inputs.rungs()[:-1]:  # the last would decide nothing
        driver.run([i], 1, budget.seconds, room=1)
        driver.read(Mark.INPUTS)
        is_slow = driver.process.nanoseconds[-1] / 1e9 > longest
        if is_slow or peak([driver.last]) > ceiling:
            inputs.narrow(i)
            fault = "slow" if is_slow else "large"
            text = f"The kit's guess at the shapes was too {fault}, so none larger than {inputs.label(i)} was run."
            return driver.record(Note(f"{text} Give the shapes that you serve."))
