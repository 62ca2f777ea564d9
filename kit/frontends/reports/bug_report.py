"""A run as Markdown for a bug tracker: the verdict, the figures that maintainers ask for, and the reproducer."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import PurePath

from kit.core.record.entries import Reading
from kit.core.record.environment import environment
from kit.core.record.gauges import ALLOCATED, FREED, LIVE, Gauge
from kit.core.record.recording import Process, Recording
from kit.core.run import Run
from kit.core.units import size
from kit.running.privacy.scrubber import for_a_report, without_arguments

from . import terminal
from .reproducer import argument_name, reproducer, why_no_reproducer

VALGRIND = (
    "PYTHONMALLOC=malloc valgrind --leak-check=full --show-leak-kinds=all --num-callers=30 "
    "--log-file=valgrind.log python reproducer.py {argument} 3"
)


def bug_report(run: Run) -> str:
    run = Run(_for_strangers(run.recording), run.path)
    recording = run.recording
    plan = [terminal.title(recording), *terminal.plan_lines(recording.plan)]
    verdict = [str(run.verdict), "", *plan, "", run.verdict.details]
    facts = [f"{name}: {value}" for name, value in environment(recording).items()]
    paragraphs = [
        f"## Memory report: {run.verdict.kind}",
        _fenced("\n".join(verdict)),
        *_figures(recording),
        "### Environment",
        _fenced("\n".join(facts)),
        "### To reproduce",
    ]
    if not why_no_reproducer(recording):
        paragraphs += [*_with_the_script(run), "With Leak or Cache:"]
    paragraphs.append(_fenced(run.command, "sh"))
    return "\n\n".join(paragraphs) + "\n"


def _for_strangers(recording: Recording) -> Recording:
    public = for_a_report(recording)
    public.request = without_arguments(public.request)
    return public


def _figures(recording: Recording) -> list[str]:
    if recording.request.mode != "run":
        return [line for line in (terminal.totals(recording), *terminal.census_lines(recording)) if line]
    return [
        "### Allocated and freed",
        "Counted at malloc and free, so these do not depend on what the allocator keeps resident. "
        "They include making the inputs and measuring, which is all freed again.",
        _table_of_phases(recording.main, recording.request.step_word),
    ]


def _with_the_script(run: Run) -> list[str]:
    argument, needs = argument_name(run.recording), _needs(run.recording)
    return [
        f"Save the script as `reproducer.py`, and run `python reproducer.py {argument}`. It needs {needs}.",
        f"<details><summary>reproducer.py</summary>\n\n{_fenced(reproducer(run), 'python')}\n\n</details>",
        "Under Valgrind:",
        _fenced(VALGRIND.format(argument=argument), "sh"),
    ]


def _table_of_phases(process: Process, step_word: str) -> str:
    heading = f"| Phase | {step_word.capitalize()}s | Allocated | Freed | Difference | RSS at its end |"
    rows = [heading, "|---|--:|--:|--:|--:|--:|"]
    last_of_each_phase = {reading.phase: reading for reading in process.readings}
    for before, after in pairwise(last_of_each_phase.values()):
        name = re.sub(r"[^a-z ]", "", after.phase)  # it comes from the file, and stands outside any fence
        added = [_added(gauge, before, after) for gauge in (ALLOCATED, FREED, LIVE)]
        cells = [name, f"{after.step - before.step:,}", *added, size(after.rss)]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _added(gauge: Gauge, before: Reading, after: Reading) -> str:
    if gauge in before and gauge in after:
        return f"{after[gauge] - before[gauge]:,} B"
    return "not measured"


def _needs(recording: Recording) -> str:
    needs = "numpy, psutil 7.2 or later, and the runtime"
    backend = terminal.backend_of(recording)
    if backend and backend.convert:
        own_format = backend.suffixes[-1]
        if PurePath(recording.request.target).suffix != own_format:
            needs += f", and the model converted to {own_format}"
    return needs


def _fenced(text: str, language: str = "") -> str:
    """A code block that nothing inside it can close."""
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
