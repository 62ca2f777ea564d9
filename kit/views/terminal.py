"""A run as text and as JSON, and its progress."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

from ..units import printable, size
from ..verdict.account import account
from ..worker.samplers import LEDGER_COLUMNS

if TYPE_CHECKING:
    from ..measure.driver import Progress
    from ..run import Run


def plan_lines(plan: dict[str, Any]) -> list[str]:
    """The shapes and values of a model's run, with every guess."""
    if "inputs" not in plan:
        return []
    sizes = [
        f"{dim}={low}" if count == 1 else f"{dim}={low}..{high} ({count:,} sizes)"
        for dim, (low, high, count) in plan["sizes"].items()
    ]
    lines = [f"Shapes: {', '.join(sizes) or 'fixed by the model'}; {plan['schedule']} schedule"]
    for spec in plan["inputs"]:
        lines.append(f"Input {spec['name']}: {spec['dtype']}[{', '.join(map(str, spec['dims']))}], {spec['why']}")
    if plan["settings"]:
        lines.append("Settings: " + ", ".join(f"{name}={value}" for name, value in plan["settings"].items()))
    return lines + [f"Guess: {guess}" for guess in plan["guesses"]]


def title(info: dict[str, Any]) -> str:
    from ..runners import BACKENDS

    name = info["plan"].get("backend")
    if name not in BACKENDS:
        return str(info["request"]["target"])
    packages = [package.lower().partition("[")[0] for package in BACKENDS[name].packages]
    version = next((version for package, version in info["versions"].items() if package in packages), "")
    return f"{info['request']['target']} on {name} {version}".strip()


def environment(info: dict[str, Any]) -> dict[str, str]:
    machine, plan = info["machine"], info["plan"]
    facts = {
        "Packages": ", ".join(f"{name} {version}" for name, version in info["versions"].items()),
        "Python": info["python"],
        "System": f"{machine.get('system')}, {machine.get('libc')}",
        "CPU": f"{machine.get('cpu')}, {machine.get('cores')} cores; {' '.join(machine.get('cpu_features', ()))}",
        "GPU": info["gpu"],
        "Variables": " ".join(
            f"{k}={v}" for k, v in (plan.get("inherited", {}) | info["request"].get("env", {})).items()
        ),
        "Heap measured by": info["heap_sampler"] or "nothing",
        "SHA-256 of the target": plan.get("sha256"),
        "SHA-256 of the trace": plan.get("trace_sha256"),
        "Kit": info["kit"],
        "Recorded": info["created"],
    }
    return {name: str(value) for name, value in facts.items() if value}


def totals(run: Run) -> str | None:
    """The figures that maintainers ask for."""
    main = run._recording.main
    if (start := main.first("import")) is None:
        return None
    last = main.readings[-1]
    text = f"{'Peak' if 'peak' in last else 'Highest sampled'} RSS {size(main.peak())}."
    if all(name in reading for name in LEDGER_COLUMNS for reading in (start, last)):
        allocated, freed, allocations, frees = (last[name] - start[name] for name in LEDGER_COLUMNS)
        text = f"Allocated {size(allocated)} in {allocations:,} blocks, and freed {size(freed)} in {frees:,}. {text}"
    return text


def summary(run: Run) -> str:
    parts = account(run._recording)
    table = [f"  {name:20}{'not measured' if amount is None else size(amount):>14}" for name, amount in parts.items()]
    growth = size(sum(amount or 0 for amount in parts.values()))
    sections = [
        "\n".join([title(run.info), *(f"  {line}" for line in plan_lines(run.info["plan"]))]),
        str(run.verdict),
        "\n".join([f"RSS grew by {growth} after the imports:", *table]) if parts["unexplained"] is not None else None,
        "\n".join(filter(None, [totals(run), f"Recording: {run.path}"])),
    ]
    return "\n\n".join(filter(None, sections))


def as_json(run: Run) -> dict[str, Any]:
    return {**run.verdict.to_dict(), "account": account(run._recording), "recording": str(run.path), **run.info}


class ProgressLine:
    """One line that rewrites itself on a terminal. In a log, a line every ten seconds."""

    def __init__(self) -> None:
        self._live, self._shown = sys.stderr.isatty(), time.monotonic()

    def __call__(self, progress: Progress) -> None:
        text = progress.phase
        if progress.recording:
            text += f", {progress.seconds:.0f} s of at most {progress.recording.request.seconds:g}"
            text += f", {progress.steps:,} steps"
            if readings := progress.recording.processes[-1].readings:
                text += f", RSS {size(readings[-1]['rss'])}"
        if self._live:
            print(f"\r\x1b[K{printable(text)}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._shown >= 10:
            self._shown = time.monotonic()
            print(printable(text), file=sys.stderr, flush=True)

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
