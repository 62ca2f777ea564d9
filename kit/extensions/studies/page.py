"""A study as one page to hand on. Its words are kept in the study's folder, beside the recordings that it draws."""

from __future__ import annotations

import itertools
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from kit.core.errors import InputError
from kit.core.plots import html
from kit.core.plots.overlay import overlay
from kit.core.plots.phone import chart_html
from kit.core.record.environment import environment
from kit.core.record.recording import Recording
from kit.core.request import Request
from kit.core.run import Run, load
from kit.core.saving import PathLike, write
from kit.core.verdict.verdict import TEXT_WIDTH
from kit.running.privacy.scrubber import Scrubber, for_a_report

KEPT_AS = "study-{}.json"  # a folder may be used again


class Advice(NamedTuple):
    words: str
    code: str = ""  # to paste into the user's own


@dataclass(frozen=True)
class Page:
    title: str
    advice: list[Advice]
    grid: list[list[str]] = field(default_factory=list)  # a table, with its headings first
    remarks: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the recordings to draw, by their labels
    phases: list[str] = field(default_factory=list)  # of those; with none, all of the first load

    def without_secrets(self, request: Request) -> Page:
        clean = Scrubber(request).message
        return replace(
            self,
            title=clean(self.title),
            advice=[Advice(*map(clean, each)) for each in self.advice],
            grid=[list(map(clean, row)) for row in self.grid],
            remarks=list(map(clean, self.remarks)),
            files={clean(label): name for label, name in self.files.items()},
        )

    def write(self, folder: Path, path: PathLike, overwrite: bool) -> Path:
        path = Path(path).expanduser()
        makers = {".html": _as_html, ".md": _as_markdown}
        if path.suffix.lower() not in makers:
            raise InputError(f"{path.name} must end in .html or .md, as it is the report of a study.")
        drawn = {label: for_a_report(load(folder / Path(name).name).recording) for label, name in self.files.items()}
        write(path, makers[path.suffix.lower()](self, drawn).encode(errors="replace"), overwrite)
        return path


class Study(ABC):
    """The result of any study."""

    kept: KeptStudy

    @abstractmethod
    def _page(self, subject: str) -> Page:
        """`subject` names what was studied."""

    def kept_in(self, folder: Path, request: Request) -> Self:
        """Each study ends with this."""
        recorded = Scrubber(request).request(request)
        page = self._page(recorded.program or recorded.target).without_secrets(request)
        if any(folder.glob("*.recording")):
            names = (folder / KEPT_AS.format(number) for number in itertools.count(1))
            write(next(name for name in names if not name.exists()), msgspec.json.encode(page), overwrite=False)
        vars(self)["kept"] = KeptStudy(page, folder)  # some results are frozen
        return self

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """One page (.html), or text for a tracker (.md)."""
        return self.kept.report(path, overwrite=overwrite)


class KeptStudy(NamedTuple):
    page: Page
    folder: Path

    @classmethod
    def open(cls, folder: Path) -> KeptStudy:
        """The latest in that folder."""
        names = (folder / KEPT_AS.format(number) for number in itertools.count(1))
        kept = list(itertools.takewhile(Path.exists, names))
        if not kept:
            raise InputError(f"{folder} holds no study. Give the folder that a study wrote, or a recording.")
        try:
            return cls(msgspec.json.decode(kept[-1].read_bytes(), type=Page), folder)
        except (msgspec.MsgspecError, UnicodeError):
            raise InputError(f"{kept[-1]} is damaged. Make the study again, or report on its recordings.") from None

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        return self.page.write(self.folder, path, overwrite)


def files_of(runs: Mapping[str, Run]) -> dict[str, str]:
    return {label: run.path.name for label, run in runs.items()}


def advice_html(advice: list[Advice]) -> str:
    return "".join(html.text(words, "margin:.25em 0") + html.code(code) for words, code in advice)


def grid_lines(grid: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=False)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]


def _as_html(page: Page, drawn: dict[str, Recording]) -> str:
    parts = [html.text(page.title, "font-size:1.8em;font-weight:bold"), html.box(advice_html(page.advice), html.CALM)]
    parts += [html.table(page.grid), html.text("\n".join(page.remarks), html.MUTED)]
    if drawn:
        parts += ["<h2>The curves</h2>", chart_html(overlay(drawn, page.phases))]
        parts += ["<h2>The runs</h2>", html.table((label, each.request.as_command()) for label, each in drawn.items())]
        parts.append(html.fold("The first one's environment", html.table(_environment(drawn).items())))
    return html.page(page.title, "".join(parts))


def _as_markdown(page: Page, drawn: dict[str, Recording]) -> str:
    """All of it is in blocks of code, where the user's text stays text."""
    advice = [page.title, *(text for words, code in page.advice for text in (_wrapped(words), code) if text)]
    runs = [f"{label}: {each.request.as_command()}" for label, each in drawn.items()]
    sections = {
        "The answer": "\n\n".join(advice),
        "The figures": "\n".join([*grid_lines(page.grid), "", *page.remarks]).strip("\n"),
        "The runs": "\n".join(runs),
        "The first one's environment": "\n".join(f"{name}: {value}" for name, value in _environment(drawn).items()),
    }
    fence = "```" + max(re.findall("`+", "".join(sections.values())), key=len, default="")
    return "\n".join(f"## {title}\n\n{fence}\n{text}\n{fence}\n" for title, text in sections.items() if text)


def _wrapped(words: str) -> str:
    return "\n".join(textwrap.fill(line, TEXT_WIDTH, break_on_hyphens=False) for line in words.splitlines())


def _environment(drawn: dict[str, Recording]) -> Mapping[str, object]:
    return environment(next(iter(drawn.values()))) if drawn else {}
