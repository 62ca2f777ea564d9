"""Writes a report. Its sections make one HTML file that needs no network, or the cells of an executed notebook."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from kit.core.errors import InputError
from kit.core.function import is_function
from kit.core.plots import html, plots
from kit.core.plots.phone import chart_html
from kit.core.record.environment import environment
from kit.core.record.recording import Process
from kit.core.record.words import Phase
from kit.core.request import Request
from kit.core.run import Run
from kit.core.saving import refuse_existing, write
from kit.core.verdict.account import MEANINGS, account
from kit.core.wording import Interface, speaking_to
from kit.running.inputs.files import is_local
from kit.running.privacy.scrubber import for_a_report

from . import terminal
from .bug_report import bug_report
from .reproducer import reproducer

WHAT_IT_DID = {
    Phase.SCHEDULE: "ran the schedule",
    Phase.REPLAY: "replayed the same inputs",
    Phase.IDLE: "waited with no work",
    Phase.NEW_INPUTS: "tried new inputs",
    Phase.RECHECK: "ran those again",
    Phase.LARGEST: "tried the largest inputs",
    Phase.RELOAD: "tore down and loaded again",
    Phase.WATCH: "watched the program do its own work",
    Phase.LOG: "read a log that another tool wrote",
}
WITHOUT_STEPS = (Phase.IDLE, Phase.RELOAD, Phase.WATCH, Phase.LOG)  # any other may have had no room for a single one
BY_REPEATS = "A leak grows when the same work is done again, and a cache only on new work."
NO_REPEATS = "It did not repeat the same work, so the curves alone cannot tell a leak from a cache."
BY_CENSUS = "Blocks that nothing points to are lost. A cache stays reachable."
GETTING_THE_KIT = (
    "It needs Leak or Cache{version}, which is not on PyPI. Ask whoever sent you this for a clone of it, and install "
    'that with: pip install "PATH-OF-THE-CLONE[cpu,opencv,mnn]"'
)
NARROW, WIDE = "flex:1 1 400px;max-width:585px;min-width:0", "flex:1 1 100%;min-width:0"


@speaking_to(Interface.COMMAND_LINE)  # a report ends with a command
def _content(make: Callable[[], str]) -> bytes:
    return make().encode(errors="replace")


def write_report(run: Run, path: Path, overwrite: bool) -> Path:
    run = Run(for_a_report(run.recording), run.path)
    makers = {
        ".html": lambda: _page(run),
        ".ipynb": lambda: _executed_notebook(run, path),
        ".md": lambda: bug_report(run),
        ".py": lambda: reproducer(run),
    }
    make = makers.get(path.suffix.lower())
    if make is None:
        raise InputError(
            f"{path.name} must end in .html (a page), .ipynb, .md (for a bug tracker) or .py (a reproducer)."
        )
    refuse_existing(path, overwrite)
    write(path, _content(make), overwrite)
    return path


def _executed_notebook(run: Run, path: Path) -> str:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError
    from nbformat import v4, writes

    recording, folder = _recording_beside(run, path).name, path.parent
    cells = [v4.new_code_cell(f"import kit\nfrom kit.frontends.reports import report\n\nrun = kit.load({recording!r})")]
    for level, title, section in SECTIONS:  # a user's text is only ever the escaped output of their code
        if title:
            cells.append(v4.new_markdown_cell(f"{'#' * level} {title}"))
        cells.append(v4.new_code_cell(f"report.{section.__name__}(run)"))
    notebook = v4.new_notebook(cells=cells, metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}})
    # With no folders to search, "python3" is this very interpreter, whatever kernels the user has installed.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, kernel, record_timing=False, resources={"metadata": {"path": str(folder)}})
    try:
        with tempfile.TemporaryFile() as chatter, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Proactor event loop")  # on Windows, where zmq copes by itself
            return str(writes(client.execute(cleanup_kc=True, stderr=chatter)))
    except CellExecutionError as error:
        raise InputError(
            f"The report could not be made ({error.ename}: {error.evalue}). Is the recording whole?"
        ) from None


def _recording_beside(run: Run, notebook: Path) -> Path:
    """So that the two can be sent together. Another run's recording is never replaced."""
    if notebook.parent.exists() and run.path.parent.samefile(notebook.parent):
        return run.path
    content, number = run.path.read_bytes(), 1
    path = notebook.with_suffix(".recording")
    while os.path.lexists(path):
        if path.is_file() and path.read_bytes() == content:
            return path
        number += 1
        path = notebook.with_name(f"{notebook.stem}-{number}.recording")
    write(path, content, overwrite=False)
    return path


