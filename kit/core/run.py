"""A `Run`, which is a recording with all that follows from it, and `load`, which opens one."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .record import file, format
from .record.recording import Recording
from .saving import PathLike, write
from .verdict.account import MEANINGS, account, lost_by_part
from .verdict.judge import judge
from .verdict.verdict import Verdict
from .wording import Interface, spoken_to

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Run:
    """A recording, and everything that follows from it."""

    def __init__(self, recording: Recording, path: Path) -> None:
        self.recording = recording  # for the kit's own use: its form may change
        self.path = path
        self._verdicts: dict[Interface, Verdict] = {}

    @property
    def verdict(self) -> Verdict:
        # A verdict names options, and one run may be shown both in the workbench and in a cell.
        interface = spoken_to()
        if interface not in self._verdicts:
            self._verdicts[interface] = judge(self.recording)
        return self._verdicts[interface]

    @cached_property
    def steps(self) -> pd.DataFrame:
        """One row for each step. What was not measured is NaN."""
        from .plots.tables import steps_table

        return steps_table(self.recording.main)

    @cached_property
    def readings(self) -> pd.DataFrame:
        """The slower figures, taken between laps and around each load, after collecting garbage."""
        from .plots.tables import readings_table

        return readings_table(self.recording.main)

    @cached_property
    def account(self) -> pd.DataFrame:
        """Where the growth of RSS went, in bytes, and how much of the leak is lost."""
        import pandas as pd

        amounts = pd.Series(account(self.recording), dtype=float)
        lost = pd.Series(lost_by_part(self.recording), dtype=float)
        meanings = {part: MEANINGS[part] for part in amounts.index}
        return pd.DataFrame({"bytes": amounts, "meaning": meanings, "lost": lost})

    @property
    def info(self) -> dict[str, Any]:
        """What was run, where, and how it ended."""
        main, end = self.recording.main, self.recording.end
        process = format.entry_json(main.start)
        return {
            **format.header_json(self.recording.header),
            "python": process["python"],
            "versions": process["versions"],
            "heap_sampler": process["heap"],
            "gpu": (main.gpu and main.gpu.device) or None,
            "end": end and format.entry_json(end),
        }

    @property
    def command(self) -> str:
        """The shell command that makes this run again, once any `(hidden)` in it is filled in."""
        return self.recording.request.as_command()

    def plot(self, *panels: str) -> Figure:
        """The usual figure, or just these panels: cumulative, gap, per-step, rss, gpu, replay, shapes, time,
        account, loads, census, holder, objects, forecast, size."""
        from .plots.plots import draw

        return draw(self.recording, self.verdict, panels)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Copy the recording."""
        target = Path(path).expanduser()
        if not (target.exists() and target.samefile(self.path)):
            write(target, self.path.read_bytes(), overwrite)
        return target

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write what the name's ending asks for: a page (.html), a notebook (.ipynb), text for a bug tracker (.md),
        or a reproducer script that runs without the kit (.py)."""
        from kit.frontends.reports.report import write_report

        return write_report(self, Path(path).expanduser(), overwrite)

    def repeat(self, *, yes: bool = False, **options: Any) -> Run:
        """Make the run again, here. It shows what it would run and install, and asks first, unless `yes`.

        `options` are those of `investigate`, such as `target` if the file has moved. They also give what the
        recording leaves out, as in `program="serve --key 1234"`. Otherwise it asks for that.
        """
        from kit.extensions.studies.gaps import with_all_values
        from kit.extensions.studies.repeat import consent, request_to_repeat
        from kit.running.investigate import investigate

        own = {name: options.pop(name) for name in ("out", "overwrite", "progress", "stop") if name in options}
        request = request_to_repeat(self.recording.header, options)
        if not yes:
            consent(request)
        request = with_all_values(request, self.recording.unwritten.request)
        return investigate(request.target, **own, **request.options())

    def differences(self, earlier: Run) -> pd.DataFrame:
        """What differs from an earlier run, in the environment and in the result."""
        from kit.extensions.studies.repeat import differences

        return differences(earlier, self)

    def __repr__(self) -> str:
        return f"<Run of {self.recording.request.target!r}: {self.verdict.headline}>"

    def _repr_html_(self) -> str:
        return self.verdict._repr_html_()


def load(path: PathLike) -> Run:
    """Open a recording. Nothing in it is run."""
    expanded = Path(path).expanduser()
    return Run(file.read(expanded), expanded)
