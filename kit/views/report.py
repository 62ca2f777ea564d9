"""Writes a report. The page is an executed notebook, as one HTML file that needs no network."""

from __future__ import annotations

import os
import tempfile
from html import escape
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..run import Run
from ..saving import create, refuse_existing
from ..verdict.account import PARTS, account
from . import html, terminal
from .bug_report import bug_report
from .reproducer import reproducer

# No text of the user's goes into these cells. It reaches the page only as the escaped output of their code.
CELLS = [
    ("# Leak or cache?", "report.heading(run)"),
    (None, "run.verdict"),
    (
        "## The evidence\n\nA leak grows when the same work is done again, or leaves blocks that nothing points to. "
        "A cache grows only on new work, and stays reachable.",
        "run.plot()",
    ),
    ("## Where RSS went", "report.account_table(run)"),
    ("## Environment", "report.environment_table(run)"),
    ("## To repeat the run", "report.command(run)"),
]
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1000px; margin: 2em auto; padding: 0 1em }}
img {{ max-width: 100% }} h2 {{ margin-top: 1.5em }} .anchor-link, .prompt {{ display: none }}
</style></head><body>{body}</body></html>
"""


def write_report(run: Run, path: Path, overwrite: bool) -> Path:
    makers = {
        ".html": lambda: _page(run),
        ".ipynb": lambda: _notebook_text(run, path),
        ".md": lambda: bug_report(run),
        ".py": lambda: reproducer(run),
    }
    make = makers.get(path.suffix.lower())
    if make is None:
        raise InputError(
            f"{path.name} must end in .html (a page), .ipynb, .md (for a bug tracker) or .py (a reproducer)."
        )
    refuse_existing(path, overwrite)
    content = make().encode(errors="replace")
    # A write with no buffer may take only a part.
    with create(path, overwrite) as file, open(file.fileno(), "wb", closefd=False) as buffered:
        buffered.write(content)
    return path


def _executed_notebook(recording: str, folder: Path) -> Any:
    """The notebook runs in `folder`, and opens the recording by this path."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError
    from nbformat import v4

    cells = [v4.new_code_cell(f"import kit\nfrom kit.views import report\n\nrun = kit.load({recording!r})")]
    for words, code in CELLS:
        if words:
            cells.append(v4.new_markdown_cell(words))
        cells.append(v4.new_code_cell(code))
    notebook = v4.new_notebook(cells=cells, metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}})
    # With no folders to search, "python3" is this very interpreter, whatever kernels the user has installed.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, kernel, record_timing=False, resources={"metadata": {"path": str(folder)}})
    try:
        with tempfile.TemporaryFile() as chatter:
            return client.execute(cleanup_kc=True, stderr=chatter)
    except CellExecutionError as error:
        raise InputError(
            f"The report could not be made ({error.ename}: {error.evalue}). Is the recording whole?"
        ) from None


def _notebook_text(run: Run, path: Path) -> str:
    import nbformat

    path.parent.mkdir(parents=True, exist_ok=True)
    notebook = _executed_notebook(os.path.relpath(run.path, path.parent), path.parent)
    return str(nbformat.writes(notebook))


def _page(run: Run) -> str:
    from nbconvert import HTMLExporter

    with tempfile.TemporaryDirectory() as empty:
        notebook = _executed_notebook(str(run.path.absolute()), Path(empty))
    exporter = HTMLExporter(template_name="basic", exclude_input=True, exclude_output_prompt=True)
    body, _ = exporter.from_notebook_node(notebook)
    return PAGE.format(title=escape(f"{terminal.title(run.recording)}: {run.verdict.kind}"), body=body)


class Fragment(str):
    """HTML that a cell shows. Notebooks that users have exported call the four functions below by name."""

    def _repr_html_(self) -> str:
        return html.plain(self)

    def __repr__(self) -> str:
        return "<HTML>"


def heading(run: Run) -> Fragment:
    title = html.text(terminal.title(run.recording), "font-size:1.3em")
    details = [*terminal.plan_lines(run.recording.plan), terminal.totals(run.recording)]
    return Fragment(title + html.text("\n".join(details), html.MUTED))


def account_table(run: Run) -> Fragment:
    parts = account(run.recording)
    table = html.table((name, terminal.part_text(amount), PARTS[name]) for name, amount in parts.items())
    if run.verdict.is_observed:
        table = html.text("Only the whole experiment can split RSS into its parts.", html.MUTED)
    return Fragment(table + "".join(map(html.text, terminal.census_lines(run.recording))))


def environment_table(run: Run) -> Fragment:
    return Fragment(html.table(terminal.environment(run.recording).items()))


def command(run: Run) -> Fragment:
    return Fragment(html.box(html.code(run.command), html.NEUTRAL))