def _page(run: Run) -> str:
    body = ""
    for level, title, section in SECTIONS:
        if title:
            body += f"<h{level}>{title}</h{level}>"
        body += section(run)._repr_html_()
    return html.page(f"{terminal.title(run.recording)}: {run.verdict.kind}", body)


class Fragment(str):
    """HTML that a cell shows. Notebooks that users have exported call the functions below by name."""

    def _repr_html_(self) -> str:
        return html.plain(self)

    def __repr__(self) -> str:
        return "<HTML>"


def heading(run: Run) -> Fragment:
    title = html.text(terminal.title(run.recording), "font-size:1.3em")
    details = [*terminal.plan_lines(run.recording.plan), terminal.totals(run.recording)]
    return Fragment(title + html.text("\n".join(details), html.MUTED))


def verdict(run: Run) -> Fragment:
    with speaking_to(Interface.COMMAND_LINE):
        return Fragment(html.verdict_html(run.verdict))


def evidence(run: Run) -> Fragment:
    """Each panel is a picture of its own, so that a small screen can stack them."""
    usual = plots.usual_panels(run.recording, run.verdict)
    every = plots.cause_panels(run.verdict) + plots.evidence_panels(run.recording, run.verdict)
    leading, others = _pictures(run, usual), [name for name in every if name not in usual]
    folded = html.fold("The other charts", _pictures(run, others)) if others else ""
    return Fragment(leading + html.text(_what_ran(run.recording.main), "margin-top:1em") + folded)


def _pictures(run: Run, names: list[str]) -> str:
    panels = []
    for name in names:
        figure = plots.draw(run.recording, run.verdict, [name], with_heading=False)
        panels.append(html.plain(chart_html(figure), NARROW if plots.is_narrow(name) else WIDE))
    return html.plain("".join(panels), "display:flex;flex-wrap:wrap")


def _what_ran(process: Process) -> str:
    phases = {reading.phase for reading in process.readings if reading.phase in WITHOUT_STEPS}
    phases |= set(process.phase_names)
    done = [words for phase, words in WHAT_IT_DID.items() if phase in phases]
    if process.censuses:
        done.append("took censuses of the heap")
    if not done:
        return "The run ended before its first step."
    listed = done[-1]
    if len(done) > 1:
        listed = f"{', '.join(done[:-1])} and {listed}"
    sentences = [f"The kit {listed}.", BY_REPEATS if Phase.REPLAY in phases else NO_REPEATS]
    if process.censuses:
        sentences.append(BY_CENSUS)
    return " ".join(sentences)


def account_table(run: Run) -> Fragment:
    parts = account(run.recording)
    table = html.table((name, terminal.part_text(amount), MEANINGS[name]) for name, amount in parts.items() if amount)
    if run.verdict.is_observed:
        table = html.text("Only the whole experiment can split RSS into its parts.", html.MUTED)
    return Fragment(table + "".join(map(html.text, terminal.census_lines(run.recording))))


def environment_table(run: Run) -> Fragment:
    return Fragment(html.table(environment(run.recording).items()))


def command(run: Run) -> Fragment:
    release = run.recording.header.kit
    getting = GETTING_THE_KIT.format(version=f" {release} or later" if release else "")
    box = html.box(html.code(run.command), html.NEUTRAL)
    return Fragment(html.text(_where_to_run(run.recording.request)) + box + html.text(getting))


def _where_to_run(request: Request) -> str:
    if is_function(request.target):
        return "Run this in the Python program or the notebook that defines the function."
    if request.pid:
        return "Run this in a shell on the machine where the process runs, with the id that it has now."
    if request.mode == "watch":
        return "Run this in a shell, in the folder from which the program is started."
    if not is_local(request.target):
        return "Run this in a shell. The kit fetches or makes the model itself."
    if request.target.startswith(("/", "~")) or PureWindowsPath(request.target).is_absolute():
        return "Run this in a shell. On another machine, change the path to where the file is there."
    return f"Run this in a shell, in the folder from which the path {request.target} leads to the file."


# Each with the level of its heading.
SECTIONS = [
    (1, "Leak or cache?", verdict),
    (2, "", heading),
    (2, "The evidence", evidence),
    (2, "Where RSS went", account_table),
    (2, "Environment", environment_table),
    (2, "To repeat the run", command),
]
