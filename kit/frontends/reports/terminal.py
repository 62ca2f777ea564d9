"""A run as text and as JSON, and its progress."""

from __future__ import annotations

import math
import shutil
import sys
import time
from typing import Any

from kit.core.protocol.progress import IN_A_LOG, Progress
from kit.core.record.environment import assignments
from kit.core.record.gauges import ALLOCATED, FREED, LEDGER, LIVE, PEAK, RSS
from kit.core.record.header import PlanFacts, Sizes
from kit.core.record.recording import Recording, peak
from kit.core.record.words import Mark
from kit.core.run import Run
from kit.core.runners import BACKENDS
from kit.core.runners.base import Backend
from kit.core.units import printable, size
from kit.core.verdict.account import account, census_account

LOG_EVERY = 10  # seconds between lines of progress, where a line cannot be rewritten
BARS, SPARKS = "▁▂▃▄▅▆▇█", 12
CLEAR_LINE = "\r\x1b[K"


def backend_of(recording: Recording) -> Backend | None:
    """None unless the kit ran a model, on a back end that this release knows."""
    if recording.plan.model is None:
        return None
    return BACKENDS.get(recording.plan.model.backend)


def title(recording: Recording) -> str:
    backend, request = backend_of(recording), recording.request
    if request.is_of_a_server:
        return f"{request.program or f'process {request.pid}'}, driven by {request.target}"
    if backend is None:
        return request.target
    text = f"{recording.request.target} on {backend.name}"
    own_packages = [package.lower().partition("[")[0] for package in backend.packages]
    for package, version in recording.main.start.versions.items():
        if package in own_packages:
            return f"{text} {version}".strip()
    return text


def plan_lines(plan: PlanFacts) -> list[str]:
    """The shapes and values of a model's run, with every guess."""
    model = plan.model
    if model is None:
        return []
    shapes = ", ".join(_sizes_text(dimension, sizes) for dimension, sizes in model.sizes.items())
    lines = [f"Shapes: {shapes or 'fixed by the model'}; {model.schedule} schedule"]
    for recipe in model.inputs:
        dims = ", ".join(map(str, recipe.get("dims", ())))
        lines.append(f"Input {recipe['name']}: {recipe['dtype']}[{dims}], {recipe['why']}")
    if plan.settings:
        lines.append(f"Settings: {', '.join(assignments(plan.settings))}")
    return lines + [f"Guess: {guess}" for guess in model.guesses]


def _sizes_text(dimension: str, sizes: Sizes) -> str:
    if sizes.distinct == 1:
        return f"{dimension}={sizes.low}"
    return f"{dimension}={sizes.low}..{sizes.high} ({sizes.distinct:,} sizes)"


def totals(recording: Recording) -> str:
    """The figures that maintainers ask for. Empty if the run ended during its imports."""
    main = recording.main
    start = main.first(Mark.IMPORT) or main.first(Mark.WAIT)
    if start is None or RSS not in start:
        return ""
    last = main.readings[-1]
    which = "Peak" if PEAK in last else "Highest sampled"
    highest = f"{which} RSS {size(peak(main.readings))}."
    if not all(gauge in start and gauge in last for gauge in LEDGER):
        return highest
    allocated, freed, allocations, frees = (last[gauge] - start[gauge] for gauge in LEDGER)
    return f"Allocated {size(allocated)} in {allocations:,} blocks, and freed {size(freed)} in {frees:,}. {highest}"


def part_text(amount: float | None) -> str:
    """One part of the account of RSS."""
    if amount is None:
        return "not measured"
    return size(amount)


def _account_lines(recording: Recording) -> list[str]:
    parts = account(recording)
    known = [amount for amount in parts.values() if amount is not None]
    if not known:
        return census_lines(recording)
    rows = [f"  {name:20}{part_text(amount):>14}" for name, amount in parts.items() if amount]
    return [
        f"RSS grew by {size(sum(known))} from the imports to the end of the first load:",
        *rows,
        *census_lines(recording),
    ]


def census_lines(recording: Recording) -> list[str]:
    census = census_account(recording)
    if census is None:
        return []
    text = f"Of the live heap, a census found {size(census['lost'])} lost and {size(census['reachable'])} reachable."
    if recording.request.mode == "watch":
        text += f" {size(census['free_resident'])} more was freed but resident."
    return [text]


def text_of(run: Run, is_verbose: bool) -> str:
    recording = run.recording
    if not is_verbose:
        guesses = recording.plan.model.guessed_shapes if recording.plan.model else []
        chosen = f"The kit chose the shapes {' '.join(guesses)}.\n" * bool(guesses)
        return f"{run.verdict}\n{chosen}--verbose gives the evidence. Recording: {run.path}"
    heading = [title(recording), *(f"  {line}" for line in plan_lines(recording.plan))]
    ending = list(filter(None, [totals(recording), f"Recording: {run.path}"]))
    sections = [[str(run.verdict)], heading, [run.verdict.details], _account_lines(recording), ending]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def as_json(run: Run) -> dict[str, Any]:
    accounts = {"account": account(run.recording), "census": census_account(run.recording)}
    return {**run.verdict.to_dict(), **accounts, "recording": str(run.path), **run.info}


class ProgressLine:
    """One line that rewrites itself on a terminal. In a log, a line every ten seconds."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._last_logged = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        text = printable(_progress_text(progress))
        if self._on_terminal:
            print(CLEAR_LINE + text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_logged >= LOG_EVERY:
            self._last_logged = time.monotonic()
            print(IN_A_LOG + text, file=sys.stderr, flush=True)

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)


def _progress_text(progress: Progress) -> str:
    recording = progress.recording
    if recording is None:
        return progress.phase
    text = f"{progress.phase}, {progress.seconds:.0f} s"
    if math.isfinite(recording.request.seconds):
        text += f" of at most {recording.request.seconds:g} s"
    elif progress.seconds_left:
        text += f", {progress.time_left}"
    if progress.so_far:
        return f"{text}: {progress.so_far}. Ctrl-C keeps that"
    if progress.steps:
        text += f", {progress.work_done}"
    readings = recording.processes[-1].readings
    if readings:
        text += f", RSS {size(readings[-1].rss)}"
    if recording.request.mode == "watch" and readings and ALLOCATED in readings[-1]:
        text += f", allocated {size(readings[-1][ALLOCATED])}, freed {size(readings[-1][FREED])}, live "
        text += _sparkline([reading[LIVE] for reading in readings if LIVE in reading])
    return text


def _sparkline(values: list[float]) -> str:
    shown = [values[k * (len(values) - 1) // (SPARKS - 1)] for k in range(SPARKS)]
    low, height = min(shown), max(1, max(shown) - min(shown))
    return "".join(BARS[round((value - low) / height * (len(BARS) - 1))] for value in shown)
